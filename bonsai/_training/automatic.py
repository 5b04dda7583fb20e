"""The rules behind the parameters that default to "auto".

They read two numbers: the rows, and the share of the training loss that a short pilot fit leaves.
A high share means noisy data, which bear less boosting. doc/parameters.md states the rules.
"""

import functools
import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from bonsai._core import exact
from bonsai._metrics.base import Loss
from bonsai._runtime.aliases import Floats
from bonsai._training.booster import Booster
from bonsai._training.evaluation import measure
from bonsai._training.loop import Training
from bonsai._training.probe import probe
from bonsai._training.settings import Settings

# Each automatic parameter, with its value in the pilot.
PILOT: dict[str, Any] = {
    "n_estimators": 16,
    "learning_rate": 0.3,
    "max_leaves": 8,
    "min_data_in_leaf": 20,
    "subsample": 1.0,
    "feature_fraction": 1.0,
    "feature_fraction_bynode": 1.0,
}
PENALTIES = {"lambda_l2": 1.0, "min_child_hess": 1e-3}  # at a unit hessian
ROUNDS, STOPPING_ROUNDS = 500, 2000
_SAMPLING = {"subsample": 0.9, "feature_fraction": 0.8, "feature_fraction_bynode": 0.4}
_LEAST_SAMPLED_ROWS, _LEAST_SAMPLED_ROUNDS = 200, 30
_UNKNOWN_SHARE = 0.5
_OBLIVIOUS_PILOT_FLOOR = 20


K = dict(probe=1, cap=60, most=150, narrow=10, floor=4, per=20, set={}, others=[dict(feature_fraction=1.0, feature_fraction_bynode=1.0, max_leaves=lambda n:min(2*n,63))], leaves=1, S=1)


def choose(names: Collection[str], training: Training) -> tuple[dict[str, Any], Floats | None]:
    """Return values for the named parameters, to suit the data and the fit's other settings."""
    settings, weights = training.settings, training.rows.weights
    n_rows = weights.n_all_rows if weights.copies is None else int(weights.total)
    chosen: dict[str, Any] = {"min_data_in_leaf": int(_clip(weights.n_all_rows // K["per"], 1, K["floor"]))}
    share = functools.cache(lambda: _share_left(training))
    rounds, rate = settings.n_estimators, settings.learning_rate
    stops = bool(settings.early_stopping_rounds)
    if "n_estimators" in names:
        rounds = STOPPING_ROUNDS if stops else ROUNDS
    if "max_leaves" in names:
        left = share() if settings.grower == "leafwise" else _UNKNOWN_SHARE
        chosen["max_leaves"] = int(K["leaves"] * _clip(16 * _power(n_rows / 3000, 0.3) / _power(left, 0.15), 4, 63))
    chosen |= _SAMPLING if rounds >= _LEAST_SAMPLED_ROUNDS else dict.fromkeys(_SAMPLING, 1.0)
    if training.matrix.shape[1] < K["narrow"]:
        chosen["feature_fraction"] = 1.0
    chosen |= K["set"]
    shift = None
    if "learning_rate" in names or ("n_estimators" in names and not stops):
        total = K["S"] * 5 * _power(n_rows / 3000, 0.5) / _power(share(), 0.8) * training.objective.boosting
        total = min(total * (1.5 if settings.grower == "oblivious" else 1), K["cap"])
        if K["probe"] and rounds >= 50 and training.objective.has_loss:
            own = replace(training, settings=replace(settings, **{n: v for n, v in chosen.items() if n in names}))
            others = [{n: v(chosen[n]) if callable(v) else v for n, v in o.items() if n in names} for o in K["others"]]
            if verdict := probe(own, total, others, 100 * min(rounds, ROUNDS)):
                chosen |= verdict.changes
                total = min(verdict.shrinkage, K["most"])
                if not stops and verdict.shift.any():
                    shift = verdict.shift
        if "learning_rate" in names:
            planned: float = min(rounds, ROUNDS) if stops else rounds
            if settings.dart_drop_rate:
                planned = _worths(rounds, settings.dart_drop_rate)[-1]
            rate = float(f"{_clip(total / planned, 0.03 if stops else 0.0001, 0.3):.2g}")
        else:
            worths = _worths(2000, settings.dart_drop_rate)
            rounds = max(10, 1 + int(np.abs(worths - min(total / rate, 2000)).argmin()))
    chosen |= {"n_estimators": rounds, "learning_rate": rate}
    return {name: chosen[name] for name in names}, shift


def _worths(rounds: int, drop_rate: float) -> Floats:
    """Return what 1 to `rounds` rounds count as. DART divides a tree by the number dropped."""
    return np.cumsum(1 / np.maximum(1, drop_rate * np.arange(rounds)))


def penalties(training: Training) -> dict[str, float]:
    """Return the default penalties, in the units that the weights and the targets give a hessian.

    Whole weights stand for repeated rows, so their unit is 1.
    """
    weights = training.rows.weights
    unit = 1.0 if weights.factors is None else float(weights.total / weights.n_all_rows)
    unit *= training.objective.curvature(training.rows, training.start.base_scores)
    return {name: unit * value for name, value in PENALTIES.items()}


def calibrate(training: Training) -> dict[str, Any]:
    """Return the objective's own parameters that it leaves to the data."""
    rows, start, scout = training.rows, training.start, training.objective.scout()
    if scout is None:
        return {}
    if not start.n_rounds:
        start = replace(start, base_scores=scout.start_scores(rows, training.settings.n_threads))
    booster, settings = _pilot(replace(training, start=start, objective=scout))
    for _ in range(settings.n_estimators):
        booster.add_round()
    return training.objective.calibrated(rows.targets - booster.scores(), rows.weights)


def _pilot(training: Training, oblivious_floor: int = 1) -> tuple[Booster, Settings]:
    settings = replace(
        training.settings,
        **PILOT | {"min_data_in_leaf": training.settings.min_data_in_leaf},
        grower="leafwise",
        max_depth=None,
        sampler="bernoulli",
        dart_drop_rate=0.0,
    )
    if training.settings.grower == "oblivious":  # which ignores that parameter
        settings = replace(settings, min_data_in_leaf=oblivious_floor)
    booster = Booster(training.start, training.rows, training.matrix, training.objective, settings)
    return booster, settings


def _share_left(training: Training) -> float:
    objective = training.objective
    if not objective.has_loss:
        return _UNKNOWN_SHARE
    booster, settings = _pilot(training, _OBLIVIOUS_PILOT_FLOOR)
    before = measure(Loss(objective), booster, settings)
    for _ in range(settings.n_estimators):
        booster.add_round()
    after = measure(Loss(objective), booster, settings)
    if not (0 < before < math.inf and after < before):
        return 1.0
    return max(objective.noise_share(after / before), 0.001)


def _power(base: float, exponent: float) -> float:
    """The last bit of libm's pow differs between machines, and could tip a rounding."""
    result = np.array([exponent * exact.log(base)])
    exact.apply_exp(result)
    return float(result[0])


def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
