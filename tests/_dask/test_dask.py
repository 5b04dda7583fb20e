"""Fits on a cluster of worker processes give the local model, and fail cleanly."""

import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, wait
from distributed.comm import inproc
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import bonsai
from bonsai import BonsaiClassifier, BonsaiRegressor
from bonsai.dask import DaskBonsaiRegressor
from tests._dask.cluster import (
    LAYOUTS,
    N_ROWS,
    QUICK,
    SAMPLED,
    X,
    Y,
    check_recovery,
    check_same_bytes,
    distributed_twin,
    n_fitting,
    spread,
    wait_until,
)
from tests.support import as_classes, assert_identical, file_bytes, make_table, peak_memory, through
from tests.support.harness import weights_of


@pytest.mark.parametrize(("layout", "n_workers"), list(zip(LAYOUTS, [1, 2, 3, 2], strict=True)))
def test_any_layout_gives_the_local_file(client, grower, layout, n_workers):
    local = BonsaiRegressor(grower=grower, n_estimators=4, **SAMPLED)
    assert len(check_same_bytes(client, local, layout=layout)._traffic) == n_workers


@pytest.mark.parametrize(
    "params",
    [
        {"objective": "absolute_error", "grower": "oblivious"},
        {"objective": "huber", "grower": "depthwise", "subsample": 0.6},
        {"objective": "quantile", "quantile": [0.1, 0.9], "sampler": "goss"},
        {"objective": "poisson", "sampler": "goss"},
        {"objective": "gamma", "max_bin": 1000, "n_jobs": 2},
        {"objective": "tweedie", "lambda_l1": 0.5, "min_gain_to_split": 0.1},
        {"dart_drop_rate": 0.6, "missing": 0.0},
        {"categorical_features": [6]},
        {"monotone_constraints": {3: 1, 0: -1}, "interaction_constraints": [[0, 1], [2, 3]]},
        {"monotone_constraints": {3: 1}, "grower": "oblivious", "n_jobs": 2},
    ],
    ids=lambda params: "-".join(map(str, params.values())),
)
@pytest.mark.parametrize("weights", [None, "spread"])
def test_objectives_samplers_and_constraints(client, params, weights):
    rng = np.random.default_rng(0)
    arguments = {}
    if weights:
        arguments["sample_weight"] = weights_of(weights, rng, N_ROWS) * (rng.random(N_ROWS) < 0.9)
        arguments["offset"] = rng.random(N_ROWS)
    local = BonsaiRegressor(n_estimators=3, **QUICK, **params)
    check_same_bytes(client, local, **arguments)


@pytest.mark.parametrize("paths", [{"n_slots": 4}, {"wide_sums": True}])
def test_few_histogram_slots_and_wide_cells(client, grower, paths):
    local = BonsaiRegressor(grower=grower, n_estimators=2, learning_rate=0.3, max_leaves=20)
    check_same_bytes(client, through(local, **paths))


def test_several_targets(client):
    check_same_bytes(
        client, BonsaiRegressor(n_estimators=2, **QUICK), y=np.column_stack([Y, -Y * Y])
    )


def test_shared_trees_and_the_race_that_chooses_them(client):
    weights = np.where(np.arange(N_ROWS) < 750, 0, 0.7)  # the first worker is left with no rows
    local = BonsaiClassifier(n_estimators=50, learning_rate=0.02, max_leaves=4)
    labels = as_classes(Y + np.random.default_rng(0).normal(0, 5, N_ROWS), 9)
    layout = ([0.25, 0.7], [0, 1, 2])
    model = check_same_bytes(client, local, y=labels, layout=layout, sample_weight=weights)
    assert model.params_["multi_strategy"] == "multi_output_tree"


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("class_weight", [None, "balanced", {"a": 0, "b": 2.5}])
def test_rows_sorted_by_label(client, n_classes, class_weight):
    order = np.argsort(Y)
    labels = np.array(list("abcd"))[as_classes(Y, n_classes)][order]
    local = BonsaiClassifier(n_estimators=3, learning_rate=0.3, max_leaves=8, subsample=0.8)
    local.set_params(class_weight=class_weight, early_stopping_rounds=2)
    check_same_bytes(client, local, X[order], labels, ([0.25, 0.7], [0, 1, 2]))


