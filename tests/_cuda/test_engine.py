"""What only the CUDA engine has. The other files' `device` tests also run under `--gpu`."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from bonsai import BonsaiClassifier, BonsaiRegressor, Dataset
from tests.support import FIXED, as_classes, file_bytes, make_table, through, traffic_of
from tests.support.harness import weights_of

pytestmark = pytest.mark.gpu


def assert_same_file(estimator, X, y, weights=None, **paths):
    expected = file_bytes(estimator.set_params(device="cpu").fit(X, y, weights))
    through(estimator.set_params(device="cuda"), **paths)
    assert file_bytes(estimator.fit(X, y, weights)) == expected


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
    [
        {},
        {"shared_bytes": 65_536},
        {"n_processors": 1},
        {"n_processors": 1, "shared_bytes": 65_536},
        {"n_processors": 8},
        {"n_processors": 30, "shared_bytes": 65_536},
        {"wide_sums": True},
        {"n_slots": 4},
        {"host_gradients": True},
    ],
    ids=str,
)
def test_nodes_of_many_pieces_sum_as_on_the_host(grower, n_classes, paths):
    X, y = make_table(50_000, 45, missing=0.05)
    kind = BonsaiClassifier if n_classes else BonsaiRegressor
    model = kind(grower=grower, n_estimators=3, max_depth=7, max_leaves=60, subsample=0.9)
    assert_same_file(model, X, as_classes(y, n_classes) if n_classes else y, **paths)


@pytest.mark.parametrize("shared_bytes", [None, 65_536])
@pytest.mark.parametrize("n_columns", [5, 12, 20])
@pytest.mark.parametrize("weighted", [False, True])
def test_cells_that_would_overflow_32_bits_are_moved_out(grower, weighted, n_columns, shared_bytes):
    # The first rows hold all of the gradient, in few bins, each just under a thread's budget.
    X, y = make_table(300_000, n_columns)
    y[:3000] += 1e6
    X[:3000] = 0.5
    y[-1] = 1e15
    weights = np.where(np.arange(len(y)) < 3000, 150.5, 1.0) if weighted else None
    model = BonsaiRegressor(grower=grower, n_estimators=2)
    assert_same_file(
        model, X[:-1], y[:-1], weights[:-1] if weighted else None, shared_bytes=shared_bytes
    )
    assert_same_file(model, X, y, weights, shared_bytes=shared_bytes, n_processors=1)


@pytest.mark.parametrize("n_rows", [40, 1023, 2047, 2048, 9000])
@pytest.mark.parametrize("sign", [1, -1])
def test_rows_of_every_size_sum_exactly_in_one_cell(grower, n_rows, sign):
    # Sizes straddle the limit of a piece's 32-bit sums, and most rows share a bin of feature 1.
    X, _ = make_table(n_rows, 6)
    X[:, 1], X[:, 2] = X[:, 1] > 0.9, (5 * X[:, 2]).round()
    rng = np.random.default_rng(0)
    y = sign * np.ldexp(1.0, rng.integers(0, 30, n_rows) * (rng.random(n_rows) < 0.05))
    params = FIXED | {"grower": grower, "min_data_in_leaf": 1, "categorical_features": [2]}
    model = BonsaiRegressor(n_estimators=3, **params)
    for weights in (None, 0.5 + np.abs(y[::-1])):
        assert_same_file(model, X, y, weights)
        assert_same_file(model, X, y * (1 - 2 * X[:, 1]), weights)


@pytest.mark.parametrize("min_gain", [0.0, 300.0])
def test_nodes_divide_alike_ahead_of_the_host_and_after_it(min_gain):
    # One processor divides up to 32,768 rows ahead, so a tree has levels of both kinds.
    X, y = make_table(70_000, 9, missing=0.05)
    params = FIXED | {"max_leaves": 40, "min_gain_to_split": min_gain, "n_estimators": 3}
    for paths in ({}, {"n_processors": 1}, {"n_processors": 1, "n_slots": 9}):
        assert_same_file(BonsaiRegressor(**params), X, y, **paths)


@pytest.mark.parametrize("n_columns", [1, 8, 9, 16, 17, 32, 40, 48, 49, 140])
@pytest.mark.parametrize("shared_bytes", [65_536, 101_376])
def test_any_width_of_the_last_panel_sums_as_on_the_host(n_columns, shared_bytes):
    X, y = make_table(20_000, n_columns, missing=0.05)
    X[:, 0] = (9 * X[:, 0]).round()
    params = FIXED | {"n_estimators": 2, "categorical_features": [n_columns - 1]}
    for model, target in (BonsaiRegressor(), y), (BonsaiClassifier(), as_classes(y, 2)):
        for n_processors in (None, 1):  # with few, a panel's last block scans it
            paths = {"shared_bytes": shared_bytes, "n_processors": n_processors}
            assert_same_file(model.set_params(**params), X[:, ::-1], target, **paths)


@pytest.mark.parametrize("n_columns", [7, 64, 65])
@pytest.mark.parametrize("n_processors", [None, 6])
@pytest.mark.parametrize("monotone", [None, {0: 1, 3: -1}], ids=["free", "monotone"])
def test_batches_of_many_nodes_are_searched_as_on_the_host(
    grower, monotone, n_processors, n_columns
):
    X, y = make_table(40_000, n_columns, missing=0.05)
    X[:, 1], X[:, 2], X[:, -1] = (250 * X[:, 1] ** 3).round(), (2 * X[:, 2]).round(), X[:, 0]
    y[::5000] *= 1e9  # too large for an entry
    params = {"max_depth": 9, "max_leaves": 300, "min_data_in_leaf": 2, "n_estimators": 2}
    params |= {"feature_fraction": 0.8, "feature_fraction_bynode": 0.6, "encode_categories": False}
    params |= {"categorical_features": [1, 2], "monotone_constraints": monotone, "grower": grower}
    for model, target in (BonsaiRegressor(), y), (BonsaiClassifier(), as_classes(y, 2)):
        assert_same_file(model.set_params(**params), X, target, n_processors=n_processors)


def test_a_bin_may_hold_more_rows_than_a_piece_can_count():
    X = np.tile(np.float32(np.arange(300_000) < 900)[:, None], 70)
    y = np.arange(len(X)) < 1000
    assert_same_file(BonsaiRegressor(**FIXED, n_estimators=1), X, y, n_processors=1)


@pytest.mark.parametrize("max_bin", [300, 1024, 3000, 9000])
@pytest.mark.parametrize(
    "paths", [{}, {"shared_bytes": 65_536, "n_processors": 1}, {"wide_sums": True}], ids=str
)
def test_two_byte_bins_sum_as_on_the_host(grower, max_bin, paths):
    X, y = make_table(60_000, 43, missing=0.05)
    X[:, 1], X[:, 40] = (280 * X[:, 1] ** 3).round(), (2 * X[:, 40]).round()
    X[:3000, 2:9] = 0.5
    y[:3000] += 1e6  # their cells wrap around, upwards and then downwards
    y[1500:3000] -= 2e6
    params = {"max_bin": max_bin, "n_estimators": 2, "grower": grower, "feature_fraction": 0.8}
    params |= {"categorical_features": [1, 40], "encode_categories": False}
    heavy = np.where(np.arange(len(y)) < 3000, 150.5, 1.0)
    assert_same_file(BonsaiRegressor(**params), X, y, **paths)
    assert_same_file(BonsaiRegressor(**params), X, y, heavy, **paths)
    assert_same_file(BonsaiClassifier(**params), X, as_classes(y, 2), **paths)


def test_the_most_bins_that_a_feature_can_have(grower):
    X, y = make_table(70_000, 3, missing=0.01)
    assert_same_file(BonsaiRegressor(grower=grower, n_estimators=2, max_bin=65_536, **FIXED), X, y)


@pytest.mark.parametrize("objective", ["squared_error", "quantile", "tweedie", "log_loss"])
@pytest.mark.parametrize("kind", [None, "whole", "spread"])
def test_losses_summed_on_the_device_equal_the_hosts(objective, kind):
    X, y = make_table(40_000, missing=0.05)
    rng = np.random.default_rng(0)
    model = BonsaiRegressor(objective=objective, quantile=[0.2, 0.7])
    if objective == "log_loss":
        model, y = BonsaiClassifier(), as_classes(y, 3)
    elif objective == "squared_error":
        y = np.column_stack([y, y]) * np.ldexp(1.0, rng.integers(-40, 40, (len(y), 2)))
    model.set_params(n_estimators=4, early_stopping_rounds=4, validation_fraction=0.5, **FIXED)
    assert_same_file(model, X, y, weights_of(kind, rng, len(y)))


def test_a_level_larger_than_one_launch(grower):
    X, y = make_table(20_000, 33)
    model = BonsaiRegressor(
        grower=grower, n_estimators=2, max_depth=13, max_leaves=3000, min_data_in_leaf=1
    )
    assert_same_file(model.set_params(feature_fraction_bynode=0.5), X, y)


@pytest.mark.parametrize("objective", ["squared_error", "poisson", 2, 3])
@pytest.mark.parametrize("extra", [None, "weights", "validation", "categories"])
def test_nothing_by_row_crosses_the_bus_between_trees(grower, objective, extra):
    X, y = make_table(400_000, 8)
    X[:, 6] = (20 * X[:, 6]).round()
    model = BonsaiRegressor(objective=objective)
    if objective in (2, 3):
        model, y = BonsaiClassifier(), as_classes(y, objective)
    model.set_params(**FIXED).set_params(
        grower=grower, max_depth=4, max_leaves=12, subsample=0.8, device="cuda"
    )
    model.set_params(categorical_features=[6] if extra == "categories" else None)
    more = {"weights": {"sample_weight": X[:, 7]}, "validation": {"X_val": X, "y_val": y}}
    first, second = (
        traffic_of(model.set_params(n_estimators=rounds).fit, X, y, **more.get(extra, {}))
        for rounds in (1, 11)
    )
    per_tree = {key: (second[key] - first[key]) / 10 / model.model_.n_outputs for key in first}
    assert first["bytes_up"] > X.size
    assert per_tree["bytes_up"] + per_tree["bytes_down"] < len(X) * 3 / 4  # under a byte a row
    if grower != "leafwise":  # one wait for each level, that of the leaves included
        assert per_tree["waits"] <= 5 + {"weights": 1, "validation": 2}.get(extra, 0)


def test_leafwise_growth_does_not_wait_for_every_leaf():
    X, y = make_table(100_000)
    model = BonsaiRegressor(n_estimators=10, device="cuda", **FIXED | {"max_leaves": 255})
    assert traffic_of(model.fit, X, y)["waits"] < 10 * 255 / 6
    assert {tree.n_leaves for tree in model.model_.trees} == {255}


def test_a_leafwise_tree_waits_once_for_each_of_its_levels():
    X, y = make_table(20_000)
    y = np.exp(y) * np.random.default_rng(0).random(len(y))  # for deep trees
    model = BonsaiRegressor(device="cuda", **FIXED | {"max_leaves": 60})
    first, second = (traffic_of(model.set_params(n_estimators=n).fit, X, y) for n in (1, 21))
    depths = [tree.depth for tree in model.model_.trees][1:]
    assert min(depths) > 8
    assert second["waits"] - first["waits"] <= sum(depths) + 2 * len(depths)


def test_the_pilot_of_the_defaults_uploads_no_rows_again():
    X, y = make_table(100_000, 100)
    moved = traffic_of(BonsaiRegressor(n_estimators=1, device="cuda").fit, X, y)
    assert X.nbytes < moved["bytes_up"] < 1.1 * X.nbytes


def test_too_little_memory_names_the_need_and_the_next_fit_works():
    X, y = make_table()
    model = through(BonsaiRegressor(n_estimators=2, device="cuda", **FIXED), device_bytes=1 << 20)
    with pytest.raises(MemoryError, match=r'needs \d+\.\d MiB.* 1\.0 MiB are free.*device="cpu"'):
        model.fit(X, y)
    assert_same_file(model, X, y, device_bytes=(257 << 20) + 100_000)


def test_fits_failed_fits_and_predictions_give_their_memory_back():
    X, y = make_table(20_000)
    model = BonsaiRegressor(n_estimators=3, early_stopping_rounds=1, device="cuda")

    def use():
        data = Dataset(X, reference=model.fit(X, y), device="cuda")
        model.predict(data), model.predict_contributions(data)
        with pytest.raises(MemoryError):
            through(model, device_bytes=1).fit(data, y)

    gc.collect()
    assert traffic_of(lambda: (use(), gc.collect()))["allocations"] == 0
    kept = []
    assert traffic_of(lambda: kept.append(Dataset(X, device="cuda")))["allocations"] == 1


def test_fits_in_several_threads_do_not_disturb_each_other():
    def fit(seed, device):
        X, y = make_table(20_000, 10, seed=seed)
        return file_bytes(BonsaiRegressor(n_estimators=10, device=device).fit(X, y))

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(fit, range(8), ["cuda:0"] * 8))
    assert found == [fit(seed, "cpu") for seed in range(8)]
