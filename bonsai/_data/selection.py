"""Exact order statistics of rows that a cluster holds. Only counts pass between its members."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bonsai._core import counting
from bonsai._runtime.aliases import Floats, Indices
from bonsai._runtime.communicator import Communicator

_SIGN = np.uint64(1 << 63)
_TABLE_BITS = 14  # of the counts of one pass, for all segments together
_LEAST_DIGIT_BITS, _MOST_DIGIT_BITS = 4, 11


def totals(
    segments: NDArray[np.integer], weights: Indices | None, n: int, communicator: Communicator
) -> Indices:
    """Return all members' weight in each of n segments. Sums under 2^53 are exact in float64."""
    return communicator.reduce(np.bincount(segments, weights, n).astype(np.int64, copy=False))


def select(
    values: Floats,
    weights: Indices | None,
    segments: NDArray[np.integer],
    ranks: Indices,
    communicator: Communicator,
) -> tuple[Floats, Indices]:
    """Find where each segment's weight, summed from its lowest value up, reaches its rank.

    The values' bits are fixed a digit at a time, each from a table of all members' counts.

    Returns
    -------
    value, reached : arrays of shape (n_segments,)
        The value, or NaN for rank 0; and the weight up to and including it.
    """
    bits = (values + 0.0).view(np.uint64)
    keys = bits ^ ((bits.view(np.int64) >> 63).view(np.uint64) | _SIGN)
    n, each, segments = len(ranks), np.arange(len(ranks)), segments.astype(np.intp, copy=False)
    width = min(max(_TABLE_BITS - (n - 1).bit_length(), _LEAST_DIGIT_BITS), _MOST_DIGIT_BITS)
    found, below = np.zeros(n, np.uint64), np.zeros(n, np.int64)
    for top in range(64, 0, -width):
        shift, radix = np.uint64(max(top - width, 0)), 1 << min(width, top)
        digits = (keys >> shift).view(np.int64) & (radix - 1)
        counts = totals(segments * radix + digits, weights, n * radix, communicator).reshape(
            n, radix
        )
        ends = below[:, np.newaxis] + counts.cumsum(axis=1)
        chosen = (ends >= ranks[:, np.newaxis]).argmax(axis=1)
        reached = ends[each, chosen]
        below = reached - counts[each, chosen]
        found |= chosen.astype(np.uint64) << shift
        left = np.flatnonzero(digits == chosen[segments])
        keys, segments = keys[left], segments[left]
        weights = None if weights is None else weights[left]
    return np.where(found >= _SIGN, found ^ _SIGN, ~found).view(np.float64), reached


def value_at(values: Floats, index: int, communicator: Communicator) -> float:
    """Return the value that would stand at `index` if all members' were sorted."""
    if not communicator.is_shared:
        return float(np.partition(values, index)[index])
    one_segment = np.zeros(len(values), np.intp)
    return float(select(values, None, one_segment, np.array([index + 1]), communicator)[0][0])


def lowest(
    values: Floats, segments: NDArray[np.integer], quotas: Indices, communicator: Communicator
) -> NDArray[np.bool_]:
    """Flag each segment's quota of lowest values; among equal ones, the earliest rows."""
    limits, reached = select(values, None, segments, quotas, communicator)
    flags = values <= limits[segments]
    if (reached > quotas).any():
        tied = np.flatnonzero(values == limits[segments])
        places = quotas - reached + totals(segments[tied], None, len(quotas), communicator)
        positions = communicator.positions(len(values))[tied].astype(np.float64)
        last = select(positions, None, segments[tied], places, communicator)[0]
        flags[tied] = positions <= last[segments[tied]]
    return flags


def draws_below(
    key: int, labels: NDArray[Any], limits: Floats, communicator: Communicator, n_threads: int = 1
) -> tuple[NDArray[np.bool_], Floats]:
    """Flag the rows whose draws are below their label's limit. Return the flags and those draws."""
    parts, start = [], 0
    for first, n in communicator.runs(len(labels)):
        parts.append(counting.draws_below(key, first, labels[start : start + n], limits, n_threads))
        start += n
    flags, draws = map(np.concatenate, zip(*parts, strict=True))
    return flags, draws
