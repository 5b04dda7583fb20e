# Arrays on a GPU: our own, other libraries', and copies between them and the host.

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport NAN

from bonsai._core.matrix cimport (
    FLOAT32,
    INT8,
    INT16,
    ONE_BYTE,
    TWO_BYTES,
    Column,
    Matrix,
    Table,
    read_column,
    round_missing,
)


cdef extern from "device.h" namespace "bonsai" nogil:
    cdef struct View:
        char* data
        int64_t n_rows, n_features, row_stride, feature_stride
        int item_size, device
        const int64_t* rows

    cdef enum Change:
        COPY, HIDE_MISSING, BIN

    cdef struct Coding:
        Change change
        double missing, rounded_missing
        const double* edges
        const int64_t* first_edge

    cdef struct Reader:
        const void* table
        void (*read)(const void*, int64_t first_row, int64_t first_feature, View) noexcept nogil
        const uint8_t* sizes

    cdef cppclass OnDevice:
        pass

    cdef struct Traffic:
        int64_t bytes_up, bytes_down, waits, allocations

    Traffic read_traffic "bonsai::traffic"()
    char* allocate(int device, int64_t size) except +
    void release(int device, char* data)
    int device_holding(const void* data) except +
    void wait_for_stream(int device, uintptr_t stream) except +
    OnDevice* enter_device(int device) except +
    void leave_device(OnDevice* entered)
    void transfer(View, View, Coding, int n_threads, int64_t chunk_bytes, const Reader*) except +
    void cut_columns "bonsai::find_cuts"(
        View, const int64_t* weights, int n_bins, bint thins, double* cuts, int64_t* counts
    ) except +


cdef struct Tensor:
    # DLPack's DLTensor, with which its DLManagedTensor starts.
    char* data
    int32_t device_type, device, ndim
    uint8_t code, bits
    uint16_t lanes
    const int64_t* shape
    const int64_t* strides
    uint64_t byte_offset


cdef dict TENSOR_KINDS = {0: "i", 1: "u", 2: "f", 6: "b"}
cdef int LEGACY_STREAM = 1

cdef enum:
    READ_ROWS = 256  # of every feature of a chunk at a time, in case the table lies by row


def traffic():
    """Return the bytes that this process has sent each way, its waits and live allocations."""
    return read_traffic()


