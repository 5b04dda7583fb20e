"""Compare test losses with nothing tuned: every library at its own defaults, on real frames.

Each of the twelve tables has a quarter held out, and is scored by RMSE or log loss. A
figure is that loss over CatBoost's; the summary has their geometric mean, the worst of them and the
total time to fit. The large flights table stays out of the summary, and its log loss is given as it
is. Without CatBoost, the first library named is the baseline. The exit status is 1 if a library
fails to run.

bonsai gets each frame untouched, and so do LightGBM, XGBoost and scikit-learn, which read category
columns. Two peers need help, which is given off the clock. CatBoost is told the category columns
and gets their missing values as one more level. scikit-learn refuses more than 255 levels, so it
gets such a column as codes.

With --awkward, the remaining arguments go to benchmarks/awkward.py, which runs instead.

    python -m benchmarks.accuracy
    python -m benchmarks.accuracy --splits 3
    python -m benchmarks.accuracy --awkward
    python -m benchmarks.accuracy concrete spam --libraries bonsai bonsai-cv lightgbm
"""

import argparse
import importlib
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks import awkward, machine, markdown, report
from benchmarks.arguments import choose, new_parser, positive
from benchmarks.frames import many_levels_as_codes, missing_as_level
from benchmarks.isolation import Failure, run_isolated
from benchmarks.libraries import OURS, Library
from benchmarks.split import Split
from benchmarks.tables import TABLES, hold_out, load_flights

BASELINE = "catboost"
LARGE = "flights"
TASKS = {name: table.load for name, table in TABLES.items()} | {LARGE: load_flights}


class Result(NamedTuple):
    """A test loss, and the time that the fit took."""

    loss: float
    seconds: float


Results = dict[str, Result]  # by task


def _bonsai(library: Library, split: Split, n_threads: int) -> Any:
    return library.estimator_type(split.n_classes)(n_jobs=n_threads)


def _bonsai_cv(library: Library, split: Split, n_threads: int) -> Any:
    """It has no thread count of its own, and follows the process's limit."""
    name = library.estimator_type(split.n_classes).__name__ + "CV"
    return getattr(importlib.import_module(library.module), name)()


def _catboost(library: Library, split: Split, n_threads: int) -> Any:
    return library.estimator_type(split.n_classes)(
        cat_features=list(split.X_train.select_dtypes("category")),
        thread_count=n_threads,
        allow_writing_files=False,
        verbose=False,
    )


def _lightgbm(library: Library, split: Split, n_threads: int) -> Any:
    return library.estimator_type(split.n_classes)(n_jobs=n_threads, verbose=-1)


def _xgboost(library: Library, split: Split, n_threads: int) -> Any:
    return library.estimator_type(split.n_classes)(n_jobs=n_threads, enable_categorical=True)


def _scikit_learn(library: Library, split: Split, n_threads: int) -> Any:
    return library.estimator_type(split.n_classes)(random_state=0)


