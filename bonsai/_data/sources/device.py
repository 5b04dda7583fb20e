"""Rows that lie on a GPU."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bonsai._core.matrix import Table
from bonsai._data.bin_mapper import BinMapper
from bonsai._data.sources import Placement
from bonsai._data.storage import Bins
from bonsai._runtime.aliases import Indices
from bonsai._runtime.devices import DeviceArray, cuda
from bonsai._runtime.threads import resolve_threads


@dataclass(frozen=True, eq=False)
class DeviceSource:
    """A `Source` of some `rows`, or of all, of a matrix of floats on a GPU."""

    values: DeviceArray
    rows: Indices | None = None
    missing: float = math.nan

    @property
    def shape(self) -> tuple[int, int]:
        n_rows, n_features = self.values.shape
        return n_rows if self.rows is None else len(self.rows), n_features

    @property
    def gpu(self) -> int:
        return int(self.values.device)

    def take(self, rows: Indices) -> Self:
        return replace(self, rows=rows if self.rows is None else self.rows[rows])

    def on_host(self) -> Table:
        return self._host_copy

    def floats_on_gpu(self, placement: Placement) -> DeviceArray | None:
        if placement.gpu != self.gpu:
            return None
        return self._pack(placement, self.values.dtype, hides=True)

    def to_bins(self, mapper: BinMapper, placement: Placement) -> Bins | DeviceArray:
        if placement.gpu == self.gpu:
            return self._pack(placement, mapper.bin_type, cuts=mapper)
        return placement.bin_on_host(self.on_host(), mapper)

    def _pack(self, placement: Placement, dtype: Any, **coding: Any) -> DeviceArray:
        coding |= {"rows": self.rows, "missing": self.missing}
        return placement.pack(self.values, self.shape, dtype, **coding)

    @functools.cached_property
    def _host_copy(self) -> Table:
        return Table(download(self.values, self.rows, "C"), None, self.missing)


def download(array: DeviceArray, rows: Indices | None, order: Any = "C") -> Any:
    """Return a numpy copy of some rows of an array on a GPU, or of all."""
    values = np.empty((len(array if rows is None else rows), *array.shape[1:]), array.dtype, order)
    matrix = values if values.ndim == 2 else values[:, np.newaxis]
    cuda().copy(array, matrix, resolve_threads(None, values.size), rows=rows)
    return values
