"""Estimators that average one early-stopped model a fold."""

import os
from collections.abc import Iterator
from typing import Any, ClassVar, Generic, Never, Self

import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import ClassifierMixin, MetaEstimatorMixin, RegressorMixin, clone
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.validation import check_is_fitted

from bonsai._data import rules
from bonsai._data.checks import as_offsets, as_weights, check_has_target
from bonsai._data.choices import reads_by_column
from bonsai._data.dataset import Dataset
from bonsai._data.sources.raw import RawTable
from bonsai._estimators.arguments import VALIDATION, Sample
from bonsai._estimators.averaging import average, refit
from bonsai._estimators.base import BaseBonsai, Estimator
from bonsai._estimators.calibration import calibrate
from bonsai._estimators.classifier import BonsaiClassifier
from bonsai._estimators.docstrings import with_argument_docs
from bonsai._estimators.folds import CV, leaves_rows_out, make_folds
from bonsai._estimators.multi_label import MultiLabelTask
from bonsai._estimators.other_names import (
    WAYS,
    Teaching,
    check_names,
    refuse,
    refusing_others,
    teaching,
)
from bonsai._estimators.out_of_fold import predict_held_out
from bonsai._estimators.parameters import Parameters, resolve
from bonsai._estimators.regressor import BonsaiRegressor
from bonsai._estimators.tasks import Task
from bonsai._runtime.aliases import Floats, Indices

PATIENCE = 40
BINNING_PARAMETERS = (
    "max_bin",
    "missing",
    "categorical_features",
    "encode_categories",
    "encode_dates",
    "offset_column",
    "device",
    "n_jobs",
)


def _fold_estimator(template: Estimator, seed: int, fold: int) -> Estimator:
    """Return the estimator to fit on a fold. Each fold samples rows and columns in its own way."""
    estimator = clone(template)
    estimator.early_stopping_rounds = estimator.early_stopping_rounds or PATIENCE
    estimator.random_state = (seed + fold) % 2**32
    return estimator


def _passed_on(name: str) -> Any:
    return property(lambda self: getattr(self._fitted(), name))


