"""The regressor."""

import contextlib
from collections.abc import Iterator
from typing import Any, Never

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import d2_pinball_score, r2_score
from sklearn.utils.validation import check_is_fitted

from bonsai._data import rules
from bonsai._estimators import intervals
from bonsai._estimators.base import BaseBonsai
from bonsai._estimators.docstrings import with_shared_docs
from bonsai._estimators.other_names import refuse, refusing_others, teaching
from bonsai._estimators.parameters import Parameters, implied_objective
from bonsai._estimators.tasks import RegressionTask
from bonsai._model.model import inference_of
from bonsai._objectives.custom import regression_class
from bonsai._objectives.links import IDENTITY, LOG
from bonsai._objectives.regression import BY_NAME, Regression
from bonsai._runtime.aliases import Floats
from bonsai._runtime.communicator import ALONE, Communicator


@with_shared_docs
class BonsaiRegressor(RegressorMixin, BaseBonsai):
    """Gradient-boosted trees for regression.

    Parameters
    ----------
    objective : str or callable, default="auto"
        "squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma" or "tweedie". A
        callable maps ``(y, raw)`` to an unweighted ``(gradient, hessian)``. "auto" is the squared
        error, or else the objective of whichever of the next three is given.
    quantile : float, list of floats or "auto", default="auto"
        For "quantile". A list gives one column each, and the columns never cross. "auto" is 0.5.
    huber_delta : float, list of floats or "auto", default="auto"
        For "huber": the error at which the loss turns linear, or one for each target. "auto" is
        twice the median error of a short fit.
    tweedie_power : float or "auto", default="auto"
        For "tweedie": from 1 (Poisson) to 2 (gamma). "auto" is 1.5.
    {parameters}

    Attributes
    ----------
    {attributes}
    """

    __module__ = "bonsai"
    _kind = "regressor"
    _objectives = rules.one_of("auto", *BY_NAME) | rules.CALLABLE

    _calibration: intervals.Calibration | None = None  # of a BonsaiRegressorCV's average

    objective: Any

    @teaching
    def __init__(
        self,
        *,
        objective: Any = "auto",
        quantile: Any = "auto",
        huber_delta: Any = "auto",
        tweedie_power: float | str = "auto",
        n_estimators: int | str = "auto",
        learning_rate: float | str = "auto",
        grower: str = "auto",
        multi_strategy: str = "auto",
        max_depth: int | str | None = "auto",
        max_leaves: int | str | None = "auto",
        min_data_in_leaf: int | str = "auto",
        min_child_hess: float | str = "auto",
        lambda_l2: float | str = "auto",
        lambda_l1: float = 0.0,
        min_gain_to_split: float = 0.0,
        feature_fraction: float | str = "auto",
        feature_fraction_bynode: float | str = "auto",
        sampler: str = "bernoulli",
        subsample: float | str = "auto",
        goss_top_rate: float = 0.2,
        goss_other_rate: float = 0.1,
        dart_drop_rate: float = 0.0,
        monotone_constraints: Any = None,
        interaction_constraints: Any = None,
        max_bin: int = 255,
        missing: float = np.nan,
        categorical_features: Any = "from_dtype",
        encode_categories: bool = True,
        encode_dates: bool = True,
        offset_column: int | str | None = None,
        early_stopping_rounds: int | None = None,
        validation_fraction: float = 0.1,
        scoring: Any = None,
        warm_start: bool = False,
        device: str = "cpu",
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: int = 0,
    ) -> None:
        self._store(locals())

    @refusing_others
    def predict(self, X: Any, *, offset: Any = None, **others: Never) -> Floats:
        """Predict the target; `offset` is added to the raw scores, as in `fit`.

        Returns
        -------
        array of shape (n_rows,)
            With several targets or a list of quantiles, (n_rows, n_outputs).
        """
        if others:
            refuse(self, "predict", others)
        return self._predictions(self._raw(X, offset))

    def predict_interval(self, X: Any, coverage: float = 0.9, *, offset: Any = None) -> Floats:
        """Return the intervals of the `BonsaiRegressorCV` that this was fitted or saved by.

        A fit of its own has no folds to calibrate them on, so it raises `ValueError`.

        Returns
        -------
        array of shape (n_rows, 2)
            The lower and upper ends.
        """
        check_is_fitted(self)
        if (own := self._calibration) is None:
            raise ValueError(
                "predict_interval needs one target, and this model has several outputs. Fit a "
                "BonsaiRegressorCV for each."
                if self.model_.n_outputs > 1
                else "predict_interval needs a calibration on held-out folds, and this model has "
                "none: it was fitted or continued without folds, or saved by bonsai 0.1. Fit a "
                "BonsaiRegressorCV."
            )
        quantile = intervals.quantile_for(own, coverage)
        predictions, log_factors = self._predictions(self._raw(X, offset)).ravel(), None
        if own["model"] is not None:
            inference = inference_of(own["model"])
            source = inference.read(X, type(self).__name__).source
            log_factors = inference.scores(source, None, self.n_jobs, device=self.device).ravel()
        return intervals.intervals(own, quantile, predictions, log_factors)

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Floats]:
        """Yield what `predict` would return after each round."""
        return self._staged(X, offset, type(self)._predictions)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return R²; under the quantile objective, the D² pinball score, averaged over outputs."""
        y, predicted, sample_weight = self._to_score(X, y, sample_weight, offset)
        objective = self._objective()
        if objective.quantiles is None:
            return float(r2_score(y, predicted, sample_weight=sample_weight))
        if not objective.lists_outputs:
            alpha = objective.quantiles[0]
            return float(d2_pinball_score(y, predicted, sample_weight=sample_weight, alpha=alpha))
        scores = [
            d2_pinball_score(y, column, sample_weight=sample_weight, alpha=quantile)
            for column, quantile in zip(predicted.T, objective.quantiles, strict=True)
        ]
        return float(np.mean(scores))

    def _predictions(self, scores: Floats) -> Floats:
        if regression_class(self.params_["objective"]).link is IDENTITY:  # spares microseconds
            return scores.ravel() if scores.size == len(scores) else scores
        objective = self._objective()
        predictions = objective.link.inverse(scores)
        return predictions if scores.shape[1] > 1 or objective.lists_outputs else predictions[:, 0]

    def _objective(self) -> Regression:
        kind = regression_class(self.params_["objective"])
        return kind.of_model(self.params_, self.model_.n_outputs)

    def _make_task(
        self,
        params: Parameters,
        y: Any,
        n_rows: int,
        sample_weight: Floats | None,
        warm: bool,
        communicator: Communicator = ALONE,
    ) -> RegressionTask:
        task = RegressionTask(params, y, n_rows)
        if warm and (task.objective.link is LOG) != (self._objective().link is LOG):
            raise ValueError(
                f"warm_start cannot go from objective={self.params_['objective']!r} to "
                f"{params['objective']!r}: only one of them has scores on the log scale."
            )
        return task

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self._calibration:
            self.model_ = intervals.with_its_categories(self.model_, self._calibration)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        with contextlib.suppress(ValueError, KeyError):  # `fit` reports bad parameters
            kind = regression_class(implied_objective(self._own_parameters()))
            tags.target_tags.positive_only = kind.link is LOG
        return tags
