"""One tree of a model, for inspection."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bonsai._model.ensemble import Ensemble
from bonsai._model.inference import Inference
from bonsai._runtime.aliases import Floats


class Tree(ABC):
    """A view of one tree.

    Attributes
    ----------
    output : int
        The class, target or quantile to whose raw score it adds.
    depth : int
        The most splits from its root to a leaf.
    n_leaves : int
        The number of its leaves.
    leaf_values : array of shape (n_leaves,)
        The learning rate is included. `apply` gives indices into it.
    """

    def __init__(self, ensemble: Ensemble, inference: Inference, index: int) -> None:
        self._ensemble, self._inference, self._index = ensemble, inference, index
        self._arrays = ensemble.forest[index : index + 1]

    @property
    def output(self) -> int:
        return self._index % self._ensemble.n_outputs

    @property
    def depth(self) -> int:
        return int(self._inference.predictor.depths[self._index])

    @property
    def n_leaves(self) -> int:
        return len(self._arrays.value)

    @property
    def leaf_values(self) -> Floats:
        return self._arrays.value

    def predict(self, X: Any) -> Floats:
        """Return what this tree adds to the raw score of each row.

        Parameters
        ----------
        X : array, frame, Arrow table, sparse matrix or Dataset, of shape (n_rows, n_features)
            Rows with the columns of the fit, in the same order.
        """
        leaves = self._inference.leaves(
            self._inference.read(X).source, None, self._index, self._index + 1
        )
        return self.leaf_values[leaves[:, 0]]

    def __repr__(self) -> str:
        return f"{type(self).__name__}(depth={self.depth}, n_leaves={self.n_leaves})"

    @abstractmethod
    def _split_covers(self) -> Floats:
        """Return the training weight that reached each split."""

    @abstractmethod
    def _lines(self, names: Sequence[str]) -> Iterator[str]:
        """Describe the tree in text."""

    def _split_text(self, split: int, names: Sequence[str]) -> str:
        arrays = self._arrays
        test = f"<= {float(arrays.threshold[split])!r}"
        categories = self._ensemble.schema.feature_categories.get(int(arrays.feature[split]))
        if categories is not None:
            codes = np.flatnonzero(arrays.left_codes(split, categories.n_codes)).tolist()
            test = f"in {categories.named(codes)}"
        missing = " or missing" if arrays.missing_left[split] else ""
        gain = f"  (gain {arrays.gain[split]:.6g})" if arrays.has_statistics else ""
        return f"{names[arrays.feature[split]]} {test}{missing}{gain}"

    def _leaf_text(self, leaf: int) -> str:
        cover = f"  (cover {self._arrays.cover[leaf]:.6g})" if self._arrays.has_statistics else ""
        return f"leaf {leaf}: {self._arrays.value[leaf]:.6g}{cover}"


class DenseTree(Tree):
    """A tree with a split of its own at each node."""

    def _split_covers(self) -> Floats:
        is_split = self._arrays.is_split == 1
        return sum_upwards(is_split, self._arrays.cover)[is_split]

    def _lines(self, names: Sequence[str]) -> Iterator[str]:
        is_split = self._arrays.is_split.tolist()
        splits_before = (np.cumsum(is_split) - is_split).tolist()
        pending = [(0, 0, "")]
        while pending:
            node, depth, branch = pending.pop()
            split = splits_before[node]
            if is_split[node]:
                yield "  " * depth + branch + self._split_text(split, names)
                pending += [(2 * split + 2, depth + 1, "no: "), (2 * split + 1, depth + 1, "yes: ")]
            else:
                yield "  " * depth + branch + self._leaf_text(node - split)


class ObliviousTree(Tree):
    """A tree with one split a level. A leaf's index has a bit a level: left 0, root highest."""

    def _split_covers(self) -> Floats:
        return np.full(self.depth, self._arrays.cover.sum())

    def _lines(self, names: Sequence[str]) -> Iterator[str]:
        for level in range(self.depth):
            yield f"level {level}: {self._split_text(level, names)}"
        yield from map(self._leaf_text, range(self.n_leaves))


def sum_upwards(is_split: Any, by_leaf: Floats) -> Floats:
    """Return, for each node of a dense tree, the sum of a quantity over the leaves below it."""
    sums = np.zeros(len(is_split))
    sums[is_split == 0] = by_leaf
    totals = sums.tolist()
    for split, node in reversed(list(enumerate(np.flatnonzero(is_split).tolist()))):
        totals[node] = totals[2 * split + 1] + totals[2 * split + 2]
    return np.array(totals)
