"""Finished trees, written down without the GIL."""

from cpython.bytearray cimport PyByteArray_FromStringAndSize
from libc.stdlib cimport free

from bonsai._core.memory cimport reserve

import numpy as np

cdef list TYPES = [np.dtype(code) for code in "u1 i4 i4 u1 f8 i4 i4 u4 f8 f8".split()]  # by `Field`
cdef Py_ssize_t[N_FIELDS] WIDTHS
WIDTHS[:] = [kind.itemsize for kind in TYPES]


cdef class TreeLog:
    """The arrays of a `Forest`, with a bin in place of each threshold."""

    def __dealloc__(self):
        cdef int field
        for field in range(N_FIELDS):
            free(self.buffers[field].data)

    cdef void* extend(self, Field field, Py_ssize_t n) except NULL nogil:
        """Return room for n more entries of an array. This may move its earlier ones."""
        reserve(&self.buffers[<int>field], (self.lengths[<int>field] + n) * WIDTHS[<int>field])
        self.lengths[<int>field] += n
        return self.since(field, self.lengths[<int>field] - n)

    cdef void* since(self, Field field, Py_ssize_t start) noexcept nogil:
        return <char*>self.buffers[<int>field].data + start * WIDTHS[<int>field]

    cpdef tuple take(self):
        """Return an array for each `Field`, and forget the trees."""
        cdef int field
        cdef list arrays = []
        for field in range(N_FIELDS):
            content = PyByteArray_FromStringAndSize(
                <char*>self.buffers[field].data, self.lengths[field] * WIDTHS[field]
            )
            arrays.append(np.frombuffer(content, TYPES[field]))
            self.lengths[field] = 0
        return tuple(arrays)
