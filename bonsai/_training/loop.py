"""A whole fit: rounds, until their number, early stopping or a callback ends it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bonsai._data.binned import BinnedMatrix
from bonsai._data.rows import Rows
from bonsai._metrics.base import Metric
from bonsai._model.ensemble import Ensemble
from bonsai._model.forest import Forest
from bonsai._objectives.base import Objective
from bonsai._runtime.aliases import Floats
from bonsai._training.booster import Booster
from bonsai._training.evaluation import Evaluation, History, Scorer, Snapshot, empty_history
from bonsai._training.progress import Progress, ProgressBar
from bonsai._training.settings import Settings
from bonsai._training.stopping import EarlyStopping

Callback = Callable[[Progress], Any]


@dataclass(frozen=True)
class Training:
    """Everything that a fit needs.

    Attributes
    ----------
    start : Ensemble
        It has no rounds unless this is a warm start.
    rows, matrix : Rows, BinnedMatrix
        The training rows, and their features where the fit runs.
    metrics : dict
        See `Evaluation`.
    publish : callable
        From the outputs that are trained to those that users see.
    shift : array of shape (n_outputs,), or None
        The model's base scores are that much above those that its trees are grown from.
    """

    start: Ensemble
    objective: Objective
    settings: Settings
    rows: Rows
    matrix: BinnedMatrix
    validation: Rows | None = None
    metrics: Mapping[str, Metric | Scorer] = field(default_factory=dict)
    callbacks: Sequence[Callback] = ()
    publish: Callable[[Ensemble], Ensemble] = lambda ensemble: ensemble
    shift: Floats | None = None

    def snapshot(self, forest: Forest) -> Snapshot:
        return lambda: self.publish(replace(self.start, forest=forest))


def train(training: Training) -> tuple[Ensemble, History]:
    """Return the model, and the losses of each round that this fit ran."""
    unshifted = training.start
    if training.shift is not None:
        shifted = replace(unshifted, base_scores=unshifted.base_scores + training.shift)
        training = replace(training, start=shifted)
    start, settings, evaluation, stopping = training.start, training.settings, None, None
    if training.validation is not None:
        evaluation = Evaluation(
            training.metrics,
            start,
            training.rows,
            training.validation,
            training.objective,
            settings,
            is_shifted=start is not unshifted,
        )
        if settings.early_stopping_rounds:
            stopping = EarlyStopping(
                settings.early_stopping_rounds, first_round=start.n_rounds or 1
            )
            if start.n_rounds:
                loss = evaluation.validation_loss(training.snapshot(start.forest))
                stopping.add(loss, evaluation.is_learning())
    booster = Booster(unshifted, training.rows, training.matrix, training.objective, settings)

    bar = ProgressBar(settings.n_estimators) if settings.verbose else None
    listeners: Sequence[Callback] = [*training.callbacks, bar] if bar else training.callbacks
    if evaluation is None and not listeners:
        booster.add_rounds(max(settings.n_estimators - booster.n_rounds, 0))
    try:
        while booster.n_rounds < settings.n_estimators:
            change = booster.add_round()
            snapshot = training.snapshot(booster.forest())
            losses = evaluation.add_round(change, booster, snapshot) if evaluation else {}
            if stopping and evaluation:
                stopping.add(losses["validation"], stopping.is_waiting and evaluation.is_learning())
            progress = Progress(booster.n_rounds, losses, snapshot)
            if asks_to_stop(listeners, progress) or (stopping and stopping.is_over):
                break
    finally:
        if bar:
            bar.close()

    if stopping and stopping.best_loss == math.inf and booster.n_rounds > start.n_rounds:
        raise ValueError(
            "early_stopping_rounds has no best round to keep: the validation loss was never "
            "finite. Check that scoring is defined on the validation rows."
        )
    kept = Forest.join([booster.forest(stopping.best_round if stopping else None)])  # a tight copy
    return training.snapshot(kept)(), evaluation.history() if evaluation else empty_history()


def asks_to_stop(callbacks: Sequence[Callback], progress: Progress) -> bool:
    """Call them all. Only True stops a fit, not whatever else one returns, such as a count."""
    answers = [callback(progress) for callback in callbacks]
    return any(answer is True or answer is np.True_ for answer in answers)
