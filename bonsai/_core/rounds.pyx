"""Whole rounds of boosting without the interpreter.

On a small table, the Python code around a tree costs a good part of what the tree does, and it
holds the GIL. A fit with nothing to do between its trees therefore runs them here. The steps and
the trees are those of `Booster.add_round`.
"""

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange
from libc.math cimport isfinite
from libc.stdint cimport int32_t, uint8_t, uint64_t

from bonsai._core.arguments cimport checked_address, expect
from bonsai._core.draws cimport keep_random_subset
from bonsai._core.engine cimport Engine
from bonsai._core.formulas cimport clamp, random_hash
from bonsai._core.grower cimport Grower
from bonsai._core.tree_log cimport FEATURE, VALUE, TreeLog

import numpy as np

DIVERGED = (
    "Training diverged: a leaf value is no longer finite. Lower learning_rate, or raise lambda_l2."
)


cdef int raise_diverged() except -1 with gil:
    raise ValueError(DIVERGED)


cdef class Rounds:
    """Grows a tree for each output in each round, on a lone engine whose loss is set.

    Parameters
    ----------
    grower : Grower
    settings : Settings
    keys : tuple of int
        Of the draws of rows, of a tree's features and of a node's.
    fading : Fading
        Its ages advance in place.
    shown : uint8 array of shape (n_rows,), or None
        Flags the rows that trees may learn from.
    step_bound : float
        See `Objective`.

    Attributes
    ----------
    log : TreeLog
        The trees that have not been taken yet.
    """

    cdef readonly TreeLog log
    cdef Grower grower
    cdef Engine engine
    cdef double subsample, feature_fraction, step_bound
    cdef uint64_t row_key, tree_key, node_key
    cdef object shown_array
    cdef const uint8_t* shown
    cdef const uint8_t[::1] usable
    cdef const double[::1] lives
    cdef double[::1] ages
    cdef int period
    cdef bint fades
    cdef int32_t[::1] offered
    cdef uint8_t[::1] drawn, features, is_begun
    cdef uint64_t[::1] hashes

    def __init__(self, Grower grower not None, settings, keys, fading, shown, double step_bound):
        self.log, self.grower, self.engine = TreeLog(), grower, grower.engine
        self.subsample, self.feature_fraction = settings.subsample, settings.feature_fraction
        self.row_key, self.tree_key, self.node_key = keys
        self.step_bound, self.shown_array = step_bound, shown
        self.shown = <const uint8_t*>checked_address(shown, "uint8", (self.engine.n_own,))
        self.usable, self.fades = settings.usable.view(np.uint8), bool(settings.lifetimes)
        self.lives, self.ages, self.period = fading.lives, fading.ages, fading.period
        n = self.engine.n_features
        expect(
            self.usable.shape[0] == self.lives.shape[0] == self.ages.shape[0] == n,
            "a flag, a life and an age for each feature",
        )
        self.offered, self.hashes = np.empty(n, np.int32), np.empty(n, np.uint64)
        self.drawn, self.features, self.is_begun = np.zeros((3, n), np.uint8)

    def run(self, Py_ssize_t first, factors):
        """Run a round for each factor on the learning rate, numbered from `first`."""
        cdef double factor
        for factor in factors:
            with nogil:
                self.add_round(first, factor)
            PyErr_CheckSignals()
            first += 1

    cdef int add_round(self, Py_ssize_t index, double factor) except -1 nogil:
        cdef int output, n_offered = self.offer(index)
        cdef Py_ssize_t n_leaves, n_splits = self.log.lengths[<int>FEATURE]
        self.engine.derive()
        if self.subsample < 1 or self.shown != NULL:
            self.engine.draw_rows(random_hash(self.row_key, index), self.subsample, self.shown)
        for output in range(self.engine.n_outputs):
            n_leaves = self.log.lengths[<int>VALUE]
            self.draw_features(n_offered, key_of(self.tree_key, index, output))
            self.grower.grow_into(
                self.log, output, &self.features[0], key_of(self.node_key, index, output)
            )
            self.engine.add_leaves(output, self.scale_leaves(n_leaves, factor))
        if self.fades:
            self.age(n_splits, factor)
        return 0

    cdef int offer(self, Py_ssize_t index) noexcept nogil:
        """List the features that `Fading.offered` flags, and return their number."""
        cdef int feature, n = 0
        cdef bint takes_all = not self.fades or index % self.period == 0
        for feature in range(self.engine.n_features):
            self.features[feature] = 0
            if self.usable[feature] and (takes_all or self.ages[feature] < self.lives[feature]):
                self.offered[n] = feature
                n += 1
        return n

    cdef void draw_features(self, int n_offered, uint64_t key) noexcept nogil:
        cdef int i
        for i in range(n_offered):
            self.drawn[i] = 1
        keep_random_subset(&self.drawn[0], n_offered, self.feature_fraction, key, &self.hashes[0])
        for i in range(n_offered):
            self.features[self.offered[i]] = self.drawn[i]

    cdef double* scale_leaves(self, Py_ssize_t first, double factor) except NULL nogil:
        """Bound and scale the log's leaves from `first` on, and return them."""
        cdef Py_ssize_t leaf
        cdef double* values = <double*>self.log.since(VALUE, first)
        for leaf in range(self.log.lengths[<int>VALUE] - first):
            values[leaf] = clamp(values[leaf], -self.step_bound, self.step_bound) * factor
            if not isfinite(values[leaf]):
                raise_diverged()
        return values

    cdef void age(self, Py_ssize_t first, double factor) noexcept nogil:
        """Do what `Fading.record` does, given the log's splits from `first` on."""
        cdef Py_ssize_t i
        for i in range(first, self.log.lengths[<int>FEATURE]):
            self.is_begun[(<const int32_t*>self.log.since(FEATURE, i))[0]] = 1
        for i in range(self.engine.n_features):
            if self.is_begun[i] or self.ages[i] > 0:
                self.ages[i] += factor
            self.is_begun[i] = 0


cdef inline uint64_t key_of(uint64_t key, Py_ssize_t index, int output) noexcept nogil:
    return random_hash(random_hash(key, index), output)


def run_side_by_side(list fits, firsts, factors, int n_threads):
    """Run rounds of some `Rounds` at once. Each has a row of `factors` on its learning rate."""
    cdef Py_ssize_t i, k, n = len(fits)
    cdef const Py_ssize_t[::1] first_of = np.array(firsts, np.intp)
    cdef const double[:, ::1] factors_of = np.array(factors, np.float64, ndmin=2)
    cdef size_t[::1] addresses = np.empty(n, np.uintp)
    expect(first_of.shape[0] == factors_of.shape[0] == n and n_threads > 0, "rounds for each fit")
    expect(len(set(fits)) == n, "fits that are distinct")
    for i in range(n):
        addresses[i] = <size_t><void*>(<Rounds?>fits[i])
    for i in prange(n, nogil=True, num_threads=min(n_threads, n), schedule="dynamic"):
        for k in range(factors_of.shape[1]):
            (<Rounds><void*>addresses[i]).add_round(first_of[i] + k, factors_of[i, k])
