"""Taking rows down a forest, a block at a time."""

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.math cimport INFINITY
from libc.stdint cimport UINT32_MAX, uint8_t
from libc.stdlib cimport free, malloc

from bonsai._core.arguments cimport expect
from bonsai._core.matrix cimport Table, read_column

import numpy as np


cdef class Predictor:
    """A valid forest laid out for walking. It is never changed, so threads can share it.

    Parameters
    ----------
    forest : Forest
    n_outputs : int
        Tree t adds to output t % n_outputs.
    """

    def __init__(self, forest, int n_outputs):
        expect(n_outputs > 0, "an output")
        expect(len(forest.set_words) <= UINT32_MAX, "a model with under 16 GiB of category sets")
        self.n_trees, self.n_outputs = len(forest.n_splits), n_outputs
        self.used_features, columns = np.unique(forest.feature, return_inverse=True)
        self.features = self.used_features
        # A spare entry gives an empty array a start.
        self.set_words = np.append(forest.set_words, np.uint32(0))
        self.values = forest.value if self.n_trees else np.zeros(1)
        self.steps = <Step*>malloc((1 + len(forest.is_split) + len(columns)) * sizeof(Step))
        self.trees = <Tree*>malloc((1 + self.n_trees) * sizeof(Tree))
        if self.steps == NULL or self.trees == NULL:
            raise MemoryError
        self.compile(forest, columns.astype(np.int32))
        self.depths = np.array([self.trees[t].depth for t in range(self.n_trees)], np.int64)

    def __dealloc__(self):
        free(self.steps)
        free(self.trees)

    cdef int compile(self, forest, const int32_t[::1] columns) except -1:
        cdef const uint8_t[::1] oblivious = forest.oblivious, is_split = forest.is_split
        cdef const uint8_t[::1] missing_left = forest.missing_left
        cdef const int32_t[::1] n_splits = forest.n_splits, set_size = forest.set_size
        cdef const double[::1] threshold = forest.threshold
        cdef Py_ssize_t t, split = 0, flag = 0, first_leaf = 0
        cdef int node, splits_seen, level_end
        cdef uint32_t set_start = 0
        cdef Step* steps = self.steps
        cdef Tree* tree
        for t in range(self.n_trees):
            tree = &self.trees[t]
            tree[0] = Tree(steps, first_leaf, 2 * n_splits[t] + 1, 0, oblivious[t], False)
            if tree.oblivious:
                tree.n_steps = tree.depth = n_splits[t]
            splits_seen, level_end = 0, 1
            for node in range(tree.n_steps):
                if not tree.oblivious:
                    if node == level_end:
                        tree.depth, level_end = tree.depth + 1, 2 * splits_seen + 1
                    flag += 1
                    if not is_split[flag - 1]:
                        steps[node] = Step(INFINITY, 0, node, True, node - splits_seen, 0, 0)
                        continue
                steps[node] = Step(
                    threshold[split],
                    columns[split],
                    2 * splits_seen + 1,
                    missing_left[split],
                    -1,
                    set_size[split],
                    set_start,
                )
                tree.has_sets |= set_size[split] > 0
                set_start += set_size[split]
                split, splits_seen = split + 1, splits_seen + 1
            steps += tree.n_steps
            first_leaf += 1 << tree.depth if tree.oblivious else splits_seen + 1
        return 0

    cdef int check_job(
        self, const Matrix* matrix, Py_ssize_t first, Py_ssize_t end, int n_threads
    ) except -1:
        cdef Py_ssize_t n = self.features.shape[0]
        expect(n == 0 or self.features[n - 1] < matrix.n_features, "every feature of the forest")
        expect(0 <= first <= end <= self.n_trees, "trees of the forest")
        return expect(n_threads > 0, "a thread")

    cdef const int32_t[::1] columns_of(self, Py_ssize_t first, Py_ssize_t end):
        """Return the columns that some trees read. Leaves read column 0, and ignore it."""
        cdef Py_ssize_t t, node
        if end - first == self.n_trees or self.features.shape[0] == 0:
            return np.arange(self.features.shape[0], dtype=np.int32)
        cdef uint8_t[::1] used = np.zeros(self.features.shape[0], np.uint8)
        for t in range(first, end):
            for node in range(self.trees[t].n_steps):
                used[self.trees[t].steps[node].column] = 1
        return np.flatnonzero(used).astype(np.int32)

    cdef void read_block(
        self,
        const Matrix* matrix,
        const int32_t[::1] columns,
        Py_ssize_t start,
        Py_ssize_t n,
        double* block,
    ) noexcept nogil:
        """Copy n rows into `block`, where column c starts at c * n."""
        cdef Py_ssize_t i
        for i in range(columns.shape[0]):
            read_column(matrix, self.features[columns[i]], start, n, block + columns[i] * n)

    cdef void find_leaves(
        self, const Tree* tree, const double* block, Py_ssize_t n, int32_t* leaves
    ) noexcept nogil:
        """Move all rows down one level at a time, so that their loads overlap."""
        cdef const Step* steps = tree.steps
        cdef const uint32_t* sets = &self.set_words[0]
        cdef const Step* step
        cdef Step shared
        cdef Py_ssize_t i, level
        cdef int32_t moved, node
        for i in range(n):
            leaves[i] = 0
        if tree.oblivious:
            for level in range(tree.depth):
                shared = steps[level]
                for i in range(n):
                    leaves[i] += leaves[i] + 1 - goes_left(
                        &shared, sets, block[shared.column * n + i]
                    )
            return
        for _ in range(tree.depth):
            moved = 0
            for i in range(n):
                step = &steps[leaves[i]]
                if tree.has_sets:
                    node = step.left + 1 - goes_left(step, sets, block[step.column * n + i])
                else:
                    node = step.left + 1 - value_goes_left(
                        block[step.column * n + i], step.threshold, step.missing_left
                    )
                moved |= node ^ leaves[i]
                leaves[i] = node
            if not moved:
                break
        for i in range(n):
            leaves[i] = steps[leaves[i]].leaf

    def walk(
        self,
        Table table not None,
        Py_ssize_t first,
        Py_ssize_t end,
        int n_threads,
        double[:, ::1] scores=None,
        int32_t[:, ::1] leaves=None,
    ):
        """Take every row down trees `first` to `end` - 1.

        Either add their leaf values, in tree order, to `scores` of shape (n_rows, n_outputs), or
        write their leaf indices to `leaves` of shape (n_rows, end - first).
        """
        cdef const Matrix* matrix = &table.matrix
        cdef bint adds_scores = scores is not None
        self.check_job(matrix, first, end, n_threads)
        expect(
            scores.shape[0] == matrix.n_rows and scores.shape[1] == self.n_outputs
            if adds_scores
            else leaves.shape[0] == matrix.n_rows and leaves.shape[1] == end - first,
            "room for each row's results",
        )
        cdef const int32_t[::1] columns = self.columns_of(first, end)
        cdef Py_ssize_t size = min(<Py_ssize_t>BLOCK_ROWS, matrix.n_rows), start, n, t, i, output
        cdef double[:, ::1] blocks = np.empty((n_threads, size * self.features.shape[0] + 8))
        cdef int32_t[:, ::1] found = np.empty((n_threads, 2 * BLOCK_ROWS), np.int32)
        cdef const double* values
        cdef int32_t* reached
        cdef Py_ssize_t low, high = 0, steps = columns.shape[0]
        for t in range(first, end):
            steps += 1 + self.trees[t].depth
        while high < matrix.n_rows:
            PyErr_CheckSignals()
            low, high = high, min(high + stretch_rows(steps, BLOCK_ROWS, n_threads), matrix.n_rows)
            for start in prange(
                low, high, BLOCK_ROWS, nogil=True, num_threads=n_threads, schedule="guided"
            ):
                n, reached = min(size, matrix.n_rows - start), &found[threadid(), 0]
                self.read_block(matrix, columns, start, n, &blocks[threadid(), 0])
                for t in range(first, end):
                    self.find_leaves(&self.trees[t], &blocks[threadid(), 0], n, reached)
                    values, output = &self.values[self.trees[t].first_leaf], t % self.n_outputs
                    if adds_scores:
                        for i in range(n):
                            scores[start + i, output] += values[reached[i]]
                    else:
                        for i in range(n):
                            leaves[start + i, t - first] = reached[i]
