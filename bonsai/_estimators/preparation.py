"""From the arguments of `fit` to a training job. Everything is checked before any tree grows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bonsai._data import checks, limits
from bonsai._data.binner import Binner
from bonsai._data.checks import Floats, Names
from bonsai._data.cuts import Cuts
from bonsai._data.dataset import Dataset, check_binning, check_categorical, read_features
from bonsai._data.device_table import AnyTable, DeviceTable
from bonsai._data.features import Features, choose_categorical, lists_columns
from bonsai._data.levels import Levels
from bonsai._data.weights import Weights
from bonsai._estimators.parameters import Parameters, make_settings
from bonsai._estimators.parts import Part, hold_out
from bonsai._estimators.tasks import PresentClasses, Task, check_classes_were_learnt
from bonsai._model.forest import Forest
from bonsai._model.model import Model
from bonsai._runtime.communicator import ALONE, Communicator
from bonsai._runtime.devices import gpu_index
from bonsai._runtime.threads import resolve_threads
from bonsai._training.loop import Callback, Job
from bonsai._training.rows import TrainingRows
from bonsai._training.settings import Overrides, Purpose, Settings


@dataclass(frozen=True)
class Arguments:
    """Those of `fit`. A worker has its own rows of them, and the groups that hold the rest."""

    X: Any
    y: Any
    sample_weight: Any
    offset: Any
    X_val: Any
    y_val: Any
    sample_weight_val: Any
    offset_val: Any
    callbacks: Any
    communicator: Communicator = ALONE
    communicator_val: Communicator = ALONE


@dataclass(frozen=True)
class Prepared:
    job: Job
    task: Task
    parts: dict[str, Part]


def prepare(
    given: Arguments,
    params: Parameters,
    make_task: Callable[[Any, int, Floats | None], Task],
    earlier: Model | None,
    owner: str,
    overrides: Overrides,
) -> Prepared:
    """`earlier` is the model that a warm start continues, and `owner` the estimator's name."""
    check_presence(given, params, owner)
    callbacks = _as_callbacks(given.callbacks)
    features = _read_training_features(given.X, params, earlier, owner, given.communicator)
    table, names = features.table, features.names
    n_rows, n_features = table.shape
    limits.check_shape(given.communicator.count(n_rows), n_features)
    if not isinstance(given.X, Dataset) and params["device"] == "cpu":
        limits.check_bins_fit(n_rows, n_features)
    sample_weight = checks.as_weights(
        given.sample_weight, n_rows, "sample_weight", given.communicator
    )
    task = make_task(given.y, n_rows, sample_weight)
    n_threads = resolve_threads(params["n_jobs"], n_rows * n_features)
    settings = make_settings(params, n_features, names, n_threads, overrides)
    _check_monotone(features, settings)
    _check_fit(task, settings, earlier)

    part = Part(
        given.X,
        given.y,
        sample_weight,
        table,
        task.targets,
        task.weigh(task.targets, sample_weight),
        _read_offsets(given.offset, n_rows, task, "offset"),
        communicator=given.communicator,
    )
    parts = {"train": part.without_weightless_rows()}
    if given.X_val is None and settings.early_stopping_rounds:
        parts["train"], parts["validation"] = hold_out(
            parts["train"],
            params["validation_fraction"],
            settings.key(Purpose.HOLD_OUT),
            stratify=task.classes is not None,
            every_class=task.classes is not None and params["scoring"] is not None,
        )
    levels, parts = _learn_levels(features, parts, params)
    train = _bin_rows(parts["train"], features.cuts, levels, params, settings)
    _warn_of_small_weights(train.weights, settings)
    if earlier is not None and task.classes is not None:
        check_classes_were_learnt(task.classes, earlier, train)
    if given.X_val is not None:
        parts["validation"] = _read_validation(given, task, train.cuts, names, owner)
    validation = parts["validation"].to_rows() if "validation" in parts else None

    blank = Model(np.zeros(1), Forest.join([]), train.cuts, names)
    job = Job(earlier or blank, task.objective, settings, train, validation, callbacks)
    job = _without_absent_classes(job, task)
    if earlier is None:
        base_scores = job.objective.base_scores(job.train, n_threads)
        if not np.isfinite(base_scores).all():
            raise ValueError("offset is too large for this objective: it is on the raw scale.")
        job = replace(job, start=Model(base_scores, blank._forest, train.cuts, names))
    return Prepared(job, task, parts)


