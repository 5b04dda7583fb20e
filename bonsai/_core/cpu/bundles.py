"""Packing features with few bins into shared bytes, so that one update counts a row for all."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_ROWS_PER_CELL = 16  # with fewer, separating a node's table costs more than the updates saved


class Bundles(NamedTuple):
    """Every feature is in one bundle, most of them alone.

    Attributes
    ----------
    members : list of lists
        A bundle's byte is a number with one digit a member, the lowest first. Two-byte features
        come last, each alone.
    radix : array of shape (n_features,)
        How many values each feature's digit takes.
    """

    members: list[list[int]]
    radix: NDArray[np.int32]


def plan_bundles(bins: Sequence[NDArray[np.unsignedinteger]], n_bins: NDArray[np.int32]) -> Bundles:
    """Fill bytes with the smallest features first. `bins` has an array for each feature."""
    radix = n_bins.copy()
    limit = min(256, len(bins[0]) // _ROWS_PER_CELL)
    is_wide = np.array([column.itemsize == 2 for column in bins])
    is_small = (2 * (n_bins - 1) <= limit) & ~is_wide
    small = np.flatnonzero(is_small)
    for feature in small.tolist():
        radix[feature] = int(bins[feature].max()) + 1
    members = [[feature] for feature in np.flatnonzero(~is_small & ~is_wide).tolist()]
    size = limit + 1
    for feature in small[np.argsort(radix[small], kind="stable")].tolist():
        size *= int(radix[feature])
        if size > limit:
            members.append([])
            size = int(radix[feature])
        members[-1].append(feature)
    return Bundles(members + [[feature] for feature in np.flatnonzero(is_wide).tolist()], radix)


def pack(
    bins: Sequence[NDArray[np.uint8]],
    members: list[int],
    radix: NDArray[np.int32],
    packed: NDArray[np.uint8],
) -> NDArray[np.uint8]:
    """Write the byte of each row into `packed`, and return it."""
    packed[:] = bins[members[-1]]
    for feature in reversed(members[:-1]):
        packed *= np.uint8(radix[feature])
        packed += bins[feature]
    return packed
