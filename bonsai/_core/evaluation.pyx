"""What a watched fit does to many rows in each round: follow a tree, and sum what a metric needs.

Scores have shape (n_outputs, n_rows) throughout. Every sum is of integers, so no result depends on
the threads. The module is compiled once for each instruction set.
"""

cimport cython
from cython.parallel cimport prange, threadid
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t

from bonsai._core.arguments cimport checked_address, expect
from bonsai._core.formulas cimport (
    N_EXPONENTS,
    SOFTMAX,
    Limbs,
    Loss,
    bin_goes_left,
    bin_of,
    category_goes_left,
    limbs_of,
    portable_exp,
    sigmoid,
)
from bonsai._core.memory cimport address_of

import numpy as np

from bonsai._core.exact import as_fraction


cdef extern from "row_losses.h" nogil:
    enum:
        LOSS_BLOCK

    void softmax_totals(
        const double* scores, int64_t stride, int n_classes, double* largest, double*, int64_t n
    )
    void block_losses(
        Loss loss,
        const double* parameters,
        const double* y,
        int64_t y_stride,
        const double* scores,
        int64_t stride,
        int n_outputs,
        double* losses,
        int64_t n,
    )


cdef enum:
    TREE_BLOCK = 2048
    MOST_SPLITS = 127  # so that a byte numbers the nodes
    MOST_LEVELS = 8

ctypedef fused Bin:
    uint8_t
    uint16_t


cdef struct BinSplit:
    const void* column
    const uint32_t* set
    int set_size, last_left, missing_bin
    bint is_wide, missing_left
    uint8_t node