def check_presence(given: Arguments, params: Parameters, owner: str) -> None:
    checks.check_has_target(given.y, owner)
    if given.X_val is None:
        for name in ("y_val", "sample_weight_val", "offset_val"):
            if getattr(given, name) is not None:
                raise ValueError(f"{name} was given without X_val.")
    elif given.y_val is None:
        raise ValueError("X_val was given without y_val.")
    elif (given.offset is None) != (given.offset_val is None):
        raise ValueError("With X_val, give both offset and offset_val, or neither.")
    watches = given.X_val is not None or params["early_stopping_rounds"]
    if watches and callable(params["objective"]) and params["scoring"] is None:
        raise ValueError(
            "A callable objective has no loss to watch on validation rows: set scoring, such as "
            "scoring='neg_mean_squared_error'."
        )


def _as_callbacks(callbacks: Any) -> list[Callback]:
    if callbacks is None:
        return []
    listed = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
    if not all(map(callable, listed)):
        raise ValueError(f"callbacks must be a callable or a list of them; got {callbacks!r}.")
    return listed


@dataclass(frozen=True)
class _Input:
    """The training features. If their cuts are not settled yet, nor are the codes in `table`."""

    table: AnyTable
    names: Names
    categorical: list[int]
    cuts: Cuts | None = None
    raw: Features | None = None


def _read_training_features(
    X: Any, params: Parameters, earlier: Model | None, owner: str, communicator: Communicator
) -> _Input:
    choice = params["categorical_features"]
    if earlier is not None:
        cuts, names, source = earlier._cuts, earlier._names, "the warm-start model"
        by_type = list(cuts.levels)
    elif isinstance(X, Dataset):
        cuts, names, source, by_type = X._cuts, X._names, "the Dataset", X._categorical_by_type
    else:
        raw = Features(X, "X", lists_columns(choice))
        by_type = raw.categorical_by_type(communicator)
        categorical = choose_categorical(choice, by_type, raw.shape[1], raw.names)
        table = raw.table(dict.fromkeys(categorical, Levels(())), params["missing"])
        return _Input(table, raw.names, categorical, raw=raw)
    check_binning(cuts, params["max_bin"], params["missing"], source)
    check_categorical(cuts, choice, by_type, names, source)
    return _Input(read_features(X, cuts, names, owner), names, list(cuts.levels), cuts)


def _learn_levels(
    features: _Input, parts: dict[str, Part], params: Parameters
) -> tuple[dict[int, Levels], dict[str, Part]]:
    """Return the levels of the training part, and the parts with their rows coded by them."""
    if features.raw is None or not features.categorical:
        return {}, parts
    train, missing = parts["train"], float(params["missing"])
    weights = train.own_weights().integers
    levels = features.raw.find_levels(
        features.categorical, train.rows, weights, params["max_bin"], missing, train.communicator
    )
    table = features.raw.table(levels, missing)
    return levels, {name: replace(part, table=table) for name, part in parts.items()}


def _check_monotone(features: _Input, settings: Settings) -> None:
    for feature in features.categorical:
        if settings.monotone[feature]:
            raise ValueError(
                "monotone_constraints cannot be used on the categorical column "
                f"{features.names[feature] if features.names else feature!r}: its levels have no "
                "order. Pass it as numbers, or drop the constraint."
            )


def _read_offsets(offset: Any, n_rows: int, task: Task, name: str) -> Floats | None:
    offsets = checks.as_offsets(offset, n_rows, task.objective.n_outputs, name)
    if offsets is not None:
        task.objective.check_offsets(offsets, name)
    return offsets


