"""The one way in which kernels read features."""

from cpython.buffer cimport PyBUF_RECORDS_RO, PyBuffer_Release, PyObject_GetBuffer
from libc.float cimport FLT_MAX, FLT_MIN
from libc.math cimport NAN
from libc.stdint cimport int64_t

from bonsai._core.memory cimport address_of

cdef dict STORAGE = {"f": FLOAT32, "d": FLOAT64, "B": ONE_BYTE, "H": TWO_BYTES}


cdef class Table:
    """A view of some rows of a matrix; nothing is copied.

    Parameters
    ----------
    values : array of shape (n_stored_rows, n_features)
        Aligned float32 or float64 values, or uint8 or uint16 bins.
    rows : int64 array, optional
        The rows to show, each within `values`.
    missing : float
        A raw value that means missing.
    cuts : Cuts, optional
        What the bins stand for. Bins need it.
    """

    def __cinit__(self, values, rows=None, double missing=NAN, cuts=None):
        PyObject_GetBuffer(values, &self.view, PyBUF_RECORDS_RO)
        storage = STORAGE.get(values.dtype.char)
        if self.view.ndim != 2 or storage is None or (storage >= ONE_BYTE) != (cuts is not None):
            raise TypeError("Expected a matrix of floats, or of bins with their cuts.")
        self.owners = (values, rows, cuts)
        self.matrix.data = <const char*>self.view.buf
        self.matrix.n_rows = self.view.shape[0] if rows is None else len(rows)
        self.matrix.n_features = self.view.shape[1]
        self.matrix.row_stride = self.view.strides[0]
        self.matrix.feature_stride = self.view.strides[1]
        self.matrix.storage = storage
        self.matrix.rows = <const int64_t*>address_of(rows)
        # Data that were once float32 hold the missing value as it rounds to float32.
        self.matrix.missing = missing
        self.matrix.rounded_missing = <float>missing if FLT_MIN <= abs(missing) <= FLT_MAX else NAN
        if cuts is not None:
            self.matrix.missing = NAN
            self.matrix.edges = <const double*>address_of(cuts.edges)
            self.matrix.first_edge = <const int64_t*>address_of(cuts.first_edge)

    def __dealloc__(self):
        PyBuffer_Release(&self.view)

    @property
    def shape(self):
        return self.matrix.n_rows, self.matrix.n_features

    @property
    def is_float32(self):
        return self.matrix.storage == FLOAT32

    def take(self, rows):
        """Return a view of some of these rows, given as an int64 array."""
        values, own_rows, cuts = self.owners
        stored_rows = rows if own_rows is None else own_rows[rows]
        return Table(values, stored_rows, self.matrix.missing, cuts)