def test_weights_that_differ_in_kind_between_workers(client):
    layout = ([0.3, 0.6], [0, 1, 2])
    for first, last in [(1, 3), (2, 0.3), (0, 1)]:
        weights = np.where(np.arange(N_ROWS) < 900, first, last).astype(float)
        local = BonsaiRegressor(n_estimators=2, **SAMPLED)
        check_same_bytes(client, local, layout=layout, sample_weight=weights)


def test_a_worker_whose_rows_all_weigh_nothing(client, grower):
    weights = np.where(np.arange(N_ROWS) < 750, 0, 0.7)
    local = BonsaiRegressor(
        objective="huber", grower=grower, n_estimators=3, dart_drop_rate=0.9, sampler="goss"
    )
    local.set_params(learning_rate=0.3, max_leaves=8, categorical_features=[6])
    check_same_bytes(client, local, layout=([0.5], [0, 1]), sample_weight=weights)


def test_early_stopping_on_held_out_rows(client):
    local = BonsaiRegressor(n_estimators=60, learning_rate=1.0, max_leaves=20)
    assert check_same_bytes(client, local.set_params(early_stopping_rounds=2)).n_iter_ < 58


@pytest.mark.parametrize("owners", [[0, 1], [1, 1], [2, 2]])
def test_validation_rows_may_lie_anywhere(client, owners):
    X_val, y_val = make_table(300, 8, seed=1)
    local = BonsaiRegressor(n_estimators=8, learning_rate=1.0, max_leaves=20)
    model = distributed_twin(local.set_params(early_stopping_rounds=2)).fit(
        spread(client, X, "two workers"),
        spread(client, Y, "two workers"),
        X_val=spread(client, X_val, ([0.4], owners)),
        y_val=spread(client, y_val),
    )
    assert file_bytes(model) == file_bytes(local.fit(X, Y, X_val=X_val, y_val=y_val))


def test_automatic_parameters_and_warm_start(client):
    local = BonsaiClassifier(n_estimators=30, warm_start=True, max_depth=2)
    labels = as_classes(Y, 2)
    model = check_same_bytes(client, local, y=labels, layout="two workers")
    assert model.params_ == local.params_ | {"missing": model.params_["missing"]}
    model.set_params(n_estimators=33).fit(spread(client, X), spread(client, labels))
    assert file_bytes(model) == file_bytes(local.set_params(n_estimators=33).fit(X, labels))


def test_all_workers_share_one_drawn_seed(client):
    model = DaskBonsaiRegressor(n_estimators=2, random_state=None, **SAMPLED)
    model.fit(spread(client, X), spread(client, Y))
    local = BonsaiRegressor(n_estimators=2, random_state=model.params_["random_state"], **SAMPLED)
    assert_identical(model.predict(X), local.fit(X, Y).predict(X))


def test_cuts_come_from_the_same_sample(client):
    X, y = make_table(230_000, 2)
    weights = np.random.default_rng(0).integers(0, 30, len(y)).astype(float)
    local = BonsaiRegressor(n_estimators=1, learning_rate=0.3, max_leaves=4)
    check_same_bytes(client, local, X.astype(np.float32), y, sample_weight=weights)


def make_frame():
    rng = np.random.default_rng(0)
    codes = np.sort(rng.geometric(0.05, N_ROWS))
    late = np.arange(N_ROWS) > 1100
    frame = pd.DataFrame(
        {
            "number": X[:, 3],
            "text": pd.array([f"é{code}" for code in codes], "string"),
            "category": pd.Categorical(rng.integers(0, 5, N_ROWS) * 10),
            "nullable": pd.array(X[:, 6], "Int64"),
            "date": pd.to_datetime(rng.integers(0, 1000, N_ROWS), unit="D"),
            "late text": pd.Series(
                np.where(late, rng.choice(["a", "b"], N_ROWS), None), dtype=object
            ),
            "late number": pd.Series(np.where(late, Y, None), dtype=object),
        }
    )
    return frame, pd.Series(Y + 3 * (codes % 3) + frame["category"].cat.codes % 2 * 5)


