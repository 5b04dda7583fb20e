from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint16_t

from bonsai._core.formulas cimport Route, Rules, Scale, Search, Split, Sums, Task


cdef class Engine:
    cdef readonly Py_ssize_t n_rows
    cdef readonly int n_features, n_outputs
    cdef readonly bint weighted
    cdef readonly double weight_unit
    cdef public int n_slots, batch
    cdef const int32_t[::1] n_bins
    cdef const int8_t[::1] monotone
    cdef int64_t[::1] first_bin, first_level

    cdef int check_loss(self, int n_parameters, int n_targets, int length, int n_own) except -1
    cdef int take_census(self, int output, int64_t* g, int64_t* h) except -1 nogil
    cdef int begin_tree(
        self, int output, Scale g, Scale h, const uint8_t* features, Sums* total
    ) except -1 nogil
    cdef int sum_levels(self, Sums* sums) except -1 nogil
    cdef int rank_rows(self, const uint16_t* ranks) except -1 nogil
    cdef int search(self, Task* tasks, int n, const Rules* rules) except -1 nogil
    cdef int score_level(
        self, const Search* nodes, int n, const Rules* rules, bint first
    ) except -1 nogil
    cdef int choose_level(self, Search* nodes, int n, Split* best) except -1 nogil
    cdef int partition(self, const Route* routes, int n) except -1 nogil
    cdef int weigh_leaves(
        self, const Route* tree, int n_nodes, int n_leaves, int64_t* weights
    ) except -1 nogil
    cdef int locate_rows(self, const Route* tree, int n_nodes) except -1 nogil
