"""The losses: where scores start, how leaves are renewed and what scores mean.

A new objective is a formula in `_core/include/losses.h` and a row in `REGRESSION`.
"""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bonsai._core import exact
from bonsai._data.checks import Floats
from bonsai._data.rules import is_sequence
from bonsai._data.weights import Weights
from bonsai._objectives.leaf_refit import renew
from bonsai._training.rows import Rows

ABSENT_CLASS_SCORE = -100.0  # far enough down to leave the other probabilities' bits alone
_LARGEST_EXPONENT = 700.0
_MATCHING_STEPS, _MATCHING_TOLERANCE = 50, 1e-4


@dataclass(frozen=True)
class Objective:
    """A loss with its parameters.

    Attributes
    ----------
    loss : str
        A key of `exact.LOSS_CODES`.
    parameters : tuple
        The loss's parameter for each output.
    scale : float
        What turns the loss into the metric that people know, such as the mean squared error.
    function : callable or None
        The user's own derivatives, which replace the loss's.
    """

    loss: str
    parameters: tuple[float, ...] = (0.0,)
    scale: float = 1.0
    function: Callable[..., Any] | None = None

    @property
    def n_outputs(self) -> int:
        return len(self.parameters)

    @property
    def code(self) -> int:
        return exact.LOSS_CODES[self.loss]

    @property
    def renews(self) -> bool:
        return self.loss in ("pinball", "huber")

    @property
    def can_cross(self) -> bool:
        """Whether the outputs are different quantiles, which are sorted before use."""
        return self.loss == "pinball" and len(set(self.parameters)) > 1

    def check_targets(self, targets: Floats, name: str) -> None:
        if self.loss != "tweedie":
            return
        power, least = self.parameters[0], targets.min()
        if least < 0 or (power == 2 and least == 0):
            allowed = "above zero" if power == 2 else "zero or more"
            raise ValueError(f"{name} must be {allowed} under this objective, but holds {least}.")

    def check_offsets(self, offsets: Floats, name: str) -> None:
        if self.loss == "tweedie" and (size := np.abs(offsets).max()) > _LARGEST_EXPONENT:
            raise ValueError(
                f"{name} is too large for this objective, at {size:g} in size. It is on the raw "
                "scale: pass the logarithm of an exposure."
            )

    def base_scores(self, rows: Rows, n_threads: int) -> Floats:
        """Return the constant scores that fit best, given the offsets."""
        if self.function is not None:
            return np.zeros(self.n_outputs)
        if self.loss in ("logistic", "softmax"):
            return self._class_scores(rows)
        scores = [self._regression_score(rows, k, n_threads) for k in range(self.n_outputs)]
        return np.array(scores) + 0.0

    def _regression_score(self, rows: Rows, output: int, n_threads: int) -> float:
        y, weights = rows.targets[output % len(rows.targets)], rows.weights
        offsets = None if rows.offsets is None else rows.offsets[:, output]
        if self.loss == "tweedie":
            power, exposure = self.parameters[output], 1.0
            if offsets is not None:
                exposure = weights.mean(_exp((2 - power) * offsets))
                with np.errstate(over="ignore"):
                    y = y * _exp((1 - power) * offsets)
            mean = weights.mean(y, n_threads)
            if math.isnan(mean + exposure):
                return math.nan
            return (exact.log(mean) if mean > 0 else ABSENT_CLASS_SCORE) - exact.log(exposure)
        residuals = y if offsets is None else y - offsets
        if self.renews:
            one_leaf = np.zeros(len(y), np.int32)
            return float(self.leaf_values(output, residuals, weights, one_leaf, None, 1, 1)[0])
        mean = weights.mean(residuals, n_threads)
        if weights.factors is None:
            return mean
        # Weighted terms round, and a constant target must still give its own value.
        ends = np.array([residuals.min(initial=np.inf), -residuals.max(initial=-np.inf)])
        weights.communicator.reduce(ends, np.minimum)
        return float(np.clip(mean, ends[0], -ends[1]))

    def _class_scores(self, rows: Rows) -> Floats:
        """Return the log shares of the classes. With offsets, scale them until the shares match."""
        totals = rows.weights.by_class(rows.targets[0], max(self.n_outputs, 2))
        present = totals > 0
        log_shares = np.full(len(totals), ABSENT_CLASS_SCORE)
        log_shares[present] = [exact.log(total / totals.sum()) for total in totals[present]]

        def as_scores(logs: Floats) -> Floats:
            return logs[1:] - logs[0] if self.loss == "logistic" else logs[: self.n_outputs]

        def mean_shares(logs: Floats) -> Floats:
            shares = self.link(rows.start_scores(as_scores(logs)))
            return np.array([rows.weights.mean(column) for column in shares.T])

        if rows.offsets is None:
            return as_scores(log_shares)
        return as_scores(_match_shares(totals / totals.sum(), log_shares, mean_shares))

    def leaf_values(
        self,
        output: int,
        residuals: Floats,
        weights: Weights,
        leaves: NDArray[np.int32],
        selected: NDArray[np.uint8] | None,
        n_leaves: int,
        n_threads: int,
    ) -> Floats:
        """Return the statistic of each leaf's residuals that a renewing loss calls for."""
        parameter = self.parameters[output]
        quantile, delta = (0.5, parameter) if self.loss == "huber" else (parameter, 0.0)
        return renew(residuals, weights, leaves, selected, n_leaves, quantile, delta, n_threads)

    def derive(self, targets: Floats, scores: Floats) -> tuple[Floats, Floats]:
        """Call the user's function on copies, and check what it returns. Outputs come first."""
        assert self.function is not None
        y, raw = (a[0].copy() if len(a) == 1 else a.T.copy() for a in (targets, scores))
        result = self.function(y, raw)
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

    def link(self, scores: Floats) -> Floats:
        """Turn raw scores of shape (n_rows, n_outputs) into predictions, maybe in place."""
        if self.loss == "logistic":
            return exact.binary_probabilities(scores.reshape(-1))
        if self.loss == "softmax":
            scores = np.ascontiguousarray(scores)
            exact.apply_softmax(scores)
        elif self.loss == "tweedie":
            exact.apply_exp(scores.reshape(-1))
        return self._uncrossed(scores)

    def _uncrossed(self, scores: Floats) -> Floats:
        """Give the smallest quantile a row's smallest score, and so on."""
        if not self.can_cross:
            return scores
        ranks = np.argsort(np.argsort(self.parameters, kind="stable"))
        return np.sort(scores, axis=1).take(ranks, axis=1)

    def mean_loss(self, rows: Rows, scores: Floats, n_threads: int) -> float:
        """Return the weighted mean loss of scores of shape (n_rows, n_outputs)."""
        scores = np.ascontiguousarray(self._uncrossed(scores))
        parameters = np.array(self.parameters)
        losses = exact.row_losses(self.code, parameters, rows.targets, scores, n_threads)
        return self.scale * rows.weights.mean(losses, n_threads)


