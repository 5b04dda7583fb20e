"""Exact SHAP values of a forest, weighted by the cover of its nodes.

Along the path to a leaf of value v, let z_j be the share of the cover that passes feature j's
splits, and o_j be 1 if the row passes them and 0 if not. Shapley's weights are Beta integrals, so
the leaf gives feature i

    v (o_i - z_i) * integral over t in [0, 1] of the product over j != i of f_j,
    with f_j = z_j (1 - t) + o_j t.

The integrand is a polynomial, which Gauss-Legendre quadrature integrates exactly. One walk of the
tree carries the product of all f_j down and its value-weighted sum back up. Each edge credits its
feature with that sum times (o - z) / f, less what the feature's last edge above will credit.

In an oblivious tree a row's leaf tells which splits it passes, so many rows are served from a table
that one row a leaf has filled.
"""

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.stdint cimport int32_t, int64_t, uint32_t

from bonsai._core.arguments cimport expect
from bonsai._core.matrix cimport Matrix, Table
from bonsai._core.predict cimport BLOCK_ROWS, Predictor, Step, Tree, goes_left, stretch_rows

import numpy as np


ctypedef const int64_t* Mask

cdef extern from "shap_edges.h" nogil:
    ctypedef struct Outcomes:
        double passes, fails, failed

    double cover_share(double own, double parent)
    Outcomes edge_factors(double earlier, double share, double t)
    Outcomes edge_shares(double earlier, double share, double t, double weight)
    void fold_leaf(double value, Outcomes* factors, Outcomes* shares)
    void pass_threshold(const double*, double, int, int, Mask, int64_t*, int64_t)
    void multiply_down(Outcomes, Mask, Mask, const double*, double*, double*, int64_t)
    void credit_up(Outcomes, Mask, Mask, const double*, double*, double*, int64_t)
    void credit_leaf(Outcomes, Outcomes, Mask, Mask, const double*, double*, double*, int64_t)


cdef enum:
    MOST_TABLE_LEVELS = 10


cdef struct Frame:
    # A node on the current path, and the edge into it.
    int32_t node, next_side, column
    int32_t earlier  # the depth of the last frame on the same feature, or 0
    double share, z
    int64_t[BLOCK_ROWS] o  # all ones for 1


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
    double* credits  # laid out like the block; for an oblivious tree, by level
    const int32_t* leaves  # which the rows reach, if the tree is oblivious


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
    frame.share = cover_share(walk.covers[frame.node], walk.covers[parent])
    frame.z = earlier.z * frame.share

    cdef const double* values = walk.block + step.column * n
    if walk.tree.oblivious:
        for i in range(n):
            frame.o[i] = earlier.o[i] & -((walk.leaves[i] >> (walk.tree.depth - depth) & 1) == side)
    elif step.set_size:
        for i in range(n):
            frame.o[i] = earlier.o[i] & -(goes_left(step, walk.sets, values[i]) != side)
    else:
        pass_threshold(values, step.threshold, step.missing_left, side, earlier.o, frame.o, n)

    if leaf_at(walk.tree, frame.node) < 0:
        for q in range(walk.n_points):
            multiply_down(
                edge_factors(earlier.z, frame.share, walk.points[q]),
                frame.o,
                earlier.o,
                products_at(walk, depth - 1, False) + q * BLOCK_ROWS,
                products_at(walk, depth, False) + q * BLOCK_ROWS,
                products_at(walk, depth, True) + q * BLOCK_ROWS,
                n,
            )


cdef void ascend(const Walk* walk, int depth) noexcept nogil:
    """Credit the edge into the frame at `depth`, and add its sums to its parent's."""
    cdef const Frame* frame = &walk.frames[depth]
    cdef const Frame* earlier = &walk.frames[frame.earlier]
    cdef int leaf = leaf_at(walk.tree, frame.node)
    cdef Py_ssize_t q, n = walk.n
    cdef double* credits = walk.credits + (depth - 1 if walk.tree.oblivious else frame.column) * n
    cdef const double* own
    cdef double* above
    cdef double t
    cdef Outcomes shares, factors
    for q in range(walk.n_points):
        t, above = walk.points[q], products_at(walk, depth - 1, True) + q * BLOCK_ROWS
        shares = edge_shares(earlier.z, frame.share, t, walk.points[walk.n_points + q])
        if leaf < 0:
            own = products_at(walk, depth, True) + q * BLOCK_ROWS
            credit_up(shares, frame.o, earlier.o, own, above, credits, n)
            continue
        factors = edge_factors(earlier.z, frame.share, t)
        fold_leaf(walk.values[leaf], &factors, &shares)
        own = products_at(walk, depth - 1, False) + q * BLOCK_ROWS
        credit_leaf(factors, shares, frame.o, earlier.o, own, above, credits, n)


