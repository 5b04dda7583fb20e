# Arrays on a GPU: our own, other libraries' through DLPack, and copies between them and the host.

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport NAN

from bonsai._core.matrix cimport Table, round_missing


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

    cdef struct Traffic:
        int64_t bytes_up, bytes_down, waits, allocations

    Traffic read_traffic "bonsai::traffic"()
    char* allocate(int device, int64_t size) except +
    void release(int device, char* data)
    void wait_for_default_stream(int device) except +
    void transfer(View source, View target, Coding coding, int n_threads, int64_t chunk) except +
    void cut_columns "bonsai::find_cuts"(View, int n_bins, double* cuts, int64_t* counts) except +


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


def traffic():
    """Return the bytes that this process has sent each way, its waits and live allocations."""
    return read_traffic()


cdef class DeviceArray:
    """An array of up to two dimensions on a GPU. Its items are as `dtype` says."""

    cdef View view
    cdef object owner  # None if the memory is this array's own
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
        return array

    @staticmethod
    def from_dlpack(source):
        """View another library's array, once the work that it has queued on it is done."""
        cdef DeviceArray array = DeviceArray()
        # The capsule stays unclaimed, so it releases the tensor when it goes.
        array.owner = source.__dlpack__(stream=LEGACY_STREAM)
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
            wait_for_default_stream(tensor.device)
        return array

    def __dealloc__(self):
        if self.owner is None and self.view.data != NULL:
            with nogil:
                release(self.view.device, self.view.data)

    def __reduce__(self):
        raise TypeError(
            "A Dataset on a GPU cannot be pickled or sent to another process. Use threads, as in "
            "joblib.parallel_config(backend='threading'), or build it with device='cpu'."
        )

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
    source : numpy array, DeviceArray or strided Table
        A Table has its own `rows` and `missing`.
    target : numpy array or DeviceArray
    rows : int64 array, optional
        The rows of `source` to take.
    hides : bool
        Write missing values as NaN.
    cuts : Cuts, optional
        Write bins in place of values.
    """
    cdef View origin = view_of(source), destination = view_of(target)
    if isinstance(source, Table):
        missing = (<Table>source).matrix.missing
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
        transfer(origin, destination, coding, n_threads, chunk_bytes)


def to_device(values, int device, int n_threads):
    """Return a C-contiguous copy of a numpy array, or None for None."""
    if values is None:
        return None
    array = DeviceArray.empty(values.shape, values.dtype, device)
    copy(values.reshape(len(values), math.prod(values.shape[1:])), array, n_threads)
    return array


def find_cuts(DeviceArray columns not None, int n_bins):
    """Return the cuts of each row of a C-contiguous array, as `cutting.find_cuts` would."""
    cdef View view = (<DeviceArray>columns.T).view
    n_bins = min(n_bins, view.n_rows)
    cdef double[:, ::1] cuts = np.empty((view.n_features, n_bins))
    cdef int64_t[::1] counts = np.empty(view.n_features, np.int64)
    with nogil:
        cut_columns(view, n_bins, &cuts[0, 0], &counts[0])
    return [row[:count] for row, count in zip(cuts.base, counts.base)]
