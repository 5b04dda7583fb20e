"""Bins on the host, when most rows of most columns have the same one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bonsai._runtime.aliases import Indices

Column = NDArray[np.uint8] | NDArray[np.uint16]


@dataclass(frozen=True, eq=False)
class SparseBins:
    """Stands in for an array of shape (n_features, n_rows), and holds only what is unusual in it.

    `bins[feature]` makes one feature's bins, and `np.asarray(bins)` all.

    Attributes
    ----------
    entries : CSC array of shape (n_rows, n_features)
        The exclusive or of each bin with its feature's usual one. Its indices are sorted, and it
        stores no zero.
    usual : array of shape (n_features,)
    """

    entries: Any
    usual: NDArray[np.uint16]

    @classmethod
    def of_columns(cls, columns: Any, usual: NDArray[np.uint16], dtype: Any) -> Self:
        """`columns[feature]` are a feature's bins."""
        rows, changes = [], []
        for feature, own in enumerate(usual.tolist()):
            column = columns[feature]
            rows.append(np.flatnonzero(column != own).astype(np.int32))
            changes.append(column[rows[-1]] ^ column.dtype.type(own))
        starts = np.cumsum([0, *map(len, rows)])
        starts = starts.astype(np.int32 if starts[-1] < 2**31 else np.int64)
        parts = np.concatenate(changes, dtype=dtype), np.concatenate(rows), starts
        return cls(sparse.csc_array(parts, shape=(len(columns[0]), len(usual))), usual)

    @property
    def shape(self) -> tuple[int, int]:
        return self.entries.shape[1], self.entries.shape[0]

    def __len__(self) -> int:
        return len(self.usual)

    def __getitem__(self, feature: int) -> Column:
        entries = self.entries
        column: Column = np.full(entries.shape[0], self.usual[feature], entries.dtype)
        own = slice(entries.indptr[feature], entries.indptr[feature + 1])
        column[entries.indices[own]] ^= entries.data[own]
        return column

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        bins: NDArray[Any] = self.entries.T.toarray(order="C")
        bins ^= self.usual.astype(bins.dtype)[:, np.newaxis]
        return bins.astype(dtype or bins.dtype, copy=False)

    def take(self, rows: Indices, axis: int = 1) -> Self:
        """Return a copy of some rows, which lie along axis 1."""
        entries = self.entries[rows]
        entries.sort_indices()
        return replace(self, entries=entries)

    def with_features(
        self, features: Mapping[int, Column], dtype: Any, usual: NDArray[np.uint16] | None = None
    ) -> Self:
        """Return these bins with others for some features, which may also follow the last."""
        columns = list(features.values())
        if usual is None:
            usual = np.array([np.bincount(own, minlength=1).argmax() for own in columns], np.uint16)
        more = self.of_columns(columns, usual, dtype)
        order = np.arange(max(len(self), max(features) + 1))
        order[list(features)] = len(self) + np.arange(len(columns))
        entries = sparse.hstack([self.entries, more.entries], "csc", dtype)[:, order]
        return type(self)(sparse.csc_array(entries), np.append(self.usual, usual)[order])

    def weighted_sums(self, factors: NDArray[np.uint64]) -> NDArray[np.uint64]:
        """Return each row's bins times a factor for each feature, added up modulo 2^64."""
        entries, sizes = self.entries, np.diff(self.entries.indptr)
        usual = np.repeat(self.usual, sizes)
        steps = np.subtract(entries.data ^ usual, usual, dtype=np.uint64)
        by_entry = sparse.csc_array((steps, entries.indices, entries.indptr), entries.shape)
        sums: NDArray[np.uint64] = by_entry @ factors + (self.usual * factors).sum()
        return sums

    def setflags(self, write: bool) -> None:
        for array in (self.entries.data, self.usual):
            array.setflags(write=write)