cdef void explain_block(const Walk* walk) noexcept nogil:
    cdef int depth = 0
    cdef Py_ssize_t i
    cdef Frame* frame = walk.frames
    cdef const Step* step
    frame.node, frame.next_side, frame.z = 0, 0, 1
    for i in range(walk.n):
        frame.o[i] = -1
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


cdef void credit_levels(Walk walk, const int32_t* leaves) noexcept nogil:
    """Write what each level of an oblivious tree credits to rows that reach `leaves`."""
    cdef Py_ssize_t i
    walk.leaves = leaves
    for i in range(walk.tree.depth * walk.n):
        walk.credits[i] = 0
    explain_block(&walk)


cdef inline Py_ssize_t table_size(const Tree* tree, Py_ssize_t n_rows) noexcept nogil:
    if tree.oblivious and tree.depth <= MOST_TABLE_LEVELS and n_rows > 1 << tree.depth:
        return tree.depth << tree.depth
    return 0


cdef class Explainer:
    """A forest with what SHAP needs beside it. It is never changed, so threads can share it.

    Attributes
    ----------
    expected : array of shape (n_outputs,)
        The cover-weighted mean of the trees, summed by output.
    covers, first_node : arrays
        The cover of every node, an oblivious tree's as if dense, and where each tree's start.
    points, first_point, n_points : arrays
        For each tree, the points of its quadrature and then their weights.
    """

    cdef Predictor predictor
    cdef readonly object expected
    cdef readonly double[::1] covers, points
    cdef readonly int64_t[::1] first_node, first_point, n_points

    def __init__(self, Predictor predictor not None, const double[::1] leaf_covers):
        expect(
            predictor.n_trees == 0 or leaf_covers.shape[0] == predictor.values.shape[0],
            "a cover for each leaf",
        )
        self.predictor = predictor
        counts = [node_count(&predictor.trees[t]) for t in range(predictor.n_trees)]
        self.first_node = np.cumsum([0, *counts], dtype=np.int64)
        self.covers = np.empty(sum(counts))
        self.expected = np.zeros(predictor.n_outputs)
        for t in range(predictor.n_trees):
            self.expected[t % predictor.n_outputs] += self.weigh_nodes(t, leaf_covers)

        # A path of d features has degree d - 1, and n points integrate degree 2n - 1.
        self.n_points = (np.clip(predictor.depths, 1, len(predictor.used_features) or 1) + 1) // 2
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

    cdef void choose_tree(self, Walk* walk, Py_ssize_t t) noexcept nogil:
        walk.tree = &self.predictor.trees[t]
        walk.values = &self.predictor.values[walk.tree.first_leaf]
        walk.covers = &self.covers[self.first_node[t]]
        walk.points, walk.n_points = &self.points[self.first_point[t]], self.n_points[t]

    cdef void tabulate(self, Walk walk, Py_ssize_t t, double* table) noexcept nogil:
        """Write what each level of an oblivious tree credits to a row in each leaf."""
        cdef int32_t[BLOCK_ROWS] leaves
        cdef Py_ssize_t first, i, level, n_leaves = 1 << self.predictor.trees[t].depth
        self.choose_tree(&walk, t)
        for first from 0 <= first < n_leaves by BLOCK_ROWS:
            walk.n = min(<Py_ssize_t>BLOCK_ROWS, n_leaves)
            for i in range(walk.n):
                leaves[i] = first + i
            credit_levels(walk, leaves)
            for level in range(walk.tree.depth):
                for i in range(walk.n):
                    table[level * n_leaves + first + i] = walk.credits[level * walk.n + i]

    cdef void add_oblivious(self, Walk walk, const double* table, double* credits) noexcept nogil:
        """Add the same numbers in the same order, with or without a table."""
        cdef int32_t[BLOCK_ROWS] leaves
        cdef Py_ssize_t level, i
        cdef double* own
        self.predictor.find_leaves(walk.tree, walk.block, walk.n, leaves)
        if table == NULL:
            credit_levels(walk, leaves)
        for level in range(walk.tree.depth):
            own = credits + walk.tree.steps[level].column * walk.n
            for i in range(walk.n):
                if table == NULL:
                    own[i] += walk.credits[level * walk.n + i]
                else:
                    own[i] += table[(level << walk.tree.depth) + leaves[i]]

    cdef void explain_rows(
        self,
        Walk walk,
        const Matrix* matrix,
        const int32_t[::1] columns,
        const int32_t[::1] targets,
        const double* tables,
        const int64_t* first_entry,
        Py_ssize_t start,
        double[:, :, ::1] result,
    ) noexcept nogil:
        cdef Py_ssize_t n = min(<Py_ssize_t>BLOCK_ROWS, matrix.n_rows - start), output, t, i, column
        cdef double* by_level = walk.credits
        cdef double* credits = <double*>walk.block + columns.shape[0] * n
        cdef const double* own
        walk.n = n
        self.predictor.read_block(matrix, columns, start, n, <double*>walk.block)
        for output in range(self.predictor.n_outputs):
            for i in range(columns.shape[0] * n):
                credits[i] = 0
            t = output
            while t < self.predictor.n_trees:
                self.choose_tree(&walk, t)
                walk.credits = by_level if walk.tree.oblivious else credits
                if walk.tree.oblivious:
                    own = tables + first_entry[t] if first_entry[t] < first_entry[t + 1] else NULL
                    self.add_oblivious(walk, own, credits)
                else:
                    explain_block(&walk)
                t += self.predictor.n_outputs
            for i in range(n):
                for column in range(columns.shape[0]):
                    result[start + i, output, targets[column]] = credits[column * n + i]

    def explain(
        self, Table table not None, double[:, :, ::1] result, int n_threads, places=None
    ):
        """Write the used features' values to `result`, of shape (n_rows, n_outputs, any).

        Each goes to its own number along the last axis, or else to its entry of `places`.
        """
        cdef const int32_t[::1] targets = self.predictor.features if places is None else places
        cdef const int32_t[::1] columns = self.predictor.columns_of(0, self.predictor.n_trees)
        cdef const Matrix* matrix = &table.matrix
        self.predictor.check_job(matrix, 0, self.predictor.n_trees, n_threads)
        expect(
            result.shape[0] == matrix.n_rows
            and result.shape[1] == self.predictor.n_outputs
            and targets.shape[0] == columns.shape[0]
            and 0 <= np.min(targets, initial=0) <= np.max(targets, initial=0) < result.shape[2],
            "room for each row's results",
        )
        cdef Py_ssize_t t, start, n_frames = self.predictor.depths.max(initial=0) + 1
        cdef Py_ssize_t n_products = 2 * n_frames * np.max(self.n_points, initial=1) * BLOCK_ROWS
        cdef double[:, ::1] frames = np.empty((n_threads, n_frames * sizeof(Frame) // 8))
        cdef double[:, ::1] products = np.empty((n_threads, n_products))
        cdef double[:, ::1] by_level = np.empty((n_threads, n_frames * BLOCK_ROWS))
        cdef double[:, ::1] blocks = np.empty((n_threads, 2 * columns.shape[0] * BLOCK_ROWS + 8))
        cdef int64_t[::1] memory = np.zeros(n_threads * sizeof(Walk) // 8, np.int64)
        cdef Walk* walks = <Walk*>&memory[0]
        for t in range(n_threads):
            walks[t].sets, walks[t].block = &self.predictor.set_words[0], &blocks[t, 0]
            walks[t].frames, walks[t].products = <Frame*>&frames[t, 0], &products[t, 0]
            walks[t].credits = &by_level[t, 0]

        cdef int64_t[::1] first_entry = np.zeros(self.predictor.n_trees + 1, np.int64)
        for t in range(self.predictor.n_trees):
            first_entry[t + 1] = first_entry[t]
            first_entry[t + 1] += table_size(&self.predictor.trees[t], table.matrix.n_rows)
        cdef double[::1] tables = np.empty(first_entry[self.predictor.n_trees] + 1)
        for t in prange(self.predictor.n_trees, nogil=True, num_threads=n_threads):
            if first_entry[t] < first_entry[t + 1]:
                self.tabulate(walks[threadid()], t, &tables[first_entry[t]])

        cdef Py_ssize_t low, high = 0, steps = columns.shape[0] * self.predictor.n_outputs
        for t in range(self.predictor.n_trees):
            if first_entry[t] < first_entry[t + 1]:
                steps += self.predictor.trees[t].depth
            else:
                steps += node_count(&self.predictor.trees[t]) * self.n_points[t]
        while high < matrix.n_rows:
            PyErr_CheckSignals()
            low, high = high, min(high + stretch_rows(steps, BLOCK_ROWS, n_threads), matrix.n_rows)
            for start in prange(
                low, high, BLOCK_ROWS, nogil=True, num_threads=n_threads, schedule="guided"
            ):
                self.explain_rows(
                    walks[threadid()], matrix, columns, targets, &tables[0], &first_entry[0],
                    start, result,
                )
