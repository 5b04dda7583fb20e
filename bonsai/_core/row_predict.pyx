"""Scoring a few rows with little overhead, several trees at a time."""

from cpython.buffer cimport PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int32_t, uint32_t
from libc.stdlib cimport free, malloc

from bonsai._core.arguments cimport expect
from bonsai._core.formulas cimport value_goes_left
from bonsai._core.matrix cimport FLOAT32, FLOAT64, Matrix, Table, read_column
from bonsai._core.predict cimport Predictor, Step, Tree, goes_left

from numpy import dtype, empty, ndarray

cdef frozenset PLAIN_TYPES = frozenset([dtype("f4"), dtype("f8")])

cdef enum:
    LANES = 8
    MOST_ROWS = 8


cdef inline int32_t find_leaf(
    const Tree* tree, const uint32_t* sets, const double* row
) noexcept nogil:
    cdef const Step* step = tree.steps
    cdef int32_t level, leaf = 0
    if tree.oblivious:
        for level in range(tree.depth):
            leaf += leaf + 1 - goes_left(&step[level], sets, row[step[level].column])
        return leaf
    while step.leaf < 0:
        step = tree.steps + step.left + 1 - goes_left(step, sets, row[step.column])
    return step.leaf


cdef inline bint find_leaves_in_step(
    const Tree* trees, const double* row, int32_t* leaves
) noexcept nogil:
    """Walk LANES trees together, so that their loads overlap, if they have only thresholds."""
    cdef const Step* steps[LANES]
    cdef const Step* step
    cdef int lane, unfinished = -1
    for lane in range(LANES):
        if trees[lane].oblivious or trees[lane].has_sets:
            return False
        steps[lane] = trees[lane].steps
    while unfinished < 0:
        unfinished = 0
        for lane in range(LANES):
            step = steps[lane]
            steps[lane] = trees[lane].steps + step.left + 1 - value_goes_left(
                row[step.column], step.threshold, step.missing_left
            )
            unfinished |= steps[lane].leaf
    for lane in range(LANES):
        leaves[lane] = steps[lane].leaf
    return True


cdef class RowScorer:
    """A model's raw scores for a handful of rows. It is never changed, so threads can share it.

    `takes_arrays` says that a bare array needs no check but its shape and type: the model has
    neither column names nor categories.
    """

    cdef Predictor predictor
    cdef const double[::1] base_scores
    cdef Py_ssize_t n_features
    cdef Table template
    cdef bint takes_arrays

    def __init__(
        self, Predictor predictor not None, base_scores, n_features, missing, bint takes_arrays
    ):
        self.predictor, self.base_scores, self.takes_arrays = predictor, base_scores, takes_arrays
        expect(self.base_scores.shape[0] == predictor.n_outputs, "a score for each output")
        self.n_features = n_features
        self.template = Table(empty((1, n_features)), None, missing)

    def score_array(self, X):
        """Return `score_table` of X, or None if X is anything but a few rows of plain floats."""
        cdef Py_buffer view
        cdef Matrix matrix
        if not self.takes_arrays or type(X) is not ndarray or X.dtype not in PLAIN_TYPES:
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

    def score_table(self, Table table not None):
        """Return scores of shape (n_rows, n_outputs), or None if there are too many rows."""
        return self.score(&table.matrix)

    cdef object score(self, const Matrix* matrix):
        cdef Py_ssize_t i, column, n_columns = self.predictor.features.shape[0]
        cdef Py_buffer view
        if matrix.n_rows > MOST_ROWS:
            return None
        self.predictor.check_job(matrix, 0, self.predictor.n_trees, 1)
        scores = empty((matrix.n_rows, self.predictor.n_outputs))
        PyObject_GetBuffer(scores, &view, PyBUF_WRITABLE)
        cdef double* sums = <double*>view.buf
        PyBuffer_Release(&view)
        cdef double* row = <double*>malloc((n_columns + 1) * sizeof(double))
        if row == NULL:
            raise MemoryError
        row[0] = 0  # which leaves read
        with nogil:
            for i in range(matrix.n_rows):
                for column in range(n_columns):
                    read_column(matrix, self.predictor.features[column], i, 1, row + column)
                self.score_row(row, sums + i * self.predictor.n_outputs)
        free(row)
        return scores

    cdef void score_row(self, const double* row, double* scores) noexcept nogil:
        cdef const Tree* trees = self.predictor.trees
        cdef const double* values = &self.predictor.values[0]
        cdef const uint32_t* sets = &self.predictor.set_words[0]
        cdef int32_t[LANES] leaves
        cdef Py_ssize_t first, lane, n, output = 0
        for lane in range(self.predictor.n_outputs):
            scores[lane] = self.base_scores[lane]
        for first from 0 <= first < self.predictor.n_trees by LANES:
            n = min(<Py_ssize_t>LANES, self.predictor.n_trees - first)
            if n < LANES or not find_leaves_in_step(trees + first, row, leaves):
                for lane in range(n):
                    leaves[lane] = find_leaf(trees + first + lane, sets, row)
            for lane in range(n):
                scores[output] += values[trees[first + lane].first_leaf + leaves[lane]]
                output = 0 if output + 1 == self.predictor.n_outputs else output + 1
