"""The regressor's losses. A subclass of `Regression` that has a `name` can be asked for by it."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from bonsai._core import exact
from bonsai._data.rows import Rows
from bonsai._data.rules import is_sequence
from bonsai._data.weights import Weights
from bonsai._objectives.base import NO_WEIGHT_SCORE, Objective
from bonsai._objectives.leaf_refit import refit_leaves
from bonsai._objectives.links import IDENTITY, LOG, Link, Sorted
from bonsai._runtime.aliases import Floats

_LARGEST_EXPONENT = 700.0

BY_NAME: dict[str, type["Regression"]] = {}


class Regression(Objective):
    """A loss of one score against one target, with an output for each target.

    Attributes
    ----------
    name : str
        The estimator's `objective` that stands for it.
    parameter_name : str or None
        The estimator's parameter that the formula takes. Without one it takes `fixed_parameter`.
    calibrates : bool
        The data decide that parameter unless it is given; see `scout`.
    lists_outputs : bool
        Predictions have a column for each output even if there is only one.
    quantiles : tuple or None
        Those that the outputs were asked to estimate.
    variance_power : float
        That of the Tweedie deviance which suits it.
    """

    name: ClassVar[str]
    parameter_name: ClassVar[str | None] = None
    fixed_parameter: ClassVar[float] = 0.0
    calibrates: ClassVar[bool] = False
    lists_outputs = False
    quantiles: tuple[float, ...] | None = None
    variance_power = 0.0

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            BY_NAME[cls.name] = cls

    def __init__(self, params: Mapping[str, Any], n_targets: int) -> None:
        own = self.parameter_name
        self.parameters = (float(params[own]) if own else self.fixed_parameter,) * n_targets

    @classmethod
    def of_model(cls, params: Mapping[str, Any], n_outputs: int) -> "Regression":
        """Return the objective of a fitted model, which knows its outputs and not its targets."""
        return cls(params, n_outputs)

    @property
    def n_targets(self) -> int:
        return 1 if self.lists_outputs else self.n_outputs

    def start_scores(self, rows: Rows, n_threads: int) -> Floats:
        scores = np.empty(self.n_outputs)
        for output in range(self.n_outputs):
            y = rows.targets[output % len(rows.targets)]
            offsets = None if rows.offsets is None else rows.offsets[output]
            scores[output] = self.start_score(output, y, offsets, rows.weights, n_threads)
        return scores + 0.0

    def start_score(
        self, output: int, y: Floats, offsets: Floats | None, weights: Weights, n_threads: int
    ) -> float:
        """Return one output's best constant."""
        raise NotImplementedError


class SquaredError(Regression):
    name, formula, title, scale = "squared_error", "squared", "Mean squared error", 2.0

    def start_score(
        self, output: int, y: Floats, offsets: Floats | None, weights: Weights, n_threads: int
    ) -> float:
        residuals = y if offsets is None else y - offsets
        mean = weights.mean(residuals, n_threads)
        if weights.factors is None:
            return mean
        # Weighted terms round, and a constant target must still give its own value.
        ends = np.array([residuals.min(initial=np.inf), -residuals.max(initial=-np.inf)])
        weights.communicator.reduce(ends, np.minimum)
        return float(np.clip(mean, ends[0], -ends[1]))


class Robust(Regression):
    """A loss whose gradients say little of an error's size. They only choose a tree's splits."""

    refits_leaves = True

    def start_score(
        self, output: int, y: Floats, offsets: Floats | None, weights: Weights, n_threads: int
    ) -> float:
        residuals, one_leaf = y if offsets is None else y - offsets, np.zeros(len(y), np.int32)
        return float(self.leaf_values(output, residuals, weights, one_leaf, None, 1, 1)[0])


class Pinball(Robust):
    formula = "pinball"

    def statistic(self, output: int) -> tuple[float, float]:
        return self.parameters[output], 0.0

    def noise_share(self, before: float, after: float) -> float:
        """The loss grows with the error itself, and not with its square."""
        return (after / before) * (after / before)


class AbsoluteError(Pinball):
    name, title, scale, fixed_parameter = "absolute_error", "Mean absolute error", 2.0, 0.5


class Huber(Robust):
    name, formula, title, parameter_name = "huber", "huber", "Huber loss", "huber_delta"
    calibrates = True

    def __init__(self, params: Mapping[str, Any], n_targets: int) -> None:
        delta = params["huber_delta"]
        self._is_automatic = isinstance(delta, str)
        listed = delta if is_sequence(delta) else [1.0 if self._is_automatic else delta] * n_targets
        if len(listed) != n_targets:
            raise ValueError(
                f"huber_delta lists {len(listed)} numbers, but y has {n_targets} column(s)."
            )
        self.parameters = tuple(map(float, listed))

    def statistic(self, output: int) -> tuple[float, float]:
        return 0.5, self.parameters[output]

    def scout(self) -> Objective | None:
        return AbsoluteError({}, self.n_outputs) if self._is_automatic else None

    def calibrated(self, residuals: Floats, weights: Weights) -> dict[str, Any]:
        """Take twice the median error: under normal noise, Huber's own 1.345 deviations.

        Errors of zero are left out, as a target that is mostly one value has little else.
        """
        deltas = []
        for sizes in np.abs(residuals):
            one_leaf, is_error = np.zeros(len(sizes), np.int32), (sizes > 0).view(np.uint8)
            median = refit_leaves(sizes, weights, one_leaf, is_error, 1, 0.5, 0.0, 1)[0]
            deltas.append(2 * float(median) or 1.0)
        return {"huber_delta": deltas if len(deltas) > 1 else deltas[0]}


