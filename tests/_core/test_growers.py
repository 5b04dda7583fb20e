"""Whole trees against the oracle, and the rules that all growers or the dense ones keep."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bonsai import BonsaiClassifier, load
from bonsai._data.binned import BinnedMatrix
from bonsai._training.engines import make_engine, make_grower
from tests.support import as_classes, assert_identical, file_bytes, make_table, oracles, through
from tests.support.harness import (
    assert_same_forest,
    columns,
    engine_for,
    fit_gradients,
    grow,
    pick,
    plain,
    rngs,
    rows_for,
    settings_for,
)

dense = pytest.mark.parametrize("grower", ["depthwise", "leafwise"])


def small_problem(rng):
    """Return rows with few values and twin columns, and derivatives that round exactly."""
    n_rows = pick(rng, 2, 5, 20, 60, 90, 150)
    X = rng.integers(0, rng.integers(2, 7, 4), (n_rows, 4)).astype(float)
    X[rng.random(X.shape) < rng.choice([0, 0, 0.03, 0.4], 4)] = math.nan
    X[:, 3] = pick(rng, X[:, 3], X[:, 3], X[:, 0], -X[:, 1])
    g = rng.integers(-2000, 2001, n_rows) / 512 + np.nan_to_num(X[:, 1] - X[:, 2]) / 2
    h = pick(rng, np.ones(n_rows), rng.integers(1, 65, n_rows) / 32)
    weights = pick(rng, np.ones(n_rows), rng.integers(1, 5, n_rows), rng.integers(1, 9, n_rows) / 4)
    return X, g, h, weights


def tree_parameters(rng, grower):
    return {
        "grower": grower,
        "learning_rate": 0.3,
        "max_depth": pick(rng, 1, 2, 3, 4, 4 if grower == "oblivious" else None),
        "max_leaves": pick(rng, 2, 3, 5, 7, 12),
        "min_data_in_leaf": pick(rng, 1, 1, 3, 8),
        "min_child_hess": pick(rng, 0.0, 1e-3, 2.0, 5.0),
        "lambda_l2": pick(rng, 0.0, 1.0, 7.3),
        "lambda_l1": pick(rng, 0.0, 0.0, 1.7),
        "min_gain_to_split": pick(rng, 0.0, 0.0, 2.1),
    }


def extra_parameters(rng, grower, extra):
    if extra == "sampled":
        names = ["subsample", "feature_fraction", "feature_fraction_bynode"]
        return {name: pick(rng, 0.5, 0.8, 1.0) for name in names} | {
            "random_state": int(rng.integers(2**32))
        }
    if extra == "constrained":
        return {
            "monotone_constraints": pick(rng, None, [0, 1, -1, 0], rng.integers(-1, 2, 4).tolist()),
            "interaction_constraints": pick(rng, None, None, [[0, 1]], [[0, 1], [1, 2], [2, 3]]),
        }
    return {}


@pytest.mark.parametrize(
    ("grower", "extra"),
    [
        (grower, extra)
        for grower in ("depthwise", "leafwise", "oblivious")
        for extra in ("plain", "sampled", "constrained")
        if (grower, extra) != ("oblivious", "constrained")
    ],
)
@given(rngs)
def test_a_tree_matches_the_oracle(device, grower, extra, rng):
    X, g, h, weights = small_problem(rng)
    params = tree_parameters(rng, grower) | extra_parameters(rng, grower, extra)
    model = fit_gradients(X, g, h, weights, device=device, n_jobs=pick(rng, 1, 2), **params)
    cuts = [model.model_._ensemble.mapper.cuts(feature) for feature in range(X.shape[1])]
    expected = oracles.Grower(X, cuts, g, h, weights, model.params_).grow()
    for name, array in expected.items():
        tolerance = 1e-10 if name in ("gain", "value") else 0
        actual = getattr(model.model_._ensemble.forest, name)
        np.testing.assert_allclose(actual, array, rtol=tolerance, atol=tolerance, err_msg=name)


def test_gain_and_leaves_follow_the_penalised_formulas(grower, device):
    X, g, h = columns([0, 0, 1, 1]), np.array([-4.0, -3, 1, 4]), np.array([1.0, 1, 2, 4])
    params = {"lambda_l1": 1.0, "lambda_l2": 2.0, "learning_rate": 0.25}
    tree = grow(X, g, h, grower=grower, device=device, **params)
    assert tree.gain == pytest.approx([6**2 / 4 + 4**2 / 8 - 1**2 / 10], rel=1e-15)
    assert tree.value.tolist() == [0.25 * 6 / 4, -0.25 * 4 / 8]


def test_a_split_needs_a_gain_above_zero_and_at_least_the_minimum(grower, device):
    def n_splits(g, h=1.0, **params):
        return len(
            grow(columns([0, 1]), np.array(g), h, grower=grower, device=device, **params).gain
        )

    assert n_splits([-2.0, 2.0], min_gain_to_split=8.0) == 1
    assert n_splits([-2.0, 2.0], min_gain_to_split=np.nextafter(8, 9)) == 0
    assert n_splits([-2.0, 2.0], lambda_l1=2.0) == 0
    assert n_splits([2.0, 2.25], lambda_l2=1.0) == 0
    for size in range(1, 30):
        assert n_splits([3.0 * size, 7.0 * size], np.array([33.0, 77.0])) == 0


@dense
@pytest.mark.parametrize(
    ("floor", "left_rows"),
    [
        ({}, 1),
        ({"min_data_in_leaf": 3}, 3),
        ({"min_data_in_leaf": 5}, 5),
        ({"min_data_in_leaf": 6}, 10),
        ({"min_child_hess": 1.0}, 4),
        ({"min_child_hess": np.nextafter(1, 2)}, 5),
        ({"min_child_hess": 1.3}, 10),
    ],
)
@pytest.mark.parametrize("side", [1, -1])
def test_the_best_split_is_taken_among_those_that_hold_the_floors(
    grower, device, floor, left_rows, side
):
    X, g = columns(side * np.arange(10)), np.array([9.0] + [0.0] * 9)
    tree = grow(X, g, 0.25, grower=grower, max_depth=1, device=device, **floor)
    assert tree.cover[::side][0] == left_rows


@dense
@pytest.mark.parametrize("first_weight", [50.0, 0.25, 50.5])
def test_min_data_in_leaf_counts_rows_and_not_weight_or_hessian(grower, device, first_weight):
    g, h = np.array([900.0] + [0.0] * 9), np.array([100.0] + [1.0] * 9)
    weights = np.array([first_weight] + [1.0] * 9)
    X = columns(np.arange(10))
    tree = grow(X, g, h, weights, grower=grower, min_data_in_leaf=3, device=device)
    assert tree.threshold[0] == 2.5


def test_ties_go_to_the_lowest_feature_then_the_lowest_bin_then_missing_left(grower, device):
    def root(X, g):
        tree = grow(X, np.array(g, float), grower=grower, max_depth=1, n_jobs=2, device=device)
        return tree.feature[0], tree.threshold[0], tree.missing_left[0]

    # The twins lie in different strips and panels; the later ones would win on the bin.
    X = np.zeros((4, 150))
    X[:, 5], X[:, 6:] = [0, 1, 2, 3], columns([3, 2, 1, 0])
    assert root(X, [0, 0, 0, 4])[:2] == (5, 2.5)
    assert root(columns([0, 1, 2, 3]), [1, -1, -1, 1])[:2] == (0, 0.5)
    assert root(columns([0, 1, math.nan]), [1, -1, 0]) == (0, 0.5, 1)
    # Missing-right at the first bin, against its mirror image: missing-left at the second.
    assert root(columns([0, 1, 2, math.nan]), [3, -2, 3, -2]) == (0, 0.5, 0)


@pytest.mark.parametrize("batch", [1, 4])
def test_leaves_of_equal_gain_expand_breadth_first_left_first(device, batch):
    X = columns(*np.unravel_index(np.arange(16), (2, 2, 2, 2)))
    g = (X - 0.5) @ [16, 8, 4, 2]
    for n_leaves in range(2, 16):
        paths = {"batch": batch}
        tree = grow(X, g, grower="leafwise", max_leaves=n_leaves, paths=paths, device=device)
        assert tree.is_split.tolist() == [1] * (n_leaves - 1) + [0] * n_leaves


def test_a_shallower_leaf_expands_before_a_deeper_one_of_equal_gain(device):
    g = np.array([-21.0, -19, -11, -9, 49, 51])
    tree = grow(columns(np.arange(6)), g, grower="leafwise", max_leaves=4, device=device)
    assert tree.threshold.tolist() == [3.5, 1.5, 4.5]


def test_nodes_are_stored_breadth_first_however_they_were_grown(device):
    # The right child, and then its own children, gain more than the left child.
    g = np.array([-101.0, -99, 60, 70, 110, 130])
    tree = grow(columns(np.arange(6)), g, grower="leafwise", max_leaves=6, device=device)
    assert tree.threshold.tolist() == [1.5, 0.5, 3.5, 2.5, 4.5]
    assert_identical(tree.value, -g)


@pytest.mark.parametrize(
    ("like", "threshold", "missing_left"), [(-1.0, 0.5, 1), (1.0, 0.5, 0), (9.0, math.inf, 0)]
)
def test_missing_values_take_the_better_direction(grower, device, like, threshold, missing_left):
    for n_low, n_high in [(2, 9), (9, 2)]:
        X = columns([0] * n_low + [1] * n_high + [math.nan] * 3)
        g = np.array([-1.0] * n_low + [1.0] * n_high + [like] * 3)
        model = fit_gradients(X, g, grower=grower, max_depth=1, device=device)
        tree = model.model_._ensemble.forest
        assert (tree.threshold[0], tree.missing_left[0]) == (threshold, missing_left)
        assert model.predict([[math.nan]]) == -like


@pytest.mark.parametrize(
    ("column", "weights", "missing_left"),
    [
        ([0, 0, 1], None, 1),
        ([0, 1, 1], None, 0),
        ([0, 0, 1, 1], None, 1),
        ([0, 0, 1], [1, 1, 3], 0),
        ([0, 1, 1], [2, 1, 1], 1),
        ([0, 1, 1], [0.75, 0.25, 0.25], 1),
        ([0, 0, 1], [0.25, 0.25, 0.75], 0),
    ],
)
def test_unseen_missing_values_follow_the_heavier_child(
    grower, device, column, weights, missing_left
):
    # The hessians point the other way, so that they cannot pass for the weight.
    g, h = np.array(column) - 0.5, np.where(np.array(column) == missing_left, 50.0, 1.0)
    tree = grow(columns(column), g, h, weights, grower=grower, device=device)
    assert tree.missing_left.tolist() == [missing_left]


@pytest.mark.parametrize(("n_left", "filled"), [(20, "left"), (30, "left"), (40, "right")])
def test_only_the_smaller_child_is_filled_and_the_left_if_equal(grower, n_left, filled):
    """The CPU engine fills children from its own copy of the bins: spoil one child's rows there."""
    is_left = np.arange(60) < n_left
    X = columns(~is_left, np.arange(60) % 2)
    g = np.array([100.0 * is_left + X[:, 1]])
    settings = settings_for(2, grower=grower, max_depth=2, max_leaves=3 + (grower != "leafwise"))

    def gains(spoilt):
        rows = rows_for(X, g[0])
        bins = rows.features.bins.copy()
        bins[1, spoilt] ^= 1
        engine = make_engine(BinnedMatrix(rows.features.mapper, bins[:]), rows.weights, 1, settings)
        bins[1, spoilt] ^= 1
        engine.set_gradients(g, np.ones_like(g))
        return make_grower(engine, settings).grow(0, np.ones(2, np.uint8), 0)[4].tolist()

    clean = gains(np.zeros(60, bool))
    assert (gains(is_left) != clean) == (filled == "left")
    assert (gains(~is_left) != clean) == (filled == "right")


