"""Sums, losses and links whose bits do not depend on the machine or on the order of rows."""

from cython.parallel cimport prange, threadid
from libc.stdint cimport int64_t

from bonsai._core.arguments cimport expect
from bonsai._core.formulas cimport (
    CENSUS_SIZE,
    LIMB_BITS,
    N_LOSSES,
    SOFTMAX,
    Limbs,
    Loss,
    largest_of,
    limbs_of,
    loss_name,
    loss_of_row,
    portable_exp,
    portable_log,
    sigmoid,
)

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
    parts = np.zeros((n_threads, 2 * CENSUS_SIZE), np.int64)
    cdef int64_t[:, ::1] limbs = parts
    for i in prange(values.shape[0], nogil=True, num_threads=n_threads, schedule="static"):
        add_limbs(&limbs[threadid(), 0], limbs_of(values[i], copies[i] if has_copies else 1))
    return as_fraction(parts.sum(axis=0))


def as_fraction(totals):
    """Return what the sums of `Limbs`, two for each exponent, come to; None if it is not finite."""
    if totals[2 * (CENSUS_SIZE - 1)]:
        return None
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
    cdef Py_ssize_t i, y_stride = targets.shape[1] if targets.shape[0] > 1 else 0
    expect(
        parameters.shape[0] == scores.shape[1] > 0
        and targets.shape[0] in (1, scores.shape[1])
        and targets.shape[1] == scores.shape[0],
        "parameters and targets that match the scores",
    )
    for i in range(scores.shape[0] if loss == SOFTMAX else 0):
        expect(0 <= targets[0, i] < scores.shape[1], "labels that have a score")
    result = np.empty(scores.shape[0])
    cdef double[::1] losses = result
    for i in prange(scores.shape[0], nogil=True, num_threads=n_threads, schedule="static"):
        losses[i] = loss_of_row(
            loss, &parameters[0], &targets[0, i], y_stride, &scores[i, 0], 1, scores.shape[1]
        )
    return result
