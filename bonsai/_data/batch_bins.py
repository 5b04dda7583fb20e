"""The bins of a table, made a batch at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bonsai._data.binned import BinnedMatrix
from bonsai._data.binning import Binning
from bonsai._data.sources import Placement
from bonsai._data.sources.columns import Coded, code_type
from bonsai._data.sources.raw import RawTable
from bonsai._data.sparse_bins import SparseBins
from bonsai._data.storage import bin_sparse_table, in_quicker_form
from bonsai._data.survey import Survey
from bonsai._data.values import Category, Kind
from bonsai._runtime import disk
from bonsai._runtime.devices import cuda


class _Codes:
    """Each row's category in one column. Only the categories that some row has are listed."""

    def __init__(self, n_rows: int, folder: str | None) -> None:
        self._codes, self._is_in_memory = disk.empty((n_rows,), np.int32, folder), folder is None
        self._known: dict[Category | None, int] = {}
        self._kinds: frozenset[Kind] = frozenset()

    def add(self, coded: Coded, span: slice) -> None:
        own, known = np.full(len(coded.values) + 1, -1, np.int32), self._known
        used = np.flatnonzero(coded.totals())
        own[used] = [known.setdefault(coded.values[code], len(known)) for code in used.tolist()]
        self._codes[span] = own[coded.codes]
        self._kinds |= coded.kinds

    def joined(self, order: Any) -> Coded:
        codes: NDArray[Any] = self._codes
        if self._is_in_memory:
            codes = codes.astype(code_type(len(self._known)), copy=False)
        return Coded(codes, list(self._known), True, self._kinds, order=order)


class BatchBins:
    """Collects from each batch what a `Dataset` keeps: bins, offsets and category codes."""

    def __init__(
        self, binning: Binning, n_rows: int, is_sparse: bool, placement: Placement
    ) -> None:
        self._schema, self._mapper = schema, mapper = binning
        self._placement, self._is_sparse = placement, is_sparse
        self._codes = {column: _Codes(n_rows, placement.folder) for column in schema.encoded}
        self.offsets = None if schema.offset_column is None else np.empty(n_rows)
        self._bins: Any
        if is_sparse:
            self._bins = []
        elif placement.gpu is None:
            self._bins = mapper.allocate(n_rows, folder=placement.folder)
        else:
            shape = mapper.n_features, n_rows
            self._bins = cuda().DeviceArray.empty(shape, mapper.bin_type, placement.gpu)

    def add(self, batch: RawTable, span: slice) -> None:
        source, mapper, placement = batch.source(self._schema), self._mapper, self._placement
        if self._is_sparse:
            self._add_entries(bin_sparse_table(source.on_host(), mapper, placement.n_threads))
        elif placement.gpu is None:
            mapper.write(source.on_host(), self._bins, span.start, placement.n_threads)
        else:
            cuda().copy(placement.dense(source.to_bins(mapper, placement)).T, self._bins.T[span], 1)
        for column, coded in batch.coded(self._schema).items():
            self._codes[column].add(coded, span)
        if self.offsets is not None:
            self.offsets[span] = batch.offsets(self._schema)
        if placement.folder is not None:
            disk.release()

    def _add_entries(self, bins: SparseBins) -> None:
        """Keep a sparse batch's entries, as differences from the first batch's usual bins."""
        if not self._bins:
            self._usual = bins.usual
        if len(others := np.flatnonzero(bins.usual != self._usual)):
            features = {feature: bins[feature] for feature in others.tolist()}
            bins = bins.with_features(features, self._mapper.bin_type, self._usual[others])
        self._bins.append(bins.entries.tocsr())

    def coded(self, survey: Survey) -> dict[int, Coded]:
        return {column: own.joined(survey.order_of(column)) for column, own in self._codes.items()}

    def matrix(self) -> BinnedMatrix:
        bins, placement = self._bins, self._placement
        if self._is_sparse:
            entries, self._bins = sparse.vstack(bins, "csr"), None
            bins.clear()
            bins = SparseBins(sparse.csc_array(entries), self._usual)
            bins.entries.sort_indices()
        if placement.gpu is None and placement.folder is None:
            bins = in_quicker_form(bins, self._mapper)
        elif self._is_sparse:
            bins = placement.receive(bins)
        return BinnedMatrix(self._mapper, bins, None, placement.folder)