@pytest.mark.parametrize("n_slots", [4, 5, 9])
def test_subtracted_histograms_equal_those_filled_for_want_of_slots(grower, device, n_slots):
    X, y = make_table(2000, missing=0.1)
    model = plain(grower=grower, n_estimators=3, max_depth=7, max_leaves=60, device=device)
    expected = file_bytes(model.fit(X, y))
    assert file_bytes(through(model, n_slots=n_slots).fit(X, y)) == expected


@pytest.mark.parametrize("paths", [{}, {"n_slots": 5, "batch": 4}])
def test_a_grower_carries_no_state_from_tree_to_tree(grower, device, paths):
    X, y = make_table(1500, missing=0.1)
    params = {"grower": grower, "feature_fraction_bynode": 0.7, "device": device, "paths": paths}

    def start():
        engine = engine_for(X, y, n_threads=2, **params)
        return engine, make_grower(engine, settings_for(6, **params))

    def grow_tree(engine, grower, seed):
        rng = np.random.default_rng(seed)
        g = (y + rng.normal(size=1500)) * [1, 1e9, 0, 1e-9][seed % 4]
        engine.set_gradients(np.array([g]), rng.lognormal(0, 1 + 9 * (seed % 3), (1, 1500)))
        engine.sample_rows(seed, [1.0, 0.5, 0.02][seed % 3])
        features = (np.arange(6) != seed % 6).astype(np.uint8)
        return [*grower.grow(0, features, seed), engine.leaves().copy()]

    reused = start()
    for seed in range(9):
        expected = grow_tree(*start(), seed)
        for actual, fresh in zip(grow_tree(*reused, seed), expected, strict=True):
            assert_identical(actual, fresh)


