"""Metrics of several labels a row."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from bonsai._data.device_scores import DeviceScores, Raw
from bonsai._data.rows import Rows
from bonsai._metrics.base import Metric, PerRows
from bonsai._metrics.classification import MOST_LOG_LOSS
from bonsai._metrics.outcomes import RATIOS, Curves, count_outcomes, ratio_of
from bonsai._objectives.base import mean_formula
from bonsai._objectives.links import LOGITS
from bonsai._runtime.aliases import Floats

_HAS_ERROR = np.array([[0.0, 1, 1], [0, 1, 1]])  # as a ratio


def _mean(formula: str, rows: Rows, scores: Raw, n_threads: int, cap: float = math.inf) -> float:
    zeros = (0.0,) * len(scores)
    return mean_formula(formula, zeros, rows.targets, scores, rows.sample_weights, n_threads, cap)


class MeanLogLoss(Metric):
    """The mean of each label's. scikit-learn's log_loss would take the labels for classes."""

    def __call__(self, raw: Raw, rows: Rows, n_threads: int) -> float:
        return _mean("logistic", rows, raw, n_threads, MOST_LOG_LOSS)


class MeanBrier(Metric):
    """The mean of each label's."""

    def __call__(self, raw: Raw, rows: Rows, n_threads: int) -> float:
        return 2 * _mean("squared", rows, LOGITS.apply(raw), n_threads)


def _mean_over_rows(ratio: Floats, raw: Raw, rows: Rows) -> float:
    """Take the ratio of each row's outcomes over its labels."""
    if isinstance(raw, DeviceScores):
        return raw.ratios(rows.targets, ratio).mean(rows.sample_weights)
    said, truth = raw > 0, rows.targets > 0
    counts = np.array([said & truth, ~said & truth, said & ~truth]).sum(axis=1, dtype=np.float64)
    return rows.sample_weights.mean(ratio_of(ratio, counts))


class SubsetAccuracy(Metric):
    """The share of the rows whose labels are all right."""

    def __call__(self, raw: Raw, rows: Rows, n_threads: int) -> float:
        return _mean_over_rows(_HAS_ERROR, raw, rows) - 1


class OfLabels(Metric):
    """A ratio of outcomes, which is 0 where it is undefined, and scikit-learn's average of it."""

    def __init__(self, ratio: str, average: str) -> None:
        self._ratio, self._average = RATIOS[ratio], average

    def __call__(self, raw: Raw, rows: Rows, n_threads: int) -> float:
        if self._average == "samples":
            return -_mean_over_rows(self._ratio, raw, rows)
        by_label = [
            count_outcomes(raw[k : k + 1], labels, rows, 2, n_threads)[1]
            for k, labels in enumerate(rows.targets)
        ]
        counts = rows.communicator.reduce(np.array(by_label)).T.astype(np.float64)
        if self._average == "micro":
            counts = np.array([[math.fsum(own)] for own in counts])
        shares = counts[0] + counts[1] if self._average == "weighted" else np.ones(counts.shape[1])
        return -math.fsum(ratio_of(self._ratio, counts) * shares) / (math.fsum(shares) or 1.0)


class MeanArea(Metric):
    """The mean over the labels of the ROC AUC or the average precision.

    A label that is constant in the rows has no curve, and is left out.
    """

    is_costly = True

    def __init__(self, which: int) -> None:
        self._which, self._curves = which, PerRows(_curves_and_varying)

    def __call__(self, raw: Raw, rows: Rows, n_threads: int) -> float:
        curves, varying = self._curves[rows]
        if not varying:
            raise ValueError("it needs a label that some of the watched rows have, and some lack")
        areas = [curves.areas(raw[k : k + 1], 1, k)[self._which] for k in varying]
        return -math.fsum(areas) / len(areas)


def _curves_and_varying(rows: Rows) -> tuple[Curves, list[int]]:
    curves = Curves(rows)
    return curves, [k for k, labels in enumerate(curves.labels) if labels.min() < labels.max()]


METRICS: dict[str, Callable[[], Metric]] = {
    "neg_log_loss": MeanLogLoss,
    "neg_brier_score": MeanBrier,
    "accuracy": SubsetAccuracy,
    **{
        f"{ratio}_{average}": partial(OfLabels, ratio, average)
        for ratio in RATIOS
        for average in ("micro", "macro", "weighted", "samples")
    },
    "roc_auc": partial(MeanArea, 0),
    "average_precision": partial(MeanArea, 1),
}


def make_metric(name: str) -> Metric:
    if name not in METRICS:
        raise ValueError(
            "y has several labels a row. Use neg_log_loss, neg_brier_score, accuracy, roc_auc, "
            "average_precision, or an average such as f1_micro, f1_macro or f1_samples"
        )
    return METRICS[name]()
