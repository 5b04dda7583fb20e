"""The calls that are timed. A job returns the model it used and what the call cost."""

import contextlib
import os
import re
import statistics
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits

from benchmarks import frames
from benchmarks.libraries import Library, Settings, Watched
from benchmarks.split import Split

SHAP_ROWS = 5_000


class Cost(NamedTuple):
    """Wall time, and peak resident bytes above those just before; None where Linux cannot say."""

    seconds: float
    memory: int | None


@dataclass(frozen=True)
class Measurement:
    """The cost of a job and the test loss of its model."""

    seconds: float
    memory: int | None
    loss: float


Job = Callable[[Library, Settings, Split], tuple[Any, Cost]]


def measure(library: Library, job: Job, settings: Settings, folder: Path) -> Measurement:
    """Run a job on saved data, in a process that has nothing else to do."""
    # Without the variable, scikit-learn caps its threads at the physical cores.
    os.environ["OMP_NUM_THREADS"] = str(settings.n_jobs)
    with threadpool_limits(settings.n_jobs):
        split = Split.load(folder)
        split = split._replace(
            X_train=library.adapt(split.X_train), X_test=library.adapt(split.X_test)
        )
        _warm_up(library, settings, split)
        model, cost = job(library, settings, split)
        return Measurement(
            cost.seconds, cost.memory, getattr(job, "loss", Split.loss)(split, model)
        )


def settings_like_default(library: Library, settings: Settings, folder: Path) -> Settings:
    """Return the rounds, rate and size of tree that bonsai chooses for some saved data."""
    model, _ = fit(library, replace(settings, grower="default"), Split.load(folder))
    names = ["grower", "max_depth", "max_leaves", "n_estimators", "learning_rate"]
    chosen = {name: model.params_[name] for name in [*names, "min_data_in_leaf", "min_child_hess"]}
    if chosen["max_depth"]:
        chosen["max_leaves"] = None
    return replace(settings, **chosen)


def fit(library: Library, settings: Settings, split: Split) -> tuple[Any, Cost]:
    """Time a whole fit from host data, binning included."""
    columns = frames.category_columns(split.X_train)
    declared = library.declare(columns) if columns else {}
    model = library.estimator(settings, split.n_classes, **declared)
    return model, cost_of(partial(model.fit, split.X_train, split.y_train))


def _watched_fit(
    metric: Watched, library: Library, settings: Settings, split: Split
) -> tuple[Any, Cost]:
    """Time a fit that scores test rows, a quarter as many as it trains on, after every round."""
    rows = slice(len(split.y_train) // 4)
    overrides, keywords = library.watch(metric, split.X_test[rows], split.y_test[rows])
    model = library.estimator(settings, split.n_classes, **overrides)
    return model, cost_of(partial(model.fit, split.X_train, split.y_train, **keywords))


watch_loss, watch_auc = partial(_watched_fit, "loss"), partial(_watched_fit, "auc")


def grid_search(library: Library, settings: Settings, split: Split) -> tuple[Any, Cost]:
    """Time a 5-fold search of 12 settings and its refit, one fit after another."""
    candidates = [
        library.estimator(
            replace(settings, max_depth=depth, learning_rate=rate, lambda_l2=l2), split.n_classes
        )
        for depth, rate, l2 in product((4, 6, 8), (0.05, 0.1), (1.0, 10.0))
    ]
    grid = [{key: [value] for key, value in each.get_params().items()} for each in candidates]
    search = GridSearchCV(candidates[0], grid, cv=5, error_score="raise")
    return search, cost_of(partial(search.fit, split.X_train, split.y_train))


def predict(
    library: Library, settings: Settings, split: Split, n_rows: int | None = None
) -> tuple[Any, Cost]:
    """Time ``predict`` on the first `n_rows` test rows, or all, over many calls."""
    model, _ = fit(library, settings, split)
    options = {library.predict_threads: settings.n_jobs} if library.predict_threads else {}
    return model, _cost_of_many(partial(model.predict, split.X_test[:n_rows], **options))


def predict_polars_row(library: Library, settings: Settings, split: Split) -> tuple[Any, Cost]:
    """Time ``predict`` on the first test row of a pandas frame, converted to polars beforehand."""
    import polars

    model, _ = fit(library, settings, split)
    return model, _cost_of_many(partial(model.predict, polars.from_pandas(split.X_test[:1])))


def shap(library: Library, settings: Settings, split: Split) -> tuple[Any, Cost]:
    """Time a model's first call for SHAP values, so that any tables it builds are counted."""
    assert library.shap is not None
    model, _ = fit(library, settings, split)
    return model, cost_of(partial(library.shap, model, split.X_test[:SHAP_ROWS]))


def predict_on_gpu(library: Library, settings: Settings, split: Split) -> tuple[Any, Cost]:
    """Time ``predict`` over many calls, on training rows that are already on the GPU."""
    model, rows = _fit_and_upload(library, settings, split)
    return model, _cost_of_many(partial(model.predict, rows))


def shap_on_gpu(library: Library, settings: Settings, split: Split) -> tuple[Any, Cost]:
    """Time a model's first call for the SHAP values of those rows."""
    assert library.shap is not None
    model, rows = _fit_and_upload(library, settings, split)
    return model, cost_of(partial(library.shap, model, rows))


def _fit_and_upload(library: Library, settings: Settings, split: Split) -> tuple[Any, Any]:
    assert library.to_gpu is not None
    model, _ = fit(library, settings, split)
    return model, library.to_gpu(model, split.X_train, split.y_train)


def offers(library: Library, job: Job) -> bool:
    """Return whether a library has what a job times."""
    if hasattr(job, "offered_by"):
        return bool(job.offered_by(library))
    if job in (predict_on_gpu, shap_on_gpu):
        return library.to_gpu is not None
    if job is watch_auc:
        return library.watches_auc
    return job is not shap or library.shap is not None


def _cost_of_many(call: Callable[[], object]) -> Cost:
    first, timer = cost_of(call), timeit.Timer(call)
    n_calls, _ = timer.autorange()
    return Cost(statistics.median(timer.repeat(3, n_calls)) / n_calls, first.memory)


def cost_of(call: Callable[[], object]) -> Cost:
    """Make one call and return its cost."""
    baseline = None
    with contextlib.suppress(OSError):
        baseline = reset_peak_memory()
    start = time.perf_counter()
    call()
    seconds = time.perf_counter() - start
    return Cost(seconds, None if baseline is None else max(peak_memory() - baseline, 0))


def reset_peak_memory() -> int:
    """Lower this process's peak to its present size, and return that."""
    Path("/proc/self/clear_refs").write_text("5")
    return peak_memory()


def peak_memory() -> int:
    match = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    if match is None:
        raise OSError("this kernel does not report peak memory")
    return 1024 * int(match[1])


def _warm_up(library: Library, settings: Settings, split: Split) -> None:
    """Keep lazy imports and the creation of a CUDA context off the clock."""
    if settings.grower == "default":
        settings = replace(settings, grower="leafwise")
    model, y = library.estimator(replace(settings, n_estimators=2), split.n_classes), split.y_train
    model.fit(np.random.default_rng(0).random((len(y[:1_000]), 8), np.float32), y[:1_000])
