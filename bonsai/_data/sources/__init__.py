"""The places where rows lie, behind one protocol.

`RawTable` opens whatever was passed as X. Given a schema, it gives a `Source`: the same rows as
numbers, still where they were. Code above this package takes rows of a source, has it binned by
`bin_source`, or reads it on the host. Only fast paths ask what kind it is.
"""

from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from bonsai._core.matrix import Table
from bonsai._data.bin_mapper import BinMapper
from bonsai._data.sparse_bins import SparseBins
from bonsai._data.sparse_rows import stays_sparse
from bonsai._data.storage import Bins, bin_sparse_table, bin_table
from bonsai._runtime import disk
from bonsai._runtime.aliases import Indices
from bonsai._runtime.devices import DeviceArray, cuda

_BINS_AT_ONCE = 2**24  # that are written to a file before its pages are released


@dataclass(frozen=True)
class Placement:
    """Where bins are wanted: on GPU number `gpu`, or on the host if that is None.

    On the host, dense bins go into files if there is a `folder`.
    """

    gpu: int | None
    n_threads: int
    chunk_bytes: int | None = None  # see `Overrides`
    folder: str | None = None

    def receive(self, bins: Bins) -> Bins | DeviceArray:
        """Return the host's bins, or a copy of them on the GPU. Sparse ones wait for an engine."""
        if self.gpu is None or (isinstance(bins, SparseBins) and stays_sparse(bins)):
            return bins
        return self.dense(bins)

    def dense(self, bins: Bins | DeviceArray) -> DeviceArray:
        """Return any bins that are for this GPU, as an array on it."""
        if isinstance(bins, cuda().DeviceArray):
            return bins
        return cuda().to_device(np.asarray(bins), self.gpu, self.n_threads)

    def bin_on_host(self, table: Table, mapper: BinMapper) -> Bins | DeviceArray:
        """Return a table's bins, made by the host."""
        if self.folder is not None:
            bins = mapper.allocate(table.shape[0], folder=self.folder)
            n_rows, step = table.shape[0], max(_BINS_AT_ONCE // table.shape[1], 1)
            for first in range(0, n_rows, step):
                rows = np.arange(first, min(first + step, n_rows))
                mapper.write(table.take(rows), bins, first, self.n_threads)
                disk.release()
            return bins
        if self.gpu is None:
            return bin_table(table, mapper, self.n_threads)
        if table.is_sparse:
            return self.receive(bin_sparse_table(table, mapper, self.n_threads))
        return self.receive(mapper.assign(table, self.n_threads, one_width=True))

    def pack(self, values: Any, shape: tuple[int, int], dtype: Any, **coding: Any) -> DeviceArray:
        """Copy a matrix to the GPU, a feature after another. `coding` is as in `cuda().copy`."""
        columns = cuda().DeviceArray.empty(shape[::-1], dtype, self.gpu)
        cuda().copy(values, columns.T, self.n_threads, chunk_bytes=self.chunk_bytes or 0, **coding)
        return columns


class Source(Protocol):
    """Rows of features, with NaN for what is missing and a code for each category."""

    @property
    def shape(self) -> tuple[int, int]:
        """(n_rows, n_features)."""

    @property
    def gpu(self) -> int | None:
        """The GPU that holds the rows, if one does."""

    def take(self, rows: Indices) -> Self:
        """Return a view of some rows."""

    def on_host(self) -> Table:
        """Return the rows as the CPU's kernels read them. Any copy is made once."""

    def floats_on_gpu(self, placement: Placement) -> DeviceArray | None:
        """Return a packed copy of the columns; None if the GPU cannot take them as they are."""

    def to_bins(self, mapper: BinMapper, placement: Placement) -> Bins | DeviceArray:
        """Return every value's bin, of shape (n_features, n_rows)."""
