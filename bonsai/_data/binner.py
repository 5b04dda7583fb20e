"""Finding cuts and assigning bins, on the host or a GPU, wherever the rows lie."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bonsai._data.checks import Indices
from bonsai._data.cuts import Bins, Cuts, take_sample
from bonsai._data.device_table import AnyTable, DeviceTable, host_table
from bonsai._data.levels import Levels
from bonsai._data.stacked_table import StackedTable
from bonsai._runtime.communicator import ALONE, Communicator
from bonsai._runtime.devices import DeviceArray, cuda


@dataclass(frozen=True)
class Binner:
    """Bins for GPU number `gpu`, or for the host if that is None. All give the same results."""

    gpu: int | None
    n_threads: int
    chunk_bytes: int | None = None  # see `Overrides`

    def find_cuts(
        self,
        table: AnyTable,
        weights: Indices | None,
        max_bin: int,
        missing: float,
        levels: Mapping[int, Levels],
        communicator: Communicator = ALONE,
    ) -> tuple[Cuts, AnyTable]:
        """Return the cuts, and the same rows: as a copy on the GPU, if cutting uploaded all."""
        sample, weights = take_sample(table, weights, communicator)
        if communicator.is_shared:
            own = host_table(sample)
            cuts = Cuts.find_shared(
                own, weights, max_bin, missing, self.n_threads, levels, communicator
            )
            return cuts, table
        if self._reads(table) and weights is None and not levels:
            with contextlib.suppress(MemoryError):  # the host can do it instead
                dtype = np.float32 if table.is_float32 else np.float64
                columns = self._copy(sample, dtype, hides=True)
                cuts = Cuts.from_lists(cuda().find_cuts(columns, max_bin - 1), max_bin, missing)
                return cuts, DeviceTable(columns.T) if sample is table else table
        cuts = Cuts.find(host_table(sample), weights, max_bin, missing, self.n_threads, levels)
        return cuts, table

    def assign(self, table: AnyTable, cuts: Cuts) -> Bins | DeviceArray:
        """Return the bins, of shape (n_features, n_rows). A GPU's may be the table's own."""
        if not self._reads(table):
            if isinstance(table, DeviceTable) and table.holds_bins:
                bins = table.download("F").T
            elif isinstance(table, StackedTable):
                bins = table.bins(cuts, self.n_threads)
            else:
                bins = cuts.assign(host_table(table), self.n_threads)
            return bins if self.gpu is None else cuda().to_device(bins, self.gpu, self.n_threads)
        if isinstance(table, DeviceTable) and table.holds_bins and table.rows is None:
            return table.values.T
        return self._copy(table, cuts.bin_type, cuts=None if table.holds_bins else cuts)

    def _reads(self, table: AnyTable) -> bool:
        """Return whether the GPU can take the table as it is."""
        if isinstance(table, DeviceTable):
            return bool(table.values.device == self.gpu)
        return self.gpu is not None and table.is_strided

    def _copy(self, table: AnyTable, dtype: Any, **coding: Any) -> DeviceArray:
        columns = cuda().DeviceArray.empty(table.shape[::-1], dtype, self.gpu)
        source = table
        if isinstance(table, DeviceTable):
            source, coding = table.values, coding | {"rows": table.rows, "missing": table.missing}
        cuda().copy(source, columns.T, self.n_threads, chunk_bytes=self.chunk_bytes or 0, **coding)
        return columns
