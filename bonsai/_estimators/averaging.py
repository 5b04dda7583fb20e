"""The estimators of several folds as one: their average, or a refit on all rows."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bonsai._estimators.arguments import Sample
from bonsai._estimators.base import BaseBonsai, Estimator, with_model
from bonsai._model.ensemble import Ensemble
from bonsai._model.forest import Forest
from bonsai._model.model import ensemble_of
from bonsai._training.evaluation import History


def average(members: Sequence[Estimator]) -> Estimator:
    """Return a copy of the first member that holds the trees of all.

    The members share their cuts and outputs, and each watched a validation set. Their rounds take
    turns, so the first rounds of the result are the mean of the first rounds of each.
    """
    models = [ensemble_of(member.model_) for member in members]
    turns = sorted((step, k) for k, model in enumerate(models) for step in range(model.n_rounds))
    return with_model(
        members[0],
        _mean_model(models, turns),
        history_=_mean_history(members, [step for step, _ in turns]),
        params_=members[0].params_ | {"n_estimators": len(turns)},
    )


def refit(members: Sequence[Estimator], sizes: Sequence[int], whole: Sample) -> Estimator:
    """Return one model of all rows, with the settings of the member that was trained on the most.

    Its rounds are that member's, or the members' median if that is more: one fold stops by chance.
    """
    largest = members[int(np.argmax(sizes))]
    n_rounds = max(largest.n_iter_, int(np.median([member.n_iter_ for member in members])))
    params = largest.params_ | {"n_estimators": n_rounds, "early_stopping_rounds": None}
    single = copy.copy(largest)
    single.__dict__.update(params, warm_start=False)
    single.fit(**whole.keywords())
    return with_model(
        largest,
        ensemble_of(single.model_),
        history_=_mean_history(members, list(range(n_rounds))),
        params_=largest.params_ | {"n_estimators": n_rounds},
    )


def _mean_model(models: Sequence[Ensemble], turns: list[tuple[int, int]]) -> Ensemble:
    first, forests = _with_all_encodings(models)
    width = first.n_outputs
    rounds = [forests[k][step * width : (step + 1) * width] for step, k in turns]
    starts = np.array([model.base_scores for model in models])
    means = np.array([math.fsum(column) / len(models) for column in starts.T])
    # The division rounds, and a constant target must still give its own value.
    base_scores = np.clip(means, starts.min(axis=0), starts.max(axis=0))
    forest = Forest.join(rounds).scaled(1 / len(models))
    return replace(first, base_scores=base_scores, forest=forest)


def _with_all_encodings(models: Sequence[Ensemble]) -> tuple[Ensemble, list[Forest]]:
    """Each fold learnt its own. Return a start that has them all, and the trees that read it."""
    joined, forests = models[0].plain(), []
    n_plain = joined.mapper.n_features
    for model in models:
        shift, feature = joined.mapper.n_features - n_plain, model.forest.feature
        forests.append(
            replace(model.forest, feature=feature + shift * (feature >= n_plain).astype("i4"))
        )
        for first, own in model.schema.placed_encodings():
            cuts = [model.mapper.cuts(first + part) for part in range(len(own.parts))]
            joined = joined.with_encoding(own, cuts)
    return joined, forests


def _mean_history(members: Sequence[BaseBonsai], steps: list[int]) -> History:
    """Average the members' own losses at each step; one that has stopped stays at its best."""
    history = {part: np.zeros(len(steps)) for part in members[0].history_}
    for member in members:
        reached = np.minimum(steps, member.model_.n_rounds - 1)
        for part in history:
            history[part] += member.history_[part][reached] / len(members)
    return history
