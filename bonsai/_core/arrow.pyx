"""The memory of an Arrow column, through the C stream interface that polars and pyarrow share."""

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport int64_t

import numpy as np


# These two layouts are fixed by Arrow's specification.
cdef struct ArrowArray:
    int64_t length, null_count, offset, n_buffers, n_children
    const void** buffers
    ArrowArray** children
    ArrowArray* dictionary
    void (*release)(ArrowArray*) noexcept
    void* private_data


cdef struct ArrowArrayStream:
    void* get_schema
    int (*get_next)(ArrowArrayStream*, ArrowArray*) noexcept
    void* get_last_error
    void* release
    void* private_data


cdef class Chunk:
    """Keeps the producer's memory alive."""

    cdef ArrowArray array

    def __dealloc__(self):
        if self.array.release != NULL:
            self.array.release(&self.array)

    cdef object view(self, int buffer, dtype, int64_t start, int64_t length):
        address = <size_t>self.array.buffers[buffer] + start * dtype.itemsize
        return np.asarray(Span(self, address, dtype, length))


class Span:
    def __init__(self, owner, address, dtype, length):
        self.owner = owner
        self.__array_interface__ = {
            "version": 3, "data": (address, True), "typestr": dtype.str, "shape": (length,)
        }


def chunks_of(column, dtype):
    """Return each chunk of a column of fixed-width `dtype` as (values, validity bits, first bit).

    The arrays are read-only views. A chunk without nulls has None for its bits.
    """
    capsule = column.__arrow_c_stream__(None)  # polars 1.3 has no default
    cdef ArrowArrayStream* stream = <ArrowArrayStream*>PyCapsule_GetPointer(
        capsule, "arrow_array_stream"
    )
    cdef Chunk chunk
    chunks = []
    while True:
        chunk = Chunk()
        if stream.get_next(stream, &chunk.array):
            raise OSError("An Arrow column could not be read.")
        if chunk.array.release == NULL:
            return chunks
        if chunk.array.n_buffers != 2:
            raise TypeError("Expected an Arrow column of fixed width.")
        first, length, valid = chunk.array.offset, chunk.array.length, None
        if not length:
            continue
        if chunk.array.null_count and chunk.array.buffers[0] != NULL:
            valid = chunk.view(0, np.dtype(np.uint8), 0, (first + length + 7) // 8)
        chunks.append((chunk.view(1, dtype, first, length), valid, first))
