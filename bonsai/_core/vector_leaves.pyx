"""The passes over all outputs that a tree with a vector in each leaf needs.

Derivatives and scores have shape (n_outputs, n_rows). Every sum over rows is of integers, so no
result depends on the threads. The module is compiled once for each instruction set.
"""

from cython.parallel cimport prange, threadid
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint8_t
from libc.string cimport memset

from bonsai._core.arguments cimport are_indices, checked_address, expect
from bonsai._core.formulas cimport add_cell, bits_of, round_gradient, round_hessian

import numpy as np

cdef enum:
    BLOCK = 512
    GROUP = 4  # outputs whose sums in one leaf share a cache line
    LEAST_THREAD_WORK = 16384


cdef inline int threads_for(const double[:, ::1] values, int n_threads) except -1:
    expect(n_threads > 0, "a thread")
    return n_threads if values.shape[0] * values.shape[1] >= LEAST_THREAD_WORK else 1


cdef inline Py_ssize_t count_blocks(Py_ssize_t n_rows) noexcept nogil:
    return (n_rows + BLOCK - 1) // BLOCK


cdef inline Py_ssize_t block_size(Py_ssize_t block, Py_ssize_t n_rows) noexcept nogil:
    return min(<Py_ssize_t>BLOCK, n_rows - block * BLOCK)


cdef struct RowWeights:  # see `Weights`
    const double* factors
    const int64_t* copies


cdef inline RowWeights row_weights(weights, Py_ssize_t n_rows) except *:
    return RowWeights(
        <const double*>checked_address(weights.factors, "float64", (n_rows,)),
        <const int64_t*>checked_address(weights.copies, "int64", (n_rows,)),
    )


cdef inline double weighted(const double* values, RowWeights w, Py_ssize_t row) noexcept nogil:
    return values[row] if w.factors == NULL else values[row] * w.factors[row]


cdef inline int64_t copied(int64_t value, RowWeights w, Py_ssize_t row) noexcept nogil:
    return value if w.copies == NULL else value * w.copies[row]


cdef int check_leaves(const int32_t[::1] leaves, Py_ssize_t n_rows, int32_t n_leaves) except -1:
    return expect(
        leaves.shape[0] == n_rows and (n_rows == 0 or are_indices(&leaves[0], n_rows, n_leaves)),
        "a leaf of the tree for each row",
    )