def _check_fit(task: Task, settings: Settings, earlier: Model | None) -> None:
    if gpu_index(settings.device) is None:
        limits.check_scores_fit(task.targets.shape[1], task.objective.n_outputs)
    if task.classes is not None and len(task.classes) > 2 and settings.monotone.any():
        raise ValueError(
            f"monotone_constraints cannot be used with {len(task.classes)} classes: no one score "
            "decides a class's probability."
        )
    if earlier is None:
        return
    if earlier.n_outputs != task.objective.n_outputs:
        raise ValueError(
            f"warm_start cannot change the number of outputs: the model has {earlier.n_outputs}, "
            f"and y and the objective call for {task.objective.n_outputs}."
        )
    if settings.n_estimators < earlier.n_rounds:
        raise ValueError(
            f"With warm_start, n_estimators is the new total, so it must be at least the "
            f"{earlier.n_rounds} rounds fitted; got {settings.n_estimators}."
        )


def _bin_rows(
    part: Part, cuts: Cuts | None, levels: dict[int, Levels], params: Parameters, settings: Settings
) -> TrainingRows:
    binner = Binner(settings.gpu, settings.n_threads, settings.overrides.chunk_bytes)
    rows = part.to_rows()
    table = rows.table
    if cuts is None:
        max_bin, missing = params["max_bin"], float(params["missing"])
        weights = rows.weights.integers
        cuts, table = binner.find_cuts(table, weights, max_bin, missing, levels, part.communicator)
    if isinstance(part.X, Dataset) and part.X.device == settings.device == "cpu":
        bins: Any = part.X._training_bins(part.rows)
    else:
        bins = binner.assign(table, cuts)
    table = rows.table
    if isinstance(table, DeviceTable) and binner.gpu is not None:
        table = DeviceTable(bins.T, cuts=cuts)  # less to download, should the host need the rows
    return TrainingRows(table, rows.targets, rows.weights, rows.offsets, bins, cuts)


def _read_validation(given: Arguments, task: Task, cuts: Cuts, names: Names, owner: str) -> Part:
    table = read_features(given.X_val, cuts, names, owner, "X_val")
    n_rows, communicator = table.shape[0], given.communicator_val
    targets = task.encode(given.y_val, n_rows, "y_val")
    sample_weight = checks.as_weights(
        given.sample_weight_val, n_rows, "sample_weight_val", communicator
    )
    offsets = _read_offsets(given.offset_val, n_rows, task, "offset_val")
    weights = task.weigh(targets, sample_weight)
    part = Part(
        given.X_val,
        given.y_val,
        sample_weight,
        table,
        targets,
        weights,
        offsets,
        None,
        communicator,
    )
    return part.without_weightless_rows()


def _without_absent_classes(job: Job, task: Task) -> Job:
    if task.classes is None or len(task.classes) < 3 or job.train.offsets is not None:
        return job
    present = np.zeros(len(task.classes), bool)
    for rows in filter(None, (job.train, job.validation)):
        present[rows.targets[0].astype(np.intp)] = True
    job.train.weights.communicator.reduce(present, np.logical_or)
    if present.all() or present.sum() < 2:
        return job
    classes = PresentClasses(present)
    start = classes.withdraw(job.start) if job.start.n_rounds else job.start
    if start is None:
        return job
    train, validation = job.train, job.validation
    return replace(
        job,
        start=start,
        objective=classes.objective,
        train=replace(train, targets=classes.encode(train.targets)),
        validation=validation and replace(validation, targets=classes.encode(validation.targets)),
        publish=classes.publish,
    )


def _warn_of_small_weights(weights: Weights, settings: Settings) -> None:
    mean = float(weights.total / weights.n_all_rows)
    if mean < 0.1 and weights.total <= 20 * max(settings.lambda_l2, settings.min_child_hess):
        checks.warn(
            f"The weights add up to only {float(weights.total):.3g}, so lambda_l2 and "
            "min_child_hess will keep the trees from learning. Rescale them to a mean of 1: "
            "sample_weight / sample_weight.mean()."
        )
