"""From any of bonsai's estimators to the plain one that holds its trees."""

from typing import Any

from sklearn.utils.validation import check_is_fitted

from bonsai._compat.base import BaseHistGradientBoosting
from bonsai._estimators.base import BaseBonsai
from bonsai._estimators.cross_validation import BaseBonsaiCV


def unwrap(estimator: Any) -> BaseBonsai:
    """Return the fitted `BonsaiRegressor` or `BonsaiClassifier` that an estimator is or holds."""
    if not isinstance(estimator, BaseBonsai | BaseBonsaiCV | BaseHistGradientBoosting):
        kind = type(estimator)
        raise TypeError(
            f"estimator must be one of bonsai's estimators, not a {kind.__module__}."
            f"{kind.__name__}. From a search, take best_estimator_; from a pipeline, the last step."
        )
    check_is_fitted(estimator)
    return estimator if isinstance(estimator, BaseBonsai) else estimator.estimator_
