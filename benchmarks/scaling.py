"""How bonsai's fit grows with the data, and how it takes to other shapes and kinds of columns.

Each fit has its own process, and grows 30 depthwise trees of depth 8. Times are the least of the
repeats, and ratios are to the first row of the table. After the arrays come frames with four
category columns, whose levels grow tenfold, and sparse counts of words.

    python -m benchmarks.scaling
    python -m benchmarks.scaling --threads 1 2 4 8 16 --rows 1048576 --columns 128
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from benchmarks import jobs, machine, markdown, report
from benchmarks.arguments import new_parser, positive
from benchmarks.frames import Mixed
from benchmarks.isolation import Failure, run_isolated
from benchmarks.libraries import OURS, Library, Settings
from benchmarks.sparse import Words
from benchmarks.synthetic import Synthetic

SETTINGS = Settings(max_depth=8, n_estimators=30)

# From uniform columns to others. Values keep their order, so there is still something to learn.
KINDS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "uniform": lambda X: X,
    "column-major": np.asfortranarray,
    "float64": lambda X: X.astype(np.float64),
    "skewed": lambda X: np.exp(20 * X),
    "5 values": lambda X: np.floor(5 * X),
    "90% zeros": lambda X: np.where(X < 0.9, 0, X),
    "70% missing": lambda X: np.where(X < 0.7, np.nan, X),
}


class Case(NamedTuple):
    data: Synthetic | Mixed | Words
    kind: str  # a key of KINDS, or else only a description
    n_threads: int


def measure(library: Library, case: Case, repeats: int) -> jobs.Cost:
    """Return the least time, and the memory of the first fit, which reuses none."""
    split = case.data()
    if case.kind in KINDS:
        split = split._replace(X_train=KINDS[case.kind](split.X_train))
    settings = replace(SETTINGS, n_jobs=case.n_threads)
    costs = [jobs.fit(library, settings, split)[1] for _ in range(repeats)]
    return jobs.Cost(min(cost.seconds for cost in costs), costs[0].memory)


def main() -> int:
    """Run the command and return its exit status."""
    options = _parse_arguments()
    data = Synthetic(options.rows, options.columns)
    if options.threads:
        cases = [Case(data, "uniform", n_threads) for n_threads in options.threads]
    else:
        larger = (
            replace(data, n_rows=10 * data.n_rows),
            replace(data, n_columns=10 * data.n_columns),
        )
        cases = [Case(each, "uniform", SETTINGS.n_jobs) for each in (data, *larger)]
        cases += [Case(data, kind, SETTINGS.n_jobs) for kind in list(KINDS)[1:]]
        for n_levels in (10, 100, 1_000, 10_000):
            frame = Mixed(options.rows, max(options.columns - 4, 15), (n_levels,) * 4)
            cases.append(Case(frame, f"4 of {n_levels:,} levels", SETTINGS.n_jobs))
        words = Words(options.rows // 2, 400 * options.columns, 20)
        for each in (
            words,
            replace(words, n_rows=10 * words.n_rows),
            replace(words, n_columns=10 * words.n_columns),
            replace(words, length=10 * words.length),
        ):
            cases.append(Case(each, f"sparse, {each.length} words a row", SETTINGS.n_jobs))

    rows, costs = [], []
    for case in cases:
        cost = run_isolated(OURS, measure, case, options.repeats)
        if isinstance(cost, Failure):
            sys.exit(cost.reason)
        costs.append(cost)
        shape = f"{case.data.n_rows:,} x {case.data.n_columns:,}"
        times = [report.duration(cost.seconds), f"{cost.seconds / costs[0].seconds:.2f}"]
        rows.append([shape, case.kind, str(case.n_threads), *times, report.megabytes(cost.memory)])
    print(f"# Scaling\n\nCPU: {machine.cpu()}\n")
    print(markdown.table(["Data", "Columns", "Threads", "Time", "Ratio", "Memory added"], rows))
    return 0


def _parse_arguments() -> argparse.Namespace:
    parser = new_parser("scaling", __doc__)
    add = parser.add_argument
    add("--rows", type=positive(int), default=200_000, help="default: 200000")
    add("--columns", type=positive(int), default=64, help="default: 64")
    add("--threads", type=positive(int), nargs="+", help="vary these instead of the data")
    add("--repeats", type=positive(int), default=3, help="default: 3")
    return parser.parse_args()


if __name__ == "__main__":
    sys.exit(main())
