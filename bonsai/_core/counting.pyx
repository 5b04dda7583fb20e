"""Single passes over a value for each row, where numpy would make several and a copy for each."""

from cython.parallel cimport prange
from libc.math cimport fabs, ldexp
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint64_t

from bonsai._core.arguments cimport checked_address, expect
from bonsai._core.formulas cimport bits_of, from_bits, random_uniform, round_gradient

import numpy as np

ctypedef fused Index:
    int8_t
    int16_t
    int32_t
    int64_t
    double

ctypedef fused Label:
    uint8_t
    int8_t
    int16_t
    int32_t
    int64_t
    float
    double

cdef enum:
    SMALL = 1 << 14
    LANES = 4  # copies of few sums, so that neighbouring rows do not wait for each other
    FEW_SUMS = 1024
    THREAD_ROWS = 1 << 17  # that repay a thread
    GAP = 16  # between the sums of two threads, which then share no cache line


cdef inline int threads_for(Py_ssize_t n_rows, int n_threads) noexcept:
    return max(min(n_threads, n_rows // THREAD_ROWS), 1)


cdef bint add_rows(
    const Index[:] indices,
    const int64_t* weights,
    Py_ssize_t start,
    Py_ssize_t end,
    Py_ssize_t first,
    size_t n,
    Py_ssize_t lanes,
    int64_t* sums,
) noexcept nogil:
    """Return whether an index was out of range."""
    cdef Py_ssize_t row
    cdef size_t index
    for row in range(start, end):
        index = <Py_ssize_t>indices[row] - first
        if index >= n:
            return True
        sums[(row & (lanes - 1)) * n + index] += 1 if weights == NULL else weights[row]
    return False


def sum_by_index(
    const Index[:] indices not None, weights, Py_ssize_t n, Py_ssize_t first, int n_threads=1
):
    """Return the rows, or their int64 weights, with each of the n whole numbers from `first` on."""
    cdef Py_ssize_t n_rows = indices.shape[0], lanes = LANES if n <= FEW_SUMS else 1
    cdef const int64_t* given = <const int64_t*>checked_address(weights, "int64", (n_rows,))
    cdef int share, n_shares = threads_for(n_rows, n_threads)
    cdef int64_t[:, ::1] sums = np.zeros((n_shares, lanes * n + GAP), np.int64)
    cdef uint8_t[::1] faults = np.zeros(n_shares, np.uint8)
    for share in prange(n_shares, nogil=True, num_threads=n_shares, schedule="static"):
        faults[share] = add_rows(
            indices,
            given,
            n_rows * share // n_shares,
            n_rows * (share + 1) // n_shares,
            first,
            n,
            lanes,
            &sums[share, 0],
        )
    expect(1 not in faults.base, "indices within their range")
    return sums.base[:, : lanes * n].reshape(n_shares * lanes, n).sum(axis=0)


cdef void narrow_rows(
    const Label[:] labels, Py_ssize_t start, Py_ssize_t end, int16_t* narrow, int32_t* ends
) noexcept nogil:
    cdef Py_ssize_t row
    cdef int32_t whole, low = SMALL, high = -SMALL
    cdef double label
    for row in range(start, end):
        label = labels[row]
        whole = <int32_t>label if -SMALL <= label < SMALL else SMALL
        whole = whole if whole == label else SMALL
        narrow[row], low, high = whole, min(low, whole), max(high, whole)
    ends[0], ends[1] = low, high


def as_small_integers(const Label[:] labels not None, int n_threads=1):
    """Return them as int16, with the lowest and highest; None unless all are whole and small."""
    cdef Py_ssize_t n = labels.shape[0]
    cdef int share, n_shares = threads_for(n, n_threads)
    cdef int16_t[::1] narrow = np.empty(n, np.int16)
    cdef int32_t[:, ::1] ends = np.empty((n_shares, 2), np.int32)
    expect(n > 0, "some labels")
    for share in prange(n_shares, nogil=True, num_threads=n_shares, schedule="static"):
        narrow_rows(
            labels, n * share // n_shares, n * (share + 1) // n_shares, &narrow[0], &ends[share, 0]
        )
    low, high = int(ends.base[:, 0].min()), int(ends.base[:, 1].max())
    return (narrow.base, low, high) if high < SMALL else None


def look_up(const double[::1] table not None, const Index[::1] indices not None, int n_threads=1):
    """Return the table's entry for each index. The threads share the cost of fresh pages."""
    cdef double[::1] values = np.empty(indices.shape[0])
    cdef Py_ssize_t row, n_faults = 0
    cdef size_t index
    n_threads = threads_for(indices.shape[0], n_threads)
    for row in prange(indices.shape[0], nogil=True, num_threads=n_threads, schedule="static"):
        index = <Py_ssize_t>indices[row]
        if index < <size_t>table.shape[0]:
            values[row] = table[index]
        else:
            n_faults += 1
    expect(n_faults == 0, "indices within their range")
    return values.base


def between(const double[::1] values not None, double low, double high):
    """Return the values from `low` to `high`, and how many others lie below them."""
    cdef double[::1] kept = np.empty(values.shape[0])  # of which few pages are touched
    cdef Py_ssize_t row, n = 0, n_below = 0
    cdef double value
    with nogil:
        for row in range(values.shape[0]):
            kept[n] = value = values[row]
            n_below += value < low
            n += (low <= value) & (value <= high)
    return kept.base[:n], n_below


cdef int64_t largest_bits(const double* values, Py_ssize_t start, Py_ssize_t end) noexcept nogil:
    cdef Py_ssize_t row
    cdef int64_t top = 0  # magnitudes order as integers
    for row in range(start, end):
        top = max(top, bits_of(fabs(values[row])))
    return top


def largest_size(const double[::1] values not None, int n_threads=1):
    """Return the largest magnitude, 0 if there are no values, and NaN if any is."""
    cdef Py_ssize_t n = values.shape[0]
    cdef int share, n_shares = threads_for(n, n_threads)
    cdef const double* given = &values[0] if n else NULL
    if n_shares == 1:
        return from_bits(largest_bits(given, 0, n))
    cdef int64_t[::1] tops = np.empty(n_shares, np.int64)
    for share in prange(n_shares, nogil=True, num_threads=n_shares, schedule="static"):
        tops[share] = largest_bits(given, n * share // n_shares, n * (share + 1) // n_shares)
    return from_bits(tops.base.max())


def sum_rounded(
    const int64_t[::1] indices not None, const double[::1] values not None, Py_ssize_t n, int shift
):
    """Sum the values by index, each times 2^shift and rounded. That must leave them under 2^51."""
    cdef Py_ssize_t row
    cdef double half = ldexp(1, shift // 2), rest = ldexp(1, shift - shift // 2)
    cdef int64_t[::1] sums = np.zeros(n, np.int64)
    cdef size_t index = 0
    expect(indices.shape[0] == values.shape[0], "an index for each value")
    with nogil:
        for row in range(values.shape[0]):
            index = indices[row]
            if index >= <size_t>n:
                break
            sums[index] += round_gradient(values[row] * half, rest)
    expect(values.shape[0] == 0 or index < <size_t>n, "indices within their range")
    return sums.base


def are_whole(const double[::1] values not None):
    """The values must be under 2^51 in size."""
    cdef Py_ssize_t row
    for row in range(values.shape[0]):
        if round_gradient(values[row], 1) != values[row]:
            return False
    return True


def round_weights(const double[::1] weights not None, int shift, int n_threads=1):
    """Return the weights times 2^shift, which must be under 2^51, as integers of at least 1."""
    cdef Py_ssize_t row
    cdef double half = ldexp(1, shift // 2), rest = ldexp(1, shift - shift // 2)
    cdef int64_t[::1] integers = np.empty(weights.shape[0], np.int64)
    n_threads = threads_for(weights.shape[0], n_threads)
    for row in prange(weights.shape[0], nogil=True, num_threads=n_threads, schedule="static"):
        integers[row] = max(round_gradient(weights[row] * half, rest), 1)
    return integers.base


def draws_below(
    uint64_t key,
    Py_ssize_t first,
    const Index[::1] labels not None,
    const double[::1] limits not None,
    int n_threads=1,
):
    """Flag the rows, from position `first` on, whose draw is below the limit of their label.

    Return the flags, and the flagged rows' draws.
    """
    cdef uint8_t[::1] flags = np.empty(labels.shape[0], np.uint8)
    cdef Py_ssize_t row, n_faults = 0
    cdef size_t label
    n_threads = threads_for(labels.shape[0], n_threads)
    for row in prange(labels.shape[0], nogil=True, num_threads=n_threads, schedule="static"):
        label = <Py_ssize_t>labels[row]
        if label < <size_t>limits.shape[0]:
            flags[row] = random_uniform(key, first + row) < limits[label]
        else:
            n_faults += 1
    expect(n_faults == 0, "a limit for each label")
    cdef const Py_ssize_t[::1] flagged = np.flatnonzero(flags.base.view(bool))
    cdef double[::1] draws = np.empty(flagged.shape[0])
    for row in range(flagged.shape[0]):
        draws[row] = random_uniform(key, first + flagged[row])
    return flags.base.view(bool), draws.base
