"""Rows that lie in several arrays on one GPU."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bonsai._core.matrix import Table
from bonsai._data.bin_mapper import BinMapper
from bonsai._data.sources import Placement
from bonsai._data.sources.batches import BatchSource
from bonsai._data.sources.device import download
from bonsai._data.storage import Bins
from bonsai._runtime.devices import DeviceArray, as_device_array, cuda


class DeviceBatchSource(BatchSource):
    """A `BatchSource` whose blocks are another library's arrays, and are binned where they lie."""

    @staticmethod
    def can_hold(blocks: Sequence[Any]) -> bool:
        views: list[Any] = [as_device_array(block, "X") for block in blocks]
        if any(view is None or len(view.shape) != 2 or not all(view.shape) for view in views):
            return False
        kinds = {(view.device, view.dtype, view.shape[1]) for view in views}
        return len(kinds) == 1 and views[0].dtype.char in "fd"

    @property
    def gpu(self) -> int:  # type: ignore[override]
        return int(next(self._slabs()).device)

    def to_bins(self, mapper: BinMapper, placement: Placement) -> Bins | DeviceArray:
        if placement.gpu != self.gpu:
            return placement.bin_on_host(self.on_host(), mapper)
        bins = cuda().DeviceArray.empty(self.shape[::-1], mapper.bin_type, self.gpu)
        coding = {"missing": self.missing, "cuts": mapper}
        for span, block, rows in self._parts():
            if span.start < span.stop:
                cuda().copy(block, bins.T[span], placement.n_threads, rows=rows, **coding)
        return bins

    @functools.cached_property
    def _table(self) -> Table:
        values = np.empty(self.shape, next(self._slabs()).dtype)
        for span, block, rows in self._parts():
            if span.start < span.stop:
                values[span] = download(block, rows)
        return Table(values, None, self.missing)

    def _slabs(self) -> Iterator[DeviceArray]:
        return (as_device_array(block, "X") for block in self.blocks)
