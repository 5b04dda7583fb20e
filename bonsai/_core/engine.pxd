from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint16_t, uint64_t

from bonsai._core.formulas cimport Packing, Route, Rules, Scale, Search, Siblings, Split, Sums
from bonsai._core.memory cimport Buffer


cdef class Engine:
    cdef readonly Py_ssize_t n_rows
    cdef readonly int n_features, n_outputs
    cdef readonly bint weighted
    cdef readonly double weight_unit
    cdef public int n_slots, batch
    cdef Py_ssize_t n_own  # the rows that this engine holds
    cdef object communicator
    cdef const int32_t[::1] n_bins
    cdef const int8_t[::1] monotone
    cdef int64_t[::1] first_bin  # where each feature starts among the bins of all
    cdef int64_t[::1] first_category  # likewise among the bins of categorical features
    cdef bint draws_features  # it heeds `Search.share_left_out`, and so needs no mask for it
    cdef bint wide_sums, unit_hessians

    # Of the tree that is growing.
    cdef Packing packing
    cdef int64_t[::1] first_cell  # where each feature starts in a flat histogram
    cdef bint holds_root  # `flat_buffer` has the root's, built and reduced
    cdef Buffer flat_buffer

    cdef int check_loss(self, int n_parameters, int n_targets, int length) except -1
    cdef void lay_out_tree(self, Scale g, Scale h, const uint8_t* features) noexcept nogil
    cdef Py_ssize_t flat_words(self) noexcept nogil
    cdef int64_t* build_and_reduce(self, Siblings* pairs, int n) except NULL nogil
    cdef const int64_t* hold_root(self) except NULL nogil

    cdef int count_exponents(self, int output, int64_t* g, int64_t* h) except -1 nogil
    cdef int begin_tree(
        self, int output, Scale g, Scale h, const uint8_t* features, Sums* total
    ) except -1 nogil
    cdef int sum_categories(self, Sums* sums) except -1 nogil
    cdef int order_categories(self, const uint16_t* ranks) except -1 nogil
    cdef int search(self, Siblings* pairs, int n, const Rules* rules) except -1 nogil
    cdef int build_histograms(self, Siblings* pairs, int n, int64_t* flat) except -1 nogil
    cdef int reduce(self, int64_t* sums, Py_ssize_t n) except -1 nogil
    cdef int scan_histograms(
        self, Siblings* pairs, int n, const int64_t* flat, const Rules* rules
    ) except -1 nogil
    cdef int score_level(
        self, const Search* nodes, int n, const Rules* rules, bint first
    ) except -1 nogil
    cdef int choose_level(self, Search* nodes, int n, Split* best) except -1 nogil
    cdef int partition(self, const Route* routes, int n) except -1 nogil
    cdef int weigh_leaves(
        self, const Route* tree, int n_nodes, int n_leaves, int64_t* weights
    ) except -1 nogil
    cdef int locate_rows(self, const Route* tree, int n_nodes) except -1 nogil

    # For `Rounds`.
    cdef int derive(self) except -1 nogil
    cdef int draw_rows(self, uint64_t key, double rate, const uint8_t* shown) except -1 nogil
    cdef int add_leaves(self, int output, const double* values) except -1 nogil