@pytest.mark.parametrize(("max_depth", "max_leaves"), [(4, None), (4, 16), (4, 17), (None, 601)])
def test_a_leaf_budget_that_cannot_bind_gives_the_depthwise_model(device, max_depth, max_leaves):
    X, y = make_table(missing=0.1)
    model = plain(n_estimators=3, learning_rate=0.3, max_depth=max_depth, device=device)
    expected = model.fit(X, y).predict(X)
    model.set_params(grower="leafwise", max_leaves=max_leaves)
    assert_identical(model.fit(X, y).predict(X), expected)


def test_a_leaf_budget_one_short_of_a_full_tree_binds(device):
    model = plain(grower="leafwise", max_depth=4, max_leaves=15, device=device).fit(*make_table())
    assert (model.model_.trees[0].n_leaves, model.model_.trees[0].depth) == (15, 4)


def test_a_fit_within_its_leaf_budget_stays_leafwise_and_continues(device, tmp_path):
    X, y = make_table()
    model = plain(grower="leafwise", n_estimators=2, max_depth=3, max_leaves=8, device=device)
    model.fit(X, y).save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.grower == loaded.params_["grower"] == model.params_["grower"] == "leafwise"
    loaded.set_params(warm_start=True, n_estimators=4, device=device).fit(X, y)
    assert file_bytes(loaded) == file_bytes(model.set_params(n_estimators=4).fit(X, y))


