"""Robust statistics of each leaf's residuals, by exact selection."""

from cython.parallel cimport prange
from libc.math cimport INFINITY, fabs, isfinite, ldexp
from libc.stdint cimport int32_t, int64_t, uint8_t

from bonsai._core.arguments cimport are_indices, expect
from bonsai._core.formulas cimport random_hash

import numpy as np


cdef extern from *:
    ctypedef long long int128 "__int128"


cdef extern from "statistics.h" nogil:
    int deviation_shift(double largest)
    int64_t clipped_deviation(double value, double centre, double delta, double unit)


cdef struct Item:
    double value
    int64_t weight


cdef struct Deviations:
    int128 total  # in units of 2^-shift
    int64_t weight
    int shift


cdef inline Py_ssize_t move_to_front(
    Item* items, Py_ssize_t n, double pivot, bint or_equal, int64_t* weight
) noexcept nogil:
    """Put the items below the pivot first, count them and add their weight to `weight`."""
    cdef Py_ssize_t i, count = 0
    cdef int64_t below, total = 0
    cdef Item item
    for i in range(n):
        item = items[i]
        below = (item.value <= pivot) if or_equal else (item.value < pivot)
        items[i] = items[count]
        items[count] = item
        count += below
        total += item.weight & -below
    weight[0] += total
    return count


cdef double weighted_quantile(Item* items, Py_ssize_t n, double quantile) noexcept nogil:
    """Return the value at which the weight reaches a share; between two values, their mean."""
    cdef Py_ssize_t i, count
    cdef int64_t total = 0, passed = 0, reached
    cdef double pivot = 0, following = INFINITY
    for i in range(n):
        total += items[i].weight
    cdef double target = quantile * total
    while n:
        pivot, reached = items[random_hash(0, n) % n].value, passed
        count = move_to_front(items, n, pivot, False, &reached)
        if count and reached >= target:
            n, following = count, pivot
            continue
        count += move_to_front(items + count, n - count, pivot, True, &reached)
        if count == 0:  # the pivot is NaN, and would never be passed
            return pivot
        items, n, passed = items + count, n - count, reached
        if passed >= target:
            break
    if passed == target:
        for i in range(n):
            following = min(following, items[i].value)
        if following < INFINITY:
            return 0.5 * pivot + 0.5 * following
    return pivot


cdef double largest_deviation(
    const Item* items, Py_ssize_t n, double centre, double delta
) noexcept nogil:
    cdef Py_ssize_t i
    cdef double largest = 0
    for i in range(n):
        largest = max(largest, min(fabs(items[i].value - centre), delta))
    return largest


cdef Deviations sum_deviations(
    const Item* items, Py_ssize_t n, double centre, double delta, double largest
) noexcept nogil:
    """Sum the deviations from `centre`, each clipped to `delta`, in units that suit the largest."""
    cdef Py_ssize_t i
    cdef Deviations sums = Deviations(0, 0, deviation_shift(largest))
    cdef double unit = ldexp(1, sums.shift)
    for i in range(n):
        sums.total += items[i].weight * <int128>clipped_deviation(
            items[i].value, centre, delta, unit
        )
        sums.weight += items[i].weight
    return sums


cdef inline double mean_of(Deviations sums) noexcept nogil:
    return ldexp(<double>sums.total / <double>sums.weight, -sums.shift)


cdef double clipped_mean(
    const Item* items, Py_ssize_t n, double centre, double delta
) noexcept nogil:
    cdef double largest = largest_deviation(items, n, centre, delta)
    return mean_of(sum_deviations(items, n, centre, delta, largest))


