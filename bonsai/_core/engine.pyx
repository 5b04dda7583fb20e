"""What a grower asks of a device."""

from bonsai._core.arguments cimport expect

import numpy as np


cdef int not_implemented() except -1 with gil:
    raise NotImplementedError("An engine must define every step of the protocol.")


cdef class Engine:
    """The rows of one fit on one device: their bins, scores, gradients and place in the tree.

    A grower sees node numbers, histogram slots and sums, never rows. Whatever an engine returns
    is an integer sum over rows or is computed from such sums, so each return is the one place
    where engines that hold different rows add their parts together; see `SharedEngine`.

    Parameters
    ----------
    matrix : BinnedMatrix
    weights : Weights
    n_outputs : int
    settings : Settings

    Attributes
    ----------
    n_rows : int
        Of the whole fit, those that other workers hold included.
    n_slots : int
        How many histograms the engine can hold; at least 4.
    batch : int
        How many leaves the leafwise grower should expand in one step.
    """

    def __init__(self, matrix, weights, int n_outputs, settings):
        self.n_rows, self.n_features = weights.n_all_rows, matrix.shape[1]
        self.n_outputs = n_outputs
        self.n_bins = matrix.mapper.n_bins
        self.first_bin = np.concatenate([[0], np.cumsum(matrix.mapper.n_bins, dtype=np.int64)])
        # Like `first_bin`, but counting only the bins of categorical features.
        counts = matrix.mapper.n_bins * matrix.mapper.categorical
        self.first_level = np.append(0, np.cumsum(counts, dtype="i8"))
        self.monotone = settings.monotone
        expect(
            matrix.bins.shape == matrix.shape[::-1]
            and self.n_bins.shape[0] == self.monotone.shape[0] == self.n_features
            and weights.n_rows == matrix.shape[0],
            "bins, cuts, weights and constraints that match the table",
        )
        self.weighted = weights.integers is not None
        self.weight_unit = weights.unit

    cdef int check_loss(self, int n_parameters, int n_targets, int length, int n_own) except -1:
        return expect(
            n_parameters == self.n_outputs and n_targets in (1, self.n_outputs) and length == n_own,
            "parameters and targets that match the scores",
        )

    cdef int take_census(self, int output, int64_t* g, int64_t* h) except -1 nogil:
        """Count all rows by the exponents of their weighted gradients and hessians."""
        return not_implemented()

    cdef int begin_tree(
        self, int output, Scale g, Scale h, const uint8_t* features, Sums* total
    ) except -1 nogil:
        """Round the derivatives, put the selected rows in node 0 and sum them.

        `features` flags the columns that this tree may use.
        """
        return not_implemented()

    cdef int sum_levels(self, Sums* sums) except -1 nogil:
        """Sum the selected rows' derivatives by level, for the tree's categorical features."""
        return not_implemented()

    cdef int rank_rows(self, const uint16_t* ranks) except -1 nogil:
        """Make each row's bin in the tree's categorical features the rank of its level."""
        return not_implemented()

    cdef int search(self, Task* tasks, int n, const Rules* rules) except -1 nogil:
        """Fill, subtract and scan the histograms of a batch of nodes."""
        return not_implemented()

    cdef int score_level(
        self, const Search* nodes, int n, const Rules* rules, bint first
    ) except -1 nogil:
        """Add the nodes' gains, in order, to each candidate of a level; `first` starts from 0."""
        return not_implemented()

    cdef int choose_level(self, Search* nodes, int n, Split* best) except -1 nogil:
        """Pick the level's candidate that beats `best`, and set each node's `best` to it.

        A node without a slot has its left sums taken from its rows.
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
