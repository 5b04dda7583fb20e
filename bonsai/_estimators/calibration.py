"""Learning a `Calibration` from the errors of the folds. intervals.py says what it is."""

import math
from typing import NamedTuple

import numpy as np
from sklearn.base import clone

from bonsai._core import exact
from bonsai._data.dataset import Dataset, contents_of, without_offsets
from bonsai._data.weights import Weights
from bonsai._estimators.arguments import Sample
from bonsai._estimators.averaging import average
from bonsai._estimators.intervals import (
    LEVELS,
    SLACK,
    Calibration,
    around,
    curve,
    raised,
    uncalibrated,
)
from bonsai._estimators.parameters import Parameters
from bonsai._estimators.regressor import BonsaiRegressor
from bonsai._model.model import Model
from bonsai._objectives.links import LOG, Link
from bonsai._runtime.aliases import Floats, Indices

# Every value is given, so that no pilot or probe runs.
_TREES: Parameters = {
    "objective": "gamma",
    "n_estimators": 80,
    "learning_rate": 0.15,
    "early_stopping_rounds": 6,
    "grower": "leafwise",
    "max_leaves": 8,
    "min_data_in_leaf": 20,
    "subsample": 1.0,
    "feature_fraction": 1.0,
    "feature_fraction_bynode": 0.5,
}
_N_FOLDS, _LEAST_ROWS_FOR_TREES, _MOST_ROWS_FOR_TREES = 5, 100, 100_000
_LEAST_RATIO, _MOST_RATIO = 0.05, 6.0  # of an error to the curve, as the trees see it
_MOST_KNOTS, _LEAST_ROWS_A_KNOT, _LEAST_SIZE = 16, 15, 0.01
_LEAST_ROWS_AT_A_BOUND = 10
_SHAPING_COVERAGE, _MOST_SHAPING_ROWS = 0.9, 20_000
_POWERS, _SHARES = (1.0, 0.75, 0.5), np.arange(1, 20) / 20
_TINY = 2.0**-900
_KEPT_BITS = 9  # of a quantile, so that it is no row's score


class Errors(NamedTuple):
    """The rows that some fold predicted unseen. `weights` are whole, and `folds` number those."""

    targets: Floats
    predictions: Floats
    weights: Indices
    folds: Indices

    @classmethod
    def of(
        cls, targets: Floats, predictions: Floats, weights: Floats | None, folds: Indices
    ) -> "Errors":
        integers = Weights.of(weights, len(targets)).integers
        whole = np.ones(len(targets), np.int64) if integers is None else integers
        return cls(targets, predictions, np.maximum(whole, 1), folds)

    def take(self, rows: slice) -> "Errors":
        targets, predictions, weights, folds = self
        return Errors(targets[rows], predictions[rows], weights[rows], folds[rows])

    @property
    def sizes(self) -> Floats:
        return np.abs(self.targets - self.predictions)

    def scores(self, spreads: Floats, below: float) -> Floats:
        return self.sizes / spreads / np.where(self.targets < self.predictions, below, 1 - below)


def calibrate(
    whole: Sample, predictions: Floats, folds: Indices, params: Parameters, link: Link
) -> Calibration:
    """Take a Dataset's `OutOfFold` predictions. `params` say how it is binned, and where to fit."""
    rows = np.flatnonzero((folds >= 0) & np.isfinite(predictions))
    if not len(rows):
        return uncalibrated()
    own = whole.take(rows)
    errors, data = Errors.of(own.y, predictions[rows], own.sample_weight, folds[rows]), own.X
    knots, sizes, growth = _fit_curve(errors)
    usual = curve(knots, sizes, growth, errors.predictions)
    model, factors = _fit_trees(errors, usual, without_offsets(data), params)
    if own.offset is None and contents_of(data).offsets is None:
        low, high = _bounds(errors.targets)
    else:  # other offsets may take the targets anywhere
        low, high = 0.0 if link is LOG else -math.inf, math.inf
    few = slice(None, None, math.ceil(len(usual) / _MOST_SHAPING_ROWS))
    power, below = _shape(errors.take(few), (usual * factors)[few], low, high)
    scores = errors.scores(raised(usual * factors, power), below)
    return Calibration(
        knots=knots,
        sizes=sizes,
        growth=growth,
        model=model,
        power=power,
        below=below,
        low=low,
        high=high,
        quantiles=_conformal_quantiles(scores, errors.weights),
    )


def _mean(values: Floats, weights: Indices) -> float:
    """A running sum has one order on every machine."""
    return float(np.cumsum(values * (weights / weights.sum()))[-1])


def _n_effective(weights: Indices) -> float:
    """Return how many rows of equal weight would tell as much (Kish)."""
    if weights.min() == weights.max():
        return len(weights)
    return 1 / _mean(weights / weights.sum(), weights)


def _quantiles(values: Floats, weights: Indices, shares: Floats | float) -> Floats:
    """Return the lowest values that each share of the weight does not exceed."""
    order = np.argsort(values)
    totals = np.cumsum(weights[order])
    return values[order[np.searchsorted(totals, (shares - SLACK) * totals[-1])]]


def _conformal_quantiles(scores: Floats, weights: Indices) -> Floats:
    """A new row is one more, whose score may be the highest. Some levels are then out of reach."""
    shares = LEVELS * (1 + 1 / _n_effective(weights))
    fractions, exponents = np.frexp(_quantiles(scores, weights, shares[shares <= 1 + SLACK / 2]))
    rounded_up = np.floor(np.ldexp(fractions, _KEPT_BITS)) + (fractions > 0)
    return np.ldexp(rounded_up, exponents - _KEPT_BITS)


