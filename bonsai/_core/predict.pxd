from libc.stdint cimport int32_t, int64_t, uint32_t

from bonsai._core.formulas cimport category_goes_left, value_goes_left
from bonsai._core.matrix cimport Matrix

cdef enum:
    BLOCK_ROWS = 64


cdef struct Step:
    # A node of a dense tree, or a level of an oblivious one. A leaf steps to itself.
    double threshold
    int32_t column  # among the features that the forest uses
    int32_t left  # the right child is left + 1
    int32_t missing_left
    int32_t leaf  # -1 in a split
    int32_t set_size
    uint32_t set_start


cdef struct Tree:
    const Step* steps
    int64_t first_leaf
    int32_t n_steps, depth
    bint oblivious, has_sets


cdef class Predictor:
    cdef readonly Py_ssize_t n_trees
    cdef readonly object depths, used_features
    cdef int n_outputs
    cdef Step* steps
    cdef Tree* trees
    cdef const int32_t[::1] features
    cdef const uint32_t[::1] set_words
    cdef const double[::1] values

    cdef int compile(self, forest, const int32_t[::1] columns) except -1
    cdef int check_job(
        self, const Matrix* matrix, Py_ssize_t first, Py_ssize_t end, int n_threads
    ) except -1
    cdef const int32_t[::1] columns_of(self, Py_ssize_t first, Py_ssize_t end)
    cdef void read_block(
        self,
        const Matrix* matrix,
        const int32_t[::1] columns,
        Py_ssize_t start,
        Py_ssize_t n,
        double* block,
    ) noexcept nogil
    cdef void find_leaves(
        self, const Tree* tree, const double* block, Py_ssize_t n, int32_t* leaves
    ) noexcept nogil


cdef inline Py_ssize_t stretch_rows(int64_t steps, Py_ssize_t block, int n_threads) noexcept:
    """Return the rows to take between two looks for Ctrl-C, if each takes so many steps.

    That is whole blocks, and some tenths of a second for each thread.
    """
    return (1 + (1 << 28) // (block * (steps + 1))) * block * n_threads


cdef inline int goes_left(const Step* step, const uint32_t* sets, double value) noexcept nogil:
    if step.set_size:
        return category_goes_left(value, sets + step.set_start, step.set_size, step.missing_left)
    return value_goes_left(value, step.threshold, step.missing_left)
