"""Scoring many rows at once on bytes; see byte_walk.h. It is compiled for each instruction set.

Every row visits every split, so this is for trees of at most 256 leaves. Leaves are added in tree
order, which gives the bits that `Predictor.walk` gives.
"""

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.math cimport NAN
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from bonsai._core.arguments cimport checked_address
from bonsai._core.matrix cimport Matrix, Table, read_column
from bonsai._core.memory cimport address_of
from bonsai._core.predict cimport Predictor, Step, Tree, goes_left, stretch_rows

import numpy as np


cdef extern from "byte_walk.h" nogil:
    enum:
        WALK_ROWS

    ctypedef struct ByteSplit:
        const uint8_t* right_codes
        int32_t column
        uint32_t last_left, first_leaf, left_leaves

    uint32_t four_times(uint8_t byte)
    uint64_t order_key(double value)
    void count_exceeded(const uint64_t* tree, int depth, const uint64_t* keys, int8_t* bytes)
    void add_to_set(uint8_t* bits, uint8_t byte)
    void walk_splits(
        const ByteSplit* splits, int n_splits, const int8_t* block, uint8_t* leaves, bint oblivious
    )


cdef enum:
    TREES_AT_ONCE = 4
    MOST_THRESHOLDS = 255
    SET_BYTES = 32
    OTHER_CODE = 254  # stands for every code that no set can hold
    MISSING_CODE = 255


cdef struct Input:
    # What some splits read of a feature. It fills two columns: missing goes left, then right.
    int32_t feature
    int32_t depth  # of the search tree; 0 for category codes
    uint64_t* tree  # of the thresholds' keys, from index 1


cdef inline Py_ssize_t node_of_rank(Py_ssize_t rank, int depth) noexcept nogil:
    cdef Py_ssize_t node = (1 << depth) + rank + 1
    while node % 2 == 0:
        node //= 2
    return node // 2


cdef void read_input(
    const Matrix* matrix, Input source, Py_ssize_t start, Py_ssize_t n, int8_t* bytes
) noexcept nogil:
    cdef double[WALK_ROWS] values
    cdef uint64_t[WALK_ROWS] keys
    cdef Py_ssize_t i
    cdef double value
    cdef uint64_t any_missing = 0
    read_column(matrix, source.feature, start, n, values)
    if source.depth == 0:
        for i in range(n):
            value = values[i] if 0 <= values[i] < OTHER_CODE else OTHER_CODE
            bytes[i] = <int8_t>(<int32_t>(value if values[i] == values[i] else MISSING_CODE) - 128)
        return
    for i in range(n, WALK_ROWS):
        values[i] = 0
    for i in range(WALK_ROWS):
        keys[i] = order_key(values[i])
        any_missing |= keys[i] == 0
    for i from 0 <= i < n by 8:
        count_exceeded(source.tree, source.depth, keys + i, bytes + i)
    memcpy(bytes + WALK_ROWS, bytes, WALK_ROWS)
    if any_missing:
        for i in range(n):
            bytes[WALK_ROWS + i] = bytes[i] if keys[i] else 127


