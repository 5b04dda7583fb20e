"""Metrics of several labels a row. Those that count or sort read a GPU's scores on the host."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from bonsai._core import curves
from bonsai._data.device_scores import Raw, on_host
from bonsai._data.rows import Rows
from bonsai._metrics.base import Metric, PerRows
from bonsai._metrics.classification import MOST_LOG_LOSS, RATIOS
from bonsai._objectives.base import mean_formula
from bonsai._objectives.links import LOGITS
from bonsai._runtime.aliases import Floats, Indices, Mask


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


class SubsetAccuracy(Metric):
    """The share of the rows whose labels are all right."""

    def __call__(self, raw: Raw, rows: Rows, n_threads: int) -> float:
        is_right = ((on_host(raw) > 0) == (rows.targets > 0)).all(axis=0)
        return -rows.sample_weights.mean(is_right.astype(np.float64))


class OfLabels(Metric):
    """A ratio of outcomes, which is 0 where it is undefined, and scikit-learn's average of it."""

    def __init__(self, ratio: str, average: str) -> None:
        self._ratio, self._average = RATIOS[ratio], average

    def __call__(self, raw: Raw, rows: Rows, n_threads: int) -> float:
        said, truth = on_host(raw) > 0, rows.targets > 0
        outcomes = said & truth, ~said & truth, said & ~truth
        if self._average == "samples":
            return -rows.sample_weights.mean(self._ratios(np.sum(outcomes, axis=1)))
        counts = np.array([_weigh(flags, rows.sample_weights.integers) for flags in outcomes])
        counts = rows.communicator.reduce(counts).astype(np.float64)
        if self._average == "micro":
            counts = np.array([[math.fsum(own)] for own in counts])
        shares = counts[0] + counts[1] if self._average == "weighted" else np.ones(counts.shape[1])
        return -math.fsum(self._ratios(counts) * shares) / (math.fsum(shares) or 1.0)

    def _ratios(self, counts: Floats | Indices) -> Floats:
        hits, missed, false = counts.astype(np.float64)
        above, below = self._ratio(hits, missed, false)
        return above / np.maximum(below, 1)


def _weigh(flags: Mask, integers: Indices | None) -> Indices:
    return flags.sum(axis=1, dtype=np.int64) if integers is None else flags @ integers


class MeanArea(Metric):
    """The mean over the labels of the ROC AUC or the average precision.

    A label that is constant in the rows has no curve, and is left out.
    """

    is_costly = True

    def __init__(self, which: int) -> None:
        self._which, self._signed = which, PerRows(_signed_weights)

    def __call__(self, raw: Raw, rows: Rows, n_threads: int) -> float:
        scores, signed = on_host(raw), self._signed[rows]
        if not signed:
            raise ValueError("it needs a label that some of the watched rows have, and some lack")
        if rows.communicator.is_shared:
            scores = np.hstack(rows.communicator.gather(scores))
        areas = [curves.areas(scores[label], own)[self._which] for label, own in signed.items()]
        return -math.fsum(areas) / len(areas)


def _signed_weights(rows: Rows) -> dict[int, Indices]:
    """Return, for each label that varies, all members' weights: negated where a row lacks it."""
    integers = rows.sample_weights.integers
    weights = np.ones(len(rows), np.int64) if integers is None else integers
    signed = np.hstack(rows.communicator.gather(np.where(rows.targets > 0, weights, -weights)))
    return {label: own for label, own in enumerate(signed) if own.min() < 0 < own.max()}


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
