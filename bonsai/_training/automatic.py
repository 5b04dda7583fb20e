"""The parameters that default to "auto".

Rules give the first values. They read two numbers: the rows, and the share of the training loss
that a short pilot fit leaves. A high share usually means noisy data, which bear less boosting. But
it may also mean a hard target or outliers, so a probe then checks the values on hidden rows.
doc/automatic.md states the rules.
"""

import functools
import math
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np

from bonsai._core import exact
from bonsai._data.binning import MANY_FEATURES
from bonsai._metrics.base import Loss
from bonsai._runtime.aliases import Floats
from bonsai._training import strategy
from bonsai._training.booster import Booster
from bonsai._training.evaluation import measure
from bonsai._training.loop import Training
from bonsai._training.probe import Candidate, Verdict, probe
from bonsai._training.settings import Settings

# Each automatic parameter, with its value in the pilot.
PILOT: dict[str, Any] = {
    "n_estimators": 16,
    "learning_rate": 0.3,
    "grower": "leafwise",
    "max_depth": None,
    "max_leaves": 8,
    "min_data_in_leaf": 20,
    "subsample": 1.0,
    "feature_fraction": 1.0,
    "feature_fraction_bynode": 1.0,
}
PENALTIES = {"lambda_l2": 1.0, "min_child_hess": 1e-3}  # at a unit hessian
SHORT_ROUNDS, ROUNDS, LONG_ROUNDS, STOPPING_ROUNDS = 250, 500, 1000, 2000
DEPTH = 6  # of the growers that work by levels
_NODE_FRACTION = 0.4
_SAMPLING = {"subsample": 0.9, "feature_fraction": 0.8, "feature_fraction_bynode": _NODE_FRACTION}
_TINY_SAMPLING = {"subsample": 1.0, "feature_fraction_bynode": 0.25}
_ALL_COLUMNS = {"feature_fraction": 1.0, "feature_fraction_bynode": 1.0}
_RARE_SAMPLING = {"feature_fraction": 0.25, "feature_fraction_bynode": 1.0}
_RARE_BINS = 16
_LOW_SUBSAMPLE, _LEAST_CALENDAR_SHARE = 0.6, 0.25
_TINY_ROWS, _LEAST_SAMPLED_COLUMNS, _LEAST_SAMPLED_ROUNDS = 40, 10, 30
_LEAST_PROBED_ROUNDS, _PROBED_ROWS_A_ROUND = 50, 100
_SHORT_SHRINKAGE = 7.5
_LONG_CELLS = {20: 100_000, 40: 400_000}  # past a shrinkage, a table this small gets a lower rate
_FLOOR, _PROBED_FLOOR = 20, 4  # of the rows in a leaf
_LOWEST_RATE, _LOWEST_STOPPING_RATE, _HIGHEST_RATE = 0.0002, 0.03, 0.3
_MOST_SHRINKAGE, _OBLIVIOUS_SHRINKAGE = 60, 1.5
_ALLOWANCE = 0.2  # of oblivious trees for many classes
_CLASSES_A_TREE = 8  # that share one at the cost of a separate tree
_UNKNOWN_SHARE = 0.5


def choose(names: Collection[str], training: Training) -> tuple[dict[str, Any], Floats | None]:
    """Return values for the named parameters, to suit the data and the fit's other settings.

    Also return the `Training.shift` that goes with them.
    """
    settings, shift = training.settings, None
    stops = bool(settings.early_stopping_rounds)
    rounds, rate = settings.n_estimators, settings.learning_rate
    if "n_estimators" in names:
        rounds = STOPPING_ROUNDS if stops else ROUNDS
    sets_rate = "learning_rate" in names
    sets_rounds = "n_estimators" in names and not (sets_rate or stops)
    can_probe = rounds >= _LEAST_PROBED_ROUNDS and training.objective.has_loss
    probes = (sets_rate or sets_rounds) and can_probe
    share = functools.cache(lambda: _share_left(training))
    chosen = _tree_values(names, training, rounds, share, is_probed=probes)

    total = _total_shrinkage(training, share()) if sets_rate or sets_rounds else math.nan
    if probes:
        ruled = replace(training, settings=replace(settings, **chosen))
        if verdict := _checked(names, ruled, total, rounds):
            chosen, total = chosen | dict(verdict.changes), verdict.shrinkage
            shift = verdict.shift if verdict.shift.any() and not stops else None
            if sets_rate and "n_estimators" in names and not stops:
                rounds = _rounds_for(total, training)
    if sets_rounds:
        worths = _worths(STOPPING_ROUNDS, settings.dart_drop_rate)
        rounds = max(10, 1 + int(np.abs(worths - min(total / rate, worths[-1])).argmin()))
    elif sets_rate:
        planned = min(rounds, ROUNDS) if stops else _worth(rounds, settings.dart_drop_rate)
        lowest = _LOWEST_STOPPING_RATE if stops else _LOWEST_RATE
        rate = float(f"{_clip(total / planned, lowest, _HIGHEST_RATE):.2g}")
    if rounds < _LEAST_SAMPLED_ROUNDS:
        chosen |= dict.fromkeys(_SAMPLING, 1.0)
    chosen |= {"n_estimators": rounds, "learning_rate": rate}
    return {name: chosen[name] for name in names}, shift


