"""What bonsai's threads cost while other processes want the same cores.

Each job is timed on one thread and on the default threads, in turns, under each kind of load. Times
are means, so that every stall counts. The ratio is the second time over the first.

    python -m benchmarks.contention
    python -m benchmarks.contention small predict --loads all-busy --threads 8
"""

import argparse
import contextlib
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing.synchronize import Barrier, Event
from typing import NamedTuple

import joblib

from benchmarks import machine, markdown, report
from benchmarks.arguments import choose, new_parser, positive
from benchmarks.synthetic import Synthetic
from bonsai import BonsaiClassifier

SPAWN = multiprocessing.get_context("spawn")
CORES = joblib.cpu_count()
TURNS = 4
START_TIMEOUT = 600

Call = Callable[[], object]
Job = Callable[[int | None], Call]


class Load(NamedTuple):
    """Processes that only keep a core busy, and processes that run the job at the same time."""

    n_busy: int
    n_timed: int = 1


def fit(n_rows: int, n_columns: int, n_rounds: int, n_jobs: int | None) -> Call:
    split = Synthetic(n_rows, max(n_columns, 20), n_classes=2)()
    model = BonsaiClassifier(n_estimators=n_rounds, early_stopping_rounds=None, n_jobs=n_jobs)
    return partial(model.fit, split.X_train[:, :n_columns].copy(), split.y_train)


def watched_fit(n_jobs: int | None) -> Call:
    split = Synthetic(40_000, 26, n_classes=2)()
    model = BonsaiClassifier(
        n_estimators=30, early_stopping_rounds=30, scoring="roc_auc", n_jobs=n_jobs
    )
    return partial(model.fit, split.X_train, split.y_train, X_val=split.X_test, y_val=split.y_test)


def predict(n_rows: int, n_jobs: int | None) -> Call:
    split = Synthetic(n_rows, 26, n_classes=2)()
    model = BonsaiClassifier(n_estimators=100, early_stopping_rounds=None, n_jobs=n_jobs)
    model.fit(split.X_train[:2_000], split.y_train[:2_000])
    return partial(model.predict_proba, split.X_test)


JOBS: dict[str, Job] = {
    "small": partial(fit, 5_000, 10, 10),
    "large": partial(fit, 160_000, 26, 30),
    "watched": watched_fit,
    "predict": partial(predict, 100_000),
    "predict-few": partial(predict, 2_000),
}
LOADS = {
    "quiet": Load(0),
    "some-busy": Load(max(1, CORES // 4)),
    "all-busy": Load(CORES),
    "overloaded": Load(3 * CORES),
    "copies": Load(0, max(2, CORES)),
}

_together: Barrier


def _join(barrier: Barrier) -> None:
    global _together
    _together = barrier


def _keep_busy(started: Barrier, stop: Event) -> None:
    parent = multiprocessing.parent_process()
    started.wait(START_TIMEOUT)
    while parent is not None and parent.is_alive() and not stop.is_set():
        sum(range(1_000_000))


@contextlib.contextmanager
def busy_processes(n: int) -> Iterator[None]:
    """Keep `n` processes computing, from before the block until its end."""
    started, stop = SPAWN.Barrier(n + 1), SPAWN.Event()
    processes = [SPAWN.Process(target=_keep_busy, args=(started, stop)) for _ in range(n)]
    try:
        for process in processes:
            process.start()
        started.wait(START_TIMEOUT)
        yield
    finally:
        stop.set()
        for process in processes:
            process.join()


def time_in_turns(job: Job, n_jobs: int | None, seconds: float) -> list[float]:
    """Return the mean time of a call on one thread and on `n_jobs`, each run for `seconds`.

    Only the first is warmed up, so a fit's time includes starting its threads.
    """
    calls = [job(1), job(n_jobs)]
    calls[0]()
    times: list[list[float]] = [[], []]
    for _ in range(TURNS):
        for call, own in zip(calls, times, strict=True):
            _together.wait(START_TIMEOUT)
            start = last = time.perf_counter()
            while last < start + seconds / TURNS:
                call()
                before, last = last, time.perf_counter()
                own.append(last - before)
    return [statistics.mean(own) for own in times]


def measure(jobs: list[Job], load: Load, n_jobs: int | None, seconds: float) -> list[list[float]]:
    """Return each job's two times under a load, as means over the processes that run it."""
    barrier = SPAWN.Barrier(load.n_timed)
    timed = partial(time_in_turns, n_jobs=n_jobs, seconds=seconds)
    with (
        ProcessPoolExecutor(load.n_timed, SPAWN, _join, (barrier,)) as pool,
        busy_processes(load.n_busy),
    ):
        results = [list(pool.map(timed, [job] * load.n_timed)) for job in jobs]
    return [[statistics.mean(times) for times in zip(*each, strict=True)] for each in results]


def main() -> int:
    """Run the command and return its exit status."""
    options = _parse_arguments()
    rows = []
    for load_name, load in options.loads.items():
        times = measure(list(options.jobs.values()), load, options.threads, options.seconds)
        for name, (alone, threaded) in zip(options.jobs, times, strict=True):
            durations = report.duration(alone), report.duration(threaded)
            rows.append([load_name, name, *durations, f"{threaded / alone:.2f}"])
    threads = f"n_jobs={options.threads}"
    print(f"# Contention\n\nCPU: {machine.cpu()}\n")
    print(markdown.table(["Load", "Job", "n_jobs=1", threads, "Ratio"], rows))
    return 0


def _parse_arguments() -> argparse.Namespace:
    parser = new_parser("contention", __doc__)
    add = parser.add_argument
    add("jobs", nargs="*", help=f"default: all of {', '.join(JOBS)}")
    add("--loads", nargs="+", default=[], help=f"default: all of {', '.join(LOADS)}")
    add("--threads", type=positive(int), help="compare this n_jobs instead of the default")
    add("--seconds", type=positive(float), default=2.0, help="for each time; default: 2")
    options = parser.parse_args()
    options.jobs = choose(parser, options.jobs, JOBS)
    options.loads = choose(parser, options.loads, LOADS)
    return options


if __name__ == "__main__":
    sys.exit(main())
