"""Arrays that grow without the GIL."""

from libc.stdlib cimport realloc


cdef struct Buffer:
    void* data
    size_t size


cdef inline int raise_memory_error(size_t size) except -1 with gil:
    raise MemoryError(f"Could not allocate {size} bytes while growing a tree.")


cdef inline void* reserve(Buffer* buffer, size_t size) except NULL nogil:
    """Return the buffer's data, with its contents kept and room for `size` bytes."""
    cdef void* data
    if size > buffer.size or buffer.data == NULL:
        size = max(size + size // 2, <size_t>256)
        data = realloc(buffer.data, size)
        if data == NULL:
            raise_memory_error(size)
        buffer.data, buffer.size = data, size
    return buffer.data


cdef inline const void* address_of(object array) except? NULL:
    """Return the data of a C-contiguous numpy array, or NULL for None."""
    if array is None:
        return NULL
    if not array.flags.c_contiguous:
        raise ValueError("Expected a C-contiguous array.")
    return <const void*><size_t>array.ctypes.data
