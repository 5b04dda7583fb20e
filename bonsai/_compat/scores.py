"""scikit-learn's scores by round, as a callback that also stops the fit."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from scipy.special import xlogy

from bonsai._data.checks import as_weights
from bonsai._estimators.access import unwrap, watched_loss
from bonsai._estimators.arguments import Sample
from bonsai._estimators.base import BaseBonsai
from bonsai._model.ensemble import Ensemble
from bonsai._model.model import ensemble_of
from bonsai._objectives.base import Objective
from bonsai._objectives.regression import Gamma, Poisson, SquaredError
from bonsai._runtime.aliases import Floats
from bonsai._training.progress import Progress
from bonsai._training.stopping import EarlyStopping

# scikit-learn's loss is half of these deviances, plus a term that depends on y alone.
_HALVED: dict[type[Objective], Callable[[Floats], Floats]] = {
    SquaredError: np.zeros_like,
    Poisson: lambda y: y - xlogy(y, y),
    Gamma: lambda y: np.log(y) + 1,
}


class Watcher:
    """Records scores, of which higher is better, and stops a fit that no longer raises them.

    Parameters
    ----------
    samples : dict
        The "train" rows, and the "validation" rows if there are any. The last of these decide.
    earlier : dict or None
        The scores of the fit that a warm start continues. Without them, the first score is that
        of the model before its first round.
    make_estimator : callable
        Makes a fitted estimator of an ensemble.

    Attributes
    ----------
    scores : dict
        A list for each sample.
    """

    def __init__(
        self,
        samples: Mapping[str, Sample],
        earlier: Mapping[str, Sequence[float]] | None,
        make_estimator: Callable[[Ensemble], BaseBonsai],
        stopping: EarlyStopping,
    ) -> None:
        self._samples, self._make_estimator, self._stopping = samples, make_estimator, stopping
        self._is_fresh, self._watched = earlier is None, list(samples)[-1]
        self._conversions: dict[str, tuple[float, float]] = {}
        self.scores = {part: list(earlier[part]) if earlier else [] for part in samples}
        for score in self.scores[self._watched]:
            stopping.add(-score)

    def __call__(self, progress: Progress) -> bool:
        if not self._conversions:
            self._begin(ensemble_of(progress.model))
        for part in self._samples:
            self._record(part, progress.losses[part])
        return self._stopping.is_over

    def _begin(self, ensemble: Ensemble) -> None:
        """Called after the first round, as only then is all input checked and the start known."""
        start = self._make_estimator(ensemble.without_trees())
        for part, sample in self._samples.items():
            self._conversions[part] = _conversion(start, sample)
            if self._is_fresh:
                self._record(part, watched_loss(start, sample))

    def _record(self, part: str, loss: float) -> None:
        factor, shift = self._conversions[part]
        self.scores[part].append(-(factor * loss + shift))
        if part == self._watched:
            self._stopping.add(factor * loss + shift)


def _conversion(estimator: BaseBonsai, sample: Sample) -> tuple[float, float]:
    """Return the factor and shift that turn an entry of `history_` into scikit-learn's loss."""
    term = _HALVED.get(type(unwrap(estimator).objective))
    if estimator.params_["scoring"] or term is None:
        return 1.0, 0.0
    y = np.asarray(sample.y, np.float64)
    weights = as_weights(sample.sample_weight, len(y), "sample_weight")
    return 0.5, float(np.average(term(y), weights=weights))
