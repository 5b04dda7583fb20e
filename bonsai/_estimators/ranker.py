"""The ranker."""

from collections.abc import Iterator
from typing import Any, ClassVar, Never, Self

import numpy as np

from bonsai._data import rules
from bonsai._data.checks import as_row_values, warn
from bonsai._data.rows import Rows
from bonsai._estimators.arguments import Arguments, Sample
from bonsai._estimators.base import BaseBonsai
from bonsai._estimators.docstrings import with_shared_docs
from bonsai._estimators.hold_out import hold_out_queries
from bonsai._estimators.other_names import refuse, refusing_others, teaching
from bonsai._estimators.parameters import Parameters
from bonsai._estimators.preparation import read_rows
from bonsai._estimators.tasks import Task
from bonsai._metrics.ranking import ListMetric
from bonsai._objectives.ranking import CUTOFF, LambdaRank
from bonsai._runtime.aliases import Floats
from bonsai._runtime.communicator import ALONE, Communicator

_NEEDS_GROUPS = (
    "{} needs groups=, a query id for each row. A search or a cross-validation passes them on "
    "only after sklearn.set_config(enable_metadata_routing=True). Give other tools "
    "scoring=lambda model, X, y: model.score(X, y, groups=groups)."
)


class RankingTask(Task):
    def __init__(self, y: Any, n_rows: int) -> None:
        self.objective = LambdaRank()
        self.targets = self.encode(y, n_rows, "y")

    def encode(self, y: Any, n_rows: int, name: str) -> Floats:
        grades = as_row_values(y, n_rows, name, max_ndim=2).reshape(n_rows, -1)
        if grades.shape[1] != 1:
            raise ValueError(f"{name} must have one grade a row, not {grades.shape[1]}.")
        self.objective.check_targets(grades, name)
        return np.require(grades.T, requirements=["C", "A"])

    def to_learn_from(self, rows: Rows) -> Rows:
        """Leave out the queries of one label, which have no pair to order."""
        assert rows.queries is not None
        differ = rows.queries.differ_in(rows.targets[0])
        if not differ.any():
            warn(
                "No query has rows with different labels, so there is nothing to learn. Check "
                "that groups gives the rows of one query the same id."
            )
        return rows if differ.all() or not differ.any() else rows.take(differ[rows.queries.numbers])

    def check_can_judge(self, validation: Rows) -> None:
        assert validation.queries is not None
        if not validation.queries.differ_in(validation.targets[0]).any():
            raise ValueError(
                "No query of groups_val has rows with different labels in y_val, so every model "
                "would rank them equally well."
            )

    def hold_out(self, rows: Rows, params: Parameters, key: int) -> tuple[Rows, Rows]:
        return hold_out_queries(rows, params["validation_fraction"], key)


def judge(name: str, scores: Floats, sample: Sample) -> float:
    """Return a ranking metric of some scores. The sample's X is not read."""
    task = RankingTask(sample.y, len(scores))
    rows = read_rows(sample, task, task.targets, "")
    is_kept = slice(None) if rows.weight is None else rows.weight > 0
    value = -ListMetric(name)(scores[np.newaxis, is_kept], rows.of_positive_weight(), 1)
    if np.isnan(value):
        raise ValueError(f"{name} is not defined here: no row has a label above 0.")
    return value


@with_shared_docs
class BonsaiRanker(BaseBonsai):
    """Gradient-boosted trees that order the rows of each query, by LambdaMART.

    Sampling and early stopping draw whole queries.

    Parameters
    ----------
    objective : "lambdarank", default="lambdarank"
        A logistic loss on pairs of rows, weighted by what swapping them would change in NDCG.
    scoring : str, callable, list or None, default=None
        What to watch in place of 1 - NDCG@10: "ndcg" or "map", either with a cutoff as in "ndcg@5",
        or a callable ``(estimator, X, y, groups)``. Of a list, the first decides early stopping.
    {parameters}

    Attributes
    ----------
    {attributes}
    """

    __module__ = "bonsai"
    _kind = "ranker"
    _objectives = rules.one_of(LambdaRank.name)
    __metadata_request__fit: ClassVar[dict[str, Any]] = {"groups": True}
    __metadata_request__score: ClassVar[dict[str, Any]] = {"groups": True}

    @teaching
    def __init__(
        self,
        *,
        objective: str = "lambdarank",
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

    @teaching
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        offset: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        groups_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
        callbacks: Any = None,
    ) -> Self:
        """Grow the trees. If this raises, or is interrupted, the estimator is as it was before.

        Parameters
        ----------
        X, offset, X_val, y_val, sample_weight_val, offset_val, callbacks
            As in `BonsaiRegressor.fit`.
        y : array-like of shape (n_rows,)
            Each row's relevance: 0 for none, and higher for better.
        sample_weight : array-like of shape (n_rows,), optional
            A query weighs as much as its heaviest row, and a lighter row counts less in its pairs.
        groups, groups_val : array-like of shape (n_rows,)
            Each row's query, as ids of any type. The rows may come in any order.

        Returns
        -------
        self
        """
        if groups is None:
            raise ValueError(_NEEDS_GROUPS.format(f"{type(self).__name__}.fit"))
        if X_val is not None and groups_val is None:
            raise ValueError("X_val was given without groups_val.")
        train = Sample(X, y, sample_weight, offset, groups)
        validation = Sample(X_val, y_val, sample_weight_val, offset_val, groups_val)
        return self._fit(Arguments(train, validation, callbacks))

    @refusing_others
    def predict(self, X: Any, *, offset: Any = None, **others: Never) -> Floats:
        """Return a score for each row. Within a query, the highest belongs first."""
        if others:
            refuse(self, "predict", others)
        return self._raw(X, offset).ravel()

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Floats]:
        """Yield what `predict` would return after each round."""
        return self._staged(X, offset, lambda _, scores: scores.ravel())

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, offset: Any = None
    ) -> float:
        """Return the mean NDCG@10 of the queries that have a relevant row.

        A row's gain is ``2 ** y - 1``, and rows with equal scores share their ranks.
        """
        if groups is None:
            raise ValueError(_NEEDS_GROUPS.format(f"{type(self).__name__}.score"))
        scores, known = self._to_judge(Sample(X, y, sample_weight, offset, groups))
        return judge(f"ndcg@{CUTOFF}", scores, known)

    def _objective(self) -> LambdaRank:
        return LambdaRank()

    def _make_task(
        self,
        params: Parameters,
        y: Any,
        n_rows: int,
        sample_weight: Floats | None,
        warm: bool,
        communicator: Communicator = ALONE,
    ) -> RankingTask:
        return RankingTask(y, n_rows)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.positive_only = True
        return tags
