"""What the comparisons of untuned losses share: the peers' frames, and the loop over splits."""

import argparse
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean, geometric_mean

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.arguments import positive
from benchmarks.libraries import OURS
from benchmarks.tables import Data

Result = tuple[float, float]  # a test loss, and the seconds of the fit
Fit = Callable[[str, pd.DataFrame, np.ndarray, int], Result]  # of a library, X, y and a seed

_PARTS = ("year", "month", "day", "day_of_week", "day_of_year", "hour")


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


def add_options(parser: argparse.ArgumentParser, peers: Sequence[str]) -> None:
    """Add those that `measure` reads."""
    add = parser.add_argument
    add("--peers", nargs="+", choices=peers, default=peers)
    add("--splits", type=positive(int), default=3, help="of each table; default: 3")
    add("--keep", type=Path, help="a file of the peers' results, which later runs reuse")


def measure(
    tables: Mapping[str, Callable[[], Data]], fit: Fit, options: argparse.Namespace
) -> dict[str, dict[str, Result]]:
    """Return, by table and library, the splits' geometric mean loss and their mean time."""
    results: dict[str, dict[str, Result]] = {}
    kept = json.loads(options.keep.read_text()) if options.keep and options.keep.exists() else {}
    for table, load in tables.items():
        X, y = load()
        results[table] = {}
        for library in (OURS, *options.peers):
            frame = X if library == OURS else for_peers(X)
            keys = [f"{table} {library} {seed}" for seed in range(options.splits)]
            for seed, key in enumerate(keys):
                if library == OURS or key not in kept:
                    with threadpool_limits(1):
                        kept[key] = fit(library, frame, y, seed)
            losses, seconds = zip(*(kept[key] for key in keys), strict=True)
            results[table][library] = geometric_mean(losses), fmean(seconds)
            print(f"  {table}, {library}: {geometric_mean(losses):.5g}", file=sys.stderr)
        if options.keep:
            options.keep.write_text(json.dumps(kept))
    return results
