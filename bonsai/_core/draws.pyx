"""Random draws, each a hash of a key and an index."""

from libc.stdint cimport int64_t, uint8_t, uint64_t

from bonsai._core.formulas cimport is_left_out, random_hash, random_uniform

import numpy as np


def derive_key(uint64_t key, *indices):
    """Return the key of a purpose, a round or a tree under `key`."""
    for index in indices:
        key = random_hash(key, index)
    return key


def uniform(uint64_t key, Py_ssize_t n, Py_ssize_t first=0):
    """Return the draws of n indices from `first` on, uniform on [0, 1)."""
    cdef Py_ssize_t i
    result = np.empty(n)
    cdef double[::1] draws = result
    with nogil:
        for i in range(n):
            draws[i] = random_uniform(key, first + i)
    return result


def one_from_each(uint64_t key, int64_t n_items, int64_t n_stretches):
    """Cut some items into equal stretches, and return the index of a random one of each."""
    cdef int64_t[::1] drawn = np.empty(n_stretches, np.int64)
    cdef int64_t i, size, start = 0, spare = 0
    cdef int64_t least = n_items // n_stretches, n_longer = n_items % n_stretches
    with nogil:
        for i in range(n_stretches):
            spare += n_longer
            size = least + (spare >= n_stretches)
            spare -= (size - least) * n_stretches
            drawn[i] = start + <int64_t>(random_uniform(key, i) * size)
            start += size
    return drawn.base


def random_subset(Py_ssize_t n, double fraction, uint64_t key):
    """Flag `fraction` of n items: the nearest count and at least one, or about that if many."""
    result = np.ones(n, np.uint8)
    cdef uint8_t[::1] flags = result
    cdef uint64_t[::1] scratch = np.empty(n, np.uint64)
    keep_random_subset(&flags[0], n, fraction, key, &scratch[0])
    return result


cdef uint64_t select(uint64_t* values, Py_ssize_t n, Py_ssize_t rank) noexcept nogil:
    """Return the value of a given rank among distinct hashes, which need no careful pivot."""
    cdef Py_ssize_t i, below
    cdef uint64_t pivot, value
    while True:
        n -= 1
        pivot, below = values[n], 0
        for i in range(n):
            value = values[i]
            values[i] = values[below]
            values[below] = value
            below += value < pivot
        if rank == below:
            return pivot
        if rank < below:
            n = below
        else:
            values, n, rank = values + below, n - below, rank - below - 1


cdef void keep_random_subset(
    uint8_t* flags, Py_ssize_t n, double fraction, uint64_t key, uint64_t* scratch
) noexcept nogil:
    """Clear all but `fraction` of the set flags: those with the smallest hashes stay."""
    cdef Py_ssize_t i, n_set = 0, n_kept
    cdef uint64_t largest
    if fraction >= 1:
        return
    for i in range(n):
        n_set += flags[i]
    if draws_singly(n_set, fraction):
        for i in range(n):
            flags[i] &= not is_left_out(key, i, 1 - fraction)
        return
    n_set = 0
    for i in range(n):
        if flags[i]:
            scratch[n_set] = random_hash(key, i)
            n_set += 1
    n_kept = max(<Py_ssize_t>(fraction * n_set + 0.5), 1)
    if n_kept < n_set:
        largest = select(scratch, n_set, n_kept - 1)
        for i in range(n):
            flags[i] &= random_hash(key, i) <= largest
