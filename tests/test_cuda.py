"""What only the CUDA engine has. The other files' `device` tests also run under `--gpu`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from bonsai import BonsaiClassifier, BonsaiRegressor, Dataset
from bonsai._training import booster
from tests.support import FIXED, as_classes, assert_identical, file_bytes, make_table, through

pytestmark = pytest.mark.gpu


@pytest.fixture
def engines(monkeypatch):
    """Collect each fit's engine with its rows."""
    made, make_engine = [], booster.make_engine

    def record(rows, *arguments):
        made.append((make_engine(rows, *arguments), rows))
        return made[-1][0]

    monkeypatch.setattr(booster, "make_engine", record)
    return made


def assert_same_file(estimator, X, y, weights=None, **paths):
    expected = file_bytes(estimator.set_params(device="cpu").fit(X, y, weights))
    through(estimator.set_params(device="cuda"), **paths)
    assert file_bytes(estimator.fit(X, y, weights)) == expected


LAYOUTS = {
    "by row": np.ascontiguousarray,
    "by column": np.asfortranarray,
    "every other column": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed rows": lambda X: X[::-1],
    "reversed, by column": lambda X: np.asfortranarray(X)[::-1],
}


@pytest.mark.parametrize("max_bin", [255, 1000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("drops_rows", [False, True])
def test_device_bins_equal_the_hosts(engines, layout, dtype, max_bin, drops_rows):
    X, y = make_table(3001, 70, missing=0.05)
    rng = np.random.default_rng(0)
    X[:, 1] = rng.choice([-np.inf, -1, -0.0, 0.0, 1e-40, 1, np.inf, np.nan, -999.1], len(X))
    X[:, 40] = X[:, 40].round(1)
    weights = np.arange(len(X)) % 3 if drops_rows else None
    model = BonsaiRegressor(n_estimators=1, max_bin=max_bin, missing=-999.1, device="cuda", **FIXED)
    through(model, chunk_bytes=20_000).fit(LAYOUTS[layout](X.astype(dtype)), y, weights)
    ((engine, rows),) = engines
    assert_identical(engine.bins(), rows.cuts.assign(rows.table, 1))


@pytest.mark.parametrize("max_bin", [255, 1000])
def test_a_view_of_a_dataset_trains_as_on_the_host(grower, max_bin):
    X, y = make_table(3000, 40, missing=0.1)
    model = BonsaiRegressor(grower=grower, n_estimators=3, max_bin=max_bin)
    assert_same_file(model, Dataset(X, max_bin=max_bin)[::2], y[::2], chunk_bytes=5000)


def test_frames_and_sparse_matrices_train_as_on_the_host(grower):
    X, y = make_table(3000, 5)
    frame = pd.DataFrame(X).assign(text=(40 * X[:, 3]).astype(int).astype(str), flag=X[:, 4] > 0.5)
    for rows in (frame, sparse.csr_array(np.where(X < 0.6, 0, X))):
        assert_same_file(BonsaiRegressor(grower=grower, n_estimators=40), rows, y)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize(
    "paths",
    [{}, {"one_table": True}, {"wide_sums": True}, {"n_slots": 4}, {"host_gradients": True}],
    ids=str,
)
def test_nodes_of_many_pieces_sum_as_on_the_host(grower, n_classes, paths):
    X, y = make_table(50_000, 45, missing=0.05)
    kind = BonsaiClassifier if n_classes else BonsaiRegressor
    model = kind(grower=grower, n_estimators=3, max_depth=7, max_leaves=60, subsample=0.9)
    assert_same_file(model, X, as_classes(y, n_classes) if n_classes else y, **paths)


@pytest.mark.parametrize("one_table", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_cells_that_would_overflow_32_bits_are_moved_out(grower, weighted, one_table):
    # The first rows hold all of the gradient, in few bins, each just under a thread's budget.
    X, y = make_table(300_000, 5)
    y[:3000] += 1e6
    X[:3000] = 0.5
    y[-1] = 1e15
    weights = np.where(np.arange(len(y)) < 3000, 150.5, 1.0) if weighted else None
    model = BonsaiRegressor(grower=grower, n_estimators=2)
    assert_same_file(model, X[:-1], y[:-1], weights[:-1] if weighted else None, one_table=one_table)
    assert_same_file(model, X, y, weights, one_table=one_table)


def test_a_level_larger_than_one_launch(grower):
    X, y = make_table(20_000, 33)
    model = BonsaiRegressor(
        grower=grower, n_estimators=2, max_depth=13, max_leaves=3000, min_data_in_leaf=1
    )
    assert_same_file(model.set_params(feature_fraction_bynode=0.5), X, y)


@pytest.mark.parametrize("objective", ["squared_error", "poisson", "log_loss"])
@pytest.mark.parametrize("weighted", [False, True])
def test_nothing_by_row_crosses_the_bus_between_trees(engines, grower, objective, weighted):
    X, y = make_table(400_000, 8)
    model = BonsaiRegressor(objective=objective)
    if objective == "log_loss":
        model, y = BonsaiClassifier(), as_classes(y, 2)
    model.set_params(**FIXED).set_params(
        grower=grower, max_depth=4, max_leaves=12, subsample=0.8, device="cuda"
    )
    for rounds in (1, 11):
        model.set_params(n_estimators=rounds).fit(X, y, X[:, 7] if weighted else None)
    first, second = (engine.traffic() for engine, _ in engines)
    per_tree = {key: (second[key] - first[key]) / 10 for key in first}
    assert first["bytes_up"] > X.nbytes
    assert per_tree["bytes_up"] + per_tree["bytes_down"] < len(X) / 2
    if grower != "leafwise":
        assert per_tree["waits"] <= 4 + 2 + weighted  # the levels, the census, the root, the cover


def test_too_little_memory_names_the_need_and_the_next_fit_works():
    X, y = make_table()
    model = through(BonsaiRegressor(n_estimators=2, device="cuda", **FIXED), device_bytes=1 << 20)
    with pytest.raises(MemoryError, match=r'needs \d+\.\d MiB.* 1\.0 MiB are free.*device="cpu"'):
        model.fit(X, y)
    assert_same_file(model, X, y, device_bytes=(257 << 20) + 100_000)


def test_fits_in_several_threads_do_not_disturb_each_other():
    def fit(seed, device):
        X, y = make_table(20_000, 10, seed=seed)
        return file_bytes(BonsaiRegressor(n_estimators=10, device=device).fit(X, y))

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(fit, range(8), ["cuda:0"] * 8))
    assert found == [fit(seed, "cpu") for seed in range(8)]
