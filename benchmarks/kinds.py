"""Compare untuned test losses on tables with ids, dates or many classes.

bonsai gets each frame untouched. Off the clock, the peers are told the text columns, and get each
date as its seconds, year, month, day, weekday, day of year and hour. A table's loss is the
geometric mean over its splits. A kind's figure is the geometric mean of bonsai's loss over the
lowest peer's on each table. Times are processor seconds on one thread.

    python -m benchmarks.kinds
    python -m benchmarks.kinds dates --peers lightgbm --splits 1
    python -m benchmarks.kinds --keep build/peers/kinds.json
"""

import importlib
import time
from collections.abc import Mapping
from statistics import geometric_mean
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import markdown, report, untuned
from benchmarks.arguments import choose, new_parser
from benchmarks.kind_tables import KINDS
from benchmarks.libraries import OURS
from benchmarks.tables import hold_out
from benchmarks.untuned import Result

# Each library's prefix of its estimators, and what keeps it quiet and on one thread.
ESTIMATORS: dict[str, tuple[str, dict[str, Any]]] = {
    OURS: ("Bonsai", {"n_jobs": 1}),
    "catboost": ("CatBoost", {"thread_count": 1, "verbose": False, "allow_writing_files": False}),
    "lightgbm": ("LGBM", {"n_jobs": 1, "verbose": -1}),
    "chimeraboost": ("ChimeraBoost", {"thread_count": 1, "random_state": 0}),
}
PEERS = [name for name in ESTIMATORS if name != OURS]


def fit(library: str, X: pd.DataFrame, y: np.ndarray, seed: int) -> Result:
    """Return a library's test loss at its defaults, and the time that its fit took."""
    split, (prefix, params) = hold_out(X, y, seed), ESTIMATORS[library]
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
    parser = new_parser("kinds", __doc__)
    parser.add_argument("kinds", nargs="*", help=f"default: all of {', '.join(KINDS)}")
    untuned.add_options(parser, PEERS)
    options = parser.parse_args()
    kinds = choose(parser, options.kinds, KINDS)
    tables = {name: load for own in kinds.values() for name, load in own.items()}
    print(comparison(untuned.measure(tables, fit, options)))


if __name__ == "__main__":
    main()
