"""The estimators that take Dask collections."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Never

import dask
import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from bonsai._dask.channel import Traffic
from bonsai._dask.collections import as_delayed, has_rows, in_step, is_collection
from bonsai._dask.driver import fit_on_cluster
from bonsai._dask.lazy import by_partition
from bonsai._dask.partitions import join
from bonsai._data.dataset import is_sparse
from bonsai._data.features import Features
from bonsai._estimators.arguments import Arguments, Sample
from bonsai._estimators.base import BaseBonsai
from bonsai._estimators.classifier import BonsaiClassifier
from bonsai._estimators.docstrings import with_argument_docs
from bonsai._estimators.other_names import refuse, refusing_others
from bonsai._estimators.parameters import Parameters
from bonsai._estimators.preparation import check_presence
from bonsai._estimators.ranker import BonsaiRanker
from bonsai._estimators.regressor import BonsaiRegressor
from bonsai._estimators.scoring import is_compiled, listed
from bonsai._estimators.survival import BonsaiSurvival, survival_curves
from bonsai._runtime.aliases import Floats
from bonsai._runtime.devices import on_host


class _OnCluster(BaseBonsai):
    """Hands the fit to the workers, and makes predictions from Dask collections lazy."""

    _ordinary: ClassVar[type[BaseBonsai]]
    _traffic: Sequence[Traffic] = ()  # of each worker in the last fit, for the benchmark

    def _train(self, given: Arguments, params: Parameters, warm: bool) -> dict[str, Any]:
        owner = type(self).__name__
        _refuse_inexact(params, owner, is_classifier(self))
        check_presence(given, params, owner)
        fitted, traffic = fit_on_cluster(self.to_local(), given, params, warm)
        return fitted | {"_traffic": traffic}

    def to_local(self) -> Any:
        """Return the ordinary estimator with these parameters and this model.

        It needs no Dask to predict or to be unpickled.
        """
        local = self._ordinary.__new__(self._ordinary)
        local.__dict__ = {name: value for name, value in vars(self).items() if name != "_traffic"}
        return local

    def __getstate__(self) -> dict[str, Any]:
        """Name no private class, so that later releases can read the pickle."""
        return {name: value for name, value in super().__getstate__().items() if name != "_traffic"}

    def _lazily(self, method: str, X: Any, offset: Any = None) -> Any:
        if not is_collection(X):
            keywords = {} if offset is None else {"offset": offset}
            return getattr(self._ordinary, method)(self, X, **keywords)
        check_is_fitted(self)
        return by_partition(self.to_local(), method, X, offset)

    @refusing_others
    def predict(self, X: Any, *, offset: Any = None, **others: Never) -> Any:
        """Predict as the ordinary estimator does. A Dask collection gives a lazy Dask array."""
        if others:
            refuse(self, "predict", others)
        return self._lazily("predict", X, offset)

    def predict_contributions(self, X: Any, *, offset: Any = None) -> Any:
        """Return SHAP values, with the base value last; lazily for a Dask collection."""
        return self._lazily("predict_contributions", X, offset)

    def predict_interactions(self, X: Any, *, offset: Any = None) -> Any:
        """Return SHAP interaction values; lazily for a Dask collection."""
        return self._lazily("predict_interactions", X, offset)

    def apply(self, X: Any) -> Any:
        """Return the leaf that each row reaches in each tree; lazily for a Dask collection."""
        return self._lazily("apply", X)

    def _to_score(
        self, X: Any, y: Any, sample_weight: Any, offset: Any
    ) -> tuple[NDArray[Any], NDArray[Any], Any]:
        if not any(map(is_collection, (X, y, sample_weight, offset))):
            return super()._to_score(X, y, sample_weight, offset)
        predicted, known = self._to_judge(Sample(X, y, sample_weight, offset))
        targets = known.y.toarray() if is_sparse(known.y) else on_host(known.y, "y")
        return np.asarray(targets), predicted, on_host(known.sample_weight, "sample_weight")

    def _to_judge(self, given: Sample) -> tuple[Floats, Sample]:
        """Compute all in one graph, or a shuffle could give each argument another order."""
        named = given.keywords()
        collections = {name: values for name, values in named.items() if is_collection(values)}
        if not collections:
            return super()._to_judge(given)
        others = [name for name in named if name not in collections and has_rows(named[name])]
        named |= in_step(collections, others)
        lazy = {  # the client may have no GPU
            name: [dask.delayed(on_host)(block, name) for block in as_delayed(named[name])]
            for name in collections
        }
        if "X" not in lazy:
            named |= {name: join(own) for name, own in dask.compute(lazy)[0].items()}
            return super()._to_judge(Sample.of(named))
        predicted, known = super()._to_judge(Sample.of(named))
        predicted, blocks = dask.compute(
            predicted, {name: own for name, own in lazy.items() if name not in ("X", "offset")}
        )
        return predicted, replace(known, **{name: join(own) for name, own in blocks.items()})

    def _features(self, X: Any) -> Features:
        if is_collection(X):
            raise TypeError(
                "explain and the staged methods do not take Dask collections, whose rows they "
                "would bring to the client. Pass computed rows, such as X.partitions[0].compute()."
            )
        return super()._features(X)


def _refuse_inexact(params: Parameters, owner: str, classifies: bool) -> None:
    if callable(params["objective"]):
        refused = "a callable objective, which would see only one worker's rows. Name a built-in"
    elif params["objective"] == "cox":
        refused = "objective='cox', whose risk sets span all workers' rows. Use objective='aft'"
    elif called := [own for own in listed(params["scoring"]) if not is_compiled(own, classifies)]:
        refused = (
            f"scoring={called[0]!r}, which needs all rows in one place. Name a compiled metric"
        )
    else:
        return
    raise ValueError(f"{owner} does not take {refused}.")


@with_argument_docs
class DaskBonsaiRegressor(_OnCluster, BonsaiRegressor):
    """A `BonsaiRegressor` that fits on the current `distributed.Client`'s workers.

    It has the same parameters, and gives the same model as a local fit on the same rows in the same
    order. The arguments of `fit` are Dask arrays, DataFrames or Series. `n_jobs` is the threads of
    each worker, by default as many as it has. With ``device="cuda"`` each worker trains on a GPU.
    Callbacks run on the client. A callable objective and a scorer that is not among the compiled
    metrics are refused.
    """

    __module__ = "bonsai.dask"
    _ordinary = BonsaiRegressor


@with_argument_docs
class DaskBonsaiClassifier(_OnCluster, BonsaiClassifier):
    """A `BonsaiClassifier` that fits on the current `distributed.Client`'s workers.

    See `DaskBonsaiRegressor`.
    """

    __module__ = "bonsai.dask"
    _ordinary = BonsaiClassifier

    @refusing_others
    def predict_proba(self, X: Any, *, offset: Any = None, **others: Never) -> Any:
        """Return each class's probability; lazily for a Dask collection."""
        if others:
            refuse(self, "predict_proba", others)
        return self._lazily("predict_proba", X, offset)

    def decision_function(self, X: Any, *, offset: Any = None) -> Any:
        """Return raw scores; lazily for a Dask collection."""
        return self._lazily("decision_function", X, offset)


