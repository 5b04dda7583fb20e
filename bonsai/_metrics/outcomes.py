"""What the metrics of one label a row, and of several, count and sort."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from bonsai._core import curves
from bonsai._data.device_scores import DeviceScores, Raw, on_host
from bonsai._data.rows import Rows
from bonsai._runtime.aliases import Floats, Indices
from bonsai._runtime.vector_code import best_build

# The factors of the true positives, false negatives and false positives in a score's two terms.
RATIOS: dict[str, Floats] = {
    "precision": np.array([[1.0, 0, 0], [1, 0, 1]]),
    "recall": np.array([[1.0, 0, 0], [1, 1, 0]]),
    "f1": np.array([[2.0, 0, 0], [2, 1, 1]]),
    "jaccard": np.array([[1.0, 0, 0], [1, 1, 1]]),
}


def ratio_of(factors: Floats, counts: Floats) -> Floats:
    """Take the three outcomes along the first axis. The ratio is 0 where it is undefined."""
    hits, missed, false = counts
    above, below = (a * hits + b * missed + c * false for a, b, c in factors)
    ratios: Floats = above / np.maximum(below, 1)
    return ratios


def count_outcomes(raw: Raw, labels: Floats, rows: Rows, n_classes: int, n_threads: int) -> Indices:
    """Return, for each class, the weights of the three outcomes among this member's rows."""
    integers = rows.sample_weights.integers
    if isinstance(raw, DeviceScores):
        return raw.count_outcomes(labels, integers, n_classes)
    count: Callable[..., Indices] = best_build("evaluation").count_outcomes
    return count(labels, raw, integers, n_classes, n_threads)


class Curves:
    """The labels and weights of all members' rows, for the areas under their curves."""

    def __init__(self, rows: Rows) -> None:
        self._communicator, integers = rows.communicator, rows.sample_weights.integers
        weights = np.ones(len(rows), np.int64) if integers is None else integers
        gathered = rows.communicator.gather((rows.targets.astype(np.int32), weights))
        self.labels: NDArray[np.int32] = np.hstack([labels for labels, _ in gathered])
        self._weights = np.concatenate([weights for _, weights in gathered])

    def areas(self, raw: Raw, positive: int, target: int = 0) -> tuple[float, float]:
        """Return the ROC AUC and the average precision of one output, for one of a target's labels.

        A cluster's members gather their scores on the host.
        """
        labels, is_shared = self.labels[target], self._communicator.is_shared
        if isinstance(raw, DeviceScores) and not is_shared:
            return raw.areas(labels, self._weights, positive)
        scores = on_host(raw)[0]
        if is_shared:
            scores = np.concatenate(self._communicator.gather(scores))
        return curves.areas(scores, self._weights * (2 * (labels == positive).view(np.int8) - 1))
