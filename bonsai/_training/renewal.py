"""The statistics of each leaf's residuals, wherever its rows lie."""

import numpy as np
from numpy.typing import NDArray

from bonsai._core.renewal import add_clipped_means, leaf_statistics
from bonsai._data import selection
from bonsai._data.checks import Floats
from bonsai._data.weights import Weights


def renew(
    residuals: Floats,
    weights: Weights,
    leaves: NDArray[np.int32],
    selected: NDArray[np.uint8] | None,
    n_leaves: int,
    quantile: float,
    delta: float,
    n_threads: int,
) -> Floats:
    """Return the `leaf_statistics` of all rows of the weights' group."""
    integers, group = weights.integers, weights.group
    if not group.is_shared:
        return leaf_statistics(
            residuals, integers, leaves, selected, n_leaves, quantile, delta, n_threads
        )
    if selected is not None:
        rows = np.flatnonzero(selected)
        residuals, leaves = residuals[rows], leaves[rows]
        integers = None if integers is None else integers[rows]

    # Two rows have the quantile of a whole leaf: the value that reaches it, with the weight up to
    # there, and the next value, with the rest.
    totals = selection.totals(leaves, integers, n_leaves, group)
    ranks = np.ceil(quantile * totals).astype(np.int64)
    pivots, reached = selection.select(residuals, integers, leaves, ranks, group)
    following = np.full(n_leaves, np.inf)
    np.minimum.at(following, leaves, np.where(residuals > pivots[leaves], residuals, np.inf))
    pairs = np.append(pivots, group.reduce(following, np.minimum))
    shares = np.append(reached, totals - reached)
    owners = np.tile(np.arange(n_leaves, dtype=np.int32), 2)
    values = leaf_statistics(
        pairs, shares, owners, (shares > 0).view(np.uint8), n_leaves, quantile, 0.0, 1
    )
    if delta > 0:
        add_clipped_means(residuals, integers, leaves, values, delta, group)
    return values
