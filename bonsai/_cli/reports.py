"""The summaries that `fit`, `bench`, `importance` and `info` print."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa

from bonsai._cli import config, training
from bonsai._cli.config import Estimator
from bonsai._cli.predictions import label_names
from bonsai._data.rules import is_sequence
from bonsai._data.values import Kind
from bonsai._estimators.access import unwrap
from bonsai._estimators.classifier import BonsaiClassifier
from bonsai._io.batches import by_batch
from bonsai._io.examples import Examples
from bonsai._io.sheet import listed
from bonsai._io.targets import CLASSIFICATION, REGRESSION
from bonsai._model.container import VERSION
from bonsai._model.model import ensemble_of
from bonsai._runtime.devices import cuda_status
from bonsai._runtime.threads import resolve_threads

_TIMED_PREDICTIONS = 3


def importances(estimator: Estimator) -> Any:
    model = estimator.model_
    table = {
        "feature": ensemble_of(model).schema.titles(),
        "importance": estimator.feature_importances_,
    }
    table |= {kind: model.importance(kind) for kind in ("gain", "split", "cover")}
    return pa.table(table).sort_by([("importance", "descending")])


def timings(estimator: Estimator, rows: Examples, read_seconds: float | None) -> Any:
    fit = _seconds(lambda: training.fit(estimator, rows))
    predict = min(
        _seconds(lambda: by_batch(estimator.predict, rows.X)) for _ in range(_TIMED_PREDICTIONS)
    )
    n_rows, n_features = rows.X.shape
    figures: dict[str, float] = {
        "rows": n_rows,
        "features": n_features,
        "rounds": estimator.n_iter_,
        "threads": resolve_threads(estimator.n_jobs, n_rows * n_features),
    }
    for name, seconds in [("read", read_seconds), ("fit", fit), ("predict", predict)]:
        if seconds is not None:
            figures[f"{name}_seconds"] = float(f"{seconds:.3g}")
    return as_table(figures)


def _seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def as_table(figures: Mapping[str, float]) -> Any:
    return pa.table({"metric": list(figures), "value": list(map(float, figures.values()))})


def fit_summary(estimator: Estimator, rows: Examples, path: str) -> str:
    model, scoring = estimator.model_, estimator.params_["scoring"]
    schema = ensemble_of(model).schema
    names = schema.titles()
    task = config.task_of(estimator)
    if (fitted := unwrap(estimator)).is_multi_label:
        task = f"{CLASSIFICATION} with the labels {listed(label_names(fitted))}"
    elif isinstance(estimator, BonsaiClassifier):
        task = f"{CLASSIFICATION} into {listed(estimator.classes_.tolist())}"
    lines = [f"Task: {task}", f"Data: {len(rows.y):,} rows, {model.n_features:,} features"]
    if categorical := [names[feature] for feature in schema.categories]:
        lines.append(f"Categories: {listed(categorical)}")
    if times := [names[c] for c, k in schema.kinds.items() if k in (Kind.DATETIME, Kind.DURATION)]:
        lines.append(f"Dates and times: {listed(times)}")
    for scorer in scoring if is_sequence(scoring) else [scoring]:
        name = scorer or "loss"
        losses = estimator.history_[f"validation_{name}" if is_sequence(scoring) else "validation"]
        if len(losses):  # the history holds a score negated
            last = losses[model.n_rounds - 1]
            lines.append(f"Validation {name}: {0 - last if scorer else last:.6g}")
    return "\n".join([*lines, f"Saved {model.n_rounds:,} rounds to {path}"])


def capabilities() -> str:
    """Return lines that continue those of `show_versions`."""
    facts = {
        "devices": ", ".join(["cpu", *(f"cuda:{index}" for index in cuda_status()[0])]),
        "growers": config.allowed("grower", REGRESSION),
        "samplers": config.allowed("sampler", REGRESSION),
        **{task: config.allowed("objective", task) for task in config.ESTIMATORS},
        "model format": str(VERSION),
    }
    plain = {
        name: fact.removeprefix("one of ").replace("'auto', ", "").replace("'", "")
        for name, fact in facts.items()
    }
    return "".join(f"{name:>16}: {fact}\n" for name, fact in plain.items())
