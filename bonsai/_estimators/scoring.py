"""From the `scoring` parameter to what a fit watches.

A name that `_metrics` knows is computed from the raw scores. Any other scorer is called as
scikit-learn calls it, with a fitted estimator of the rounds so far.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from numpy.typing import NDArray
from sklearn import metrics

from bonsai._data import rules
from bonsai._data.device_scores import Raw
from bonsai._data.rows import Rows
from bonsai._estimators.arguments import Sample
from bonsai._metrics import classification, multi_label, ranking, regression, survival
from bonsai._metrics.base import Loss, Metric
from bonsai._model.ensemble import Ensemble
from bonsai._model.model import inference_of
from bonsai._objectives.base import Objective
from bonsai._objectives.classification import LogLoss
from bonsai._objectives.custom_classes import plain_of
from bonsai._objectives.multi_label import MultiLabel
from bonsai._objectives.ranking import LambdaRank
from bonsai._objectives.regression import Regression
from bonsai._objectives.survival import Aft, Cox
from bonsai._runtime.aliases import Floats
from bonsai._training.evaluation import Scorer, Snapshot

SCORER = (
    rules.NONE
    | rules.CALLABLE
    | rules.Rule(
        lambda value: (
            isinstance(value, str)
            and (
                _is_own(value) or value in regression.METRICS or value in metrics.get_scorer_names()
            )
        ),
        "a name from sklearn.metrics.get_scorer_names(), or a metric of ranking or survival",
    )
)


def _is_own(name: str) -> bool:
    """Return whether this is a metric of a ranker or of a survival model."""
    return name == survival.NAME or bool(ranking.NAME.fullmatch(name))


def listed(scoring: Any) -> list[Any]:
    return list(scoring) if rules.is_sequence(scoring) else [scoring]


def is_compiled(scorer: Any, is_classifier: bool) -> bool:
    known = {*classification.METRICS, *multi_label.METRICS} if is_classifier else regression.METRICS
    return scorer is None or (isinstance(scorer, str) and (scorer in known or _is_own(scorer)))


def make_metrics(
    scoring: Any,
    objective: Objective,
    classes: NDArray[Any] | None,
    parts: Mapping[str, tuple[Sample, Rows]],
    make_estimator: Callable[[Ensemble], Any],
) -> dict[str, Metric | Scorer]:
    """Return the metrics of an `Evaluation`.

    `classes` are the objective's. `parts` has the rows of each part, and the arguments that they
    were taken from.
    """
    made: dict[str, Metric | Scorer] = {}
    for position, scorer in enumerate(listed(scoring)):
        with naming(scorer):
            metric = _compiled(scorer, objective, classes) or _called(scorer, parts, make_estimator)
        made.setdefault("", metric)
        if rules.is_sequence(scoring):
            name = "loss" if scorer is None else scorer if isinstance(scorer, str) else position
            made[f"_{name}"] = metric
    return made


@contextmanager
def naming(scorer: Any) -> Iterator[None]:
    """Say which named scorer a complaint is about. A callable's errors are its own."""
    try:
        yield
    except (ValueError, AttributeError, TypeError) as error:
        if not isinstance(scorer, str):
            raise
        raise ValueError(f"scoring={scorer!r} cannot score this fit: {error}") from error


class _Named(Metric):
    def __init__(self, metric: Metric, name: str) -> None:
        self._metric, self._name, self.is_costly = metric, name, metric.is_costly

    def __call__(self, raw: Raw, rows: Rows, n_threads: int) -> float:
        with naming(self._name):
            return self._metric(raw, rows, n_threads)


def _compiled(scorer: Any, objective: Objective, classes: NDArray[Any] | None) -> Metric | None:
    if scorer is None:
        return Loss(objective)
    if isinstance(objective, LambdaRank | Cox | Aft):
        return _of_own_kind(scorer, objective) if isinstance(scorer, str) else None
    if isinstance(scorer, str) and _is_own(scorer):
        raise ValueError(
            f"it is for {'BonsaiSurvival' if scorer == survival.NAME else 'BonsaiRanker'}"
        )
    objective = plain_of(objective)
    if isinstance(objective, MultiLabel) and is_compiled(scorer, True):
        return _Named(multi_label.make_metric(scorer), scorer)
    if isinstance(objective, MultiLabel) or not is_compiled(scorer, classes is not None):
        return None
    if isinstance(objective, Regression):
        return _Named(regression.METRICS[scorer](objective), scorer)
    assert isinstance(objective, LogLoss)
    assert classes is not None
    if scorer not in classification.METRICS:
        raise ValueError("it averages over a row's labels, and y has one class a row")
    return _Named(classification.METRICS[scorer](objective, classes.tolist()), scorer)


def _of_own_kind(name: str, objective: Objective) -> Metric:
    """scikit-learn's scorers know neither queries nor censoring."""
    if not isinstance(objective, LambdaRank):
        if name != survival.NAME:
            raise ValueError(f"a survival model takes {survival.NAME!r} or a callable")
        return survival.Concordance()
    if not ranking.NAME.fullmatch(name):
        raise ValueError(
            "a ranker takes 'ndcg', 'map', either with a cutoff as in 'ndcg@10', or a callable"
        )
    return ranking.ListMetric(name)


def _called(
    scorer: Any,
    parts: Mapping[str, tuple[Sample, Rows]],
    make_estimator: Callable[[Ensemble], Any],
) -> Scorer:
    samples = {part: given.for_scorer(rows.origin) for part, (given, rows) in parts.items()}
    function = metrics.get_scorer(scorer)

    def call(part: str, scores: Floats, snapshot: Snapshot) -> float:
        estimator, sample = make_estimator(snapshot()), samples[part]
        weights = parts[part][1].sample_weight
        keywords: dict[str, Any] = {} if weights is None else {"sample_weight": weights}
        if (queries := parts[part][1].queries) is not None:
            keywords["groups"] = queries.numbers
        own = function
        if isinstance(scorer, str) and scorer == "top_k_accuracy":  # the rows may lack a class
            own = metrics.make_scorer(
                metrics.top_k_accuracy_score,
                response_method="predict_proba",
                labels=estimator.classes_,
            )
        # Without its absent classes, a fit has scores of other outputs than its model's.
        X = sample.X if len(scores) == estimator.model_.n_outputs else None
        with naming(scorer), inference_of(estimator.model_).given(X, scores.T):
            return -float(own(estimator, sample.X, sample.y, **keywords))

    return call
