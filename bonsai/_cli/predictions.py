"""The columns that `predict` writes, and their names."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bonsai._cli.config import Estimator
from bonsai._data.values import as_category
from bonsai._estimators.access import Fitted, unwrap
from bonsai._estimators.classifier import BonsaiClassifier
from bonsai._estimators.survival import BonsaiSurvival
from bonsai._objectives.regression import Regression


def predictions(
    estimator: Estimator, X: Any, proba: bool, times: Sequence[float]
) -> dict[str, Any]:
    if isinstance(estimator, BonsaiSurvival) and times:
        chances = estimator.predict_survival(X, times).T
        return {f"survival_{as_category(t)}": own for t, own in zip(times, chances, strict=True)}
    if (fitted := unwrap(estimator)).is_multi_label:
        return _label_predictions(fitted, X, proba)
    if isinstance(estimator, BonsaiClassifier) and proba:
        titles = [as_category(c) if type(c) is float else c for c in estimator.classes_.tolist()]
        shares = estimator.predict_proba(X).T
        return {f"probability_{label}": own for label, own in zip(titles, shares, strict=True)}
    predicted = estimator.predict(X)
    if predicted.ndim == 1:
        return {"prediction": predicted.tolist() if predicted.dtype.kind == "T" else predicted}
    names = [f"prediction_{output}" for output in range(predicted.shape[1])]
    if len(set(quantiles := listed_quantiles(estimator))) == len(names):
        names = [f"quantile_{quantile}" for quantile in quantiles]
    return dict(zip(names, predicted.T, strict=True))


def listed_quantiles(estimator: Estimator) -> tuple[float, ...]:
    """Return those that name the outputs, if a list of them does."""
    objective = unwrap(estimator).objective
    return (
        objective.parameters
        if isinstance(objective, Regression) and objective.lists_outputs
        else ()
    )


def _label_predictions(fitted: Fitted, X: Any, proba: bool) -> dict[str, Any]:
    classifier: Any = fitted.estimator
    columns = classifier.predict_proba(X) if proba else classifier.predict(X).astype(np.int64)
    prefix = "probability" if proba else "prediction"
    return {
        f"{prefix}_{name}": own for name, own in zip(label_names(fitted), columns.T, strict=True)
    }


def label_names(fitted: Fitted) -> list[Any]:
    """Return the labels' names, or else their positions."""
    assert fitted.classes is not None
    return list(fitted.classes.tolist())
