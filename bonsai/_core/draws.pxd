from libc.stdint cimport uint8_t, uint64_t


cdef inline bint draws_singly(Py_ssize_t n, double fraction) noexcept nogil:
    """Whether so many of n items stay that independent draws are as good as an exact count."""
    return n * fraction >= 512


cdef void keep_random_subset(
    uint8_t* flags, Py_ssize_t n, double fraction, uint64_t key, uint64_t* scratch
) noexcept nogil
