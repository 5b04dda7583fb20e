"""From the arguments of `fit` to a `Training`. Everything is checked before any tree grows."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from bonsai._core.draws import derive_key
from bonsai._data import checks, limits
from bonsai._data.binned import bin_source
from bonsai._data.binning import Binning, learn_binning, learn_cuts
from bonsai._data.choices import reads_by_column
from bonsai._data.dataset import Dataset, binning_of, check_binning, contents_of
from bonsai._data.features import Features, open_table, read_features
from bonsai._data.queries import Queries
from bonsai._data.rows import Rows
from bonsai._data.schema import Schema
from bonsai._data.sources import Placement, Source
from bonsai._data.sources.columns import Coded
from bonsai._data.sources.raw import RawTable
from bonsai._data.weights import Weights
from bonsai._estimators.absent_classes import check_classes_were_learnt, without_absent_classes
from bonsai._estimators.arguments import VALIDATION, Arguments, Sample
from bonsai._estimators.other_names import check_is_callback
from bonsai._estimators.parameters import Parameters, make_settings, unsettled
from bonsai._estimators.scoring import listed, make_metrics
from bonsai._estimators.tasks import Task
from bonsai._metrics.base import Metric
from bonsai._model.ensemble import Ensemble
from bonsai._model.forest import Forest
from bonsai._objectives.custom import regression_class
from bonsai._runtime.aliases import Floats
from bonsai._runtime.threads import resolve_threads
from bonsai._training import automatic, strategy
from bonsai._training.aft_scale import choose_scale
from bonsai._training.encoding import encode
from bonsai._training.loop import Callback, Training
from bonsai._training.settings import SHARED_TREE, Overrides, Purpose, Settings
from bonsai._training.tracking import scores_of


def prepare(
    given: Arguments,
    params: Parameters,
    make_task: Callable[[Any, int, Floats | None], Task],
    make_estimator: Callable[[Task, Ensemble], Any],
    earlier: Ensemble | None,
    owner: str,
    overrides: Overrides,
) -> tuple[Training, Task]:
    """`earlier` is the model that a warm start continues, and `owner` the estimator's name."""
    check_presence(given, params, owner)
    callbacks, sample = as_callbacks(given.callbacks), given.train
    opened = _open_features(sample, params, earlier, owner)
    n_rows, n_columns = opened.n_rows, opened.outline.n_columns
    limits.check_shape(sample.communicator.count(n_rows), n_columns)
    if not (isinstance(sample.X, Dataset) or issparse(sample.X)) and params["device"] == "cpu":
        limits.check_bins_fit(n_rows, n_columns)
    weight = checks.as_weights(sample.sample_weight, n_rows, "sample_weight", sample.communicator)
    task = make_task(sample.y, n_rows, weight)
    _check_has_loss(given, params, task)
    n_threads = resolve_threads(params["n_jobs"], n_rows * n_columns)
    settings = make_settings(params, opened.outline, n_threads, overrides)
    _check_fit(task, settings, earlier)
    strategy.check_strategy(task.objective, settings)

    had_offsets = earlier.has_offsets if earlier else False
    offset = choose_offset(sample.offset, opened.offsets, "offset", is_needed=bool(had_offsets))
    rows = read_rows(replace(sample, sample_weight=weight, offset=offset), task, task.targets, "")
    rows = replace(rows, n_threads=n_threads)
    shaping, rows, validation = divide_rows(rows, task, params, given.validation.X is None)
    _warn_of_small_weights(rows.weights, params)
    if earlier is not None and task.classes is not None:
        check_classes_were_learnt(task.classes, earlier, rows)
    binning, source = opened.learn(shaping, settings.placement)
    watched_features = features = Features(source, opened.offsets, opened.coded(binning.schema))
    if given.validation.X is not None:
        validation, watched_features = _read_validation(given.validation, task, binning, owner)
    own = source if rows.origin is None else source.take(rows.origin)
    matrix = bin_source(own, binning.mapper, settings.placement)

    start = earlier.discreet if earlier else Ensemble(np.zeros(1), Forest.join([]), *binning)
    if start.origin:
        start = replace(start, mapper=binning.mapper)
    schema = replace(binning.schema, encodings=start.schema.encodings)
    start = replace(start, schema=schema, has_offsets=sample.offset is not None or had_offsets)
    # One heavy row of a rare category must not pass for many that agree.
    rows = rows.with_bins(matrix, may_repeat=not schema.large)
    training = Training(start, task.objective, settings, rows, matrix, validation, {}, callbacks)
    classes = task.classes
    if classes is not None:
        training, classes = without_absent_classes(training, classes)
    coded = {column: own.take(rows.origin) for column, own in features.coded.items()}
    training = _settled(training, params, coded, is_new=earlier is None)
    if training.validation is not None:
        source = watched_features.encoded(training.start.schema, "X_val").source
        validation = training.validation.with_features(source)
        watched = sample if given.validation.X is None else given.validation
        parts = {"train": (sample, training.rows), "validation": (watched, validation)}
        metrics = make_metrics(
            params["scoring"], training.objective, classes, parts, partial(make_estimator, task)
        )
        training = replace(training, validation=validation, metrics=metrics)
        _try_named_scorers(training, params["scoring"])
    return training, task