cdef inline void add_leaves(
    const double** values, const uint8_t* leaves, int n_trees, double* scores, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i, t
    cdef double score
    for i in range(n):
        score = scores[i]
        for t in range(n_trees):
            score += values[t][leaves[t * WALK_ROWS + i]]
        scores[i] = score


def lay_out(Predictor predictor not None, forest):
    """Return a `BytePredictor`, or None if the forest does not fit in bytes."""
    is_set = forest.set_size > 0
    last_words = forest.set_words[np.cumsum(forest.set_size)[forest.set_size == 8] - 1]
    if (
        np.diff(forest.starts["leaf"]).max(initial=0) > 256
        or forest.set_size.max(initial=0) > 8
        or (last_words >> (OTHER_CODE % 32)).any()
    ):
        return None
    keys, inputs = np.unique(2 * forest.feature.astype(np.int64) + is_set, return_inverse=True)
    order = np.lexsort((forest.threshold, inputs))
    ordered, owners = forest.threshold[order], inputs[order]
    is_new = (ordered != np.roll(ordered, 1)) | (np.diff(owners, prepend=-1) > 0)
    counts = np.bincount(owners[is_new], minlength=len(keys))
    if counts.max(initial=0) > MOST_THRESHOLDS:
        return None
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.cumsum(is_new) - 1 - (np.cumsum(counts) - counts)[owners]
    return BytePredictor(predictor, forest, keys, counts, inputs.astype(np.int64), ranks)


cdef class BytePredictor:
    """Made by `lay_out`. It is never changed, so threads can share it."""

    cdef Predictor predictor
    cdef list owned
    cdef Py_ssize_t n_inputs
    cdef Input* inputs
    cdef ByteSplit* splits
    cdef double* values  # of the leaves, left to right
    cdef const int64_t* first_split
    cdef uint8_t* next_set

    def __init__(self, Predictor predictor, forest, keys, counts, inputs, ranks):
        """A split reads one of `inputs`, and has one of `ranks` among that input's thresholds."""
        cdef Py_ssize_t i, t, first
        cdef Input* source
        cdef const int64_t* input_of = <const int64_t*>address_of(inputs)
        cdef const int64_t* rank_of = <const int64_t*>address_of(ranks)
        cdef const double* thresholds = <const double*>address_of(forest.threshold)
        self.predictor, self.n_inputs = predictor, len(keys)
        self.owned = [forest.starts["split"]]  # read once: another thread may make its own
        self.first_split = <const int64_t*>address_of(self.owned[0])
        self.inputs = <Input*>self.allocate(self.n_inputs * sizeof(Input))
        self.splits = <ByteSplit*>self.allocate(len(inputs) * sizeof(ByteSplit))
        self.values = <double*>self.allocate(len(forest.value) * sizeof(double))
        self.next_set = <uint8_t*>self.allocate(np.count_nonzero(forest.set_size) * SET_BYTES)
        for i, (key, count) in enumerate(zip(keys.tolist(), counts.tolist())):
            size = sizeof(uint64_t) << count.bit_length()
            self.inputs[i].feature = key // 2
            self.inputs[i].depth = 0 if key % 2 else count.bit_length()
            self.inputs[i].tree = <uint64_t*>memset(self.allocate(size), 255, size)
        for i in range(len(inputs)):
            source = &self.inputs[input_of[i]]
            if source.depth:
                source.tree[node_of_rank(rank_of[i], source.depth)] = order_key(thresholds[i])
        for t in range(predictor.n_trees):
            first = self.first_split[t]
            self.translate(
                &predictor.trees[t], input_of + first, rank_of + first, self.splits + first
            )

    cdef void* allocate(self, Py_ssize_t size) except NULL:
        self.owned.append(np.zeros(size // 8 + 1, np.int64))
        return <void*>address_of(self.owned[len(self.owned) - 1])

    cdef void translate(
        self, const Tree* tree, const int64_t* inputs, const int64_t* ranks, ByteSplit* splits
    ) noexcept:
        cdef const double* stored = &self.predictor.values[tree.first_leaf]
        cdef double* values = self.values + tree.first_leaf
        cdef int i, n_waiting = 1, n_splits = 0, n_leaves = 0
        cdef int[257] waiting, parent  # nodes to visit, and the split whose right child each is
        cdef const Step* step
        cdef ByteSplit* above
        if tree.oblivious:
            for i in range(tree.depth):
                splits[i] = self.byte_split(&tree.steps[i], inputs[i], ranks[i])
            for i in range(1 << tree.depth):
                values[i] = stored[i]
            return
        waiting[0], parent[0] = 0, -1
        while n_waiting:
            n_waiting -= 1
            step = &tree.steps[waiting[n_waiting]]
            if parent[n_waiting] >= 0:
                above = &splits[parent[n_waiting]]
                above.left_leaves = four_times(n_leaves) - above.first_leaf
            if step.leaf >= 0:
                values[n_leaves] = stored[step.leaf]
                n_leaves += 1
                continue
            splits[n_splits] = self.byte_split(step, inputs[step.left // 2], ranks[step.left // 2])
            splits[n_splits].first_leaf = four_times(n_leaves)
            waiting[n_waiting], parent[n_waiting] = step.left + 1, n_splits
            waiting[n_waiting + 1], parent[n_waiting + 1] = step.left, -1
            n_waiting, n_splits = n_waiting + 2, n_splits + 1

    cdef ByteSplit byte_split(self, const Step* step, int input, int rank) noexcept:
        cdef const uint32_t* sets = &self.predictor.set_words[0]
        cdef uint8_t* bits = self.next_set
        cdef int code, column
        if not step.set_size:
            column = 2 * input + (not step.missing_left)
            return ByteSplit(NULL, column, four_times(rank ^ 128), 0, 0)
        self.next_set += SET_BYTES
        for code in range(MISSING_CODE + 1):
            if not goes_left(step, sets, NAN if code == MISSING_CODE else code):
                add_to_set(bits, code ^ 128)
        return ByteSplit(bits, 2 * input, 0, 0, 0)

    cdef void add_trees(
        self, const int8_t* block, Py_ssize_t t, Py_ssize_t end, double* scores, Py_ssize_t n
    ) noexcept nogil:
        """Add tree t and the later trees of its output."""
        cdef uint8_t[TREES_AT_ONCE * WALK_ROWS] leaves
        cdef const double* values[TREES_AT_ONCE]
        cdef const ByteSplit* splits
        cdef int held = 0, n_splits
        while t < end:
            splits = self.splits + self.first_split[t]
            n_splits = self.first_split[t + 1] - self.first_split[t]
            if self.predictor.trees[t].oblivious:
                walk_splits(splits, n_splits, block, leaves + held * WALK_ROWS, True)
            else:
                walk_splits(splits, n_splits, block, leaves + held * WALK_ROWS, False)
            values[held] = self.values + self.predictor.trees[t].first_leaf
            held, t = held + 1, t + self.predictor.n_outputs
            if held == TREES_AT_ONCE:
                add_leaves(values, leaves, TREES_AT_ONCE, scores, n)
                held = 0
        if held:
            add_leaves(values, leaves, held, scores, n)

    cdef void score_block(
        self, const Matrix* matrix, Py_ssize_t start, Py_ssize_t end, int8_t* block, double* scores
    ) noexcept nogil:
        cdef double[WALK_ROWS] own
        cdef Py_ssize_t i, output, n_outputs = self.predictor.n_outputs
        cdef Py_ssize_t n = min(<Py_ssize_t>WALK_ROWS, matrix.n_rows - start)
        for i in range(self.n_inputs):
            read_input(matrix, self.inputs[i], start, n, block + 2 * i * WALK_ROWS)
        for output in range(n_outputs):
            for i in range(n):
                own[i] = scores[(start + i) * n_outputs + output]
            self.add_trees(block, output, end, own, n)
            for i in range(n):
                scores[(start + i) * n_outputs + output] = own[i]

    def add_scores(self, Table table not None, Py_ssize_t end, int n_threads, scores not None):
        """Add the first `end` trees to float64 `scores` of shape (n_rows, n_outputs)."""
        cdef Py_ssize_t start, size = 2 * self.n_inputs * WALK_ROWS
        self.predictor.check_job(&table.matrix, 0, end, n_threads)
        cdef double* sums = <double*>checked_address(
            scores, "float64", (table.matrix.n_rows, self.predictor.n_outputs)
        )
        memory = np.zeros(n_threads * size + 64, np.int8)
        cdef int8_t* blocks = <int8_t*>address_of(memory) + <int>(-memory.ctypes.data % 64)
        cdef Py_ssize_t low, high = 0
        cdef Py_ssize_t rows = stretch_rows(self.n_inputs + end, WALK_ROWS, n_threads)
        while high < table.matrix.n_rows:
            PyErr_CheckSignals()
            low, high = high, min(high + rows, table.matrix.n_rows)
            for start in prange(
                low, high, WALK_ROWS, nogil=True, num_threads=n_threads, schedule="guided"
            ):
                self.score_block(&table.matrix, start, end, blocks + threadid() * size, sums)