class BaseBonsaiCV(MetaEstimatorMixin, Teaching, Generic[Estimator]):
    """Fitting the folds, and what both kinds pass on to their average."""

    _inner: ClassVar[Any]
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}  # as a group splitter's
    _notes_on_names = ("Parameters belong to its estimator, and the folds are its validation.",)
    estimator_: Estimator
    oof_predictions_: Floats

    model_ = _passed_on("model_")
    params_ = _passed_on("params_")
    history_ = _passed_on("history_")
    n_iter_ = _passed_on("n_iter_")
    n_features_in_ = _passed_on("n_features_in_")
    feature_names_in_ = _passed_on("feature_names_in_")
    feature_importances_ = _passed_on("feature_importances_")

    @teaching
    def __init__(self, estimator: Estimator | None = None, *, cv: Any = 5) -> None:
        self.estimator = estimator
        self.cv = cv

    def set_params(self, **params: Any) -> Self:
        """Set parameters, as in scikit-learn.

        Parameters
        ----------
        **params
            If `estimator` is None, names such as ``estimator__max_leaves`` change the defaults.
        """
        is_nested = any(name.startswith("estimator__") for name in params)
        if is_nested and params.get("estimator", self.estimator) is None:
            params["estimator"] = self._inner()
        super().set_params(**params)
        return self

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        offset: Any = None,
        **metadata: Any,
    ) -> Self:
        """Bin once, fit each fold and average. If this raises, the estimator is as it was before.

        If the folds leave some rows untrained, as those of a time series leave the latest, they
        only choose the rounds, and one model is fitted on all rows.

        Parameters
        ----------
        X, y, sample_weight, offset : array-like
            As in the inner estimator's `fit`. X may be a Dataset.
        groups : array-like of shape (n_rows,), optional
            With an integer `cv`, rows of one group share a fold. A splitter is given them.
        **metadata
            For the splitter, if scikit-learn's metadata routing is enabled.

        Returns
        -------
        self
        """
        template = self._template()
        params = self._resolve(template)
        for_splitter = self._route(sample_weight, groups, offset, metadata)
        check_has_target(y, type(self).__name__)
        n_rows = _count_rows(X, params)
        weights = as_weights(sample_weight, n_rows, "sample_weight")
        task = template._make_task(params, y, n_rows, weights, False)
        offsets = as_offsets(offset, n_rows, task.objective.n_outputs, "offset")
        whole_weights = task.weigh(task.targets, weights)
        binning = {name: params[name] for name in BINNING_PARAMETERS}
        data = X if isinstance(X, Dataset) else Dataset(X, sample_weight=whole_weights, **binning)
        weighs = np.ones(n_rows, bool) if whole_weights is None else whole_weights > 0
        y, seed = _plain_targets(task), params["random_state"]
        scored = params["scoring"] is not None
        folds = make_folds(self.cv, X, y, groups, task, weighs, seed, scored, for_splitter)
        if isinstance(task, MultiLabelTask):  # the folds' y has no names
            template = clone(template).set_params(
                class_weight=task.by_position(params["class_weight"])
            )

        whole = Sample(data, y, weights, offsets)
        members = [
            _fold_estimator(template, seed, index).fit(
                **whole.take(train).keywords(), **whole.take(validation).keywords(VALIDATION)
            )
            for index, (train, validation) in enumerate(folds)
        ]
        if leaves_rows_out(folds, weighs):
            fitted = refit(members, [len(fold.train) for fold in folds], whole)
        else:
            fitted = average(members)
        if isinstance(task, MultiLabelTask):
            fitted.__dict__.update(task.attributes())
        held_out = predict_held_out(members, folds, whole, weighs, fitted)
        is_known = ~np.isnan(held_out.scores[:, 0])
        known = self._from_scores(fitted, held_out.scores[is_known])
        predictions = np.full((n_rows, *known.shape[1:]), np.nan)
        predictions[is_known] = known
        self._calibrate(
            fitted, whole, predictions, held_out.folds, binning | {"random_state": seed}
        )
        self.__dict__.update(estimator_=fitted, oof_predictions_=predictions)
        return self

    def _from_scores(self, fitted: Estimator, scores: Floats) -> Floats:
        """Return what `oof_predictions_` holds for these raw scores."""
        raise NotImplementedError

    def _calibrate(
        self,
        fitted: Estimator,
        whole: Sample,
        predictions: Floats,
        folds: Indices,
        params: Parameters,
    ) -> None:
        """Give a new `estimator_` what it can learn from the `OutOfFold` predictions."""

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the requests of this estimator, and those of its splitter."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        if hasattr(self.cv, "get_metadata_routing"):
            mapping = MethodMapping().add(caller="fit", callee="split")
            router.add(splitter=self.cv, method_mapping=mapping)
        return router

    def _route(
        self, sample_weight: Any, groups: Any, offset: Any, metadata: dict[str, Any]
    ) -> dict[str, Any] | None:
        """Return the keywords that the splitter asks for; None if it just gets the groups."""
        for name in metadata:
            if name == "callbacks" or name.endswith(VALIDATION) or "_val=" in WAYS.get(name, ""):
                raise TypeError(
                    f"{type(self).__name__}.fit does not take {name!r}: the folds are its "
                    f"validation, and it runs no callbacks. {self._inner.__name__} takes both."
                )
        if not get_config()["enable_metadata_routing"]:
            check_names(self, "fit", metadata)
            for name in metadata:
                raise TypeError(
                    f"{type(self).__name__}.fit() got an unexpected keyword argument {name!r}. A "
                    "splitter's metadata needs sklearn.set_config(enable_metadata_routing=True)."
                )
            return None
        given = {"sample_weight": sample_weight, "groups": groups, "offset": offset} | metadata
        given = {name: value for name, value in given.items() if value is not None}
        routed = process_routing(self, "fit", **given)
        return (
            dict(routed["splitter"]["split"]) if hasattr(self.cv, "get_metadata_routing") else None
        )

    def _template(self) -> Estimator:
        rule = rules.instance(self._inner, f"a {self._inner.__name__}") | rules.NONE
        rule.check("estimator", self.estimator)
        return self._inner() if self.estimator is None else self.estimator

    def _resolve(self, template: BaseBonsai) -> Parameters:
        """Check every parameter before any work, and return the inner estimator's."""
        CV.check("cv", self.cv)
        params = resolve(template._own_parameters(), template._objectives, None)
        if params["dart_drop_rate"]:
            raise ValueError(
                f"{type(self).__name__} cannot use dart_drop_rate={params['dart_drop_rate']!r}: "
                "it stops each fold early, and DART's later rounds rescale earlier trees."
            )
        return params

    def _fitted(self) -> Estimator:
        if "estimator_" not in vars(self):
            check_is_fitted(self)
        return self.estimator_

    @refusing_others
    def predict(self, X: Any, *, offset: Any = None, **others: Never) -> NDArray[Any]:
        """Return what `estimator_` predicts."""
        if others:
            refuse(self, "predict", others)
        return self._fitted().predict(X, offset=offset)

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[NDArray[Any]]:
        """Yield what `predict` would return after each round of `estimator_`."""
        return self._fitted().staged_predict(X, offset=offset)

    def apply(self, X: Any) -> NDArray[np.int32]:
        """Return the leaf that each row reaches in each of `model_.trees`."""
        return self._fitted().apply(X)

    def predict_contributions(self, X: Any, *, offset: Any = None) -> Any:
        """Return the SHAP values of `estimator_`, with the base value last."""
        return self._fitted().predict_contributions(X, offset=offset)

    def predict_interactions(self, X: Any, *, offset: Any = None) -> NDArray[np.float64]:
        """Return the SHAP interaction values of `estimator_`, with the base value last."""
        return self._fitted().predict_interactions(X, offset=offset)

    def explain(self, X: Any, *, offset: Any = None) -> Any:
        """Return `predict_contributions` as a `shap.Explanation`."""
        return self._fitted().explain(X, offset=offset)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `estimator_`, which is what `bonsai.load` then returns."""
        self._fitted().save(path)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        is_usable = isinstance(self.estimator, self._inner)
        inner = get_tags(self.estimator if is_usable else self._inner())
        tags.input_tags, tags.target_tags = inner.input_tags, inner.target_tags
        return tags


@with_argument_docs
class BonsaiRegressorCV(RegressorMixin, BaseBonsaiCV[BonsaiRegressor]):
    """The average of one early-stopped `BonsaiRegressor` for each fold.

    Parameters
    ----------
    estimator : BonsaiRegressor or None, default=None
        The settings of each fold; None is the defaults. If it has no `early_stopping_rounds`, 40
        is used. It is not changed.
    cv : int, splitter or iterable of (train, test) indices, default=5
        An integer means shuffled folds, seeded by the estimator's `random_state`.

    Attributes
    ----------
    estimator_ : BonsaiRegressor
        One ordinary model, whose raw score is the mean of the folds'. The methods pass on to it.
        If the folds leave rows untrained, it is fitted on all rows, and the attributes are its own.
    oof_predictions_ : array of shape (n_rows,) or (n_rows, n_outputs)
        For each training row, the prediction of the folds that held it out, or NaN if none did.
    model_ : Model
        The trees of all folds, whose rounds take turns.
    n_iter_ : int
        The rounds kept, summed over the folds.
    params_ : dict
        The resolved parameters of the first fold, with `n_estimators` equal to `n_iter_`.
    history_ : dict
        The folds' mean "train" and "validation" loss at each round of `model_`.
    feature_importances_ : array of shape (n_features,)
        Each feature's share of the total gain.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : array of shape (n_features,)
        The names of the columns, if X had a string among them.
    """

    __module__ = "bonsai"
    _inner = BonsaiRegressor

    def predict_interval(self, X: Any, coverage: float = 0.9, *, offset: Any = None) -> Floats:
        """Return intervals that hold the target of a share `coverage` of new rows.

        They are calibrated on the folds' errors, are wider where those were larger, and hold the
        prediction. New rows must be drawn as the training rows were. There must be one target.

        Returns
        -------
        array of shape (n_rows, 2)
            The lower and upper ends.
        """
        return self._fitted().predict_interval(X, coverage, offset=offset)

    def _from_scores(self, fitted: BonsaiRegressor, scores: Floats) -> Floats:
        return fitted._predictions(scores)

    def _calibrate(
        self,
        fitted: BonsaiRegressor,
        whole: Sample,
        predictions: Floats,
        folds: Indices,
        params: Parameters,
    ) -> None:
        if fitted.model_.n_outputs == 1:
            link = fitted._objective().link
            fitted._calibration = calibrate(whole, predictions.ravel(), folds, params, link)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return R²; under the quantile objective, the D² pinball score, averaged over outputs."""
        return self._fitted().score(X, y, sample_weight, offset=offset)


