"""What the tools above the estimators may know of them. They read no private attribute."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from bonsai._data.checks import as_weights
from bonsai._data.rules import Rule
from bonsai._estimators.arguments import Arguments, Sample
from bonsai._estimators.base import BaseBonsai, with_model
from bonsai._estimators.cross_validation import BINNING_PARAMETERS, BaseBonsaiCV
from bonsai._estimators.multi_label import Indicator
from bonsai._estimators.parameters import IMPLIED, RULES, Parameters, Unsaved, resolve, unsettled
from bonsai._estimators.preparation import divide_rows, read_rows
from bonsai._estimators.scoring import make_metrics
from bonsai._metrics.base import Metric
from bonsai._model.ensemble import Ensemble
from bonsai._model.model import ensemble_of
from bonsai._objectives.base import Objective
from bonsai._objectives.multi_label import MultiLabel
from bonsai._training.automatic import PENALTIES, PILOT
from bonsai._training.tracking import scores_of

_FOR_MORE_ROUNDS = IMPLIED | PENALTIES | PILOT
_FOR_MORE_ROUNDS |= {"learning_rate": 0.1, "max_leaves": 31, "huber_delta": 1.0}


class Wrapper:
    """Marks a class of a higher layer whose `estimator_` makes all of its predictions.

    The attribute alone would not do: scikit-learn's RFE has one that sees other columns.
    """

    estimator_: BaseBonsai


class Fitted(NamedTuple):
    """A fitted estimator that wraps no other, with its parts.

    `ensemble` is as a file would hold it, and `classes` is None unless it classifies. Several
    labels go by their names, if y had any.
    """

    estimator: BaseBonsai
    ensemble: Ensemble
    objective: Objective
    classes: NDArray[Any] | None

    @property
    def is_multi_label(self) -> bool:
        return isinstance(self.objective, MultiLabel)


def unwrap(estimator: Any) -> Fitted:
    """Return the plain estimator that any of bonsai's is or holds."""
    if not isinstance(estimator, BaseBonsai | BaseBonsaiCV | Wrapper):
        kind = type(estimator)
        raise TypeError(
            f"estimator must be one of bonsai's estimators, not a {kind.__module__}."
            f"{kind.__name__}. From a search, take best_estimator_; from a pipeline, the last step."
        )
    check_is_fitted(estimator)
    own = estimator if isinstance(estimator, BaseBonsai) else estimator.estimator_
    return Fitted(own, ensemble_of(own.model_).discreet, own._objective(), own._class_titles())


def default_parameters(kind: type[BaseBonsai]) -> Parameters:
    return kind._default_parameters()


def rule_of(kind: type[BaseBonsai], name: str) -> Rule:
    """Return the rule that `fit` checks a parameter by."""
    return kind._objectives if name == "objective" else RULES[name]


def assembled(
    kind: type[BaseBonsai],
    params: Parameters,
    ensemble: Ensemble,
    classes: NDArray[Any] | None,
    indicator: Indicator | None,
) -> BaseBonsai:
    """Return an estimator that holds trees from elsewhere, and can go on from them."""
    estimator, defaults = kind(**params), kind._default_parameters()
    for name, value in params.items():
        if not isinstance(value, Unsaved):
            rule_of(kind, name).check(name, value)
    given = defaults | {name: own for name, own in params.items() if not isinstance(own, Unsaved)}
    resolved = resolve(given, kind._objectives, None) | params
    resolved |= {name: _FOR_MORE_ROUNDS[name] for name in unsettled(resolved)}
    fitted: dict[str, Any] = {"params_": resolved}
    if classes is not None:
        fitted |= {"classes_": classes, "_indicator": indicator}
    estimator = with_model(estimator, ensemble, **fitted)
    if estimator._objective().n_outputs != ensemble.n_outputs:
        raise ValueError("its outputs do not match its classes or its objective")
    return estimator


def train_here(
    estimator: BaseBonsai, given: Arguments, params: Parameters, warm: bool
) -> dict[str, Any]:
    """Fit in this process and return the fitted attributes. The estimator stays as it is."""
    return estimator._train(given, params, warm)


def dataset_keywords(
    estimator: BaseBonsai, sample: Sample, n_rows: int, *, holds_out: bool
) -> dict[str, Any]:
    """Return the keywords of a Dataset that gives the same model as the sample's raw X.

    A fit learns its cuts from the rows that it trains on, with their class weights. It `holds_out`
    some for early stopping unless it has a validation set. X is not read.
    """
    params = resolve(estimator._own_parameters(), estimator._objectives, None)
    given = as_weights(sample.sample_weight, n_rows, "sample_weight")
    task = estimator._make_task(params, sample.y, n_rows, given, False)
    rows, _, _ = divide_rows(read_rows(sample, task, task.targets, ""), task, params, holds_out)
    weights = rows.weight
    if rows.origin is not None:
        weights = np.zeros(n_rows)
        weights[rows.origin] = 1 if rows.weight is None else rows.weight
    named = {name: params[name] for name in BINNING_PARAMETERS if name != "device"}
    return named | {"sample_weight": weights}


def watched_loss(estimator: BaseBonsai, sample: Sample) -> float:
    """Return what `history_` would record for these rows under a fitted estimator's model."""
    params, ensemble = estimator.params_, ensemble_of(estimator.model_)
    features = estimator._features(sample.X).source
    task = estimator._make_task(params, sample.y, features.shape[0], None, True)
    rows = read_rows(sample, task, task.targets, "").of_positive_weight().with_features(features)
    metric = make_metrics(
        params["scoring"],
        task.objective,
        task.classes,
        {"train": (sample, rows)},
        lambda own: with_model(estimator, own),
    )[""]
    scores = scores_of(ensemble, rows, 1).copy(order="C")
    if isinstance(metric, Metric):
        return metric(scores, rows, 1)
    return metric("train", scores, lambda: ensemble)
