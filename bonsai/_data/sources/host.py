"""Rows in this process's memory: an array, a frame's columns or a sparse matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from bonsai._core.matrix import Table
from bonsai._data.bin_mapper import BinMapper
from bonsai._data.sources import Placement
from bonsai._data.sources.columns import Column
from bonsai._data.storage import Bins
from bonsai._runtime.aliases import Indices
from bonsai._runtime.devices import DeviceArray, cuda


@dataclass(eq=False)
class HostSource:
    """A `Source` that the CPU's kernels read in place."""

    table: Table
    gpu = None

    @classmethod
    def of_columns(cls, columns: Sequence[Column]) -> Self:
        return cls(Table(None, columns=dict(enumerate(columns))))

    @property
    def shape(self) -> tuple[int, int]:
        return self.table.shape

    def take(self, rows: Indices) -> Self:
        return type(self)(self.table.take(rows))

    def on_host(self) -> Table:
        return self.table

    def floats_on_gpu(self, placement: Placement) -> DeviceArray | None:
        if (dtype := cuda().float_type(self.table)) is None:
            return None
        return placement.pack(self.table, self.shape, dtype, hides=True)

    def to_bins(self, mapper: BinMapper, placement: Placement) -> Bins | DeviceArray:
        if placement.gpu is not None and cuda().float_type(self.table) is not None:
            return placement.pack(self.table, self.shape, mapper.bin_type, cuts=mapper)
        return placement.bin_on_host(self.table, mapper)