@with_argument_docs
class DaskBonsaiRanker(_OnCluster, BonsaiRanker):
    """A `BonsaiRanker` that fits on the current `distributed.Client`'s workers.

    See `DaskBonsaiRegressor`. `groups` is a Dask collection too. A query is ranked whole wherever
    its rows lie; if they lie on several workers, their scores travel in every round.
    """

    __module__ = "bonsai.dask"
    _ordinary = BonsaiRanker


@with_argument_docs
class DaskBonsaiSurvival(_OnCluster, BonsaiSurvival):
    """A `BonsaiSurvival` that fits on the current `distributed.Client`'s workers.

    See `DaskBonsaiRegressor`. It needs ``objective="aft"``.
    """

    __module__ = "bonsai.dask"
    _ordinary = BonsaiSurvival

    def predict_survival(self, X: Any, times: Any, *, offset: Any = None) -> Any:
        """Return the chances of outliving some times; lazily for a Dask collection."""
        if not is_collection(X):
            return super().predict_survival(X, times, offset=offset)
        risks = self.predict(X, offset=offset)[:, np.newaxis]
        own = functools.partial(survival_curves, self.to_local(), times=np.array(times))
        meta = own(np.zeros((1, 1)))
        return risks.map_blocks(own, chunks=(risks.chunks[0], meta.shape[1]), meta=meta[:0])
