"""Two worker processes that share one GPU give the file of a local fit on the CPU."""

import os

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import Client, Nanny, Scheduler, SpecCluster, wait
from scipy import sparse

from bonsai import BonsaiClassifier, BonsaiRanker, BonsaiRegressor, BonsaiSurvival
from bonsai._runtime.devices import cuda
from tests._dask.cluster import QUICK, SAMPLED, X, Y, distributed_twin, n_fitting, wait_until
from tests._dask.cluster import spread as spread_over
from tests.support import as_classes, assert_identical, file_bytes, make_table
from tests.support.labels import make_labels
from tests.support.queries import make_queries, make_survival

pytestmark = pytest.mark.gpu

WEIGHTS = np.random.default_rng(0).lognormal(size=len(Y)) * (np.arange(len(Y)) > 400)
OWNERS = 1, 0, 1, 1, 0
STOPPING = QUICK | {"early_stopping_rounds": 2}


@pytest.fixture(scope="module")
def client():
    """Two workers see the GPU, and the third sees none."""
    options = {"nthreads": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    workers = {
        name: {"cls": Nanny, "options": options | {"env": env}}
        for name, env in enumerate([{}, {}, {"CUDA_VISIBLE_DEVICES": ""}])
    }
    own = {"host": "127.0.0.1", "port": 0, "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        SpecCluster(workers, {"cls": Scheduler, "options": own}, silence_logs=50) as cluster,
        Client(cluster) as client,
    ):
        client.wait_for_workers(3)
        yield client


def addresses(client):
    """Return those of the workers with a GPU, and then that of the other."""
    is_blind = client.run(lambda: os.environ.get("CUDA_VISIBLE_DEVICES") == "")
    return sorted(is_blind, key=lambda address: (is_blind[address], address))


def spread(client, values, owners=OWNERS):
    numbers = [sorted(client.nthreads()).index(address) for address in addresses(client)]
    lazy = spread_over(client, values, ([0.001, 0.2, 0.2, 0.7], [numbers[own] for own in owners]))
    if hasattr(values, "iloc"):  # or the scheduler may move a partition to the third
        lazy = client.persist(lazy, workers=addresses(client)[:2])
    return lazy


def on_gpu(client, values):
    """Return a Dask array of CuPy blocks, made by the two workers."""
    cupy = pytest.importorskip("cupy")
    on_host, two = spread(client, values), addresses(client)[:2]
    blocks = {
        key: client.submit(cupy.asarray, future, workers=[two[owner]], pure=False)
        for (key, future), owner in zip(sorted(on_host.dask.items()), OWNERS, strict=True)
    }
    wait(list(blocks.values()))
    return da.Array(blocks, on_host.name, on_host.chunks, meta=cupy.asarray(values[:0]))


def traffic(client, call):
    """Return a call's result, and by how much it raised each of the two workers' counts."""
    two = addresses(client)[:2]
    before = client.run(lambda: cuda().traffic(), workers=two)
    result = call()
    after = client.run(lambda: cuda().traffic(), workers=two)
    return result, [{key: n - before[own][key] for key, n in after[own].items()} for own in two]


def check_same_bytes(client, local, place=spread, **given):
    model = distributed_twin(local).set_params(device="cuda")
    lazy = {name: place(client, values) for name, values in given.items()}
    _, counts = traffic(client, lambda: model.fit(**lazy))
    assert sum(own["waits"] > model.n_iter_ for own in counts) == len(model._traffic)
    assert file_bytes(model) == file_bytes(local.fit(**given))
    assert model.params_["device"] == "cuda"
    for key, losses in local.history_.items():
        assert_identical(model.history_[key], losses)
    return model, lazy


def test_every_grower(client, grower):
    local = BonsaiRegressor(grower=grower, n_estimators=4, **SAMPLED)
    assert len(check_same_bytes(client, local, X=X, y=Y)[0]._traffic) == 2


@pytest.mark.parametrize(
    "params",
    [
        {"objective": "absolute_error", "subsample": 0.6},
        {"objective": "quantile", "quantile": [0.1, 0.9], "sampler": "goss"},
        {"objective": "huber", "multi_strategy": "multi_output_tree"},
        {"objective": "gamma", "max_bin": 1000},
        {"dart_drop_rate": 0.6, "missing": 0.0},
        {"categorical_features": [6], "monotone_constraints": {3: 1}},
        {"early_stopping_rounds": 2, "scoring": ["r2", "neg_mean_absolute_error", None]},
    ],
    ids=lambda params: "-".join(map(str, params.values())),
)
@pytest.mark.parametrize("place", [spread, on_gpu], ids=["numpy", "cupy"])
def test_objectives_samplers_and_constraints(client, params, place):
    local = BonsaiRegressor(n_estimators=4, **QUICK, **params)
    check_same_bytes(client, local, place, X=X, y=Y, sample_weight=WEIGHTS, offset=X[:, 7] / 4)


@pytest.mark.parametrize("n_classes", [None, 2, 9])
def test_automatic_values_and_a_warm_start(client, n_classes):
    local = (BonsaiClassifier if n_classes else BonsaiRegressor)(n_estimators=50, warm_start=True)
    y = as_classes(Y, n_classes) if n_classes else Y
    model, lazy = check_same_bytes(client, local.set_params(max_depth=2), X=X, y=y)
    model.set_params(n_estimators=53).fit(**lazy)
    assert file_bytes(model) == file_bytes(local.set_params(n_estimators=53).fit(X, y))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("place", [spread, on_gpu], ids=["numpy", "cupy"])
def test_a_validation_set(client, n_classes, place):
    scoring = ["roc_auc_ovr", "average_precision", "f1_macro", "neg_brier_score", None]
    local, y = (
        BonsaiClassifier(n_estimators=5, scoring=scoring, **STOPPING),
        as_classes(Y, n_classes),
    )
    check_same_bytes(client, local, place, X=X, y=y, X_val=X[:300] / 2, y_val=y[:300])


def test_a_costly_metric_on_many_rows_sorted_by_label(client):
    rows, y = make_table(50_000, 3)
    local, order = BonsaiClassifier(n_estimators=3, scoring="roc_auc", **STOPPING), np.argsort(y)
    check_same_bytes(client, local, X=rows[order], y=as_classes(y, 2)[order])


def test_rankers_survival_models_and_labels(client):
    rows, y, groups = make_queries([1, 4, 40, 15] * 20)
    local = BonsaiRanker(n_estimators=5, subsample=0.7, scoring=[None, "map"], **STOPPING)
    check_same_bytes(client, local, X=rows, y=y, groups=groups)
    rows, y, _ = make_survival(600)
    local = BonsaiSurvival(objective="aft", n_estimators=5, scoring="concordance", **STOPPING)
    check_same_bytes(client, local, X=rows, y=y)
    rows, y = make_labels(900)
    local = BonsaiClassifier(n_estimators=5, scoring=["roc_auc", "f1_samples"], **STOPPING)
    check_same_bytes(client, local, X=rows, y=y)


@pytest.mark.parametrize("objective", ["squared_error", "absolute_error"])
def test_frames_with_encodings(client, objective):
    pytest.importorskip("dask.dataframe")
    shops = np.random.default_rng(0).integers(0, 90, len(Y))
    frame = pd.DataFrame(X).add_prefix("x").assign(shop=pd.Categorical(shops))
    frame["day"] = pd.to_datetime(shops * 7 % 50, unit="D")
    local = BonsaiRegressor(objective=objective, n_estimators=4, **QUICK)
    check_same_bytes(client, local, X=frame, y=Y + shops % 7 * X[:, 7] + shops % 5)


@pytest.mark.parametrize("n_empty", [0, 400])
def test_sparse_partitions(client, n_empty):
    parts = [np.where(X > 0.5, X, 0), sparse.csr_matrix((len(Y), n_empty))]
    rows = sparse.hstack(list(map(sparse.csr_matrix, parts)), "csr")
    check_same_bytes(client, BonsaiRegressor(n_estimators=3, **STOPPING), X=rows, y=Y)


def test_sparse_partitions_too_wide_for_dense_bins_are_refused(client):
    n_rows = 4_000_000
    rows = spread(client, sparse.eye(n_rows, format="csr"))
    model = distributed_twin(BonsaiRegressor(device="cuda"))
    with pytest.raises(MemoryError, match=r'sparse rows .* Use device="cpu"'):
        model.fit(rows, spread(client, np.ones(n_rows)))


def test_cupy_blocks_are_binned_where_they_lie(client):
    rows, y = make_table(2_000_000, 40)
    rows, local = rows.astype(np.float32), BonsaiRegressor(n_estimators=1, **QUICK)
    model = distributed_twin(local).set_params(device="cuda")
    lazy = on_gpu(client, rows), spread(client, y)
    _, counts = traffic(client, lambda: model.fit(*lazy))
    assert sum(own["bytes_down"] for own in counts) < rows.nbytes / 5  # the sample is a tenth
    assert file_bytes(model) == file_bytes(local.fit(rows, y))


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize("device", ["cuda", "cuda:0", "cpu"])
def test_cupy_blocks_fit_predict_and_score(client, device, dtype):
    rows, y = np.nan_to_num(X * 100).astype(dtype), as_classes(Y, 3)
    local, two = BonsaiClassifier(n_estimators=3, **QUICK).fit(rows, y), addresses(client)[:2]
    lazy = on_gpu(client, rows), on_gpu(client, y)
    model = distributed_twin(local).set_params(device=device).fit(*lazy)
    assert file_bytes(model) == file_bytes(local)
    for method in ("predict", "predict_proba", "apply"):
        predicted = getattr(model, method)(lazy[0]).compute(workers=two)
        assert_identical(predicted, getattr(local, method)(rows))
    values = model.predict_contributions(lazy[0]).compute(workers=two)
    np.testing.assert_allclose(values, local.predict_contributions(rows), atol=1e-4)
    with dask.annotate(workers=two):
        assert model.score(*lazy) == local.score(rows, y)


def test_large_lazy_predictions_use_the_gpu_where_there_is_one(client):
    local = BonsaiRegressor(n_estimators=100, **QUICK)
    model, _ = check_same_bytes(client, local, X=X, y=Y)
    rows = np.tile(X, (500, 1))
    lazy, expected = model.predict(spread(client, rows)), local.predict(rows)
    predicted, counts = traffic(client, lambda: lazy.compute(workers=addresses(client)[:2]))
    assert_identical(predicted, expected)
    assert sum(own["bytes_up"] for own in counts) > rows.nbytes / 2
    assert_identical(lazy.compute(workers=addresses(client)[2:]), expected)


def test_a_callback_stops_the_workers(client):
    local = BonsaiRegressor(n_estimators=10**6, **QUICK)
    stop = {"callbacks": lambda progress: progress.model.n_rounds == 3}
    model = distributed_twin(local).set_params(device="cuda")
    model.fit(spread(client, X), spread(client, Y), **stop)
    assert file_bytes(model) == file_bytes(local.fit(X, Y, **stop))


def test_one_worker_without_a_gpu_is_named_and_nobody_hangs(client):
    local, owners = BonsaiRegressor(n_estimators=2, **QUICK), (0, 1, 1, 2, 0)
    model = distributed_twin(local).set_params(device="cuda")
    with pytest.raises(RuntimeError, match=f"1 of the 3 .* the worker {addresses(client)[2]}, "):
        model.fit(spread(client, X, owners), spread(client, Y, owners))
    wait_until(lambda: n_fitting(client) == 0)
    check_same_bytes(client, local, X=X, y=Y)
