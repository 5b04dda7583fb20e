"""SHAP values against brute-force Shapley values."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bonsai import BonsaiClassifier
from bonsai._core.matrix import Table
from bonsai._data.sources.host import HostSource
from bonsai._model.forest import Forest
from tests.support import as_classes, assert_identical, make_table, oracles
from tests.support.harness import columns, model_of, plain, random_rows, random_tree, rngs, trees_of


def brute_force(trees, base_scores, X):
    values = np.zeros((len(X), len(base_scores), X.shape[1] + 1))
    values[:, :, -1] = base_scores
    for index, tree in enumerate(trees):
        values[:, index % len(base_scores)] += [oracles.shapley_values(tree, row) for row in X]
    return values


def assert_adds_up(values, raw):
    assert (np.abs(values.sum(axis=-1) - raw) <= 1e-9 * np.abs(values).sum(axis=-1)).all()


@pytest.mark.parametrize("n_outputs", [1, 2])
@given(rngs, st.integers(1, 5))
def test_values_match_brute_force_shapley_values(n_outputs, rng, n_features):
    trees = [random_tree(rng, n_features, 10) for _ in range(2)]
    model = model_of(trees, n_features, rng.normal(size=n_outputs))
    X = random_rows(rng, 3, n_features)
    expected = brute_force(trees, model.base_scores, X)
    np.testing.assert_allclose(
        model._inference.contributions(HostSource(Table(X)), None, 1), expected, atol=1e-12
    )


def test_a_fitted_models_values_match_brute_force(grower, device):
    X, y = make_table(200, 4, missing=0.1)
    model = plain(BonsaiClassifier, grower=grower, max_depth=4, max_leaves=9, device=device)
    model.fit(X, as_classes(y, 3), y / 10)
    expected = brute_force(trees_of(model), model.model_.base_scores, X[:4])
    np.testing.assert_allclose(model.predict_contributions(X[:4]), expected, atol=1e-12)


@pytest.mark.parametrize("extra", [{}, {"subsample": 0.5, "dart_drop_rate": 0.5}])
def test_values_and_the_base_add_up_to_the_raw_prediction(grower, device, extra):
    X, y = make_table(500, 14, missing=0.1)
    depth = 9 if grower == "oblivious" else None
    params = {"grower": grower, "max_depth": depth, "max_leaves": 200, "device": device}
    model = plain(n_estimators=4, learning_rate=0.5, **params, **extra).fit(X, y)
    X, _ = make_table(150, 14, missing=0.2, seed=1)
    assert_adds_up(model.predict_contributions(X), model.predict(X))


@pytest.mark.parametrize("n_features", [1, 7, 120])
@pytest.mark.parametrize("cover_ratio", [1.0, 0.5, 1e-2])
def test_values_add_up_along_very_long_paths(n_features, cover_ratio):
    n, rng = 120, np.random.default_rng(0)
    chain = Forest.single(
        oblivious=False,
        is_split=[1, *[0, 1] * (n - 1), 0, 0],
        feature=np.arange(n) % n_features,
        threshold=np.arange(n),
        missing_left=np.zeros(n),
        gain=np.ones(n),
        value=rng.normal(size=n + 1),
        cover=cover_ratio ** np.arange(n + 1),
    )
    model = model_of([chain], n_features)
    X = np.where(rng.random((40, n_features)) < 0.02, 0, np.arange(0, 160, 4)[:, None] + 0.5)
    assert_adds_up(
        model._inference.contributions(HostSource(Table(X)), None, 1)[:, 0], model.predict_raw(X)
    )


def test_leaves_that_no_row_reached_weigh_zero_and_rows_in_them_still_add_up(device):
    X, y = columns([0, 0, 0, 1, 1], [0, 0, 1, 0, 0]), np.array([1.0, 1, 5, 20, 20])
    model = plain(grower="oblivious", device=device).fit(X, y)
    assert trees_of(model)[0].cover[model.apply([[1, 1]])] == 0
    values = model.predict_contributions([[1, 1]])
    assert values[0, -1] == pytest.approx(model.predict(X).mean(), rel=1e-14)
    assert_adds_up(values, model.predict([[1, 1]]))


def test_a_tree_that_saw_no_rows_adds_nothing(grower, device):
    X, y = make_table(20, 2)
    model = plain(grower=grower, subsample=1e-9, device=device).fit(X, y)
    assert trees_of(model)[0].cover.tolist() == [0]
    assert model.predict_contributions(X[:1]).tolist() == [[0, 0, model.model_.base_scores[0]]]


def test_a_rows_values_do_not_depend_on_its_block_or_thread():
    rng = np.random.default_rng(0)
    model = model_of([random_tree(rng, 6, 12) for _ in range(8)], 6, [0.0, 1.0])
    X = random_rows(rng, 200, 6)
    alone = [model._inference.contributions(HostSource(Table(row[None])), None, 1)[0] for row in X]
    assert_identical(model._inference.contributions(HostSource(Table(X)), None, 3), alone)


def test_a_row_is_explained_alike_alone_and_among_many(grower):
    X, y = make_table(700, missing=0.1)
    model = plain(grower=grower, n_estimators=6, max_depth=7, learning_rate=0.3).fit(X, y)
    alone = [model.predict_contributions(X[i : i + 1]) for i in range(0, 700, 23)]
    assert_identical(np.concatenate(alone), model.predict_contributions(X)[::23])