cdef int64_t largest_bits(const double* values, RowWeights w, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t row
    cdef int64_t largest = 0
    for row in range(n):
        largest = max(largest, bits_of(weighted(values, w, row)) & INT64_MAX)
    return largest


def largest_sizes(const double[:, ::1] values not None, weights, int n_threads):
    """Return each output's largest magnitude, times its factor. NaN counts as the largest."""
    cdef Py_ssize_t k, n_rows = values.shape[1]
    cdef RowWeights w = row_weights(weights, n_rows)
    cdef int64_t[::1] bits = np.zeros(values.shape[0], np.int64)
    n_threads = threads_for(values, n_threads)
    for k in prange(values.shape[0] if n_rows else 0, nogil=True, num_threads=n_threads):
        bits[k] = largest_bits(&values[k, 0], w, n_rows)
    return bits.base.view(np.float64)


cdef int64_t add_powers(
    const double* values, RowWeights w, double unit, bint squares, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t row
    cdef int64_t total = 0
    cdef double scaled
    for row in range(n):
        scaled = weighted(values, w, row) * unit
        total += copied(round_gradient(scaled, scaled if squares else 1.0), w, row)
    return total


def sum_rounded(
    const double[:, ::1] values not None,
    weights,
    const double[::1] units not None,
    bint squares,
    int n_threads,
):
    """Sum each output's weighted values times its unit, or their squares, rounded to integers."""
    cdef Py_ssize_t k, n_rows = values.shape[1]
    cdef RowWeights w = row_weights(weights, n_rows)
    cdef int64_t[::1] sums = np.zeros(values.shape[0], np.int64)
    expect(units.shape[0] == values.shape[0], "a unit for each output")
    n_threads = threads_for(values, n_threads)
    for k in prange(values.shape[0] if n_rows else 0, nogil=True, num_threads=n_threads):
        sums[k] = add_powers(&values[k, 0], w, units[k], squares, n_rows)
    return sums.base


cdef void project_block(
    const double* values,
    Py_ssize_t stride,
    const double* direction,
    Py_ssize_t n_outputs,
    double* result,
    Py_ssize_t n,
) noexcept nogil:
    cdef double[BLOCK] totals
    cdef Py_ssize_t i, k
    for i in range(n):
        totals[i] = 0
    for k in range(n_outputs):
        for i in range(n):
            totals[i] += direction[k] * values[k * stride + i]
    for i in range(n):
        result[i] = totals[i]


def project(
    const double[:, ::1] values not None,
    const double[::1] direction not None,
    double[::1] result not None,
    int n_threads,
):
    """Write each row's dot product with a direction, added up from the first output to the last."""
    cdef Py_ssize_t block, n_outputs = values.shape[0], n_rows = values.shape[1]
    expect(
        direction.shape[0] == n_outputs > 0 and result.shape[0] == n_rows,
        "a factor for each output, and a result for each row",
    )
    n_threads = threads_for(values, n_threads)
    for block in prange(count_blocks(n_rows), nogil=True, num_threads=n_threads, schedule="static"):
        project_block(
            &values[0, block * BLOCK],
            n_rows,
            &direction[0],
            n_outputs,
            &result[block * BLOCK],
            block_size(block, n_rows),
        )


cdef struct Summing:
    const double* g
    const double* h
    const double* g_units
    const double* h_units
    const int32_t* leaves
    const uint8_t* selected  # or NULL for all rows
    RowWeights weights
    Py_ssize_t n_rows, n_outputs, n_leaves


cdef inline void round_block(
    const Summing* job, RowWeights w, Py_ssize_t k, Py_ssize_t start, Py_ssize_t n, int64_t* pairs
) noexcept nogil:
    cdef const double* g = job.g + k * job.n_rows
    cdef const double* h = job.h + k * job.n_rows
    cdef double g_unit = job.g_units[k], h_unit = job.h_units[k]
    cdef Py_ssize_t i, row
    for i in range(n):
        row = start + i
        pairs[2 * i] = copied(round_gradient(weighted(g, w, row), g_unit), w, row)
        pairs[2 * i + 1] = copied(round_hessian(weighted(h, w, row), h_unit), w, row)


cdef void sum_block(const Summing* job, Py_ssize_t block, int64_t* sums) noexcept nogil:
    """`sums` has shape (groups, n_leaves + 1, GROUP, 2). Rows left out go to the spare leaf."""
    cdef int64_t[GROUP][2 * BLOCK] pairs
    cdef int32_t[BLOCK] leaves
    cdef Py_ssize_t first, i, j, k, row, start = block * BLOCK, n = block_size(block, job.n_rows)
    cdef int64_t* cells
    for i in range(n):
        row = start + i
        leaves[i] = job.leaves[row] if job.selected == NULL or job.selected[row] else job.n_leaves
    for first from 0 <= first < job.n_outputs by GROUP:
        for j in range(GROUP):
            k = first + j
            if k >= job.n_outputs:
                memset(pairs[j], 0, 2 * n * sizeof(int64_t))
            elif job.weights.factors == NULL and job.weights.copies == NULL:
                round_block(job, RowWeights(NULL, NULL), k, start, n, pairs[j])
            else:
                round_block(job, job.weights, k, start, n, pairs[j])
        for i in range(n):
            cells = sums + 2 * GROUP * leaves[i]
            for j in range(GROUP):
                add_cell(cells + 2 * j, &pairs[j][2 * i], 2)
        sums += 2 * GROUP * (job.n_leaves + 1)


def sum_by_leaf(
    const double[:, ::1] gradients not None,
    const double[:, ::1] hessians not None,
    const double[:, ::1] units not None,
    weights,
    const int32_t[::1] leaves not None,
    selected,
    int32_t n_leaves,
    int n_threads,
):
    """Sum the selected rows' weighted derivatives, rounded to integers, by leaf.

    `units` has shape (2, n_outputs): what the gradients, and the hessians, are multiplied by.

    Returns
    -------
    int64 array of shape (2, n_outputs, n_leaves)
    """
    cdef Py_ssize_t block, n_outputs = gradients.shape[0], n_rows = gradients.shape[1]
    expect(
        hessians.shape[0] == units.shape[1] == n_outputs > 0
        and hessians.shape[1] == n_rows
        and units.shape[0] == 2,
        "derivatives and units of the same outputs",
    )
    check_leaves(leaves, n_rows, n_leaves)
    # A thread's own table pays only if it sums many more rows than there are leaves.
    n_threads = max(1, min(threads_for(gradients, n_threads), n_rows // (4 * n_leaves + 1)))
    parts = np.zeros((n_threads, (n_outputs + GROUP - 1) // GROUP, n_leaves + 1, GROUP, 2), "i8")
    cdef int64_t[:, ::1] tables = parts.reshape(n_threads, -1)
    cdef Summing job
    if n_rows:
        job.g, job.h, job.leaves = &gradients[0, 0], &hessians[0, 0], &leaves[0]
        job.g_units, job.h_units = &units[0, 0], &units[1, 0]
    job.selected = <const uint8_t*>checked_address(selected, "uint8", (n_rows,))
    job.weights = row_weights(weights, n_rows)
    job.n_rows, job.n_outputs, job.n_leaves = n_rows, n_outputs, n_leaves
    for block in prange(count_blocks(n_rows), nogil=True, num_threads=n_threads, schedule="static"):
        sum_block(&job, block, &tables[threadid(), 0])
    sums = parts.sum(axis=0).transpose(3, 0, 2, 1).reshape(2, -1, n_leaves + 1)
    return np.ascontiguousarray(sums[:, :n_outputs, :n_leaves])


def sum_by_node(const int64_t[:, :, ::1] by_leaf not None, const uint8_t[::1] is_split not None):
    """Extend the result of `sum_by_leaf` to all nodes of a dense tree; see `Forest`."""
    cdef Py_ssize_t part, k, node, split, n_nodes = is_split.shape[0], n_leaves = by_leaf.shape[2]
    cdef int64_t[:, :, ::1] sums = np.zeros((2, by_leaf.shape[1], n_nodes), np.int64)
    expect(
        by_leaf.shape[0] == 2 and n_nodes == 2 * n_leaves - 1 == 2 * np.count_nonzero(is_split) + 1,
        "the sums of this tree's leaves",
    )
    for part in range(2):
        for k in range(by_leaf.shape[1]):
            split = n_leaves - 1
            for node in range(n_nodes - 1, -1, -1):
                if is_split[node]:
                    split -= 1
                    sums[part, k, node] = sums[part, k, 2 * split + 1]
                    sums[part, k, node] += sums[part, k, 2 * split + 2]
                else:
                    sums[part, k, node] = by_leaf[part, k, node - split]
    return sums.base


cdef void add_block(
    const double* values, const int32_t* leaves, double* scores, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        scores[i] += values[leaves[i]]


def add_by_leaf(
    const double[:, ::1] values not None,
    const int32_t[::1] leaves not None,
    double[:, ::1] scores not None,
    int n_threads,
):
    """Add to each row's scores its leaf's `values`, of shape (n_outputs, n_leaves)."""
    cdef Py_ssize_t block, k, start, n_rows = scores.shape[1]
    expect(values.shape[0] == scores.shape[0], "values for each output")
    check_leaves(leaves, n_rows, values.shape[1])
    n_threads = threads_for(scores, n_threads)
    for block in prange(count_blocks(n_rows), nogil=True, num_threads=n_threads, schedule="static"):
        start = block * BLOCK
        for k in range(scores.shape[0]):
            add_block(&values[k, 0], &leaves[start], &scores[k, start], block_size(block, n_rows))
