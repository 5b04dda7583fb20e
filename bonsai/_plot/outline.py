"""What the picture of a tree says, and in which row and column."""

import math
from dataclasses import dataclass, field

import numpy as np

from bonsai._model.ensemble import Ensemble
from bonsai._model.linked import LinkedTree, link
from bonsai._plot.canvas import shortened

_NAME_LENGTH, _CATEGORY_LENGTH, _CATEGORIES_LENGTH = 24, 16, 20


@dataclass
class Node:
    """A split if it has children, a leaf if it has a value, and otherwise a hidden subtree.

    The first child is the answer "yes".
    """

    depth: int
    text: str = ""
    row: float = 0.0
    value: float | None = None
    children: list["Node"] = field(default_factory=list)


def outline(model: Ensemble, index: int, max_depth: int | None) -> list[Node]:
    """Return a tree's nodes, each before its children. Those without children have a row each."""
    tree = link(model, index)
    sizes = tree.sum_upwards(np.ones(len(tree.value), np.int64))
    nodes: list[Node] = []
    pending, n_rows = [(0 if len(sizes) else ~0, Node(0))], 0
    while pending:
        pointer, node = pending.pop()
        nodes.append(node)
        if pointer >= 0 and node.depth != max_depth:
            node.text, yes, no = _question(model, tree, pointer)
            node.children = [Node(node.depth + 1), Node(node.depth + 1)]
            pending += [(no, node.children[1]), (yes, node.children[0])]
            continue
        if pointer < 0:
            node.value = float(tree.value[~pointer])
            node.text = f"{node.value:+.4g}"
        else:
            node.text = f"{sizes[pointer]:,} leaves"
        node.row, n_rows = n_rows, n_rows + 1
    for node in reversed(nodes):
        if node.children:
            node.row = (node.children[0].row + node.children[1].row) / 2
    return nodes


def _question(model: Ensemble, tree: LinkedTree, split: int) -> tuple[str, int, int]:
    """Return a split's text, and where "yes" and "no" lead."""
    feature, flags = int(tree.feature[split]), tree.members[split]
    schema, n_own = model.schema, len(model.schema.own_columns)
    name = shortened(schema.titles()[schema.feature_columns[feature]], _NAME_LENGTH)
    if feature >= n_own:
        name += f" ({schema.derived[feature - n_own][1]})"
    yes, no = tree.children[split].tolist()
    takes_missing = bool(tree.missing_left[split])
    if flags is not None:
        if 2 * flags.sum() > len(flags):  # the shorter list is easier to read
            flags, yes, no, takes_missing = ~flags, no, yes, True
        categories = model.schema.feature_categories[feature].named(np.flatnonzero(flags).tolist())
        if not categories and takes_missing:
            return f"{name}\nis missing", yes, no
        test = f"in {{{_listed([shortened(str(own), _CATEGORY_LENGTH) for own in categories])}}}"
    elif tree.threshold[split] == np.inf and not takes_missing:
        return f"{name}\nis missing", no, yes
    else:
        test = f"≤ {_threshold(model, feature, float(tree.threshold[split]))}"
    return f"{name}\n{test}{' or missing' if takes_missing else ''}", yes, no


def _listed(categories: list[str]) -> str:
    lengths = np.cumsum([len(category) + 2 for category in categories])
    n_shown = max(int((lengths <= _CATEGORIES_LENGTH + 2).sum()), 1)
    rest = [f"+{len(categories) - n_shown} more"] if len(categories) > n_shown else []
    return ", ".join(categories[:n_shown] + rest)


def _threshold(model: Ensemble, feature: int, threshold: float) -> str:
    """Write a threshold so that the values on its two sides stay there.

    Those values are not kept. But one between short decimals, such as 2019.5, is short itself and
    is written whole. Any other gets six digits, or as many more as keep a decimal place and tell
    it from the feature's other cuts.
    """
    cuts = model.mapper.cuts(feature)
    with np.errstate(over="ignore", invalid="ignore"):
        gap = np.abs(cuts[cuts != threshold] - threshold).min(initial=np.inf)
    allowed = min(gap / 4, 0.05)
    is_short = abs(float(f"{threshold:.12g}") - threshold) <= 4 * math.ulp(threshold)
    for digits in range(12 if is_short else 6, 17):
        rounded = float(f"{threshold:.{digits}g}")
        if abs(rounded - threshold) < allowed:
            return repr(rounded).removesuffix(".0")
    return repr(threshold).removesuffix(".0")
