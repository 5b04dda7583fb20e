"""scikit-learn's scores by round and its stopping rule, as a callback."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import xlogy
from sklearn.metrics import get_scorer

from bonsai._data.checks import Floats, as_weights
from bonsai._estimators.base import BaseBonsai
from bonsai._estimators.parts import Part
from bonsai._model.model import Model
from bonsai._training.progress import Progress

_HALVED = ("squared_error", "poisson", "gamma")


class Sample(NamedTuple):
    X: Any
    y: Any
    weights: Any


class Watcher:
    """Records scores, of which higher is better, and stops a fit that no longer raises them.

    Parameters
    ----------
    samples : dict
        The "train" rows, and the "validation" rows if there are any. The last of these decide.
    earlier : dict or None
        The scores of the fit that a warm start continues. Without them, the first score is that
        of the model before its first round.
    snapshot : callable
        Makes a fitted estimator of a model.

    Attributes
    ----------
    scores : dict
        A list for each sample.
    """

    def __init__(
        self,
        samples: Mapping[str, Sample],
        earlier: Mapping[str, Sequence[float]] | None,
        snapshot: Callable[[Model], BaseBonsai],
        patience: int,
        tol: float,
    ) -> None:
        self._samples, self._snapshot, self._patience, self._tol = samples, snapshot, patience, tol
        self._is_fresh = earlier is None
        self._conversions: dict[str, tuple[float, float]] = {}
        self.scores = {part: list(earlier[part]) if earlier else [] for part in samples}

    def __call__(self, progress: Progress) -> bool:
        if not self._conversions:
            self._begin(progress.model)
        for part in self._samples:
            self._record(part, progress.losses[part])
        *_, watched = self.scores.values()
        if len(watched) <= self._patience:
            return False
        bar, *recent = watched[-self._patience - 1 :]
        return not any(score > bar + self._tol for score in recent)

    def _begin(self, model: Model) -> None:
        """Called after the first round, as only then is all input checked and the start known."""
        start = self._snapshot(
            Model(model.base_scores, model._forest[:0], model._cuts, model._names)
        )
        for part, sample in self._samples.items():
            rows = _read(start, sample)
            self._conversions[part] = _conversion(start, rows)
            if self._is_fresh:
                self._record(part, _loss(start, rows))

    def _record(self, part: str, loss: float) -> None:
        factor, shift = self._conversions[part]
        self.scores[part].append(-(factor * loss + shift))


def _read(estimator: BaseBonsai, sample: Sample) -> Part:
    table, _ = estimator._read(sample.X, None)
    n_rows = table.shape[0]
    weights = as_weights(sample.weights, n_rows, "sample_weight")
    targets = estimator._make_task(estimator.params_, sample.y, n_rows, None, True).targets
    return Part(
        sample.X, sample.y, weights, table, targets, weights, None
    ).without_weightless_rows()


def _loss(estimator: BaseBonsai, part: Part) -> float:
    """Return what `history_` would record for this estimator."""
    if scoring := estimator.params_["scoring"]:
        X, y, keywords = part.for_scorer()
        return -float(get_scorer(scoring)(estimator, X, y, **keywords))
    rows = part.to_rows()
    return estimator._objective().mean_loss(rows, estimator.model_._scores(rows.table, None, 1), 1)


def _conversion(estimator: BaseBonsai, part: Part) -> tuple[float, float]:
    """Return the factor and shift that turn an entry of `history_` into scikit-learn's loss.

    That loss is half of a deviance, less the terms that depend on y alone.
    """
    loss = estimator.params_["objective"]
    if estimator.params_["scoring"] or loss not in _HALVED:
        return 1.0, 0.0
    if loss == "squared_error":
        return 0.5, 0.0
    y: Floats = part.own_targets()[0]
    return 0.5, part.own_weights().mean(y - xlogy(y, y) if loss == "poisson" else np.log(y) + 1)
