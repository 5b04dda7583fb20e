from libc.stdint cimport uint8_t, uint64_t


cdef void keep_random_subset(
    uint8_t* flags, Py_ssize_t n, double fraction, uint64_t key, uint64_t* scratch
) noexcept nogil
