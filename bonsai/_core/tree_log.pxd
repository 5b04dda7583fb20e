from bonsai._core.memory cimport Buffer


cdef enum Field:
    IS_SPLIT, FEATURE, BIN, MISSING_LEFT, GAIN, N_SPLITS, SET_SIZE, SET_WORDS, VALUE, COVER
    N_FIELDS


cdef class TreeLog:
    cdef Buffer[N_FIELDS] buffers
    cdef Py_ssize_t[N_FIELDS] lengths

    cdef void* extend(self, Field field, Py_ssize_t n) except NULL nogil
    cdef void* since(self, Field field, Py_ssize_t start) noexcept nogil
    cpdef tuple take(self)