@with_argument_docs
class BonsaiClassifierCV(ClassifierMixin, BaseBonsaiCV[BonsaiClassifier]):
    """The average of one early-stopped `BonsaiClassifier` for each fold.

    Parameters
    ----------
    estimator : BonsaiClassifier or None, default=None
        The settings of each fold; None is the defaults. If it has no `early_stopping_rounds`, 40
        is used. It is not changed.
    cv : int, splitter or iterable of (train, test) indices, default=5
        An integer means shuffled, stratified folds, seeded by the estimator's `random_state`.

    Attributes
    ----------
    estimator_ : BonsaiClassifier
        One ordinary model, whose raw scores are the mean of the folds'. The methods pass on to it.
        If the folds leave rows untrained, it is fitted on all rows, and the attributes are its own.
    classes_ : array of shape (n_classes,)
        The sorted labels, in their own type.
    oof_predictions_ : array of shape (n_rows, n_classes)
        Probabilities from the folds that held each row out; NaN if none did.
    model_ : Model
        The trees of all folds, whose rounds take turns.
    n_iter_ : int
        The rounds kept, summed over the folds.
    params_ : dict
        The resolved parameters of the first fold, with `n_estimators` equal to `n_iter_`.
    history_ : dict
        The folds' mean "train" and "validation" loss at each round of `model_`.
    feature_importances_ : array of shape (n_features,)
        Each feature's share of the total gain.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : array of shape (n_features,)
        The names of the columns, if X had a string among them.
    """

    __module__ = "bonsai"
    _inner = BonsaiClassifier

    classes_ = _passed_on("classes_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _from_scores(self, fitted: BonsaiClassifier, scores: Floats) -> Floats:
        return fitted._probabilities(scores)

    @refusing_others
    def predict_proba(self, X: Any, *, offset: Any = None, **others: Never) -> Floats:
        """Return probabilities of shape (n_rows, n_classes), in the order of `classes_`."""
        if others:
            refuse(self, "predict_proba", others)
        return self._fitted().predict_proba(X, offset=offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return the share of rows whose label is predicted."""
        return self._fitted().score(X, y, sample_weight, offset=offset)

    def decision_function(self, X: Any, *, offset: Any = None) -> Floats:
        """Return the mean of the folds' raw scores."""
        return self._fitted().decision_function(X, offset=offset)

    def staged_predict_proba(self, X: Any, *, offset: Any = None) -> Iterator[Floats]:
        """Yield what `predict_proba` would return after each round of `estimator_`."""
        return self._fitted().staged_predict_proba(X, offset=offset)

    def staged_decision_function(self, X: Any, *, offset: Any = None) -> Iterator[Floats]:
        """Yield what `decision_function` would return after each round of `estimator_`."""
        return self._fitted().staged_decision_function(X, offset=offset)


def _count_rows(X: Any, params: Parameters) -> int:
    """Read X only if it cannot say, or is no matrix, which reading it reports."""
    shape: tuple[int, ...] = getattr(X, "shape", ())
    if not isinstance(X, Dataset) and (len(shape) != 2 or 0 in shape):
        shape = RawTable(X, "X", reads_by_column(params)).shape
    return int(shape[0])


def _plain_targets(task: Task) -> NDArray[Any]:
    """Return y as an array, whatever it was given as."""
    if task.classes is not None:
        return task.classes[task.targets[0].astype(np.intp)]
    if isinstance(task, MultiLabelTask):
        return task.targets.T.astype(task.indicator["dtype"])
    return task.targets[0] if len(task.targets) == 1 else task.targets.T
