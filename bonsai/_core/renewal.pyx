"""Robust statistics of each leaf's residuals, by exact selection."""

from cython.parallel cimport prange
from libc.math cimport INFINITY, fabs, ldexp
from libc.stdint cimport int32_t, int64_t, uint8_t

from bonsai._core.formulas cimport biased_exponent, clamp, random_hash

import numpy as np


cdef extern from *:
    ctypedef long long int128 "__int128"


cdef struct Item:
    double value
    int64_t weight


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
        items, n, passed = items + count, n - count, reached
        if passed >= target:
            break
    if passed == target:
        for i in range(n):
            following = min(following, items[i].value)
        if following < INFINITY:
            return 0.5 * pivot + 0.5 * following
    return pivot


cdef double clipped_mean(
    const Item* items, Py_ssize_t n, double centre, double delta
) noexcept nogil:
    """Return the weighted mean of the deviations from `centre`, each clipped to `delta`."""
    cdef Py_ssize_t i
    cdef double largest = 0
    cdef int128 total = 0, weight = 0
    for i in range(n):
        largest = max(largest, min(fabs(items[i].value - centre), delta))
    cdef int shift = min(60 + 1023 - biased_exponent(largest), 1000)
    cdef double unit = ldexp(1, shift)
    for i in range(n):
        total += items[i].weight * <int128><int64_t>(
            clamp(items[i].value - centre, -delta, delta) * unit
        )
        weight += items[i].weight
    return ldexp(<double>total / <double>weight, -shift)


def leaf_statistics(
    const double[::1] residuals,
    const int64_t[::1] weights,
    const int32_t[::1] leaves,
    const uint8_t[::1] selected,
    Py_ssize_t n_leaves,
    double quantile,
    double delta,
    int n_threads,
):
    """Return each leaf's weighted quantile of its selected rows' residuals, or 0 if it has none.

    With a positive `delta`, the mean deviation clipped to it is added: one step from the median
    towards Huber's estimate. `weights` and `selected` may be None.
    """
    cdef Py_ssize_t row, leaf, n, n_rows = residuals.shape[0]
    cdef bint weighs = weights is not None, selects = selected is not None
    cdef double[:, ::1] storage = np.empty((n_rows, 2))
    cdef Item* items = <Item*>&storage[0, 0]
    cdef int64_t[::1] starts = np.zeros(n_leaves + 2, np.int64)
    result = np.zeros(n_leaves)
    cdef double[::1] values = result
    with nogil:
        for row in range(n_rows):
            starts[leaves[row] + 2] += selected[row] if selects else 1
        for leaf in range(n_leaves):
            starts[leaf + 2] += starts[leaf + 1]
        for row in range(n_rows):
            if not selects or selected[row]:
                items[starts[leaves[row] + 1]] = Item(residuals[row], weights[row] if weighs else 1)
                starts[leaves[row] + 1] += 1
        for leaf in prange(n_leaves, num_threads=n_threads, schedule="dynamic"):
            n = starts[leaf + 1] - starts[leaf]
            if n:
                # Adding 0 turns -0 into 0.
                values[leaf] = weighted_quantile(items + starts[leaf], n, quantile) + 0.0
                if delta > 0:
                    values[leaf] += clipped_mean(items + starts[leaf], n, values[leaf], delta)
    return result
