"""Making one engine out of those of a cluster's members."""

from libc.stdint cimport int64_t, uint8_t, uint16_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from bonsai._core.engine cimport Engine
from bonsai._core.formulas cimport (
    N_EXPONENTS,
    Route,
    Rules,
    Scale,
    Search,
    Siblings,
    Split,
    Sums,
    add_sums,
    unpack_cell,
)
from bonsai._core.memory cimport Buffer, reserve

import numpy as np

cdef int LEAVES_AT_ONCE = 6  # more save few round trips, and build histograms that go unused
cdef int SUMS_WORDS = sizeof(Sums) // sizeof(int64_t)


cdef class ClusterEngine(Engine):
    """Wraps the engine that holds one member's rows, and answers for the rows of all members.

    Every member wraps its own engine, on a CPU or a GPU, and runs the same fit on the wrapper. Each
    step goes to the engine within, and each sum over rows that comes back is added to the other
    members'. Every grower thus sees the same sums, decides the same, and makes the same calls in
    the same order. The booster's methods pass straight through, and cover only the member's rows.

    The members exchange:

    1. Once, how many histograms each can hold, since that decides which ones are built.
    2. Before each tree, the exponent histograms, so that all round to the same scale.
    3. The root's histogram, which also gives its total and the sums by category.
    4. The histograms of each later `search`, between building and scanning them.
    5. In an oblivious tree, the left sums of nodes whose histograms were not kept.
    6. If the rows have weights, those of the leaves.

    Parameters
    ----------
    engine : Engine
    communicator : Communicator
    """

    cdef Engine engine
    cdef Buffer sum_buffer

    def __init__(self, Engine engine not None, communicator):
        self.engine, self.communicator = engine, communicator
        self.n_rows, self.n_own = engine.n_rows, engine.n_own
        self.n_features, self.n_outputs = engine.n_features, engine.n_outputs
        self.weighted, self.weight_unit = engine.weighted, engine.weight_unit
        self.n_bins, self.monotone = engine.n_bins, engine.monotone
        self.first_bin, self.first_category = engine.first_bin, engine.first_category
        self.first_cell = engine.first_cell  # one array, which the engine rewrites for each tree
        self.n_slots, self.batch = min(communicator.gather(engine.n_slots)), LEAVES_AT_ONCE

    def __dealloc__(self):
        free(self.sum_buffer.data)

    def __getattr__(self, name):
        return getattr(self.engine, name)

    cdef int reduce(self, int64_t* sums, Py_ssize_t n) except -1 nogil:
        if n:
            with gil:
                self.communicator.reduce(np.asarray(<int64_t[:n]>sums))
        return 0

    cdef int count_exponents(self, int output, int64_t* g, int64_t* h) except -1 nogil:
        cdef int64_t[2 * N_EXPONENTS] both
        self.engine.count_exponents(output, both, &both[<int>N_EXPONENTS])
        self.reduce(both, 2 * N_EXPONENTS)
        memcpy(g, both, N_EXPONENTS * sizeof(int64_t))
        memcpy(h, &both[<int>N_EXPONENTS], N_EXPONENTS * sizeof(int64_t))
        return 0

    cdef int begin_tree(
        self, int output, Scale g, Scale h, const uint8_t* features, Sums* total
    ) except -1 nogil:
        """Any feature's cells in the root's histogram add up to the total, which saves a trip."""
        cdef Py_ssize_t feature = 0, cell
        self.engine.begin_tree(output, g, h, features, total)
        self.packing, self.holds_root = self.engine.packing, False
        cdef const int64_t* root = self.hold_root()
        while feature + 1 < self.n_features and not features[feature]:
            feature += 1
        total[0] = Sums(0, 0, 0)
        for cell in range(self.first_cell[feature + 1]):
            total[0] = add_sums(
                total[0],
                unpack_cell(root + cell * self.packing.words, self.packing, self.packing.words),
            )
        return 0

    cdef int order_categories(self, const uint16_t* ranks) except -1 nogil:
        return self.engine.order_categories(ranks)

    cdef int build_histograms(self, Siblings* pairs, int n, int64_t* flat) except -1 nogil:
        return self.engine.build_histograms(pairs, n, flat)

    cdef int scan_histograms(
        self, Siblings* pairs, int n, const int64_t* flat, const Rules* rules
    ) except -1 nogil:
        return self.engine.scan_histograms(pairs, n, flat, rules)

    cdef int score_level(
        self, const Search* nodes, int n, const Rules* rules, bint first
    ) except -1 nogil:
        return self.engine.score_level(nodes, n, rules, first)

    cdef int choose_level(self, Search* nodes, int n, Split* best) except -1 nogil:
        """Only the nodes without a histogram were measured from this member's rows."""
        cdef Sums* sums = <Sums*>reserve(&self.sum_buffer, 2 * n * sizeof(Sums))
        cdef int i, at = 0
        self.engine.choose_level(nodes, n, best)
        if best.feature < 0:
            return 0
        for i in range(n):
            if nodes[i].slot < 0:
                sums[at], sums[at + 1] = nodes[i].best.left, Sums(0, 0, nodes[i].best.n_missing)
                at += 2
        self.reduce(<int64_t*>sums, at * SUMS_WORDS)
        for i in range(n):
            if nodes[i].slot < 0:
                nodes[i].best.left, nodes[i].best.n_missing = sums[0], sums[1].n
                sums += 2
        return 0

    cdef int partition(self, const Route* routes, int n) except -1 nogil:
        return self.engine.partition(routes, n)

    cdef int weigh_leaves(
        self, const Route* tree, int n_nodes, int n_leaves, int64_t* weights
    ) except -1 nogil:
        self.engine.weigh_leaves(tree, n_nodes, n_leaves, weights)
        return self.reduce(weights, n_leaves)

    cdef int locate_rows(self, const Route* tree, int n_nodes) except -1 nogil:
        return self.engine.locate_rows(tree, n_nodes)
