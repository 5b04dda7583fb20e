"""A user's own derivatives, and finding the class that an `objective` parameter stands for."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bonsai._core.engine import Engine
from bonsai._data.rows import Rows
from bonsai._objectives.regression import BY_NAME, Regression
from bonsai._objectives.roots import find_root
from bonsai._runtime.aliases import Floats


class _UndefinedError(ValueError):
    """The function has no usable derivatives at these scores."""


def regression_class(objective: Any) -> type[Regression]:
    return BY_NAME[objective] if isinstance(objective, str) else Custom


class Custom(Regression):
    """A function from targets and raw scores to gradients and hessians. It gives no loss."""

    formula, title, has_loss = "squared", "Loss", False

    def __init__(self, params: Mapping[str, Any], n_targets: int) -> None:
        super().__init__(params, n_targets)
        self._function = params["objective"]

    def start_scores(self, rows: Rows, n_threads: int) -> Floats:
        """Return, an output after another, the constant at which the gradients sum to zero."""
        scores = np.zeros(self.n_outputs)
        self._derivatives(rows.targets, rows.start_scores(scores))  # any fault is reported here
        for output in range(self.n_outputs):

            def slope(score: float, output: int = output) -> float:
                scores[output] = score
                try:
                    with np.errstate(all="ignore"):
                        gradients, _ = self._derivatives(rows.targets, rows.start_scores(scores))
                except _UndefinedError:
                    return math.nan
                return rows.weights.mean(gradients[output])

            scores[output] = find_root(slope)
        return scores

    def curvature(self, rows: Rows, base_scores: Floats) -> float:
        """Return the mean hessian at the start."""
        gradients, hessians = self._derivatives(rows.targets, rows.start_scores(base_scores))
        means = [rows.weights.mean(own) for own in np.broadcast_to(hessians, gradients.shape)]
        return min((mean for mean in means if mean > 0), default=1.0)

    def set_gradients(self, engine: Engine, rows: Rows) -> None:
        engine.set_gradients(*self._derivatives(rows.targets, engine.scores()))

    def _derivatives(self, targets: Floats, scores: Floats) -> tuple[Floats, Floats]:
        gradients, hessians = call_objective(self._function, targets, scores)
        if hessians.min() < 0:
            raise _UndefinedError(
                f"The objective returned a negative hessian, {hessians.min()}. "
                "Clip it to a small positive number."
            )
        return gradients, hessians


def call_objective(
    function: Callable[..., Any], targets: NDArray[Any], scores: Floats
) -> tuple[Floats, Floats]:
    """Call the function on copies, and check what it returns. Outputs come first."""
    y, raw = (a[0].copy() if len(a) == 1 else a.T.copy() for a in (targets, scores))
    result = function(y, raw)
    try:
        gradients, hessians = (np.asarray(part, np.float64) for part in result)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The objective must return (gradient, hessian), two arrays of numbers: {error}"
        ) from error
    if gradients.shape != raw.shape or hessians.shape not in (raw.shape, ()):
        raise ValueError(
            f"The objective must return a gradient and a hessian of shape {raw.shape}, "
            f"not {gradients.shape} and {hessians.shape}."
        )
    if not (np.isfinite(gradients).all() and np.isfinite(hessians).all()):
        raise _UndefinedError("The objective returned a gradient or hessian that is not finite.")
    return np.atleast_2d(gradients.T), hessians.T