def test_frames_with_categories(client, grower):
    frame, y = make_frame()
    local = BonsaiRegressor(grower=grower, n_estimators=3, max_bin=32, **SAMPLED)
    model = check_same_bytes(client, local, frame, y)
    assert list(model.model_._ensemble.schema.categories) == [1, 2, 5]
    features = spread(client, frame)
    assert_identical(model.predict(features).compute(), local.predict(frame))
    lazy = model.predict(features.persist())
    del features
    assert_identical(lazy.compute(), local.predict(frame))


def test_parquet_files_with_categories_of_their_own(client, tmp_path):
    frame, y = make_frame()
    frame = frame.iloc[:, :5].assign(label=np.where(y > y.median(), "high", "low"))
    for number, start in enumerate(range(0, N_ROWS, 250)):
        frame[start : start + 250].to_parquet(tmp_path / f"{number}.parquet")
    table = dd.read_parquet(tmp_path).astype({"text": "category", "category": "category"})
    features, labels = table.drop(columns="label"), table["label"]
    local = BonsaiClassifier(n_estimators=3, **QUICK).fit(features.compute(), labels.compute())
    assert file_bytes(distributed_twin(local).fit(features, labels)) == file_bytes(local)


@pytest.mark.parametrize("layout", ["one worker", "two workers"])
@pytest.mark.parametrize("levels", [["a", "b", "c"], [3, 5, 2**60 + 1]])
def test_a_partition_may_have_no_categories(client, levels, layout):
    def categorized(part):
        return part.assign(level=pd.Categorical(part["level"].tolist()))

    end = round(LAYOUTS[layout][0][0] * N_ROWS)
    values = np.array(levels, object)[as_classes(Y, 3)]
    values[:end] = None
    frame = pd.DataFrame({"level": pd.Series(values, dtype=object), "number": X[:, 0]})
    local = BonsaiRegressor(n_estimators=2, **QUICK).fit(categorized(frame), Y)
    features = spread(client, frame, layout).map_partitions(categorized, enforce_metadata=False)
    if layout == "one worker":  # or the scheduler may move a partition
        features = client.persist(features, workers=sorted(client.nthreads())[:1])
    assert file_bytes(distributed_twin(local).fit(features, spread(client, Y))) == file_bytes(local)


@pytest.mark.parametrize("layout", ["one worker", "two workers"])
def test_partitions_must_have_the_same_columns(client, layout):
    def renamed(part):
        return part.rename(columns={"a": "z"}) if part.index[0] else part

    def widened(block, block_id):
        return block.repeat(1 + block_id[0], axis=1)

    features = spread(client, pd.DataFrame(X, columns=list("abcdefgh")), layout)
    y, model = spread(client, Y[:, np.newaxis], layout), DaskBonsaiRegressor()
    with pytest.raises(ValueError, match=r"partitions of X differ .*'a', 'b'.* and .*'z', 'b'"):
        model.fit(features.map_partitions(renamed, meta=features, enforce_metadata=False), y)
    with pytest.raises(ValueError, match="partitions of y differ in their columns: 1 and 2"):
        model.fit(features, y.map_blocks(widened, meta=y._meta))


