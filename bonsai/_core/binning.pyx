"""From values to bins."""

from cython cimport floating
from cython.parallel cimport prange
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t

from bonsai._core.arguments cimport expect
from bonsai._core.formulas cimport bin_of, clamp, prefetch, value_goes_left
from bonsai._core.matrix cimport (
    Matrix, Table, as_read, entry_value, index_at, line_start, read_column
)

import numpy as np


cdef enum:
    TILE_ROWS = 128
    TILE_FEATURES = 16
    JOB_ROWS = 64 * TILE_ROWS
    LANES = 8
    ENTRIES_AHEAD = 8  # whose edges are requested early
    GRID_CELLS = 512
    LEAST_GRID_ROWS = 2048  # to repay making a grid


ctypedef fused Bin:
    uint8_t
    uint16_t


def read_columns(Table table not None, Py_ssize_t first, floating[:, ::1] columns):
    """Copy features, from number `first` on, into the rows of `columns`."""
    cdef double[TILE_ROWS] values
    cdef Py_ssize_t start, n, feature, i, n_rows = table.matrix.n_rows
    expect(
        0 <= first <= table.matrix.n_features - columns.shape[0] and columns.shape[1] == n_rows,
        "columns of the table",
    )
    with nogil:
        for start from 0 <= start < n_rows by TILE_ROWS:
            n = min(<Py_ssize_t>TILE_ROWS, n_rows - start)
            for feature in range(columns.shape[0]):
                read_column(&table.matrix, first + feature, start, n, values)
                for i in range(n):
                    columns[feature, start + i] = <floating>values[i]


cdef struct Grid:
    # Even cells over a feature's cuts, which narrow the search for a value's bin. A larger value
    # never has an earlier cell, so rounding cannot mislead it.
    double start, scale
    Py_ssize_t span  # a value's bin is one of this many, from its cell's first
    uint16_t[GRID_CELLS + 1] first  # the last is for missing values


cdef inline int32_t cell_of(double start, double scale, double value) noexcept nogil:
    cdef double place = clamp((value - start) * scale, 0, GRID_CELLS - 1)
    return <int32_t>(place if value == value else GRID_CELLS)


cdef void make_grid(const double* edges, Py_ssize_t n_edges, Grid* grid) noexcept nogil:
    """The edges end with NaN, and with infinity before it unless they are codes."""
    cdef Py_ssize_t cell, edge = 0, n_cuts = n_edges - 2
    grid.start, grid.span = edges[0], 1
    grid.scale = GRID_CELLS / (edges[max(n_cuts - 1, 0)] - edges[0])
    if not 0 < grid.scale < INFINITY:
        grid.start, grid.scale = 0, 1
    for cell in range(GRID_CELLS):
        grid.first[cell] = edge
        while edge < n_cuts and cell_of(grid.start, grid.scale, edges[edge]) == cell:
            edge += 1
        grid.span = max(grid.span, edge - grid.first[cell] + 1)
    grid.first[GRID_CELLS] = n_edges - 1
    for cell in range(GRID_CELLS + 1):
        grid.first[cell] = min(grid.first[cell], n_edges - grid.span)


cdef inline void search_edges(
    const double* edges, Py_ssize_t span, const double* values, int32_t* found, Py_ssize_t n
) noexcept nogil:
    """Advance to the first edge that each value goes left of, by LANES bisections in step.

    That is one of `span` edges from `found` on. A missing value, left of none, gets the last.
    """
    cdef Py_ssize_t[LANES] low
    cdef Py_ssize_t i, lane, size, half
    for i from 0 <= i < n by LANES:
        for lane in range(LANES):
            low[lane] = found[i + lane]
        size = span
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
    uint8_t** columns,
    const uint8_t* is_wide,
) noexcept nogil:
    cdef double[TILE_ROWS] values
    cdef int32_t[TILE_ROWS] found
    cdef Grid[TILE_FEATURES] grids
    cdef const Grid* grid
    cdef Py_ssize_t start, n, feature, i, span
    cdef Py_ssize_t end_feature = min(first_feature + TILE_FEATURES, matrix.n_features)
    cdef bint has_grids = matrix.n_rows - first_row >= LEAST_GRID_ROWS
    cdef uint8_t* narrow
    cdef uint16_t* wide
    for feature in range(first_feature, end_feature if has_grids else 0):
        span = first_edge[feature + 1] - first_edge[feature]
        make_grid(edges + first_edge[feature], span, &grids[feature - first_feature])
    for i in range(TILE_ROWS):
        values[i] = 0
    for start from first_row <= start < min(first_row + JOB_ROWS, matrix.n_rows) by TILE_ROWS:
        n = min(<Py_ssize_t>TILE_ROWS, matrix.n_rows - start)
        for feature in range(first_feature, end_feature):
            read_column(matrix, feature, start, n, values)
            grid = &grids[feature - first_feature]
            span = first_edge[feature + 1] - first_edge[feature]
            if has_grids:
                span = grid.span
                for i in range(TILE_ROWS):
                    found[i] = cell_of(grid.start, grid.scale, values[i])
            for i in range(TILE_ROWS):
                found[i] = grid.first[found[i]] if has_grids else 0
            search_edges(edges + first_edge[feature], span, values, found, n)
            if is_wide[feature]:
                wide = <uint16_t*>columns[feature] + start
                for i in range(n):
                    wide[i] = <uint16_t>found[i]
            else:
                narrow = columns[feature] + start
                for i in range(n):
                    narrow[i] = <uint8_t>found[i]