def divide_rows(
    rows: Rows, task: Task, params: Parameters, may_hold_out: bool
) -> tuple[Rows, Rows, Rows | None]:
    """Return the rows that the cuts come from, those that trees learn from, and any held out."""
    rows = rows.of_positive_weight()
    learnt = task.to_learn_from(rows)
    if not (may_hold_out and params["early_stopping_rounds"]):
        return rows, learnt, None
    key = derive_key(params["random_state"], Purpose.HOLD_OUT)
    learnt, held = task.hold_out(learnt, params, key)
    return learnt, learnt, held


def _settled(
    training: Training, params: Parameters, coded: Mapping[int, Coded], *, is_new: bool
) -> Training:
    """Find the starting scores and encodings, and settle the `params` that follow the scale."""

    def started(training: Training) -> Training:
        if not is_new:
            return training
        base_scores = training.objective.start_scores(training.rows, training.settings.n_threads)
        if not np.isfinite(base_scores).all():
            raise ValueError("offset is too large for this objective: it is on the raw scale.")
        return replace(training, start=replace(training.start, base_scores=base_scores))

    def penalised(training: Training) -> Training:
        chosen: Parameters = {n: v for n, v in automatic.penalties(training).items() if n in names}
        params.update(chosen)
        return replace(training, settings=replace(training.settings, **chosen))

    training, names = started(training), unsettled(params)
    if follows_scale := automatic.PENALTIES.keys() & names:
        training = penalised(training)
    training, encoded = encode(training, coded)
    schema, settings = training.start.schema, training.settings
    settings = make_settings(params, schema, settings.n_threads, settings.overrides, encoded)
    _check_monotone(schema, settings)
    training = replace(training, settings=settings)
    if "multi_strategy" in names:
        own_strategy = params["multi_strategy"] = strategy.choose_strategy(names, training)
        settings = replace(training.settings, multi_strategy=own_strategy)
        training = replace(training, settings=settings)
        if follows_scale and own_strategy == SHARED_TREE:
            training = penalised(training)
    if own := automatic.calibrate(training):
        params |= own
        objective = regression_class(params["objective"])(params, len(training.rows.targets))
        training = started(replace(training, objective=objective))
    if "aft_scale" in names:
        training = started(replace(training, objective=choose_scale(training)))
        (params["aft_scale"],) = training.objective.parameters
    return training


def check_presence(given: Arguments, params: Parameters, owner: str) -> None:
    train, validation = given.train, given.validation
    checks.check_has_target(train.y, owner)
    if validation.X is None:
        for name in validation.keywords(VALIDATION):
            raise ValueError(f"{name} was given without X_val.")
    elif validation.y is None:
        raise ValueError("X_val was given without y_val.")
    elif (train.offset is None) != (validation.offset is None):
        raise ValueError("With X_val, give both offset and offset_val, or neither.")


def _check_has_loss(given: Arguments, params: Parameters, task: Task) -> None:
    watches = given.validation.X is not None or params["early_stopping_rounds"]
    if watches and not task.objective.has_loss and None in listed(params["scoring"]):
        raise ValueError(
            "A callable objective has no loss to watch on validation rows: set scoring, such as "
            "scoring='neg_mean_squared_error'."
        )


def choose_offset(offset: Any, in_column: Floats | None, name: str, is_needed: bool = False) -> Any:
    """Return the offsets of the argument or of the offset column, whichever there are."""
    if offset is not None and in_column is not None:
        raise ValueError(f"{name} cannot be given beside offset_column, which holds the offsets.")
    if offset is None and is_needed:
        raise ValueError(
            "This model was fitted with offset, so it needs one here too. Pass offset=, or "
            "offset=0 for the rate alone. For a search, a pipeline or a scorer, make the offsets a "
            "column of X and fit with offset_column."
        )
    return offset if in_column is None else in_column


def read_rows(sample: Sample, task: Task, targets: Floats, suffix: str) -> Rows:
    """Check the rest of a sample whose y has been read. `suffix` ends the arguments' names."""
    n_rows, objective, communicator = targets.shape[1], task.objective, sample.communicator
    weight = checks.as_weights(sample.sample_weight, n_rows, f"sample_weight{suffix}", communicator)
    offsets = checks.as_offsets(sample.offset, n_rows, objective.n_outputs, f"offset{suffix}")
    if offsets is not None:
        objective.check_offsets(offsets, f"offset{suffix}")
    queries = None
    if sample.groups is not None:
        queries = Queries.read(sample.groups, n_rows, f"groups{suffix}", communicator)
    return Rows(
        targets=targets,
        sample_weight=weight,
        weight=task.weigh(targets, weight),
        offsets=None if offsets is None else offsets.T,
        queries=queries,
        communicator=communicator,
    )


