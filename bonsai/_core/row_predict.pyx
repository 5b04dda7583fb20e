"""Scoring a few rows with little overhead, several trees at a time.

A row's values become unsigned keys, three for each column: one for splits that send missing values
left, one for those that send them right, and one for sets. A step down a tree is then one
comparison of integers, with no branch to mispredict.
"""

cimport cython
from cpython.buffer cimport PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport NAN
from libc.stdint cimport UINT32_MAX, UINT64_MAX, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, malloc

from bonsai._core.arguments cimport expect
from bonsai._core.formulas cimport bits_of, from_bits
from bonsai._core.matrix cimport FLOAT32, FLOAT64, Matrix, Table, hide_missing, read_column
from bonsai._core.predict cimport Predictor, Step, Tree

from numpy import dtype, empty, ndarray

cdef object ARRAY = ndarray, EMPTY = empty, SINGLE = dtype("f4"), DOUBLE = dtype("f8")

MOST_ROWS = FEW

cdef enum:
    FEW = 16  # rows
    LEAST_RELEASING = 256  # walks of a tree, to be worth letting other threads run
    LANES = 8
    SURE_LEVELS = 6  # are walked before asking whether every lane is at a leaf
    WORD_BITS = 32

cdef enum:
    MISSING_LEFT, MISSING_RIGHT, IN_SET, KEYS_PER_COLUMN


cdef struct Node:
    # A row goes to node `left`, or to the next if its key is above the node's. A leaf leads to
    # itself, since it reads the row's key 0, which is 0. Its own key holds the bits of its value.
    uint64_t key
    uint32_t left, slot


cdef struct Set:
    # Has a bit for each key that goes right. Keys are clamped to `last`.
    uint32_t first_word, last


cdef struct Group:
    # Up to LANES consecutive trees. The dense ones are walked together.
    uint32_t[LANES] starts  # their roots; node 0 for the other lanes
    uint32_t[LANES] roots
    int depth
    bint has_sets, has_oblivious


cdef struct Layout:
    # Node 0 is a leaf, and word 0 is the empty set.
    Node* nodes
    Set* sets  # one for each node
    Group* groups
    uint32_t* words


cdef inline uint64_t ordered_key(double value) noexcept nogil:
    """Return a key that orders as numbers do. Both zeros get the same, and NaN gets 0."""
    cdef uint64_t bits = <uint64_t>bits_of(value + 0.0)
    return (bits ^ (-(bits >> 63) | <uint64_t>1 << 63)) & -<uint64_t>(value == value)


cdef inline void write_keys(double value, uint64_t* keys) noexcept nogil:
    keys[MISSING_LEFT] = ordered_key(value)
    keys[MISSING_RIGHT] = keys[MISSING_LEFT] | -<uint64_t>(value != value)
    cdef double code = value if (value >= 0) & (value < UINT32_MAX) else UINT32_MAX
    keys[IN_SET] = (WORD_BITS + <uint64_t><uint32_t>code) & -<uint64_t>(value == value)


