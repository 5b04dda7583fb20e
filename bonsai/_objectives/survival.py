"""The losses of times to an event. A target is that time, or minus the time of a censoring.

Under both, a higher score means an earlier event.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from bonsai._core import exact
from bonsai._core.survival import PartialLikelihood
from bonsai._data.device_scores import DeviceScores, Raw
from bonsai._data.rows import Rows
from bonsai._data.timeline import Timeline
from bonsai._data.weights import Weights
from bonsai._objectives.base import CoupledObjective, Derive, Objective
from bonsai._objectives.roots import find_root
from bonsai._runtime.aliases import Floats
from bonsai._runtime.devices import DeviceArray, cuda

_LEAST_SCALE, _MOST_SCALE = 1e-3, 100.0
_SCALE_OF_DEVIATION = 0.55  # sqrt(3) / pi, in the logistic distribution


def survival_objective(params: Mapping[str, Any]) -> "Cox | Aft":
    if params["objective"] == Cox.name:
        return Cox()
    return Aft(1.0 if isinstance(params["aft_scale"], str) else params["aft_scale"])


def event_share(rows: Rows) -> float:
    return rows.memo(event_share, lambda: rows.weights.mean((rows.targets[0] > 0).astype(float)))


class Cox(CoupledObjective):
    """The score is the log of a factor on a hazard that all rows share; see cox.h."""

    name, title, boosting = "cox", "Partial likelihood loss", 2 / 3

    def start_scores(self, rows: Rows, n_threads: int) -> Floats:
        """Any constant would do. This one keeps the hazards near 1."""
        return np.array([0.0 if rows.offsets is None else 0.0 - rows.weights.mean(rows.offsets[0])])

    def deriver(self, rows: Rows, n_threads: int) -> Derive:
        timeline = Timeline.of(rows)
        likelihood = PartialLikelihood(timeline)

        def derive(raw: Raw, g: Floats | DeviceArray, h: Floats | DeviceArray) -> None:
            if isinstance(raw, DeviceScores):
                cuda().derive_cox(raw.kernels, raw.record(timeline), raw.array, g, h)
            else:
                likelihood.derive(raw[0], g[0], h[0], n_threads)

        return derive

    def mean_loss(self, scores: Raw, rows: Rows, weights: Weights, n_threads: int) -> float:
        """Return minus the log partial likelihood an event, with weights scaled to a mean of 1."""
        timeline = Timeline.of(rows)
        if not (share := event_share(rows)):
            return 0.0
        if isinstance(scores, DeviceScores):
            losses = scores.scratch("by row", len(rows))
            given = scores.record(timeline), scores.array, losses.array
            cuda().find_cox_losses(scores.kernels, *given)
            mean = losses.mean(weights)
        else:
            own = np.ascontiguousarray(scores[0])
            mean = weights.mean(PartialLikelihood(timeline).losses(own, n_threads), n_threads)
        unit = 1.0 if weights.factors is None else float(weights.total / weights.n_all_rows)
        return mean / share - exact.log(unit)

    def strata(self, targets: Floats) -> Floats:
        return np.maximum(targets[0], 0)

    def noise_share(self, before: float, after: float) -> float:
        """Return what O'Quigley's measure of explained randomness leaves."""
        return float(_exp(np.array([2 * (after - before)]))[0])


class Aft(Objective):
    """Accelerated failure time. The score is minus the log of the median time; see losses.h."""

    name, formula, title, boosting = "aft", "aft", "Accelerated failure time loss", 2 / 3

    def __init__(self, scale: float) -> None:
        self.parameters = (float(scale),)

    def strata(self, targets: Floats) -> Floats:
        return np.maximum(targets[0], 0)

    def for_effects(self, rows: Rows) -> "Aft":
        """Return the loss at the scale of the times themselves, which is known before any fit."""
        logs = log_times(rows.targets[0])
        deviation = math.sqrt(rows.weights.mean((logs - rows.weights.mean(logs)) ** 2))
        return Aft(min(max(_SCALE_OF_DEVIATION * deviation, _LEAST_SCALE), _MOST_SCALE))

    def start_scores(self, rows: Rows, n_threads: int) -> Floats:
        logs, (scale,) = log_times(rows.targets[0]), self.parameters
        logs = logs if rows.offsets is None else logs + rows.offsets[0]
        centre = rows.weights.mean(logs)
        centred = (logs - centre) / scale
        shift = find_root(lambda z: rows.weights.mean(_slopes(centred + z, rows), n_threads))
        return np.array([shift * scale - centre])

    def rescaled(self, scores: Floats, rows: Rows) -> tuple["Aft", float]:
        """Return the likeliest scale for these scores, and minus the mean log likelihood there."""
        residuals, share = log_times(rows.targets[0]) + scores[0], event_share(rows)

        def scale_at(log_factor: float) -> float:
            scale = self.parameters[0] * float(_exp(np.array([log_factor]))[0])
            return min(max(scale, _LEAST_SCALE), _MOST_SCALE)

        def slope(log_factor: float) -> float:
            scale = scale_at(log_factor)
            if log_factor and scale == (_MOST_SCALE if log_factor > 0 else _LEAST_SCALE):
                return log_factor  # the search ends at a bound
            return share - rows.weights.mean(residuals / scale * _slopes(residuals / scale, rows))

        best = Aft(float(f"{scale_at(find_root(slope)):.3g}"))
        loss = best.mean_loss(scores, rows, rows.weights, 1)
        return best, loss + share * exact.log(best.parameters[0])


def log_times(times: Floats) -> Floats:
    logs = np.abs(times)
    exact.apply_log(logs)
    return logs


def _slopes(residuals: Floats, rows: Rows) -> Floats:
    """Return the derivative of `aft_loss` by the residual."""
    passed = exact.binary_probabilities(residuals)[:, 1]
    return np.where(rows.targets[0] > 0, 2 * passed - 1, passed)


def _exp(values: Floats) -> Floats:
    exact.apply_exp(values)
    return values
