"""The CUDA engine: a binding of `Engine` to the steps in device.h.

The included files bind the rest of that header. They are one module, to share one CUDA runtime.
"""

from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libcpp.string cimport string

from bonsai._core.arguments cimport checked_address, expect
from bonsai._core.engine cimport Engine
from bonsai._core.formulas cimport (
    N_EXPONENTS,
    Loss,
    Packing,
    Route,
    Rules,
    Scale,
    Search,
    Siblings,
    Split,
    Sums,
    has_unit_hessian,
)
from bonsai._core.memory cimport address_of

import math

import numpy as np

from bonsai._core.exact import as_fraction

include "arrays.pxi"
include "forest.pxi"


cdef extern from "device.h" namespace "bonsai" nogil:
    cdef cppclass Fit:
        pass

    cdef struct Problem:
        View columns
        int n_outputs
        const int32_t* n_bins
        const int64_t* first_category
        const int8_t* monotone
        const double* factors
        const int64_t* copies
        const int64_t* integers
        int wanted_slots
        bint shares_rows, wide_sums, one_table
        int64_t memory_limit

    cdef enum Plane:
        SCORES, GRADIENTS, HESSIANS, SELECTION

    int count_gpus "bonsai::count_devices"(string* reason) except +
    Fit* open_fit(const Problem& problem) except +
    void close_fit(Fit* fit)
    int slot_count(const Fit* fit)
    void upload(Fit* fit, Plane plane, const void* host) except +
    void download(Fit* fit, Plane plane, void* host) except +
    void set_targets(Fit* fit, const double* on_device, int n_targets)
    void fill_scores(Fit* fit, const double* by_output) except +
    void compute_gradients(Fit* fit, Loss loss, const double* parameters) except +
    void sum_training_losses(Fit* fit, Loss loss, const double* parameters, int64_t* limbs) except +
    void sample_rows(
        Fit* fit, uint64_t key, double rate, int64_t first_row, int64_t n, int64_t position
    ) except +
    void count_exponents(Fit* fit, int output, int64_t* g, int64_t* h) except +
    Sums begin_tree(Fit* fit, Scale g, Scale h, const uint8_t* features) except +
    void sum_categories(Fit* fit, Sums* sums) except +
    void order_categories(Fit* fit, const uint16_t* ranks) except +
    void search(Fit* fit, Siblings* pairs, int n, const Rules* rules) except +
    void build_histograms(Fit* fit, const Siblings* pairs, int n, Packing, int64_t* flat) except +
    void scan_histograms(
        Fit* fit, Siblings* pairs, int n, Packing, const int64_t* flat, const Rules* rules
    ) except +
    void score_level(Fit* fit, const Search* nodes, int n, const Rules* rules, bint first) except +
    void choose_level(Fit* fit, Search* nodes, int n, Split* best) except +
    void partition(Fit* fit, const Route* routes, int n) except +
    void set_tree(Fit* fit, const Route* tree, int n_nodes) except +
    void weigh_leaves(Fit* fit, int n_leaves, int64_t* weights) except +
    void find_leaves(Fit* fit, int32_t* leaves) except +
    void add_to_scores(Fit* fit, int output, const double* leaf_values, int n_leaves) except +


cdef int MOST_SLOTS = 1 << 14
cdef int LEAVES_AT_ONCE = 64


def count_devices():
    """Return the number of GPUs and, if there is none, the reason."""
    cdef string reason
    cdef int count
    with nogil:
        count = count_gpus(&reason)
    return count, reason.decode()


cdef int wanted_slots(settings, Py_ssize_t n_rows) except -1:
    """Return enough histograms for a tree to keep all of its own, with the grower's margin."""
    kept = min(n_rows, MOST_SLOTS, 2 ** min((settings.max_depth or 31) - 1, 30))
    if settings.grower == "leafwise" and settings.max_leaves:
        kept = min(kept, 2 * settings.max_leaves)
    return kept + kept // 2 + 4


