"""The CUDA engine: a binding of `Engine` to the steps in device.h.

The included files bind the rest of that header. They are one module, to share one CUDA runtime.
"""

from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t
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
include "kernels.pxi"
include "forest.pxi"
include "coupled.pxi"


cdef extern from "device.h" namespace "bonsai" nogil:
    cdef cppclass Fit:
        pass

    cdef struct Problem:
        View columns
        SparseRows sparse
        const uint8_t* usable
        int64_t n_entries
        int n_outputs, n_threads
        const int32_t* n_bins
        const int64_t* first_category
        const int8_t* monotone
        const double* factors
        const int64_t* copies
        const int64_t* integers
        int wanted_slots
        bint shares_rows, shares_tree, wide_sums
        int64_t memory_limit, shared_limit, processor_limit

    cdef enum Plane:
        SCORES, GRADIENTS, HESSIANS, SELECTION, SHOWN, FACTORS, INTEGERS

    cdef struct Goss:
        int64_t n_top
        uint64_t tie_key, row_key
        double other_rate, other_factor

    int count_gpus "bonsai::count_devices"(string* reason) except +
    int compute_capability(int device) except +
    int least_capability()
    Fit* open_fit(const Problem& problem) except +
    void close_fit(Fit* fit)
    int slot_count(const Fit* fit)
    Queue* queue_of(Fit* fit)
    char* address_of_plane(Fit* fit, Plane plane)
    void upload(Fit* fit, Plane plane, const void* host) except +
    void download(Fit* fit, Plane plane, void* host) except +
    void set_targets(Fit* fit, const double* on_device, int n_targets)
    void fill_scores(Fit* fit, const double* by_output) except +
    void compute_gradients(Fit* fit, Loss loss, const double* parameters) except +
    void write_unit_hessians(Fit* fit) except +
    void score_forest(Fit* fit, Forest forest, double* on_device) except +
    void add_multiple(Fit* fit, const double* on_device, double factor) except +
    void sample_by_gradient(Fit* fit, Goss goss) except +
    void sample_queries_by_gradient(
        Fit* fit, Goss goss, const int32_t* queries, int64_t n_queries, const double* weights
    ) except +
    void sample_queries(Fit* fit, uint64_t key, double rate, const int32_t* queries) except +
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
    void refit_leaves(
        Fit* fit, int output, bint takes_all, double quantile, double delta, int n_leaves, double*
    ) except +
    void largest_sizes(Fit* fit, double* sizes) except +
    void sum_moments(Fit* fit, const double* units, int64_t* sums) except +
    void set_sketch(Fit* fit, const double* direction) except +
    void sum_by_leaf(Fit* fit, const double* units, int n_leaves, int64_t* sums) except +
    void add_leaf_vectors(Fit* fit, const double* values, int n_leaves) except +


cdef int MOST_SLOTS = 1 << 14
cdef int LEAVES_AT_ONCE = 64


def count_devices():
    """Return the number of GPUs and, if there is none, the reason."""
    cdef string reason
    cdef int count
    with nogil:
        count = count_gpus(&reason)
    return count, reason.decode()


def capabilities(int device):
    """Return a GPU's compute capability, such as 75, and the least that this build runs on."""
    return compute_capability(device), least_capability()


cdef int wanted_slots(settings, Py_ssize_t n_rows) except -1:
    """Return enough histograms for a tree to keep all of its own, with the grower's margin."""
    kept = min(n_rows, MOST_SLOTS, 2 ** min((settings.max_depth or 31) - 1, 30))
    if settings.grower == "leafwise" and settings.max_leaves:
        kept = min(kept, 2 * settings.max_leaves)
    return kept + kept // 2 + 4


cdef Goss goss_of(goss, int64_t n_drawn) except *:
    expect(0 < goss.n_top <= n_drawn, "a share of the rows")
    return Goss(goss.n_top, goss.tie_key, goss.row_key, goss.other_rate, 1 / goss.other_rate)