cdef class LeafItems:
    """The selected rows' residuals and weights, leaf after leaf."""

    cdef double[:, ::1] storage
    cdef int64_t[::1] starts

    def __init__(
        self,
        const double[::1] residuals,
        const int64_t[::1] weights,
        const int32_t[::1] leaves,
        const uint8_t[::1] selected,
        int32_t n_leaves,
    ):
        cdef Py_ssize_t row, leaf, n_rows = residuals.shape[0]
        cdef bint weighs = weights is not None, selects = selected is not None
        expect(
            leaves.shape[0] == n_rows
            and (not weighs or weights.shape[0] == n_rows)
            and (not selects or selected.shape[0] == n_rows),
            "arrays of one length",
        )
        expect(n_rows == 0 or are_indices(&leaves[0], n_rows, n_leaves), "leaves of the tree")
        cdef int64_t[::1] starts = np.zeros(n_leaves + 2, np.int64)
        self.storage, self.starts = np.empty((max(n_rows, 1), 2)), starts
        cdef Item* items = <Item*>&self.storage[0, 0]
        with nogil:
            for row in range(n_rows):
                starts[leaves[row] + 2] += selected[row] if selects else 1
            for leaf in range(n_leaves):
                starts[leaf + 2] += starts[leaf + 1]
            for row in range(n_rows):
                if not selects or selected[row]:
                    leaf = leaves[row]
                    items[starts[leaf + 1]] = Item(residuals[row], weights[row] if weighs else 1)
                    starts[leaf + 1] += 1

    cdef inline Item* of(self, Py_ssize_t leaf) noexcept nogil:
        return <Item*>&self.storage[0, 0] + self.starts[leaf]

    cdef inline Py_ssize_t count(self, Py_ssize_t leaf) noexcept nogil:
        return self.starts[leaf + 1] - self.starts[leaf]


def leaf_statistics(
    residuals,
    weights,
    leaves,
    selected,
    Py_ssize_t n_leaves,
    double quantile,
    double delta,
    int n_threads,
):
    """Return each leaf's weighted quantile of its selected rows' residuals, or 0 if it has none.

    With a positive `delta`, the mean deviation clipped to it is added: one step from the median
    towards Huber's estimate. `weights` and `selected` may be None.
    """
    cdef Py_ssize_t leaf, n
    cdef LeafItems items = LeafItems(residuals, weights, leaves, selected, n_leaves)
    result = np.zeros(n_leaves)
    cdef double[::1] values = result
    for leaf in prange(n_leaves, nogil=True, num_threads=n_threads, schedule="dynamic"):
        n = items.count(leaf)
        if n:
            # Adding 0 turns -0 into 0.
            values[leaf] = weighted_quantile(items.of(leaf), n, quantile) + 0.0
            if delta > 0 and isfinite(values[leaf]):
                values[leaf] += clipped_mean(items.of(leaf), n, values[leaf], delta)
    return result


def add_clipped_means(residuals, weights, leaves, double[::1] values, double delta, communicator):
    """Take the step of `leaf_statistics` from each leaf's value, over all of a group's rows."""
    cdef Py_ssize_t leaf, limb, n_leaves = values.shape[0]
    cdef LeafItems items = LeafItems(residuals, weights, leaves, None, n_leaves)
    cdef double[::1] largest = np.empty(n_leaves)
    cdef int[::1] shifts = np.empty(n_leaves, np.intc)
    cdef int64_t[:, ::1] parts = np.empty((n_leaves, 4), np.int64)  # three limbs, and the weight
    cdef int64_t base = <int64_t>1 << 40
    cdef Deviations sums
    with nogil:
        for leaf in range(n_leaves):
            largest[leaf] = largest_deviation(
                items.of(leaf), items.count(leaf), values[leaf], delta
            )
    communicator.reduce(largest.base, np.maximum)
    with nogil:
        for leaf in range(n_leaves):
            sums = sum_deviations(
                items.of(leaf), items.count(leaf), values[leaf], delta, largest[leaf]
            )
            shifts[leaf], parts[leaf, 3] = sums.shift, sums.weight
            for limb in range(2, -1, -1):
                parts[leaf, limb] = <int64_t>(sums.total % base)
                sums.total //= base
    communicator.reduce(parts.base)
    for leaf in range(n_leaves):
        sums = Deviations(0, parts[leaf, 3], shifts[leaf])
        for limb in range(3):
            sums.total = sums.total * base + parts[leaf, limb]
        if sums.weight:
            values[leaf] += mean_of(sums)