def _tree_values(
    names: Collection[str],
    training: Training,
    rounds: int,
    share: Callable[[], float],
    *,
    is_probed: bool,
) -> dict[str, Any]:
    """Return what the rules give for those of the named parameters that shape a tree."""
    n_rows, is_robust = training.rows.weights.n_repeated_rows, training.objective.refits_leaves
    # Small leaves need the probe to say when to stop, and are too small for a robust statistic.
    floor = _PROBED_FLOOR if is_probed and not is_robust else _FLOOR
    floor = int(_clip(training.rows.weights.n_all_rows // 20, 1, floor))
    chosen = {"grower": "leafwise", "max_depth": None, "min_data_in_leaf": floor, **_SAMPLING}
    chosen["feature_fraction_bynode"] = strategy.narrowed(_NODE_FRACTION, training)
    if "max_leaves" in names:
        left = share() if training.settings.grower == "leafwise" else _UNKNOWN_SHARE
        leaves = 16 * _power(n_rows / 3000, 0.3) / _power(left, 0.15)
        chosen["max_leaves"] = strategy.widened(int(_clip(leaves, 4, 63)), training)
    if is_probed and is_robust:
        chosen["subsample"] = _LOW_SUBSAMPLE
    if training.matrix.shape[1] < _LEAST_SAMPLED_COLUMNS:
        chosen["feature_fraction"] = 1.0
    if _has_rare_features(training):  # drawn for a whole tree, most of them are never scanned
        chosen |= _RARE_SAMPLING
    if _calendar_share(training) >= _LEAST_CALENDAR_SHARE:  # a part says little without the others
        chosen |= _ALL_COLUMNS
    if n_rows < _TINY_ROWS:
        chosen |= _TINY_SAMPLING
        if "subsample" in names and rounds >= _LEAST_SAMPLED_ROUNDS and _is_balanced(training):
            chosen |= {"subsample": _LOW_SUBSAMPLE, **_ALL_COLUMNS}
    return {name: value for name, value in chosen.items() if name in names}


def _checked(
    names: Collection[str], training: Training, total: float, rounds: int
) -> Verdict | None:
    """Return what the probe makes of the rules' values, which `training` has, for some rounds."""
    settings = training.settings
    if "learning_rate" in names:
        most = _HIGHEST_RATE * _worth(rounds, settings.dart_drop_rate)
    else:
        most = settings.learning_rate * _worth(STOPPING_ROUNDS, settings.dart_drop_rate)
    most_rows = _PROBED_ROWS_A_ROUND * min(rounds, ROUNDS)
    verdict = probe(training, _candidates(names, training, total), most, most_rows)
    if verdict and verdict.changes and "subsample" in names and settings.subsample < 1:
        # Trees that all see every column must differ in their rows.
        return verdict._replace(changes={**verdict.changes, "subsample": _LOW_SUBSAMPLE})
    return verdict


def _rounds_for(total: float, training: Training) -> int:
    """Under a rate of about 0.03, a lower one gains nothing."""
    if total <= _SHORT_SHRINKAGE and not training.settings.dart_drop_rate:
        return SHORT_ROUNDS
    n_rows = training.rows.weights.n_repeated_rows
    n_cells = n_rows * training.matrix.shape[1] * training.objective.n_outputs
    n_cells //= _CLASSES_A_TREE if strategy.has_many_classes(training) else 1
    is_long = any(total > least and n_cells <= most for least, most in _LONG_CELLS.items())
    return LONG_ROUNDS if is_long else ROUNDS


def _total_shrinkage(training: Training, share: float) -> float:
    """Return what the rules make of the rounds times the rate."""
    total = 5 * _power(training.rows.weights.n_repeated_rows / 3000, 0.5) / _power(share, 0.8)
    total *= training.objective.boosting * strategy.shrinkage_factor(training)
    total *= _OBLIVIOUS_SHRINKAGE if training.settings.grower == "oblivious" else 1
    return min(total, _MOST_SHRINKAGE)


def _candidates(names: Collection[str], training: Training, total: float) -> list[Candidate]:
    """Return the rules' trees, then others that see every column.

    Oblivious trees find smooth interactions, and small trees a sum of simple effects.
    """
    settings = training.settings
    columns = {name: value for name, value in _ALL_COLUMNS.items() if name in names}
    found, has_many_classes = [Candidate({}, total)], strategy.has_many_classes(training)
    if "grower" in names and not _has_rare_features(training):  # of which a level fits too few
        levels = {"grower": "oblivious", "max_depth": DEPTH}
        own_total = min(_OBLIVIOUS_SHRINKAGE * total, _MOST_SHRINKAGE)
        found.append(Candidate(columns | levels, own_total, _ALLOWANCE * has_many_classes))
    elif columns:
        found.append(Candidate(columns, total))
    if "max_leaves" in names and settings.grower == "leafwise" and not has_many_classes:
        assert settings.max_leaves is not None
        few = {"max_leaves": max(settings.max_leaves // 3, 3)}
        found.append(Candidate(columns | few, min(2 * total, _MOST_SHRINKAGE)))
    return found


def _has_rare_features(training: Training) -> bool:
    """Return whether the table is wide and of few bins a feature, as a table of words is."""
    n_bins = training.matrix.mapper.n_bins
    return len(n_bins) > MANY_FEATURES and bool(np.median(n_bins) <= _RARE_BINS)


def _calendar_share(training: Training) -> float:
    """Return the share of the usable features that are dates with parts, or their parts."""
    schema = training.start.schema
    columns = schema.feature_columns[training.settings.usable]
    return float(np.isin(columns, list(schema.calendar)).mean())


def _is_balanced(training: Training) -> bool:
    """Return whether there are splits, and none gains. Sampling the rows breaks such a tie."""
    booster, _ = _pilot(training, floor=1)
    has_splits = bool((training.matrix.mapper.n_bins > 2).any())
    return has_splits and not any(len(tree.feature) for tree in booster.add_round())


def _worth(rounds: int, drop_rate: float) -> float:
    return float(_worths(rounds, drop_rate)[-1]) if drop_rate else rounds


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
    unit *= strategy.penalty_factor(training)
    return {name: unit * value for name, value in PENALTIES.items()}


def calibrate(training: Training) -> dict[str, Any]:
    """Return the objective's own parameters that it leaves to the data."""
    rows, start, scout = training.rows, training.start, training.objective.scout()
    if scout is None:
        return {}
    if not start.n_rounds:
        start = replace(start, base_scores=scout.start_scores(rows, training.settings.n_threads))
    floor = 1 if training.settings.grower == "oblivious" else training.settings.min_data_in_leaf
    booster, settings = _pilot(replace(training, start=start, objective=scout), floor)
    booster.add_rounds(settings.n_estimators)
    return training.objective.calibrated(rows.targets - booster.scores(), rows.weights)


def _pilot(training: Training, floor: int) -> tuple[Booster, Settings]:
    """`floor` is the pilot's `min_data_in_leaf`."""
    values: dict[str, Any] = PILOT | {"min_data_in_leaf": floor}
    settings = replace(training.settings, **values, sampler="bernoulli", dart_drop_rate=0.0)
    booster = Booster(training.start, training.rows, training.matrix, training.objective, settings)
    return booster, settings


def _share_left(training: Training) -> float:
    objective = training.objective
    if not objective.has_loss:
        return _UNKNOWN_SHARE
    is_oblivious = training.settings.grower == "oblivious"  # which ignores that parameter
    booster, settings = _pilot(
        training, _FLOOR if is_oblivious else training.settings.min_data_in_leaf
    )
    before = measure(Loss(objective), booster, settings)
    booster.add_rounds(settings.n_estimators * strategy.pilot_factor(training))
    after = measure(Loss(objective), booster, settings)
    if not (0 < before < math.inf and after < before):
        return 1.0
    return max(objective.noise_share(before, after), 0.001)


def _power(base: float, exponent: float) -> float:
    """The last bit of libm's pow differs between machines, and could tip a rounding."""
    result = np.array([exponent * exact.log(base)])
    exact.apply_exp(result)
    return float(result[0])


def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