cdef class CudaEngine(Engine):
    """Trains on the GPU that holds the rows' `bins`, dense or `SparseRows`.

    See `Engine` and `CpuEngine`. It also takes over what the booster does to the rows of a CPU
    engine; see `DeviceSteps`. If the outputs share a tree, it holds them all, and grows every tree
    on the sketch.
    """

    cdef Fit* fit
    cdef Loss loss
    cdef const double[::1] parameters
    cdef object bins
    cdef DeviceArray withheld
    cdef readonly DeviceArray targets
    cdef int device, n_threads, n_leaves
    cdef bint shares_tree

    def __init__(self, matrix, weights, int n_outputs, settings, bins):
        super().__init__(matrix, weights, n_outputs, settings)
        self.bins, self.n_threads = bins, settings.n_threads
        cdef Problem problem
        cdef const uint8_t[::1] usable
        if isinstance(bins, DeviceArray):
            problem.columns = (<DeviceArray>bins.T).view
            problem.sparse = SparseRows(NULL, NULL, NULL, NULL)
            problem.usable = NULL
            problem.n_entries = 0
        else:
            expect(not self.communicator.is_shared, "dense bins for a member of a cluster")
            problem.columns = View(
                NULL, self.n_own, self.n_features, 0, 0, 2, bins.starts.device, NULL
            )
            problem.sparse = sparse_rows_of(bins, self.n_own, self.n_features)
            floor = 1 if settings.grower == "oblivious" else settings.min_data_in_leaf
            usable = (bins.counts >= min(floor, self.n_rows)).view(np.uint8)
            problem.usable, self.draws_features = &usable[0], True
            problem.n_entries = len(bins.features)
        self.device, problem.n_outputs = problem.columns.device, n_outputs
        problem.n_bins, problem.monotone = &self.n_bins[0], &self.monotone[0]
        problem.first_category = &self.first_category[0]
        shape = (self.n_own,)
        problem.factors = <const double*>checked_address(weights.factors, "float64", shape)
        problem.copies = <const int64_t*>checked_address(weights.copies, "int64", shape)
        problem.integers = <const int64_t*>checked_address(weights.integers, "int64", shape)
        problem.wanted_slots = wanted_slots(settings, self.n_rows)
        problem.shares_rows = self.communicator.is_shared
        problem.shares_tree = self.shares_tree = settings.shares_tree(n_outputs)
        problem.wide_sums, problem.n_threads = self.wide_sums, self.n_threads
        problem.shared_limit = settings.overrides.shared_bytes or 0
        problem.processor_limit = settings.overrides.n_processors or 0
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
        self.targets = to_device(targets, self.device, self.n_threads)
        set_targets(self.fit, <const double*>self.targets.view.data, len(targets))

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
        self.derive()

    def sample_rows(self, uint64_t key, double rate):
        first_row = 0
        for position, n in self.communicator.runs(self.n_own):
            sample_rows(self.fit, key, rate, first_row, n, position)
            first_row += n

    def sample_queries(self, uint64_t key, double rate, DeviceArray queries not None):
        """Like `sample_rows`, with a draw for each of the rows' `queries`."""
        sample_queries(self.fit, key, rate, <const int32_t*>data_of(queries, "int32", self.n_own))

    def select_rows(self, flags):
        self.put(SELECTION, flags, self.n_own, np.uint8)

    def add_to_scores(self, int output, const double[::1] leaf_values):
        expect(0 <= output < self.n_outputs, "an output of the fit")
        add_to_scores(self.fit, output, &leaf_values[0], leaf_values.shape[0])

    def kernels(self):
        """Return `Kernels` that run in order with this engine's."""
        cdef Kernels kernels = Kernels.__new__(Kernels)
        kernels.lender, kernels.queue = self, queue_of(self.fit)
        return kernels

    cdef DeviceArray view_plane(self, Plane plane, int64_t height, dtype):
        cdef DeviceArray array = DeviceArray()
        cdef char* data = address_of_plane(self.fit, plane)
        if data == NULL:
            return None
        array.owner, array.shape, array.dtype = self, (height, self.n_own), np.dtype(dtype)
        array.view = View(data, height, self.n_own, 8 * self.n_own, 8, 8, self.device, NULL)
        return array

    def view_scores(self):
        return self.view_plane(SCORES, self.n_outputs, np.float64)

    def view_derivatives(self):
        """Return the gradients and hessians, for `kernels` to write in place of this engine."""
        return tuple(self.view_plane(own, self.n_outputs, "f8") for own in (GRADIENTS, HESSIANS))

    def view_weights(self):
        """Return the factors and the integers of `Weights`, each of which may be None."""
        return self.view_plane(FACTORS, 1, np.float64), self.view_plane(INTEGERS, 1, np.int64)

    def copy_derivatives(self):
        """Return copies, on the GPU, of what `derivatives` would."""
        write_unit_hessians(self.fit)
        self.kernels().wait()
        copies = []
        for plane in (GRADIENTS, HESSIANS):
            own = self.view_plane(plane, self.n_outputs, np.float64)
            copies.append(DeviceArray.empty(own.shape, np.float64, own.device))
            copy(own, copies[len(copies) - 1], 1)
        return tuple(copies)

    def show_only(self, flags):
        """Keep `sample_rows` from selecting the rows whose flag is 0."""
        self.put(SHOWN, flags, self.n_own, np.uint8)

    def sample_by_gradient(self, goss):
        """Select rows as `sampling.goss` does, and multiply the derivatives by its factors."""
        expect(self.n_own == self.n_rows, "the rows of a whole fit")
        sample_by_gradient(self.fit, goss_of(goss, self.n_own))
        self.unit_hessians = False

    def sample_queries_by_gradient(self, goss, queries not None, int64_t n_queries, weights):
        """Likewise for `sampling.goss_by_query`."""
        expect(n_queries <= self.n_own == self.n_rows, "the queries of a whole fit")
        sample_queries_by_gradient(
            self.fit,
            goss_of(goss, n_queries),
            <const int32_t*>data_of(queries, "int32", self.n_own),
            n_queries,
            <const double*>data_of(weights, "float64", self.n_own),
        )
        self.unit_hessians = False

    def refit_leaves(self, int output, bint takes_all, double quantile, double delta):
        """Return the last tree's `leaf_statistics`, of the selected rows or of all."""
        expect(0 <= output < self.n_outputs and self.n_leaves > 0, "an output, and a tree")
        cdef double[::1] values = np.empty(self.n_leaves)
        with nogil:
            refit_leaves(self.fit, output, takes_all, quantile, delta, self.n_leaves, &values[0])
        return values.base

    def weigh_last_leaves(self):
        """Return the selected rows in each leaf of the last tree, or their integer weights."""
        expect(self.n_leaves > 0, "a tree")
        cdef int64_t[::1] weights = np.empty(self.n_leaves, np.int64)
        with nogil:
            weigh_leaves(self.fit, self.n_leaves, &weights[0])
        return weights.base

    def withhold(self, BinnedForest forest not None):
        """Take a forest's values off the scores."""
        cdef Forest arrays = forest.arrays()
        expect(arrays.n_outputs == self.n_outputs, "trees for the fit's outputs")
        if self.withheld is None:
            self.withheld = DeviceArray.empty((self.n_outputs, self.n_own), np.float64, self.device)
        cdef double* values = <double*>self.withheld.view.data
        score_forest(self.fit, arrays, values)
        add_multiple(self.fit, values, -1)

    def restore(self, double share):
        """Give back a share of what was last withheld."""
        expect(self.withheld is not None, "something to be withheld")
        add_multiple(self.fit, <const double*>self.withheld.view.data, share)

    # With these five, an engine whose outputs share a tree is its own `Outputs`.

    def largest_sizes(self):
        cdef double[:, ::1] sizes = np.empty((2, self.n_outputs))
        with nogil:
            largest_sizes(self.fit, &sizes[0, 0])
        return sizes.base

    def sum_moments(self, units):
        cdef const void* given = checked_address(units, "float64", (2, self.n_outputs))
        cdef int64_t[:, ::1] sums = np.empty((2, self.n_outputs), np.int64)
        with nogil:
            sum_moments(self.fit, <const double*>given, &sums[0, 0])
        return sums.base

    def set_sketch(self, const double[::1] direction not None):
        expect(self.shares_tree and direction.shape[0] == self.n_outputs, "a shared tree's outputs")
        set_sketch(self.fit, &direction[0])

    def sum_by_leaf(self, units, int n_leaves):
        cdef const void* given = checked_address(units, "float64", (2, self.n_outputs))
        expect(n_leaves == self.n_leaves > 0, "the leaves of the last tree")
        cdef int64_t[:, :, ::1] sums = np.empty((self.n_outputs, 2, n_leaves), np.int64)
        with nogil:
            sum_by_leaf(self.fit, <const double*>given, n_leaves, &sums[0, 0, 0])
        return np.ascontiguousarray(sums.base.swapaxes(0, 1))

    def add_by_leaf(self, values):
        cdef const void* given = checked_address(values, "float64", (self.n_outputs, self.n_leaves))
        add_leaf_vectors(self.fit, <const double*>given, self.n_leaves)

    cdef int derive(self) except -1 nogil:
        self.unit_hessians = has_unit_hessian(self.loss) and not self.shares_tree
        compute_gradients(self.fit, self.loss, &self.parameters[0])
        return 0

    cdef int draw_rows(self, uint64_t key, double rate, const uint8_t* shown) except -1 nogil:
        # The card has had those flags since `show_only`.
        sample_rows(self.fit, key, rate, 0, self.n_own, 0)
        return 0

    cdef int add_leaves(self, int output, const double* values) except -1 nogil:
        add_to_scores(self.fit, output, values, self.n_leaves)
        return 0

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
        cdef int node
        self.n_leaves = 0
        for node in range(n_nodes):
            self.n_leaves = max(self.n_leaves, tree[node].leaf + 1)
        set_tree(self.fit, tree, n_nodes)
        return 0