@pytest.mark.parametrize("step", ["none", "merge", "set_index"])
def test_columns_of_one_frame_stay_in_step(client, tmp_path, step):
    def stored(name, frame, n_files):
        dd.from_pandas(frame, n_files).to_parquet(tmp_path / name)
        return dd.read_parquet(tmp_path / name)

    names, rows = list("abcdefgh"), np.arange(N_ROWS)
    frame = pd.DataFrame(X, columns=names).assign(row=rows, tie=rows % 5)
    others = pd.DataFrame({"row": rows, "y": Y, "weight": 1 + rows % 3, "offset": rows % 7})
    whole = frame.merge(others)
    if step == "merge":
        table = stored("features", frame, 6).merge(stored("others", others[::-1], 4), on="row")
    else:
        table = stored("whole", whole, 6)
        table = table.set_index("tie") if step == "set_index" else table

    def arguments(table):
        given = {"X": names, "y": "y", "sample_weight": "weight", "offset": "offset"}
        return {name: table[columns] for name, columns in given.items()}

    local = BonsaiRegressor(n_estimators=2, **QUICK).fit(**arguments(whole))  # in any order
    model = distributed_twin(local).fit(**arguments(table))
    assert file_bytes(model) == file_bytes(local)
    assert model.score(**arguments(table)) == pytest.approx(local.score(**arguments(whole)), 1e-12)
    lazy = model.predict(table[names], offset=table["offset"])
    expected = local.predict(whole[names], offset=whole["offset"])
    assert_identical(np.sort(lazy.compute()), np.sort(expected))


def test_arguments_may_be_partitioned_differently(client):
    local = BonsaiRegressor(n_estimators=2, **SAMPLED)
    features = da.from_array(X, chunks=(400, 3))
    unknown = features[da.from_array(Y > 12, chunks=400)]
    model = distributed_twin(local).fit(unknown, dd.from_array(Y[Y > 12], chunksize=170), 2.0)
    assert file_bytes(model) == file_bytes(local.fit(X[Y > 12], Y[Y > 12], 2.0))


@pytest.mark.parametrize(
    "change", [lambda rows: rows[rows[:, 0] > 0.3], lambda rows: rows.repeat(2, axis=0)]
)
def test_an_array_may_misstate_its_chunks(client, change):
    table = np.column_stack([X, Y])
    changed, rows = spread(client, table).map_blocks(change, meta=table[:0]), change(table)
    local = BonsaiRegressor(n_estimators=2, **SAMPLED).fit(rows[:, :-1], rows[:, -1])
    model = distributed_twin(local).fit(changed[:, :-1], changed[:, -1])
    assert file_bytes(model) == file_bytes(local)


def test_two_fits_at_once(client):
    local = BonsaiRegressor(n_estimators=3, **QUICK).fit(X, Y)
    data = spread(client, X), spread(client, Y)
    with ThreadPoolExecutor(2) as pool:
        models = list(pool.map(lambda _: distributed_twin(local).fit(*data), range(2)))
    assert [file_bytes(model) for model in models] == [file_bytes(local)] * 2


def test_fits_within_tasks_that_take_every_thread(client):
    def fit(model, X, y):
        return model.fit(da.from_array(X, chunks=(500, -1)), da.from_array(y))

    local = BonsaiRegressor(n_estimators=2, **QUICK).fit(X, Y)
    futures = [
        client.submit(fit, distributed_twin(local), X, Y, workers=[address], pure=False)
        for address in client.nthreads()
    ]
    assert [file_bytes(future.result(timeout=60)) for future in futures] == [file_bytes(local)] * 3


def test_workers_that_are_threads_of_the_client(monkeypatch):
    monkeypatch.setattr(inproc.global_manager, "_ip", "127.0.0.1")
    cluster = LocalCluster(
        n_workers=2,
        processes=False,
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=50,
    )
    with cluster, Client(cluster) as client:
        assert client.scheduler.address.startswith("inproc://")
        X, y = make_table(N_ROWS, 60)  # whose histograms are too large to go inline
        local = BonsaiRegressor(n_estimators=2, **QUICK)
        model = check_same_bytes(client, local, X, y, "two workers")
        data = spread(client, X, "two workers"), spread(client, y, "two workers")
        assert model.fit(*data, callbacks=lambda progress: True).n_iter_ == 1


