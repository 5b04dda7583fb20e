"""Checks of what Python passes to a kernel, made once a call so that its loops need none.

They cover types, shapes and lists of indices. What a forest, a sparse matrix or a matrix of bins
holds is checked where it is made.
"""

from libc.stdint cimport int32_t, int64_t

from bonsai._core.memory cimport address_of

ctypedef fused Index:
    int32_t
    int64_t


cdef inline int expect(bint holds, str what) except -1:
    if not holds:
        raise ValueError(f"Expected {what}.")
    return 0


cdef inline const void* checked_address(object array, str dtype, tuple shape) except? NULL:
    """Return `address_of` an array that must have this type and shape, or be None."""
    if array is not None and (array.dtype != dtype or array.shape != shape):
        raise ValueError(f"Expected {dtype} of shape {shape}, not {array.dtype} of {array.shape}.")
    return address_of(array)


cdef inline bint are_indices(const Index* values, Py_ssize_t n, Index length) noexcept nogil:
    """Whether all lie from 0 to `length` - 1."""
    cdef Py_ssize_t i
    cdef Index outside = 0
    for i in range(n):
        outside |= (values[i] < 0) | (values[i] >= length)
    return not outside
