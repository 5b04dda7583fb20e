"""A two-dimensional array of raw values or of bins, in any memory order."""

from libc.math cimport NAN
from libc.stdint cimport int64_t, uint8_t, uint16_t


cdef enum Storage:
    FLOAT32, FLOAT64, ONE_BYTE, TWO_BYTES


cdef struct Matrix:
    const char* data
    Py_ssize_t n_rows, n_features
    Py_ssize_t row_stride, feature_stride  # in bytes
    Storage storage
    const int64_t* rows  # the stored row of each row, or NULL if they are the same
    double missing, rounded_missing  # raw values that read as NaN
    const double* edges  # bins read as their upper edges; see `Cuts`
    const int64_t* first_edge


cdef class Table:
    cdef Matrix matrix
    cdef object owners
    cdef Py_buffer view


ctypedef fused Stored:
    float
    double
    uint8_t
    uint16_t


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
    cdef double missing = matrix.missing, rounded = matrix.rounded_missing
    if Stored is uint8_t or Stored is uint16_t:
        edges = matrix.edges + matrix.first_edge[feature]
    for i in range(n):
        row = start + i if rows == NULL else rows[start + i]
        if Stored is uint8_t or Stored is uint16_t:
            values[i] = edges[(<const Stored*>(<const char*>column + row * stride))[0]]
        else:
            values[i] = (<const Stored*>(<const char*>column + row * stride))[0]
    if missing == missing:
        for i in range(n):
            values[i] = NAN if (values[i] == missing) | (values[i] == rounded) else values[i]


cdef inline void read_column(
    const Matrix* matrix, Py_ssize_t feature, Py_ssize_t start, Py_ssize_t n, double* values
) noexcept nogil:
    """Read n rows of a feature as float64, with NaN for missing values."""
    cdef const char* column = matrix.data + feature * matrix.feature_stride
    if matrix.storage == FLOAT32:
        read_as(<const float*>column, matrix, feature, start, n, values)
    elif matrix.storage == FLOAT64:
        read_as(<const double*>column, matrix, feature, start, n, values)
    elif matrix.storage == ONE_BYTE:
        read_as(<const uint8_t*>column, matrix, feature, start, n, values)
    else:
        read_as(<const uint16_t*>column, matrix, feature, start, n, values)
