"""Which rows, columns and earlier trees a round uses."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bonsai import BonsaiRegressor
from bonsai._data.weights import Weights
from bonsai._training import sampling
from tests.support import make_table, oracles
from tests.support.harness import (
    assert_same_forest,
    columns,
    fit_gradients,
    grow,
    plain,
    rngs,
    settings_for,
    trees_of,
    weights_of,
)


def goss(gradients, weights=None, round_index=0, top=0.2, other=0.1):
    settings = settings_for(1, goss_top_rate=top, goss_other_rate=other)
    flags, factors = sampling.goss(
        gradients, Weights.of(weights, gradients.shape[1]), settings, round_index
    )
    return flags.astype(bool), factors


def test_subsample_alone_takes_effect(grower, device):
    X, y = make_table(3000)
    model = BonsaiRegressor(subsample=0.3, grower=grower, n_estimators=5, device=device).fit(X, y)
    np.testing.assert_allclose([tree.cover.sum() for tree in trees_of(model)], 900, rtol=0.1)


@pytest.mark.parametrize("seed", [0, 2**32 - 1])
def test_each_round_draws_its_rows_by_seed_round_and_position(grower, device, seed):
    X, y = make_table(700)
    params = {"subsample": 0.3, "random_state": seed}
    model = plain(grower=grower, n_estimators=3, device=device, **params).fit(X, y)
    for index, (tree, leaves) in enumerate(zip(trees_of(model), model.apply(X).T, strict=True)):
        selected = oracles.uniform(oracles.random_hash(seed, 0, index), 700) < 0.3
        np.testing.assert_array_equal(tree.cover, np.bincount(leaves, selected, len(tree.cover)))
        on_host = sampling.bernoulli_flags(settings_for(6, **params), index, 700)
        np.testing.assert_array_equal(on_host, selected)


@pytest.mark.parametrize("subsample", [0.5, 0.9])
@pytest.mark.parametrize(("n_jobs", "n_values"), [(1, 20), (3, 20), (2, 300)])
def test_rows_left_out_add_nothing_to_a_tree(grower, device, subsample, n_jobs, n_values):
    rng = np.random.default_rng(0)
    X = rng.integers(n_values, size=(20_001, 5)).astype(float)
    g = X[:, 0] // 4 % 3 - X[:, 1] // 8 % 2 + rng.integers(-2, 3, len(X))  # exact at any scale
    h = rng.integers(1, 5, len(X)) / 4
    rows = oracles.uniform(oracles.random_hash(0, 0, 0), len(X)) < subsample
    params = {"grower": grower, "max_bin": 400, "n_jobs": n_jobs, "device": device}
    expected = grow(X[rows], g[rows], h[rows], **params)
    found = grow(X, g, h, subsample=subsample, **params)
    for name in ("feature", "threshold", "cover", "value"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))


@pytest.mark.parametrize("params", [{"subsample": 0.5}, {"sampler": "goss"}])
def test_rows_of_weight_zero_do_not_shift_the_draws(grower, device, params):
    X, y = make_table()
    kept = np.arange(600) % 3 > 0
    model = plain(grower=grower, n_estimators=3, device=device, **params)
    expected = model.fit(X[kept], y[kept]).model_._ensemble.forest
    assert_same_forest(model.fit(X, y, kept.astype(float)).model_._ensemble.forest, expected)


@given(rngs, st.integers(1, 3), st.sampled_from([None, "whole", "spread"]), st.integers(0, 9))
def test_goss_matches_the_oracle(rng, n_outputs, weight_kind, round_index):
    gradients, weights = rng.normal(size=(n_outputs, 200)), weights_of(weight_kind, rng, 200)
    sizes = np.abs(gradients).sum(axis=0) * (1 if weights is None else weights)
    top = sizes >= np.sort(sizes)[-40]
    drawn = oracles.uniform(oracles.random_hash(0, 0, round_index), 200) < 0.1 / 0.8
    flags, factors = goss(gradients, weights, round_index)
    np.testing.assert_array_equal(flags, top | drawn)
    np.testing.assert_array_equal(factors, np.where(top, 1, 8))


@pytest.mark.parametrize("n_sizes", [1, 2, 10**9])
def test_goss_keeps_its_rates_and_sums_even_when_gradients_tie(n_sizes):
    gradients = np.sort(np.random.default_rng(0).integers(1, n_sizes + 1, (1, 100_000)) / n_sizes)
    flags, factors = goss(gradients)
    assert flags.mean() == pytest.approx(0.3, rel=0.02)
    assert (factors == 1).mean() == pytest.approx(0.2, rel=0.02)
    assert (gradients * factors)[0, flags].sum() == pytest.approx(gradients.sum(), rel=0.02)
    if n_sizes == 1:
        assert flags[:10_000].mean() == pytest.approx(flags[-10_000:].mean(), rel=0.1)


def test_a_goss_tree_grows_on_the_kept_rows_with_the_others_amplified(grower, device):
    rng = np.random.default_rng(0)
    group = np.arange(400) % 2
    g, h = rng.normal(size=400) + 2 * group, 0.5 + rng.random(400)
    flags, factors = goss(np.array([g]))
    (tree,) = trees_of(
        fit_gradients(columns(group), g, h, sampler="goss", grower=grower, device=device)
    )
    g_sums, h_sums = (np.bincount(group, part * flags * factors) for part in (g, h))
    np.testing.assert_allclose(tree.value, -g_sums / h_sums, atol=1e-5)
    np.testing.assert_array_equal(tree.cover, np.bincount(group, flags))


def test_goss_rates_that_add_up_to_one_keep_every_row_as_it_is():
    flags, factors = goss(np.random.default_rng(0).normal(size=(1, 500)), top=0.25, other=0.75)
    assert flags.all()
    assert (factors == 1).all()


def test_feature_fraction_draws_columns_for_each_tree_and_output(grower, device):
    X, y = make_table(n_features=10)
    model = plain(
        grower=grower, n_estimators=4, feature_fraction=0.3, random_state=5, device=device
    )
    used = [set(tree.feature) for tree in trees_of(model.fit(X, columns(y, -y)))]
    for index, features in enumerate(used):
        key = oracles.random_hash(5, 1, *divmod(index, 2))
        assert set() < features <= set(oracles.random_subset(range(10), 0.3, key))
    assert len(set.union(*used)) > 6


def test_feature_fraction_bynode_draws_among_the_trees_columns(grower, device):
    # Ties go to the lowest of these twins, so only a draw brings in the others.
    X, y = make_table(n_features=1)
    model = plain(grower=grower, feature_fraction=0.5, device=device)
    drawn = oracles.random_subset(range(12), 0.5, oracles.random_hash(0, 1, 0, 0))
    assert set(trees_of(model.fit(X.repeat(12, axis=1), y))[0].feature) == {drawn[0]}
    model.set_params(feature_fraction_bynode=0.01).fit(X.repeat(12, axis=1), y)
    used = set(trees_of(model)[0].feature)
    assert len(used) > 2
    assert used <= set(drawn)


@pytest.mark.parametrize("drop_rate", [0.4, 1.0])
def test_dart_matches_the_oracle(grower, device, drop_rate):
    # With one column of four values, each tree's leaves are the mean residuals of those groups.
    X = columns(np.arange(40) % 4)
    y, rate = np.array([0.0, 5, 30, 100])[np.arange(40) % 4], 0.3
    trees = np.empty((0, 40))
    for round_index in range(8):
        dropped = oracles.uniform(oracles.random_hash(0, 4, round_index), round_index) < drop_rate
        k, residuals = dropped.sum(), y - y.mean() - trees[~dropped].sum(axis=0)
        trees[dropped] *= k / (k + rate)
        trees = np.vstack([trees, residuals * (rate / (k + rate) if k else rate)])
    params = {"learning_rate": rate, "dart_drop_rate": drop_rate, "n_estimators": 8}
    model = plain(grower=grower, device=device, **params).fit(X, y)
    np.testing.assert_allclose([tree.predict(X) for tree in model.model_.trees], trees, atol=1e-4)
