from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t

from bonsai._core.categories cimport CategoryOrder
from bonsai._core.engine cimport Engine
from bonsai._core.formulas cimport Route, Rules, Search, Siblings, Split, Sums
from bonsai._core.memory cimport Buffer
from bonsai._core.tree_log cimport TreeLog


cdef struct Node:
    Sums total
    Split split
    double gain
    double value, lower, upper
    int64_t weight
    uint64_t key  # hashed along the path from the root
    int32_t parent, depth, slot
    int32_t left  # -1 until the children are made
    bint is_split  # whether the children belong to the tree


cdef class Grower:
    cdef Engine engine
    cdef CategoryOrder categories
    cdef double learning_rate, lambda_l1, lambda_l2, min_child_hess, min_gain_to_split
    cdef double node_fraction
    cdef int max_depth
    cdef const uint8_t[:, ::1] interaction_sets  # features that may share a path
    cdef int64_t[:, ::1] exponents
    cdef uint64_t[::1] draws

    cdef Rules rules
    cdef double min_gain
    cdef int g_shift, h_shift
    cdef const uint8_t* features
    cdef bint engine_draws  # each node's features
    cdef Node* nodes
    cdef int n_nodes, n_free
    cdef int32_t[::1] free_slots
    cdef Buffer node_buffer, pair_buffer, route_buffer, mask_buffer, order_buffer, weight_buffer

    cdef int grow_into(
        self, TreeLog log, int output, const uint8_t* features, uint64_t key
    ) except -1 nogil
    cdef int begin(self, int output, uint64_t key) except -1 nogil
    cdef int grow_nodes(self) except -1 nogil
    cdef void choose_missing_sides(self, const int32_t* order, int n) noexcept nogil
    cdef int write_splits(self, const int32_t* order, int n, TreeLog log) except -1 nogil

    cdef int make_children(self, int node) except -1 nogil
    cdef int take_slot(self) noexcept nogil
    cdef void release_slot(self, int node) noexcept nogil
    cdef bint has_spare_slots(self) noexcept nogil
    cdef void describe(self, int node, Search* search) noexcept nogil
    cdef void plan_alone(self, int node, Siblings* pair) noexcept nogil
    cdef int plan_children(
        self, int parent, bint left_wanted, bint right_wanted, Siblings* pairs
    ) noexcept nogil
    cdef void route_of(self, int node, Route* route) noexcept nogil
    cdef bint restricts_features(self) noexcept nogil
    cdef uint64_t features_key(self, int node) noexcept nogil
    cdef void choose_features(self, int node, uint8_t* allowed) noexcept nogil
    cdef int order_nodes(self) except -1 nogil
    cdef int settle(self, const int32_t* order, int n) except -1 nogil
    cdef int write_split(self, int node, TreeLog log) except -1 nogil
    cdef int write_leaves(self, const int32_t* order, int n, TreeLog log) except -1 nogil
