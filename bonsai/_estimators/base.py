"""What the estimators share."""

import copy
import functools
import inspect
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from bonsai._data.checks import as_offsets
from bonsai._data.dataset import is_sparse
from bonsai._data.features import Features
from bonsai._data.rules import Rule
from bonsai._data.sources import Source
from bonsai._estimators import storage
from bonsai._estimators.arguments import Arguments, Sample
from bonsai._estimators.explanation import as_explanation
from bonsai._estimators.hold_out import check_hold_out_is_unseen
from bonsai._estimators.other_names import Teaching, teaching
from bonsai._estimators.parameters import (
    RULES,
    Parameters,
    Unsaved,
    check_constraints_held,
    resolve,
    unsettled,
    with_implied,
)
from bonsai._estimators.preparation import choose_offset, prepare
from bonsai._estimators.tasks import Task
from bonsai._model.ensemble import Ensemble
from bonsai._model.model import Model, ensemble_of, inference_of
from bonsai._model.sparse_contributions import MOST_DENSE_COLUMNS, as_sparse_values
from bonsai._objectives.base import Objective
from bonsai._runtime.aliases import Floats
from bonsai._runtime.communicator import ALONE, Communicator
from bonsai._runtime.devices import on_host
from bonsai._runtime.files import write_atomically
from bonsai._training import automatic
from bonsai._training.evaluation import History, continued, empty_history
from bonsai._training.loop import Training, train
from bonsai._training.settings import Overrides

Estimator = TypeVar("Estimator", bound="BaseBonsai")


