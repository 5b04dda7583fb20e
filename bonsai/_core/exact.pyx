"""Sums and links whose bits do not depend on the machine or on the order of rows."""

from cython.parallel cimport prange, threadid
from libc.stdint cimport int64_t

from bonsai._core.arguments cimport expect
from bonsai._core.formulas cimport (
    N_EXPONENTS,
    LIMB_BITS,
    N_LOSSES,
    Limbs,
    largest_of,
    limbs_of,
    loss_name,
    portable_exp,
    portable_log,
    sigmoid,
)

import math
from fractions import Fraction

import numpy as np

LOSS_CODES = {loss_name(code).decode(): code for code in range(<int>N_LOSSES)}


cdef inline void add_limbs(int64_t* sums, Limbs limbs) noexcept nogil:
    sums[2 * limbs.exponent] += limbs.low
    sums[2 * limbs.exponent + 1] += limbs.high


def exact_sum(const double[::1] values, const int64_t[::1] copies=None, int n_threads=1):
    """Return the sum of `copies` times `values` as a Fraction, or None if one is not finite.

    The copies must total under 2^36.
    """
    cdef Py_ssize_t i
    cdef bint has_copies = copies is not None
    expect(not has_copies or copies.shape[0] == values.shape[0], "copies of each value")
    expect(n_threads > 0, "a thread")
    parts = np.zeros((n_threads, 2 * N_EXPONENTS), np.int64)
    cdef int64_t[:, ::1] limbs = parts
    for i in prange(values.shape[0], nogil=True, num_threads=n_threads, schedule="static"):
        add_limbs(&limbs[threadid(), 0], limbs_of(values[i], copies[i] if has_copies else 1))
    return as_fraction(parts.sum(axis=0))


def fsum(const double[:] values not None):
    """Return what `math.fsum` does, which for many values takes several times as long."""
    cdef Py_ssize_t i
    cdef int64_t[::1] limbs = np.zeros(2 * N_EXPONENTS, np.int64)
    for i in range(values.shape[0]):
        add_limbs(&limbs[0], limbs_of(values[i], 1))
    if limbs[2 * (N_EXPONENTS - 1)]:
        return math.fsum(values)
    numerator, denominator = as_ratio(limbs)
    return numerator / denominator


def as_fraction(const int64_t[::1] totals not None):
    """Return what the sums of `Limbs`, two for each exponent, come to; None if it is not finite."""
    expect(totals.shape[0] == 2 * N_EXPONENTS, "two sums for each exponent")
    return None if totals[2 * (N_EXPONENTS - 1)] else Fraction(*as_ratio(totals))


cdef tuple as_ratio(const int64_t[::1] sums):
    cdef Py_ssize_t at, lowest = -1
    numerator = 0
    for at in range(sums.shape[0]):
        if sums[at]:
            lowest = max(at // 2, 1) if lowest < 0 else lowest
            numerator += <object>sums[at] << (max(at // 2, 1) - lowest + at % 2 * LIMB_BITS)
    lowest -= 1075  # the exponent of the numerator's unit
    return numerator << max(lowest, 0), (<object>1) << max(-lowest, 0)


def log(double x):
    """Return the logarithm of a positive number."""
    return portable_log(x)


def apply_exp(double[::1] scores):
    """Replace each score with its exponential."""
    cdef Py_ssize_t i
    with nogil:
        for i in range(scores.shape[0]):
            scores[i] = portable_exp(scores[i])


def apply_log(double[::1] values):
    """Replace each positive value with its logarithm."""
    cdef Py_ssize_t i
    with nogil:
        for i in range(values.shape[0]):
            values[i] = portable_log(values[i])


def binary_probabilities(const double[::1] scores):
    """Return both classes' probabilities, each from its own side so that tails stay exact."""
    cdef Py_ssize_t i
    result = np.empty((scores.shape[0], 2))
    cdef double[:, ::1] probabilities = result
    with nogil:
        for i in range(scores.shape[0]):
            probabilities[i, 0], probabilities[i, 1] = sigmoid(-scores[i]), sigmoid(scores[i])
    return result


def apply_softmax(double[:, ::1] scores):
    """Replace each row of scores with its probabilities."""
    cdef Py_ssize_t i, k, n_classes = scores.shape[1]
    cdef double largest, total
    with nogil:
        for i in range(scores.shape[0]):
            largest, total = largest_of(&scores[i, 0], 1, n_classes), 0
            for k in range(n_classes):
                scores[i, k] = portable_exp(scores[i, k] - largest)
                total += scores[i, k]
            for k in range(n_classes):
                scores[i, k] /= total
