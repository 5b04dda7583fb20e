"""The loss of several labels a row. Targets have a row of zeros and ones for each label."""

from collections.abc import Sequence

import numpy as np

from bonsai._core import exact
from bonsai._data.device_scores import Raw
from bonsai._data.rows import Rows
from bonsai._objectives.base import Objective
from bonsai._objectives.classification import LogLoss, match_shares
from bonsai._objectives.links import LOGITS
from bonsai._runtime.aliases import Floats

_UNSEEN_ROWS = 0.5  # that stand for an answer which no row gives


class MultiLabel(Objective):
    """The mean over the labels of each one's logistic loss.

    Its `parameters` are the weights of each label's ones, beside 1 for its zeros.
    """

    title, boosting, step_bound, link = LogLoss.title, LogLoss.boosting, LogLoss.step_bound, LOGITS
    has_one_unit = True

    def __init__(self, weights: Sequence[float]) -> None:
        self.parameters = tuple(weights)
        self.formula = "logistic" if set(weights) == {1.0} else "tilted"

    def start_scores(self, rows: Rows, n_threads: int) -> Floats:
        """Return each label's log odds. A constant label gets those of half a row against all."""
        totals = label_totals(rows) * np.column_stack([np.ones(self.n_outputs), self.parameters])
        totals[totals == 0] = _UNSEEN_ROWS
        scores = np.array([exact.log(ones / zeros) for zeros, ones in totals])
        if rows.offsets is None:
            return scores
        pairs = zip(totals, scores, strict=True)
        return np.array([self._matched(rows, label, *pair) for label, pair in enumerate(pairs)])

    def _matched(self, rows: Rows, label: int, totals: Floats, score: float) -> float:
        """Return the score at which a label's mean probability, with the offsets, is its share."""
        assert rows.offsets is not None
        offsets, factors = (
            rows.offsets[label],
            1 + (self.parameters[label] - 1) * rows.targets[label],
        )

        def mean_shares(logs: Floats) -> Floats:
            shares = exact.binary_probabilities(offsets + (logs[1] - logs[0]))
            means = np.array([rows.weights.mean(own * factors) for own in shares.T])
            return means / means.sum()

        logs = match_shares(totals / totals.sum(), np.array([0.0, score]), mean_shares)
        return float(logs[1] - logs[0])

    def strata(self, targets: Floats) -> Floats:
        """Return a number that differs between most sets of labels."""
        return np.arange(1.0, len(targets) + 1) @ targets  # whole, and so exact in any order

    def output_losses(self, scores: Raw, rows: Rows, n_threads: int) -> list[float]:
        """A rare label's loss is too noisy to be judged by itself."""
        return [self.mean_loss(scores, rows, rows.weights, n_threads)]


def label_totals(rows: Rows) -> Floats:
    """Return the weight of each label's zeros and ones, of shape (n_labels, 2).

    It is counted in rows: of weight 1 if weights stand for repeats, and else of the mean weight.
    """
    integers = rows.weights.integers
    weights = np.ones(len(rows)) if integers is None else integers.astype(np.float64)
    own = np.append(rows.targets @ weights, weights.sum())  # whole, and so exact in any order
    *ones, total = rows.communicator.reduce(own.astype(np.int64)).astype(np.float64)
    row = 1.0 if rows.weights.factors is None else total / rows.weights.n_all_rows
    return np.column_stack([total - np.array(ones), ones]) / row
