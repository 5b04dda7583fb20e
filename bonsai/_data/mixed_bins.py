"""Bins on the host, when some columns need two bytes and the others one."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bonsai._runtime import disk
from bonsai._runtime.aliases import Indices


@dataclass(frozen=True, eq=False)
class MixedBins:
    """Stands in for an array of shape (n_features, n_rows) whose rows differ in type.

    `bins[feature]` is that feature's bins, at its own width. `np.asarray(bins)` is a copy in which
    all have two bytes.

    Attributes
    ----------
    narrow, wide : arrays of shape (n_own_features, n_rows)
        The features of each width, in ascending order.
    place : array of shape (n_features,)
        Where each feature stands when `wide` is counted after `narrow`.
    """

    narrow: NDArray[np.uint8]
    wide: NDArray[np.uint16]
    place: Indices

    @classmethod
    def empty(cls, is_wide: NDArray[np.bool_], n_rows: int, folder: str | None) -> Self:
        n_wide = int(np.count_nonzero(is_wide))
        return cls(
            disk.empty((len(is_wide) - n_wide, n_rows), np.uint8, folder),
            disk.empty((n_wide, n_rows), np.uint16, folder),
            is_wide.argsort(kind="stable").argsort(),
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.place), self.wide.shape[1]

    def __len__(self) -> int:
        return len(self.place)

    def __getitem__(self, feature: int) -> NDArray[np.uint8] | NDArray[np.uint16]:
        place, n_narrow = int(self.place[feature]), len(self.narrow)
        column: NDArray[Any] = (
            self.narrow[place] if place < n_narrow else self.wide[place - n_narrow]
        )
        return column

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.stack([self[feature] for feature in range(len(self))], dtype=dtype or np.uint16)

    def take(self, rows: Indices, axis: int = 1) -> Self:
        """Return a copy of some rows, which lie along axis 1."""
        return replace(self, narrow=self.narrow.take(rows, axis), wide=self.wide.take(rows, axis))

    def setflags(self, write: bool) -> None:
        self.narrow.setflags(write=write)
        self.wide.setflags(write=write)
