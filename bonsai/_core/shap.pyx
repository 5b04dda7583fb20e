"""Exact SHAP values of a forest, weighted by the cover of its nodes.

Along the path to a leaf of value v, let z_j be the share of the cover that passes feature j's
splits, and o_j be 1 if the row passes them and 0 if not. Shapley's weights are Beta integrals, so
the leaf gives feature i

    v (o_i - z_i) * integral over t in [0, 1] of the product over j != i of f_j,
    with f_j = z_j (1 - t) + o_j t.

The integrand is a polynomial, which Gauss-Legendre quadrature integrates exactly. One walk of the
tree carries the product of all f_j down and its value-weighted sum back up. Each edge credits its
feature with that sum times (o - z) / f, less what the feature's last edge above will credit.
"""

from cython.parallel cimport prange, threadid
from libc.stdint cimport int32_t, int64_t, uint32_t

from bonsai._core.matrix cimport Matrix, Table
from bonsai._core.predict cimport BLOCK_ROWS, Predictor, Step, Tree, goes_left

import numpy as np


cdef struct Frame:
    # A node on the current path, and the edge into it.
    int32_t node, next_side, column
    int32_t earlier  # the depth of the last frame on the same feature, or 0
    double share, z
    double[BLOCK_ROWS] o


cdef struct Walk:
    const Tree* tree
    const uint32_t* sets
    const double* values
    const double* covers  # by node
    const double* points  # the quadrature's points, then its weights
    Py_ssize_t n_points
    const double* block
    Py_ssize_t n
    Frame* frames
    double* products  # (depth + 1, 2, n_points, BLOCK_ROWS): going down, then coming up
    double* credits  # laid out like the block


cdef inline const Step* split_at(const Tree* tree, int node, int depth) noexcept nogil:
    """Return a node's split, or NULL for a leaf."""
    if tree.oblivious:
        return &tree.steps[depth] if depth < tree.depth else NULL
    return &tree.steps[node] if tree.steps[node].leaf < 0 else NULL


cdef inline int left_child(const Tree* tree, int node) noexcept nogil:
    return 2 * node + 1 if tree.oblivious else tree.steps[node].left


cdef inline int leaf_at(const Tree* tree, int node) noexcept nogil:
    """Return a node's leaf index, which is negative for a split."""
    return node + 1 - (1 << tree.depth) if tree.oblivious else tree.steps[node].leaf


cdef inline int node_count(const Tree* tree) noexcept nogil:
    return (2 << tree.depth) - 1 if tree.oblivious else tree.n_steps


cdef inline double* products_at(const Walk* walk, Py_ssize_t depth, bint up) noexcept nogil:
    return walk.products + (2 * depth + up) * walk.n_points * BLOCK_ROWS


cdef void descend(const Walk* walk, int depth, const Step* step, int side) noexcept nogil:
    """Make the frame at `depth`, a child of the one above, and its products."""
    cdef Frame* frame = &walk.frames[depth]
    cdef int parent = walk.frames[depth - 1].node
    cdef Py_ssize_t i, q, n = walk.n
    frame.node, frame.next_side = left_child(walk.tree, parent) + side, 0
    frame.column, frame.earlier = step.column, depth - 1
    while frame.earlier and walk.frames[frame.earlier].column != step.column:
        frame.earlier -= 1
    cdef const Frame* earlier = &walk.frames[frame.earlier]
    frame.share = walk.covers[frame.node] / walk.covers[parent] if walk.covers[parent] > 0 else 0
    frame.z = earlier.z * frame.share

    cdef Step split = step[0]
    cdef const double* values = walk.block + split.column * n
    for i in range(n):
        frame.o[i] = earlier.o[i] if goes_left(&split, walk.sets, values[i]) != side else 0

    cdef const double* above = products_at(walk, depth - 1, False)
    cdef double* own = products_at(walk, depth, False)
    cdef double* sums = products_at(walk, depth, True)
    cdef double t, before, passes, fails, failed = frame.share
    for q in range(walk.n_points):
        t = walk.points[q]
        before = earlier.z * (1 - t) + t
        passes, fails = (frame.z * (1 - t) + t) / before, frame.z * (1 - t) / before
        for i in range(n):
            own[i] = above[i] * (
                passes if frame.o[i] != 0 else (fails if earlier.o[i] != 0 else failed)
            )
            sums[i] = 0
        above, own, sums = above + BLOCK_ROWS, own + BLOCK_ROWS, sums + BLOCK_ROWS


cdef void ascend(const Walk* walk, int depth) noexcept nogil:
    """Credit the edge into the frame at `depth`, and add its sums to its parent's."""
    cdef const Frame* frame = &walk.frames[depth]
    cdef const Frame* earlier = &walk.frames[frame.earlier]
    cdef int leaf = leaf_at(walk.tree, frame.node)
    cdef double value = walk.values[leaf] if leaf >= 0 else 1
    cdef const double* sums = products_at(walk, depth, leaf < 0)
    cdef double* above = products_at(walk, depth - 1, True)
    cdef double* credits = walk.credits + frame.column * walk.n
    cdef double t, weight, before, passes, fails
    cdef Py_ssize_t i, q, n = walk.n
    for q in range(walk.n_points):
        t, weight = walk.points[q], value * walk.points[walk.n_points + q]
        before = (1 - earlier.z) / (earlier.z * (1 - t) + t)
        passes = weight * ((1 - frame.z) / (frame.z * (1 - t) + t) - before)
        fails = weight * (-1 / (1 - t) - before)
        for i in range(n):
            credits[i] += sums[i] * (passes if frame.o[i] != 0 else fails * earlier.o[i])
            above[i] += value * sums[i]
        sums, above = sums + BLOCK_ROWS, above + BLOCK_ROWS


