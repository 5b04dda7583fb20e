from libc.stdint cimport int64_t, uint8_t, uint16_t

from bonsai._core.engine cimport Engine
from bonsai._core.formulas cimport Sums
from bonsai._core.memory cimport Buffer
from bonsai._core.tree_log cimport TreeLog


cdef class CategoryOrder:
    cdef Engine engine
    cdef uint16_t[::1] ranks
    cdef Buffer sum_buffer, keyed_buffer

    cdef int arrange(
        self, const uint8_t* features, Sums total, const int64_t* exponents, int g_shift
    ) except -1 nogil
    cdef int write_set(self, int feature, int last_rank, TreeLog log) except -1 nogil
