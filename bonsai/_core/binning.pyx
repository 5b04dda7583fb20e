"""From values to cuts, and from cuts to bins."""

from cython cimport floating
from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t

from bonsai._core.formulas cimport cut_between, place_cuts, value_goes_left
from bonsai._core.matrix cimport Matrix, Table, read_column

import numpy as np

ctypedef fused Bin:
    uint8_t
    uint16_t

cdef enum:
    TILE_ROWS = 128
    TILE_FEATURES = 16
    JOB_ROWS = 32 * TILE_ROWS
    LANES = 8


def read_columns(Table table not None, Py_ssize_t first, floating[:, ::1] columns):
    """Copy features, from number `first` on, into the rows of `columns`."""
    cdef double[TILE_ROWS] values
    cdef Py_ssize_t start, n, feature, i, n_rows = table.matrix.n_rows
    with nogil:
        for start from 0 <= start < n_rows by TILE_ROWS:
            n = min(<Py_ssize_t>TILE_ROWS, n_rows - start)
            for feature in range(columns.shape[0]):
                read_column(&table.matrix, first + feature, start, n, values)
                for i in range(n):
                    columns[feature, start + i] = <floating>values[i]


cdef Py_ssize_t merge_equal(
    const floating* ordered, const int64_t* weights, Py_ssize_t n, double* values, int64_t* ends
) noexcept nogil:
    """List the distinct values that are not missing, with the weight up to and including each."""
    cdef Py_ssize_t i, last = 0
    cdef int64_t running = 0
    while n and ordered[n - 1] != ordered[n - 1]:
        n -= 1
    if n == 0:
        return 0
    for i in range(n):
        last += i > 0 and ordered[i] != ordered[i - 1]
        running += 1 if weights == NULL else weights[i]
        values[last], ends[last] = ordered[i], running
    return last + 1


def find_cuts(const floating[:, ::1] ordered, const int64_t[:, ::1] weights, Py_ssize_t n_bins):
    """Return the cuts of each row of `ordered`, which is ascending with NaN last.

    `weights` is None or holds the positive weight of each value. `n_bins` does not count the
    missing bin.
    """
    cdef Py_ssize_t feature, i, n_distinct, n = ordered.shape[1]
    cdef double[::1] values = np.empty(n)
    cdef int64_t[::1] ends = np.empty(n, np.int64), lasts = np.empty(min(n_bins, n), np.int64)
    cuts = np.empty((ordered.shape[0], min(n_bins, n)))
    counts = np.empty(ordered.shape[0], np.int64)
    cdef double[:, ::1] cut_view = cuts
    cdef int64_t[::1] count_view = counts
    cdef bint is_weighted = weights is not None
    with nogil:
        for feature in range(ordered.shape[0]):
            n_distinct = merge_equal(
                &ordered[feature, 0],
                &weights[feature, 0] if is_weighted else NULL,
                n,
                &values[0],
                &ends[0],
            )
            count_view[feature] = place_cuts(&ends[0], n_distinct, n_bins, &lasts[0])
            for i in range(count_view[feature]):
                cut_view[feature, i] = cut_between(values[lasts[i]], values[lasts[i] + 1])
    return [row[:count] for row, count in zip(cuts, counts)]


cdef inline void search_edges(
    const double* edges, Py_ssize_t n_edges, const double* values, int32_t* found, Py_ssize_t n
) noexcept nogil:
    """Find the first edge that each value goes left of, by LANES bisections in step.

    The edges end with infinity and NaN, so a missing value, left of none, gets the last.
    """
    cdef Py_ssize_t[LANES] low
    cdef Py_ssize_t i, lane, size, half
    for i from 0 <= i < n by LANES:
        for lane in range(LANES):
            low[lane] = 0
        size = n_edges
        while size > 1:
            half = size >> 1
            for lane in range(LANES):
                low[lane] += half & (
                    value_goes_left(values[i + lane], edges[low[lane] + half - 1], 0) - 1
                )
            size -= half
        for lane in range(LANES):
            found[i + lane] = low[lane]


cdef void bin_tile(
    const Matrix* matrix,
    const double* edges,
    const int64_t* first_edge,
    Py_ssize_t first_feature,
    Py_ssize_t first_row,
    Bin* bins,
) noexcept nogil:
    cdef double[TILE_ROWS] values
    cdef int32_t[TILE_ROWS] found
    cdef Py_ssize_t start, n, feature, i
    cdef Bin* column
    for i in range(TILE_ROWS):
        values[i] = 0
    for start from first_row <= start < min(first_row + JOB_ROWS, matrix.n_rows) by TILE_ROWS:
        n = min(<Py_ssize_t>TILE_ROWS, matrix.n_rows - start)
        for feature in range(first_feature, min(first_feature + TILE_FEATURES, matrix.n_features)):
            read_column(matrix, feature, start, n, values)
            search_edges(
                edges + first_edge[feature],
                first_edge[feature + 1] - first_edge[feature],
                values,
                found,
                n,
            )
            column = bins + feature * matrix.n_rows + start
            for i in range(n):
                column[i] = <Bin>found[i]


def assign_bins(
    Table table not None,
    const double[::1] edges,
    const int64_t[::1] first_edge,
    Bin[:, ::1] bins,
    int n_threads,
):
    """Write the bin of every value into `bins`, of shape (n_features, n_rows)."""
    cdef const Matrix* matrix = &table.matrix
    cdef Py_ssize_t job, across = (matrix.n_features + TILE_FEATURES - 1) // TILE_FEATURES
    cdef Py_ssize_t n_jobs = across * ((matrix.n_rows + JOB_ROWS - 1) // JOB_ROWS)
    for job in prange(n_jobs, nogil=True, num_threads=n_threads, schedule="dynamic"):
        bin_tile(
            matrix,
            &edges[0],
            &first_edge[0],
            job % across * TILE_FEATURES,
            job // across * JOB_ROWS,
            &bins[0, 0],
        )
