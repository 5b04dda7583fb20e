"""Several fitted estimators as one, whose raw score is the mean of theirs."""

import copy
import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from bonsai._estimators.base import BaseBonsai
from bonsai._model.forest import Forest
from bonsai._model.model import Model
from bonsai._training.loop import PARTS, History

Estimator = TypeVar("Estimator", bound=BaseBonsai)


def average(members: Sequence[Estimator]) -> Estimator:
    """Return a copy of the first member that holds the trees of all.

    The members share their cuts and outputs, and each watched a validation set. Their rounds take
    turns, so the first rounds of the result are the mean of the first rounds of each.
    """
    models = [member.model_ for member in members]
    turns = sorted((step, k) for k, model in enumerate(models) for step in range(model.n_rounds))
    merged = copy.copy(members[0])
    merged._adopt(
        {
            "model_": _mean_model(models, turns),
            "history_": _mean_history(members, [step for step, _ in turns]),
            "params_": merged.params_ | {"n_estimators": len(turns)},
        }
    )
    return merged


def _mean_model(models: Sequence[Model], turns: list[tuple[int, int]]) -> Model:
    first, width = models[0], models[0].n_outputs
    rounds = [models[k]._forest[step * width : (step + 1) * width] for step, k in turns]
    starts = np.array([model.base_scores for model in models])
    means = np.array([math.fsum(column) / len(models) for column in starts.T])
    # The division rounds, and a constant target must still give its own value.
    base_scores = np.clip(means, starts.min(axis=0), starts.max(axis=0))
    forest = Forest.join(rounds).scaled(1 / len(models))
    return Model(base_scores, forest, first._cuts, first._names)


def _mean_history(members: Sequence[BaseBonsai], steps: list[int]) -> History:
    """Average the members' own losses at each step; one that has stopped stays at its best."""
    history = {part: np.zeros(len(steps)) for part in PARTS}
    for member in members:
        reached = np.minimum(steps, member.model_.n_rounds - 1)
        for part in PARTS:
            history[part] += member.history_[part][reached] / len(members)
    return history
