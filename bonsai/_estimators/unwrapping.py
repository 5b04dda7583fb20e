"""From any of bonsai's estimators to the plain one that holds its trees."""

from typing import Any

from sklearn.utils.validation import check_is_fitted

from bonsai._estimators.base import BaseBonsai
from bonsai._estimators.cross_validation import BaseBonsaiCV


class Wrapper:
    """Marks a class of a higher layer whose `estimator_` makes all of its predictions.

    The attribute alone would not do: scikit-learn's RFE has one that sees other columns.
    """

    estimator_: BaseBonsai


def unwrap(estimator: Any) -> BaseBonsai:
    """Return the fitted `BonsaiRegressor` or `BonsaiClassifier` that an estimator is or holds."""
    if not isinstance(estimator, BaseBonsai | BaseBonsaiCV | Wrapper):
        kind = type(estimator)
        raise TypeError(
            f"estimator must be one of bonsai's estimators, not a {kind.__module__}."
            f"{kind.__name__}. From a search, take best_estimator_; from a pipeline, the last step."
        )
    check_is_fitted(estimator)
    return estimator if isinstance(estimator, BaseBonsai) else estimator.estimator_