cdef inline void flag_left(
    const Bin* bins, const BinSplit* split, uint8_t* flags, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i
    cdef Bin last = split.last_left, also = split.missing_bin if split.missing_left else 0
    cdef uint8_t[256] table
    if not split.set_size:
        for i in range(n):
            flags[i] = bin_goes_left(bins[i], last, also)
    elif Bin is uint8_t:
        for i in range(split.missing_bin):
            table[i] = category_goes_left(i, split.set, split.set_size, 0)
        table[split.missing_bin] = split.missing_left
        for i in range(n):
            flags[i] = table[bins[i]]
    else:
        for i in range(n):
            flags[i] = (
                split.missing_left
                if bins[i] == split.missing_bin
                else category_goes_left(bins[i], split.set, split.set_size, 0)
            )


cdef void add_tree_block(
    const BinSplit* splits,
    int n_splits,
    bint oblivious,
    const double* values,
    double* scores,
    Py_ssize_t start,
    Py_ssize_t n,
) noexcept nogil:
    """Every row meets every split, in vector compares, and moves on if it stands at that node."""
    cdef uint8_t[TREE_BLOCK] nodes, flags
    cdef Py_ssize_t i
    cdef int k
    cdef uint8_t node, right
    for i in range(n):
        nodes[i] = 0
    for k in range(n_splits):
        if splits[k].is_wide:
            flag_left(<const uint16_t*>splits[k].column + start, &splits[k], flags, n)
        else:
            flag_left(<const uint8_t*>splits[k].column + start, &splits[k], flags, n)
        node, right = splits[k].node, 2 * k + 2
        if oblivious:
            for i in range(n):
                nodes[i] += nodes[i] + 1 - flags[i]
        else:
            for i in range(n):
                nodes[i] = <uint8_t>(right - flags[i]) if nodes[i] == node else nodes[i]
    for i in range(n):
        scores[start + i] += values[nodes[i]]


def add_tree(tree, mapper, columns, double[::1] scores not None, int n_threads):
    """Add the values of a forest of one tree to binned rows' scores; False if it is too large.

    `columns[feature]` is an array of bins. The tree's thresholds must be edges of the mapper.
    """
    cdef const int32_t[::1] features = tree.feature, set_size = tree.set_size
    cdef const uint8_t[::1] is_split = tree.is_split, missing_left = tree.missing_left
    cdef const double[::1] thresholds = tree.threshold, leaves = tree.value, edges = mapper.edges
    cdef const int64_t[::1] first_edge = mapper.first_edge
    cdef const uint32_t* words = <const uint32_t*>address_of(tree.set_words)
    cdef bint oblivious = tree.oblivious[0]
    cdef Py_ssize_t node, start, first, n_rows = scores.shape[0]
    cdef int k = 0, n_bins, n_splits = features.shape[0]
    cdef BinSplit[MOST_SPLITS] splits
    cdef double[256] values
    cdef const uint8_t[::1] narrow
    cdef const uint16_t[::1] wide
    expect(len(tree) == 1 and n_threads > 0, "one tree, and a thread")
    if n_splits > (MOST_LEVELS if oblivious else MOST_SPLITS):
        return False
    if n_rows == 0:
        return True
    for node in range(leaves.shape[0] if oblivious else is_split.shape[0]):
        if not oblivious and is_split[node]:
            splits[k].node = node
            k += 1
        else:
            values[node] = leaves[node - k]
    held = []  # sparse bins make each column anew
    for k in range(n_splits):
        expect(0 <= features[k] < first_edge.shape[0] - 1, "features of the mapper")
        column, first = columns[features[k]], first_edge[features[k]]
        held.append(column)
        expect(len(column) == n_rows, "a bin for each score")
        n_bins = first_edge[features[k] + 1] - first
        splits[k].is_wide = column.itemsize == 2
        if splits[k].is_wide:
            wide = column
            splits[k].column = &wide[0]
        else:
            narrow = column
            splits[k].column = &narrow[0]
        expect(n_bins <= 256 or splits[k].is_wide, "bins as wide as their number needs")
        splits[k].set, splits[k].set_size = words, set_size[k]
        splits[k].last_left = bin_of(thresholds[k], &edges[first], n_bins)
        splits[k].missing_bin, splits[k].missing_left = n_bins - 1, missing_left[k]
        words += set_size[k]
    cdef const BinSplit* listed = splits
    cdef const double* by_node = values
    for start in prange(0, n_rows, TREE_BLOCK, nogil=True, num_threads=n_threads):
        add_tree_block(
            listed,
            n_splits,
            oblivious,
            by_node,
            &scores[0],
            start,
            min(<Py_ssize_t>TREE_BLOCK, n_rows - start),
        )
    return True


cdef struct Scored:
    Loss loss
    const double* parameters
    const double* targets
    const double* scores
    const double* factors
    const int64_t* copies
    Py_ssize_t n_rows, y_stride
    int n_outputs
    double cap


cdef void sum_block(const Scored* rows, Py_ssize_t start, int64_t* sums) noexcept nogil:
    cdef double[LOSS_BLOCK] losses
    cdef int32_t[LOSS_BLOCK] exponents
    cdef int64_t[2 * LOSS_BLOCK] halves
    cdef Py_ssize_t i, n = min(<Py_ssize_t>LOSS_BLOCK, rows.n_rows - start)
    cdef Limbs limbs
    block_losses(
        rows.loss,
        rows.parameters,
        rows.targets + start,
        rows.y_stride,
        rows.scores + start,
        rows.n_rows,
        rows.n_outputs,
        losses,
        n,
    )
    for i in range(n if rows.cap < INFINITY else 0):
        losses[i] = rows.cap if losses[i] > rows.cap else losses[i]
    for i in range(n if rows.factors != NULL else 0):
        losses[i] *= rows.factors[start + i]
    for i in range(n):
        limbs = limbs_of(losses[i], 1 if rows.copies == NULL else rows.copies[start + i])
        exponents[i], halves[2 * i], halves[2 * i + 1] = limbs.exponent, limbs.low, limbs.high
    for i in range(n):
        sums[2 * exponents[i]] += halves[2 * i]
        sums[2 * exponents[i] + 1] += halves[2 * i + 1]


cdef int check_labels(const double[::1] labels, Py_ssize_t n_classes) except -1:
    cdef Py_ssize_t i
    cdef bint are_valid = True
    for i in range(labels.shape[0]):
        are_valid &= (0 <= labels[i]) & (labels[i] < n_classes)
    return expect(are_valid, "labels that have a score")


@cython.boundscheck(False)  # a worker may hold no rows
def sum_losses(
    Loss loss,
    const double[::1] parameters not None,
    const double[:, ::1] targets not None,
    const double[:, ::1] scores not None,
    weights,
    int n_threads,
    double cap=INFINITY,
):
    """Return the exact weighted sum of the rows' losses, or None if it is not finite.

    A row's loss is the mean over its outputs, and counts as `cap` at most. `targets` has one row,
    or one for each output.
    """
    cdef Py_ssize_t start, n_rows = scores.shape[1]
    expect(
        parameters.shape[0] == scores.shape[0] > 0
        and targets.shape[0] in (1, scores.shape[0])
        and targets.shape[1] == n_rows
        and n_threads > 0,
        "parameters and targets that match the scores",
    )
    if loss == SOFTMAX:
        check_labels(targets[0], scores.shape[0])
    cdef Scored rows = Scored(
        loss,
        &parameters[0],
        &targets[0, 0],
        &scores[0, 0],
        <const double*>checked_address(weights.factors, "float64", (n_rows,)),
        <const int64_t*>checked_address(weights.copies, "int64", (n_rows,)),
        n_rows,
        n_rows if targets.shape[0] > 1 else 0,
        scores.shape[0],
        cap,
    )
    parts = np.zeros((n_threads, 2 * N_EXPONENTS), np.int64)
    cdef int64_t[:, ::1] sums = parts
    for start in prange(0, n_rows, LOSS_BLOCK, nogil=True, num_threads=n_threads):
        sum_block(&rows, start, &sums[threadid(), 0])
    return as_fraction(parts.sum(axis=0))


cdef void convert_block(
    const double* scores, double* shares, Py_ssize_t stride, int n_outputs, Py_ssize_t n
) noexcept nogil:
    cdef double[LOSS_BLOCK] largest, totals
    cdef Py_ssize_t i, k
    if n_outputs == 1:
        for i in range(n):
            shares[i] = sigmoid(scores[i])
        return
    softmax_totals(scores, stride, n_outputs, largest, totals, n)
    for k in range(n_outputs):
        for i in range(n):
            shares[k * stride + i] = portable_exp(scores[k * stride + i] - largest[i]) / totals[i]


def probabilities(const double[:, ::1] scores not None, int n_threads):
    """Return each output's probability, with the bits that `predict_proba` gives it."""
    cdef Py_ssize_t start, n_rows = scores.shape[1]
    expect(scores.shape[0] > 0 and n_threads > 0, "an output and a thread")
    result = np.empty((scores.shape[0], n_rows))
    cdef double[:, ::1] shares = result
    for start in prange(0, n_rows, LOSS_BLOCK, nogil=True, num_threads=n_threads):
        convert_block(
            &scores[0, start],
            &shares[0, start],
            n_rows,
            scores.shape[0],
            min(<Py_ssize_t>LOSS_BLOCK, n_rows - start),
        )
    return result


cdef void count_block(
    const double* labels,
    const double* scores,
    const int64_t* weights,
    Py_ssize_t start,
    Py_ssize_t stride,
    int n_outputs,
    bint is_binary,
    Py_ssize_t n,
    int64_t* counts,
) noexcept nogil:
    cdef double[LOSS_BLOCK] largest
    cdef int64_t[LOSS_BLOCK] predicted
    cdef Py_ssize_t i, k, label
    cdef int64_t weight
    for i in range(n):
        largest[i], predicted[i] = scores[i], is_binary & (scores[i] > 0)
    for k in range(1, n_outputs):
        for i in range(n):
            predicted[i] = k if scores[k * stride + i] > largest[i] else predicted[i]
            largest[i] = max(largest[i], scores[k * stride + i])
    for i in range(n):
        label, weight = <Py_ssize_t>labels[i], 1 if weights == NULL else weights[start + i]
        counts[3 * label + (label != predicted[i])] += weight
        counts[3 * predicted[i] + 2] += weight & -<int64_t>(label != predicted[i])


def count_outcomes(
    const double[::1] labels not None,
    const double[:, ::1] scores not None,
    integers,
    int n_classes,
    int n_threads,
):
    """Return the weight of each class's true positives, false negatives and false positives.

    The result has shape (n_classes, 3). A row's class is predicted as `predict` does it.
    """
    cdef Py_ssize_t start, n_rows = scores.shape[1]
    cdef const int64_t* weights = <const int64_t*>checked_address(integers, "int64", (n_rows,))
    expect(
        labels.shape[0] == n_rows and n_threads > 0
        and n_classes > 0 and scores.shape[0] == (1 if n_classes == 2 else n_classes),
        "labels and classes that match the scores",
    )
    check_labels(labels, n_classes)
    parts = np.zeros((n_threads, n_classes + 8, 3), np.int64)  # padded to cache lines apart
    cdef int64_t[:, :, ::1] counts = parts
    for start in prange(0, n_rows, LOSS_BLOCK, nogil=True, num_threads=n_threads):
        count_block(
            &labels[start],
            &scores[0, start],
            weights,
            start,
            n_rows,
            scores.shape[0],
            n_classes == 2,
            min(<Py_ssize_t>LOSS_BLOCK, n_rows - start),
            &counts[threadid(), 0, 0],
        )
    return parts.sum(axis=0)[:n_classes]
