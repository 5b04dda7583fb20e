"""The statistics of each leaf's residuals, wherever its rows lie."""

import math

import numpy as np
from numpy.typing import NDArray

from bonsai._core import counting
from bonsai._core.leaf_refit import add_clipped_means, leaf_statistics
from bonsai._data import selection
from bonsai._data.weights import Weights
from bonsai._runtime.aliases import Floats, Indices

_SAMPLED_VALUES, _MARGIN = 1 << 14, 256  # four standard errors of a rank in that sample, or more


def refit_leaves(
    residuals: Floats,
    weights: Weights,
    leaves: NDArray[np.int32],
    selected: NDArray[np.uint8] | None,
    n_leaves: int,
    quantile: float,
    delta: float,
    n_threads: int,
) -> Floats:
    """Return the `leaf_statistics` of all rows that the communicator's members hold."""
    integers, communicator = weights.integers, weights.communicator
    if not communicator.is_shared:
        if n_leaves == 1 and integers is None and selected is None and not delta:
            residuals, integers = _around_quantile(residuals, quantile)
            leaves = leaves[: len(residuals)]
        return leaf_statistics(
            residuals, integers, leaves, selected, n_leaves, quantile, delta, n_threads
        )
    if selected is not None:
        rows = np.flatnonzero(selected)
        residuals, leaves = residuals[rows], leaves[rows]
        integers = None if integers is None else integers[rows]

    # Two rows have the quantile of a whole leaf: the value that reaches it, with the weight up to
    # there, and the next value, with the rest.
    totals = selection.totals(leaves, integers, n_leaves, communicator)
    ranks = np.ceil(quantile * totals).astype(np.int64)
    pivots, reached = selection.select(residuals, integers, leaves, ranks, communicator)
    following = np.full(n_leaves, np.inf)
    np.minimum.at(following, leaves, np.where(residuals > pivots[leaves], residuals, np.inf))
    pairs = np.append(pivots, communicator.reduce(following, np.minimum))
    shares = np.append(reached, totals - reached)
    owners = np.tile(np.arange(n_leaves, dtype=np.int32), 2)
    values = leaf_statistics(
        pairs, shares, owners, (shares > 0).view(np.uint8), n_leaves, quantile, 0.0, 1
    )
    if delta > 0:
        add_clipped_means(residuals, integers, leaves, values, delta, communicator)
    return values


def _around_quantile(values: Floats, quantile: float) -> tuple[Floats, Indices | None]:
    """Return two weighted values with the same quantile. numpy finds them in vector code."""
    rank = math.ceil(quantile * len(values))
    if not 0 < rank < len(values):
        return values, None
    near, n_below = _near_rank(values, rank)
    parted = np.partition(near, (own := rank - n_below) - 1)
    return np.array([parted[own - 1], parted[own:].min()]), np.array([rank, len(values) - rank])


def _near_rank(values: Floats, rank: int) -> tuple[Floats, int]:
    """Return some values that hold this rank and the next, and how many others lie below them."""
    if (step := len(values) // _SAMPLED_VALUES) < 16:
        return values, 0
    sample = np.concatenate([[-np.inf], np.sort(values[::step]), [np.inf]])
    low, high = sample.take([rank // step - _MARGIN, rank // step + _MARGIN], mode="clip")
    near, n_below = counting.between(np.ascontiguousarray(values), low, high)
    return (near, n_below) if n_below < rank < n_below + len(near) else (values, 0)
