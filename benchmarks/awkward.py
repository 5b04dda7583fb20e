"""Check the defaults on awkward tables, beside a constant and the peers' defaults.

Each table of benchmarks/awkward_tables.py is drawn several times, and the test losses are averaged.
One of under 100 rows is drawn four times as often, since a single draw can double its loss.
The loss is RMSE, log loss, or that of the objective. Under Huber and absolute loss it is the median
absolute error, since the test rows have outliers too. The exit status is 1 if, on any table:

- bonsai's loss is over a constant's by more than twice the standard error of that difference, and
  by more than 1%;
- it is more than 10% over the best peer's. A loss under 1% of the constant's counts as that much:
  the table is then solved, and the ratio of two such losses means nothing;
- a band covers more than 4 points less or more than it says;
- under a log link, the predictions' total is more than 10% from the true one.

    python -m benchmarks.awkward
    python -m benchmarks.awkward product claims --libraries bonsai lightgbm --draws 5
"""

import argparse
import math
import sys
from typing import Any, NamedTuple

import numpy as np
from sklearn import metrics

from benchmarks import markdown
from benchmarks.arguments import choose, new_parser, positive
from benchmarks.awkward_tables import CASES, Case
from benchmarks.isolation import Failure, run_isolated
from benchmarks.libraries import OURS, Library, Parameters
from benchmarks.split import Split

PEER_MARGIN, CONSTANT_MARGIN, SOLVED = 1.1, 1.01, 0.01
COVERAGE_MARGIN, TOTAL_MARGIN = 0.04, 0.1
TINY_ROWS, TINY_DRAWS = 100, 4
POWERS = {"poisson": 1.0, "tweedie": 1.5, "gamma": 2.0}

# Each library's arguments that change no default, given the threads; and its names for objectives.
_QUIET: dict[str, Any] = {
    OURS: lambda n: {"n_jobs": n},
    "catboost": lambda n: {"thread_count": n, "allow_writing_files": False, "verbose": False},
    "lightgbm": lambda n: {"n_jobs": n, "verbose": -1},
    "xgboost": lambda n: {"n_jobs": n},
}
_OBJECTIVES = {
    "catboost": {
        "absolute_error": "MAE",
        "huber": "Huber:delta=1",
        "poisson": "Poisson",
        "tweedie": "Tweedie:variance_power=1.5",
    },
    "lightgbm": {"absolute_error": "l1"} | {name: name for name in ("huber", *POWERS)},
    "xgboost": {
        "absolute_error": "reg:absoluteerror",
        "huber": "reg:pseudohubererror",
        "poisson": "count:poisson",
        "tweedie": "reg:tweedie",
        "gamma": "reg:gamma",
    },
}


class Result(NamedTuple):
    """One draw's test loss; a band's coverage; and the predictions' total over the true one."""

    loss: float
    coverage: float = math.nan
    total: float = math.nan


Results = dict[str, list[Result]]  # by table


def predict(library: Library, name: str, case: Case, split: Split, n_threads: int) -> Any:
    """Return a library's predictions of the test rows, or None if it lacks the objective."""

    def fitted(**arguments: Any) -> Any:
        model = library.estimator_type(split.n_classes)(**_QUIET[name](n_threads), **arguments)
        return model.fit(split.X_train, split.y_train)

    if split.n_classes:
        return fitted().predict_proba(split.X_test)
    if case.quantiles and name == OURS:
        return fitted(quantile=list(case.quantiles)).predict(split.X_test)
    if case.quantiles:
        models = [fitted(**_quantile(name, level)) for level in case.quantiles]
        return np.column_stack([model.predict(split.X_test) for model in models])
    if case.objective is None:
        return fitted().predict(split.X_test)
    objective = case.objective if name == OURS else _OBJECTIVES[name].get(case.objective)
    return objective and fitted(objective=objective).predict(split.X_test)


def _quantile(name: str, level: float) -> Parameters:
    if name == "catboost":
        return {"objective": f"Quantile:alpha={level}"}
    if name == "lightgbm":
        return {"objective": "quantile", "alpha": level}
    return {"objective": "reg:quantileerror", "quantile_alpha": level}


def constant(case: Case, split: Split) -> Result:
    """Return the result of the constant that suits the training rows."""
    y = split.y_train
    if split.n_classes:
        value = np.bincount(y) / len(y)
    elif case.quantiles:
        value = np.quantile(y, case.quantiles)
    else:
        value = np.median(y) if case.objective in ("absolute_error", "huber") else y.mean()
    return score(case, split, np.broadcast_to(value, (len(split.y_test), *np.shape(value))))