def _fit_curve(errors: Errors) -> tuple[Floats, Floats, float]:
    """Return the `knots`, `sizes` and `growth`, from bands of the predictions.

    The bands' sizes are drawn together by as much of their variance as chance explains.
    """
    predictions, all_sizes, weights = errors.predictions, errors.sizes, errors.weights
    overall = max(_mean(all_sizes, weights), _TINY)
    n_bands = min(int(math.sqrt(_n_effective(weights)) / 4), _MOST_KNOTS)
    edges = _quantiles(predictions, weights, np.arange(1, n_bands) / max(n_bands, 1))
    bands, found = np.searchsorted(edges, predictions), []
    for rows in (bands == band for band in range(n_bands if overall > _TINY else 0)):
        if np.count_nonzero(rows) >= _LEAST_ROWS_A_KNOT:
            own, sizes = weights[rows], all_sizes[rows]
            sizes = np.minimum(sizes, _quantiles(sizes, own, 0.97))
            size = max(_mean(sizes, own), _LEAST_SIZE * overall)
            noise = _mean(np.square(sizes / size - 1), own) / _n_effective(own)
            found.append((_mean(predictions[rows], own), exact.log(size), noise))
    if len(found) < 2 or not (np.diff([knot for knot, _, _ in found]) > 0).all():
        return np.zeros(1), np.array([overall]), 0.0
    knots, logs, noises = (np.array(part) for part in zip(*found, strict=True))
    centre = math.fsum(logs) / len(logs)
    variance = math.fsum(np.square(logs - centre)) / (len(logs) - 1)
    kept = 1 - math.fsum(noises) / len(logs) / variance if variance else 0.0
    logs = centre + max(kept, 0.0) * (logs - centre)
    growth, middle = 0.0, (len(knots) - 1) // 2
    if knots[middle] > 0 and (span := exact.log(knots[-1] / knots[middle])) > 0:
        growth = min(max(float(logs[-1] - logs[middle]) / span, 0.0), 1.0)
    exact.apply_exp(logs)
    return knots, logs, growth


def _fit_trees(
    errors: Errors, usual: Floats, data: Dataset, params: Parameters
) -> tuple[Model | None, Floats]:
    """Return a model of the errors over their usual sizes, and each row's factor from other rows.

    It is None unless it beats a constant on those rows.
    """
    n_rows, ratios = len(usual), np.clip(errors.sizes / usual, _LEAST_RATIO, _MOST_RATIO)
    if n_rows < _LEAST_ROWS_FOR_TREES or not np.ptp(ratios):
        return None, np.ones(n_rows)
    folds = np.unique(errors.folds, return_inverse=True)[1]
    folds = (folds if folds.any() else np.arange(n_rows)) % _N_FOLDS
    weights = errors.weights * (n_rows / errors.weights.sum())
    template, members, factors = BonsaiRegressor(**params | _TREES), [], np.empty(n_rows)
    for fold in range(folds.max() + 1):
        train, held = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        train = train[:: math.ceil(len(train) / _MOST_ROWS_FOR_TREES)]
        watched = {"X_val": data[held], "y_val": ratios[held], "sample_weight_val": weights[held]}
        members.append(clone(template).fit(data[train], ratios[train], weights[train], **watched))
        factors[held] = members[-1].predict(watched["X_val"])
    logs = factors.copy()
    exact.apply_log(logs)
    loss = _mean(logs + ratios / factors, errors.weights)
    gain = exact.log(_mean(ratios, errors.weights)) + 1 - loss
    # Each fold chose its best round on these rows, which alone gains about this much.
    if gain * _n_effective(errors.weights) < len(members):
        return None, np.ones(n_rows)
    return average(members).model_, factors


def _bounds(targets: Floats) -> tuple[float, float]:
    """A bound is an extreme that many rows share, or else zero for a target that stays above it."""
    low, high = float(targets.min()), float(targets.max())
    if np.count_nonzero(targets == high) < _LEAST_ROWS_AT_A_BOUND:
        high = math.inf
    if np.count_nonzero(targets == low) < _LEAST_ROWS_AT_A_BOUND:
        low = 0.0 if low >= 0 else -math.inf
    return low + 0.0, high + 0.0


def _shape(errors: Errors, spreads: Floats, low: float, high: float) -> tuple[float, float]:
    """Return the `power` and the share `below` that make intervals narrow.

    Equal sides and the full power cover each kind of row best, so they are left only for a gain
    that chance does not explain.
    """

    def width(scaled: Floats, below: float) -> float:
        scores = errors.scores(scaled, below)
        widths = _quantiles(scores, errors.weights, _SHAPING_COVERAGE) * scaled
        lower, upper = around(errors.predictions, widths, below, low, high)
        return _mean(upper - lower, errors.weights)

    margin = 1 + 0.7 / math.sqrt(_n_effective(errors.weights))
    constant = width(np.ones(len(spreads)), 0.5)
    for power in _POWERS:
        scaled = raised(spreads, power)
        least, below = min((width(scaled, own), own) for own in _SHARES.tolist())
        if (even := width(scaled, 0.5)) <= margin * least:
            least, below = even, 0.5
        if least <= constant:
            break
    return power, below
