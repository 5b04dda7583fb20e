"""Taking sparse rows through a forest, at a cost that follows their entries.

Each split has a usual side, where a zero goes. A dense tree's leaves are numbered with every usual
side first, so a row of zeros reaches leaf 0. An entry that takes a split's other side rules out the
leaves under the usual one, whether or not the row reaches that split, and the row's leaf is the
first that is left. That is the idea of QuickScorer (Lucchese and others, 2015). In an oblivious
tree such an entry flips a bit of the leaf's number. Splits on a row's zeros are never looked at.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memset

from bonsai._core.arguments cimport expect
from bonsai._core.matrix cimport Matrix, Table, entry_value, index_at, line_start
from bonsai._core.predict cimport BLOCK_ROWS, Predictor, Step, Tree, goes_left, stretch_rows

import numpy as np


cdef extern from * nogil:
    int lowest_bit "__builtin_ctzll"(uint64_t word)


cdef struct Test:
    # A split, and the bits that its other side sets: `mask` in word `first`, and all up to `end`.
    Step step
    uint64_t mask, last_mask  # the latter in word `end`
    uint32_t first, end
    bint usual_left


@cython.final
cdef class SparsePredictor:
    """Scores the rows of a CSR matrix. It is never changed, so threads can share it.

    Parameters
    ----------
    predictor : Predictor
    zero : float
        What an unstored entry reads as: 0, or NaN.
    """

    cdef Predictor predictor
    cdef double zero
    cdef object test_array
    cdef Test* tests  # feature after feature
    cdef int64_t[::1] first_test  # of each feature up to the last that is used
    cdef int64_t[::1] first_word  # of each tree's bits
    cdef int32_t[::1] leaves  # a dense tree's, usual side first; an oblivious tree's leaf of zeros
    cdef Py_ssize_t n_tests

    def __init__(self, Predictor predictor not None, double zero):
        cdef Py_ssize_t t, node
        cdef const Tree* tree
        self.predictor, self.zero = predictor, zero
        features = np.asarray(predictor.features)
        cdef int64_t[::1] places = np.zeros(len(features) + 1, np.int64)
        self.first_word = np.zeros(predictor.n_trees + 1, np.int64)
        for t in range(predictor.n_trees):
            tree = &predictor.trees[t]
            self.first_word[t + 1] = self.first_word[t] + 1 + tree.n_steps // 128
            for node in range(tree.n_steps):
                if tree.steps[node].leaf < 0:
                    places[tree.steps[node].column + 1] += 1
        counts = np.zeros(features.max(initial=-1) + 2, np.int64)
        counts[features + 1] = places[1:]
        self.first_test, places = counts.cumsum(), np.cumsum(places)
        self.n_tests = places[len(features)]
        expect(self.first_word[predictor.n_trees] < 2**32, "a forest with under 2^32 trees")
        self.test_array = np.zeros(self.n_tests * sizeof(Test) // 8 + 1, np.int64)
        self.tests = <Test*><size_t>self.test_array.ctypes.data
        self.leaves = np.zeros(predictor.values.shape[0], np.int32)
        most_steps = max([predictor.trees[t].n_steps for t in range(predictor.n_trees)], default=0)
        cdef int32_t[:, ::1] spans = np.empty((2, most_steps + 1), np.int32)
        for t in range(predictor.n_trees):
            if predictor.trees[t].oblivious:
                self.list_levels(t, &places[0])
            else:
                self.list_nodes(t, &places[0], &spans[0, 0], &spans[1, 0])

    cdef Test* add_test(self, const Step* step, int64_t* places) noexcept:
        cdef Test* test = &self.tests[places[step.column]]
        places[step.column] += 1
        test.step = step[0]
        test.usual_left = goes_left(step, &self.predictor.set_words[0], self.zero)
        return test

    cdef void list_levels(self, Py_ssize_t t, int64_t* places) noexcept:
        cdef const Tree* tree = &self.predictor.trees[t]
        cdef Test* test
        cdef int level
        for level in range(tree.depth):
            test = self.add_test(&tree.steps[level], places)
            test.first = test.end = self.first_word[t]
            test.mask = 1 << (tree.depth - 1 - level)
            self.leaves[tree.first_leaf] |= 0 if test.usual_left else test.mask

    cdef void list_nodes(
        self, Py_ssize_t t, int64_t* places, int32_t* starts, int32_t* sizes
    ) noexcept:
        """`starts` and `sizes` are room for the span of leaves under each node."""
        cdef const Tree* tree = &self.predictor.trees[t]
        cdef const Step* step
        cdef Test* test
        cdef int node, usual, last
        for node in range(tree.n_steps - 1, -1, -1):
            step = &tree.steps[node]
            sizes[node] = 1 if step.leaf >= 0 else sizes[step.left] + sizes[step.left + 1]
        starts[0] = 0
        for node in range(tree.n_steps):
            step = &tree.steps[node]
            if step.leaf >= 0:
                self.leaves[tree.first_leaf + starts[node]] = step.leaf
                continue
            test = self.add_test(step, places)
            usual = step.left + 1 - test.usual_left
            starts[usual], last = starts[node], starts[node] + sizes[usual] - 1
            starts[step.left + test.usual_left] = last + 1
            test.first = self.first_word[t] + starts[node] // 64
            test.end = self.first_word[t] + last // 64
            test.mask = <uint64_t>-1 << starts[node] % 64
            test.last_mask = <uint64_t>-1 >> 63 - last % 64
            if test.first == test.end:
                test.mask &= test.last_mask

    cdef void test_row(self, const Matrix* matrix, Py_ssize_t row, uint64_t* bits) noexcept nogil:
        cdef const uint32_t* sets = &self.predictor.set_words[0]
        cdef const Test* test
        cdef Py_ssize_t entry, feature, i, word, n_features = self.first_test.shape[0] - 1
        cdef uint64_t differs
        cdef double value
        if matrix.rows != NULL:
            row = matrix.rows[row]
        for entry in range(line_start(matrix, row), line_start(matrix, row + 1)):
            feature = index_at(matrix.sparse.indices, matrix.sparse.wide, entry)
            if feature >= n_features:
                break
            value = entry_value(matrix, entry)
            for i in range(self.first_test[feature], self.first_test[feature + 1]):
                test = &self.tests[i]
                differs = -<uint64_t>(goes_left(&test.step, sets, value) != test.usual_left)
                bits[test.first] |= test.mask & differs
                if test.end > test.first and differs:
                    for word in range(test.first + 1, test.end):
                        bits[word] = differs
                    bits[test.end] |= test.last_mask

    cdef inline int32_t leaf_of(self, Py_ssize_t t, const uint64_t* bits) noexcept nogil:
        cdef const Tree* tree = &self.predictor.trees[t]
        cdef const int32_t* leaves = &self.leaves[tree.first_leaf]
        bits += self.first_word[t]
        if tree.oblivious:
            return leaves[0] ^ <int32_t>bits[0]
        while not ~bits[0]:
            bits, leaves = bits + 1, leaves + 64
        return leaves[lowest_bit(~bits[0])]

    cdef void take_row(
        self,
        const Matrix* matrix,
        Py_ssize_t row,
        Py_ssize_t first,
        Py_ssize_t end,
        uint64_t* bits,
        double* scores,
        int32_t* leaves,
    ) noexcept nogil:
        cdef const double* values = &self.predictor.values[0]
        cdef const Tree* trees = self.predictor.trees
        cdef Py_ssize_t t, start, step = self.predictor.n_outputs
        cdef double score
        memset(bits, 0, self.first_word[self.predictor.n_trees] * sizeof(uint64_t))
        self.test_row(matrix, row, bits)
        if scores == NULL:
            for t in range(first, end):
                leaves[t - first] = self.leaf_of(t, bits)
            return
        for start in range(first, min(first + step, end)):
            score, t = scores[start % step], start
            while t < end:
                score += values[trees[t].first_leaf + self.leaf_of(t, bits)]
                t += step
            scores[start % step] = score

    def walk(
        self,
        Table table not None,
        Py_ssize_t first,
        Py_ssize_t end,
        int n_threads,
        double[:, ::1] scores=None,
        int32_t[:, ::1] leaves=None,
    ):
        """Do as `Predictor.walk`, for a table that is a CSR matrix of floats and nothing else."""
        cdef const Matrix* matrix = &table.matrix
        cdef bint adds_scores = scores is not None
        self.predictor.check_job(matrix, first, end, n_threads)
        expect(
            matrix.sparse.by_row and matrix.sparse.usual == NULL and matrix.columns == NULL,
            "a CSR matrix of floats",
        )
        expect(
            scores.shape[0] == matrix.n_rows and scores.shape[1] == self.predictor.n_outputs
            if adds_scores
            else leaves.shape[0] == matrix.n_rows and leaves.shape[1] == end - first,
            "room for each row's results",
        )
        cdef Py_ssize_t row, low, high = 0, n_words = self.first_word[self.predictor.n_trees]
        cdef Py_ssize_t rows = stretch_rows(n_words + self.n_tests // 16, BLOCK_ROWS, n_threads)
        cdef uint64_t[:, ::1] bits = np.empty((n_threads, n_words + 8), np.uint64)
        while high < matrix.n_rows and first < end:
            PyErr_CheckSignals()
            low, high = high, min(high + rows, matrix.n_rows)
            for row in prange(low, high, nogil=True, num_threads=n_threads, schedule="guided"):
                if adds_scores:
                    self.take_row(
                        matrix, row, first, end, &bits[threadid(), 0], &scores[row, 0], NULL
                    )
                else:
                    self.take_row(
                        matrix, row, first, end, &bits[threadid(), 0], NULL, &leaves[row, 0]
                    )
