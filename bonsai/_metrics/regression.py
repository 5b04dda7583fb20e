"""Metrics of a regressor's predictions. Several outputs are averaged, as scikit-learn does."""

import math
from collections.abc import Callable

import numpy as np

from bonsai._core import exact
from bonsai._data.device_scores import DeviceScores, Raw
from bonsai._data.rows import Rows
from bonsai._metrics.base import Metric, PerRows
from bonsai._objectives.base import mean_formula
from bonsai._objectives.links import LOG
from bonsai._objectives.regression import Regression
from bonsai._runtime.aliases import Floats


class OfPredictions(Metric):
    """The mean over the outputs of what `of_output` makes of each one's predictions.

    It gets those and their targets with shape (1, n_rows).
    """

    def __init__(self, objective: Regression) -> None:
        self._objective = objective
        if objective.n_outputs != objective.n_targets:
            raise ValueError("it takes one prediction for each target, and not a list of quantiles")

    def __call__(self, raw: Raw, rows: Rows, n_threads: int) -> float:
        predictions, targets = self._objective.link.apply(raw), rows.targets
        values = [
            self.of_output(
                k, targets[k % len(targets), None], predictions[k : k + 1], rows, n_threads
            )
            for k in range(len(predictions))
        ]
        return sum(values) / len(values)

    def of_output(self, output: int, y: Floats, found: Raw, rows: Rows, n_threads: int) -> float:
        raise NotImplementedError


def _mean(formula: str, parameter: float, y: Floats, found: Raw, rows: Rows, n: int) -> float:
    return mean_formula(formula, (parameter,), y, found, rows.sample_weights, n)


class SquaredError(OfPredictions):
    def of_output(self, output: int, y: Floats, found: Raw, rows: Rows, n_threads: int) -> float:
        return 2 * _mean("squared", 0.0, y, found, rows, n_threads)


class RootSquaredError(SquaredError):
    def of_output(self, output: int, y: Floats, found: Raw, rows: Rows, n_threads: int) -> float:
        return math.sqrt(super().of_output(output, y, found, rows, n_threads))


class R2(SquaredError):
    def __init__(self, objective: Regression) -> None:
        super().__init__(objective)
        self._variances = PerRows(lambda rows: [_variance(y, rows) for y in rows.targets])

    def of_output(self, output: int, y: Floats, found: Raw, rows: Rows, n_threads: int) -> float:
        error = super().of_output(output, y, found, rows, n_threads)
        variance: float = self._variances[rows][output]
        if rows.sample_weights.n_all_rows < 2:
            return math.nan
        return error / variance - 1 if variance else 0.0 if error else -1.0


def _variance(y: Floats, rows: Rows) -> float:
    """Weighted terms round, and a constant target must still have no variance."""
    ends = np.array([y.min(initial=np.inf), -y.max(initial=-np.inf)])
    rows.communicator.reduce(ends, np.minimum)
    mean = np.clip(rows.sample_weights.mean(y), ends[0], -ends[1])
    return 2 * _mean("squared", 0.0, y[None], np.full((1, len(y)), mean), rows, 1)


class AbsoluteError(OfPredictions):
    def of_output(self, output: int, y: Floats, found: Raw, rows: Rows, n_threads: int) -> float:
        return 2 * _mean("pinball", 0.5, y, found, rows, n_threads)


class PercentageError(OfPredictions):
    def of_output(self, output: int, y: Floats, found: Raw, rows: Rows, n_threads: int) -> float:
        if isinstance(found, DeviceScores):
            return found.converted("relative error", y).mean(rows.sample_weights)
        shares = np.abs(found - y) / np.maximum(np.abs(y), np.finfo(float).eps)
        return rows.sample_weights.mean(shares[0], n_threads)


class PinballLoss(OfPredictions):
    """At the quantiles that the model estimates, or else at the median."""

    def __init__(self, objective: Regression) -> None:
        self._objective = objective
        self._quantiles = objective.quantiles or (0.5,) * objective.n_outputs

    def of_output(self, output: int, y: Floats, found: Raw, rows: Rows, n_threads: int) -> float:
        return _mean("pinball", self._quantiles[output], y, found, rows, n_threads)


class Deviance(Metric):
    """The Tweedie deviance at a power from 1 to 2."""

    def __init__(self, objective: Regression, power: float) -> None:
        self._link, self._power = objective.link, power
        self._least = PerRows(
            lambda rows: min(rows.communicator.gather(rows.targets.min(initial=1)))
        )
        if objective.n_outputs != 1:
            raise ValueError("a deviance takes one output")

    def __call__(self, raw: Raw, rows: Rows, n_threads: int) -> float:
        if self._least[rows] < 0 or (self._power == 2 and self._least[rows] == 0):
            allowed = "above zero" if self._power == 2 else "of zero or more"
            raise ValueError(
                f"this deviance needs targets {allowed}, and one is {self._least[rows]}"
            )
        if self._link is not LOG:
            logs = _logarithms(self._link.apply(raw))
            if rows.communicator.any(logs is None) or logs is None:
                raise ValueError("a deviance needs predictions above zero; use such an objective")
            raw = logs
        return 2 * _mean("tweedie", self._power, rows.targets[:1], raw, rows, n_threads)


def _logarithms(predictions: Raw) -> Raw | None:
    """Return None unless all are positive."""
    if isinstance(predictions, DeviceScores):
        return predictions.logarithms()
    if predictions.min(initial=1) <= 0:
        return None
    logs = predictions.copy()
    exact.apply_log(logs[0])
    return logs


def _own_deviance(objective: Regression) -> Metric:
    power = objective.variance_power
    return Deviance(objective, power) if power else SquaredError(objective)


METRICS: dict[str, Callable[[Regression], Metric]] = {
    "neg_mean_squared_error": SquaredError,
    "neg_root_mean_squared_error": RootSquaredError,
    "r2": R2,
    "neg_mean_absolute_error": AbsoluteError,
    "neg_mean_absolute_percentage_error": PercentageError,
    "neg_mean_pinball_loss": PinballLoss,
    "neg_mean_poisson_deviance": lambda objective: Deviance(objective, 1.0),
    "neg_mean_gamma_deviance": lambda objective: Deviance(objective, 2.0),
    "neg_mean_tweedie_deviance": _own_deviance,
}