class BaseBonsai(Teaching):
    """Fitting, inspection and saving. A subclass says what y is and what predictions mean."""

    _kind: ClassVar[str]
    _objectives: ClassVar[Rule]
    _UNSAVED = Unsaved()  # pickles name this attribute
    _overrides = Overrides()

    device: str
    n_jobs: int | None
    warm_start: bool
    model_: Model
    params_: Parameters
    history_: History
    n_features_in_: int
    n_iter_: int
    _saw_all_rows: bool | None = None  # True if a fit that stopped early held no rows out

    def _store(self, arguments: dict[str, Any]) -> None:
        for name, value in arguments.items():
            if name != "self":
                setattr(self, name, value)

    def _make_task(
        self,
        params: Parameters,
        y: Any,
        n_rows: int,
        sample_weight: Floats | None,
        warm: bool,
        communicator: Communicator = ALONE,
    ) -> Task:
        raise NotImplementedError

    def _objective(self) -> Objective:
        """Return the objective that the model was fitted with."""
        raise NotImplementedError

    def _class_titles(self) -> NDArray[Any] | None:
        """Return what people call a classifier's classes or labels."""
        return None

    @teaching
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
        callbacks: Any = None,
    ) -> Self:
        """Grow the trees. If this raises, or is interrupted, the estimator is as it was before.

        Parameters
        ----------
        X : array, frame, Arrow table, sparse matrix or Dataset, of shape (n_rows, n_features)
            A pandas, polars or Arrow table may hold text, categories, dates and nulls. NaN is
            missing. Float arrays, also those on a GPU, and numeric columns are read in place.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            For a classifier, several columns are labels: zeros and ones, which may be sparse.
            For `BonsaiSurvival`, it holds each row's event and time.
        sample_weight : array-like of shape (n_rows,), optional
            Rows of weight zero are left out.
        offset : array-like of shape (n_rows,) or (n_rows, n_outputs), optional
            Where each row's raw score starts, such as a log exposure. The model then needs one
            to predict. One number serves all rows.
        X_val, y_val, sample_weight_val, offset_val : array-like, optional
            A validation set, for `history_` and early stopping.
        callbacks : callable or list of callables, optional
            Each gets an object with `round`, `losses` and `model` after every round, and returns
            True to stop.

        Returns
        -------
        self
        """
        train = Sample(X, y, sample_weight, offset)
        validation = Sample(X_val, y_val, sample_weight_val, offset_val)
        return self._fit(Arguments(train, validation, callbacks))

    def _fit(self, given: Arguments) -> Self:
        RULES["warm_start"].check("warm_start", self.warm_start)
        warm = bool(self.warm_start) and self.__sklearn_is_fitted__()
        params = resolve(self._own_parameters(), self._objectives, self.params_ if warm else None)
        if warm and given.validation.X is None:
            check_hold_out_is_unseen(params, self.params_, bool(self._saw_all_rows))
        saw_all = bool(params["early_stopping_rounds"]) and given.validation.X is not None
        self._adopt(self._train(given, params, warm) | {"_saw_all_rows": saw_all or None})
        return self

    def _train(self, given: Arguments, params: Parameters, warm: bool) -> dict[str, Any]:
        """Return the fitted attributes, and leave this estimator as it is."""

        def attributes(task: Task) -> dict[str, Any]:
            return {"params_": params} | task.attributes()

        earlier, communicator = ensemble_of(self.model_) if warm else None, given.train.communicator
        training, task = prepare(
            given,
            params,
            lambda y, n_rows, weight: self._make_task(
                params, y, n_rows, weight, warm, communicator
            ),
            lambda task, ensemble: with_model(
                self, ensemble, **attributes(task), **self._afterwards(lambda: training, ensemble)
            ),
            earlier,
            type(self).__name__,
            self._overrides,
        )
        if earlier is not None:
            check_constraints_held(training.settings, self.params_, training.start.schema)
        chosen, shift = automatic.choose(unsettled(params), training)
        params.update(chosen)
        settings = replace(training.settings, **chosen)
        ensemble, history = train(replace(training, settings=settings, shift=shift))
        if earlier is not None:
            history = continued(self.history_, earlier.n_rounds, history)
        fitted = attributes(task) | {"model_": Model(ensemble), "history_": history}
        return fitted | {
            name: make() for name, make in self._afterwards(lambda: training, ensemble).items()
        }

    def _afterwards(
        self, training: Callable[[], Training], ensemble: Ensemble
    ) -> dict[str, Callable[[], Any]]:
        """Return makers of the attributes that need the trees. A scorer's copy gets the makers."""
        return {}

    def _adopt(self, fitted: dict[str, Any]) -> None:
        """Become fitted in one step, so that an interrupt cannot leave a mixture."""
        model = fitted["model_"]
        state = {name: value for name, value in vars(self).items() if name != "feature_names_in_"}
        state |= fitted | {"n_features_in_": model.n_features, "n_iter_": model.n_rounds}
        if (names := ensemble_of(model).schema.names) is not None:
            state["feature_names_in_"] = np.array(names, object)
        # A private attribute that this fit lacks falls back to the class's None.
        lacking = [name for name, own in fitted.items() if own is None and name[0] == "_"]
        self.__dict__ = {name: own for name, own in state.items() if name not in lacking}

    def _features(self, X: Any) -> Features:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        RULES["n_jobs"].check("n_jobs", self.n_jobs)
        RULES["device"].check("device", self.device)
        return inference_of(self.model_).read(X, type(self).__name__)

    def _read(self, X: Any, offset: Any) -> tuple[Source, Floats | None]:
        (source, in_column, _), ensemble = self._features(X), ensemble_of(self.model_)
        offset = choose_offset(offset, in_column, "offset", is_needed=bool(ensemble.has_offsets))
        return source, as_offsets(offset, source.shape[0], ensemble.n_outputs, "offset")

    def _raw(self, X: Any, offset: Any) -> Floats:
        """Return fresh raw scores of shape (n_rows, n_outputs)."""
        model, n_jobs = self.__dict__.get("model_"), self.n_jobs
        if model and (n_jobs is None or (type(n_jobs) is int and n_jobs)):
            scores = inference_of(model).ready_scores(X, offset)
            if scores is not None:
                return scores
        source, offsets = self._read(X, offset)
        return inference_of(self.model_).scores(source, offsets, n_jobs, device=self.device)

    def _staged(
        self, X: Any, offset: Any, finish: Callable[[Self, Floats], Any]
    ) -> Iterator[NDArray[Any]]:
        """Check X now, then yield each round's finished scores, even if this is refitted."""
        source, offsets = self._read(X, offset)
        stages = inference_of(self.model_).stages(source, offsets, self.n_jobs)
        return map(functools.partial(finish, copy.copy(self)), stages)

    def _to_score(
        self: Any, X: Any, y: Any, sample_weight: Any, offset: Any
    ) -> tuple[NDArray[Any], NDArray[Any], Any]:
        """Return the targets, predictions and weights. A subclass's `predict` may lack `offset`."""
        predicted = self.predict(X) if offset is None else self.predict(X, offset=offset)
        targets = y.toarray() if is_sparse(y) else on_host(y, "y")
        weights = on_host(sample_weight, "sample_weight")
        return np.asarray(targets), np.asarray(predicted), weights

    def _to_judge(self: Any, given: Sample) -> tuple[Floats, Sample]:
        """Return the predictions, and the rest of a sample in this process."""
        keywords = {} if given.offset is None else {"offset": given.offset}
        return self.predict(given.X, **keywords), replace(given, X=None, offset=None)

    def apply(self, X: Any) -> NDArray[np.int32]:
        """Return the leaf that each row reaches in each of `model_.trees`.

        Returns
        -------
        array of shape (n_rows, n_trees)
        """
        source = self._features(X).source
        n_trees = len(ensemble_of(self.model_).forest)
        return inference_of(self.model_).leaves(source, self.n_jobs, 0, n_trees)

    def predict_contributions(self, X: Any, *, offset: Any = None) -> Any:
        """Return exact SHAP values on the raw scale, with the base value last.

        They add up to the raw score. An offset is part of the base value.

        Returns
        -------
        array of shape (n_rows, n_features + 1)
            With several outputs, (n_rows, n_outputs, n_features + 1). A sparse X of more than
            10,000 columns gives a SciPy CSR array instead, or a list with one for each output.
        """
        (source, offsets), inference = self._read(X, offset), inference_of(self.model_)
        if is_sparse(X) and self.n_features_in_ > MOST_DENSE_COLUMNS:
            used = inference.used_contributions(source, offsets, self.n_jobs)
            arrays = as_sparse_values(*used, self.n_features_in_)
            return arrays[0] if len(arrays) == 1 else arrays
        values = inference.contributions(source, offsets, self.n_jobs, self.device)
        return values[:, 0] if self.model_.n_outputs == 1 else values

    def predict_interactions(self, X: Any, *, offset: Any = None) -> Floats:
        """Return exact SHAP interaction values on the raw scale, with the base value last.

        A row's matrix is symmetric, with half of a pair's interaction on each side and the main
        effects on the diagonal. Along either axis it adds up to `predict_contributions`. It is
        computed on the host, and is dense also for a sparse X.

        Returns
        -------
        array of shape (n_rows, n_features + 1, n_features + 1)
            With several outputs, (n_rows, n_outputs, n_features + 1, n_features + 1).

        Raises
        ------
        MemoryError
            Before any work, if the result cannot fit in memory.
        """
        source, offsets = self._read(X, offset)
        values = inference_of(self.model_).interactions(source, offsets, self.n_jobs)
        return values[:, 0] if self.model_.n_outputs == 1 else values

    def explain(self, X: Any, *, offset: Any = None) -> Any:
        """Return `predict_contributions` as a `shap.Explanation`, which shap's plots take.

        With several outputs its values have shape (n_rows, n_features, n_outputs), as shap
        expects. The values that it shows of a Dataset are the upper edges of their bins.
        `data` has categories as codes and dates as seconds, and `display_data` has both as they
        read. Of a sparse X with more than 10,000 columns, it has only those that the trees read.
        """
        features, labels = self._features(X), self._class_titles()
        if is_sparse(X) and self.n_features_in_ > MOST_DENSE_COLUMNS:
            inference = inference_of(self.model_)
            values, columns = inference.used_contributions(*self._read(X, offset), self.n_jobs)
            values = values[:, 0] if self.model_.n_outputs == 1 else values
        else:
            values = self.predict_contributions(X, offset=offset)
            columns = np.arange(self.n_features_in_)
        return as_explanation(values, columns, features, ensemble_of(self.model_).schema, labels)

    @property
    def feature_importances_(self) -> Floats:
        """Each feature's share of the total gain; all zero if the model has no split."""
        check_is_fitted(self)
        gains = self.model_.importance("gain")
        return gains / gains.sum() if gains.any() else gains

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted estimator to a file that `bonsai.load` reads, without pickle.

        An existing file is replaced in one step, or not at all.
        """
        check_is_fitted(self)
        write_atomically(path, storage.to_bytes(self._kind, self._own_parameters(), vars(self)))

    def _own_parameters(self) -> Parameters:
        """Return bonsai's parameters; a subclass's `get_params` may list fewer, or others."""
        return {name: getattr(self, name) for name in self._default_parameters()}

    @classmethod
    def _default_parameters(cls) -> Parameters:
        """Return those of bonsai's own class, even for a subclass."""
        own = next(base for base in cls.__mro__ if "_kind" in vars(base))
        return {name: p.default for name, p in inspect.signature(own).parameters.items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        defaults = self._default_parameters()
        state = defaults | state
        if "params_" in state:
            state["params_"] = with_implied(state["params_"], defaults)
        super().__setstate__(state)

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags


def with_model(estimator: Estimator, ensemble: Ensemble, **fitted: Any) -> Estimator:
    """Return a copy of an estimator with another model, and any other fitted attributes."""
    other, history = copy.copy(estimator), None if fitted else estimator.history_
    other._adopt({"model_": Model(ensemble), "history_": history or empty_history()} | fitted)
    return other