@dataclass(frozen=True)
class Contestant:
    """A library's untuned estimator, and what it needs done to each category column."""

    library: str
    make: Callable[[Library, Split, int], Any]
    adapt: Callable[[pd.Series], pd.Series] = lambda column: column

    def adapted(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return the frame that this contestant is given."""
        categories = frame.select_dtypes("category")
        return frame.assign(**{name: self.adapt(column) for name, column in categories.items()})


CONTESTANTS = {
    OURS: Contestant(OURS, _bonsai),
    "bonsai-cv": Contestant(OURS, _bonsai_cv),
    "catboost": Contestant("catboost", _catboost, missing_as_level),
    "lightgbm": Contestant("lightgbm", _lightgbm),
    "xgboost": Contestant("xgboost", _xgboost),
    "scikit-learn": Contestant("scikit-learn", _scikit_learn, many_levels_as_codes),
}


def run(
    library: Library, name: str, splits: dict[str, list[Split]], n_threads: int
) -> tuple[str, Results]:
    """Return the library's version, and a contestant's mean result on each task's splits."""
    contestant, results = CONTESTANTS[name], {}
    # Without the variable, scikit-learn caps its threads at the physical cores.
    os.environ["OMP_NUM_THREADS"] = str(n_threads)
    with threadpool_limits(n_threads):
        for task, own in splits.items():
            losses, seconds = zip(
                *(_fit(contestant, library, s, n_threads) for s in own), strict=True
            )
            results[task] = Result(geometric_mean(losses), fmean(seconds))
            print(f"  {name}, {task}: {results[task].loss:.5g}", file=sys.stderr)
    return machine.version(library), results


def _fit(contestant: Contestant, library: Library, given: Split, n_threads: int) -> Result:
    split = given._replace(
        X_train=contestant.adapted(given.X_train), X_test=contestant.adapted(given.X_test)
    )
    model = contestant.make(library, split, n_threads)
    start = time.perf_counter()
    model.fit(split.X_train, split.y_train)
    seconds = time.perf_counter() - start
    return Result(split.loss(model), seconds)


def comparison(results: dict[str, Results], baseline: str) -> str:
    """Tabulate each contestant, a column each, against the baseline."""
    columns = {name: _column(own, results[baseline]) for name, own in results.items()}
    rows = [[row, *(column[row] for column in columns.values())] for row in columns[baseline]]
    return markdown.table(["Task", *columns], rows)


def _column(own: Results, baseline: Results) -> dict[str, str]:
    ratios = {task: own[task].loss / baseline[task].loss for task in own if task != LARGE}
    cells = {task: f"{ratio:.3f}" for task, ratio in ratios.items()}
    if ratios:
        worst = max(ratios, key=ratios.__getitem__)
        seconds, theirs = (sum(each[task].seconds for task in ratios) for each in (own, baseline))
        cells |= {
            "geometric mean": f"{geometric_mean(ratios.values()):.4f}",
            "worst task": f"{ratios[worst]:.3f} {worst}",
            "total fit time": report.duration(seconds),
            "time / baseline": f"{seconds / theirs:.3f}",
        }
    if LARGE in own:
        cells[f"{LARGE} log loss"] = f"{own[LARGE].loss:.4f}"
        cells[f"{LARGE} fit time"] = report.duration(own[LARGE].seconds)
    return cells


def main() -> int:
    """Run the command and return its exit status."""
    if "--awkward" in sys.argv:
        return awkward.main([word for word in sys.argv[1:] if word != "--awkward"])
    options = _parse_arguments()
    tables = {task: load() for task, load in options.tasks.items()}
    splits = {
        task: [hold_out(X, y, seed) for seed in range(1 if task == LARGE else options.splits)]
        for task, (X, y) in tables.items()
    }
    versions, results, problems = {}, {}, []
    for name in options.libraries:
        library = CONTESTANTS[name].library
        outcome = run_isolated(library, run, name, splits, options.threads)
        if isinstance(outcome, Failure):
            problems.append(f"{name} {outcome.reason}")
        else:
            versions[library], results[name] = outcome

    if results:
        baseline = BASELINE if BASELINE in results else next(iter(results))
        setup = {"CPU": machine.cpu(), "Threads": options.threads} | versions
        print(f"# Test loss at the defaults / {baseline}'s\n")
        print(*(f"- {key}: {value}" for key, value in setup.items()), sep="\n", end="\n\n")
        print(comparison(results, baseline))
    for problem in problems:
        print(problem, file=sys.stderr)
    return bool(problems)


def _parse_arguments() -> argparse.Namespace:
    parser = new_parser("accuracy", __doc__)
    add = parser.add_argument
    add("tasks", nargs="*", help=f"default: all of {', '.join(TASKS)}")
    add("--libraries", nargs="+", choices=list(CONTESTANTS), default=list(CONTESTANTS))
    add("--splits", type=positive(int), default=1, help="of each table but flights; default: 1")
    add("--threads", type=positive(int), default=2, help="default: 2")
    options = parser.parse_args()
    options.tasks = choose(parser, options.tasks, TASKS)
    return options


if __name__ == "__main__":
    sys.exit(main())
