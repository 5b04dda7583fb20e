"""What a grower asks of a device."""

from libc.stdlib cimport free
from libc.string cimport memset

from bonsai._core.arguments cimport expect
from bonsai._core.formulas cimport bit_length, power_of_two, round_hessian, unpack_cell
from bonsai._core.memory cimport reserve

import numpy as np

cdef int64_t MOST_FLAT_WORDS = 4 << 20  # of the histograms that are reduced at once


cdef int not_implemented() except -1 with gil:
    raise NotImplementedError("An engine must define every step of the protocol.")


cdef class Engine:
    """The rows of one fit on one device: their bins, scores, gradients and place in the tree.

    An engine does all the work that touches rows, and decides nothing. The booster hands it
    gradients and leaf values, through the methods in engine.pyi. A grower calls the steps below,
    and sees only node numbers, histogram slots and sums.

    Once in a fit, the booster calls `set_loss` and `set_scores`. Then, in each round:

    1. The booster calls `compute_gradients` or `set_gradients`, and may select rows.
    2. For each output, the grower chooses a scale from `count_exponents`, and `begin_tree` rounds
       the gradients to integers.
    3. If there are categorical features, it ranks their categories from `sum_categories` and
       passes the ranks to `order_categories`.
    4. It alternates `search`, which finds the best splits of some nodes, with `partition`, which
       moves their rows to the children. An oblivious tree also uses `score_level` and
       `choose_level`.
    5. It ends the tree with `weigh_leaves` and `locate_rows`.
    6. The booster calls `add_to_scores`, and goes on to the next output at step 2.

    A search is three steps: `build_histograms`, `reduce` and `scan_histograms`. Between them the
    histograms are flat, a layout that is the same for every engine: the tree's features in
    ascending order, a cell for each of their bins, packed as in cells.h. An engine overrides
    `search` to fuse the steps, and `ClusterEngine` runs them apart to add up several engines' sums.

    Parameters
    ----------
    matrix : BinnedMatrix
    weights : Weights
    n_outputs : int
    settings : Settings

    Attributes
    ----------
    n_rows : int
        Of the whole fit, those that other members of a cluster hold included.
    n_slots : int
        How many histograms the engine can hold; at least 4.
    batch : int
        How many leaves the leafwise grower should expand in one step.
    """

    def __init__(self, matrix, weights, int n_outputs, settings):
        self.n_rows, self.n_features = weights.n_all_rows, matrix.shape[1]
        self.n_own, self.communicator = matrix.shape[0], weights.communicator
        self.n_outputs, self.wide_sums = n_outputs, settings.overrides.wide_sums
        self.n_bins = matrix.mapper.n_bins
        self.first_bin = np.concatenate([[0], np.cumsum(matrix.mapper.n_bins, dtype=np.int64)])
        self.first_cell = np.zeros(self.n_features + 1, np.int64)
        counts = matrix.mapper.n_bins * matrix.mapper.categorical
        self.first_category = np.append(0, np.cumsum(counts, dtype="i8"))
        self.monotone = settings.monotone
        expect(
            matrix.bins.shape == matrix.shape[::-1]
            and self.n_bins.shape[0] == self.monotone.shape[0] == self.n_features
            and weights.n_rows == matrix.shape[0],
            "bins, cuts, weights and constraints that match the table",
        )
        self.weighted = weights.integers is not None
        self.weight_unit = weights.unit

    def __dealloc__(self):
        free(self.flat_buffer.data)

    cdef int check_loss(self, int n_parameters, int n_targets, int length) except -1:
        return expect(
            n_parameters == self.n_outputs
            and n_targets in (1, self.n_outputs)
            and length == self.n_own,
            "parameters and targets that match the scores",
        )

    cdef void lay_out_tree(self, Scale g, Scale h, const uint8_t* features) noexcept nogil:
        """Choose the narrowest cell that no sum can overflow, and lay out the flat histograms."""
        cdef int i, room = 63 - bit_length(self.n_rows)
        self.packing = Packing(4, bit_length(self.n_rows), round_hessian(1, power_of_two(h.shift)))
        if not self.wide_sums:
            if self.unit_hessians and not self.weighted and bit_length(g.bound) <= room:
                self.packing.words = 1
            elif bit_length(h.bound) <= room:
                self.packing.words = 2
        for i in range(self.n_features):
            self.first_cell[i + 1] = self.first_cell[i] + (self.n_bins[i] if features[i] else 0)
        self.holds_root = False

    cdef Py_ssize_t flat_words(self) noexcept nogil:
        """Return the size of one flat histogram."""
        return self.first_cell[self.n_features] * self.packing.words

    cdef int64_t* build_and_reduce(self, Siblings* pairs, int n) except NULL nogil:
        cdef Py_ssize_t size = n * self.flat_words()
        cdef int64_t* flat = <int64_t*>reserve(&self.flat_buffer, size * sizeof(int64_t))
        self.build_histograms(pairs, n, flat)
        self.reduce(flat, size)
        return flat

    cdef const int64_t* hold_root(self) except NULL nogil:
        """Return the root's flat histogram early. The tree's first `search` then only scans it."""
        cdef Siblings root
        if not self.holds_root:
            memset(&root, 0, sizeof(Siblings))
            root.subtracted.node = -1
            self.build_and_reduce(&root, 1)
            self.holds_root = True
        return <const int64_t*>self.flat_buffer.data

    cdef int count_exponents(self, int output, int64_t* g, int64_t* h) except -1 nogil:
        """Count all rows by the exponents of their weighted gradients and hessians."""
        return not_implemented()

    cdef int begin_tree(
        self, int output, Scale g, Scale h, const uint8_t* features, Sums* total
    ) except -1 nogil:
        """Call `lay_out_tree`, round the gradients, put the selected rows in node 0 and sum them.

        It follows `count_exponents` of the same output. `features` flags the columns that this
        tree may use.
        """
        return not_implemented()

    cdef int sum_categories(self, Sums* sums) except -1 nogil:
        """Sum the selected rows by category, for the tree's categorical features.

        The root's histogram holds just these sums.
        """
        cdef const int64_t* root = self.hold_root()
        cdef Py_ssize_t feature, code, first, words = self.packing.words
        for feature in range(self.n_features):
            first = self.first_category[feature]
            if self.first_category[feature + 1] > first:
                for code in range(self.first_cell[feature + 1] - self.first_cell[feature]):
                    sums[first + code] = unpack_cell(
                        root + (self.first_cell[feature] + code) * words, self.packing, words
                    )
        return 0

    cdef int order_categories(self, const uint16_t* ranks) except -1 nogil:
        """Take each category's rank for this tree.

        The rows keep their codes, and so do flat histograms. A `Split` or a `Route` on a
        categorical feature has a rank in place of a bin.
        """
        return not_implemented()

    cdef int search(self, Siblings* pairs, int n, const Rules* rules) except -1 nogil:
        """Make the histograms of some pairs of nodes, and set each node's `best`."""
        cdef int count
        if self.holds_root:  # a tree's first search is of its root alone
            self.holds_root = False
            return self.scan_histograms(pairs, 1, <const int64_t*>self.flat_buffer.data, rules)
        while n:
            count = min(n, max(1, MOST_FLAT_WORDS // max(1, self.flat_words())))
            self.scan_histograms(pairs, count, self.build_and_reduce(pairs, count), rules)
            pairs, n = pairs + count, n - count
        return 0

    cdef int build_histograms(self, Siblings* pairs, int n, int64_t* flat) except -1 nogil:
        """Sum this engine's rows of each `built` node into a flat histogram."""
        return not_implemented()

    cdef int reduce(self, int64_t* sums, Py_ssize_t n) except -1 nogil:
        """Turn sums over this engine's rows into sums over all rows. Alone, they already are."""
        return 0

    cdef int scan_histograms(
        self, Siblings* pairs, int n, const int64_t* flat, const Rules* rules
    ) except -1 nogil:
        """Given the `built` nodes' histograms, subtract for their siblings, keep and scan both."""
        return not_implemented()

    cdef int score_level(
        self, const Search* nodes, int n, const Rules* rules, bint first
    ) except -1 nogil:
        """Add the nodes' gains, in order, to each candidate of a level; `first` starts from 0.

        It follows the nodes' `search`, with the same `rules`.
        """
        return not_implemented()

    cdef int choose_level(self, Search* nodes, int n, Split* best) except -1 nogil:
        """Pick the level's candidate that beats `best`, and set each node's `best` to it.

        A node without a slot has its left sums taken from this engine's rows.
        """
        return not_implemented()

    cdef int partition(self, const Route* routes, int n) except -1 nogil:
        """Move the selected rows of some nodes to their children."""
        return not_implemented()

    cdef int weigh_leaves(
        self, const Route* tree, int n_nodes, int n_leaves, int64_t* weights
    ) except -1 nogil:
        """Sum the integer weights of the selected rows by leaf. `tree` is indexed by node."""
        return not_implemented()

    cdef int locate_rows(self, const Route* tree, int n_nodes) except -1 nogil:
        """Find the leaf of every row, selected or not."""
        return not_implemented()

    cdef int derive(self) except -1 nogil:
        """Derive the loss at the current scores."""
        return not_implemented()

    cdef int draw_rows(self, uint64_t key, double rate, const uint8_t* shown) except -1 nogil:
        """Select each row of a lone process whose draw is below `rate`, if `shown` flags it."""
        return not_implemented()

    cdef int add_leaves(self, int output, const double* values) except -1 nogil:
        """Add to each row's score the value of its leaf in the last tree."""
        return not_implemented()