cdef class DeviceArray:
    """An array of up to two dimensions on a GPU. Its items are as `dtype` says."""

    cdef View view
    cdef object owner  # of the memory, which the garbage collector may take away early
    cdef bint is_owner
    cdef readonly object dtype
    cdef readonly tuple shape

    @staticmethod
    def empty(tuple shape, dtype, int device):
        """Allocate a C-contiguous array."""
        cdef DeviceArray array = DeviceArray()
        array.shape, array.dtype = shape, np.dtype(dtype)
        cdef int size = array.dtype.itemsize
        cdef int64_t height = shape[0], width = shape[1] if len(shape) > 1 else 1
        cdef char* data
        with nogil:
            data = allocate(device, height * width * size)
        array.view = View(data, height, width, width * size, size, size, device, NULL)
        array.is_owner = True
        return array

    @staticmethod
    def from_dlpack(source, int device):
        """View another library's array, once the work that it has queued on it is done."""
        cdef DeviceArray array = DeviceArray()
        # The stream is that of the current device, which must therefore be the array's.
        cdef OnDevice* entered = enter_device(device)
        try:
            # The capsule stays unclaimed, so it releases the tensor when it goes.
            array.owner = source.__dlpack__(stream=LEGACY_STREAM)
        finally:
            leave_device(entered)
        cdef const Tensor* tensor = <const Tensor*>PyCapsule_GetPointer(array.owner, "dltensor")
        if tensor.ndim > 2:
            raise ValueError(f"an array on a GPU may have 2 dimensions, and this has {tensor.ndim}")
        if tensor.code not in TENSOR_KINDS or tensor.lanes != 1 or tensor.bits % 8:
            raise ValueError(f"its type, {source.dtype}, is not supported; convert it to float32")
        cdef int size = tensor.bits // 8, axis
        cdef int64_t[2] lengths = [1, 1], strides = [1, 1]
        for axis in range(tensor.ndim - 1, -1, -1):
            lengths[axis] = tensor.shape[axis]
            strides[axis] = tensor.strides[axis] if tensor.strides else 1 if axis else lengths[1]
        array.shape = (lengths[0], lengths[1])[:tensor.ndim]
        array.dtype = np.dtype(f"{TENSOR_KINDS[tensor.code]}{size}")
        array.view = View(
            tensor.data + tensor.byte_offset,
            lengths[0],
            lengths[1],
            strides[0] * size,
            strides[1] * size,
            size,
            tensor.device,
            NULL,
        )
        with nogil:
            wait_for_stream(tensor.device, LEGACY_STREAM)
        return array

    @staticmethod
    def from_interface(source, dict interface not None):
        """Do the same for an array that has this `__cuda_array_interface__`."""
        cdef DeviceArray array = DeviceArray()
        array.owner, array.shape = source, tuple(interface["shape"])
        array.dtype = dtype = np.dtype(interface["typestr"])
        if len(array.shape) > 2:
            raise ValueError(
                f"an array on a GPU may have 2 dimensions, and this has {len(array.shape)}"
            )
        if dtype.kind not in "iufb" or not dtype.isnative or dtype.itemsize > 8:
            raise ValueError(f"its type, {dtype}, is not supported; convert it to float32")
        if interface.get("mask") is not None:
            raise ValueError("it has a mask; write NaN for its missing values")
        size, address = dtype.itemsize, interface["data"][0]
        lengths, strides = [*array.shape, 1, 1], interface.get("strides")
        cdef int64_t height = lengths[0], width = lengths[1], down = width * size, across = size
        if strides:
            down, across = strides[0], strides[1] if len(array.shape) == 2 else size
        if address % size or down % size or across % size:
            raise ValueError("its items are not aligned; copy it")
        cdef char* data = <char*><uintptr_t>address
        cdef int device = device_holding(data) if height * width else 0
        if device < 0:
            raise ValueError("its address is not one that a GPU can read")
        array.view = View(data, height, width, down, across, size, device, NULL)
        # Before version 3 there was no such entry, and the default stream was understood.
        cdef uintptr_t stream = interface.get("stream") or LEGACY_STREAM
        with nogil:
            wait_for_stream(device, stream)
        return array

    def __dealloc__(self):
        if self.is_owner and self.view.data != NULL:
            with nogil:
                release(self.view.device, self.view.data)

    def __reduce__(self):
        raise TypeError(
            "A Dataset on a GPU cannot be pickled or sent to another process. Use threads, as in "
            "joblib.parallel_config(backend='threading'), or build it with device='cpu'."
        )

    def __len__(self):
        return self.view.n_rows

    def __getitem__(self, index):
        """View one row of a matrix, or a run of them."""
        cdef DeviceArray array = DeviceArray()
        rows = range(self.view.n_rows)[index]
        array.owner, array.dtype, array.view = self, self.dtype, self.view
        if isinstance(rows, range):
            expect(rows.step == 1, "consecutive rows")
            array.view.data += <int64_t>rows.start * self.view.row_stride
            array.view.n_rows = len(rows)
            array.shape = (len(rows), *self.shape[1:])
        else:
            array.view.data += <int64_t>rows * self.view.row_stride
            array.view.n_rows, array.view.n_features = self.view.n_features, 1
            array.view.row_stride, array.shape = self.view.feature_stride, self.shape[1:]
        return array

    @property
    def device(self):
        return self.view.device

    @property
    def T(self):
        cdef DeviceArray array = DeviceArray()
        array.owner, array.dtype, array.shape = self, self.dtype, self.shape[::-1]
        array.view = self.view
        array.view.n_rows, array.view.n_features = self.view.n_features, self.view.n_rows
        array.view.row_stride = self.view.feature_stride
        array.view.feature_stride = self.view.row_stride
        return array

    def to_host(self, int n_threads=1):
        values = np.empty(self.shape, self.dtype)
        copy(self, values.reshape(self.view.n_rows, self.view.n_features), n_threads)
        return values


cdef View view_of(matrix) except *:
    if isinstance(matrix, DeviceArray):
        return (<DeviceArray>matrix).view
    cdef View view
    cdef Table table
    view.device = -1
    view.rows = NULL
    if isinstance(matrix, Table):
        table = matrix
        view.data, view.rows = <char*>table.matrix.data, table.matrix.rows
        view.row_stride, view.feature_stride = table.matrix.row_stride, table.matrix.feature_stride
        view.item_size = table.view.itemsize
    else:
        view.data, view.item_size = <char*><size_t>matrix.ctypes.data, matrix.itemsize
        view.row_stride, view.feature_stride = matrix.strides
    view.n_rows, view.n_features = matrix.shape
    return view


