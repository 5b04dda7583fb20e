"""The losses by round."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bonsai._estimators.access import Fitted, unwrap
from bonsai._estimators.cross_validation import BaseBonsaiCV
from bonsai._estimators.scoring import listed
from bonsai._plot.canvas import new_axes, require_matplotlib
from bonsai._training.evaluation import PARTS

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def history(estimator: Any, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the training and validation loss by round, and mark the round that was kept.

    Parameters
    ----------
    estimator : fitted estimator
        It must have been fitted with a validation set or early stopping.
    ax : matplotlib axes, optional
        By default, those of a new figure.

    Returns
    -------
    matplotlib axes
    """
    require_matplotlib()
    from matplotlib.ticker import MaxNLocator

    fitted = unwrap(estimator)
    recorded = {part: fitted.estimator.history_[part] for part in PARTS}
    n_run, n_kept = len(recorded["train"]), fitted.ensemble.n_rounds
    if not n_run:
        raise ValueError(
            "This estimator recorded no losses. Fit it with X_val and y_val, or early stopping."
        )

    if ax is None:
        ax = new_axes(6.4, 4)
    for part, losses in recorded.items():
        if not np.isnan(losses).all():
            marker = "o" if np.isfinite(losses).sum() == 1 else None
            ax.plot(np.arange(1, n_run + 1), losses, label=part, marker=marker)
    if n_kept < n_run:
        ax.axvline(n_kept, color="0.4", linestyle=":", label=f"kept: round {n_kept}")
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5], integer=True, min_n_ticks=1))
    rounds = (
        "Round, counting those of every fold" if isinstance(estimator, BaseBonsaiCV) else "Round"
    )
    ax.set(xlabel=rounds, ylabel=_measure(fitted))
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend()
    return ax


def _measure(fitted: Fitted) -> str:
    scoring = listed(fitted.estimator.params_["scoring"])[0]
    if scoring is None:
        return fitted.objective.title
    if not isinstance(scoring, str):
        return "Score, negated"
    return scoring.removeprefix("neg_") if scoring.startswith("neg_") else f"{scoring}, negated"
