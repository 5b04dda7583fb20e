"""Raw values or bins: a strided array, a sparse matrix, or columns that each have a type."""

from libc.float cimport FLT_MAX, FLT_MIN
from libc.math cimport NAN
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint64_t


cdef enum Storage:
    FLOAT32, FLOAT64, ONE_BYTE, TWO_BYTES
    UINT32, UINT64, INT8, INT16, INT32, INT64  # in a Column only


cdef struct Chunk:
    # This and Column mirror the classes of those names in _data/sources/columns.py.
    const char* data
    Py_ssize_t stride, first_row, end_row
    const uint8_t* absent
    const uint8_t* valid
    Py_ssize_t absent_stride, first_bit


cdef struct Column:
    const Chunk* chunks
    Py_ssize_t n_chunks
    Storage storage
    const double* lookup
    uint64_t last_lookup
    int64_t seconds_per_tick, ticks_per_second  # 0 unless it holds times
    bint is_category


cdef struct Sparse:
    const void* starts  # SciPy's indptr, or NULL in a dense matrix
    const void* indices
    const uint16_t* usual  # if the entries are bins; see `SparseBins`
    bint wide, by_row  # 64-bit indices; CSR


cdef struct Matrix:
    const char* data
    Py_ssize_t n_rows, n_features
    Py_ssize_t row_stride, feature_stride  # in bytes
    Storage storage
    const int64_t* rows  # the stored row of each row, or NULL if they are the same
    double missing, rounded_missing  # raw values that read as NaN
    const double* edges  # bins read as their upper edges; see `BinMapper`
    const int64_t* first_edge
    Sparse sparse
    const Column* columns  # NULL, or one a feature; those with chunks take the place of `data`
    # Reads whatever is not a plain strided array, for which it is NULL.
    void (*read)(const Matrix*, Py_ssize_t, Py_ssize_t, Py_ssize_t, double*) noexcept nogil


cdef class Table:
    cdef Matrix matrix
    cdef object owners, sparse_arrays
    cdef Py_buffer view
    cdef Column* columns
    cdef Chunk* chunks

    cdef int show_rows(self, rows) except -1
    cdef int describe_array(self, values, bint holds_bins) except -1
    cdef int describe_sparse(self, values, usual) except -1
    cdef int describe_columns(self, dict columns, bint stand_alone) except -1
    cdef bint join_columns(self) noexcept


ctypedef fused Stored:
    float
    double
    uint8_t
    uint16_t


cdef inline Py_ssize_t index_at(const void* indices, bint wide, Py_ssize_t i) noexcept nogil:
    return (<const int64_t*>indices)[i] if wide else (<const int32_t*>indices)[i]


cdef inline Py_ssize_t line_start(const Matrix* matrix, Py_ssize_t line) noexcept nogil:
    """Return the first entry of a row of a CSR matrix, or of a column of a CSC matrix."""
    return index_at(matrix.sparse.starts, matrix.sparse.wide, line)


cdef inline double as_read(const Matrix* matrix, double value) noexcept nogil:
    return NAN if (value == matrix.missing) | (value == matrix.rounded_missing) else value


cdef inline double entry_value(const Matrix* matrix, Py_ssize_t entry) noexcept nogil:
    """Return an entry of a sparse matrix of floats: NaN if it is missing."""
    if matrix.storage == FLOAT32:
        return as_read(matrix, (<const float*>matrix.data)[entry])
    return as_read(matrix, (<const double*>matrix.data)[entry])


cdef inline double round_missing(double missing) noexcept nogil:
    """Data that were once float32 hold the missing value as it rounds to float32."""
    return <float>missing if FLT_MIN <= abs(missing) <= FLT_MAX else NAN


cdef inline void hide_missing(const Matrix* matrix, Py_ssize_t n, double* values) noexcept nogil:
    cdef Py_ssize_t i
    cdef double missing = matrix.missing, rounded = matrix.rounded_missing
    if missing == missing:
        for i in range(n):
            values[i] = NAN if (values[i] == missing) | (values[i] == rounded) else values[i]


cdef inline void read_as(
    const Stored* column,
    const Matrix* matrix,
    Py_ssize_t feature,
    Py_ssize_t start,
    Py_ssize_t n,
    double* values,
) noexcept nogil:
    cdef Py_ssize_t i, row, stride = matrix.row_stride
    cdef const int64_t* rows = matrix.rows
    cdef const double* edges
    if Stored is uint8_t or Stored is uint16_t:
        edges = matrix.edges + matrix.first_edge[feature]
    for i in range(n):
        row = start + i if rows == NULL else rows[start + i]
        if Stored is uint8_t or Stored is uint16_t:
            values[i] = edges[(<const Stored*>(<const char*>column + row * stride))[0]]
        else:
            values[i] = (<const Stored*>(<const char*>column + row * stride))[0]
    hide_missing(matrix, n, values)


cdef inline void read_strided(
    const Matrix* matrix, Py_ssize_t feature, Py_ssize_t start, Py_ssize_t n, double* values
) noexcept nogil:
    cdef const char* column = matrix.data + feature * matrix.feature_stride
    if matrix.storage == FLOAT32:
        read_as(<const float*>column, matrix, feature, start, n, values)
    elif matrix.storage == FLOAT64:
        read_as(<const double*>column, matrix, feature, start, n, values)
    elif matrix.storage == ONE_BYTE:
        read_as(<const uint8_t*>column, matrix, feature, start, n, values)
    else:
        read_as(<const uint16_t*>column, matrix, feature, start, n, values)


cdef inline void read_column(
    const Matrix* matrix, Py_ssize_t feature, Py_ssize_t start, Py_ssize_t n, double* values
) noexcept nogil:
    """Read n rows of a feature as float64: NaN if missing, and a category as its code."""
    if matrix.read == NULL:
        read_strided(matrix, feature, start, n, values)
    else:
        matrix.read(matrix, feature, start, n, values)
