"""Check that each objective learns as well as in the best library that has it.

A figure is bonsai's test loss over a peer's, as a geometric mean over the splits of the real tables
that suit the objective. One function scores every library, by the objective's own loss (the root
of the mean for squared error). The best peer is the one with the lowest mean. The exit status is 1
if bonsai is more than 1% above it, or if a library fails to run.

How the libraries are matched:

- Trees. All grow 100 leafwise rounds of 31 leaves at rate 0.1, with L2 1 and 255 bins, on all rows
  and columns, with categories as codes. There is next to no floor on a leaf's rows or hessian,
  since no floor means the same in all five. Tables are sampled down to 12,000 rows.
- Starting scores. CatBoost starts several objectives at zero, so targets are moved until zero is
  the right start: under a log link they are divided by their training mean; under Huber loss
  their training median is subtracted, and LightGBM is told not to start from the mean.
- Huber's delta is a quarter of the training target's standard deviation. XGBoost has only the
  pseudo-Huber loss, and scikit-learn's histogram booster has none.
- Hessians. A library whose hessian is c times the second derivative gets c times the rate, L2 and
  floor. That is exp(0.7) for Poisson in XGBoost and LightGBM; benchmarks/libraries.py has softmax.
- Leaves. Under absolute error and quantile loss each library sets them to the residuals' quantile.

What cannot be matched: under Huber loss bonsai renews its leaves, where LightGBM takes a gradient
step and CatBoost a Newton step; under a log link bonsai bounds its step through its hessian;
CatBoost divides split scores by row counts, not hessians, and its softmax starts from equal shares
and grows one tree for all classes. Both make it fit more slowly, which pays on the noisy tables
that 100 such rounds overfit. --best-round takes that out: it scores every model at whichever fifth
round has the lowest test loss.
"""

import argparse
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import islice
from statistics import geometric_mean
from types import SimpleNamespace
from typing import Any

import numpy as np
from sklearn import metrics
from threadpoolctl import threadpool_limits

from benchmarks import machine, markdown
from benchmarks.arguments import choose, positive
from benchmarks.isolation import Failure, run_isolated
from benchmarks.libraries import OURS, Library, Parameters, Settings
from benchmarks.parity import LIMIT
from benchmarks.split import Split
from benchmarks.tables import AMOUNTS, CHOICES, COUNTS, TABLES, Table, coded_split

PEERS = ("xgboost", "lightgbm", "catboost", "scikit-learn")
MATCHED = Settings("leafwise", None, 31, min_data_in_leaf=1, min_child_hess=1e-3)
ROW_LIMIT = 12_000
HUBER_DELTA = 0.25
POISSON_STEP = 0.7  # XGBoost and LightGBM add this to the raw score in their Poisson hessian
STRIDE = 5  # between the rounds that --best-round tries

# How the libraries without staged predictions are asked for those of their first rounds.
_FIRST_ROUNDS: dict[str, Callable[[int], Parameters]] = {
    "xgboost": lambda n: {"iteration_range": (0, n)},
    "lightgbm": lambda n: {"num_iteration": n},
    "catboost": lambda n: {"ntree_end": n},
}

Loss = Callable[[Split, Any], float]
Losses = dict[str, float]  # by table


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


def stages(name: str, model: Any, split: Split, n_rounds: int) -> Iterator[Any]:
    """Yield stand-ins for the model cut short at every `STRIDE` rounds, on the test rows."""
    method = "predict_proba" if split.n_classes else "predict"
    predictions: Iterator[Any]
    if name in _FIRST_ROUNDS:
        options = map(_FIRST_ROUNDS[name], range(STRIDE, n_rounds + 1, STRIDE))
        predictions = (getattr(model, method)(split.X_test, **each) for each in options)
    else:
        staged = getattr(model, f"staged_{method}")(split.X_test)
        predictions = islice(staged, STRIDE - 1, None, STRIDE)
    for predicted in predictions:
        yield SimpleNamespace(**{method: lambda _, predicted=predicted: predicted})


