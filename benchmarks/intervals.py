"""Compare the coverage and mean width of 90% intervals with those of MAPIE around LightGBM.

Both use five folds and their defaults: `BonsaiRegressorCV`, and MAPIE's `CrossConformalRegressor`
(CV+). Each split trains on at most `--rows` rows and at most three quarters of a table, and tests
on up to 4,000 others. Figures are means over the splits. "Noisiest fifth" is the coverage of the
fifth of the test rows to which bonsai gives the widest intervals. Times are processor seconds on
one thread.

    python -m benchmarks.intervals
    python -m benchmarks.intervals ames wages --rows 300 --splits 10
"""

import argparse
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold
from threadpoolctl import threadpool_limits

from benchmarks import markdown, report
from benchmarks.arguments import choose, new_parser, positive
from benchmarks.kind_tables import KINDS, Data
from benchmarks.tables import AMOUNTS, COUNTS, TABLES
from benchmarks.untuned import for_peers
from bonsai import BonsaiRegressor, BonsaiRegressorCV

COVERAGE, MOST_TEST_ROWS = 0.9, 4000


def _unlogged(name: str) -> Data:
    X, y = TABLES[name].load()
    return X, np.expm1(y)


LOADERS: dict[str, Callable[[], Data]] = {
    "concrete": TABLES["concrete"].load,
    "ames": TABLES["ames"].load,
    "lecture_ratings": TABLES["lecture_ratings"].load,
    "diamond_prices": partial(_unlogged, "diamonds"),
    "check_seconds": partial(_unlogged, "check_times"),
    **{name: COUNTS[name].load for name in ("elderly_visits", "articles")},
    **{name: AMOUNTS[name].load for name in ("medical_costs", "donations", "working_hours")},
    **{name: KINDS["ids"][name] for name in ("movies", "inspections", "wages", "pupils")},
    **{name: KINDS["dates"][name] for name in ("births", "pizzas")},
}


class Result(NamedTuple):
    coverage: float
    noisiest: float
    width: float
    seconds: float


def _ours(X: pd.DataFrame, y: np.ndarray, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    model = BonsaiRegressorCV(BonsaiRegressor(n_jobs=1)).fit(X.iloc[train], y[train])
    return model.predict_interval(X.iloc[test], COVERAGE)


def _mapie(X: pd.DataFrame, y: np.ndarray, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    from lightgbm import LGBMRegressor
    from mapie.regression import CrossConformalRegressor

    X, folds = for_peers(X), KFold(5, shuffle=True, random_state=0)
    model: Any = CrossConformalRegressor(LGBMRegressor(n_jobs=1, verbose=-1), COVERAGE, cv=folds)
    model.fit_conformalize(X.iloc[train], y[train])
    return np.asarray(model.predict_interval(X.iloc[test])[1])[:, :, 0]


def split(n_rows: int, most_rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows to train on and those to test on."""
    order, n_train = (
        np.random.RandomState(seed).permutation(n_rows),
        min(3 * n_rows // 4, most_rows),
    )
    return order[:n_train], order[n_train:][:MOST_TEST_ROWS]


def measure(X: pd.DataFrame, y: np.ndarray, most_rows: int, seed: int) -> list[Result]:
    """Return bonsai's result on one split, and MAPIE's."""
    (train, test), timed = split(len(y), most_rows, seed), []
    for method in (_ours, _mapie):
        start = time.process_time()
        with threadpool_limits(1):
            timed.append((method(X, y, train, test), time.process_time() - start))
    noisiest = np.argsort(np.diff(timed[0][0]).ravel(), kind="stable")[-len(test) // 5 :]
    results = []
    for ends, seconds in timed:
        covers = (ends[:, 0] <= y[test]) & (y[test] <= ends[:, 1])
        results.append(
            Result(covers.mean(), covers[noisiest].mean(), np.diff(ends).mean(), seconds)
        )
    return results


def comparison(results: Mapping[str, tuple[Result, Result]]) -> str:
    """Tabulate bonsai's and MAPIE's results by table."""

    def row(title: str, ours: Result, theirs: Result, ratio: float) -> list[str]:
        shares = ours.coverage, theirs.coverage, ours.noisiest, theirs.noisiest
        times = map(report.duration, (ours.seconds, theirs.seconds))
        return [title, *(f"{share:.1%}" for share in shares), f"{ratio:.2f}", *times]

    ratios = {table: ours.width / theirs.width for table, (ours, theirs) in results.items()}
    rows = [row(table, *pair, ratios[table]) for table, pair in results.items()]
    ours, theirs = map(_mean, zip(*results.values(), strict=True))
    rows.append(row("mean", ours, theirs, geometric_mean(ratios.values())))
    titles = [
        "Coverage",
        "MAPIE's",
        "Noisiest fifth",
        "MAPIE's",
        "Width / MAPIE's",
        "Time",
        "MAPIE's",
    ]
    return markdown.table(["Table", *titles], rows)


def _mean(results: tuple[Result, ...]) -> Result:
    return Result(*map(fmean, zip(*results, strict=True)))


def main() -> None:
    """Run the command."""
    options, results = _parse_arguments(), {}
    for table, load in options.tables.items():
        X, y = load()
        found = [measure(X, y, options.rows, seed) for seed in range(options.splits)]
        ours, theirs = results[table] = (
            _mean(tuple(o for o, _ in found)),
            _mean(tuple(t for _, t in found)),
        )
        print(f"  {table}: {ours.coverage:.1%}, {ours.width / theirs.width:.2f}", file=sys.stderr)
    print(comparison(results))


def _parse_arguments() -> argparse.Namespace:
    parser = new_parser("intervals", __doc__)
    add = parser.add_argument
    add("tables", nargs="*", help=f"default: all of {', '.join(LOADERS)}")
    add("--rows", type=positive(int), default=2000, help="the most to train on; default: 2000")
    add("--splits", type=positive(int), default=3, help="of each table; default: 3")
    options = parser.parse_args()
    options.tables = choose(parser, options.tables, LOADERS)
    return options


if __name__ == "__main__":
    main()
