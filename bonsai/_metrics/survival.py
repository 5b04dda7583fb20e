"""The concordance index."""

import numpy as np

from bonsai._core.survival import concordance
from bonsai._data.device_scores import Raw, on_host
from bonsai._data.rows import Rows
from bonsai._data.timeline import latest_first
from bonsai._metrics.base import Metric, PerRows
from bonsai._runtime.aliases import Floats, Indices

NAME = "concordance"


class Concordance(Metric):
    """Harrell's index. A pair weighs the product of its rows' weights.

    It is found on the host, and every member of a cluster gets the scores of all.
    """

    def __init__(self) -> None:
        self._sorted = PerRows(_by_time)

    def __call__(self, raw: Raw, rows: Rows, n_threads: int) -> float:
        order, times, weights = self._sorted[rows]
        risks = np.concatenate(rows.communicator.gather(on_host(raw)[0]))[order]
        return -concordance(times, np.unique(risks, return_inverse=True)[1], weights)


def _by_time(rows: Rows) -> tuple[Indices, Floats, Indices]:
    integers = rows.weights.integers
    own = rows.targets[0], np.ones(len(rows), np.int64) if integers is None else integers
    times, weights = map(np.concatenate, zip(*rows.communicator.gather(own), strict=True))
    order = latest_first(times)
    return order, times[order], weights[order]