cdef inline size_t goes_right(
    Layout layout, size_t node, const uint64_t* keys, bint has_sets
) noexcept nogil:
    cdef uint64_t key = keys[layout.nodes[node].slot]
    cdef size_t right = key > layout.nodes[node].key
    if has_sets:
        key = min(key, <uint64_t>layout.sets[node].last)
        right |= layout.words[layout.sets[node].first_word + key // WORD_BITS] >> key % WORD_BITS
    return right & 1


cdef inline size_t step_down(
    Layout layout, size_t* nodes, const uint64_t* keys, bint has_sets
) noexcept nogil:
    """Take LANES trees one level down, so that their loads overlap. Return the nodes' sum."""
    cdef size_t lane, node, total = 0
    for lane in range(LANES):
        node = nodes[lane]
        nodes[lane] = layout.nodes[node].left + goes_right(layout, node, keys, has_sets)
        total += nodes[lane]
    return total


cdef inline void walk_group(
    Layout layout, const Group* group, const uint64_t* keys, double* values, bint has_sets
) noexcept nogil:
    """Write the leaf value of each dense tree."""
    cdef size_t[LANES] nodes
    cdef size_t lane, total = 0, before
    for lane in range(LANES):
        nodes[lane] = group.starts[lane]
    for _ in range(min(group.depth, <int>SURE_LEVELS)):
        step_down(layout, nodes, keys, has_sets)
    for _ in range(SURE_LEVELS, group.depth):
        before, total = total, step_down(layout, nodes, keys, has_sets)
        if total == before:
            break
    for lane in range(LANES):
        values[lane] = from_bits(layout.nodes[nodes[lane]].key)


cdef inline size_t oblivious_leaf(
    Layout layout, size_t root, int depth, const uint64_t* keys, bint has_sets
) noexcept nogil:
    cdef size_t node, leaf = 0
    for node in range(root, root + depth):
        leaf += leaf + goes_right(layout, node, keys, has_sets)
    return leaf


cdef inline bint read_number(object given, double* value) except -1:
    """Return whether a Python value is a plain number or None."""
    if type(given) is float:
        value[0] = given
    elif given is None:
        value[0] = NAN
    elif type(given) is bool or (type(given) is int and given.bit_length() <= 64):
        value[0] = given
    else:
        return False
    return True


@cython.final
cdef class RowScorer:
    """A model's raw scores for a handful of rows. Threads can share it.

    `takes_arrays` says that a bare array needs no check but its shape and type: the model has
    neither column names nor categories.
    """

    cdef Predictor predictor
    cdef const double[::1] base_scores
    cdef Py_ssize_t n_features
    cdef Table template
    cdef bint takes_arrays
    cdef Layout layout  # made on first use, by one thread, and never changed

    def __init__(
        self, Predictor predictor not None, base_scores, n_features, missing, bint takes_arrays
    ):
        self.predictor, self.base_scores, self.takes_arrays = predictor, base_scores, takes_arrays
        expect(self.base_scores.shape[0] == predictor.n_outputs, "a score for each output")
        self.n_features = n_features
        self.template = Table(empty((1, n_features)), None, missing)

    def __dealloc__(self):
        free(self.layout.nodes)

    cdef bint has_layout(self) except -1:
        with cython.critical_section(self):
            return self.layout.nodes != NULL or self.lay_out()

    cdef bint lay_out(self) except -1:
        """Return False if the forest is too large for 32-bit indices."""
        cdef const Tree* trees = self.predictor.trees
        cdef size_t t, i, root, n_nodes = 1, n_words = self.predictor.set_words.shape[0]
        cdef size_t n_trees = self.predictor.n_trees, n_groups = n_trees // LANES + 1
        for t in range(n_trees):
            n_nodes += trees[t].n_steps
            n_words += 2 * trees[t].n_steps * trees[t].has_sets
        if max(KEYS_PER_COLUMN * n_nodes, WORD_BITS * n_words) > UINT32_MAX:
            return False
        cdef Layout layout
        cdef Group* group
        cdef size_t size = n_nodes * (sizeof(Node) + sizeof(Set)) + n_groups * sizeof(Group)
        layout.nodes = <Node*>calloc(size + n_words * sizeof(uint32_t), 1)
        if layout.nodes == NULL:
            raise MemoryError
        layout.sets = <Set*>(layout.nodes + n_nodes)
        layout.groups = <Group*>(layout.sets + n_nodes)
        layout.words = <uint32_t*>(layout.groups + n_groups)
        n_nodes = n_words = 1
        for t in range(n_trees):
            group, root = &layout.groups[t // LANES], n_nodes
            group.roots[t % LANES] = root
            if trees[t].oblivious:
                group.has_oblivious = True
            else:
                group.starts[t % LANES], group.depth = root, max(group.depth, trees[t].depth)
                group.has_sets |= trees[t].has_sets
            for i in range(<size_t>trees[t].n_steps):
                layout.nodes[n_nodes] = self.node_of(&trees[t], &trees[t].steps[i], root)
                if trees[t].steps[i].set_size:
                    layout.sets[n_nodes] = Set(
                        n_words, self.write_set(&trees[t].steps[i], layout.words + n_words)
                    )
                    n_words += trees[t].steps[i].set_size + 2
                n_nodes += 1
        self.layout = layout
        return True

    cdef Node node_of(self, const Tree* tree, const Step* step, uint32_t root) noexcept:
        cdef uint32_t left = root + step.left, slot = 1 + KEYS_PER_COLUMN * step.column
        if step.leaf >= 0:
            return Node(bits_of(self.predictor.values[tree.first_leaf + step.leaf]), left, 0)
        if step.set_size:
            return Node(UINT64_MAX, left, slot + IN_SET)
        slot += MISSING_LEFT if step.missing_left else MISSING_RIGHT
        return Node(ordered_key(step.threshold), left, slot)

    cdef uint32_t write_set(self, const Step* step, uint32_t* words) noexcept:
        """Write a word for missing values, the codes' words and one for all other values.

        Return the key of those.
        """
        cdef Py_ssize_t i
        words[0] = not step.missing_left
        for i in range(step.set_size):
            words[1 + i] = ~self.predictor.set_words[step.set_start + i]
        words[1 + step.set_size] = 1
        return WORD_BITS * (1 + <uint32_t>step.set_size)

    def score_array(self, X):
        """Return `score_table` of X, or None if X is anything but a few rows of plain floats."""
        cdef Py_buffer view
        cdef Matrix matrix
        if not self.takes_arrays or type(X) is not ARRAY:
            return None
        if (kind := X.dtype) is not SINGLE and kind is not DOUBLE and kind not in (SINGLE, DOUBLE):
            return None
        PyObject_GetBuffer(X, &view, PyBUF_STRIDES)
        try:
            if view.ndim != 2 or view.shape[1] != self.n_features or view.shape[0] == 0:
                return None
            if (<size_t>view.buf | view.strides[0] | view.strides[1]) % view.itemsize:
                return None
            matrix = self.template.matrix
            matrix.data, matrix.n_rows = <const char*>view.buf, view.shape[0]
            matrix.row_stride, matrix.feature_stride = view.strides[0], view.strides[1]
            matrix.storage = FLOAT32 if view.itemsize == 4 else FLOAT64
            return self.score(&matrix)
        finally:
            PyBuffer_Release(&view)

    def score_lists(self, list rows not None, const uint8_t[::1] is_raw not None):
        """Score rows that are lists of features; None if a value is no plain number or None.

        `is_raw` flags the features in which the model's `missing` number means missing.
        """
        cdef Py_ssize_t feature, i, n = len(rows), width = self.n_features
        cdef Matrix matrix = self.template.matrix
        cdef list row
        expect(is_raw.shape[0] == width, "a flag for each feature")
        cdef double* values = <double*>malloc((n * width + 1) * sizeof(double))
        if values == NULL:
            raise MemoryError
        try:
            for i in range(n):
                row = rows[i]
                expect(len(row) == width, "a value for each feature")
                for feature in range(width):
                    if not read_number(row[feature], values + i * width + feature):
                        return None
                    hide_missing(&matrix, is_raw[feature] != 0, values + i * width + feature)
            matrix.data, matrix.n_rows, matrix.missing = <const char*>values, n, NAN
            matrix.row_stride, matrix.feature_stride = width * sizeof(double), sizeof(double)
            return self.score(&matrix)
        finally:
            free(values)

    def score_table(self, Table table not None):
        """Return scores of shape (n_rows, n_outputs), or None if there are too many rows."""
        return self.score(&table.matrix)

    cdef object score(self, const Matrix* matrix):
        cdef Py_ssize_t n_columns = self.predictor.features.shape[0]
        cdef Py_buffer view
        if matrix.n_rows > FEW or not self.has_layout():
            return None
        self.predictor.check_job(matrix, 0, self.predictor.n_trees, 1)
        scores = EMPTY((matrix.n_rows, self.predictor.n_outputs))
        PyObject_GetBuffer(scores, &view, PyBUF_WRITABLE)
        cdef double* sums = <double*>view.buf
        PyBuffer_Release(&view)
        cdef uint64_t* keys = <uint64_t*>malloc((1 + KEYS_PER_COLUMN * n_columns) * 8)
        if keys == NULL:
            raise MemoryError
        keys[0] = 0
        if matrix.n_rows * self.predictor.n_trees < LEAST_RELEASING:
            self.score_rows(matrix, keys, sums)
        else:
            with nogil:
                self.score_rows(matrix, keys, sums)
        free(keys)
        return scores

    cdef void score_rows(self, const Matrix* matrix, uint64_t* keys, double* sums) noexcept nogil:
        cdef Py_ssize_t i, column
        cdef double value
        for i in range(matrix.n_rows):
            for column in range(self.predictor.features.shape[0]):
                read_column(matrix, self.predictor.features[column], i, 1, &value)
                write_keys(value, keys + 1 + KEYS_PER_COLUMN * column)
            self.score_row(keys, sums + i * self.predictor.n_outputs)

    cdef void score_row(self, const uint64_t* keys, double* scores) noexcept nogil:
        cdef Layout layout = self.layout
        cdef const Group* group = layout.groups
        cdef const Tree* tree
        cdef double[LANES] values
        cdef Py_ssize_t first, lane, n, leaf, output = 0, n_outputs = self.predictor.n_outputs
        cdef double only = self.base_scores[0]
        for lane in range(n_outputs):
            scores[lane] = self.base_scores[lane]
        for first from 0 <= first < self.predictor.n_trees by LANES:
            n = min(<Py_ssize_t>LANES, self.predictor.n_trees - first)
            if group.has_sets:
                walk_group(layout, group, keys, values, True)
            else:
                walk_group(layout, group, keys, values, False)
            for lane in range(n if group.has_oblivious else 0):
                tree = &self.predictor.trees[first + lane]
                if tree.oblivious:
                    if tree.has_sets:
                        leaf = oblivious_leaf(layout, group.roots[lane], tree.depth, keys, True)
                    else:
                        leaf = oblivious_leaf(layout, group.roots[lane], tree.depth, keys, False)
                    values[lane] = self.predictor.values[tree.first_leaf + leaf]
            if n_outputs == 1:
                for lane in range(n):
                    only += values[lane]
                scores[0] = only
            else:
                for lane in range(n):
                    scores[output] += values[lane]
                    output = 0 if output + 1 == n_outputs else output + 1
            group += 1