def as_callbacks(callbacks: Any) -> list[Callback]:
    if callbacks is None:
        return []
    listed = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
    for callback in listed:
        check_is_callback(callback)
    if not all(map(callable, listed)):
        raise ValueError(f"callbacks must be a callable or a list of them; got {callbacks!r}.")
    return listed


class _Opened(NamedTuple):
    """X, before it is known which rows are trained on.

    `outline` has its labels and says which columns are categorical. Given the training rows,
    `learn` returns the binning and the features of all rows, without encodings. Given that schema,
    `coded` returns the categories to encode.
    """

    n_rows: int
    outline: Schema
    offsets: Floats | None
    learn: Callable[[Rows, Placement], tuple[Binning, Source]]
    coded: Callable[[Schema], Mapping[int, Coded]]


def _open_features(
    sample: Sample, params: Parameters, earlier: Ensemble | None, owner: str
) -> _Opened:
    X, max_bin = sample.X, params["max_bin"]
    if earlier is not None:
        known = earlier.discreet.binning.without_encodings()  # as a loaded model would continue
        check_binning(known, params, list(known.schema.categories), "the warm-start model")
    elif isinstance(X, Dataset):
        known = binning_of(X)
        check_binning(known, params, contents_of(X).categorical_by_type, "the Dataset")
    else:
        table = RawTable(X, "X", reads_by_column(params))
        outline = table.outline(params, table.categorical_by_type(params, sample.communicator))
        return _Opened(
            table.shape[0],
            outline,
            table.offsets(outline),
            lambda rows, placement: learn_binning(
                table, outline, params, rows.origin, rows.weights, placement
            ),
            table.coded,
        )
    if isinstance(X, Dataset):
        source, offsets, coded = read_features(X, known, owner)
        schema = replace(known.schema, categories=contents_of(X).schema.categories)
        learnt = Binning(schema, known.mapper), source
        return _Opened(len(X), schema, offsets, lambda *_: learnt, lambda _: coded)
    table = open_table(X, known.schema, owner)

    def recall(rows: Rows, placement: Placement) -> tuple[Binning, Source]:
        schema = table.recall_categories(known.schema, rows.origin, rows.weights, max_bin)
        source, mapper = table.source(schema), known.mapper
        if earlier is not None and earlier.origin:  # whose cuts are only its thresholds
            own = source if rows.origin is None else source.take(rows.origin)
            mapper = mapper.with_room_filled(learn_cuts(own, rows.weights, max_bin, placement))
        return Binning(schema, mapper), source

    return _Opened(table.shape[0], known.schema, table.offsets(known.schema), recall, table.coded)


def _check_monotone(schema: Schema, settings: Settings) -> None:
    for column in schema.categories:
        if settings.monotone[own := schema.feature_of(column)] and settings.usable[own]:
            raise ValueError(
                "monotone_constraints cannot be used on the categorical column "
                f"{schema.names[column] if schema.names else column!r}: its categories have no "
                "order. Pass it as numbers, or as an ordered category with encode_categories=True, "
                "or drop the constraint."
            )


def _check_fit(task: Task, settings: Settings, earlier: Ensemble | None) -> None:
    if settings.gpu is None:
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


def _read_validation(
    sample: Sample, task: Task, binning: Binning, owner: str
) -> tuple[Rows, Features]:
    features = read_features(sample.X, binning, owner, "X_val")
    sample = replace(sample, offset=choose_offset(sample.offset, features.offsets, "offset_val"))
    targets = task.encode(sample.y, features.source.shape[0], "y_val")
    rows = read_rows(sample, task, targets, VALIDATION).of_positive_weight()
    task.check_can_judge(rows)
    return rows, features


def _try_named_scorers(training: Training, scoring: Any) -> None:
    """Refuse now one that cannot serve. A callable objective may start where none is defined."""
    start, rows = training.start, training.validation
    pairs = zip(dict.fromkeys(training.metrics.values()), listed(scoring), strict=True)
    named = [metric for metric, scorer in pairs if isinstance(scorer, str)]
    if not named or rows is None or not training.objective.has_loss:
        return
    scores = np.array(scores_of(start, rows, training.settings.n_threads), order="C")
    for metric in named:
        if isinstance(metric, Metric):
            metric(scores, rows, training.settings.n_threads)
        else:
            metric("validation", scores, training.snapshot(start.forest))


def _warn_of_small_weights(weights: Weights, params: Parameters) -> None:
    """Penalties that were given as numbers do not follow the scale of the weights."""
    stated = [params[name] for name in automatic.PENALTIES if name not in unsettled(params)]
    if weights.total < 0.1 * weights.n_all_rows and weights.total <= 20 * max(stated, default=0):
        checks.warn(
            f"The weights add up to only {float(weights.total):.3g}, so lambda_l2 and "
            "min_child_hess will keep the trees from learning. Leave those two at 'auto', or "
            "rescale the weights to a mean of 1."
        )
