"""The classifier's losses. Targets are the indices of the labels."""

import functools
import math
from collections.abc import Callable

import numpy as np

from bonsai._core import exact
from bonsai._data.rows import Rows
from bonsai._objectives.base import NO_WEIGHT_SCORE, Objective
from bonsai._objectives.links import LOGIT, MULTINOMIAL_LOGIT
from bonsai._runtime.aliases import Floats, Mask

_MATCHING_STEPS, _MATCHING_TOLERANCE = 50, 1e-4


class LogLoss(Objective):
    name, title, boosting = "log_loss", "Log loss", 2 / 3
    # Newton's step is G / H, and H vanishes where the model is sure and wrong.
    step_bound = 2.0

    def __init__(self, n_classes: int) -> None:
        self.n_classes = n_classes
        self.parameters = (0.0,) * len(self._scores_of(np.zeros(max(n_classes, 2))))

    def _scores_of(self, log_shares: Floats) -> Floats:
        """Return the scores at which the classes have these shares."""
        raise NotImplementedError

    def unlearnt(self, base_scores: Floats) -> Mask:
        """Flag the classes that had no weight in the fit that started from these scores."""
        raise NotImplementedError

    def start_scores(self, rows: Rows, n_threads: int) -> Floats:
        """Return the log shares of the classes. With offsets, scale them until the shares match."""
        totals = rows.weights.by_class(rows.targets[0], max(self.n_classes, 2), n_threads)
        present = totals > 0
        log_shares = np.full(len(totals), NO_WEIGHT_SCORE)
        log_shares[present] = [exact.log(total / totals.sum()) for total in totals[present]]

        def mean_shares(logs: Floats) -> Floats:
            shares = self.link.predictions(rows.start_scores(self._scores_of(logs)))
            return np.array([rows.weights.mean(own) for own in shares])

        if rows.offsets is None:
            return self._scores_of(log_shares)
        return self._scores_of(match_shares(totals / totals.sum(), log_shares, mean_shares))


class Logistic(LogLoss):
    """Two classes, and one output."""

    formula, link = "logistic", LOGIT

    def _scores_of(self, log_shares: Floats) -> Floats:
        return log_shares[1:] - log_shares[0]

    def unlearnt(self, base_scores: Floats) -> Mask:
        return np.append(-base_scores, base_scores) == NO_WEIGHT_SCORE


class Softmax(LogLoss):
    """An output for each class."""

    formula, link = "softmax", MULTINOMIAL_LOGIT
    couples_outputs = True

    def _scores_of(self, log_shares: Floats) -> Floats:
        return log_shares[: self.n_classes]

    def unlearnt(self, base_scores: Floats) -> Mask:
        return base_scores == NO_WEIGHT_SCORE


@functools.cache
def log_loss(n_classes: int) -> LogLoss:
    return (Logistic if n_classes == 2 else Softmax)(n_classes)


def match_shares(wanted: Floats, logs: Floats, shares_at: Callable[[Floats], Floats]) -> Floats:
    """Scale the classes' odds until their mean probabilities are the wanted shares.

    A plain step always lowers the loss, but crawls where offsets spread the rows widely. A longer
    one is taken if the loss, which is convex, still falls at its end.
    """
    shares, stride = shares_at(logs), 1.0
    for _ in range(_MATCHING_STEPS):
        ratios = np.where(wanted > 0, wanted / np.maximum(shares, 1e-300), 1.0)
        step = np.array([exact.log(ratio) for ratio in ratios])
        if np.abs(step).max() < _MATCHING_TOLERANCE:
            break
        trial = logs + stride * step
        reached = shares_at(trial)
        falls = math.fsum(step * (wanted - reached)) > 0
        if falls or stride == 1:
            logs, shares = trial, reached
        stride = 2 * stride if falls else max(stride / 2, 1.0)
    return logs
