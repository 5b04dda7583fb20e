"""What the two drop-in estimators share."""

import copy
import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar, Generic, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.model_selection import train_test_split
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted

from bonsai._compat import columns, translation
from bonsai._compat.scores import Watcher
from bonsai._data.checks import as_weights, check_has_target, check_length
from bonsai._data.rules import Rule
from bonsai._data.sources.raw import RawTable
from bonsai._estimators.access import Wrapper, unwrap
from bonsai._estimators.arguments import VALIDATION, Sample
from bonsai._estimators.base import Estimator, with_model
from bonsai._estimators.parameters import Parameters
from bonsai._runtime.aliases import Floats
from bonsai._training.stopping import EarlyStopping

AUTO_STOPPING_ROWS = 10_000


class BaseHistGradientBoosting(Wrapper, BaseEstimator, Generic[Estimator]):
    """Translates the parameters, holds rows out, and fits a bonsai estimator."""

    _inner: ClassVar[Any]
    _losses: ClassVar[Rule]
    _parameter_names: ClassVar[tuple[str, ...]]

    estimator_: Estimator
    train_score_: Floats
    validation_score_: Floats
    _spelt_numbers: tuple[int, ...] = ()  # the columns whose text is read as numbers

    def _store(self, arguments: dict[str, Any]) -> None:
        for name in self._parameter_names:
            setattr(self, name, arguments[name])

    def _read_y(self, y: Any, name: str, n_rows: int) -> NDArray[Any]:
        values = column_or_1d(y, warn=True)
        check_length(values, n_rows, name)
        return values

    def _classes_and_weights(self, sample: Sample) -> tuple[NDArray[Any] | None, Floats | None]:
        """Return the sorted labels, if y has any, and the rows' whole weights."""
        return None, sample.sample_weight

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Grow the trees. If this raises, or is interrupted, the estimator is as it was before.

        Parameters
        ----------
        X : array, frame, Arrow table or sparse matrix of shape (n_rows, n_features)
            The training rows.
        y : array-like of shape (n_rows,)
            Their targets or labels.
        sample_weight : array-like of shape (n_rows,), optional
            Rows of weight zero are left out.
        X_val, y_val, sample_weight_val : array-like, optional
            The rows that early stopping watches, in place of a `validation_fraction`.

        Returns
        -------
        self
        """
        given = {name: getattr(self, name) for name in self._parameter_names}
        translation.check(given, self._losses)
        check_has_target(y, type(self).__name__)
        n_rows, n_features = _shape(X, "X")
        warm = bool(given["warm_start"]) and self.__sklearn_is_fitted__()
        listed = columns.listed_columns(X, given["categorical_features"])
        spelt = self._spelt_numbers if warm else columns.find_spelt_numbers(X, listed)
        X = columns.without_negatives(columns.with_numbers(X, spelt), listed)
        X_val = columns.with_numbers(X_val, spelt)
        train = Sample(
            X, self._read_y(y, "y", n_rows), as_weights(sample_weight, n_rows, "sample_weight")
        )
        classes, weights = self._classes_and_weights(train)
        samples = {"train": replace(train, sample_weight=weights)}
        if X_val is not None or y_val is not None:
            samples["validation"] = self._read_validation(given, X_val, y_val, sample_weight_val)

        inner = copy.copy(self.estimator_) if warm else self._inner()
        seed = inner.random_state if warm else _draw_seed(given["random_state"])
        inner.set_params(
            **translation.translate(given, n_features), random_state=seed, scoring=None
        )
        stops = given["early_stopping"]
        if isinstance(stops, str):
            stops = n_rows > AUTO_STOPPING_ROWS or "validation" in samples
        if stops and X_val is None and (size := given["validation_fraction"]) is not None:
            samples = _hold_out(samples["train"], size, seed, stratify=classes is not None)

        scores = {
            "train": self.train_score_ if warm else (),
            "validation": self.validation_score_ if warm else (),
        }
        with translation.errors_in_their_names(holds_out=X_val is None):
            if stops:
                scores |= _fit_watched(inner, given, samples, classes, scores if warm else None)
            else:
                inner.fit(**samples["train"].keywords())
        self.__dict__.update(
            estimator_=inner,
            _spelt_numbers=spelt,
            do_early_stopping_=bool(stops),
            train_score_=np.array(scores["train"], np.float64),
            validation_score_=np.array(scores["validation"], np.float64),
        )
        return self

    def _read_validation(self, given: Parameters, X: Any, y: Any, weights: Any) -> Sample:
        if X is None or y is None:
            has, lacks = ("y_val", "X_val") if X is None else ("X_val", "y_val")
            raise ValueError(f"{has} was given without {lacks}.")
        if not given["early_stopping"]:
            raise ValueError(
                "X_val and y_val serve early stopping, but early_stopping is False. Set it to "
                "'auto' or True."
            )
        return Sample(X, self._read_y(y, "y_val", _shape(X, "X_val")[0]), weights)

    def _fitted(self) -> Estimator:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self.estimator_

    def _rows(self, X: Any) -> Any:
        return columns.with_numbers(X, self._spelt_numbers)

    def predict(self, X: Any) -> NDArray[Any]:
        """Return each row's predicted target or likeliest label."""
        return self._fitted().predict(self._rows(X))

    def staged_predict(self, X: Any) -> Iterator[NDArray[Any]]:
        """Yield what `predict` would return after each round."""
        yield from self._fitted().staged_predict(self._rows(X))

    @property
    def n_iter_(self) -> int:
        """The number of rounds."""
        return self._fitted().model_.n_rounds

    @property
    def n_trees_per_iteration_(self) -> int:
        """One for each class if there are more than two, and otherwise 1."""
        return self._fitted().model_.n_outputs

    @property
    def is_categorical_(self) -> NDArray[np.bool_] | None:
        """A flag for each feature, or None if none is categorical."""
        schema = unwrap(self).ensemble.schema
        flags = np.isin(np.arange(schema.n_columns), list(schema.categories))
        return flags if flags.any() else None

    @property
    def n_features_in_(self) -> int:
        """The number of columns in `fit`."""
        return self._fitted().n_features_in_

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """The names of the columns in `fit`, if they had any."""
        return self._fitted().feature_names_in_

    def __sklearn_is_fitted__(self) -> bool:
        return "estimator_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags


