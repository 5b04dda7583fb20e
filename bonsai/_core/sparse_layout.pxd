from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t


cdef struct Band:
    # Some neighbouring features, whose histograms one thread makes. See `SparseLayout`.
    int64_t* row_starts
    uint32_t* entries  # row after row, the cell of each
    uint32_t* segments  # of each cell: twice its feature, plus 1 if it lies above the usual bin
    uint16_t* bins  # of each cell
    Py_ssize_t n_cells
    Py_ssize_t n_simple  # the cells of simple features, which come first
    Py_ssize_t first_feature, end_feature


cdef struct Columns:
    # The arrays of `SparseBins`.
    const int64_t* starts
    const uint32_t* rows
    const uint8_t* changes
    const uint16_t* usual
    bint is_wide  # the changes have two bytes


cdef inline int bin_of_entry(
    const Columns* columns, Py_ssize_t feature, int64_t entry, bint is_wide
) noexcept nogil:
    if is_wide:
        return (<const uint16_t*>columns.changes)[entry] ^ columns.usual[feature]
    return columns.changes[entry] ^ columns.usual[feature]


cdef enum Kind:
    DEAD  # too few entries for any split
    SIMPLE  # numbers, of which none is missing
    GENERAL


cdef class SparseLayout:
    cdef Columns columns
    cdef Band* bands
    cdef int n_bands
    cdef uint8_t[::1] kinds
    cdef const uint8_t** dense  # of each feature: a bin a row, or NULL unless it is frequent
    cdef list owned
    cdef object __weakref__

    cdef void* allocate(self, Py_ssize_t size) except NULL
