"""Rows that lie on a GPU."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bonsai._core.matrix import Table
from bonsai._data.checks import Indices
from bonsai._data.cuts import Cuts
from bonsai._data.stacked_table import StackedTable
from bonsai._runtime.devices import DeviceArray, cuda
from bonsai._runtime.threads import resolve_threads


@dataclass(frozen=True, eq=False)
class DeviceTable:
    """A `Table` whose values are a matrix on a GPU: floats, or bins with their `cuts`."""

    values: DeviceArray
    rows: Indices | None = None
    missing: float = math.nan
    cuts: Cuts | None = None

    @property
    def shape(self) -> tuple[int, int]:
        n_rows, n_features = self.values.shape
        return n_rows if self.rows is None else len(self.rows), n_features

    @property
    def is_float32(self) -> bool:
        return bool(self.values.dtype == np.float32)

    @property
    def holds_bins(self) -> bool:
        return self.cuts is not None

    def take(self, rows: Indices) -> Self:
        return replace(self, rows=rows if self.rows is None else self.rows[rows])

    def download(self, order: Any = "C") -> Any:
        values = np.empty(self.shape, self.values.dtype, order)
        cuda().copy(self.values, values, resolve_threads(None, values.size), rows=self.rows)
        return values

    @functools.cached_property
    def host_copy(self) -> Table:
        return Table(self.download("F" if self.cuts else "C"), None, self.missing, self.cuts)


AnyTable = Table | DeviceTable | StackedTable


def host_table(table: AnyTable) -> Table:
    return table if isinstance(table, Table) else table.host_copy
