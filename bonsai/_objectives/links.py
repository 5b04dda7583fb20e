"""Links: how raw scores, which trees add up, become predictions.

Exports ask an objective for its link and not for its name, so a new loss with a known link exports
rightly, and one with a link that a format lacks is refused.
"""

from dataclasses import dataclass

import numpy as np

from bonsai._core import exact
from bonsai._data.device_scores import DeviceScores, Raw
from bonsai._runtime.aliases import Floats, Indices


@dataclass(frozen=True)
class Link:
    def inverse(self, scores: Floats) -> Floats:
        """Turn C-ordered scores of shape (n_rows, n_outputs) into predictions, maybe in place."""
        raise NotImplementedError

    def predictions(self, scores: Floats) -> Floats:
        """Do the same for shape (n_outputs, n_rows), and leave `scores` as they are."""
        return np.ascontiguousarray(self.inverse(np.array(scores.T, order="C")).T)

    def apply(self, scores: Raw) -> Raw:
        """Return the `predictions` of a fit's scores, wherever they lie."""
        return self.on_gpu(scores) if isinstance(scores, DeviceScores) else self.predictions(scores)

    def on_gpu(self, scores: DeviceScores) -> Raw:
        """A link that has no kernel leaves the work to the host."""
        return self.predictions(scores.to_host())


class Identity(Link):
    def inverse(self, scores: Floats) -> Floats:
        return scores

    def predictions(self, scores: Floats) -> Floats:
        return scores

    def on_gpu(self, scores: DeviceScores) -> Raw:
        return scores


class Log(Link):
    def inverse(self, scores: Floats) -> Floats:
        exact.apply_exp(scores.reshape(-1))
        return scores

    def on_gpu(self, scores: DeviceScores) -> Raw:
        return scores.converted("exp")


class Logit(Link):
    """One score, the log odds of the second class, gives the probabilities of both."""

    def inverse(self, scores: Floats) -> Floats:
        return exact.binary_probabilities(scores.reshape(-1))


class Logits(Link):
    """Each score is the log odds of a label of its own."""

    def inverse(self, scores: Floats) -> Floats:
        return exact.binary_probabilities(scores.reshape(-1))[:, 1].reshape(scores.shape).copy()

    def on_gpu(self, scores: DeviceScores) -> Raw:
        return scores.converted("sigmoid")


class MultinomialLogit(Link):
    def inverse(self, scores: Floats) -> Floats:
        exact.apply_softmax(scores)
        return scores


@dataclass(frozen=True)
class Sorted(Link):
    """Gives the lowest quantile a row's lowest score, and so on, so that they never cross."""

    quantiles: tuple[float, ...]

    @property
    def ranks(self) -> Indices:
        return np.argsort(np.argsort(self.quantiles, kind="stable"))

    def inverse(self, scores: Floats) -> Floats:
        return np.sort(scores, axis=1).take(self.ranks, axis=1)

    def on_gpu(self, scores: DeviceScores) -> Raw:
        return scores.sorted(tuple(np.argsort(self.ranks).tolist()))


IDENTITY, LOG, LOGIT, MULTINOMIAL_LOGIT = Identity(), Log(), Logit(), MultinomialLogit()
LOGITS = Logits()
