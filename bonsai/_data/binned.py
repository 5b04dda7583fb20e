"""Rows as bins, which is what engines train on and what a `Dataset` keeps."""

import functools
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bonsai._core.matrix import Table
from bonsai._data.bin_mapper import BinMapper
from bonsai._data.mixed_bins import MixedBins
from bonsai._data.sources import Placement, Source
from bonsai._data.sources.columns import Chunk, Column
from bonsai._data.sources.device import download
from bonsai._data.sources.host import HostSource
from bonsai._data.sources.patched import PatchedSource
from bonsai._data.sparse_bins import SparseBins
from bonsai._data.storage import Bins
from bonsai._runtime import disk
from bonsai._runtime.aliases import Indices
from bonsai._runtime.devices import DeviceArray, cuda

_ON_HOST = np.ndarray, MixedBins, SparseBins


@dataclass(frozen=True, eq=False)
class BinnedMatrix:
    """The bin of every value, on the host or a GPU. Nothing changes it once it is made.

    `bin_source` makes one. It is itself a `Source`, in which a bin reads as its upper edge. Every
    threshold is an edge, so such a row goes down a tree as its raw row does.

    Attributes
    ----------
    mapper : BinMapper
    bins : array of shape (n_features, n_stored_rows)
        On the host, a feature has two bytes only if it has over 256 bins; see `MixedBins`. Bins
        that are mostly alike are `SparseBins`. On a GPU, all have the width of the widest.
    rows : array or None
        The stored rows that a view shows. An engine needs a matrix that is no view.
    folder : str or None
        Where the bins' file is, if they are in one. Whatever is made of them on the host and is as
        large goes there too.
    """

    mapper: BinMapper
    bins: Bins | DeviceArray
    rows: Indices | None = None
    folder: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.bins, _ON_HOST):
            self.bins.setflags(write=False)

    @property
    def shape(self) -> tuple[int, int]:
        n_features, n_rows = self.bins.shape
        return n_rows if self.rows is None else len(self.rows), n_features

    @property
    def gpu(self) -> int | None:
        bins: Any = self.bins
        return None if isinstance(bins, _ON_HOST) else int(bins.device)

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave out the folder: an unpickled copy holds its bins in memory."""
        return type(self), (self.mapper, self.bins, self.rows)

    def room(self, n_bytes: int) -> NDArray[np.uint8]:
        """Return zeros, in memory or on disk as the bins are."""
        if self.folder is None:
            return np.zeros(n_bytes, np.uint8)
        return disk.empty((n_bytes,), np.uint8, self.folder, in_long_runs=True)

    def release(self) -> None:
        """If the bins are on disk, give back the memory of those that have been read or written."""
        if self.folder is not None:
            disk.release()

    def take(self, rows: Indices) -> Self:
        return replace(self, rows=rows if self.rows is None else self.rows[rows])

    def on_host(self) -> Table:
        if isinstance(self.bins, MixedBins):
            edges = np.split(self.mapper.edges, self.mapper.first_edge[1:-1])
            columns = {i: Column([Chunk(self.bins[i])], lookup=own) for i, own in enumerate(edges)}
            return Table(None, self.rows, columns=columns)
        if isinstance(self.bins, SparseBins):
            return Table(self._shown_bins, mapper=self.mapper)
        if self.gpu is None:
            return Table(self.bins.T, self.rows, mapper=self.mapper)
        return Table(self._host_copy.T, mapper=self.mapper)

    def floats_on_gpu(self, placement: Placement) -> None:
        return None

    def to_bins(self, mapper: BinMapper, placement: Placement) -> Bins | DeviceArray:
        """`mapper` must equal this matrix's own."""
        if self.rows is None and self.gpu == placement.gpu:
            return self.bins
        if self.rows is not None and placement.folder is not None:
            taken = mapper.allocate(len(self.rows), folder=placement.folder)
            for feature in range(len(taken)):
                taken[feature][:] = self.bins[feature].take(self.rows)
                self.release()
            return taken
        if self.gpu is None and placement.gpu is None:
            return self.bins.take(self.rows, axis=1)  # type: ignore[arg-type]
        if isinstance(self.bins, MixedBins | SparseBins):
            return placement.receive(self.bins if self.rows is None else self.bins.take(self.rows))
        if self.gpu is None:
            return placement.pack(self.on_host(), self.shape, self.bins.dtype)
        if self.gpu == placement.gpu:
            return placement.pack(self.bins.T, self.shape, self.bins.dtype, rows=self.rows)
        bins = download(self.bins.T, self.rows, "F").T
        if placement.gpu is None and bins.itemsize == 2:  # give each feature its own width again
            return mapper.assign(Table(bins.T, mapper=mapper), placement.n_threads)
        return placement.receive(bins)

    def weighted_sums(self, factors: NDArray[np.uint64]) -> NDArray[np.uint64]:
        """Return each row's bins times a factor for each feature, added up modulo 2^64."""
        bins = self.to_bins(self.mapper, Placement(None, 1))
        if isinstance(bins, SparseBins):
            return bins.weighted_sums(factors)
        sums = np.zeros(self.shape[0], np.uint64)
        for feature, factor in enumerate(factors):
            sums += np.multiply(bins[feature], factor, dtype=np.uint64)
            self.release()
        return sums

    @functools.cached_property
    def _shown_bins(self) -> Bins | DeviceArray:
        return self.to_bins(self.mapper, Placement(None, 1))

    @functools.cached_property
    def _host_copy(self) -> NDArray[Any]:
        on_gpu: Any = self.bins
        return download(on_gpu.T, self.rows, "F").T


def bin_source(source: Source, mapper: BinMapper, placement: Placement) -> BinnedMatrix:
    """Return a source's rows as bins, next to each other. Every placement gives the same."""
    placement = _beside(source, placement)
    return BinnedMatrix(mapper, source.to_bins(mapper, placement), None, placement.folder)


def _beside(source: Source, placement: Placement) -> Placement:
    """Bins that are made of bins on disk go into the same folder."""
    folder = getattr(source, "folder", None)
    return replace(placement, folder=folder) if folder and placement.gpu is None else placement


def with_features(
    matrix: BinnedMatrix, columns: list[Column], mapper: BinMapper, placement: Placement
) -> BinnedMatrix:
    """Return a matrix that is no view, with further features. `mapper` has the bins of all."""
    if matrix.gpu is None:
        return bin_source(widened(matrix, columns), mapper, _beside(matrix, placement))
    n_own, more = matrix.shape[1], HostSource.of_columns(columns).table
    bins = cuda().DeviceArray.empty((mapper.n_features, more.shape[0]), mapper.bin_type, matrix.gpu)
    cuda().copy(matrix.bins, bins[:n_own], 1)
    cuda().copy(more, bins[n_own:].T, placement.n_threads, cuts=mapper.tail(n_own))
    return BinnedMatrix(mapper, bins)


def widened(source: Source, columns: list[Column]) -> Source:
    """Return a source with further features from the host. Only bins may be a view of some rows."""
    if not columns:
        return source
    if isinstance(source, PatchedSource):
        return source.widened(columns)
    if isinstance(source, BinnedMatrix) and source.gpu is None:
        source = bin_source(source, source.mapper, Placement(None, 1))
    return HostSource(source.on_host().widened(columns))
