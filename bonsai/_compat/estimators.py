"""The drop-in regressor and classifier."""

import inspect
from collections.abc import Iterator
from typing import Any, TypeVar

from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin

from bonsai._compat import translation
from bonsai._compat.base import BaseHistGradientBoosting
from bonsai._data import rules
from bonsai._estimators.arguments import Sample
from bonsai._estimators.classifier import BonsaiClassifier
from bonsai._estimators.docstrings import with_argument_docs
from bonsai._estimators.regressor import BonsaiRegressor
from bonsai._estimators.tasks import ClassificationTask
from bonsai._runtime.aliases import Floats

_PARAMETERS = """\
learning_rate : float, default=0.1
    A factor on every leaf.
max_iter : int, default=100
    The most rounds.
max_leaf_nodes : int or None, default=31
    The most leaves of a tree.
max_depth : int or None, default=None
    The most splits from root to leaf.
min_samples_leaf : int, default=20
    The fewest rows in a leaf.
l2_regularization : float, default=0.0
    The L2 penalty on leaf values.
max_features : float, default=1.0
    The share of the columns that each node may split on.
max_bins : int, default=255
    From 2 to 255. Missing values have one more.
categorical_features : "from_dtype", array-like or None, default="from_dtype"
    A frame's category and text columns; or names, indices or a mask. Negative numbers are
    missing, unless the column has a category type.
monotonic_cst : array-like, dict or None, default=None
    1, -1 or 0 for each column, or by column name.
interaction_cst : "pairwise", "no_interactions", list or None, default=None
    Groups of columns that may share a path. Unlisted columns form one more group.
warm_start : bool, default=False
    Continue the fitted model, up to `max_iter` rounds in all.
early_stopping : "auto" or bool, default="auto"
    "auto" is on with more than 10,000 rows, or with `X_val`.
scoring : str, callable or None, default="loss"
    What early stopping watches: the loss, a scorer or its name, or with None `score`.
validation_fraction : float, int or None, default=0.1
    The share or number of rows to hold out. None watches the training rows.
n_iter_no_change : int, default=10
    Stop when none of this many rounds beats the round before them. All rounds are kept.
tol : float, default=1e-7
    By how much a score must be beaten.
verbose : int, default=0
    Above 0 draws a progress bar on standard error.
random_state : int, RandomState or None, default=None
    Seeds the hold-out and `max_features`."""

_ATTRIBUTES = """\
do_early_stopping_ : bool
    Whether the fit watched a score to stop by.
n_iter_ : int
    The number of rounds.
n_trees_per_iteration_ : int
    One for each class if there are more than two, and otherwise 1.
n_features_in_ : int
    The number of columns of X.
train_score_, validation_score_ : array of shape (n_rounds + 1,)
    From before the first round on; higher is better. Empty without early stopping.
is_categorical_ : array of shape (n_features,) or None
    A flag for each column, or None if none is categorical.
feature_names_in_ : array of shape (n_features,)
    Only if the columns had names."""

_Class = TypeVar("_Class", bound=type[BaseHistGradientBoosting[Any]])


def _completed(cls: _Class) -> _Class:
    """Fill in the shared documentation, and note the parameters, which a subclass may not list."""
    text = inspect.cleandoc(cls.__doc__ or "")  # python -OO drops docstrings
    cls.__doc__ = text.format(parameters=_PARAMETERS, attributes=_ATTRIBUTES)
    cls._parameter_names = tuple(inspect.signature(cls).parameters)
    return with_argument_docs(cls)


@_completed
class HistGradientBoostingRegressor(RegressorMixin, BaseHistGradientBoosting[BonsaiRegressor]):
    """scikit-learn's regressor of this name, on bonsai's engine.

    Parameters
    ----------
    loss : str, default="squared_error"
        Also "absolute_error", "gamma", "poisson" or "quantile".
    quantile : float or None, default=None
        The quantile that loss="quantile" estimates.
    {parameters}

    Attributes
    ----------
    estimator_ : BonsaiRegressor
        The fitted model, with `save`, `explain` and the rest.
    {attributes}
    """

    __module__ = "bonsai.compat"
    _inner = BonsaiRegressor
    _losses = rules.one_of("squared_error", "absolute_error", "gamma", "poisson", "quantile")

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        quantile: float | None = None,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: bool | str = "auto",
        scoring: Any = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self._store(locals())


@_completed
class HistGradientBoostingClassifier(ClassifierMixin, BaseHistGradientBoosting[BonsaiClassifier]):
    """scikit-learn's classifier of this name, on bonsai's engine.

    Parameters
    ----------
    loss : "log_loss", default="log_loss"
        Logistic for two classes, and softmax for more.
    {parameters}
    class_weight : dict, "balanced" or None, default=None
        Multiplies the weights of each class's rows, but not those of `X_val`.

    Attributes
    ----------
    estimator_ : BonsaiClassifier
        The fitted model, with `save`, `explain` and the rest.
    classes_ : array of shape (n_classes,)
        The sorted labels.
    {attributes}
    """

    __module__ = "bonsai.compat"
    _inner = BonsaiClassifier
    _losses = rules.one_of("log_loss")
    class_weight: Any

    def __init__(
        self,
        loss: str = "log_loss",
        *,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: bool | str = "auto",
        scoring: Any = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: Any = None,
        class_weight: Any = None,
    ) -> None:
        self._store(locals())

    @property
    def classes_(self) -> NDArray[Any]:
        """The sorted labels."""
        return self._fitted().classes_

    def predict_proba(self, X: Any) -> Floats:
        """Return probabilities of shape (n_rows, n_classes), in the order of `classes_`."""
        return self._fitted().predict_proba(self._rows(X))

    def decision_function(self, X: Any) -> Floats:
        """Return raw scores: the log odds of the second of two classes, or a column a class."""
        return self._centred(self._fitted().decision_function(self._rows(X)))

    def staged_predict_proba(self, X: Any) -> Iterator[Floats]:
        """Yield what `predict_proba` would return after each round."""
        yield from self._fitted().staged_predict_proba(self._rows(X))

    def staged_decision_function(self, X: Any) -> Iterator[Floats]:
        """Yield what `decision_function` would return after each round."""
        yield from map(self._centred, self._fitted().staged_decision_function(self._rows(X)))

    def _centred(self, scores: Floats) -> Floats:
        """A softmax ignores a common shift. scikit-learn's makes the starting scores average 0."""
        return scores if scores.ndim == 1 else scores - self.estimator_.model_.base_scores.mean()

    def _classes_and_weights(self, sample: Sample) -> tuple[NDArray[Any], Floats | None]:
        class_weight = translation.by_label(self.class_weight, sample.y)
        params = {"class_weight": class_weight, "n_jobs": 1}
        task = ClassificationTask(params, sample.y, len(sample.y), None, None)
        return task.classes, task.weigh(task.targets, sample.sample_weight)