def losses(
    library: Library,
    name: str,
    settings: Settings,
    splits: dict[str, dict[str, list[Split]]],
    best_round: bool,
) -> tuple[str, dict[str, Losses]]:
    """Return the library's version, and its losses under each of the objectives that it has."""

    def loss(objective: Objective, split: Split) -> float:
        model = objective.fit(library, name, settings, split)
        models = stages(name, model, split, settings.n_estimators) if best_round else [model]
        return min(objective.loss(split, each) for each in models)

    found = {}
    with threadpool_limits(settings.n_jobs):
        for title, by_table in splits.items():
            objective = OBJECTIVES[title]
            if name in objective.arguments:
                found[title] = {
                    table: geometric_mean(loss(objective, split) for split in each)
                    for table, each in by_table.items()
                }
                print(f"  {name}: {title}", file=sys.stderr)
    return machine.version(library), found


def ratios_to_peers(by_library: dict[str, Losses]) -> dict[str, float]:
    """Return bonsai's mean loss over each peer's; the largest ratio is that to the best peer."""
    means = {name: geometric_mean(each.values()) for name, each in by_library.items()}
    return {name: means[OURS] / mean for name, mean in means.items() if name != OURS}


def main() -> int:
    """Run the command and return its exit status."""
    options = _parse_arguments()
    splits = {
        title: {
            name: list(map(objective.rescaled, _splits(table, options.seeds)))
            for name, table in objective.tables.items()
        }
        for title, objective in options.objectives.items()
    }
    settings = replace(MATCHED, n_jobs=options.threads)
    versions, found, problems = {}, {}, []
    for name in (OURS, *options.peers):
        outcome = run_isolated(name, losses, name, settings, splits, options.best_round)
        if isinstance(outcome, Failure):
            problems.append(f"{name} {outcome.reason}")
        else:
            versions[name], found[name] = outcome

    summary, details = [], []
    for title in splits if OURS in found else ():
        by_library = {name: each[title] for name, each in found.items() if title in each}
        if ratios := ratios_to_peers(by_library):
            best = max(ratios, key=ratios.__getitem__)
            cells = [f"{ratios[peer]:.4f}" if peer in ratios else "" for peer in options.peers]
            summary.append([title, str(len(splits[title])), *cells, f"{ratios[best]:.4f} {best}"])
            if not ratios[best] <= LIMIT:
                problems.append(f"{title}: the ratio to {best} is over {LIMIT}")
        for table in splits[title]:
            cells = [
                f"{each[title][table]:.5g}" if title in each else "" for each in found.values()
            ]
            details.append([title, table, *cells])

    when = "the best" if options.best_round else "the last"
    print(f"# Test loss at {when} round, bonsai / peer (splits a table: {options.seeds})\n")
    print(", ".join(f"{name} {version}" for name, version in versions.items()), end="\n\n")
    print(markdown.table(["Objective", "Tables", *options.peers, "Best peer"], summary))
    if options.by_table:
        print(f"\n## Test loss\n\n{markdown.table(['Objective', 'Table', *found], details)}")
    for problem in problems:
        print(problem, file=sys.stderr)
    return bool(problems)


@cache
def _splits(table: Table, n_seeds: int) -> list[Split]:
    features, y = replace(table, row_limit=ROW_LIMIT).load()
    return [coded_split(features, y, seed) for seed in range(n_seeds)]


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.objectives",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("objectives", nargs="*", help=f"default: all of {', '.join(OBJECTIVES)}")
    add("--peers", nargs="+", choices=PEERS, default=PEERS)
    add("--seeds", type=positive(int), default=3, help="splits a table; default: 3")
    add("--threads", type=positive(int), default=2, help="default: 2")
    add("--best-round", action="store_true", help="score the best round, not the last")
    add("--by-table", action="store_true", help="also print every library's loss on every table")
    options = parser.parse_args()
    options.objectives = choose(parser, options.objectives, OBJECTIVES)
    return options


if __name__ == "__main__":
    sys.exit(main())
