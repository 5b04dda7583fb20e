"""A table, ways to lay it out on three workers, and the comparison with a local fit."""

import itertools
import time

import dask
import dask.array as da
import numpy as np

import bonsai.dask
from bonsai import BonsaiRegressor
from tests.support import file_bytes, make_table

N_ROWS = 1500
X, Y = make_table(N_ROWS, 8, missing=0.05)
X[:, 6] = np.floor(X[:, 6] * 3)  # few bins, so workers with enough rows bundle these
X[:, 7] = X[:, 7] > 0.8
QUICK = {"learning_rate": 0.3, "max_leaves": 12}  # which spare a fit the pilot
SAMPLED = QUICK | {"subsample": 0.7, "feature_fraction": 0.8, "feature_fraction_bynode": 0.7}

# Where partitions end, as shares of the rows, and the worker of each.
LAYOUTS = {
    "one worker": ([0.3], [0, 0]),
    "two workers": ([0.8], [1, 0]),
    "interleaved": ([0.001, 0.2, 0.25, 0.7], [2, 0, 1, 0, 2]),
    "empty partitions": ([0, 0.4, 0.4, 1], [2, 0, 2, 1, 0]),
}


def spread(client, values, layout="interleaved"):
    """Return a Dask collection whose partitions lie on the layout's workers."""
    shares, owners = LAYOUTS[layout] if isinstance(layout, str) else layout
    workers, n_rows = sorted(client.nthreads()), values.shape[0]
    bounds = [0, *(round(share * n_rows) for share in shares), n_rows]
    is_pandas = hasattr(values, "iloc")
    parts = [getattr(values, "iloc", values)[a:b] for a, b in itertools.pairwise(bounds)]
    futures = [
        client.scatter([part], workers=[workers[owner]], hash=False)[0]
        for part, owner in zip(parts, owners, strict=True)
    ]
    if is_pandas:
        import dask.dataframe as dd  # which needs pyarrow

        with dask.config.set({"dataframe.convert-string": False}):
            return dd.from_delayed(futures, meta=values.iloc[:0])
    blocks = {
        ("spread-" + futures[0].key, i, *[0] * (values.ndim - 1)): f for i, f in enumerate(futures)
    }
    chunks = (tuple(np.diff(bounds).tolist()), *((n,) for n in values.shape[1:]))
    return da.Array(blocks, "spread-" + futures[0].key, chunks, dtype=values.dtype)


def distributed_twin(local):
    twin = getattr(bonsai.dask, f"Dask{type(local).__name__}")(**local.get_params())
    twin._overrides = local._overrides
    return twin


def check_same_bytes(client, local, X=X, y=Y, layout="interleaved", **arguments):
    given = {name: spread(client, a, layout) for name, a in {"X": X, "y": y, **arguments}.items()}
    model = distributed_twin(local).fit(**given)
    assert file_bytes(model) == file_bytes(local.fit(X, y, **arguments))
    return model


def n_fitting(client):
    """Count the workers that have a thread inside a fit."""

    def is_fitting():
        import sys
        import traceback

        stacks = map(traceback.walk_stack, sys._current_frames().values())
        return any(frame.f_code.co_name == "fit_share" for stack in stacks for frame, _ in stack)

    return sum(client.run(is_fitting).values())


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def check_recovery(client):
    client.wait_for_workers(3, timeout=30)
    wait_until(lambda: n_fitting(client) == 0)
    wait_until(
        lambda: not any(client.run(lambda dask_worker: len(dask_worker.state.actors)).values())
    )
    check_same_bytes(client, BonsaiRegressor(n_estimators=2, learning_rate=0.3, max_leaves=4))
