"""A whole fit: rounds, the validation set, early stopping and callbacks."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bonsai._data.checks import Floats
from bonsai._model.forest import Forest
from bonsai._model.model import Model
from bonsai._training.booster import Booster
from bonsai._training.objectives import Objective
from bonsai._training.progress import Progress, ProgressBar
from bonsai._training.rows import Rows, TrainingRows
from bonsai._training.settings import Settings
from bonsai._training.validation import DeviceValidation, Validation

PARTS = ("train", "validation")
History = dict[str, Floats]
Callback = Callable[[Progress], Any]

# From the part's name, its raw scores and a way to the model so far, to a number to minimise.
Measure = Callable[[str, Floats, Callable[[], Model]], float]


@dataclass(frozen=True)
class Job:
    """Everything that a fit needs. `start` has no rounds unless this is a warm start."""

    start: Model
    objective: Objective
    settings: Settings
    train: TrainingRows
    validation: Rows | None
    callbacks: Sequence[Callback] = ()
    measure: Measure | None = None  # by default the objective's loss
    publish: Callable[[Model], Model] = lambda model: model  # from trained outputs to public ones

    def loss(self, part: str, rows: Booster | Validation, make_model: Callable[[], Model]) -> float:
        if self.measure is None:
            return rows.mean_loss()
        return self.measure(part, rows.scores(), make_model)

    def model_of(self, trees: Sequence[Forest]) -> Model:
        start = self.start
        return self.publish(Model(start.base_scores, Forest.join(trees), start._cuts, start._names))


def train(job: Job) -> tuple[Model, History]:
    """Return the model, and the losses of each round that this fit ran."""
    settings, validation = job.settings, None
    history: dict[str, list[float]] = {part: [] for part in PARTS}
    best_rounds, best_loss = job.start.n_rounds or 1, math.inf
    if job.validation is not None:
        kind = Validation if settings.device == "cpu" else DeviceValidation
        validation = kind(job.start, job.validation, job.objective, settings)
        if job.start.n_rounds:
            loss = job.loss("validation", validation, lambda: job.publish(job.start))
            best_loss = math.inf if math.isnan(loss) else loss
    booster = Booster(job.start, job.train, job.objective, settings)

    bar = ProgressBar(settings.n_estimators) if settings.verbose else None
    listeners: Sequence[Callback] = [*job.callbacks, bar] if bar else job.callbacks
    try:
        while booster.n_rounds < settings.n_estimators:
            change = booster.add_round()
            if validation is None and not listeners:
                continue
            make_model = functools.cache(functools.partial(job.model_of, booster.trees()))
            losses = {}
            if validation is not None:
                validation.add(change)
                losses["train"] = job.loss("train", booster, make_model)
                losses["validation"] = job.loss("validation", validation, make_model)
                for part in PARTS:
                    history[part].append(losses[part])
                if losses["validation"] < best_loss:
                    best_rounds, best_loss = booster.n_rounds, losses["validation"]
            progress = Progress(booster.n_rounds, losses, make_model)
            answers = [listener(progress) for listener in listeners]
            patience = settings.early_stopping_rounds or math.inf
            if any(map(_is_true, answers)) or booster.n_rounds - best_rounds >= patience:
                break
    finally:
        if bar:
            bar.close()

    if settings.early_stopping_rounds and history["validation"] and best_loss == math.inf:
        raise ValueError(
            "early_stopping_rounds has no best round to keep: the validation loss was never "
            "finite. Check that scoring is defined on the validation rows."
        )
    kept = best_rounds if settings.early_stopping_rounds else None
    return job.model_of(booster.trees(kept)), {part: np.array(history[part]) for part in PARTS}


def _is_true(answer: Any) -> bool:
    """Only True stops a fit, not whatever a callback's last call returned, such as a count."""
    return answer is True or answer is np.True_
