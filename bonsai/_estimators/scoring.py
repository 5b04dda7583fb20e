"""Watching a scikit-learn scorer in place of the objective's loss."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray
from sklearn import metrics

from bonsai._data.checks import Floats
from bonsai._estimators.preparation import Prepared
from bonsai._model.model import Model
from bonsai._training.loop import Measure

Snapshot = Callable[[Model], Any]  # makes a fitted estimator of a model

# Scorers of probabilities that must be told the classes, as the rows they meet may lack one.
_TAKE_LABELS = {
    "neg_log_loss": (metrics.log_loss, False),
    "top_k_accuracy": (metrics.top_k_accuracy_score, True),
}


def scorer_as_measure(scoring: Any, prepared: Prepared, snapshot: Snapshot) -> Measure:
    """Return the negated score. A named scorer that cannot serve this fit is refused here."""
    scorer = _scorer(scoring, prepared.task.classes)
    calls = {name: part.for_scorer() for name, part in prepared.parts.items()}

    def measure(part: str, scores: Floats, make_model: Callable[[], Model]) -> float:
        (X, y, keywords), model = calls[part], make_model()
        estimator = snapshot(model)
        if scores.shape[1] == model.n_outputs:
            estimator._known_scores = (X, scores)
        try:
            return -float(scorer(estimator, X, y, **keywords))
        except (ValueError, AttributeError, TypeError) as error:
            if not isinstance(scoring, str):
                raise
            raise ValueError(f"scoring={scoring!r} cannot score this fit: {error}") from error
        finally:
            estimator._known_scores = None  # the next round overwrites them

    job = prepared.job
    # A callable objective's scores start at 0, where some metrics are not yet defined.
    if isinstance(scoring, str) and job.objective.function is None and job.validation is not None:
        start = job.validation.scores_of(job.start, 1)
        measure("validation", start, lambda: job.publish(job.start))
    return measure


def _scorer(scoring: Any, classes: NDArray[Any] | None) -> Callable[..., Any]:
    if classes is None or not isinstance(scoring, str) or scoring not in _TAKE_LABELS:
        return metrics.get_scorer(scoring)
    metric, rises = _TAKE_LABELS[scoring]
    return metrics.make_scorer(
        metric, response_method="predict_proba", greater_is_better=rises, labels=classes
    )
