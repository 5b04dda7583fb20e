"""Time and peak memory of fits from batches, beside XGBoost's iterator and its external memory.

Each fit runs in a new process, and generates its float64 batches anew for every pass. The time
covers binning and training. `Private` is the peak of the memory that no file backs, read every 20
ms; `resident` adds the mapped files that the system had in memory. Linux only.

A capped fit runs in a memory control group of half the size of its bins. That counts the
system's cache of its files too, so it has to read them from the disk. It needs the right to make
such a group within this process's own.

    python -m benchmarks.batches
    python -m benchmarks.batches --rows 4000000 --columns 400 --fits bonsai bonsai-capped
"""

import argparse
import contextlib
import hashlib
import multiprocessing
import os
import re
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import markdown
from benchmarks.arguments import new_parser, positive

BATCH_VALUES, DEPTH, RATE = 5_000_000, 6, 0.1
Predict = Callable[[np.ndarray], np.ndarray]


def batches(n_rows: int, n_columns: int, seed: int = 0) -> Iterator[np.ndarray]:
    rng, size = np.random.default_rng(seed), BATCH_VALUES // n_columns
    for start in range(0, n_rows, size):
        yield rng.random((min(size, n_rows - start), n_columns))


def target(X: np.ndarray) -> np.ndarray:
    return np.sin(3 * X[:, 0] * X[:, 1]) + X[:, 2:12] @ np.linspace(1, 0.1, 10) + X[:, -1] ** 2


def _bonsai(options: argparse.Namespace, y: np.ndarray, folder: str | None) -> Predict:
    from bonsai import BonsaiRegressor, Dataset

    data = Dataset.from_batches(lambda: batches(options.rows, options.columns), folder=folder)
    model = BonsaiRegressor(n_estimators=options.rounds, learning_rate=RATE, grower="depthwise")
    model.set_params(subsample=1.0, feature_fraction=1.0, feature_fraction_bynode=1.0)
    return model.set_params(max_depth=DEPTH).fit(data, y).predict


def _xgboost(options: argparse.Namespace, y: np.ndarray, folder: str | None) -> Predict:
    import xgboost

    class Batches(xgboost.DataIter):
        def reset(self) -> None:
            self.remaining, self.end = batches(options.rows, options.columns), 0

        def next(self, input_data: Callable[..., None]) -> bool:
            if (X := next(self.remaining, None)) is not None:
                self.end += len(X)
                input_data(data=X, label=y[self.end - len(X) : self.end])
            return X is not None

    source = Batches(cache_prefix=folder and f"{folder}/cache")
    source.reset()
    data = (xgboost.ExtMemQuantileDMatrix if folder else xgboost.QuantileDMatrix)(source)
    return xgboost.train({"max_depth": DEPTH, "eta": RATE}, data, options.rounds).inplace_predict


# Each with whether it uses the disk, and whether it is capped.
FITS: dict[str, tuple[Callable[..., Predict], bool, bool]] = {
    "bonsai": (_bonsai, False, False),
    "bonsai-disk": (_bonsai, True, False),
    "bonsai-capped": (_bonsai, True, True),
    "xgboost": (_xgboost, False, False),
    "xgboost-disk": (_xgboost, True, False),
    "xgboost-capped": (_xgboost, True, True),
}


def _work(name: str, options: argparse.Namespace, group: Path | None, results: Connection) -> None:
    fit, uses_disk, _ = FITS[name]
    if group is not None:
        (group / "cgroup.procs").write_text(str(os.getpid()))
    y = np.concatenate([target(X) for X in batches(options.rows, options.columns)])
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        start, used = time.perf_counter(), time.process_time()
        predict = fit(options, y, folder if uses_disk else None)
        seconds, used = time.perf_counter() - start, time.process_time() - used
        new = next(batches(5000, options.columns, seed=1))
        predicted = predict(new)
    error = np.sqrt(np.mean((predicted - target(new)) ** 2))
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    results.send(
        (seconds, used, resident, error, hashlib.sha256(predicted.tobytes()).hexdigest()[:8])
    )


@contextlib.contextmanager
def memory_cap(n_bytes: int) -> Iterator[Path]:
    """Yield a new control group within this process's own, whose limits therefore still hold."""
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    own = {controllers: path for _, controllers, path in lines}
    parent, limit = f"/sys/fs/cgroup{own.get('')}", "memory.max"
    if "memory" in own:  # the first version of control groups
        parent, limit = f"/sys/fs/cgroup/memory{own['memory']}", "memory.limit_in_bytes"
    group = Path(parent, f"bonsai-benchmark-{os.getpid()}")
    with contextlib.ExitStack() as stack:
        try:
            group.mkdir()
            stack.callback(group.rmdir)
            (group / limit).write_text(str(n_bytes))
        except OSError as error:
            raise SystemExit(f"Cannot cap the memory with a control group: {error}") from error
        yield group


def measure(name: str, options: argparse.Namespace) -> list[str]:
    """Return a table row."""
    if not FITS[name][2]:
        return _measure(name, options, None)
    with memory_cap(options.rows * options.columns // 2) as group:
        return _measure(name, options, group)


def _measure(name: str, options: argparse.Namespace, group: Path | None) -> list[str]:
    context, private = multiprocessing.get_context("spawn"), 0
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_work, args=(name, options, group, sender))
    process.start()
    while process.is_alive() and not receiver.poll(0.02):
        found = re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        private = max([private, *map(int, found)])
    process.join()
    if not receiver.poll():
        return [name, "failed"]
    seconds, used, resident, error, digest = receiver.recv()
    sizes = (f"{own * 1024 / 1e6:,.0f} MB" for own in (private, resident))
    return [name, f"{seconds:.1f} s", f"{used:.1f} s", *sizes, f"{error:.4f}", digest]


def main() -> None:
    """Run the command."""
    parser = new_parser("batches", __doc__)
    add: Any = parser.add_argument
    add("--fits", nargs="+", choices=list(FITS), default=[n for n in FITS if not FITS[n][2]])
    add("--rows", type=positive(int), default=4_000_000)
    add("--columns", type=positive(int), default=100)
    add("--rounds", type=positive(int), default=50)
    add("--folder", help="for the files; default: the temporary folder")
    options = parser.parse_args()
    rows = [measure(name, options) for name in options.fits]
    print(
        markdown.table(
            ["Fit", "Time", "Processor", "Private", "Resident", "RMSE", "Predictions"], rows
        )
    )


if __name__ == "__main__":
    main()
