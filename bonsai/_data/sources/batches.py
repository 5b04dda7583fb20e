"""Rows that lie in several arrays."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bonsai._core.matrix import Table
from bonsai._data.bin_mapper import BinMapper
from bonsai._data.sources import Placement
from bonsai._data.sources.columns import Chunk, Column, is_readable
from bonsai._data.storage import Bins
from bonsai._runtime.aliases import Indices
from bonsai._runtime.devices import DeviceArray, cuda

SLAB_BYTES = 2**23


@dataclass(frozen=True, eq=False)
class BatchSource:
    """A `Source` of `blocks` laid end to end, which are never joined. `rows` ascend.

    The host reads it by `column`, and a GPU a block at a time. That needs floats, so `RawTable`
    takes the columns of other numbers itself.
    """

    blocks: Sequence[NDArray[Any]]
    rows: Indices | None = None
    missing: float = math.nan
    gpu = None

    @staticmethod
    def can_hold(blocks: Sequence[Any]) -> bool:
        """Return whether these are plain matrices of numbers, of one type and width."""
        return all(
            type(block) is np.ndarray
            and is_readable(block.dtype)
            and block.ndim == 2
            and block.size
            and (block.dtype, block.shape[1]) == (blocks[0].dtype, blocks[0].shape[1])
            for block in blocks
        )

    @property
    def shape(self) -> tuple[int, int]:
        n_rows = sum(map(len, self.blocks)) if self.rows is None else len(self.rows)
        return n_rows, self.blocks[0].shape[1]

    def take(self, rows: Indices) -> Self:
        return replace(self, rows=rows if self.rows is None else self.rows[rows])

    def on_host(self) -> Table:
        return self._table

    def column(self, column: int) -> Column:
        """Return a view of one column, with all the blocks' rows."""
        return Column([Chunk(block[:, column]) for block in self.blocks])

    def floats_on_gpu(self, placement: Placement) -> None:
        return None

    def to_bins(self, mapper: BinMapper, placement: Placement) -> Bins | DeviceArray:
        if placement.gpu is None:
            return mapper.assign(self.on_host(), placement.n_threads)
        bins = cuda().DeviceArray.empty(self.shape[::-1], mapper.bin_type, placement.gpu)
        for span, block, rows in self._parts():
            if span.start < span.stop:
                table = Table(block if block.flags.aligned else block.copy(), rows, self.missing)
                cuda().copy(table, bins.T[span], placement.n_threads, cuts=mapper)
        return bins

    @functools.cached_property
    def _table(self) -> Table:
        columns = {column: self.column(column) for column in range(self.shape[1])}
        return Table(None, self.rows, self.missing, None, columns)

    def _parts(self) -> Iterator[tuple[slice, NDArray[np.floating], Indices | None]]:
        """Yield where a block's rows stand in this table, the block, and which rows they are."""
        end = 0
        for block in self._slabs():
            start, end = end, end + len(block)
            if self.rows is None:
                yield slice(start, end), block, None
            else:
                span = slice(*self.rows.searchsorted([start, end]))
                yield span, block, self.rows[span] - start

    def _slabs(self) -> Iterator[NDArray[np.floating]]:
        """Cut up blocks that are not aligned, as after a network: a GPU needs copies of them."""
        for block in self.blocks:
            step = len(block) if block.flags.aligned else max(SLAB_BYTES // block[0].nbytes, 1)
            yield from (block[first : first + step] for first in range(0, len(block), step))
