"""Whether the outputs share one tree, and what such trees change in the other automatic values.

A shared tree is far cheaper than a tree for each output, and learns less in a round. Given the
rounds and leaves to make up for that, it suits classes. Whether it suits anything else depends on
the data, so the two strategies race. doc/automatic.md states the rules.
"""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from bonsai._data.device_scores import take_rows
from bonsai._objectives.base import Objective
from bonsai._runtime.aliases import Floats, Mask
from bonsai._training.booster import Booster
from bonsai._training.loop import Training
from bonsai._training.settings import SHARED_TREE, TREE_PER_OUTPUT, Purpose, Settings

_ROOMY_ROUNDS, _ROOMY_LEAVES = 200, 31
_MANY_CLASSES, _MOST_ROWS_OF_FEW = 10, 50_000
_LEAST_RACED_ROWS, _LEAST_RACED_ROUNDS = 200, 50
_LEAST_RACED_OUTPUTS, _LEAST_RACED_OUTPUTS_WITH_ROOM = 8, 4
_HIDDEN_SHARE, _HIGHEST_RATE, _TOLERANCE = 0.25, 0.3, 1.02
_MOST_LEAVES, _MOST_LEAF_VALUES = 127, 2000  # of a widened tree; its values set the size of a model


def check_strategy(objective: Objective, settings: Settings) -> None:
    if settings.shares_tree(objective.n_outputs) and settings.monotone.any():
        raise ValueError(
            f"multi_strategy={SHARED_TREE!r} cannot honour monotone_constraints, because its "
            f"splits are searched on a mix of the outputs. Use {TREE_PER_OUTPUT!r}."
        )


def choose_strategy(names: Collection[str], training: Training) -> str:
    """`names` are the parameters that are still automatic."""
    objective, settings = training.objective, training.settings
    if objective.n_outputs == 1 or settings.monotone.any():
        return TREE_PER_OUTPUT
    if objective.refits_leaves or not objective.has_loss:
        return TREE_PER_OUTPUT
    is_large = training.rows.weights.n_all_rows > _MOST_ROWS_OF_FEW
    if objective.couples_outputs and objective.n_outputs < _MANY_CLASSES and is_large:
        return TREE_PER_OUTPUT  # the rows can afford each class its own splits, and gain by them
    has_room = _has_room(names, settings)
    if has_room and objective.couples_outputs:
        return SHARED_TREE
    is_worth_racing = training.rows.weights.n_all_rows >= _LEAST_RACED_ROWS and (
        objective.n_outputs
        >= (_LEAST_RACED_OUTPUTS_WITH_ROOM if has_room else _LEAST_RACED_OUTPUTS)
        and ("n_estimators" in names or settings.n_estimators >= _LEAST_RACED_ROUNDS)
    )
    return SHARED_TREE if is_worth_racing and _keeps_up(training, has_room) else TREE_PER_OUTPUT


def penalty_factor(training: Training) -> float:
    """A leaf's rows have the hessian of one among K classes, since no split was made for it."""
    n_outputs = training.objective.n_outputs
    if training.settings.shares_tree(n_outputs) and training.objective.couples_outputs:
        return (n_outputs - 1) / n_outputs**2
    return 1.0


def pilot_factor(training: Training) -> int:
    """Return a factor on the pilot's rounds, so that it does not take slow learning for noise."""
    return 2 if training.settings.shares_tree(training.objective.n_outputs) else 1


def shrinkage_factor(training: Training) -> float:
    """Each output has the fewer splits of its own, the more outputs share them."""
    n_outputs = training.objective.n_outputs
    if not training.settings.shares_tree(n_outputs):
        return 1.0
    return _within_three(math.sqrt(n_outputs / (3 if training.objective.couples_outputs else 1.5)))


def widened(leaves: int, training: Training) -> int:
    """Return the leaves of a tree, given those that one output would need."""
    n_outputs, weights = training.objective.n_outputs, training.rows.weights
    if not training.settings.shares_tree(n_outputs):
        return leaves
    n_rows = weights.n_repeated_rows
    wanted = int(leaves * _within_three(math.sqrt(n_rows / 1500)))
    return max(leaves, min(wanted, _MOST_LEAVES, _MOST_LEAF_VALUES // n_outputs))


def narrowed(fraction: float, training: Training) -> float:
    """Return the share of the features that a node draws. Among many classes, most tell of some."""
    if not has_many_classes(training):
        return fraction
    fewer = round(1.2 / math.sqrt(np.count_nonzero(training.settings.usable)), 2)
    return min(max(fewer, 0.1), fraction)


def has_many_classes(training: Training) -> bool:
    """Return whether many classes share each tree."""
    objective = training.objective
    is_shared = objective.couples_outputs and training.settings.shares_tree(objective.n_outputs)
    return is_shared and objective.n_outputs >= _MANY_CLASSES


def _within_three(factor: float) -> float:
    return min(max(factor, 1.0), 3.0)


def _has_room(names: Collection[str], settings: Settings) -> bool:
    """Return whether the parameters that were given let shared trees learn for longer."""
    leaves = 2.0 ** min(settings.max_depth or 64, 64)
    if settings.grower == "leafwise" and "max_leaves" not in names:
        leaves = min(leaves, settings.max_leaves or math.inf)
    if leaves < _ROOMY_LEAVES or settings.dart_drop_rate:
        return False
    adapts = "learning_rate" in names or bool(settings.early_stopping_rounds)
    return "n_estimators" in names or (adapts and settings.n_estimators >= _ROOMY_ROUNDS)


def _keeps_up(training: Training, has_room: bool) -> bool:
    """Compare two short fits on hidden rows. With room, shared trees get four times the rounds."""
    rows, settings = training.rows, training.settings
    hidden = rows.communicator.uniform(settings.key(Purpose.RACE), len(rows)) < _HIDDEN_SHARE
    rate = _HIGHEST_RATE if has_room else min(settings.learning_rate, _HIGHEST_RATE)
    settings = replace(settings, learning_rate=rate, sampler="bernoulli", dart_drop_rate=0.0)
    own, shared = (
        _lowest_losses(
            replace(training, settings=replace(settings, multi_strategy=name)), hidden, n
        )
        for name, n in (
            (TREE_PER_OUTPUT, 16 if has_room else 4),
            (SHARED_TREE, 64 if has_room else 4),
        )
    )
    with np.errstate(all="ignore"):
        ratios = np.where(shared == own, 1.0, shared / own)
    return bool(np.isfinite(ratios).all() and math.fsum(ratios / len(ratios)) <= _TOLERANCE)


def _lowest_losses(training: Training, hidden: Mask, n_rounds: int) -> Floats:
    """Return the `output_losses` on the hidden rows, each at its best of every fourth round."""
    objective, settings = training.objective, training.settings
    booster = Booster(training.start, training.rows, training.matrix, objective, settings, hidden)
    held, losses = replace(training.rows, features=None).take(hidden), []
    rows = np.flatnonzero(hidden)
    for done in range(1, n_rounds + 1):
        booster.add_round()
        if done % 4 == 0:
            scores = take_rows(booster.raw(), rows)
            losses.append(objective.output_losses(scores, held, settings.n_threads))
    return np.min(losses, axis=0)
