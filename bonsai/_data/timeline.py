"""Rows in the order of their survival times."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bonsai._data.rows import Rows
from bonsai._runtime.aliases import Floats, Indices

LEAST_TIME = float(np.finfo(np.float64).tiny)  # stands for 0


def latest_first(signed_times: Floats) -> Indices:
    """Order rows by falling time. At one time the censored, whose times are negated, come first."""
    bits = signed_times.view(np.uint64)
    return np.argsort(~(bits << np.uint64(1)) ^ (bits >> np.uint64(63)), kind="stable")


class Timeline(NamedTuple):
    """The arrays of `RiskSets` in cox.h that stay as they are."""

    rows: NDArray[np.int32]
    first: NDArray[np.int32]
    last: NDArray[np.int32]
    weights: Floats
    events: NDArray[np.uint8]

    @classmethod
    def of(cls, rows: Rows) -> Self:
        return rows.memo(cls, lambda: cls._sorted(rows))

    @classmethod
    def _sorted(cls, rows: Rows) -> Self:
        order = latest_first(rows.targets[0])
        signed = rows.targets[0][order]
        starts = np.flatnonzero(np.diff(np.abs(signed), prepend=np.inf, append=-np.inf))
        sizes, starts = np.diff(starts), starts.astype(np.int32)
        return cls(
            order.astype(np.int32),
            np.repeat(starts[:-1], sizes),
            np.repeat(starts[1:] - 1, sizes),
            np.ones(len(order)) if rows.weight is None else rows.weight[order],
            (signed > 0).view(np.uint8),
        )
