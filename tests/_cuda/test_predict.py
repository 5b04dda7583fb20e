"""Scores and SHAP values on a GPU, against the host's."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given

from bonsai import BonsaiClassifier, BonsaiRegressor, Dataset, Model
from bonsai._core.matrix import Table
from bonsai._data.bin_mapper import BinMapper
from bonsai._data.schema import Schema
from bonsai._data.sources.host import HostSource
from bonsai._model import on_device
from bonsai._model.ensemble import Ensemble
from bonsai._model.forest import Forest
from bonsai._runtime.devices import cuda
from tests.support import as_classes, assert_identical, make_table, traffic_of
from tests.support.harness import VALUES, model_of, plain, random_rows, random_tree, rngs

pytestmark = pytest.mark.gpu


@pytest.fixture
def served(monkeypatch):
    """Offer the GPU every job past the path for a few rows, and collect whether it served."""
    answers = []
    monkeypatch.setattr(on_device, "LEAST_SCORED", 0)
    monkeypatch.setattr(on_device, "LEAST_EXPLAINED", 0)

    def record(call, *arguments):
        result = call(*arguments)
        answers.append(result is not None and result is not False)
        return result

    for name in ("scores", "explain"):
        monkeypatch.setattr(on_device, name, partial(record, getattr(on_device, name)))
    return answers


def assert_close(values, expected):
    """Within 1e-5 of the total magnitude of a row's values."""
    assert values.shape == expected.shape
    assert (np.abs(values - expected).sum(axis=-1) <= 1e-5 * np.abs(expected).sum(axis=-1)).all()


def assert_same_results(model, X, **offset):
    raw = getattr(model, "decision_function", model.predict)
    model.set_params(device="cpu")
    expected = raw(X, **offset), model.predict_contributions(X, **offset)
    model.set_params(device="cuda")
    assert_identical(raw(X, **offset), expected[0])
    assert_close(model.predict_contributions(X, **offset), expected[1])


@pytest.mark.parametrize("max_bin", [255, 1000])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_device_predictions_equal_the_hosts_and_shap_is_close(served, grower, n_classes, max_bin):
    X, y = make_table(3000, 9, missing=0.1)
    levels = np.nan_to_num(300 * X[:, 3]).astype(int).astype(str)
    frame = pd.DataFrame(X).assign(text=np.where(np.isnan(X[:, 3]), None, levels))
    model = BonsaiClassifier(grower=grower, n_estimators=11, max_bin=max_bin)
    for rows in (X, frame):
        model.fit(rows[:2000], as_classes(y, n_classes)[:2000])
        assert_same_results(model, rows)
        assert_same_results(model, rows, offset=y / 20)
    assert served == [True] * 8


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_any_mixed_forest_scores_and_explains_as_on_the_host(served, n_outputs):
    @given(rngs)
    def check(rng):
        trees = [random_tree(rng, 5, 14) for _ in range(n_outputs * rng.integers(1, 7))]
        forest = Forest.join(trees)
        forest.set_size[:] = 0
        cuts = BinMapper.from_cuts([np.unique(VALUES[:-1])] * 5, 255)
        model = Model(Ensemble(np.ones(n_outputs), forest, Schema(5), cuts))
        table = Table(random_rows(rng, 300, 5))
        served.clear()
        scores = model._inference.scores(HostSource(table), None, 1, device="cuda")
        assert_identical(scores, model._inference.scores(HostSource(table), None, 1))
        values = model._inference.contributions(HostSource(table), None, 1, "cuda")
        assert_close(values, model._inference.contributions(HostSource(table), None, 1))
        assert served == [True, True]

    check()


@pytest.mark.parametrize("n_rows", [300, 513, 1023, 1024, 1025, 1281])
def test_the_rows_of_a_last_partial_block_are_scored_once(served, grower, n_rows):
    X, y = make_table(n_rows, 5, missing=0.1)
    model = plain(grower=grower, n_estimators=5, max_depth=3).fit(X, y)
    assert_same_results(model, X)
    assert_same_results(model, X, offset=y)
    assert served == [True] * 4


@pytest.mark.parametrize("scale", [1e-60, 1, 1e60])
def test_deep_trees_at_any_scale_in_several_batches(served, monkeypatch, scale):
    monkeypatch.setattr(on_device, "BATCH_BYTES", 200_000)
    X, y = make_table(2500, 24, missing=0.05)
    model = plain(grower="leafwise", max_depth=30, max_leaves=1000, n_estimators=3)
    model.set_params(learning_rate=0.3, feature_fraction_bynode=0.2).fit(X, scale * y)
    assert max(tree.depth for tree in model.model_.trees) > 16
    assert_same_results(model, X)
    assert served == [True, True]


def test_the_host_serves_what_the_device_cannot(served, monkeypatch):
    X = np.arange(300.0)[:, None]
    stump = Forest.single(
        oblivious=True, feature=[0], threshold=[7.25], missing_left=[0], value=[0, 1]
    )
    between_edges = model_of([stump], 1)._inference.scores(
        HostSource(Table(X)), None, 1, device="cuda"
    )
    assert_identical(between_edges, (X > 7.25).astype(float))
    assert not served

    def refuse(*_):
        raise MemoryError

    monkeypatch.setattr(cuda(), "BinnedRows", refuse)
    assert_same_results(plain().fit(X, X[:, 0]), X)
    assert served == [False, False]


def test_a_tree_too_deep_for_the_device_is_explained_on_the_host(served):
    X = np.eye(60)
    model = plain(max_depth=None).fit(X, np.arange(60.0) ** 2 * (-1) ** np.arange(60))
    assert model.model_.trees[0].depth > 48
    assert_same_results(model, np.tile(X, (5, 1)))
    assert served == [True, False]


def test_small_batches_stay_on_the_host_and_large_ones_do_not():
    X, y = make_table(200_000, 5)
    model = BonsaiRegressor(n_estimators=100, device="cuda").fit(X[:2000], y[:2000])
    for method in (model.predict, model.predict_contributions):
        assert traffic_of(method, X[:300])["bytes_up"] == 0
        assert traffic_of(method, X)["bytes_up"] >= X.nbytes


def test_threads_predict_from_one_dataset_on_a_gpu():
    X, y = make_table(20_000)
    model = BonsaiRegressor(n_estimators=20).fit(X, y)
    data = Dataset(X, reference=model, device="cuda")
    with ThreadPoolExecutor(8) as pool:
        scores = list(pool.map(model.predict, [data[i::8] for i in range(8)]))
        values = list(pool.map(model.predict_contributions, [data[i::8] for i in range(8)]))
    for i in range(8):
        assert_identical(scores[i], model.predict(X[i::8]))
        assert_close(values[i], model.predict_contributions(X[i::8]))


def test_interactions_of_rows_on_the_device_are_those_of_the_host(served):
    X, y = make_table(300, missing=0.1)
    model = plain(n_estimators=3, device="cuda").fit(X, y)
    values = model.predict_interactions(pytest.importorskip("cupy").array(X))
    assert_identical(values, model.predict_interactions(X))
    assert_identical(values, model.set_params(device="cpu").predict_interactions(X))
    assert not served