cdef class CudaEngine(Engine):
    """Trains on the GPU that holds the rows' bins. See `Engine` and `CpuEngine`."""

    cdef Fit* fit
    cdef Loss loss
    cdef const double[::1] parameters
    cdef DeviceArray columns, targets
    cdef int n_threads

    def __init__(self, matrix, weights, int n_outputs, settings):
        super().__init__(matrix, weights, n_outputs, settings)
        self.columns, self.n_threads = matrix.bins.T, settings.n_threads
        cdef Problem problem
        problem.columns, problem.n_outputs = self.columns.view, n_outputs
        problem.n_bins, problem.monotone = &self.n_bins[0], &self.monotone[0]
        problem.first_category = &self.first_category[0]
        shape = (self.n_own,)
        problem.factors = <const double*>checked_address(weights.factors, "float64", shape)
        problem.copies = <const int64_t*>checked_address(weights.copies, "int64", shape)
        problem.integers = <const int64_t*>checked_address(weights.integers, "int64", shape)
        problem.wanted_slots = wanted_slots(settings, self.n_rows)
        problem.shares_rows = self.communicator.is_shared
        problem.wide_sums, problem.one_table = self.wide_sums, settings.overrides.one_table
        problem.memory_limit = settings.overrides.device_bytes or 0
        with nogil:
            self.fit = open_fit(problem)
        self.n_slots, self.batch = slot_count(self.fit), LEAVES_AT_ONCE

    def __dealloc__(self):
        with nogil:
            close_fit(self.fit)

    cdef int put(self, Plane plane, values, shape, dtype) except -1:
        values = np.ascontiguousarray(np.broadcast_to(values, shape), dtype)
        cdef const void* host = address_of(values)
        with nogil:
            upload(self.fit, plane, host)
        return 0

    cdef object get(self, Plane plane, int n_columns, dtype):
        values = np.empty((n_columns, self.n_own), dtype)
        cdef void* host = <void*>address_of(values)
        with nogil:
            download(self.fit, plane, host)
        return values

    def set_loss(self, Loss loss, const double[::1] parameters, targets):
        self.check_loss(parameters.shape[0], len(targets), targets.shape[1])
        self.loss, self.parameters = loss, parameters
        self.targets = to_device(targets, self.columns.device, self.n_threads)
        set_targets(self.fit, <const double*>self.targets.view.data, len(targets))

    def sum_losses(self):
        """Return the exact sum of the rows' weighted losses, or None if it is not finite."""
        cdef int64_t[::1] limbs = np.empty(2 * N_EXPONENTS, np.int64)
        with nogil:
            sum_training_losses(self.fit, self.loss, &self.parameters[0], &limbs[0])
        return as_fraction(limbs.base)

    def set_scores(self, scores):
        cdef const double[::1] by_output
        scores = np.broadcast_to(scores, (self.n_outputs, self.n_own))
        if scores.strides[1] or not self.n_own:
            self.put(SCORES, scores, scores.shape, np.float64)
        else:
            by_output = scores[:, 0].astype(np.float64)
            fill_scores(self.fit, &by_output[0])

    def scores(self):
        return self.get(SCORES, self.n_outputs, np.float64)

    def leaves(self):
        leaves = np.empty(self.n_own, np.int32)
        cdef int32_t* host = <int32_t*>address_of(leaves)
        with nogil:
            find_leaves(self.fit, host)
        return leaves

    def set_gradients(self, gradients, hessians):
        self.put(GRADIENTS, gradients, (self.n_outputs, self.n_own), np.float64)
        self.put(HESSIANS, hessians, (self.n_outputs, self.n_own), np.float64)
        self.unit_hessians = False

    def derivatives(self):
        return (
            self.get(GRADIENTS, self.n_outputs, np.float64),
            self.get(HESSIANS, self.n_outputs, np.float64),
        )

    def compute_gradients(self):
        expect(self.targets is not None, "a loss to be set")
        self.unit_hessians = has_unit_hessian(self.loss)
        compute_gradients(self.fit, self.loss, &self.parameters[0])

    def sample_rows(self, uint64_t key, double rate):
        first_row = 0
        for position, n in self.communicator.runs(self.n_own):
            sample_rows(self.fit, key, rate, first_row, n, position)
            first_row += n

    def select_rows(self, flags):
        self.put(SELECTION, flags, self.n_own, np.uint8)

    def add_to_scores(self, int output, const double[::1] leaf_values):
        expect(0 <= output < self.n_outputs, "an output of the fit")
        add_to_scores(self.fit, output, &leaf_values[0], leaf_values.shape[0])

    cdef int count_exponents(self, int output, int64_t* g, int64_t* h) except -1 nogil:
        count_exponents(self.fit, output, g, h)
        return 0

    cdef int begin_tree(
        self, int output, Scale g, Scale h, const uint8_t* features, Sums* total
    ) except -1 nogil:
        self.lay_out_tree(g, h, features)
        cdef Sums root = begin_tree(self.fit, g, h, features)
        total[0] = root
        return 0

    cdef int sum_categories(self, Sums* sums) except -1 nogil:
        sum_categories(self.fit, sums)
        return 0

    cdef int order_categories(self, const uint16_t* ranks) except -1 nogil:
        order_categories(self.fit, ranks)
        return 0

    cdef int search(self, Siblings* pairs, int n, const Rules* rules) except -1 nogil:
        search(self.fit, pairs, n, rules)
        return 0

    cdef int build_histograms(self, Siblings* pairs, int n, int64_t* flat) except -1 nogil:
        build_histograms(self.fit, pairs, n, self.packing, flat)
        return 0

    cdef int scan_histograms(
        self, Siblings* pairs, int n, const int64_t* flat, const Rules* rules
    ) except -1 nogil:
        scan_histograms(self.fit, pairs, n, self.packing, flat, rules)
        return 0

    cdef int score_level(
        self, const Search* nodes, int n, const Rules* rules, bint first
    ) except -1 nogil:
        score_level(self.fit, nodes, n, rules, first)
        return 0

    cdef int choose_level(self, Search* nodes, int n, Split* best) except -1 nogil:
        choose_level(self.fit, nodes, n, best)
        return 0

    cdef int partition(self, const Route* routes, int n) except -1 nogil:
        partition(self.fit, routes, n)
        return 0

    cdef int weigh_leaves(
        self, const Route* tree, int n_nodes, int n_leaves, int64_t* weights
    ) except -1 nogil:
        set_tree(self.fit, tree, n_nodes)
        weigh_leaves(self.fit, n_leaves, weights)
        return 0

    cdef int locate_rows(self, const Route* tree, int n_nodes) except -1 nogil:
        # Rows walk the tree when their leaves are needed, which saves storing those.
        set_tree(self.fit, tree, n_nodes)
        return 0
