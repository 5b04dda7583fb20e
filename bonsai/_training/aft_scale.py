"""The scale of an accelerated failure time model, from rows that short fits did not see.

Trees follow their own rows' noise, so the scale of those would give curves that are too steep.
"""

import math
from dataclasses import replace

import numpy as np

from bonsai._objectives.survival import Aft, event_share
from bonsai._training.automatic import PILOT
from bonsai._training.booster import Booster
from bonsai._training.loop import Training
from bonsai._training.settings import Purpose

_N_FOLDS, _AMPLE_EVENTS = 4, 2000  # from which on one fold will do
_STRIDE, _MOST_ROUNDS, _PATIENCE = 4, 96, 2
_MOST_PASSES, _SETTLED = 3, 0.7


def choose_scale(training: Training) -> Aft:
    """A scale that is far too wide pushes the censored rows too far, so it is then tried anew."""
    assert isinstance(training.objective, Aft)
    objective = training.objective.for_effects(training.rows)
    for _ in range(_MOST_PASSES):
        tried, objective = objective, _likeliest(training, objective)
        if objective.parameters[0] > _SETTLED * tried.parameters[0]:
            break
    return objective


def _likeliest(training: Training, objective: Aft) -> Aft:
    rows, start = training.rows, training.start
    settings = replace(training.settings, **PILOT, sampler="bernoulli", dart_drop_rate=0.0)
    if not start.n_rounds:
        start = replace(start, base_scores=objective.start_scores(rows, settings.n_threads))
    folds = (_N_FOLDS * rows.draws(settings.key(Purpose.PROBE_FOLDS))).astype(np.int64)
    n_used = 1 if event_share(rows) * rows.weights.n_all_rows >= _AMPLE_EVENTS else _N_FOLDS
    boosters = [
        Booster(start, rows, training.matrix, objective, settings, folds == fold)
        for fold in range(n_used)
    ]
    is_hidden = folds < n_used
    hidden, picks = replace(rows, features=None).take(is_hidden), folds[is_hidden]
    best, lowest, n_worse = objective, math.inf, 0
    for _ in range(0, _MOST_ROUNDS, _STRIDE):
        scores = np.choose(picks, [own.scores().compress(is_hidden, axis=1) for own in boosters])
        found, loss = best.rescaled(scores, hidden)
        best, lowest, n_worse = (found, loss, 0) if loss < lowest else (best, lowest, n_worse + 1)
        if n_worse == _PATIENCE:
            break
        for booster in boosters:
            booster.add_rounds(_STRIDE)
    return best
