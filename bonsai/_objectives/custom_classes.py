"""A user's own derivatives for a classifier."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bonsai._core.engine import Engine
from bonsai._data.device_scores import Raw
from bonsai._data.rows import Rows
from bonsai._objectives.base import Objective
from bonsai._objectives.classification import LogLoss
from bonsai._objectives.custom import call_objective
from bonsai._objectives.multi_label import label_totals
from bonsai._runtime.aliases import Floats, Mask

_MOST_STEPS, _TOLERANCE = 30, 1e-3


class CustomClasses(Objective):
    """A function's gradients and hessians in place of those of a log loss, the `plain` one.

    The raw scores stay log odds, so the link is the plain one. So is the loss that is watched, and
    that automatic values are judged by, since the function gives none.
    """

    title, boosting, step_bound = LogLoss.title, LogLoss.boosting, LogLoss.step_bound

    def __init__(self, function: Callable[..., Any], plain: Objective) -> None:
        self._function, self.plain = function, plain
        self.formula, self.parameters, self.link = plain.formula, plain.parameters, plain.link
        self.couples_outputs, self.has_one_unit = plain.couples_outputs, plain.has_one_unit

    def start_scores(self, rows: Rows, n_threads: int) -> Floats:
        """Go from the plain start to where the gradients sum to zero, by Newton's steps.

        An output's longest step halves whenever it turns round, so any hessian will do.
        """
        scores = self.plain.start_scores(rows, n_threads)
        limits, last = 1.0 * self._has_root(rows, scores), np.zeros(self.n_outputs)
        for _ in range(_MOST_STEPS):
            slopes, curvatures = (_means(own, rows) for own in self._at_start(rows, scores))
            limits[slopes * last > 0] /= 2
            with np.errstate(over="ignore"):
                last = np.clip(-slopes / np.maximum(curvatures, 1e-300), -limits, limits)
            if np.abs(last).max() < _TOLERANCE:
                break
            scores = scores + last
        return scores

    def _has_root(self, rows: Rows, scores: Floats) -> Mask:
        """Flag the outputs whose class or label some rows have, and some lack."""
        if not isinstance(self.plain, LogLoss):
            return np.min(label_totals(rows), axis=1) > 0
        is_learnt = rows.weights.by_class(rows.targets[0], max(self.plain.n_classes, 2)) > 0
        return is_learnt[: len(scores)] & (is_learnt.sum() > 1)

    def curvature(self, rows: Rows, base_scores: Floats) -> float:
        """Return the mean hessian at the start over the log loss's, so a factor changes nothing."""
        own = math.fsum(_means(self._at_start(rows, base_scores)[1], rows))
        shares = self.link.predictions(rows.start_scores(base_scores))[-self.n_outputs :]
        plain = math.fsum(_means(shares * (1 - shares) * self._factors(rows), rows))
        if not (own > 0 and plain > 0):
            return 1.0
        fraction, exponent = math.frexp(own / plain)
        return math.ldexp(round(64 * fraction), exponent - 6)

    def _factors(self, rows: Rows) -> Floats | float:
        """Return the weights of the labels' ones, which the engine does not apply."""
        if isinstance(self.plain, LogLoss) or set(self.parameters) == {1.0}:
            return 1.0
        return np.where(rows.targets > 0, np.array(self.parameters)[:, np.newaxis], 1.0)

    def set_gradients(self, engine: Engine, rows: Rows) -> None:
        engine.set_gradients(*self._derivatives(rows, engine.scores()))

    def _at_start(self, rows: Rows, base_scores: Floats) -> tuple[Floats, Floats]:
        return self._derivatives(rows, rows.start_scores(base_scores))

    def _derivatives(self, rows: Rows, scores: Floats) -> tuple[Floats, Floats]:
        """A loss such as the focal one is concave where it is far wrong. Such rows do not curve."""
        targets = rows.targets.astype(np.intp) if self.couples_outputs else rows.targets
        gradients, hessians = call_objective(self._function, targets, scores)
        if hessians.max() <= 0 and hessians.min() < 0:
            raise ValueError(
                "The objective returned no positive hessian. It must give the derivatives of a "
                "loss, which is minimised."
            )
        hessians = np.broadcast_to(np.maximum(hessians, 0.0), gradients.shape)
        factors = self._factors(rows)
        return gradients * factors, hessians * factors

    def strata(self, targets: Floats) -> Floats:
        return self.plain.strata(targets)

    def output_losses(self, scores: Raw, rows: Rows, n_threads: int) -> list[float]:
        return self.plain.output_losses(scores, rows, n_threads)


def _means(values: Floats, rows: Rows) -> Floats:
    return np.array([rows.weights.mean(own) for own in values])


def with_function(objective: Any, plain: Objective) -> Objective:
    """Return the loss that a classifier's `objective` parameter makes of a plain one."""
    return CustomClasses(objective, plain) if callable(objective) else plain


def plain_of(objective: Objective) -> Objective:
    """Undo `with_function`."""
    return objective.plain if isinstance(objective, CustomClasses) else objective
