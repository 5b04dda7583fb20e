"""What both readers check of the object that they are given."""

from typing import Any

from bonsai._estimators.classifier import BonsaiClassifier
from bonsai._estimators.loading import Loaded

_PICKLE = b"\x80"


def not_a_model(model: Any, library: str) -> TypeError:
    return TypeError(
        f"model must be a path, or {library}'s Booster or fitted estimator, not a "
        f"{type(model).__name__}. From a search, take best_estimator_; from a pipeline, the last "
        "step."
    )


def check_is_no_pickle(data: bytes) -> None:
    if data.startswith(_PICKLE):
        raise ValueError(
            "it is a pickle, which can run code. If you trust it, load it with pickle or joblib "
            "and pass the result"
        )


def check_role(kind: type[Loaded], role: str | None, objective: str) -> None:
    """Refuse a regressor with a classifier's objective, or the reverse: `predict` would change."""
    if role == "regressor" and kind is BonsaiClassifier:
        raise ValueError(
            f"it is a regressor with the objective {objective!r}, whose link only bonsai's "
            "classifier has. Pass its booster, and call predict_proba in place of predict"
        )
    if role == "classifier" and kind is not BonsaiClassifier:
        raise ValueError(
            f"it is a classifier whose objective {objective!r} gives no probabilities. Pass its "
            "booster, for an estimator that predicts its scores"
        )
