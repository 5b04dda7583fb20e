"""Measure the time, traffic and peak memory of fits on a local Dask cluster, beside the peers.

The rows are float32, in a Dask array or a DataFrame.
"""

import contextlib
import importlib
import statistics
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array
import dask.dataframe
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster, wait

from benchmarks import machine, markdown
from benchmarks.arguments import new_parser, positive
from benchmarks.jobs import peak_memory, reset_peak_memory
from benchmarks.libraries import LIBRARIES, OURS, Grower, Settings
from benchmarks.synthetic import Synthetic

ESTIMATORS = {
    OURS: ("bonsai.dask", "DaskBonsaiRegressor"),
    "xgboost": ("xgboost.dask", "DaskXGBRegressor"),
    "lightgbm": ("lightgbm.dask", "DaskLGBMRegressor"),
}
GROWERS: tuple[Grower, ...] = ("depthwise", "leafwise", "oblivious")
PARTITIONS_PER_WORKER = 4
WARM_UP_ROUNDS = 2
WARM_UP_ROWS = 1000
MEASURES = ("time", "memory")
FORMS = ("array", "frame")


@contextlib.contextmanager
def new_cluster(n_workers: int) -> Iterator[Client]:
    """Its workers have no memory limit, so none spills or pauses."""
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": None}
    with (
        LocalCluster(n_workers=n_workers, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def as_pandas(values: np.ndarray) -> pd.DataFrame | pd.Series:
    return pd.DataFrame(values).add_prefix("x") if values.ndim == 2 else pd.Series(values)


def spread(client: Client, values: np.ndarray, form: str) -> Any:
    """Return a Dask collection whose equal partitions lie on the workers in turn."""
    workers, name = sorted(client.nthreads()), f"rows-{uuid.uuid4().hex}"
    parts: list[Any] = np.array_split(values, PARTITIONS_PER_WORKER * len(workers))
    chunks = (tuple(map(len, parts)), *((size,) for size in values.shape[1:]))
    if form == "frame":
        parts = list(map(as_pandas, parts))
    futures = [
        client.scatter(part, workers=[workers[index % len(workers)]], hash=False, direct=True)
        for index, part in enumerate(parts)
    ]
    if form == "frame":
        collection = dask.dataframe.from_delayed(futures, meta=parts[0].iloc[:0], verify_meta=False)
    else:
        blocks = {(name, i, *[0] * (values.ndim - 1)): own for i, own in enumerate(futures)}
        collection = dask.array.Array(blocks, name, chunks, dtype=values.dtype)
    collection = collection.persist()
    wait(collection)
    return collection


def on_cluster(library: str, settings: Settings) -> Any:
    module, name = ESTIMATORS[library]
    kind = getattr(importlib.import_module(module), name)
    return kind(**LIBRARIES[library].translate(replace(settings, n_jobs=1), 0))


def settings_for(grower: Grower, n_rounds: int, n_jobs: int) -> Settings:
    depth, leaves = (None, 63) if grower == "leafwise" else (6, None)
    return Settings(grower, depth, leaves, n_estimators=n_rounds, n_jobs=n_jobs)


def seconds(make: Callable[[Settings], Any], settings: Settings, data: Sequence[Any]) -> tuple:
    """Return how long a fit takes, and the fitted estimator."""
    model, start = make(settings), time.perf_counter()
    model.fit(*data)
    return time.perf_counter() - start, model


def compare(
    settings: Settings, whole: Sequence[Any], shared: Sequence[Any], peers: list[str], repeats: int
) -> list[str]:
    """Return a table row. The entrants take turns, after a short fit each that is not timed."""
    entrants: dict[str, tuple[Callable[[Settings], Any], Sequence[Any]]] = {
        "local": (partial(LIBRARIES[OURS].estimator, n_classes=0), whole)
    }
    entrants |= {name: (partial(on_cluster, name), shared) for name in [OURS, *peers]}
    short = replace(settings, n_estimators=WARM_UP_ROUNDS)
    warm = {name: seconds(make, short, data)[1] for name, (make, data) in entrants.items()}
    times: dict[str, list[float]] = {name: [] for name in entrants}
    models = {}
    for _ in range(repeats):
        for name, (make, data) in entrants.items():
            elapsed, models[name] = seconds(make, settings, data)
            times[name].append(elapsed)
            print(f"{settings.grower}, {name}: {elapsed:.2f} s", file=sys.stderr, flush=True)
    if models[OURS].model_.__getstate__() != models["local"].model_.__getstate__():
        raise SystemExit("The cluster's model differs from the local one.")

    median = {name: statistics.median(own) for name, own in times.items()}
    before, after = warm[OURS]._traffic[0], models[OURS]._traffic[0]
    n_trees = settings.n_estimators - WARM_UP_ROUNDS
    return [
        settings.grower,
        f"{median['local']:.2f} s",
        f"{median[OURS]:.2f} s",
        f"{median[OURS] / median['local']:.2f}",
        f"{(after.bytes_sent - before.bytes_sent) / n_trees / 1e6:.2f} MB",
        f"{(after.messages - before.messages) / n_trees:.1f}",
        *(f"{median[name]:.2f} s" for name in peers),
    ]


def time_table(
    runs: list[Settings], whole: Sequence[Any], form: str, peers: list[str], repeats: int
) -> str:
    with new_cluster(runs[0].n_jobs) as client:
        shared = [spread(client, own, form) for own in whole]
        if form == "frame":
            whole = list(map(as_pandas, whole))
        rows = [compare(own, whole, shared, rivals(own, peers), repeats) for own in runs]
    header = [f"{form}s", "local", "cluster", "ratio", "sent a tree", "messages a tree", *peers]
    return markdown.table(header, rows)


def rivals(settings: Settings, peers: list[str]) -> list[str]:
    return [] if settings.grower == "oblivious" else peers  # which grow no such trees


def memory_of(library: str, settings: Settings, whole: Sequence[Any], form: str) -> tuple[int, int]:
    """Return the sum of the workers' peak resident bytes in a fit, and how much the fit added.

    Each fit has new workers, so that none finds memory that another has freed. They have loaded the
    library, in a fit of a few rows, and they hold their partitions.
    """
    with new_cluster(settings.n_jobs) as client:
        few = [spread(client, own[:WARM_UP_ROWS], form) for own in whole]
        on_cluster(library, replace(settings, n_estimators=WARM_UP_ROUNDS)).fit(*few)
        shared = [spread(client, own, form) for own in whole]
        before = sum(client.run(reset_peak_memory).values())
        on_cluster(library, settings).fit(*shared)
        peak = sum(client.run(peak_memory).values())
    return peak, peak - before


def memory_table(runs: list[Settings], whole: Sequence[Any], form: str, peers: list[str]) -> str:
    rows = []
    for settings in runs:
        costs = [
            memory_of(name, settings, whole, form) for name in [OURS, *rivals(settings, peers)]
        ]
        cells = [f"{peak / 1e6:,.0f} MB ({added / 1e6:+,.0f})" for peak, added in costs]
        rows.append([settings.grower, *cells])
    return markdown.table([f"{form}s: peak of all workers (added by the fit)", OURS, *peers], rows)


def main() -> None:
    parser = new_parser("cluster", __doc__)
    parser.add_argument("--rows", type=positive(int), default=2_000_000)
    parser.add_argument("--workers", type=positive(int), default=2, help="of one thread each")
    parser.add_argument("--rounds", type=positive(int), default=100)
    parser.add_argument("--repeats", type=positive(int), default=3, help="the median is shown")
    parser.add_argument("--growers", nargs="+", choices=GROWERS, default=GROWERS)
    parser.add_argument("--peers", nargs="*", choices=list(ESTIMATORS)[1:])
    parser.add_argument("--measure", nargs="+", choices=MEASURES, default=MEASURES)
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS, help="of the rows")
    options = parser.parse_args()
    if options.rounds <= WARM_UP_ROUNDS:
        parser.error(f"--rounds must be above {WARM_UP_ROUNDS}")
    peers = list(ESTIMATORS)[1:] if options.peers is None else options.peers

    split = Synthetic(options.rows, 50)()
    whole = split.X_train, split.y_train
    print(f"{machine.cpu()}; {len(whole[0]):,} x 50, {options.rounds} rounds\n")
    runs = [settings_for(grower, options.rounds, options.workers) for grower in options.growers]
    for form in options.forms:
        if "time" in options.measure:
            print(time_table(runs, whole, form, peers, options.repeats), end="\n\n", flush=True)
        if "memory" in options.measure:
            print(memory_table(runs, whole, form, peers), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