def _match_shares(wanted: Floats, logs: Floats, shares_at: Callable[[Floats], Floats]) -> Floats:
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


def _exp(fresh: Floats) -> Floats:
    exact.apply_exp(fresh)
    return fresh


def _floats(values: Any) -> tuple[float, ...]:
    return tuple(map(float, np.atleast_1d(values)))


REGRESSION: dict[str, Callable[[Mapping[str, Any]], Objective]] = {
    "squared_error": lambda _: Objective("squared", scale=2),
    "absolute_error": lambda _: Objective("pinball", (0.5,), scale=2),
    "huber": lambda params: Objective("huber", _floats(params["huber_delta"])),
    "quantile": lambda params: Objective("pinball", _floats(params["quantile"])),
    "poisson": lambda _: Objective("tweedie", (1.0,), scale=2),
    "gamma": lambda _: Objective("tweedie", (2.0,), scale=2),
    "tweedie": lambda params: Objective("tweedie", _floats(params["tweedie_power"]), scale=2),
}


def regression_objective(params: Mapping[str, Any], n_targets: int) -> Objective:
    """Return the objective that the parameters name, with an output a target or quantile."""
    name = params["objective"]
    known = isinstance(name, str)
    objective = REGRESSION[name](params) if known else Objective("squared", function=name)
    if n_targets == 1:
        return objective
    if known and name == "quantile" and is_sequence(params["quantile"]):
        raise ValueError(
            f"A list of quantiles needs one target, but y has {n_targets} columns. "
            "Fit one model a target, or give one quantile."
        )
    return replace(objective, parameters=objective.parameters * n_targets)


@functools.cache
def classification_objective(n_classes: int) -> Objective:
    return Objective("logistic") if n_classes == 2 else Objective("softmax", (0.0,) * n_classes)