class Quantile(Pinball):
    """One quantile of each target, or a list of quantiles of one target."""

    name, title, parameter_name = "quantile", "Pinball loss", "quantile"

    def __init__(self, params: Mapping[str, Any], n_targets: int) -> None:
        self.lists_outputs = is_sequence(params["quantile"])
        if self.lists_outputs and n_targets > 1:
            raise ValueError(
                f"A list of quantiles needs one target, but y has {n_targets} columns. "
                "Fit one model a target, or give one quantile."
            )
        listed = params["quantile"] if self.lists_outputs else [params["quantile"]] * n_targets
        self.parameters = self.quantiles = tuple(map(float, listed))

    @classmethod
    def of_model(cls, params: Mapping[str, Any], n_outputs: int) -> Regression:
        return cls(params, 1 if is_sequence(params["quantile"]) else n_outputs)

    def shift(self, seen: Rows, unseen: Rows) -> Floats:
        """Trees follow their own rows' noise, so new rows fall outside a quantile too often."""
        return self.start_scores(unseen, 1)

    @property
    def link(self) -> Link:  # type: ignore[override]
        return Sorted(self.parameters) if len(set(self.parameters)) > 1 else IDENTITY

    @property
    def loss_reads_raw_scores(self) -> bool:
        return self.link is IDENTITY


class Deviance(Regression):
    """The Tweedie family, in which the variance is a power of the mean."""

    formula, link, scale = "tweedie", LOG, 2.0
    slow_gain = 1.0  # a leaf of zeros falls by the same step at any rate, and without end

    @property
    def variance_power(self) -> float:  # type: ignore[override]
        return self.parameters[0]

    def check_targets(self, targets: Floats, name: str) -> None:
        least, is_gamma = targets.min(), self.variance_power == 2
        if least < 0 or (is_gamma and least == 0):
            allowed = "above zero" if is_gamma else "zero or more"
            raise ValueError(f"{name} must be {allowed} under this objective, but holds {least}.")

    def curvature(self, rows: Rows, base_scores: Floats) -> float:
        """Return the hessian of a row that predicts the mean positive target: for counts, an event.

        Of several targets the least decides, so that none is kept from learning.
        """
        units = []
        for y in rows.targets:
            total, share = rows.weights.mean(y), rows.weights.mean((y > 0).astype(np.float64))
            if total > 0:
                units.append((2 - self.variance_power) * exact.log(total / share))
        return float(LOG.inverse(np.array([min(units, default=0.0)]))[0])

    def shift(self, seen: Rows, unseen: Rows) -> Floats:
        """Noise in the scores lowers the total of the predictions. Restore it.

        A few large targets decide a total, so the larger of the two parts gives it.
        """
        rows = max(seen, unseen, key=lambda own: own.weights.n_all_rows)
        assert rows.offsets is not None
        pairs = zip(rows.targets, LOG.inverse(rows.offsets.copy()), strict=True)
        totals = [(rows.weights.mean(y), rows.weights.mean(own)) for y, own in pairs]
        return np.array(
            [exact.log(a) - exact.log(b) if a > 0 and b > 0 else 0.0 for a, b in totals]
        )

    def check_offsets(self, offsets: Floats, name: str) -> None:
        if (size := np.abs(offsets).max()) > _LARGEST_EXPONENT:
            raise ValueError(
                f"{name} is too large for this objective, at {size:g} in size. It is on the raw "
                "scale: pass the logarithm of an exposure."
            )

    def start_score(
        self, output: int, y: Floats, offsets: Floats | None, weights: Weights, n_threads: int
    ) -> float:
        """The gradients sum to zero at exp(s) = sum(y exp((1 - p) o)) / sum(exp((2 - p) o))."""
        power, exposure = self.variance_power, 1.0
        if offsets is not None:
            exposure = weights.mean(LOG.inverse((2 - power) * offsets))
            with np.errstate(over="ignore"):
                y = y * LOG.inverse((1 - power) * offsets)
        mean = weights.mean(y, n_threads)
        if math.isnan(mean + exposure):
            return math.nan
        return (exact.log(mean) if mean > 0 else NO_WEIGHT_SCORE) - exact.log(exposure)


class Poisson(Deviance):
    name, title, fixed_parameter = "poisson", "Poisson deviance", 1.0


class Gamma(Deviance):
    name, title, fixed_parameter = "gamma", "Gamma deviance", 2.0


class Tweedie(Deviance):
    name, title, parameter_name = "tweedie", "Tweedie deviance", "tweedie_power"
