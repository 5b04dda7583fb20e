"""The classifier."""

from collections.abc import Iterator
from typing import Any, Never

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from bonsai._data import rules
from bonsai._estimators.base import BaseBonsai
from bonsai._estimators.docstrings import with_shared_docs
from bonsai._estimators.multi_label import Indicator, MultiLabelTask, is_label_matrix
from bonsai._estimators.other_names import refuse, refusing_others, teaching
from bonsai._estimators.parameters import Parameters
from bonsai._estimators.tasks import ClassificationTask, Task, factorize
from bonsai._objectives.base import Objective
from bonsai._objectives.classification import LogLoss, log_loss
from bonsai._objectives.multi_label import MultiLabel
from bonsai._runtime.aliases import Floats
from bonsai._runtime.communicator import ALONE, Communicator


@with_shared_docs
class BonsaiClassifier(ClassifierMixin, BaseBonsai):
    """Gradient-boosted trees for classification.

    Parameters
    ----------
    objective : "log_loss" or callable, default="log_loss"
        Logistic for two classes, and for each of several labels; softmax, with a raw score for each
        class, for more. A callable maps ``(y, raw)`` to an unweighted ``(gradient, hessian)``,
        where y holds positions in `classes_`, or the label matrix. The scores stay log odds.
    class_weight : dict, "balanced" or None, default=None
        Multiplies the weights of each class's rows, in the validation set too. With several
        labels, it weighs each one's ones against its zeros, and its keys are columns of y.
    {parameters}

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The sorted labels, in their own type. After a multi-label fit, the positions of y's columns.
    {attributes}
    """

    __module__ = "bonsai"
    _kind = "classifier"
    _objectives = rules.one_of(LogLoss.name) | rules.CALLABLE
    _indicator: Indicator | None = None  # of a multi-label fit
    classes_: NDArray[Any]

    @teaching
    def __init__(
        self,
        *,
        objective: Any = "log_loss",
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
        class_weight: Any = None,
        warm_start: bool = False,
        device: str = "cpu",
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: int = 0,
    ) -> None:
        self._store(locals())

    @refusing_others
    def predict(self, X: Any, *, offset: Any = None, **others: Never) -> NDArray[Any]:
        """Return each row's likeliest class; `offset` is added to the raw scores, as in `fit`.

        After a multi-label fit, return a matrix of y's type, with 1 where a label is likely.
        """
        if others:
            refuse(self, "predict", others)
        return self._labels(self._raw(X, offset))

    @refusing_others
    def predict_proba(self, X: Any, *, offset: Any = None, **others: Never) -> Floats:
        """Return probabilities, with a column for each of `classes_` or of several labels."""
        if others:
            refuse(self, "predict_proba", others)
        return self._probabilities(self._raw(X, offset))

    def decision_function(self, X: Any, *, offset: Any = None) -> Floats:
        """Return raw scores: the log odds of the second of two classes, or a column a class."""
        return _squeezed(self._raw(X, offset))

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[NDArray[Any]]:
        """Yield what `predict` would return after each round."""
        return self._staged(X, offset, type(self)._labels)

    def staged_predict_proba(self, X: Any, *, offset: Any = None) -> Iterator[Floats]:
        """Yield what `predict_proba` would return after each round."""
        return self._staged(X, offset, type(self)._probabilities)

    def staged_decision_function(self, X: Any, *, offset: Any = None) -> Iterator[Floats]:
        """Yield what `decision_function` would return after each round."""
        return self._staged(X, offset, lambda _, scores: _squeezed(scores))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return the share of rows whose class is predicted, or all of whose labels are."""
        y, predicted, sample_weight = self._to_score(X, y, sample_weight, offset)
        # scikit-learn's metrics refuse objects other than text, and numpy's StringDType.
        if self._indicator:
            y = y.astype(np.float64) if y.dtype == object else y
        elif y.dtype.kind in "OT" or predicted.dtype.kind in "OT":
            _, codes = factorize(np.concatenate([predicted, y.ravel()], dtype=object), "y")
            predicted, y = np.split(codes, [len(predicted)])
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))

    def _probabilities(self, scores: Floats) -> Floats:
        return self._objective().link.inverse(scores)

    def _labels(self, scores: Floats) -> NDArray[Any]:
        if self._indicator:
            return (scores > 0).astype(self._indicator["dtype"])
        if len(self.classes_) == 2:
            if len(scores) == 1:  # spares microseconds
                return self.classes_[1:].copy() if scores.item() > 0 else self.classes_[:1].copy()
            return self.classes_[(scores.ravel() > 0.0).astype(np.intp)]
        return self.classes_[scores.argmax(axis=1)]

    def _objective(self) -> Objective:
        """A callable and class weights play no part once the model is fitted."""
        n_classes = len(self.classes_)
        return MultiLabel([1.0] * n_classes) if self._indicator else log_loss(n_classes)

    def _class_titles(self) -> NDArray[Any]:
        names = self._indicator["names"] if self._indicator else None
        return self.classes_ if names is None else np.array(names, object)

    def _make_task(
        self,
        params: Parameters,
        y: Any,
        n_rows: int,
        sample_weight: Floats | None,
        warm: bool,
        communicator: Communicator = ALONE,
    ) -> Task:
        if warm and is_label_matrix(y) != bool(self._indicator):
            had = "several labels" if self._indicator else "one class"
            raise ValueError(f"warm_start cannot change the kind of y: the model has {had} a row.")
        if is_label_matrix(y):
            indicator = self._indicator if warm else None
            return MultiLabelTask(params, y, n_rows, sample_weight, indicator, communicator)
        known = self.classes_ if warm else None
        return ClassificationTask(params, y, n_rows, sample_weight, known, communicator)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _squeezed(scores: Floats) -> Floats:
    return scores[:, 0] if scores.shape[1] == 1 else scores