def test_lazy_predictions_keep_persisted_rows_alive(client):
    local = BonsaiRegressor(n_estimators=2, **QUICK)
    lazy = check_same_bytes(client, local).predict((da.from_array(X, (400, -1)) * 1).persist())
    gc.collect()
    time.sleep(0.5)  # for the scheduler to hear of any future that was released
    assert_identical(lazy.compute(), local.predict(X))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_predictions_are_lazy_and_equal_local_ones(client, n_classes):
    local = BonsaiClassifier(n_estimators=2, **QUICK)
    model = check_same_bytes(client, local, y=np.array(["x", "y", "z"])[as_classes(Y, n_classes)])
    features = spread(client, X, "empty partitions")
    methods = ["predict", "predict_proba", "decision_function", "predict_contributions", "apply"]
    for method in [*methods, "predict_interactions"]:
        lazy, expected = getattr(model, method)(features), getattr(local, method)(X)
        assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
        assert_identical(lazy.compute(), expected)
        assert_identical(getattr(model, method)(X), expected)
    shifted = model.predict_proba(features, offset=da.from_array(Y, chunks=700))
    assert_identical(shifted.compute(), local.predict_proba(X, offset=Y))

    unreadable = features.map_blocks(lambda block: 1 / 0, meta=X[:0])
    lazy = model.predict(unreadable)
    with pytest.raises(ZeroDivisionError):
        lazy.compute()
    with pytest.raises(ValueError, match="has 3 features"):
        model.predict(features[:, :3])
    with pytest.raises(TypeError, match="staged"):
        model.staged_predict(features)


def test_the_result_is_an_ordinary_estimator(client, tmp_path):
    features, y = spread(client, X), spread(client, Y)
    with pytest.raises(NotFittedError):
        DaskBonsaiRegressor().predict(features)
    model = clone(DaskBonsaiRegressor(n_estimators=2, **QUICK)).fit(features, y)
    model.save(tmp_path / "model")
    for ordinary in (bonsai.load(tmp_path / "model"), model.to_local()):
        assert type(ordinary) is BonsaiRegressor
        assert b"dask" not in pickle.dumps(ordinary)
        assert_identical(ordinary.predict(X), model.predict(features).compute())
    assert b"bonsai._" not in pickle.dumps(model)
    assert file_bytes(pickle.loads(pickle.dumps(model))) == file_bytes(model)
    assert model.score(features, y) == model.to_local().score(X, Y)


