"""The areas under the ROC curve and the precision-recall curve.

Rows are sorted by score, and each run of equal scores is one threshold. Both areas are sums of
integers, so neither depends on the order of the rows, and a GPU finds the same.
"""

from libc.math cimport NAN
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memset

from bonsai._core.arguments cimport expect
from bonsai._core.formulas cimport bits_of

import numpy as np


cdef extern from * nogil:
    ctypedef long long Wide "__int128"
    int leading_zeros "__builtin_clzll"(uint64_t x)


cdef extern from "statistics.h" nogil:
    int64_t rounded_precision(int64_t positive, int64_t negative)
    double roc_area(Wide twice_area, int64_t positive, int64_t negative)
    double mean_precision(Wide precisions, int64_t positive)


cdef enum:
    DIGIT_BITS = 11
    FEW = 24  # rows, which are sorted by insertion


cdef struct Entry:
    uint64_t key  # ascends as the score descends
    int64_t weight


cdef inline void insertion_sort(const Entry* source, Entry* target, Py_ssize_t n) noexcept nogil:
    """The two may be the same."""
    cdef Py_ssize_t i, hole
    cdef Entry entry
    for i in range(n):
        entry, hole = source[i], i
        while hole and target[hole - 1].key > entry.key:
            target[hole] = target[hole - 1]
            hole -= 1
        target[hole] = entry


cdef void radix_sort(Entry* entries, Entry* spare, Py_ssize_t n) noexcept nogil:
    """Spread the keys' range over about n buckets, and do the same within each crowded bucket.

    Each step takes at least four bits off the range, so at most 16 are nested.
    """
    cdef uint32_t[1 << DIGIT_BITS] ends
    cdef uint64_t low = entries[0].key, high = low
    cdef Py_ssize_t i, digit, start = 0, count
    for i in range(n):
        low, high = min(low, entries[i].key), max(high, entries[i].key)
    if low == high:
        return
    cdef int bits = min(<int>DIGIT_BITS, 64 - leading_zeros(n))
    cdef int shift = max(64 - leading_zeros(high - low) - bits, 0)
    memset(ends, 0, sizeof(uint32_t) << bits)
    for i in range(n):
        ends[(entries[i].key - low) >> shift] += 1
    for digit in range(1 << bits):
        count = ends[digit]
        ends[digit] = start
        start += count
    for i in range(n):
        digit = (entries[i].key - low) >> shift
        spare[ends[digit]] = entries[i]
        ends[digit] += 1
    start = 0
    for digit in range(1 << bits):
        if ends[digit] - start > FEW:
            radix_sort(spare + start, entries + start, ends[digit] - start)
        start = ends[digit]
    insertion_sort(spare, entries, n)  # no entry is more than FEW from its place


def areas(const double[::1] scores not None, const int64_t[::1] weights not None):
    """Return ROC AUC and average precision. A row of the negative class has its weight negated.

    The weights' sizes must total under 2^53. Both results are NaN if a score is, and the first
    also without rows of both classes. The second is 0 without a positive row.
    """
    cdef Py_ssize_t i, n = scores.shape[0]
    expect(weights.shape[0] == n and 0 < n < 1ll << 32, "a weight for each score")
    cdef uint64_t[:, ::1] memory = np.empty((2, 2 * n), np.uint64)
    cdef Entry* entries = <Entry*>&memory[0, 0]
    cdef int64_t bits, positive = 0, negative = 0, positive_before = 0, negative_before = 0
    cdef Wide twice_area = 0, precisions = 0
    cdef bint has_nan = False
    with nogil:
        for i in range(n):
            bits = bits_of(scores[i] + 0.0)
            entries[i] = Entry(<uint64_t>bits ^ (<uint64_t>~(bits >> 63) >> 1), weights[i])
            has_nan |= scores[i] != scores[i]
        radix_sort(entries, <Entry*>&memory[1, 0], n)
        for i in range(n):
            positive += max(entries[i].weight, 0)
            negative -= min(entries[i].weight, 0)
            if i + 1 < n and entries[i + 1].key == entries[i].key:
                continue
            twice_area += <Wide>(negative - negative_before) * (positive + positive_before)
            precisions += <Wide>(positive - positive_before) * rounded_precision(positive, negative)
            positive_before, negative_before = positive, negative
    if has_nan:
        return NAN, NAN
    return roc_area(twice_area, positive, negative), mean_precision(precisions, positive)