def score(case: Case, split: Split, predictions: Any) -> Result:
    """Return how good some predictions of the test rows are."""
    y, found = split.y_test, np.asarray(predictions, np.float64)
    if not np.isfinite(found).all():
        return Result(math.inf)
    if split.n_classes:
        return Result(-np.log(np.maximum(found[np.arange(len(y)), y], 1e-15)).mean())
    if case.quantiles:
        pairs = zip(found.T, case.quantiles, strict=True)
        loss = np.mean([metrics.mean_pinball_loss(y, own, alpha=level) for own, level in pairs])
        if len(case.quantiles) == 1:
            return Result(loss)
        return Result(loss, coverage=float(np.mean((found[:, 0] <= y) & (y <= found[:, 1]))))
    if case.objective in POWERS:
        found = np.maximum(found, 1e-30)
        loss = metrics.mean_tweedie_deviance(y, found, power=POWERS[case.objective])
        return Result(loss, total=found.sum() / y.sum())
    if case.objective:
        return Result(metrics.median_absolute_error(y, found))
    return Result(metrics.root_mean_squared_error(y, found))


def run(library: Library, name: str, tables: list[str], n_draws: int, n_threads: int) -> Results:
    """Return a library's results on each table whose objective it has."""
    results: Results = {}
    for table in tables:
        case = CASES[table]
        for seed in range(n_draws * (TINY_DRAWS if case.n_rows < TINY_ROWS else 1)):
            split = case.split(seed)
            if (found := predict(library, name, case, split, n_threads)) is not None:
                results.setdefault(table, []).append(score(case, split, found))
        print(f"  {name}, {table}", file=sys.stderr)
    return results


def misses(case: Case, ours: list[Result], constants: list[Result], best_peer: float) -> list[str]:
    """Return the bounds that bonsai's results on one table break."""
    own, plain = mean(ours), mean(constants).loss
    gaps = np.array([a.loss - b.loss for a, b in zip(ours, constants, strict=True)])
    noise = 2 * gaps.std(ddof=1) / math.sqrt(len(gaps)) if len(gaps) > 1 else 0
    stated = case.quantiles[-1] - case.quantiles[0] if case.quantiles else math.nan
    broken = {
        "worse than a constant": not own.loss <= max(CONSTANT_MARGIN * plain, plain + noise),
        "behind a peer": own.loss > PEER_MARGIN * max(best_peer, SOLVED * plain),
        "coverage": abs(own.coverage - stated) > COVERAGE_MARGIN,
        "total": abs(own.total - 1) > TOTAL_MARGIN,
    }
    return [bound for bound, is_broken in broken.items() if is_broken]


def mean(results: list[Result]) -> Result:
    """Return the mean over the draws."""
    return Result(*np.mean(results, axis=0))


def comparison(ours: Results, peers: dict[str, Results]) -> tuple[str, bool]:
    """Tabulate the losses over a constant's, and return whether any bound is broken."""
    rows = []
    for table, results in ours.items():
        case, own = CASES[table], mean(results)
        constants = [constant(case, case.split(seed)) for seed in range(len(results))]
        theirs = [mean(each[table]).loss if table in each else math.inf for each in peers.values()]
        best, plain = min(theirs, default=math.inf), mean(constants).loss
        figures = [*np.divide([own.loss, *theirs], plain), own.coverage, own.total]
        cells = [f"{figure:.3f}" if math.isfinite(figure) else "" for figure in figures]
        rows.append([table, *cells, ", ".join(misses(case, results, constants, best))])
    header = ["Table", OURS, *peers, "Coverage", "Total", "Misses"]
    return markdown.table(header, rows), any(row[-1] for row in rows)


def main(arguments: list[str] | None = None) -> int:
    """Run the command and return its exit status."""
    options, results, failed = _parse_arguments(arguments), {}, False
    for name in dict.fromkeys([OURS, *options.libraries]):
        outcome = run_isolated(name, run, name, options.tables, options.draws, options.threads)
        if isinstance(outcome, Failure):
            print(f"{name} {outcome.reason}", file=sys.stderr)
            failed = True
        else:
            results[name] = outcome
    if OURS not in results:
        return 1
    table, has_misses = comparison(results.pop(OURS), results)
    print("# Test loss at the defaults / a constant's", table, sep="\n\n")
    return failed or has_misses


def _parse_arguments(arguments: list[str] | None) -> argparse.Namespace:
    parser = new_parser("awkward", __doc__)
    add = parser.add_argument
    add("tables", nargs="*", help=f"default: all of {', '.join(CASES)}")
    add("--libraries", nargs="+", choices=list(_QUIET), default=list(_QUIET))
    add("--draws", type=positive(int), default=3, help="of each table; default: 3")
    add("--threads", type=positive(int), default=2, help="default: 2")
    options = parser.parse_args(arguments)
    options.tables = list(choose(parser, options.tables, CASES))
    return options


if __name__ == "__main__":
    sys.exit(main())
