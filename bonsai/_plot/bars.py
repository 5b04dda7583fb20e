"""The importance of each feature."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bonsai._data import rules
from bonsai._estimators.access import unwrap
from bonsai._model.model import ensemble_of
from bonsai._plot.canvas import new_axes, require_matplotlib, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TOTALS = {"gain": "the total gain", "split": "all splits", "cover": "the weight through splits"}


def importance(
    estimator: Any, *, kind: str = "gain", max_features: int | None = 20, ax: "Axes | None" = None
) -> "Axes":
    """Draw each feature's share of the importance as a bar, the largest on top.

    Parameters
    ----------
    estimator : fitted estimator
        Any of bonsai's, the CV and drop-in estimators included.
    kind : {"gain", "split", "cover"}, default="gain"
        As in `Model.importance`.
    max_features : int or None, default=20
        The most bars. None is all.
    ax : matplotlib axes, optional
        By default, those of a new figure.

    Returns
    -------
    matplotlib axes
    """
    require_matplotlib()
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    (rules.integer(1) | rules.NONE).check("max_features", max_features)
    model = unwrap(estimator).estimator.model_
    amounts, names = model.importance(kind), ensemble_of(model).schema.titles()
    shares = amounts / (amounts.sum() or 1)
    shown = np.argsort(-shares, kind="stable")[:max_features]

    if ax is None:
        ax = new_axes(7, 1.1 + 0.26 * len(shown))
    rows = np.arange(len(shown))
    bars = ax.barh(rows, shares[shown], height=0.7)
    ax.bar_label(bars, [f"{share:.1%}" for share in shares[shown]], padding=3, fontsize="small")
    ax.set_yticks(rows, [shortened(names[feature], 40) for feature in shown], parse_math=False)
    ax.set(xlim=(0, 1.15 * shares.max() or 1), ylim=(len(shown) - 0.4, -0.6))
    ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5]))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xlabel(f"Share of {_TOTALS[kind]}")
    part = f": top {len(shown)} of {len(names)}" if len(shown) < len(names) else ""
    ax.set_title(f"Feature importance{part}")
    ax.spines[["top", "right"]].set_visible(False)
    return ax
