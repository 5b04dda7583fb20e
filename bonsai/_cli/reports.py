"""The tables and texts that the commands print."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn import metrics

from bonsai._cli import config
from bonsai._cli.config import Estimator
from bonsai._cli.examples import Examples
from bonsai._data.values import as_level
from bonsai._estimators.classifier import BonsaiClassifier
from bonsai._estimators.regressor import BonsaiRegressor
from bonsai._io.sheet import listed
from bonsai._model.container import VERSION
from bonsai._runtime.devices import cuda_status
from bonsai._runtime.threads import resolve_threads

_TIMED_PREDICTIONS = 3


def predictions(estimator: Estimator, X: Any, proba: bool) -> dict[str, Any]:
    if isinstance(estimator, BonsaiClassifier) and proba:
        labels = [as_level(c) if type(c) is float else c for c in estimator.classes_.tolist()]
        shares = estimator.predict_proba(X).T
        return {f"probability_{label}": own for label, own in zip(labels, shares, strict=True)}
    predicted = estimator.predict(X)
    if predicted.ndim == 1:
        return {"prediction": predicted.tolist() if predicted.dtype.kind == "T" else predicted}
    names = [f"prediction_{output}" for output in range(predicted.shape[1])]
    if len(set(levels := _quantiles(estimator))) == len(names):
        names = [f"quantile_{level}" for level in levels]
    return dict(zip(names, predicted.T, strict=True))


def _quantiles(estimator: Estimator) -> list[float]:
    lists = isinstance(estimator, BonsaiRegressor) and estimator._lists_quantiles()
    return list(estimator.params_["quantile"]) if lists else []


def evaluation(estimator: Estimator, rows: Examples) -> Any:
    if isinstance(estimator, BonsaiClassifier):
        scores = _classification_scores(estimator, rows)
    else:
        scores = _regression_scores(estimator, rows)
    return _figures({"rows": len(rows.y)} | scores)


def _classification_scores(estimator: BonsaiClassifier, rows: Examples) -> dict[str, float]:
    shares, classes = estimator.predict_proba(rows.X), estimator.classes_
    y, weighted = np.searchsorted(classes, rows.y), {"sample_weight": rows.weights}
    scores = {"accuracy": metrics.accuracy_score(y, shares.argmax(axis=1), **weighted)}
    if len(classes) > 1:
        scores["log_loss"] = metrics.log_loss(y, shares, labels=range(len(classes)), **weighted)
    if len(classes) == 2 and y.min() < y.max():
        scores["roc_auc"] = metrics.roc_auc_score(y, shares[:, 1], **weighted)
    return scores


def _regression_scores(estimator: BonsaiRegressor, rows: Examples) -> dict[str, float]:
    y, weighted = rows.y, {"sample_weight": rows.weights}
    levels, objective = _quantiles(estimator), estimator._objective()
    n_targets = 1 if levels else objective.n_outputs
    if y.size != n_targets * len(y):
        raise ValueError(f"The model predicts {n_targets} target(s). Give --target for each.")
    predicted = estimator.predict(rows.X)
    if levels:
        return {
            f"pinball_loss_{level}": metrics.mean_pinball_loss(y, own, alpha=level, **weighted)
            for level, own in zip(levels, predicted.T, strict=True)
        }
    scores = {
        "rmse": metrics.mean_squared_error(y, predicted, **weighted) ** 0.5,
        "mae": metrics.mean_absolute_error(y, predicted, **weighted),
    }
    if len(y) > 1:
        scores["r2"] = metrics.r2_score(y, predicted, **weighted)
    parameter = objective.parameters[0]
    if estimator.params_["objective"] == "quantile":
        loss = metrics.mean_pinball_loss(y, predicted, alpha=parameter, **weighted)
        scores[f"pinball_loss_{parameter}"] = loss
    if objective.loss == "tweedie" and n_targets == 1:
        objective.check_targets(y, "The target")
        scores["deviance"] = metrics.mean_tweedie_deviance(
            y, predicted, power=parameter, **weighted
        )
    return scores


def importances(estimator: Estimator) -> Any:
    model = estimator.model_
    table = {"feature": model._column_labels(), "importance": estimator.feature_importances_}
    table |= {kind: model.importance(kind) for kind in ("gain", "split", "cover")}
    return pa.table(table).sort_by([("importance", "descending")])


def timings(estimator: Estimator, rows: Examples, read_seconds: float | None) -> Any:
    fit = _seconds(lambda: estimator.fit(rows.X, rows.y, rows.weights))
    predict = min(_seconds(lambda: estimator.predict(rows.X)) for _ in range(_TIMED_PREDICTIONS))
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
    return _figures(figures)


def _seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _figures(figures: Mapping[str, float]) -> Any:
    return pa.table({"metric": list(figures), "value": list(map(float, figures.values()))})


def fit_summary(estimator: Estimator, rows: Examples, path: str) -> str:
    model, losses = estimator.model_, estimator.history_["validation"]
    names = model._column_labels()
    task = config.REGRESSION
    if isinstance(estimator, BonsaiClassifier):
        task = f"{config.CLASSIFICATION} into {listed(estimator.classes_.tolist())}"
    lines = [f"Task: {task}", f"Data: {len(rows.y):,} rows, {model.n_features:,} features"]
    if categorical := [names[feature] for feature in model._cuts.levels]:
        lines.append(f"Categories: {listed(categorical)}")
    if isinstance(rows.X, pa.Table) and (
        times := [own.name for own in rows.X.schema if pa.types.is_temporal(own.type)]
    ):
        lines.append(f"Dates and times: {listed(times)}")
    if len(losses):
        lines.append(f"Validation loss: {losses[model.n_rounds - 1]:.6g}")
    return "\n".join([*lines, f"Saved {model.n_rounds:,} rounds to {path}"])


def capabilities() -> str:
    """Return lines that continue those of `show_versions`."""
    facts = {
        "devices": ", ".join(["cpu", *(f"cuda:{index}" for index in range(cuda_status()[0]))]),
        "growers": config.allowed("grower", config.REGRESSION),
        "samplers": config.allowed("sampler", config.REGRESSION),
        **{task: config.allowed("objective", task) for task in config.ESTIMATORS},
        "model format": str(VERSION),
    }
    plain = {name: fact.removeprefix("one of ").replace("'", "") for name, fact in facts.items()}
    return "".join(f"{name:>16}: {fact}\n" for name, fact in plain.items())