def test_the_client_holds_no_rows(client):
    def peak(n_rows):
        features = da.random.default_rng(0).random((n_rows, 4), chunks=(n_rows // 3, 4))
        model = DaskBonsaiRegressor(n_estimators=1, learning_rate=0.1, max_leaves=4)
        return peak_memory(lambda: model.fit(features, features[:, 0]))

    assert peak(1_500_000) < peak(15_000) + 1_000_000  # under a byte a row


@pytest.mark.parametrize(
    ("params", "name"),
    [
        ({"objective": lambda y, raw: (raw - y, 1)}, "callable objective"),
        ({"scoring": ["r2", "explained_variance"], "early_stopping_rounds": 3}, "scoring"),
    ],
)
def test_what_cannot_be_exact_is_refused_by_name(params, name):
    with pytest.raises(ValueError, match=f"does not take (a )?{name}"):
        DaskBonsaiRegressor(**params).fit(da.from_array(X), da.from_array(Y))


def test_bad_arguments_are_named(client):
    model, features, y = DaskBonsaiRegressor(), spread(client, X), spread(client, Y)
    with pytest.raises(TypeError, match="y must be a Dask array"):
        model.fit(features, Y)
    with pytest.raises(ValueError, match="y has 1499 rows, and the features have 1500"):
        model.fit(features, y[1:])
    with pytest.raises(ValueError, match="X has 0 rows"):
        model.fit(features[:0], y[:0])
    with pytest.raises(ValueError, match="sample_weight is zero for every row"):
        model.fit(features, y, 0 * y)
    with pytest.raises(ZeroDivisionError):
        model.fit(features, y.map_blocks(lambda block: 1 / 0, meta=Y[:0]))


def test_warnings_reach_the_client(client):
    with pytest.warns(UserWarning, match="rescale the weights") as caught:
        DaskBonsaiRegressor(n_estimators=1, lambda_l2=1, **QUICK).fit(
            spread(client, X), spread(client, Y), 1 / N_ROWS
        )
    assert len(caught) == 1


def test_the_import_names_the_extra():
    program = "import sys; sys.modules['distributed'] = None; import bonsai.dask"
    result = subprocess.run([sys.executable, "-P", "-c", program], capture_output=True, text=True)
    assert "pip install 'dask[" in result.stderr


def check_ends_promptly(client, fault, error, match=None, layout="interleaved"):
    """Run `fault` once an endless fit is under way."""
    model = DaskBonsaiRegressor(n_estimators=10**7, learning_rate=1e-6, max_leaves=8)
    data, struck = (spread(client, X, layout), spread(client, Y, layout)), []

    def strike():
        wait_until(lambda: n_fitting(client) == len(set(LAYOUTS[layout][1])))
        time.sleep(0.3)
        struck.append(time.monotonic())
        fault()

    thread = threading.Thread(target=strike)
    thread.start()
    with pytest.raises(error, match=match):
        model.fit(*data)
    assert time.monotonic() - struck[0] < 30
    thread.join()
    assert not hasattr(model, "model_")


def test_an_error_on_one_worker_ends_the_fit_on_all(client):
    y = np.where(np.arange(N_ROWS) == 320, np.nan, Y)
    with pytest.raises(ValueError, match="Input y contains NaN"):
        DaskBonsaiRegressor().fit(spread(client, X), spread(client, y))
    check_recovery(client)


@pytest.mark.parametrize("layout", ["one worker", "interleaved"])
def test_ctrl_c_ends_the_fit_on_all_workers(client, layout):
    def interrupt():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    check_ends_promptly(client, interrupt, KeyboardInterrupt, layout=layout)
    check_recovery(client)


def outlive_ttl(client, address):
    """Have the scheduler find now that a worker has been silent for too long."""

    async def check(dask_scheduler):
        dask_scheduler.workers[address].last_seen -= 2 * dask_scheduler.worker_ttl
        await dask_scheduler.check_worker_ttl()

    time.sleep(1)  # for a heartbeat that is on its way
    client.run_on_scheduler(check)


def test_a_slow_worker_is_waited_for(client):
    local = BonsaiRegressor(n_estimators=2, **QUICK).fit(X, Y)
    data = client.persist([spread(client, X), spread(client, Y)])
    wait(data)
    _, pid = client.run(os.getpid).popitem()
    os.kill(pid, signal.SIGSTOP)
    resumption = threading.Timer(25, os.kill, (pid, signal.SIGCONT))
    resumption.start()
    try:
        assert file_bytes(distributed_twin(local).fit(*data)) == file_bytes(local)
    finally:
        resumption.join()


def test_a_silent_worker_is_an_error(client):
    address, pid = client.run(os.getpid).popitem()

    def fault():
        os.kill(pid, signal.SIGSTOP)
        outlive_ttl(client, address)

    check_ends_promptly(client, fault, RuntimeError, f"{address} was lost.*worker-ttl")
    wait_until(lambda: address not in client.nthreads())
    check_recovery(client)


def test_a_worker_that_is_silent_from_the_start_is_an_error(client):
    data = client.persist([spread(client, X), spread(client, Y)])
    wait(data)
    address, pid = client.run(os.getpid).popitem()
    os.kill(pid, signal.SIGSTOP)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(outlive_ttl, client, address)
        with pytest.raises(RuntimeError, match=address):
            DaskBonsaiRegressor().fit(*data)
    wait_until(lambda: address not in client.nthreads())
    check_recovery(client)


def test_a_lost_worker_is_an_error_and_the_next_fit_works(client):
    address, pid = client.run(os.getpid).popitem()
    lost = f"{address} was lost"
    check_ends_promptly(client, lambda: os.kill(pid, signal.SIGKILL), RuntimeError, lost)
    wait_until(lambda: address not in client.nthreads())
    check_recovery(client)
