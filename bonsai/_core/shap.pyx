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

The same walk gives interaction values; see pairs.pxi.
"""

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.string cimport memset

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
    int32_t is_latest  # of the frames on its feature; only `credit_pairs` keeps this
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
    # For interactions, whose credits are by pair. Otherwise NULL.
    const int32_t* owners  # the group of each of the block's columns
    double* terms  # (depth + 1, n_points, BLOCK_ROWS): a node's credit by point; zero between uses


cdef struct Job:
    const Matrix* matrix
    const int32_t* targets  # in a result's row: of each used feature, or else of each group
    Py_ssize_t n_targets, n_credits, width
    const double* totals  # (n_rows, n_outputs, width): for interactions, the SHAP values
    double* result  # like those, or for interactions with a further axis of `width`


include "pairs.pxi"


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
        if walk.owners != NULL:
            credits = terms_at(walk, depth - 1) + q * BLOCK_ROWS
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
            continue
        if step != NULL and walk.owners != NULL:
            credit_pairs(walk, depth, step.column)
        if depth == 0:
            return
        ascend(walk, depth)
        depth -= 1


cdef inline Py_ssize_t n_level_credits(const Tree* tree, bint by_pair) noexcept nogil:
    """An oblivious tree credits each of its levels, or each pair of them."""
    return pair_index(tree.depth, 0) if by_pair else tree.depth


cdef void credit_levels(Walk walk, const int32_t* leaves) noexcept nogil:
    """Write what an oblivious tree credits to rows that reach `leaves`."""
    cdef Py_ssize_t i
    walk.leaves = leaves
    for i in range(n_level_credits(walk.tree, walk.owners != NULL) * walk.n):
        walk.credits[i] = 0
    explain_block(&walk)


cdef inline void add_level(
    const Walk* walk, Py_ssize_t level, const double* table, const int32_t* leaves, double* credits
) noexcept nogil:
    """Add the same numbers, with or without a table."""
    cdef Py_ssize_t i
    for i in range(walk.n):
        if table == NULL:
            credits[i] += walk.credits[level * walk.n + i]
        else:
            credits[i] += table[(level << walk.tree.depth) + leaves[i]]


cdef inline Py_ssize_t table_size(const Tree* tree, Py_ssize_t n_rows, bint by_pair) noexcept nogil:
    if tree.oblivious and tree.depth <= MOST_TABLE_LEVELS and n_rows > 1 << tree.depth:
        return n_level_credits(tree, by_pair) << tree.depth
    return 0


cdef void write_values(
    const Job* job, const double* credits, Py_ssize_t n, Py_ssize_t first, Py_ssize_t step
) noexcept nogil:
    """Write n rows' credits to every `step`-th row of the result, from `first` on."""
    cdef Py_ssize_t i, column
    cdef double* values
    for i in range(n):
        values = job.result + (first + i * step) * job.width
        for column in range(job.n_targets):
            values[job.targets[column]] = credits[column * n + i]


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
        """Write what an oblivious tree credits to a row in each leaf."""
        cdef int32_t[BLOCK_ROWS] leaves
        cdef Py_ssize_t first, i, level, n_leaves = 1 << self.predictor.trees[t].depth
        self.choose_tree(&walk, t)
        for first from 0 <= first < n_leaves by BLOCK_ROWS:
            walk.n = min(<Py_ssize_t>BLOCK_ROWS, n_leaves)
            for i in range(walk.n):
                leaves[i] = first + i
            credit_levels(walk, leaves)
            for level in range(n_level_credits(walk.tree, walk.owners != NULL)):
                for i in range(walk.n):
                    table[level * n_leaves + first + i] = walk.credits[level * walk.n + i]

    cdef void add_oblivious(self, Walk walk, const double* table, double* credits) noexcept nogil:
        cdef int32_t[BLOCK_ROWS] leaves
        cdef Py_ssize_t level, above, group, other
        cdef double* own
        self.predictor.find_leaves(walk.tree, walk.block, walk.n, leaves)
        if table == NULL:
            credit_levels(walk, leaves)
        for level in range(walk.tree.depth):
            if walk.owners == NULL:
                own = credits + walk.tree.steps[level].column * walk.n
                add_level(&walk, level, table, leaves, own)
                continue
            group = walk.owners[walk.tree.steps[level].column]
            for above in range(level):
                other = walk.owners[walk.tree.steps[above].column]
                if other != group:
                    own = credits + pair_index(group, other) * walk.n
                    add_level(&walk, pair_index(level, above), table, leaves, own)

    cdef void explain_rows(
        self,
        Walk walk,
        const Job* job,
        const int32_t[::1] columns,
        const double* tables,
        const int64_t* first_entry,
        Py_ssize_t start,
    ) noexcept nogil:
        cdef Py_ssize_t n = min(<Py_ssize_t>BLOCK_ROWS, job.matrix.n_rows - start), output, t
        cdef Py_ssize_t n_outputs = self.predictor.n_outputs
        cdef double* by_level = walk.credits
        cdef double* credits = <double*>walk.block + columns.shape[0] * n
        cdef const double* own
        walk.n = n
        self.predictor.read_block(job.matrix, columns, start, n, <double*>walk.block)
        for output in range(n_outputs):
            memset(credits, 0, job.n_credits * n * sizeof(double))
            t = output
            while t < self.predictor.n_trees:
                self.choose_tree(&walk, t)
                walk.credits = by_level if walk.tree.oblivious else credits
                if walk.tree.oblivious:
                    own = tables + first_entry[t] if first_entry[t] < first_entry[t + 1] else NULL
                    self.add_oblivious(walk, own, credits)
                else:
                    explain_block(&walk)
                t += n_outputs
            if walk.owners == NULL:
                write_values(job, credits, n, start * n_outputs + output, n_outputs)
            else:
                write_pairs(job, credits, n, start * n_outputs + output, n_outputs)

    def explain(
        self, Table table not None, double[:, :, ::1] result not None, int n_threads, places=None
    ):
        """Write the used features' values to `result`, of shape (n_rows, n_outputs, any).

        Each goes to its own number along the last axis, or else to its entry of `places`.
        """
        cdef const int32_t[::1] targets = self.predictor.features if places is None else places
        cdef Py_ssize_t n = targets.shape[0]
        cdef Job job = Job(&table.matrix, NULL, n, n, result.shape[2], NULL, NULL)
        self.check_result(table, result, targets, n_threads)
        if n and result.shape[0]:
            job.targets, job.result = &targets[0], &result[0, 0, 0]
            self.run(&job, NULL, n_threads)

    def explain_pairs(
        self,
        Table table not None,
        const double[:, :, ::1] totals not None,
        double[:, :, :, ::1] result not None,
        int n_threads,
        const int32_t[::1] places not None,
    ):
        """Write interaction values to `result`, of shape (n_rows, n_outputs, any, the same).

        Each used feature counts under its entry of `places`, which several may share. `totals` are
        the SHAP values by place. Entries of a place that no feature has are left as they are.
        """
        self.check_result(table, totals, places, n_threads)
        expect(
            result.base.shape == (*totals.base.shape, totals.shape[2]), "room for each row's pairs"
        )
        distinct, groups = np.unique(places, return_inverse=True)
        cdef const int32_t[::1] targets = distinct, owners = groups.astype(np.int32)
        cdef Py_ssize_t n = targets.shape[0]
        cdef Job job = Job(&table.matrix, NULL, n, pair_index(n, 0), totals.shape[2], NULL, NULL)
        if n and result.shape[0]:
            job.targets, job.totals, job.result = &targets[0], &totals[0, 0, 0], &result[0, 0, 0, 0]
            self.run(&job, &owners[0], n_threads)

    cdef int check_result(
        self, Table table, const double[:, :, ::1] result, const int32_t[::1] places, int n_threads
    ) except -1:
        self.predictor.check_job(&table.matrix, 0, self.predictor.n_trees, n_threads)
        return expect(
            result.shape[0] == table.matrix.n_rows
            and result.shape[1] == self.predictor.n_outputs
            and places.shape[0] == len(self.predictor.used_features)
            and 0 <= np.min(places, initial=0) <= np.max(places, initial=0) < result.shape[2],
            "room for each row's results",
        )

    cdef int run(self, const Job* job, const int32_t* owners, int n_threads) except -1:
        cdef const int32_t[::1] columns = self.predictor.columns_of(0, self.predictor.n_trees)
        cdef bint by_pair = owners != NULL
        cdef Py_ssize_t t, start, n_rows = job.matrix.n_rows
        cdef Py_ssize_t n_frames = self.predictor.depths.max(initial=0) + 1
        cdef Py_ssize_t n_terms = n_frames * np.max(self.n_points, initial=1) * BLOCK_ROWS
        cdef Py_ssize_t n_values = columns.shape[0] + job.n_credits, n_levels = 1
        cdef int64_t[::1] first_entry = np.zeros(self.predictor.n_trees + 1, np.int64)
        cdef const Tree* tree
        for t in range(self.predictor.n_trees):
            tree = &self.predictor.trees[t]
            first_entry[t + 1] = first_entry[t] + table_size(tree, n_rows, by_pair)
            n_levels = max(n_levels, n_level_credits(tree, by_pair) if tree.oblivious else 0)

        cdef double[:, ::1] frames = np.empty((n_threads, n_frames * sizeof(Frame) // 8))
        cdef double[:, ::1] products = np.empty((n_threads, 2 * n_terms))
        cdef double[:, ::1] terms = np.zeros((n_threads, n_terms if by_pair else 1))
        cdef double[:, ::1] by_level = np.empty((n_threads, n_levels * BLOCK_ROWS))
        cdef double[:, ::1] blocks = np.empty((n_threads, n_values * min(n_rows, BLOCK_ROWS) + 8))
        cdef int64_t[::1] memory = np.zeros(n_threads * sizeof(Walk) // 8, np.int64)
        cdef Walk* walks = <Walk*>&memory[0]
        for t in range(n_threads):
            walks[t].sets, walks[t].block = &self.predictor.set_words[0], &blocks[t, 0]
            walks[t].frames, walks[t].products = <Frame*>&frames[t, 0], &products[t, 0]
            walks[t].credits, walks[t].terms = &by_level[t, 0], &terms[t, 0]
            walks[t].owners = owners

        cdef double[::1] tables = np.empty(first_entry[self.predictor.n_trees] + 1)
        for t in prange(self.predictor.n_trees, nogil=True, num_threads=n_threads):
            if first_entry[t] < first_entry[t + 1]:
                self.tabulate(walks[threadid()], t, &tables[first_entry[t]])

        cdef Py_ssize_t low, high = 0, steps = job.n_credits * self.predictor.n_outputs
        for t in range(self.predictor.n_trees):
            tree = &self.predictor.trees[t]
            if first_entry[t] < first_entry[t + 1]:
                steps += n_level_credits(tree, by_pair)
            else:
                steps += node_count(tree) * self.n_points[t] * (1 + by_pair * tree.depth // 4)
        while high < n_rows:
            PyErr_CheckSignals()
            low, high = high, min(high + stretch_rows(steps, BLOCK_ROWS, n_threads), n_rows)
            for start in prange(
                low, high, BLOCK_ROWS, nogil=True, num_threads=n_threads, schedule="guided"
            ):
                self.explain_rows(
                    walks[threadid()], job, columns, &tables[0], &first_entry[0], start
                )
        return 0