@given(rngs, st.sampled_from([1e-6, 1.0, 1e6]), st.sampled_from([12, 255, 700]))
def test_the_screened_search_picks_what_the_exhaustive_one_picks(
    grower, device, rng, size, max_bin
):
    n_rows = 800
    base = rng.integers(0, pick(rng, 6, 40, 700), (n_rows, 3)).astype(float)
    base[rng.random(base.shape) < pick(rng, 0, 0.1)] = math.nan
    nearly = base.copy()
    nearly[:2] = nearly[2:4]
    X = np.hstack([base, -base, nearly, base // 2])[:, rng.permutation(12)]
    # Plateaus of equal gradients, some with one last bit of noise or far from zero.
    g = np.nan_to_num(base[:, 0] // 3 % 2 + base[:, 1] % 2) * (rng.random(n_rows) < 0.9)
    g = size * (g + pick(rng, 0, -1, 1000) + pick(rng, 0, 2**-18) * rng.integers(0, 2, n_rows))
    h = pick(rng, np.ones(n_rows), rng.integers(1, 4, n_rows) / 4)
    params = {
        "grower": grower,
        "max_bin": max_bin,
        "min_data_in_leaf": pick(rng, 1, 5, 40),
        "min_child_hess": pick(rng, 0.0, 5.0, 40.0),
        "lambda_l1": size * pick(rng, 0, 0, 1, 10),
        "lambda_l2": pick(rng, 0.0, 1e-9, 1.0),
        "monotone_constraints": pick(rng, None, None, None, rng.integers(-1, 2, 12)),
    }
    expected = grow(X, g, h, paths={"exhaustive": True}, **params)
    assert_same_forest(grow(X, g, h, device=device, **params), expected)


@pytest.mark.parametrize("value", [0.0, 7.5, math.inf, math.nan])
def test_constant_columns_give_the_constant_model(grower, device, value):
    X, y = make_table(100, 3)
    constant, labels = np.full_like(X, value), as_classes(y, 4) == 0
    params = {"grower": grower, "n_estimators": 3, "device": device}
    model = plain(**params).fit(constant, y)
    assert [tree.n_leaves for tree in model.model_.trees] == [1, 1, 1]
    np.testing.assert_allclose(model.predict(X), y.mean(), rtol=1e-6)
    model = plain(BonsaiClassifier, **params).fit(constant, labels)
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], 0.25, rtol=1e-6)


@pytest.mark.parametrize("objective", ["squared_error", "absolute_error", "huber", "poisson"])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_constant_target_gives_the_constant_model(grower, device, objective, weighted):
    X, y = make_table(100, 3)
    model = plain(objective=objective, grower=grower, n_estimators=3, device=device)
    for target in (0.1, 3.0, 1e9 / 7):
        model.fit(X, np.full(100, target), y / 10 if weighted else None)
        rtol = 1e-14 if objective == "poisson" else 0
        np.testing.assert_allclose(model.predict(X), target, rtol=rtol)
        assert len(np.unique(model.predict(X))) == 1
