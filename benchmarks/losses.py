"""Each objective: the tables that suit it, its test loss, and its name in every library.

- Starting scores. CatBoost starts several objectives at zero, so targets are moved until zero is
  the right start: under a log link they are divided by their training mean; under Huber loss
  their training median is subtracted, and LightGBM is told not to start from the mean.
- Huber's delta is a quarter of the training target's standard deviation. XGBoost has only the
  pseudo-Huber loss, and scikit-learn's histogram booster has none.
- Hessians. A library whose hessian is c times the second derivative gets c times the rate, L2 and
  floor. That is exp(0.7) for Poisson in XGBoost and LightGBM; benchmarks/libraries.py has softmax.
- Leaves. Under absolute error and quantile loss each library sets them to the residuals' quantile.
  Under Huber loss bonsai renews them, LightGBM takes a gradient step and CatBoost a Newton step.
  Under Poisson and gamma loss bonsai bounds its step through its hessian.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn import metrics

from benchmarks.libraries import OURS, Library, Parameters, Settings
from benchmarks.split import Split
from benchmarks.tables import AMOUNTS, CHOICES, COUNTS, TABLES, Table

PEERS = ("xgboost", "lightgbm", "catboost", "scikit-learn")
HUBER_DELTA = 0.25
POISSON_STEP = 0.7  # XGBoost and LightGBM add this to the raw score in their Poisson hessian

Loss = Callable[[Split, Any], float]


@dataclass(frozen=True)
class Objective:
    """One loss, and how to ask for it.

    Attributes
    ----------
    tables : dict
        Those that suit it.
    loss : callable
        From a split and a fitted model to the test loss.
    arguments : dict
        The constructor arguments of each library that has it.
    rescale : callable
        From the training targets to a number to subtract from all targets and one to divide by.
    hessian_factors : dict
        The libraries whose hessian is a multiple of the second derivative.
    """

    tables: dict[str, Table]
    loss: Loss
    arguments: dict[str, Parameters]
    rescale: Callable[[np.ndarray], tuple[float, float]] | None = None
    hessian_factors: dict[str, float] = field(default_factory=dict)

    def rescaled(self, split: Split) -> Split:
        """Return the split with the targets that every library is given."""
        if self.rescale is None:
            return split
        centre, unit = self.rescale(split.y_train)
        return split._replace(
            y_train=(split.y_train - centre) / unit, y_test=(split.y_test - centre) / unit
        )

    def fit(self, library: Library, name: str, settings: Settings, split: Split) -> Any:
        """Return the model that the library called `name` fits."""
        factor = self.hessian_factors.get(name, 1)
        settings = replace(
            settings,
            learning_rate=factor * settings.learning_rate,
            lambda_l2=factor * settings.lambda_l2,
            min_child_hess=factor * settings.min_child_hess,
            # XGBoost's translation turns a regressor's row floor into a hessian floor.
            min_data_in_leaf=0 if name == "xgboost" else settings.min_data_in_leaf,
        )
        model = library.estimator(settings, split.n_classes, **self.arguments[name])
        return model.fit(split.X_train, split.y_train)


def huber_loss(y: np.ndarray, predicted: np.ndarray) -> float:
    """Return the mean Huber loss at `HUBER_DELTA`."""
    sizes = np.abs(y - predicted)
    within = np.minimum(sizes, HUBER_DELTA)
    return float(np.mean(within * (sizes - within / 2)))


def _of_predictions(metric: Callable[..., float], **options: float) -> Loss:
    return lambda split, model: float(
        metric(split.y_test, np.asarray(model.predict(split.X_test), np.float64), **options)
    )


def _named(*names: str) -> dict[str, Table]:
    return {name: TABLES[name] for name in names}


def _catboost(loss: str, method: str = "Newton", *, from_zero: bool = False) -> Parameters:
    return {
        "loss_function": loss,
        "leaf_estimation_method": method,
        "boost_from_average": not from_zero,
    }


def _quantile(level: float) -> Objective:
    arguments: dict[str, Parameters] = {
        OURS: {"objective": "quantile", "quantile": level},
        "xgboost": {"objective": "reg:quantileerror", "quantile_alpha": level},
        "lightgbm": {"objective": "quantile", "alpha": level},
        "catboost": _catboost(f"Quantile:alpha={level}", "Exact"),
        "scikit-learn": {"loss": "quantile", "quantile": level},
    }
    return Objective(_VALUES, _of_predictions(metrics.mean_pinball_loss, alpha=level), arguments)


def _by_mean(y: np.ndarray) -> tuple[float, float]:
    return 0.0, float(y.mean())


_VALUES = {name: table for name, table in TABLES.items() if table.kind != "class"}
_POSITIVE = {name: replace(table, kind="value") for name, table in _VALUES.items()}
_USUAL: dict[str, Parameters] = {name: {} for name in (OURS, *PEERS)}
_deviance = partial(_of_predictions, metrics.mean_tweedie_deviance)

OBJECTIVES = {
    "squared": Objective(_VALUES, Split.loss, _USUAL),
    "absolute": Objective(
        _VALUES,
        _of_predictions(metrics.mean_absolute_error),
        {
            OURS: {"objective": "absolute_error"},
            "xgboost": {"objective": "reg:absoluteerror"},
            "lightgbm": {"objective": "l1"},
            "catboost": _catboost("MAE", "Exact"),
            "scikit-learn": {"loss": "absolute_error"},
        },
    ),
    "huber": Objective(
        _VALUES,
        _of_predictions(huber_loss),
        {
            OURS: {"objective": "huber", "huber_delta": HUBER_DELTA},
            "lightgbm": {"objective": "huber", "alpha": HUBER_DELTA, "boost_from_average": False},
            "catboost": _catboost(f"Huber:delta={HUBER_DELTA}", from_zero=True),
        },
        lambda y: (float(np.median(y)), float(y.std())),
    ),
    "quantile-0.1": _quantile(0.1),
    "quantile-0.9": _quantile(0.9),
    "poisson": Objective(
        COUNTS,
        _deviance(power=1),
        {
            OURS: {"objective": "poisson"},
            "xgboost": {"objective": "count:poisson", "max_delta_step": POISSON_STEP},
            "lightgbm": {"objective": "poisson", "poisson_max_delta_step": POISSON_STEP},
            "catboost": _catboost("Poisson", from_zero=True),
            "scikit-learn": {"loss": "poisson"},
        },
        _by_mean,
        dict.fromkeys(("xgboost", "lightgbm"), math.exp(POISSON_STEP)),
    ),
    "gamma": Objective(
        _POSITIVE,
        _deviance(power=2),
        {
            OURS: {"objective": "gamma"},
            "xgboost": {"objective": "reg:gamma"},
            "lightgbm": {"objective": "gamma"},
            "scikit-learn": {"loss": "gamma"},
        },
        _by_mean,
    ),
    "tweedie-1.5": Objective(
        AMOUNTS,
        _deviance(power=1.5),
        {
            OURS: {"objective": "tweedie", "tweedie_power": 1.5},
            "xgboost": {"objective": "reg:tweedie", "tweedie_variance_power": 1.5},
            "lightgbm": {"objective": "tweedie", "tweedie_variance_power": 1.5},
            "catboost": _catboost("Tweedie:variance_power=1.5", from_zero=True),
        },
        _by_mean,
    ),
    "logistic": Objective(
        _named("police_stops", "lending_club", "spam", "credit", "cells"), Split.loss, _USUAL
    ),
    "softmax": Objective(_named("hpc_jobs", "british_vote") | CHOICES, Split.loss, _USUAL),
}
