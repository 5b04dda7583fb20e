"""Compare untuned test losses on tables with ids, dates or many classes.

bonsai gets each frame untouched. Off the clock, the peers are told the text columns, and get each
date as its seconds, year, month, day, weekday, day of year and hour. A table's loss is the
geometric mean over its splits. A kind's figure is the geometric mean of bonsai's loss over the
lowest peer's on each table. Times are processor seconds on one thread.

    python -m benchmarks.kinds
    python -m benchmarks.kinds dates --peers lightgbm --splits 1
    python -m benchmarks.kinds --keep build/peers/kinds.json
"""

import argparse
import importlib
import json
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks import markdown, report
from benchmarks.arguments import choose, positive
from benchmarks.kind_tables import KINDS
from benchmarks.libraries import OURS
from benchmarks.split import Split
from benchmarks.tables import hold_out

# Each library's prefix of its estimators, and what keeps it quiet and on one thread.
ESTIMATORS: dict[str, tuple[str, dict[str, Any]]] = {
    OURS: ("Bonsai", {"n_jobs": 1}),
    "catboost": ("CatBoost", {"thread_count": 1, "verbose": False, "allow_writing_files": False}),
    "lightgbm": ("LGBM", {"n_jobs": 1, "verbose": -1}),
    "chimeraboost": ("ChimeraBoost", {"thread_count": 1, "random_state": 0}),
}
PEERS = [name for name in ESTIMATORS if name != OURS]
_PARTS = ("year", "month", "day", "day_of_week", "day_of_year", "hour")

Result = tuple[float, float]  # a loss and seconds


def for_peers(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a frame of numbers and categories, in which a missing text is one more category."""
    columns = {}
    for name, column in frame.items():
        if column.dtype.kind == "M":
            columns[f"{name}"] = (column - pd.Timestamp(0)).dt.total_seconds()
            columns |= {f"{name}_{part}": getattr(column.dt, part) for part in _PARTS}
        elif column.dtype.kind == "O":
            columns[f"{name}"] = column.astype(object).fillna("(missing)").astype("category")
        else:
            columns[f"{name}"] = column
    return pd.DataFrame(columns)


def fit(library: str, split: Split) -> Result:
    """Return a library's test loss at its defaults, and the time that its fit took."""
    prefix, params = ESTIMATORS[library]
    kind = prefix + ("Classifier" if split.n_classes else "Regressor")
    model, keywords = getattr(importlib.import_module(library), kind)(**params), {}
    if library in ("catboost", "chimeraboost"):
        listed = [i for i, dtype in enumerate(split.X_train.dtypes) if dtype == "category"]
        keywords["cat_features"] = listed or None
    start = time.process_time()
    model.fit(split.X_train, split.y_train, **keywords)
    seconds = time.process_time() - start
    return split.loss(model), seconds


def comparison(results: Mapping[str, Mapping[str, Result]]) -> str:
    """Tabulate results by table and library, with bonsai's loss over the best peer's."""
    libraries, rows = list(next(iter(results.values()))), []
    ratios = {
        table: own[OURS][0] / min(loss for name, (loss, _) in own.items() if name != OURS)
        for table, own in results.items()
    }
    for kind, listed in KINDS.items():
        if not (tables := [table for table in listed if table in results]):
            continue
        for table in tables:
            losses = (f"{results[table][name][0]:.4g}" for name in libraries)
            rows.append([table, *losses, f"{ratios[table]:.3f}"])
        times = (sum(results[table][name][1] for table in tables) for name in libraries)
        mean = geometric_mean(ratios[table] for table in tables)
        rows.append([f"all with {kind}", *map(report.duration, times), f"{mean:.3f}"])
    return markdown.table(["Table", *libraries, "bonsai / best peer"], rows)


def main() -> None:
    """Run the command."""
    options = _parse_arguments()
    results: dict[str, dict[str, Result]] = {}
    kept = json.loads(options.keep.read_text()) if options.keep and options.keep.exists() else {}
    for table, load in (pair for tables in options.kinds.values() for pair in tables.items()):
        X, y = load()
        results[table] = {}
        for library in (OURS, *options.peers):
            frame, found = X if library == OURS else for_peers(X), []
            for seed in range(options.splits):
                key = f"{table} {library} {seed}"
                if library == OURS or key not in kept:
                    with threadpool_limits(1):
                        kept[key] = fit(library, hold_out(frame, y, seed))
                found.append(kept[key])
            losses, seconds = zip(*found, strict=True)
            results[table][library] = geometric_mean(losses), fmean(seconds)
            print(f"  {table}, {library}: {geometric_mean(losses):.5g}", file=sys.stderr)
        if options.keep:
            options.keep.write_text(json.dumps(kept))
    print(comparison(results))


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.kinds",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("kinds", nargs="*", help=f"default: all of {', '.join(KINDS)}")
    add("--peers", nargs="+", choices=PEERS, default=PEERS)
    add("--splits", type=positive(int), default=3, help="of each table; default: 3")
    add("--keep", type=Path, help="a file of the peers' results, which later runs reuse")
    options = parser.parse_args()
    options.kinds = choose(parser, options.kinds, KINDS)
    return options


if __name__ == "__main__":
    main()
