"""The tables and texts that the commands print."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn import metrics

from bonsai._cli import config, labels
from bonsai._cli.config import Estimator
from bonsai._data.rules import is_sequence
from bonsai._data.values import Kind, as_category
from bonsai._estimators.access import unwrap
from bonsai._estimators.arguments import Sample
from bonsai._estimators.classifier import BonsaiClassifier
from bonsai._estimators.ranker import BonsaiRanker, judge
from bonsai._estimators.regressor import BonsaiRegressor
from bonsai._estimators.survival import BonsaiSurvival
from bonsai._io.examples import Examples
from bonsai._io.sheet import listed
from bonsai._io.targets import CLASSIFICATION, REGRESSION
from bonsai._model.container import VERSION
from bonsai._model.model import ensemble_of
from bonsai._objectives.regression import Regression
from bonsai._runtime.devices import cuda_status
from bonsai._runtime.threads import resolve_threads

_TIMED_PREDICTIONS = 3


def predictions(
    estimator: Estimator, X: Any, proba: bool, times: Sequence[float]
) -> dict[str, Any]:
    if isinstance(estimator, BonsaiSurvival) and times:
        chances = estimator.predict_survival(X, times).T
        return {f"survival_{as_category(t)}": own for t, own in zip(times, chances, strict=True)}
    if (fitted := unwrap(estimator)).is_multi_label:
        return labels.predictions(fitted, X, proba)
    if isinstance(estimator, BonsaiClassifier) and proba:
        titles = [as_category(c) if type(c) is float else c for c in estimator.classes_.tolist()]
        shares = estimator.predict_proba(X).T
        return {f"probability_{label}": own for label, own in zip(titles, shares, strict=True)}
    predicted = estimator.predict(X)
    if predicted.ndim == 1:
        return {"prediction": predicted.tolist() if predicted.dtype.kind == "T" else predicted}
    names = [f"prediction_{output}" for output in range(predicted.shape[1])]
    if len(set(quantiles := _quantiles(estimator))) == len(names):
        names = [f"quantile_{quantile}" for quantile in quantiles]
    return dict(zip(names, predicted.T, strict=True))


def _quantiles(estimator: Estimator) -> tuple[float, ...]:
    """Return those that name the outputs, if a list of them does."""
    objective = unwrap(estimator).objective
    return (
        objective.parameters
        if isinstance(objective, Regression) and objective.lists_outputs
        else ()
    )


def evaluation(estimator: Estimator, rows: Examples) -> Any:
    if (fitted := unwrap(estimator)).is_multi_label:
        scores = labels.scores(fitted, rows)
    elif isinstance(estimator, BonsaiClassifier):
        scores = _classification_scores(estimator, rows)
    elif isinstance(estimator, BonsaiRanker):
        predicted, known = estimator.predict(rows.X), Sample.of(rows.keywords())
        scores = {name: judge(name, predicted, known) for name in ("ndcg@10", "map")}
    elif isinstance(estimator, BonsaiSurvival):
        scores = {"concordance": estimator.score(**rows.keywords())}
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
    quantiles, objective = _quantiles(estimator), unwrap(estimator).objective
    assert isinstance(objective, Regression)
    n_targets = objective.n_targets
    if y.size != n_targets * len(y):
        raise ValueError(f"The model predicts {n_targets} target(s). Give --target for each.")
    predicted = estimator.predict(rows.X)
    if quantiles:
        return {
            f"pinball_loss_{quantile}": metrics.mean_pinball_loss(
                y, own, alpha=quantile, **weighted
            )
            for quantile, own in zip(quantiles, predicted.T, strict=True)
        }
    scores = {
        "rmse": metrics.mean_squared_error(y, predicted, **weighted) ** 0.5,
        "mae": metrics.mean_absolute_error(y, predicted, **weighted),
    }
    if len(y) > 1:
        scores["r2"] = metrics.r2_score(y, predicted, **weighted)
    for quantile in (objective.quantiles or ())[:1]:
        loss = metrics.mean_pinball_loss(y, predicted, alpha=quantile, **weighted)
        scores[f"pinball_loss_{quantile}"] = loss
    if (power := objective.variance_power) and n_targets == 1:
        objective.check_targets(y, "The target")
        scores["deviance"] = metrics.mean_tweedie_deviance(y, predicted, power=power, **weighted)
    return scores


def importances(estimator: Estimator) -> Any:
    model = estimator.model_
    table = {
        "feature": ensemble_of(model).schema.titles(),
        "importance": estimator.feature_importances_,
    }
    table |= {kind: model.importance(kind) for kind in ("gain", "split", "cover")}
    return pa.table(table).sort_by([("importance", "descending")])


def timings(estimator: Estimator, rows: Examples, read_seconds: float | None) -> Any:
    fit = _seconds(lambda: estimator.fit(**rows.keywords()))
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
    model, scoring = estimator.model_, estimator.params_["scoring"]
    schema = ensemble_of(model).schema
    names = schema.titles()
    task = config.task_of(estimator)
    if (fitted := unwrap(estimator)).is_multi_label:
        task = f"{CLASSIFICATION} with the labels {listed(labels.titles(fitted))}"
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
