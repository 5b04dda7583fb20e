"""Callbacks run once, on the client, and see what they see in a local fit."""

import os
import signal
import threading
import time

import dask.array as da
import numpy as np
import pandas as pd
import pytest

from bonsai import BonsaiClassifier, BonsaiRegressor
from bonsai.dask import DaskBonsaiRegressor
from tests._dask.cluster import (
    N_ROWS,
    QUICK,
    X,
    Y,
    check_recovery,
    distributed_twin,
    spread,
    wait_until,
)
from tests.support import as_classes, assert_identical, file_bytes

ENDLESS = {"n_estimators": 10**7, "learning_rate": 1e-6, "max_leaves": 8}
LABELS = as_classes(Y, 4)
FRAME = pd.DataFrame({"number": X[:, 0], "shop": pd.Categorical((Y * 3).astype(int))})
CASES = {
    "plain": (BonsaiRegressor, QUICK, {}),
    "automatic": (BonsaiRegressor, {"n_estimators": 30, "max_depth": 2}, {}),
    "watched": (BonsaiRegressor, QUICK | {"early_stopping_rounds": 1, "scoring": ["r2", None]}, {}),
    "dart": (BonsaiRegressor, QUICK | {"dart_drop_rate": 0.7, "grower": "oblivious"}, {}),
    "encodings": (BonsaiRegressor, QUICK, {"X": FRAME}),
    "absent class": (BonsaiClassifier, QUICK, {"y": LABELS, "sample_weight": (LABELS != 1) * 1.0}),
}


def assert_same_progress(seen, expected, rows):
    """The models are first read here, after the fit."""
    assert [(own.round, own.losses) for own in seen] == [(e.round, e.losses) for e in expected]
    for own, other in zip(seen, expected, strict=True):
        assert own.model.__getstate__() == other.model.__getstate__()
    assert_identical(seen[0].model.predict_raw(rows), expected[0].model.predict_raw(rows))


@pytest.mark.parametrize("case", CASES)
def test_a_callback_sees_the_rounds_of_a_local_fit(client, case):
    kind, params, given = CASES[case]
    local, given = kind(**{"n_estimators": 5} | params), {"X": X, "y": Y} | given
    seen, expected, threads = [], [], set()
    model = distributed_twin(local).fit(
        **{name: spread(client, own) for name, own in given.items()},
        callbacks=[seen.append, lambda _: threads.add(threading.current_thread())],
    )
    assert file_bytes(model) == file_bytes(local.fit(**given, callbacks=expected.append))
    assert_same_progress(seen, expected, given["X"])
    assert threads == {threading.current_thread()}


@pytest.mark.parametrize("layout", ["one worker", "interleaved"])
def test_true_stops_every_worker_and_a_warm_start_counts_on(client, layout):
    local, seen, expected = BonsaiRegressor(**ENDLESS, warm_start=True), [], []
    model, data = distributed_twin(local), (spread(client, X, layout), spread(client, Y, layout))
    for last in (3, 5):
        stop = [lambda progress, last=last: progress.round == last, lambda _: 1]
        assert model.fit(*data, callbacks=[*stop, seen.append]).n_iter_ == last
        assert file_bytes(model) == file_bytes(local.fit(X, Y, callbacks=[*stop, expected.append]))
    assert_same_progress(seen, expected, X)


def test_a_callback_may_be_slow_and_use_the_cluster(client):
    features, totals = spread(client, X), []

    def total(progress):
        time.sleep(1.5)
        totals.append(features.map_blocks(len, drop_axis=1, meta=Y[:0]).to_delayed()[0].compute())

    DaskBonsaiRegressor(n_estimators=2, **QUICK).fit(features, spread(client, Y), callbacks=total)
    assert totals == [features.chunks[0][0]] * 2


def test_callbacks_of_a_fit_within_a_task(client):
    def fit(X, y):
        model = DaskBonsaiRegressor(**ENDLESS)
        rows = da.from_array(X, chunks=(500, -1)), da.from_array(y)
        return model.fit(*rows, callbacks=lambda progress: progress.round == 2).n_iter_

    assert client.submit(fit, X, Y).result(timeout=60) == 2


@pytest.mark.parametrize("error", [TimeoutError, RuntimeError, KeyboardInterrupt])
def test_a_callback_that_raises_ends_the_fit_on_all_workers(client, error):
    def fail(progress):
        if progress.round == 2:
            raise error("from the callback")

    model = DaskBonsaiRegressor(**ENDLESS)
    with pytest.raises(error, match="from the callback") as _kept_with_its_frames:
        model.fit(spread(client, X), spread(client, Y), callbacks=fail)
    assert not hasattr(model, "model_")
    check_recovery(client)


@pytest.mark.parametrize("row", [0, 320, N_ROWS - 1])
def test_an_error_on_a_worker_reaches_a_client_that_waits_for_a_round(client, row):
    y = np.where(np.arange(N_ROWS) == row, np.nan, Y)
    with pytest.raises(ValueError, match="Input y contains NaN"):
        DaskBonsaiRegressor().fit(spread(client, X), spread(client, y), callbacks=print)


def test_what_is_no_callback_is_refused_before_any_work(client):
    unreadable = da.from_array(X).map_blocks(lambda block: 1 / 0, meta=X[:0])
    with pytest.raises(ValueError, match="callbacks must be a callable"):
        DaskBonsaiRegressor().fit(unreadable, spread(client, Y), callbacks=[3])


@pytest.mark.parametrize("worker", [2, 0], ids=["the one that reports", "another"])
def test_a_worker_that_is_lost_between_rounds_is_an_error(client, worker):
    address, pid = sorted(client.run(os.getpid).items())[worker]

    def kill(progress):
        if progress.round == 2:
            os.kill(pid, signal.SIGKILL)

    with pytest.raises(RuntimeError, match=f"{address} was lost"):
        DaskBonsaiRegressor(**ENDLESS).fit(spread(client, X), spread(client, Y), callbacks=kill)
    wait_until(lambda: address not in client.nthreads())
    check_recovery(client)