def assign_bins(
    Table table not None,
    const double[::1] edges,
    const int64_t[::1] first_edge,
    uint8_t[:, ::1] narrow not None,
    uint16_t[:, ::1] wide not None,
    Py_ssize_t first_row,
    int n_threads,
):
    """Write the bin of every value into arrays of shape (n_own_features, n_rows).

    Features of up to 256 bins go to `narrow`, unless that has room for none, and the others to
    `wide`. The table's rows are written from `first_row` on.
    """
    cdef const Matrix* matrix = &table.matrix
    cdef Py_ssize_t feature, job, across = (matrix.n_features + TILE_FEATURES - 1) // TILE_FEATURES
    cdef Py_ssize_t n_jobs = across * ((matrix.n_rows + JOB_ROWS - 1) // JOB_ROWS)
    expect(
        narrow.shape[0] + wide.shape[0] == first_edge.shape[0] - 1 == matrix.n_features
        and narrow.shape[1] == wide.shape[1]
        and 0 <= first_row <= wide.shape[1] - matrix.n_rows
        and first_edge[0] == 0
        and first_edge[matrix.n_features] == edges.shape[0],
        "edges and bins that match the table",
    )
    cdef uint8_t[::1] is_wide = np.empty(matrix.n_features, np.uint8)
    cdef size_t[::1] columns = np.empty(matrix.n_features, np.uintp)
    cdef Py_ssize_t n_edges, n_wide = 0
    for feature in range(matrix.n_features):
        n_edges = first_edge[feature + 1] - first_edge[feature]
        expect(2 <= n_edges <= 1 << 16, "as many edges as the bins can number, and at least two")
        is_wide[feature] = n_edges > 256 or narrow.shape[0] == 0
        n_wide += is_wide[feature]
    expect(n_wide == wide.shape[0], "two bytes for each feature that needs them")
    n_wide = 0
    for feature in range(matrix.n_features if matrix.n_rows else 0):
        if is_wide[feature]:
            columns[feature] = <size_t>&wide[n_wide, first_row]
        else:
            columns[feature] = <size_t>&narrow[feature - n_wide, first_row]
        n_wide += is_wide[feature]
    for job in prange(n_jobs, nogil=True, num_threads=n_threads, schedule="dynamic"):
        bin_tile(
            matrix,
            &edges[0],
            &first_edge[0],
            job % across * TILE_FEATURES,
            job // across * JOB_ROWS,
            <uint8_t**>&columns[0],
            &is_wide[0],
        )


cdef inline void bin_line(
    const Matrix* matrix,
    Py_ssize_t line,
    const double* edges,
    const int64_t* first_edge,
    const uint16_t* usual,
    Bin* changes,
    Py_ssize_t n_entries,
) noexcept nogil:
    cdef const void* indices = matrix.sparse.indices
    cdef bint wide = matrix.sparse.wide
    cdef Py_ssize_t entry, first, later, feature = line
    for entry in range(line_start(matrix, line), line_start(matrix, line + 1)):
        if matrix.sparse.by_row:
            feature = index_at(indices, wide, entry)
            if entry + 2 * ENTRIES_AHEAD < n_entries:
                later = index_at(indices, wide, entry + 2 * ENTRIES_AHEAD)
                prefetch(first_edge + later)
                prefetch(usual + later)
                prefetch(edges + first_edge[index_at(indices, wide, entry + ENTRIES_AHEAD)] + 2)
        first = first_edge[feature]
        changes[entry] = usual[feature] ^ bin_of(
            entry_value(matrix, entry), edges + first, first_edge[feature + 1] - first
        )


def assign_entries(
    Table table not None,
    const double[::1] edges,
    const int64_t[::1] first_edge,
    Bin[::1] changes not None,
    int n_threads,
):
    """Return the bin of zero in each feature of a sparse matrix.

    Write each entry's bin to `changes`, as its exclusive or with that one.
    """
    cdef const Matrix* matrix = &table.matrix
    cdef Py_ssize_t feature, line, first
    cdef Py_ssize_t n_features = matrix.n_features, n_entries = changes.shape[0]
    cdef Py_ssize_t n_lines = matrix.n_rows if matrix.sparse.by_row else n_features
    expect(
        table.is_sparse
        and matrix.sparse.usual == NULL
        and matrix.rows == NULL
        and first_edge.shape[0] > n_features
        and first_edge[n_features] <= edges.shape[0]
        and n_entries == line_start(matrix, n_lines),
        "a whole sparse matrix, with its edges and room for its entries",
    )
    cdef uint16_t[::1] usual = np.empty(n_features, np.uint16)
    for feature in range(n_features):
        first = first_edge[feature]
        usual[feature] = bin_of(as_read(matrix, 0), &edges[first], first_edge[feature + 1] - first)
    if n_entries == 0:
        return usual.base
    for line in prange(
        n_lines, nogil=True, num_threads=n_threads, schedule="dynamic", chunksize=256
    ):
        bin_line(matrix, line, &edges[0], &first_edge[0], &usual[0], &changes[0], n_entries)
    return usual.base
