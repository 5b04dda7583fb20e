"""Sums, losses and links whose bits do not depend on the machine or on the order of rows."""

from cython.parallel cimport prange, threadid
from libc.stdint cimport int64_t

from bonsai._core.formulas cimport (
    CENSUS_SIZE,
    HUBER,
    LOGISTIC,
    PINBALL,
    SOFTMAX,
    SQUARED,
    TWEEDIE,
    Loss,
    biased_exponent,
    bits_of,
    portable_exp,
    portable_log,
    row_loss,
    sigmoid,
)

from fractions import Fraction

import numpy as np

LOSS_CODES = {
    "squared": SQUARED,
    "pinball": PINBALL,
    "huber": HUBER,
    "logistic": LOGISTIC,
    "tweedie": TWEEDIE,
    "softmax": SOFTMAX,
}

cdef enum:
    LIMB_BITS = 26


cdef inline void add_limbs(int64_t* limbs, double value, int64_t copies) noexcept nogil:
    cdef int64_t exponent = biased_exponent(value), bits = bits_of(value)
    cdef int64_t mantissa = bits & ((<int64_t>1 << 52) - 1) | <int64_t>(exponent > 0) << 52
    copies *= 1 | bits >> 63
    limbs[2 * exponent] += copies * (mantissa & ((1 << LIMB_BITS) - 1))
    limbs[2 * exponent + 1] += copies * (mantissa >> LIMB_BITS)


def exact_sum(const double[::1] values, const int64_t[::1] copies=None, int n_threads=1):
    """Return the sum of `copies` times `values` as a Fraction, or None if one is not finite.

    Mantissas are added as integers, apart for each exponent. The copies must total under 2^36.
    """
    cdef Py_ssize_t i
    cdef bint has_copies = copies is not None
    parts = np.zeros((n_threads, 2 * CENSUS_SIZE), np.int64)
    cdef int64_t[:, ::1] limbs = parts
    cdef Py_ssize_t n_bad = 0
    for i in prange(values.shape[0], nogil=True, num_threads=n_threads, schedule="static"):
        n_bad += biased_exponent(values[i]) == CENSUS_SIZE - 1
        add_limbs(&limbs[threadid(), 0], values[i], copies[i] if has_copies else 1)
    if n_bad:
        return None
    totals = parts.sum(axis=0)
    numerator = 0
    for at in np.flatnonzero(totals).tolist():
        numerator += int(totals[at]) << (max(at // 2, 1) - 1 + at % 2 * LIMB_BITS)
    return Fraction(numerator, (<object>1) << 1074)


def log(double x):
    """Return the logarithm of a positive number."""
    return portable_log(x)


def apply_exp(double[::1] scores):
    """Replace each score with its exponential."""
    cdef Py_ssize_t i
    with nogil:
        for i in range(scores.shape[0]):
            scores[i] = portable_exp(scores[i])


def binary_probabilities(const double[::1] scores):
    """Return both classes' probabilities, each from its own side so that tails stay exact."""
    cdef Py_ssize_t i
    result = np.empty((scores.shape[0], 2))
    cdef double[:, ::1] probabilities = result
    with nogil:
        for i in range(scores.shape[0]):
            probabilities[i, 0], probabilities[i, 1] = sigmoid(-scores[i]), sigmoid(scores[i])
    return result


cdef inline double largest_of(const double* scores, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t k
    cdef double largest = scores[0]
    for k in range(1, n):
        largest = max(largest, scores[k])
    return largest


def apply_softmax(double[:, ::1] scores):
    """Replace each row of scores with its probabilities."""
    cdef Py_ssize_t i, k, n_classes = scores.shape[1]
    cdef double largest, total
    with nogil:
        for i in range(scores.shape[0]):
            largest, total = largest_of(&scores[i, 0], n_classes), 0
            for k in range(n_classes):
                scores[i, k] = portable_exp(scores[i, k] - largest)
                total += scores[i, k]
            for k in range(n_classes):
                scores[i, k] /= total


cdef inline double softmax_loss(const double* scores, Py_ssize_t n, int label) noexcept nogil:
    cdef Py_ssize_t k
    cdef double largest = largest_of(scores, n), total = 0
    for k in range(n):
        total += portable_exp(scores[k] - largest)
    return portable_log(total) + (largest - scores[label])


def row_losses(
    Loss loss,
    const double[::1] parameters,
    const double[:, ::1] targets,
    const double[:, ::1] scores,
    int n_threads,
):
    """Return each row's loss, averaged over outputs.

    `targets` has shape (1 or n_outputs, n_rows), and `scores` (n_rows, n_outputs).
    """
    cdef Py_ssize_t i, k, n_outputs = scores.shape[1]
    cdef double total
    result = np.empty(scores.shape[0])
    cdef double[::1] losses = result
    for i in prange(scores.shape[0], nogil=True, num_threads=n_threads, schedule="static"):
        if loss == SOFTMAX:
            losses[i] = softmax_loss(&scores[i, 0], n_outputs, <int>targets[0, i])
            continue
        total = 0
        for k in range(n_outputs):
            total = total + row_loss(
                loss, parameters[k], targets[k % targets.shape[0], i], scores[i, k]
            )
        losses[i] = total / n_outputs
    return result
