"""Whether the host keeps bins dense or sparse. That follows their contents, not the input's format.

Both give the same model, so the choice is one of speed, and members of a cluster may differ in it.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bonsai._core.binning import assign_entries, read_columns
from bonsai._core.matrix import Table
from bonsai._data.bin_mapper import BinMapper, DenseBins
from bonsai._data.sparse_bins import Column, SparseBins

Bins = DenseBins | SparseBins

# The sparse engine's cost of an entry and of a row, in the dense engine's updates of a histogram.
_ENTRY_COST, _ROW_COST = 2.5, 15
_SAMPLE_ROWS = 64


def bin_table(table: Table, mapper: BinMapper, n_threads: int) -> Bins:
    """Return the bin of every value, in the form that trains sooner."""
    if not table.is_sparse:
        dense = mapper.assign(table, n_threads)
        n_updates = _dense_updates(mapper)
        if n_updates <= _ROW_COST or not table.shape[0]:
            return dense
        usual, n_entries = _find_usual(dense)
        if _ROW_COST + _ENTRY_COST * n_entries >= n_updates:
            return dense
        return SparseBins.of_columns(dense, usual, mapper.bin_type)
    bins = bin_sparse_table(table, mapper, n_threads)
    n_entries = bins.entries.nnz / max(table.shape[0], 1)
    if _ROW_COST + _ENTRY_COST * n_entries < _dense_updates(mapper):
        return bins
    return as_dense(bins, mapper)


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


def _dense_updates(mapper: BinMapper) -> float:
    """Return what the dense engine adds up for a row. Columns of few bins share a byte."""
    return float(np.log2(np.clip(mapper.n_bins - 1, 2, 256)).sum()) / 8


def _find_usual(bins: DenseBins) -> tuple[NDArray[np.uint16], float]:
    """Return each feature's commonest bin, and how many others a row has, from a sample."""
    n_features, n_rows = bins.shape
    if not n_rows:
        return np.zeros(n_features, np.uint16), 0.0
    # The golden ratio spreads the rows evenly, and in step with no period that the table may have.
    rows = (np.arange(_SAMPLE_ROWS) * 0.6180339887 % 1 * n_rows).astype(np.int64)
    sample = np.sort(np.asarray(bins.take(rows, axis=1)), kind="stable")
    middle = sample[:, _SAMPLE_ROWS // 2]  # the bin of most rows, if there is one
    n_others = np.count_nonzero(sample != middle[:, np.newaxis])
    return middle.astype(np.uint16), n_others / _SAMPLE_ROWS
