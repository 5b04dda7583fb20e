"""Every split and leaf of a model, as the columns of a table."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from bonsai._model.ensemble import Ensemble
from bonsai._model.linked import link


class Node(NamedTuple):
    """See doc/inspection.md."""

    tree: int
    output: int
    node: int
    parent: int
    depth: int
    cover: float
    column: str | None = None
    feature: str | None = None
    threshold: float = math.nan
    categories: list[Any] | None = None
    missing_left: bool = False
    left: int = -1
    right: int = -1
    gain: float = math.nan
    leaf: int = -1
    value: float = math.nan


def as_columns(ensemble: Ensemble) -> dict[str, list[Any]]:
    nodes = list(_nodes(ensemble.discreet))
    return {name: [getattr(node, name) for node in nodes] for name in Node._fields}


def _nodes(ensemble: Ensemble) -> Iterator[Node]:
    schema = ensemble.schema
    titles, features = schema.titles(), schema.feature_titles()
    for index in range(len(ensemble.forest)):
        tree, output = link(ensemble, index), index % ensemble.n_outputs
        covers = tree.sum_upwards(tree.cover)
        listed = [(0 if len(tree.feature) else ~0, -1, 0)]  # each node's pointer, parent and depth
        for number, (own, parent, depth) in enumerate(listed):
            place = index, output, number, parent, depth
            if own < 0:
                value = float(tree.value[~own])
                yield Node(*place, float(tree.cover[~own]), leaf=~own, value=value)
                continue
            feature, flags, names = int(tree.feature[own]), tree.members[own], None
            if flags is not None:
                known = schema.feature_categories[feature].codes
                names = [name for name, code in known.items() if flags[code]]
            yield Node(
                *place,
                float(covers[own]),
                titles[schema.feature_columns[feature]],
                features[feature],
                float(tree.threshold[own]) if flags is None else math.nan,
                names,
                bool(tree.missing_left[own]),
                left=len(listed),
                right=len(listed) + 1,
                gain=float(tree.gain[own]),
            )
            listed += [(child, number, depth + 1) for child in tree.children[own].tolist()]
