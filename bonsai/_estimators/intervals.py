"""Conformal prediction intervals, from the errors that the folds made on rows they did not see.

A row's *spread* estimates the size of its error. It is a curve of the prediction, times what a few
small trees learn from the features. An error's *score* is its size over the spread, and over the
share of an interval that lies on its side of the prediction. An interval is the set of targets
whose score is at most the quantile that `coverage` asks for.

A row's score comes from models that were trained without it, as a new row's will. The averages that
predict are a little better than those models, which makes up for the folds' rows having chosen
where each stopped.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TypedDict

import numpy as np

from bonsai._core import exact
from bonsai._data import rules
from bonsai._model import container, file
from bonsai._model.container import Arrays, Header
from bonsai._model.model import Model, ensemble_of
from bonsai._runtime.aliases import Floats

# The coverages whose quantiles are kept. One in between gets the next.
LEVELS = np.array(
    [*(np.arange(1, 199) / 200), *(1 - k / n for n in (1e3, 1e4, 1e5) for k in range(9, 0, -1))]
)
SLACK = 1e-9  # for the rounding of a coverage
_COVERAGE = rules.number("(0, 1)")
_PREFIX = "interval_"  # starts the names of its arrays in a file
_ARRAYS, _NUMBERS = ("knots", "sizes", "quantiles"), ("growth", "power", "below", "low", "high")


class Calibration(TypedDict):
    """All that intervals need, and nothing of any one row. Pickles hold it, so it is plain."""

    knots: Floats  # rising predictions
    sizes: Floats  # the usual error at each
    growth: float  # the power of the prediction that errors follow beyond the last knot
    model: Model | None  # of the log of a further factor, if the features tell of one
    power: float  # on both, to give the spread
    below: float  # the share of an interval that lies below the prediction
    low: float  # the bounds of the target, or infinities
    high: float
    quantiles: Floats  # of the scores, at as many of LEVELS as there were rows for


def uncalibrated() -> Calibration:
    """Return that of no rows, which supports no coverage."""
    return Calibration(
        knots=np.zeros(1),
        sizes=np.ones(1),
        growth=0.0,
        model=None,
        power=1.0,
        below=0.5,
        low=-math.inf,
        high=math.inf,
        quantiles=np.empty(0),
    )


def curve(knots: Floats, sizes: Floats, growth: float, predictions: Floats) -> Floats:
    """Return the usual error at each prediction. numpy's interp may fuse operations."""
    if len(knots) == 1:
        return np.full(len(predictions), sizes[0])
    right = np.clip(np.searchsorted(knots, predictions), 1, len(knots) - 1)
    within = np.clip(predictions, knots[0], knots[-1])
    step = (within - knots[right - 1]) / (knots[right] - knots[right - 1])
    found = (1 - step) * sizes[right - 1] + step * sizes[right]
    return found * raised(np.maximum(predictions / knots[-1], 1), growth) if growth else found


def raised(values: Floats, power: float) -> Floats:
    """Return a power of positive values, with the same bits on every machine."""
    result = np.array(values, np.float64)
    if power != 1:
        exact.apply_log(result)
        result *= power
        exact.apply_exp(result)
    return result


def around(
    predictions: Floats, widths: Floats, below: float, low: float, high: float
) -> tuple[Floats, Floats]:
    """Return the ends. They stop at the target's bounds, but always hold the prediction."""
    return (
        np.maximum(predictions - below * widths, np.minimum(predictions, low)),
        np.minimum(predictions + (1 - below) * widths, np.maximum(predictions, high)),
    )


def quantile_for(own: Calibration, coverage: float) -> float:
    _COVERAGE.check("coverage", coverage)
    level, n_levels = int(np.searchsorted(LEVELS, float(coverage) - SLACK)), len(own["quantiles"])
    if level == len(LEVELS):
        raise ValueError(f"coverage can be at most {LEVELS[-1]:g}; got {coverage!r}.")
    if level >= n_levels:
        needed = math.ceil(LEVELS[level] / (1 - LEVELS[level]) - 1e-4)
        most = f" They support at most {LEVELS[n_levels - 1]:g}." if n_levels else ""
        raise ValueError(
            f"coverage={coverage!r} needs at least {needed:,} held-out rows of equal weight, and "
            f"the folds had too few.{most}"
        )
    return float(own["quantiles"][level])


def intervals(
    own: Calibration, quantile: float, predictions: Floats, log_factors: Floats | None
) -> Floats:
    """`log_factors` are the raw scores of the calibration's model, if it has one."""
    spreads = curve(own["knots"], own["sizes"], own["growth"], predictions)
    if log_factors is not None:
        exact.apply_exp(log_factors)
        spreads *= log_factors
    widths = quantile * raised(spreads, own["power"])
    return np.column_stack(around(predictions, widths, own["below"], own["low"], own["high"]))


def with_its_categories(model: Model, own: Calibration | None) -> Model:
    """Return a loaded model that also names the categories which only its intervals tell apart.

    It predicts the same, and a Dataset that refers to it then serves the intervals too.
    """
    if own is None or own["model"] is None:
        return model
    ensemble, others = ensemble_of(model), ensemble_of(own["model"]).schema.categories
    named = {column: c.joined(others[column]) for column, c in ensemble.schema.categories.items()}
    return Model(replace(ensemble, schema=replace(ensemble.schema, categories=named)))


def to_parts(own: Calibration) -> tuple[Header, Arrays]:
    """Return the header's `intervals`, and the arrays. See doc/file-format.md."""
    fields: Header = dict(own)
    header, arrays = file.to_parts(ensemble_of(own["model"])) if own["model"] else ({}, {})
    arrays |= {name: fields[name] for name in _ARRAYS}
    arrays["numbers"] = np.array([fields[name] for name in _NUMBERS], np.float64)
    return {"model": header.get("model")}, {_PREFIX + name: a for name, a in arrays.items()}


def from_parts(header: Header, arrays: Arrays, of: Model) -> Calibration:
    """Check untrusted parts, for the intervals `of` a model. Call it inside `container.reading`."""
    knots, sizes, quantiles, numbers = (
        container.typed(arrays, _PREFIX + name, "f8") for name in (*_ARRAYS, "numbers")
    )
    growth, power, below, low, high = numbers.tolist()
    model = None
    if header["model"] is not None:
        own = {n.removeprefix(_PREFIX): a for n, a in arrays.items() if n.startswith(_PREFIX)}
        model = Model(file.from_parts(header, own))
    conditions: Sequence[object] = (
        of.n_outputs == 1,
        model is None or (model.n_outputs, model.n_features) == (1, of.n_features),
        0 < len(knots) == len(sizes) and len(quantiles) <= len(LEVELS),
        np.isfinite([*knots, *sizes, *quantiles]).all(),
        (knots[:-1] < knots[1:]).all() and (sizes > 0).all(),
        (np.append(0, quantiles)[:-1] <= quantiles).all(),
        growth == 0 or (0 < growth <= 1 and (knots[-1:] > 0).all()),
        0 < power <= 1 and 0 < below < 1 and low <= high,
    )
    if not all(conditions):
        raise ValueError("its intervals are malformed")
    return Calibration(
        knots=knots,
        sizes=sizes,
        growth=growth,
        model=model,
        power=power,
        below=below,
        low=low,
        high=high,
        quantiles=quantiles,
    )
