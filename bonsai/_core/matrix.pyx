"""The one way in which kernels read features."""

from cpython.buffer cimport PyBUF_RECORDS_RO, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport NAN
from libc.stdint cimport INT64_MIN, int8_t, int16_t, int32_t, int64_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

from bonsai._core.arguments cimport are_indices, checked_address, expect
from bonsai._core.memory cimport address_of

import numpy as np

cdef object ARRAY = np.ndarray
cdef dict STORAGE = {
    np.dtype(name): storage
    for name, storage in [
        ("f4", FLOAT32), ("f8", FLOAT64), ("?", ONE_BYTE),
        ("u1", ONE_BYTE), ("u2", TWO_BYTES), ("u4", UINT32), ("u8", UINT64),
        ("i1", INT8), ("i2", INT16), ("i4", INT32), ("i8", INT64),
    ]
}

ctypedef fused Number:
    float
    double
    uint8_t
    uint16_t
    uint32_t
    uint64_t
    int8_t
    int16_t
    int32_t
    int64_t


cdef inline double as_seconds(int64_t ticks, const Column* column) noexcept nogil:
    """Whole seconds and the rest are converted apart, so every unit rounds to the same value."""
    if ticks == INT64_MIN:
        return NAN
    return (
        <double>(ticks // column.ticks_per_second) * column.seconds_per_tick
        + <double>(ticks % column.ticks_per_second) / column.ticks_per_second
    )


cdef inline void read_numbers(
    const Number* data,
    const Column* column,
    const Chunk* chunk,
    const int64_t* rows,
    Py_ssize_t start,
    Py_ssize_t n,
    double* values,
) noexcept nogil:
    cdef Py_ssize_t i, at, stride = chunk.stride, first = chunk.first_row
    cdef const double* lookup = column.lookup
    cdef bint is_time = column.ticks_per_second
    cdef Number value
    for i in range(n):
        at = (start + i if rows == NULL else rows[start + i]) - first
        memcpy(&value, <const char*>data + at * stride, sizeof(Number))  # it may not be aligned
        if lookup != NULL:
            values[i] = lookup[min(<uint64_t><int64_t>value, column.last_lookup)]
        elif is_time:
            values[i] = as_seconds(<int64_t>value, column)
        else:
            values[i] = value


cdef void read_chunk(
    const Column* column,
    const Chunk* chunk,
    const int64_t* rows,
    Py_ssize_t start,
    Py_ssize_t n,
    double* values,
) noexcept nogil:
    cdef Py_ssize_t i, at
    if column.storage == FLOAT32:
        read_numbers(<const float*>chunk.data, column, chunk, rows, start, n, values)
    elif column.storage == FLOAT64:
        read_numbers(<const double*>chunk.data, column, chunk, rows, start, n, values)
    elif column.storage == ONE_BYTE:
        read_numbers(<const uint8_t*>chunk.data, column, chunk, rows, start, n, values)
    elif column.storage == TWO_BYTES:
        read_numbers(<const uint16_t*>chunk.data, column, chunk, rows, start, n, values)
    elif column.storage == UINT32:
        read_numbers(<const uint32_t*>chunk.data, column, chunk, rows, start, n, values)
    elif column.storage == UINT64:
        read_numbers(<const uint64_t*>chunk.data, column, chunk, rows, start, n, values)
    elif column.storage == INT8:
        read_numbers(<const int8_t*>chunk.data, column, chunk, rows, start, n, values)
    elif column.storage == INT16:
        read_numbers(<const int16_t*>chunk.data, column, chunk, rows, start, n, values)
    elif column.storage == INT32:
        read_numbers(<const int32_t*>chunk.data, column, chunk, rows, start, n, values)
    else:
        read_numbers(<const int64_t*>chunk.data, column, chunk, rows, start, n, values)
    if chunk.absent == NULL and chunk.valid == NULL:
        return
    for i in range(n):
        at = (start + i if rows == NULL else rows[start + i]) - chunk.first_row
        if chunk.absent != NULL:
            values[i] = NAN if chunk.absent[at * chunk.absent_stride] else values[i]
        else:
            at += chunk.first_bit
            values[i] = values[i] if (chunk.valid[at >> 3] >> (at & 7)) & 1 else NAN


cdef inline const Chunk* chunk_of(const Column* column, Py_ssize_t row) noexcept nogil:
    cdef Py_ssize_t low = 0, high = column.n_chunks - 1, middle
    while low < high:
        middle = (low + high) // 2
        if column.chunks[middle].end_row <= row:
            low = middle + 1
        else:
            high = middle
    return &column.chunks[low]


cdef void read_chunks(
    const Column* column, const int64_t* rows, Py_ssize_t start, Py_ssize_t n, double* values
) noexcept nogil:
    """Read each run of rows that lie in one chunk."""
    cdef const Chunk* chunk
    cdef Py_ssize_t run
    while n:
        chunk = chunk_of(column, start if rows == NULL else rows[start])
        if rows == NULL or column.n_chunks == 1:
            run = min(n, chunk.end_row - start) if rows == NULL else n
        else:
            run = 1
            while run < n and chunk.first_row <= rows[start + run] < chunk.end_row:
                run += 1
        read_chunk(column, chunk, rows, start, run, values)
        start, n, values = start + run, n - run, values + run


cdef inline Py_ssize_t find_entry(
    const Sparse* sparse, Py_ssize_t low, Py_ssize_t high, Py_ssize_t index
) noexcept nogil:
    """Return the first of entries `low` to `high` - 1 that is not before `index`, or `high`."""
    cdef Py_ssize_t middle
    if low == high or index_at(sparse.indices, sparse.wide, low) >= index:
        return low
    while low < high:
        middle = (low + high) // 2
        if index_at(sparse.indices, sparse.wide, middle) < index:
            low = middle + 1
        else:
            high = middle
    return low


cdef inline double sparse_value(
    const Matrix* matrix, Py_ssize_t feature, Py_ssize_t entry
) noexcept nogil:
    """Return the value of an entry, or for entry -1 that of a row without one."""
    cdef int change = 0
    if matrix.sparse.usual == NULL:
        return as_read(matrix, 0) if entry < 0 else entry_value(matrix, entry)
    if entry >= 0 and matrix.storage == ONE_BYTE:
        change = (<const uint8_t*>matrix.data)[entry]
    elif entry >= 0:
        change = (<const uint16_t*>matrix.data)[entry]
    return matrix.edges[matrix.first_edge[feature] + (matrix.sparse.usual[feature] ^ change)]


cdef void read_sparse(
    const Matrix* matrix, Py_ssize_t feature, Py_ssize_t start, Py_ssize_t n, double* values
) noexcept nogil:
    cdef const Sparse* sparse = &matrix.sparse
    cdef Py_ssize_t i, row, line, index, entry = 0, end = 0, last_row = 0
    cdef double unstored = sparse_value(matrix, feature, -1)
    for i in range(n):
        values[i] = unstored
    if matrix.rows == NULL and not sparse.by_row:
        end = line_start(matrix, feature + 1)
        entry = find_entry(sparse, line_start(matrix, feature), end, start)
        while entry < end and (row := index_at(sparse.indices, sparse.wide, entry)) < start + n:
            values[row - start] = sparse_value(matrix, feature, entry)
            entry += 1
        return
    for i in range(n):
        row = start + i if matrix.rows == NULL else matrix.rows[start + i]
        line, index = (row, feature) if sparse.by_row else (feature, row)
        if sparse.by_row or i == 0 or row < last_row:  # or else go on down the same column
            entry, end = line_start(matrix, line), line_start(matrix, line + 1)
        entry, last_row = find_entry(sparse, entry, end, index), row
        if entry < end and index_at(sparse.indices, sparse.wide, entry) == index:
            values[i] = sparse_value(matrix, feature, entry)


cdef void read_any(
    const Matrix* matrix, Py_ssize_t feature, Py_ssize_t start, Py_ssize_t n, double* values
) noexcept nogil:
    if matrix.columns != NULL and matrix.columns[feature].n_chunks:
        read_chunks(&matrix.columns[feature], matrix.rows, start, n, values)
        if not matrix.columns[feature].is_category:
            hide_missing(matrix, n, values)
    elif matrix.sparse.starts != NULL:
        read_sparse(matrix, feature, start, n, values)
    else:
        read_strided(matrix, feature, start, n, values)


cdef Py_ssize_t locate(array, const char** data, Py_ssize_t* stride) except -1:
    """Find a one-dimensional array's memory, and return its length."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_RECORDS_RO)
    try:
        expect(view.ndim == 1, "a column of one dimension")
        data[0], stride[0] = <const char*>view.buf, view.strides[0]
        return view.shape[0]
    finally:
        PyBuffer_Release(&view)


cdef int describe_column(source, Column* column, Chunk* chunks) except -1:
    cdef Py_ssize_t n, size, stride, n_rows = 0
    column.chunks = chunks
    if type(source) is ARRAY:
        column.n_chunks, column.storage = 1, STORAGE[source.dtype]
        chunks.end_row = locate(source, &chunks.data, &chunks.stride)
        return 0
    column.n_chunks, column.storage = len(source.chunks), STORAGE[source.chunks[0].values.dtype]
    column.is_category = source.is_category
    if source.tick is not None:
        column.seconds_per_tick, column.ticks_per_second = source.tick
    if source.lookup is not None:
        size = locate(source.lookup, <const char**>&column.lookup, &stride)
        expect(size > 0 and stride == sizeof(double), "a lookup table of float64")
        column.last_lookup = size - 1
    for values, absent, valid, first_bit in source.chunks:
        expect(STORAGE[values.dtype] == column.storage, "chunks of one type")
        n = locate(values, &chunks.data, &chunks.stride)
        chunks.first_row, chunks.first_bit = n_rows, first_bit
        chunks.end_row = n_rows = n_rows + n
        if absent is not None:
            size = locate(absent, <const char**>&chunks.absent, &chunks.absent_stride)
            expect(size == n, "a flag for each value")
        if valid is not None:
            size = locate(valid, <const char**>&chunks.valid, &stride)
            expect(stride == 1 and 0 <= chunks.first_bit <= 8 * size - n, "a bit for each value")
        chunks += 1
    return 0


cdef class Table:
    """A view of some rows of a matrix, or of a list of columns; nothing is copied.

    Parameters
    ----------
    values : array or sparse matrix of shape (n_stored_rows, n_features), or None
        Aligned float32 or float64 values, or uint8 or uint16 bins. A sparse matrix is CSR or CSC,
        with float values, and indices that are sorted and distinct. Sparse bins are `SparseBins`.
    rows : int64 array, optional
        The rows to show, each within `values`.
    missing : float
        A raw value that means missing.
    mapper : BinMapper, optional
        What the bins stand for. Bins need it.
    columns : dict, optional
        By feature, a `Column` or an aligned array of numbers to read in place of that of `values`.
        It also lists every feature that `values` lacks, which come after those that it has.
    """

    def __cinit__(self, values, rows=None, double missing=NAN, mapper=None, dict columns=None):
        self.owners = (values, rows, mapper, columns)
        if isinstance(values, ARRAY):
            self.describe_array(values, mapper is not None)
        elif mapper is not None:
            self.describe_sparse(values.entries, values.usual)
        elif values is not None:
            self.describe_sparse(values, None)
        else:
            self.matrix.n_features, self.matrix.storage = len(columns), FLOAT64
        cdef Py_ssize_t width = self.matrix.n_features
        if columns:
            self.describe_columns(columns, values is None)
        if rows is not None:
            self.show_rows(rows)
        self.matrix.missing, self.matrix.rounded_missing = missing, round_missing(missing)
        if mapper is not None:
            self.matrix.missing = NAN
            self.matrix.edges = <const double*>address_of(mapper.edges)
            self.matrix.first_edge = <const int64_t*>checked_address(
                mapper.first_edge, "int64", (width + 1,)
            )

    def __dealloc__(self):
        PyBuffer_Release(&self.view)
        free(self.columns)
        free(self.chunks)

    cdef int show_rows(self, rows) except -1:
        cdef Py_ssize_t n = len(rows)
        cdef int64_t n_stored = self.matrix.n_rows
        cdef const int64_t* stored = <const int64_t*>checked_address(rows, "int64", (n,))
        expect(are_indices(stored, n, n_stored), "rows of the matrix")
        self.matrix.n_rows, self.matrix.rows = n, stored
        return 0

    cdef int describe_array(self, values, bint holds_bins) except -1:
        PyObject_GetBuffer(values, &self.view, PyBUF_RECORDS_RO)
        if self.view.ndim != 2 or values.dtype.char not in ("BH" if holds_bins else "fd"):
            raise TypeError("Expected a matrix of floats, or of bins with their mapper.")
        self.matrix.data, self.matrix.storage = <const char*>self.view.buf, STORAGE[values.dtype]
        self.matrix.n_rows, self.matrix.n_features = self.view.shape[0], self.view.shape[1]
        self.matrix.row_stride = self.view.strides[0]
        self.matrix.feature_stride = self.view.strides[1]
        return 0

    cdef int describe_sparse(self, values, usual) except -1:
        # SciPy replaces these when the matrix is edited, so holding the matrix does not hold them.
        self.sparse_arrays = data, starts, indices = values.data, values.indptr, values.indices
        expect(
            values.format in ("csr", "csc")
            and data.dtype.char in ("fd" if usual is None else "BH")
            and starts.dtype == indices.dtype
            and starts.itemsize in (4, 8)
            and len(starts) == values.shape[values.format == "csc"] + 1
            and starts[len(starts) - 1] <= min(len(data), len(indices)),
            "a CSR or CSC matrix of floats or bins",
        )
        self.matrix.data = <const char*>address_of(data)
        self.matrix.storage = STORAGE[values.dtype]
        self.matrix.n_rows, self.matrix.n_features = values.shape
        self.matrix.sparse = Sparse(
            address_of(starts),
            address_of(indices),
            <const uint16_t*>checked_address(usual, "uint16", (values.shape[1],)),
            indices.itemsize == 8,
            values.format == "csr",
        )
        self.matrix.read = read_any
        return 0

    cdef int describe_columns(self, dict columns, bint stand_alone) except -1:
        cdef Py_ssize_t feature, n_chunks = 0
        cdef bint are_arrays = True
        cdef Column* column
        while self.matrix.n_features in columns:
            self.matrix.n_features += 1
        for source in columns.values():
            are_arrays &= type(source) is ARRAY
            n_chunks += 1 if type(source) is ARRAY else len(source.chunks)
        self.columns = <Column*>calloc(self.matrix.n_features, sizeof(Column))
        self.chunks = <Chunk*>calloc(n_chunks, sizeof(Chunk))
        if self.columns == NULL or self.chunks == NULL:
            raise MemoryError
        n_chunks = 0
        for feature, source in columns.items():
            expect(0 <= feature < self.matrix.n_features, "features of the matrix")
            column = &self.columns[feature]
            describe_column(source, column, self.chunks + n_chunks)
            if stand_alone and not n_chunks:
                self.matrix.n_rows = self.chunks[column.n_chunks - 1].end_row
            n_chunks += column.n_chunks
            expect(self.chunks[n_chunks - 1].end_row == self.matrix.n_rows, "columns of one length")
        if not (stand_alone and are_arrays and self.join_columns()):
            self.matrix.columns, self.matrix.read = self.columns, read_any
        return 0

    cdef bint join_columns(self) noexcept:
        """Read float columns that are evenly spaced, as in one block of a frame, as a matrix."""
        cdef const Column* columns = self.columns
        cdef const Chunk* first = columns[0].chunks
        cdef Py_ssize_t i, n = self.matrix.n_features
        cdef Py_ssize_t gap = columns[min(1, n - 1)].chunks.data - first.data
        for i in range(n):
            if (
                columns[i].storage != columns[0].storage
                or columns[i].storage > FLOAT64
                or columns[i].chunks.stride != first.stride
                or columns[i].chunks.data - first.data != i * gap
            ):
                return False
        self.matrix.data, self.matrix.storage = first.data, columns[0].storage
        self.matrix.row_stride, self.matrix.feature_stride = first.stride, gap
        self.view.itemsize = 4 if columns[0].storage == FLOAT32 else 8
        return True

    @property
    def shape(self):
        return self.matrix.n_rows, self.matrix.n_features

    @property
    def is_float32(self):
        return self.matrix.storage == FLOAT32 and self.matrix.columns == NULL

    @property
    def is_strided(self):
        """Whether one address and two strides locate every value."""
        return self.matrix.read == NULL

    @property
    def is_sparse(self):
        return self.matrix.sparse.starts != NULL

    @property
    def parts(self):
        """The arguments that this was made of."""
        values, rows, mapper, columns = self.owners
        return values, rows, self.matrix.missing, mapper, columns or {}

    def take(self, rows):
        """Return a view of some of these rows, given as an int64 array."""
        values, own_rows, mapper, columns = self.owners
        stored_rows = rows if own_rows is None else own_rows[rows]
        return Table(values, stored_rows, self.matrix.missing, mapper, columns)

    def widened(self, list more):
        """Return these features and some further ones. This must be no view of some rows."""
        values, rows, mapper, columns = self.owners
        expect(rows is None, "a table of all its stored rows")
        columns = (columns or {}) | dict(enumerate(more, self.matrix.n_features))
        return Table(values, None, self.matrix.missing, mapper, columns)