cdef bint fits_float32(const Matrix* matrix, Py_ssize_t feature) noexcept:
    if matrix.columns == NULL or not matrix.columns[feature].n_chunks:
        return matrix.storage == FLOAT32
    cdef const Column* column = &matrix.columns[feature]
    cdef uint64_t i
    if column.lookup == NULL:
        return column.storage in (FLOAT32, ONE_BYTE, TWO_BYTES, INT8, INT16)
    for i in range(column.last_lookup + 1):
        if <float>column.lookup[i] != column.lookup[i] and column.lookup[i] == column.lookup[i]:
            return False
    return True


def float_type(Table table not None):
    """Return the narrowest type that holds a table's values; None if it is sparse."""
    if table.is_sparse:
        return None
    for feature in range(table.matrix.n_features):
        if not fits_float32(&table.matrix, feature):
            return np.float64
    return np.float32


cdef void read_part(
    const void* table, int64_t first_row, int64_t first_feature, View part
) noexcept nogil:
    cdef double[READ_ROWS] values
    cdef int64_t start, feature, i, n
    cdef char* packed
    for start from 0 <= start < part.n_rows by READ_ROWS:
        n = min(<int64_t>READ_ROWS, part.n_rows - start)
        for feature in range(part.n_features):
            packed = part.data + feature * part.feature_stride + start * part.item_size
            read_column(
                <const Matrix*>table,
                first_feature + feature,
                first_row + start,
                n,
                <double*>packed if part.item_size == 8 else &values[0],
            )
            for i in range(n if part.item_size == 4 else 0):
                (<float*>packed)[i] = <float>values[i]


def copy(
    source,
    target,
    int n_threads,
    *,
    rows=None,
    double missing=NAN,
    bint hides=False,
    cuts=None,
    int64_t chunk_bytes=0,
):
    """Copy a matrix to, from or within a GPU.

    Parameters
    ----------
    source : numpy array, DeviceArray or Table
        A Table has its own `rows` and `missing`. Unless it is strided, the host's threads turn its
        columns into floats on their way.
    target : numpy array or DeviceArray
    rows : int64 array, optional
        The rows of `source` to take.
    hides : bool
        Write missing values as NaN.
    cuts : BinMapper, optional
        Write bins in place of values.
    """
    cdef View origin = view_of(source), destination = view_of(target)
    cdef Reader reader = Reader(NULL, read_part, NULL)
    cdef uint8_t[::1] sizes
    cdef const Matrix* matrix
    if isinstance(source, Table):
        matrix = &(<Table>source).matrix
        missing = matrix.missing
        if matrix.read != NULL:
            sizes = np.full(matrix.n_features, destination.item_size, np.uint8)
            for feature in range(matrix.n_features if cuts is not None else 0):
                sizes[feature] = 4 if fits_float32(matrix, feature) else 8
            reader.table, reader.sizes, origin.item_size, missing = matrix, &sizes[0], 8, NAN
    if rows is not None:
        origin.rows, origin.n_rows = <const int64_t*>address_of(rows), len(rows)
    expect(
        origin.n_rows == destination.n_rows and origin.n_features == destination.n_features,
        "matrices of one shape",
    )
    cdef Coding coding = Coding(COPY, missing, round_missing(missing), NULL, NULL)
    if cuts is not None:
        coding.change, coding.edges = BIN, <const double*>address_of(cuts.edges)
        coding.first_edge = <const int64_t*>address_of(cuts.first_edge)
    elif hides:
        coding.change = HIDE_MISSING
    with nogil:
        transfer(
            origin, destination, coding, n_threads, chunk_bytes, &reader if reader.table else NULL
        )


def to_device(values, int device, int n_threads):
    """Return a C-contiguous copy of a numpy array, or None for None."""
    if values is None:
        return None
    array = DeviceArray.empty(values.shape, values.dtype, device)
    copy(values.reshape(len(values), math.prod(values.shape[1:])), array, n_threads)
    return array


def find_cuts(DeviceArray columns not None, weights, int n_bins, bint thins=False):
    """Return the cuts of each row of a C-contiguous array, as `cutting.find_cuts` would."""
    cdef View view = (<DeviceArray>columns.T).view
    cdef const int64_t* given = <const int64_t*>checked_address(weights, "int64", (view.n_rows,))
    n_bins = min(n_bins, view.n_rows)
    cdef double[:, ::1] cuts = np.empty((view.n_features, n_bins))
    cdef int64_t[::1] counts = np.empty(view.n_features, np.int64)
    with nogil:
        cut_columns(view, given, n_bins, thins, &cuts[0, 0], &counts[0])
    return [row[:count] for row, count in zip(cuts.base, counts.base)]
