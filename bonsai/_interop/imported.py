"""Another library's model in neutral terms, and the estimator that predicts as it does."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bonsai._data import limits
from bonsai._data.bin_mapper import MOST_BINS, BinMapper
from bonsai._data.categories import Categories
from bonsai._data.dataset import DEFAULT_MAX_BIN
from bonsai._data.foreign import Foreign, ForeignColumn
from bonsai._data.labels import Labels
from bonsai._data.schema import Schema
from bonsai._data.values import Kind, as_category, kind_of
from bonsai._estimators.access import assembled
from bonsai._estimators.classifier import BonsaiClassifier
from bonsai._estimators.loading import Loaded
from bonsai._estimators.multi_label import Indicator
from bonsai._model.ensemble import Ensemble
from bonsai._model.forest import Forest
from bonsai._runtime.aliases import Floats, Indices, Mask


@dataclass(frozen=True)
class Nodes:
    """One tree, whose root is node 0. Each array has an entry for every node.

    A leaf has -1 in `left`. A row goes left if its value is at most the threshold, but at a node
    that has `members`, if the flag of its category is set there.
    """

    left: Indices
    right: Indices
    feature: Indices
    threshold: Floats
    missing_left: Mask
    gain: Floats
    value: Floats
    cover: Floats
    members: Mapping[int, Mask]

    def scaled(self, factor: float) -> "Nodes":
        return replace(self, value=self.value * factor)


@dataclass(frozen=True, kw_only=True)
class Imported:
    """What a reader found.

    Attributes
    ----------
    categories : dict
        By column, in the order of the other library's codes.
    unnamed : dict
        The columns whose categories are only codes, each with its `ForeignColumn.n_listed`.
    has_spare : bool
        Each column's last category stands for any code that training did not see.
    trees : list
        Whole rounds.
    """

    origin: str
    kind: type[Loaded]
    params: dict[str, Any]
    n_columns: int
    names: Sequence[str] | None
    categories: Mapping[int, Sequence[Any]]
    unnamed: Mapping[int, int | None] = field(default_factory=dict)
    has_spare: bool = False
    unstored_is_missing: bool = False
    base_scores: Floats
    trees: list[Nodes]
    classes: NDArray[Any] | None = None
    is_multi_label: bool = False

    def as_estimator(self) -> Any:
        """Raise ValueError if the parts do not make a model."""
        limits.check_shape(1, self.n_columns)
        trees, base_scores, classes = self.trees, self.base_scores, None
        if not (self.n_columns > 0 and trees and len(trees) % len(base_scores) == 0):
            raise ValueError("it has no columns, no trees, or trees that do not make whole rounds")
        if self.kind is BonsaiClassifier:
            classes = np.arange(max(len(base_scores), 2)) if self.classes is None else self.classes
            if len(base_scores) == 2 and not self.is_multi_label:  # one score, their difference
                trees = [tree.scaled(1 if index % 2 else -1) for index, tree in enumerate(trees)]
                base_scores = np.diff(base_scores)
        schema, places = self._schema()
        forest = Forest.join([_as_tree(tree, places) for tree in trees])
        forest.check(self.n_columns)
        mapper = _mapper(forest, schema)
        forest.check_splits(mapper)
        if not np.isfinite(base_scores).all():
            raise ValueError("its starting scores are not finite")
        ensemble = Ensemble(base_scores, forest, schema, mapper, origin=self.origin)
        params = {"n_estimators": ensemble.n_rounds, "max_bin": mapper.max_bin} | self.params
        if schema.categories:
            params["categorical_features"] = list(schema.categories)
        indicator = Indicator(dtype="f8", names=None) if self.is_multi_label else None
        return assembled(self.kind, params, ensemble, classes, indicator)

    def _schema(self) -> tuple[Schema, dict[int, Indices]]:
        """Also return, by column, the other library's code for each of bonsai's."""
        categories, kinds, places, columns = {}, {}, {}, {}
        for column, listed in sorted(self.categories.items()):
            values = list(map(as_category, listed))
            if None in values or max(Counter(values).values(), default=1) > 1:
                raise ValueError(f"the categories of its column {column} repeat or are missing")
            own = categories[column] = Categories.of(values)
            places[column] = np.argsort([own.codes[value] for value in values])  # type: ignore[index]
            columns[column] = ForeignColumn(
                codes=None if column in self.unnamed else tuple(places[column].tolist()),
                other=int(places[column].argmax()) if self.has_spare else None,
                n_listed=self.unnamed.get(column),
            )
            if (found := set(map(kind_of, map(type, values)))) != {Kind.NUMBER}:
                kinds[column] = min(found) if len(found) == 1 else Kind.UNKNOWN
        names = self.names
        if names is not None and len(names) != self.n_columns:
            raise ValueError("its feature names do not match its features")
        is_named = names is not None and list(names) != list(map(str, range(self.n_columns)))
        labels = Labels.of(list(map(str, names or ()))) if is_named else Labels()
        missing = float(self.params.get("missing", np.nan))
        foreign = Foreign(self.unstored_is_missing, columns)
        return Schema(self.n_columns, labels, kinds, categories, missing, foreign=foreign), places


def _as_tree(nodes: Nodes, places: Mapping[int, Indices]) -> Forest:
    arrays = [own for own in vars(nodes).values() if isinstance(own, np.ndarray)]
    if len({own.shape for own in arrays}) > 1 or not len(nodes.left):
        raise ValueError("a tree's arrays differ in length")
    left, right, order = nodes.left.tolist(), nodes.right.tolist(), [0]
    for node in order:  # breadth-first
        if left[node] != -1 and len(order) <= len(left):
            order += [left[node], right[node]]
    if min(order) < 0 or len(set(order)) < len(order):
        raise ValueError("its nodes do not form trees")
    listed = np.array(order)
    is_split = nodes.left[listed] != -1
    splits, leaves = listed[is_split], listed[~is_split]
    sets = (
        [_words(nodes, node, places) for node in splits.tolist()] if places or nodes.members else []
    )
    set_size = np.array([len(own) for own in sets]) if sets else np.zeros(len(splits))
    return Forest.single(
        oblivious=False,
        is_split=is_split,
        feature=np.clip(nodes.feature[splits], -1, limits.MOST_FEATURES),
        threshold=np.where(set_size, 0.0, nodes.threshold[splits]),
        missing_left=nodes.missing_left[splits],
        set_size=set_size,
        set_words=np.concatenate([np.empty(0, np.uint32), *sets]),
        gain=np.maximum(nodes.gain[splits], 0),
        value=nodes.value[leaves],
        cover=nodes.cover[leaves],
    )


def _words(nodes: Nodes, node: int, places: Mapping[int, Indices]) -> NDArray[np.uint32]:
    """A threshold on a categorical column is one on the other library's codes."""
    codes = places.get(int(nodes.feature[node]))
    if codes is None:
        if node in nodes.members:
            raise ValueError("it splits a numeric feature by a set of categories")
        return np.empty(0, np.uint32)
    flags = nodes.members[node][codes] if node in nodes.members else codes <= nodes.threshold[node]
    padded = np.append(flags, np.zeros(-len(flags) % 32 if len(flags) else 32, bool))
    return np.packbits(padded, bitorder="little").view("<u4").astype(np.uint32)


def _mapper(forest: Forest, schema: Schema) -> BinMapper:
    """The cuts are the thresholds. A warm start adds more; see `with_room_filled`."""
    cuts = [np.empty(0)] * schema.n_columns
    is_cut = (forest.set_size == 0) & (forest.threshold < np.inf)
    features, thresholds = forest.feature[is_cut], forest.threshold[is_cut] + 0.0
    order = np.argsort(features, kind="stable")
    used, firsts = np.unique(features[order], return_index=True)
    for feature, own in zip(used.tolist(), np.split(thresholds[order], firsts)[1:], strict=True):
        cuts[feature] = np.unique(own)
    mapper = BinMapper.from_cuts(cuts, DEFAULT_MAX_BIN, schema.n_codes)
    if (most := int(mapper.n_bins.max())) > MOST_BINS:
        raise ValueError(f"a column has more than {MOST_BINS:,} thresholds or categories")
    return replace(mapper, max_bin=max(most, DEFAULT_MAX_BIN))
