"""Trees as nodes that point to their children, which is how exports and plots walk them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bonsai._model.ensemble import Ensemble
from bonsai._model.forest import Forest
from bonsai._runtime.aliases import Floats, Indices


@dataclass(frozen=True)
class LinkedTree:
    """One tree. Split 0 is its root, and every split comes before its children.

    Attributes
    ----------
    feature, threshold, missing_left, gain : arrays of shape (n_splits,)
    children : array of shape (n_splits, 2)
        Left and right: a split's index, or the complement (~) of a leaf's.
    members : list
        For a split on a categorical feature, a flag for each code that goes left; else None.
        Missing values go right at such a split, the one way on which all readers agree.
    value, cover : arrays of shape (n_leaves,)
    """

    feature: NDArray[np.int32]
    threshold: Floats
    missing_left: NDArray[np.bool_]
    gain: Floats
    children: Indices
    members: list[NDArray[np.bool_] | None]
    value: Floats
    cover: Floats

    def sum_upwards(self, by_leaf: NDArray[Any]) -> NDArray[Any]:
        """Return, for each split, the sum over the leaves below it."""
        sums = [0] * len(self.feature) + by_leaf[::-1].tolist()  # so that ~leaf finds a leaf
        for split, (left, right) in reversed(list(enumerate(self.children.tolist()))):
            sums[split] = sums[left] + sums[right]
        return np.array(sums[: len(self.feature)], by_leaf.dtype)


def linked_trees(ensemble: Ensemble) -> Iterator[LinkedTree]:
    """Yield the model's trees. The first round's leaves include the starting scores.

    A reader that adds the trees in order to zero therefore rounds exactly as bonsai does.
    """
    for index in range(len(ensemble.forest)):
        tree = link(ensemble, index)
        is_first = index < ensemble.n_outputs
        yield replace(tree, value=tree.value + ensemble.base_scores[index]) if is_first else tree


def link(ensemble: Ensemble, index: int) -> LinkedTree:
    """Return one tree. The nodes of an oblivious level share its gain equally."""
    tree = ensemble.forest[index : index + 1]
    n_splits = len(tree.feature)
    gain = tree.gain if tree.has_statistics else np.zeros(n_splits)
    if tree.oblivious[0]:
        widths = 1 << np.arange(n_splits)
        source, gain = np.repeat(np.arange(n_splits), widths), gain / widths
        is_split = np.arange(2 * len(source) + 1) < len(source)
    else:
        source, is_split = np.arange(n_splits), tree.is_split == 1
    pointers = np.where(is_split, np.cumsum(is_split) - 1, -np.cumsum(~is_split, dtype=np.int64))
    children = pointers[1:].reshape(-1, 2)

    members = [_members(ensemble, tree, split) for split in range(n_splits)]
    mirrored = np.array([flags is not None for flags in members], bool) & (tree.missing_left == 1)
    members = [
        ~flags if flags is not None and is_mirrored else flags
        for flags, is_mirrored in zip(members, mirrored, strict=True)
    ]
    return LinkedTree(
        feature=tree.feature[source],
        threshold=tree.threshold[source],
        missing_left=((tree.missing_left == 1) & ~mirrored)[source],
        gain=gain[source],
        children=np.where(mirrored[source, np.newaxis], children[:, ::-1], children),
        members=[members[split] for split in source.tolist()],
        value=tree.value,
        cover=tree.cover if tree.has_statistics else np.zeros(len(tree.value)),
    )


def _members(ensemble: Ensemble, tree: Forest, split: int) -> NDArray[np.bool_] | None:
    categories = ensemble.schema.feature_categories.get(int(tree.feature[split]))
    return None if categories is None else tree.left_codes(split, categories.n_codes)
