"""Metrics of a classifier's probabilities, of its labels and of the order of its scores.

Each is made from the objective and the labels of its classes.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from bonsai._core import exact
from bonsai._data.device_scores import DeviceScores, Raw, on_host
from bonsai._data.rows import Rows
from bonsai._metrics.base import Metric, PerRows
from bonsai._metrics.outcomes import RATIOS, Curves, count_outcomes, ratio_of
from bonsai._objectives.base import mean_formula
from bonsai._objectives.classification import LogLoss
from bonsai._runtime.aliases import Floats
from bonsai._runtime.vector_code import best_build

MOST_LOG_LOSS = -exact.log(np.finfo(float).eps)  # scikit-learn clips probabilities there


def _positive_class(classes: Sequence[Any]) -> int:
    """Return the class that scikit-learn's named scorers count as positive: the one labelled 1."""
    if len(classes) > 2:
        raise ValueError(f"it takes two classes, and y has {len(classes)}; add _macro to its name")
    if 1 not in classes:
        raise ValueError(
            f"it counts the label 1 as positive, and the classes are {list(classes)}. Pass y as "
            "booleans, or give a scorer from sklearn.metrics.make_scorer with pos_label"
        )
    return classes.index(1)


def _probabilities(raw: Raw, n_classes: int, n_threads: int) -> Raw:
    """Return each output's probability."""
    if n_classes == 1:
        return np.ones_like(on_host(raw))
    if isinstance(raw, DeviceScores):
        return raw.converted("probabilities")
    shares: Floats = best_build("evaluation").probabilities(raw, n_threads)
    return shares


class ClippedLogLoss(Metric):
    def __init__(self, objective: LogLoss, classes: Sequence[Any]) -> None:
        self._objective = objective

    def __call__(self, raw: Raw, rows: Rows, n_threads: int) -> float:
        own, weights = self._objective, rows.sample_weights
        return mean_formula(
            own.formula, own.parameters, rows.targets, raw, weights, n_threads, MOST_LOG_LOSS
        )


class Brier(Metric):
    """The squared error of the second class's probability, or its sum over more classes."""

    def __init__(self, objective: LogLoss, classes: Sequence[Any]) -> None:
        self._zeros, self._n_classes = objective.parameters, len(classes)
        scored = np.arange(len(classes))[-objective.n_outputs :, np.newaxis]
        self._truths = PerRows(lambda rows: (rows.targets == scored).astype(np.float64))

    def __call__(self, raw: Raw, rows: Rows, n_threads: int) -> float:
        shares, truths = _probabilities(raw, self._n_classes, n_threads), self._truths[rows]
        mean = mean_formula("squared", self._zeros, truths, shares, rows.sample_weights, n_threads)
        return 2 * len(shares) * mean


class OfLabels(Metric):
    """A ratio of each class's outcomes, which is 0 where it is undefined, and an average of those.

    `average` is "binary", "micro", "macro" or "weighted", as in scikit-learn; or "balanced", the
    mean over the classes that the rows have.
    """

    def __init__(
        self, objective: LogLoss, classes: Sequence[Any], *, ratio: str, average: str
    ) -> None:
        self._n_classes, self._ratio, self._average = len(classes), RATIOS[ratio], average
        self._positive = _positive_class(classes) if average == "binary" else None

    def __call__(self, raw: Raw, rows: Rows, n_threads: int) -> float:
        counts = count_outcomes(raw, rows.targets[0], rows, self._n_classes, n_threads)
        counts = rows.communicator.reduce(counts)
        if self._average == "micro":
            counts = counts.sum(axis=0, keepdims=True)
        if self._positive is not None:
            counts = counts[[self._positive]]
        hits, missed, false = outcomes = counts.T.astype(np.float64)
        shares = {
            "weighted": hits + missed,
            "balanced": np.sign(hits + missed),
            "macro": np.sign(hits + missed + false),
        }.get(self._average, np.ones(1))
        return -_average(ratio_of(self._ratio, outcomes), shares)


def _average(values: Floats, shares: Floats) -> float:
    return math.fsum(values * shares) / math.fsum(shares)


class OfOrder(Metric):
    """An area under the curve that a threshold on one class's scores draws against the rest."""

    is_costly = True

    def __init__(self, objective: LogLoss, classes: Sequence[Any]) -> None:
        self._n_classes = len(classes)
        self._curves = PerRows(Curves)

    def _areas(self, raw: Raw, rows: Rows, positive: int) -> tuple[float, float]:
        own: Curves = self._curves[rows]
        return own.areas(raw, positive)


class RocAuc(OfOrder):
    def __init__(self, objective: LogLoss, classes: Sequence[Any]) -> None:
        super().__init__(objective, classes)
        if len(classes) > 2:
            raise ValueError(f"it takes two classes, and y has {len(classes)}; use roc_auc_ovr")

    def __call__(self, raw: Raw, rows: Rows, n_threads: int) -> float:
        return -self._areas(raw, rows, 1)[0]


class OneVsRestAuc(OfOrder):
    """The mean of each class's ROC AUC, by its probability."""

    def __init__(self, objective: LogLoss, classes: Sequence[Any], *, weighted: bool) -> None:
        super().__init__(objective, classes)
        self._is_weighted = weighted
        self._totals = PerRows(
            lambda rows: rows.sample_weights.by_class(rows.targets[0], len(classes))
        )

    def __call__(self, raw: Raw, rows: Rows, n_threads: int) -> float:
        shares = _probabilities(raw, self._n_classes, n_threads)
        if len(shares) == 1:
            return -self._areas(shares, rows, 1)[0]
        totals = self._totals[rows]
        if not totals.all():
            raise ValueError("it needs rows of every class, and the watched rows lack one")
        areas = np.array([self._areas(shares[k : k + 1], rows, k)[0] for k in range(len(shares))])
        return -_average(areas, totals if self._is_weighted else np.ones(len(areas)))


class AveragePrecision(OfOrder):
    """With more than two classes, the mean of each one's, by its raw score."""

    def __init__(self, objective: LogLoss, classes: Sequence[Any]) -> None:
        super().__init__(objective, classes)
        self._positive = _positive_class(classes) if len(classes) <= 2 else None

    def __call__(self, raw: Raw, rows: Rows, n_threads: int) -> float:
        if self._positive is None:
            areas = [self._areas(raw[k : k + 1], rows, k)[1] for k in range(len(raw))]
            return -math.fsum(areas) / len(raw)
        if not self._positive:
            raw = raw.converted("negative") if isinstance(raw, DeviceScores) else -raw
        return -self._areas(raw, rows, self._positive)[1]


METRICS: dict[str, Callable[[LogLoss, Sequence[Any]], Metric]] = {
    "neg_log_loss": ClippedLogLoss,
    "neg_brier_score": Brier,
    "accuracy": partial(OfLabels, ratio="recall", average="micro"),
    "balanced_accuracy": partial(OfLabels, ratio="recall", average="balanced"),
    **{ratio: partial(OfLabels, ratio=ratio, average="binary") for ratio in RATIOS},
    **{
        f"{ratio}_{average}": partial(OfLabels, ratio=ratio, average=average)
        for ratio in RATIOS
        for average in ("micro", "macro", "weighted")
    },
    "roc_auc": RocAuc,
    "roc_auc_ovr": partial(OneVsRestAuc, weighted=False),
    "roc_auc_ovr_weighted": partial(OneVsRestAuc, weighted=True),
    "average_precision": AveragePrecision,
}
