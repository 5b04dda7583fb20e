"""The scores that `eval` prints."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import metrics

from bonsai._cli.config import Estimator
from bonsai._cli.predictions import label_names, listed_quantiles
from bonsai._estimators.access import Fitted, unwrap
from bonsai._estimators.arguments import Sample
from bonsai._estimators.classifier import BonsaiClassifier
from bonsai._estimators.ranker import BonsaiRanker, judge
from bonsai._estimators.regressor import BonsaiRegressor
from bonsai._estimators.survival import BonsaiSurvival, concordance
from bonsai._io.batches import by_batch
from bonsai._io.examples import Examples, Roles
from bonsai._objectives.regression import Regression


def scores_of(estimator: Estimator, rows: Examples) -> dict[str, float]:
    if (fitted := unwrap(estimator)).is_multi_label:
        return _label_scores(fitted, rows)
    if isinstance(estimator, BonsaiClassifier):
        return _classification_scores(estimator, rows)
    if isinstance(estimator, BonsaiRanker):
        predicted, known = by_batch(estimator.predict, rows.X), Sample.of(rows.keywords())
        return {name: judge(name, predicted, known) for name in ("ndcg@10", "map")}
    if isinstance(estimator, BonsaiSurvival):
        risks, known = by_batch(estimator.predict, rows.X), Sample.of(rows.keywords())
        return {"concordance": concordance(estimator.params_, risks, known)}
    return _regression_scores(estimator, rows)


def _classification_scores(estimator: BonsaiClassifier, rows: Examples) -> dict[str, float]:
    shares, classes = by_batch(estimator.predict_proba, rows.X), estimator.classes_
    y, weighted = np.searchsorted(classes, rows.y), {"sample_weight": rows.weights}
    scores = {"accuracy": metrics.accuracy_score(y, shares.argmax(axis=1), **weighted)}
    if len(classes) > 1:
        scores["log_loss"] = metrics.log_loss(y, shares, labels=range(len(classes)), **weighted)
    if len(classes) == 2 and y.min() < y.max():
        scores["roc_auc"] = metrics.roc_auc_score(y, shares[:, 1], **weighted)
    return scores


def _regression_scores(estimator: BonsaiRegressor, rows: Examples) -> dict[str, float]:
    y, weighted = rows.y, {"sample_weight": rows.weights}
    quantiles, objective = listed_quantiles(estimator), unwrap(estimator).objective
    assert isinstance(objective, Regression)
    n_targets = objective.n_targets
    if y.size != n_targets * len(y):
        raise ValueError(f"The model predicts {n_targets} target(s). Give --target for each.")
    predicted = by_batch(estimator.predict, rows.X)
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


def _label_scores(fitted: Fitted, rows: Examples) -> dict[str, float]:
    """The log loss is the mean over the labels, and the ROC AUC that over those that vary."""
    classifier: Any = fitted.estimator
    y, weighted = rows.y, {"sample_weight": rows.weights}
    shares, said = by_batch(classifier.predict_proba, rows.X), by_batch(classifier.predict, rows.X)
    pairs = list(zip(y.T, shares.T, strict=True))
    found = {
        "accuracy": metrics.accuracy_score(y, said, **weighted),
        "log_loss": np.mean([metrics.log_loss(*pair, labels=[0, 1], **weighted) for pair in pairs]),
    }
    for average in ("micro", "macro"):
        f1 = metrics.f1_score(y, said, average=average, zero_division=0.0, **weighted)
        found[f"f1_{average}"] = f1
    if varying := [pair for pair in pairs if np.ptp(pair[0])]:
        found["roc_auc"] = np.mean([metrics.roc_auc_score(*pair, **weighted) for pair in varying])
    return found


def with_label_targets(roles: Roles, fitted: Fitted) -> Roles:
    """Take the targets from a model's labels if none are known, and put them in its order."""
    names = tuple(label_names(fitted))
    is_needed = not (roles.target or fitted.ensemble.reading) and isinstance(names[0], str)
    return replace(roles, target=names) if is_needed or set(roles.target) == set(names) else roles