cdef void explain_block(const Walk* walk) noexcept nogil:
    cdef int depth = 0
    cdef Py_ssize_t i
    cdef Frame* frame = walk.frames
    cdef const Step* step
    frame.node, frame.next_side, frame.z = 0, 0, 1
    for i in range(walk.n):
        frame.o[i] = 1
    for i in range(walk.n_points * BLOCK_ROWS):
        products_at(walk, 0, False)[i] = 1
        products_at(walk, 0, True)[i] = 0
    while True:
        frame = &walk.frames[depth]
        step = split_at(walk.tree, frame.node, depth)
        if step != NULL and frame.next_side < 2:
            depth += 1
            descend(walk, depth, step, frame.next_side)
            frame.next_side += 1
        elif depth:
            ascend(walk, depth)
            depth -= 1
        else:
            return


cdef class Explainer:
    """A forest with what SHAP needs beside it. It is never changed, so threads can share it.

    Attributes
    ----------
    expected : array of shape (n_outputs,)
        The cover-weighted mean of the trees, summed by output.
    """

    cdef Predictor predictor
    cdef readonly object expected
    cdef double[::1] covers, points
    cdef int64_t[::1] first_node, first_point, n_points

    def __init__(self, Predictor predictor not None, const double[::1] leaf_covers):
        self.predictor = predictor
        counts = [node_count(&predictor.trees[t]) for t in range(predictor.n_trees)]
        self.first_node = np.cumsum([0, *counts], dtype=np.int64)
        self.covers = np.empty(sum(counts))
        self.expected = np.zeros(predictor.n_outputs)
        for t in range(predictor.n_trees):
            self.expected[t % predictor.n_outputs] += self.weigh_nodes(t, leaf_covers)

        # A path has no more features than its length, and n points integrate degree 2n - 1.
        self.n_points = np.minimum(predictor.depths, len(predictor.used_features)) // 2 + 1
        sizes, which = np.unique(self.n_points, return_inverse=True)
        rules = [np.polynomial.legendre.leggauss(size) for size in sizes]
        self.points = np.concatenate([[], *(np.append(x + 1, w) / 2 for x, w in rules)])
        self.first_point = (2 * (np.cumsum(sizes) - sizes))[which]

    cdef double weigh_nodes(self, Py_ssize_t t, const double[::1] leaf_covers) noexcept:
        """Sum the covers up a tree, and return its mean value."""
        cdef const Tree* tree = &self.predictor.trees[t]
        cdef double* covers = &self.covers[self.first_node[t]]
        cdef const double* values = &self.predictor.values[tree.first_leaf]
        cdef int node, leaf
        cdef double mean = 0
        for node in range(node_count(tree) - 1, -1, -1):
            leaf = leaf_at(tree, node)
            if leaf >= 0:
                covers[node] = leaf_covers[tree.first_leaf + leaf]
            else:
                covers[node] = covers[left_child(tree, node)] + covers[left_child(tree, node) + 1]
        if tree.depth == 0:
            return values[0]
        for node in range(node_count(tree)):
            leaf = leaf_at(tree, node)
            if leaf >= 0 and covers[node] > 0:
                mean += covers[node] / covers[0] * values[leaf]
        return mean

    cdef void explain_rows(
        self,
        const Matrix* matrix,
        const int32_t[::1] columns,
        Py_ssize_t start,
        Frame* frames,
        double* products,
        double* block,
        double[:, :, ::1] result,
    ) noexcept nogil:
        cdef Py_ssize_t n = min(<Py_ssize_t>BLOCK_ROWS, matrix.n_rows - start), output, t, i, column
        cdef Walk walk
        walk.sets, walk.block, walk.n = &self.predictor.set_words[0], block, n
        walk.frames, walk.products, walk.credits = frames, products, block + columns.shape[0] * n
        self.predictor.read_block(matrix, columns, start, n, block)
        for output in range(self.predictor.n_outputs):
            for i in range(columns.shape[0] * n):
                walk.credits[i] = 0
            t = output
            while t < self.predictor.n_trees:
                walk.tree = &self.predictor.trees[t]
                walk.values = &self.predictor.values[walk.tree.first_leaf]
                walk.covers = &self.covers[self.first_node[t]]
                walk.points, walk.n_points = &self.points[self.first_point[t]], self.n_points[t]
                explain_block(&walk)
                t += self.predictor.n_outputs
            for i in range(n):
                for column in range(columns.shape[0]):
                    result[start + i, output, self.predictor.features[column]] = walk.credits[
                        column * n + i
                    ]

    def explain(self, Table table not None, double[:, :, ::1] result, int n_threads):
        """Write the used features' values to `result`, of shape (n_rows, n_outputs, any)."""
        cdef const int32_t[::1] columns = self.predictor.columns_of(0, self.predictor.n_trees)
        cdef Py_ssize_t start, n_frames = self.predictor.depths.max(initial=0) + 1
        cdef Py_ssize_t n_products = 2 * n_frames * np.max(self.n_points, initial=1) * BLOCK_ROWS
        cdef double[:, ::1] frames = np.empty((n_threads, n_frames * sizeof(Frame) // 8))
        cdef double[:, ::1] products = np.empty((n_threads, n_products))
        cdef double[:, ::1] blocks = np.empty((n_threads, 2 * columns.shape[0] * BLOCK_ROWS + 8))
        for start in prange(
            0, table.matrix.n_rows, BLOCK_ROWS, nogil=True, num_threads=n_threads, schedule="guided"
        ):
            self.explain_rows(
                &table.matrix,
                columns,
                start,
                <Frame*>&frames[threadid(), 0],
                &products[threadid(), 0],
                &blocks[threadid(), 0],
                result,
            )
