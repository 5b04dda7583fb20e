"""What the commands read and print for a model of several labels."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import metrics

from bonsai._estimators.access import Fitted
from bonsai._io.examples import Examples, Roles


def titles(fitted: Fitted) -> list[Any]:
    """Return the labels' names, or else their positions."""
    assert fitted.classes is not None
    return list(fitted.classes.tolist())


def with_targets(roles: Roles, fitted: Fitted) -> Roles:
    """A model that was fitted in Python names its targets too, and says what order they have."""
    names = tuple(titles(fitted))
    is_needed = not (roles.target or fitted.ensemble.reading) and isinstance(names[0], str)
    return replace(roles, target=names) if is_needed or set(roles.target) == set(names) else roles


def predictions(fitted: Fitted, X: Any, proba: bool) -> dict[str, Any]:
    classifier: Any = fitted.estimator
    columns = classifier.predict_proba(X) if proba else classifier.predict(X).astype(np.int64)
    prefix = "probability" if proba else "prediction"
    return {f"{prefix}_{name}": own for name, own in zip(titles(fitted), columns.T, strict=True)}


def scores(fitted: Fitted, rows: Examples) -> dict[str, float]:
    """The log loss is the mean over the labels, and the ROC AUC that over those that vary."""
    classifier: Any = fitted.estimator
    y, shares, weighted = rows.y, classifier.predict_proba(rows.X), {"sample_weight": rows.weights}
    said, pairs = classifier.predict(rows.X), list(zip(y.T, shares.T, strict=True))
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