def _shape(X: Any, name: str) -> tuple[int, int]:
    shape: Any = getattr(X, "shape", ())
    n_rows, n_features = shape if len(shape) == 2 and all(shape) else RawTable(X, name, True).shape
    return n_rows, n_features


def _draw_seed(random_state: Any) -> int:
    """Draw as scikit-learn does, so that the two hold out the same rows."""
    return int(check_random_state(random_state).randint(2**32 - 1, dtype=np.uint64))


def _hold_out(sample: Sample, size: float, seed: int, *, stratify: bool) -> dict[str, Sample]:
    parts = train_test_split(
        np.arange(len(sample.y)),
        test_size=size,
        random_state=seed,
        stratify=sample.y if stratify else None,
    )
    return {"train": sample.take(parts[0]), "validation": sample.take(parts[1])}


def _fit_watched(
    inner: Any,
    given: Parameters,
    samples: dict[str, Sample],
    classes: NDArray[Any] | None,
    earlier: dict[str, Any] | None,
) -> dict[str, Any]:
    """Fit with early stopping, and return the scores of each sample."""
    if given["scoring"] != "loss":
        inner.scoring = given["scoring"] or ("r2" if classes is None else "accuracy")
    fitted: dict[str, Any] = {"params_": inner.get_params()} | (
        {} if classes is None else {"classes_": classes}
    )
    stopping = EarlyStopping(given["n_iter_no_change"], given["tol"])
    watcher = Watcher(samples, earlier, functools.partial(with_model, inner, **fitted), stopping)
    # Losses are recorded only when there is a validation set, so the training rows may stand in.
    watched = samples.get("validation", samples["train"]).keywords(VALIDATION)
    n_earlier = 0 if earlier is None else inner.n_iter_
    inner.fit(**samples["train"].keywords(), **watched, callbacks=watcher)
    if "validation" not in samples:  # then NaN says that these rounds had none
        losses = inner.history_["validation"]
        inner.history_["validation"] = np.where(np.arange(len(losses)) < n_earlier, losses, np.nan)
    return watcher.scores
