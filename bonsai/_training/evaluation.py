"""Measuring a fit after each round, and the history that comes of it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from bonsai._core import counting
from bonsai._data import selection
from bonsai._data.rows import Rows
from bonsai._metrics.base import Loss, Metric
from bonsai._model.ensemble import Ensemble
from bonsai._model.forest import Forest
from bonsai._objectives.base import Objective
from bonsai._runtime.aliases import Floats
from bonsai._training.settings import Purpose, Settings
from bonsai._training.tracking import Scored, track

PARTS = ("train", "validation")
SAMPLE_ROWS = 20_000  # of the training rows, for a costly metric
_SPARE_DRAWS = 100  # beyond twice a class's quota, so that the lowest are among them

History = dict[str, Floats]
Snapshot = Callable[[], Ensemble]  # the model after one round

# A scorer that is not compiled: from the part's name, its raw scores and the model to a loss.
Scorer = Callable[[str, Floats, Snapshot], float]


def measure(metric: Metric, scored: Scored, settings: Settings) -> float:
    return metric(scored.raw(), scored.rows, settings.n_threads)


class Evaluation:
    """The metrics of a fit that has validation rows.

    `metrics` go by the suffix of their keys in the history, so the first has the empty one, unless
    `scoring` was a list: then it has both. If the model `is_shifted` from the booster's scores, the
    training rows are scored anew.
    """

    def __init__(
        self,
        metrics: Mapping[str, Metric | Scorer],
        start: Ensemble,
        train: Rows,
        validation: Rows,
        objective: Objective,
        settings: Settings,
        *,
        is_shifted: bool = False,
    ) -> None:
        self._train = track(start, train, settings) if is_shifted else None
        self._metrics, self._settings = metrics, settings
        self._loss, self._lowest_loss = Loss(objective), math.inf
        self._validation, self._sample = track(start, validation, settings), None
        is_costly = any(isinstance(own, Metric) and own.is_costly for own in metrics.values())
        if is_costly and train.weights.n_all_rows > SAMPLE_ROWS:
            self._sample = track(start, _sample_by_class(train, settings), settings)
        self._losses: dict[str, list[float]] = {p + key: [] for key in metrics for p in PARTS}

    def validation_loss(self, snapshot: Snapshot) -> float:
        """Return the first metric, as things stand."""
        return self._measure(self._metrics[""], "validation", self._validation, snapshot)

    def is_learning(self) -> bool:
        """Return whether the objective's validation loss is the lowest that this was asked at.

        An objective that has no loss counts as learning for as long as the score stands still.
        """
        if not self._loss.objective.has_loss:
            scores = self._losses["validation"]
            return not scores or scores[-1] == scores[0]
        if isinstance(self._metrics[""], Loss):
            return False
        before = self._lowest_loss
        self._lowest_loss = min(before, measure(self._loss, self._validation, self._settings))
        return self._lowest_loss < before

    def add_round(
        self, change: Sequence[Forest], booster: Scored, snapshot: Snapshot
    ) -> dict[str, float]:
        """Follow what a round added to the scores, and return its entries of the history."""
        booster = self._train or booster
        trees = self._validation.translate(change)
        for tracker in filter(None, (self._validation, self._sample, self._train)):
            tracker.add(trees)
        found: dict[int, list[float]] = {}
        losses: dict[str, float] = {}
        for key, metric in self._metrics.items():
            if id(metric) not in found:
                is_costly = isinstance(metric, Metric) and metric.is_costly
                parts = self._sample if is_costly and self._sample else booster, self._validation
                found[id(metric)] = [
                    self._measure(metric, part, scored, snapshot)
                    for part, scored in zip(PARTS, parts, strict=True)
                ]
            losses.update(zip((part + key for part in PARTS), found[id(metric)], strict=True))
        for key, loss in losses.items():
            self._losses[key].append(loss)
        return losses

    def history(self) -> History:
        return {key: np.array(losses) for key, losses in self._losses.items()}

    def _measure(
        self, metric: Metric | Scorer, part: str, scored: Scored, snapshot: Snapshot
    ) -> float:
        if isinstance(metric, Metric):
            return measure(metric, scored, self._settings)
        return metric(part, scored.scores(), snapshot)


def empty_history() -> History:
    return {part: np.empty(0) for part in PARTS}


def continued(earlier: History, n_rounds: int, added: History) -> History:
    """Join two histories so that entry i is round i + 1; a round that was not watched is NaN."""
    n_added = len(added["train"])
    if not n_added:
        return {key: losses[:n_rounds] for key, losses in earlier.items()}
    before, after = np.full(n_rounds, np.nan), np.full(n_added, np.nan)
    return {
        key: np.append(np.append(earlier.get(key, []), before)[:n_rounds], added.get(key, after))
        for key in earlier | added
    }


def _sample_by_class(rows: Rows, settings: Settings) -> Rows:
    """Draw equally many rows of each class, or all of a rare one, weighted to stand for all."""
    communicator, labels, n_threads = rows.communicator, rows.targets[0], settings.n_threads
    n_classes = 1 + int(max(communicator.gather(counting.largest_size(labels, n_threads))))
    sizes = communicator.reduce(counting.sum_by_index(labels, None, n_classes, 0, n_threads))
    quotas = np.minimum(sizes, max(SAMPLE_ROWS // n_classes, 1))
    key, limits = (
        settings.key(Purpose.METRIC_SAMPLE),
        (2 * quotas + _SPARE_DRAWS) / np.maximum(sizes, 1),
    )
    flags, draws = selection.draws_below(key, labels, limits, communicator, n_threads)
    rows = rows.take(flags)
    labels = rows.targets[0].astype(np.intp)
    quotas = np.minimum(quotas, selection.totals(labels, None, n_classes, rows.communicator))
    factors = (sizes / np.maximum(quotas, 1))[labels]
    weighted = replace(
        rows, sample_weight=factors if rows.sample_weight is None else factors * rows.sample_weight
    )
    return weighted.take(selection.lowest(draws, labels, quotas, rows.communicator))
