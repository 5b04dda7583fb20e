"""A user's own derivatives, and finding the class that an `objective` parameter stands for."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bonsai._core.engine import Engine
from bonsai._data.rows import Rows
from bonsai._objectives.regression import BY_NAME, Regression
from bonsai._runtime.aliases import Floats


def regression_class(objective: Any) -> type[Regression]:
    return BY_NAME[objective] if isinstance(objective, str) else Custom


class Custom(Regression):
    """A function from targets and raw scores to gradients and hessians. It gives no loss."""

    formula, title, has_loss = "squared", "Loss", False

    def __init__(self, params: Mapping[str, Any], n_targets: int) -> None:
        super().__init__(params, n_targets)
        self._function = params["objective"]

    def start_scores(self, rows: Rows, n_threads: int) -> Floats:
        return np.zeros(self.n_outputs)

    def set_gradients(self, engine: Engine, rows: Rows) -> None:
        engine.set_gradients(*self._derivatives(rows.targets, engine.scores()))

    def _derivatives(self, targets: Floats, scores: Floats) -> tuple[Floats, Floats]:
        """Call the function on copies, and check what it returns. Outputs come first."""
        y, raw = (a[0].copy() if len(a) == 1 else a.T.copy() for a in (targets, scores))
        result = self._function(y, raw)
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
            raise ValueError("The objective returned a gradient or hessian that is not finite.")
        if hessians.min() < 0:
            raise ValueError(
                f"The objective returned a negative hessian, {hessians.min()}. "
                "Clip it to a small positive number."
            )
        return gradients.T, hessians.T
