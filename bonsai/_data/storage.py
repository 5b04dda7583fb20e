"""Whether the host keeps bins dense or sparse. That follows their contents, not the input's format.

Both give the same model, so the choice is one of speed, and members of a cluster may differ in it.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bonsai._core.binning import assign_entries, read_columns
from bonsai._core.matrix import Table
from bonsai._data.bin_mapper import BinMapper, DenseBins
from bonsai._data.sparse_bins import Column, SparseBins
from bonsai._runtime.aliases import Indices

Bins = DenseBins | SparseBins

# What the sparse engine spends on a row, on an entry and on each bin of a feature that has many, in
# the dense engine's updates of a histogram.
_ROW_COST, _ENTRY_COST, _BIN_COST = 10, 4.5, 100
_MANY_BINS = 64
_MOST_GROWTH = 16  # values for each entry, if a sparse matrix is to get dense bins
_SAMPLE_ROWS = 64
_MANY_FEATURES, _BLOCK_FEATURES = 256, 16


def bin_table(table: Table, mapper: BinMapper, n_threads: int) -> Bins:
    """Return the bin of every value, in the form that trains sooner."""
    if table.is_sparse:
        return in_quicker_form(bin_sparse_table(table, mapper, n_threads), mapper)
    return in_quicker_form(mapper.assign(table, n_threads), mapper)


def in_quicker_form(bins: Bins, mapper: BinMapper) -> Bins:
    n_features, n_rows = bins.shape
    most_entries = _most_entries(mapper, n_rows)
    if isinstance(bins, SparseBins):
        if bins.entries.nnz < n_rows * max(most_entries, n_features / _MOST_GROWTH):
            return bins
        return as_dense(bins, mapper)
    if most_entries > 0:
        usual, n_entries = _find_usual(bins)
        if n_entries < most_entries:
            return SparseBins.of_columns(bins, usual, mapper.bin_type)
    return bins


def bin_sparse_table(table: Table, mapper: BinMapper, n_threads: int) -> SparseBins:
    """The table is a sparse matrix or sparse bins, and perhaps some further columns."""
    values, rows, missing, _, columns = table.parts
    if isinstance(values, SparseBins):
        bins = values if rows is None else values.take(rows)
    else:
        bins = _bin_matrix(values if rows is None else values[rows], missing, mapper, n_threads)
    if not columns:
        return bins
    others = {feature: _bin_feature(table, feature, mapper) for feature in columns}
    return bins.with_features(others, mapper.bin_type)


def _bin_matrix(matrix: Any, missing: float, mapper: BinMapper, n_threads: int) -> SparseBins:
    changes = np.empty(matrix.nnz, mapper.bin_type)
    usual = assign_entries(
        Table(matrix, None, missing), mapper.edges, mapper.first_edge, changes, n_threads
    )
    parts = changes, matrix.indices[: matrix.nnz], matrix.indptr
    entries = type(matrix)(parts, shape=matrix.shape).tocsc(copy=True)
    entries.eliminate_zeros()
    entries.sort_indices()
    return SparseBins(entries, usual)


def _bin_feature(table: Table, feature: int, mapper: BinMapper) -> Column:
    values = np.empty((1, table.shape[0]))
    read_columns(table, feature, values)
    edges = mapper.edges[mapper.first_edge[feature] : mapper.first_edge[feature + 1]]
    own = BinMapper(edges, np.array([0, len(edges)]), mapper.max_bin)
    bins: Column = own.assign(Table(values.T), 1)[0]
    return bins


def as_dense(bins: SparseBins, mapper: BinMapper) -> DenseBins:
    dense = mapper.allocate(bins.shape[1])
    for feature in range(len(bins)):
        dense[feature][:] = bins[feature]
    return dense


def as_sparse(bins: DenseBins, mapper: BinMapper) -> SparseBins:
    return SparseBins.of_columns(bins, _find_usual(bins)[0], mapper.bin_type)


def _most_entries(mapper: BinMapper, n_rows: int) -> float:
    """Return the entries a row at which both engines take as long. Small features share updates."""
    n_bins = mapper.n_bins
    n_updates = np.log2(np.clip(n_bins - 1, 4, 256)).sum() / 8
    scanning = _BIN_COST * n_bins[n_bins > _MANY_BINS].sum(dtype=float) / max(n_rows, 1)
    return float(n_updates - _ROW_COST - scanning) / _ENTRY_COST


def _find_usual(bins: DenseBins) -> tuple[NDArray[np.uint16], float]:
    """Return each feature's commonest bin, and how many others a row has, from a sample."""
    n_features, n_rows = bins.shape
    if not n_rows:
        return np.zeros(n_features, np.uint16), 0.0
    sample = np.sort(np.asarray(bins.take(_sample_rows(n_rows), axis=1)), kind="stable")
    middle = sample[:, _SAMPLE_ROWS // 2]  # the bin of most rows, if there is one
    n_others = np.count_nonzero(sample != middle[:, np.newaxis])
    return middle.astype(np.uint16), n_others / _SAMPLE_ROWS


def without_zeros(table: Table) -> Table | None:
    """Return a wide, dense table as a sparse one if nearly all of it is zero, and else None.

    One quick pass then takes the place of cutting and binning every value.
    """
    n_rows, n_features = table.shape
    if table.is_sparse or n_features < _MANY_FEATURES:
        return None
    sample = np.empty((n_features, _SAMPLE_ROWS))
    read_columns(table.take(_sample_rows(n_rows)), 0, sample)
    if np.count_nonzero(sample) * _MOST_GROWTH >= sample.size:
        return None
    parts, room = [], np.empty((_BLOCK_FEATURES, n_rows), "f4" if table.is_float32 else "f8")
    for first in range(0, n_features, _BLOCK_FEATURES):
        read_columns(table, first, block := room[: n_features - first])
        places = np.flatnonzero(block != 0)
        sizes = np.diff(places.searchsorted(np.arange(len(block) + 1) * n_rows))
        parts.append((block.ravel()[places], (places % n_rows).astype(np.int32), sizes))
    values, rows, sizes = map(np.concatenate, zip(*parts, strict=True))
    matrix = sparse.csc_matrix((values, rows, np.append(0, sizes.cumsum())), shape=table.shape)
    return Table(matrix)


def _sample_rows(n_rows: int) -> Indices:
    """The golden ratio spreads them evenly, and in step with no period that a table may have."""
    return (np.arange(_SAMPLE_ROWS) * 0.6180339887 % 1 * n_rows).astype(np.int64)
