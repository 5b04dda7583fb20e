"""The concordance index."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bonsai._core.survival import concordance
from bonsai._data.device_scores import DeviceScores, Raw, on_host
from bonsai._data.rows import Rows
from bonsai._data.timeline import latest_first
from bonsai._metrics.base import Metric, PerRows
from bonsai._runtime.aliases import Indices
from bonsai._runtime.devices import cuda

NAME = "concordance"


class Outlived(NamedTuple):
    """All members' rows by place, from the latest time to the earliest.

    The event at a place was outlived by the rows of the first `prefixes[place]` places. A censored
    row is known to be outlived by none.
    """

    rows: NDArray[np.int32]
    prefixes: NDArray[np.int32]
    weights: Indices

    @classmethod
    def of(cls, rows: Rows) -> Self:
        integers = rows.weights.integers
        own = rows.targets[0], np.ones(len(rows), np.int64) if integers is None else integers
        times, weights = map(np.concatenate, zip(*rows.communicator.gather(own), strict=True))
        order = latest_first(times)
        times = times[order]
        starts = np.flatnonzero(np.append(True, times[1:] != times[:-1]))
        prefixes = np.repeat(starts, np.diff(starts, append=len(times))) * (times > 0)
        return cls(order.astype(np.int32), prefixes.astype(np.int32), weights[order])


class Concordance(Metric):
    """Harrell's index. A pair weighs the product of its rows' weights.

    Every member of a cluster gets the scores of all, on the host.
    """

    def __init__(self) -> None:
        self._outlived = PerRows(Outlived.of)

    def __call__(self, raw: Raw, rows: Rows, n_threads: int) -> float:
        own: Outlived = self._outlived[rows]
        if isinstance(raw, DeviceScores) and not rows.communicator.is_shared:
            return -float(cuda().concordance(raw.kernels, raw.record(own), raw.array))
        risks = np.concatenate(rows.communicator.gather(on_host(raw)[0]))[own.rows]
        return -concordance(own.prefixes, np.unique(risks, return_inverse=True)[1], own.weights)
