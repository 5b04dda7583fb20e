"""The estimator of times to an event."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, Never

import numpy as np

from bonsai._core import exact
from bonsai._data import rules
from bonsai._data.checks import as_row_values
from bonsai._estimators.arguments import Sample
from bonsai._estimators.base import BaseBonsai
from bonsai._estimators.docstrings import with_shared_docs
from bonsai._estimators.other_names import refuse, refusing_others, teaching
from bonsai._estimators.parameters import Parameters
from bonsai._estimators.preparation import read_rows
from bonsai._estimators.survival_task import SurvivalTask
from bonsai._metrics.survival import Concordance
from bonsai._model.baseline import Baseline
from bonsai._model.ensemble import Ensemble
from bonsai._objectives.survival import Aft, Cox, log_times, survival_objective
from bonsai._runtime.aliases import Floats
from bonsai._runtime.communicator import ALONE, Communicator
from bonsai._training.loop import Training
from bonsai._training.tracking import scores_of

_LARGEST_RISK = 300.0  # as in cox.h


def concordance(params: Parameters, risks: Floats, sample: Sample) -> float:
    """Return Harrell's index of some risks. The sample's X is not read."""
    task = SurvivalTask(params, sample.y, len(risks))
    rows = read_rows(sample, task, task.targets, "")
    risks = risks if rows.weight is None else risks[rows.weight > 0]
    index = -Concordance()(risks[np.newaxis], rows.of_positive_weight(), 1)
    if np.isnan(index):
        raise ValueError("The concordance is not defined here: no row outlives another's event.")
    return index


@with_shared_docs
class BonsaiSurvival(BaseBonsai):
    """Gradient-boosted trees for the time to an event, which may be censored.

    Its `y` is scikit-survival's structured array, or two columns: whether the event was seen, and
    the time of it or of the censoring.

    Parameters
    ----------
    objective : {{"cox", "aft"}}, default="cox"
        Cox's proportional hazards, or accelerated failure time with log-logistic noise.
    aft_scale : float or "auto", default="auto"
        For "aft": the scale of the noise in the log of a time. "auto" fits it to hidden rows.
    scoring : "concordance", callable, list or None, default=None
        What to watch in place of the objective's loss. Of a list, the first decides early stopping.
    {parameters}

    Attributes
    ----------
    {attributes}
    """

    __module__ = "bonsai"
    _kind = "survival"
    _objectives = rules.one_of(Cox.name, Aft.name)
    _baseline: Any = None  # the arrays of a Cox model's `Baseline`; see `_afterwards`

    @teaching
    def __init__(
        self,
        *,
        objective: str = "cox",
        aft_scale: float | str = "auto",
        n_estimators: int | str = "auto",
        learning_rate: float | str = "auto",
        grower: str = "auto",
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
        """Return each row's risk, which is higher for an earlier event.

        Under "cox" it is the log of the hazard ratio, and under "aft" minus the log of the median
        time. `offset` is added to it, as in `fit`.
        """
        if others:
            refuse(self, "predict", others)
        return self._raw(X, offset).ravel()

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Floats]:
        """Yield what `predict` would return after each round."""
        return self._staged(X, offset, lambda _, scores: scores.ravel())

    def predict_survival(self, X: Any, times: Any, *, offset: Any = None) -> Floats:
        """Return the chance that each row's event comes after each of some times.

        A Cox model's curves are steps, and stay level after the last event of the training rows.

        Returns
        -------
        array of shape (n_rows, n_times)
        """
        return survival_curves(self, self._raw(X, offset), times)

    def predict_survival_function(
        self, X: Any, *, offset: Any = None
    ) -> list[Callable[..., Floats]]:
        """Return each row's curve as a function of times, as scikit-survival's scorers ask."""
        model = copy.copy(self)
        return [
            lambda times, own=own: survival_curves(model, own, times).reshape(np.shape(times))[()]
            for own in self._raw(X, offset)[:, np.newaxis]
        ]

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return Harrell's concordance index. A pair weighs the product of its rows' weights."""
        return concordance(self.params_, *self._to_judge(Sample(X, y, sample_weight, offset)))

    def _objective(self) -> Cox | Aft:
        return survival_objective(self.params_)

    def _make_task(
        self,
        params: Parameters,
        y: Any,
        n_rows: int,
        sample_weight: Floats | None,
        warm: bool,
        communicator: Communicator = ALONE,
    ) -> SurvivalTask:
        if warm and params["objective"] != self.params_["objective"]:
            raise ValueError(
                f"warm_start cannot go from objective={self.params_['objective']!r} to "
                f"{params['objective']!r}: their scores are on different scales."
            )
        return SurvivalTask(params, y, n_rows, communicator)

    def _afterwards(
        self, training: Callable[[], Training], ensemble: Ensemble
    ) -> dict[str, Callable[[], Any]]:
        earlier: tuple[Floats, ...] | None = self._baseline

        def baseline() -> tuple[Floats, ...] | None:
            fit = training()
            if not isinstance(fit.objective, Cox):
                return None
            if ensemble.n_rounds == fit.start.n_rounds:  # a warm start that added nothing
                return earlier
            scores = scores_of(ensemble, fit.rows, fit.settings.n_threads)
            return tuple(Baseline.of(fit.rows, scores[0]))  # a pickle then names no class

        return {"_baseline": baseline}

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        own = state.get("_baseline")
        return state | {"_baseline": own()} if callable(own) else state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def survival_curves(model: BonsaiSurvival, risks: Floats, times: Any) -> Floats:
    """Return what `predict_survival` does, given a column of risks."""
    objective, times = model._objective(), np.atleast_1d(times)
    times = as_row_values(times, len(times), "times")
    if times.min() < 0:
        raise ValueError(f"times must not be negative, but holds {times.min()}.")
    if isinstance(objective, Aft):
        noise = (log_times(np.where(times > 0, times, 1.0)) + risks) / objective.parameters[0]
        chances = exact.binary_probabilities(noise.ravel())[:, 0].reshape(noise.shape)
        return np.where(times > 0, chances, 1.0)
    if callable(model._baseline):
        model._baseline = model._baseline()
    hazards = np.clip(risks, -_LARGEST_RISK, _LARGEST_RISK)
    exact.apply_exp(hazards.reshape(-1))
    curves = hazards * -Baseline(*model._baseline).at(times)
    exact.apply_exp(curves.reshape(-1))
    return curves
