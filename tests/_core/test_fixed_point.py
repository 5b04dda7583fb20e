"""How derivatives become integers, as seen in the leaves that their sums give."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bonsai._core.exact import LOSS_CODES
from bonsai._training.engines import make_grower
from tests.support import assert_identical, make_table, oracles
from tests.support.harness import (
    assert_same_forest,
    columns,
    engine_for,
    grow,
    plain,
    rngs,
    settings_for,
    weights_of,
)

SPREADS = st.sampled_from([0, 3, 20, 60])


def spread_values(rng, n, centre, spread):
    return np.ldexp(1 + rng.random(n), centre + rng.integers(-spread, spread + 1, n))


@given(rngs, st.integers(1, 400), st.integers(-150, 150), SPREADS, SPREADS, st.booleans())
def test_a_leaf_is_the_ratio_of_the_oracles_rounded_sums(
    device, rng, n_rows, centre, g_spread, h_spread, sparse
):
    g = spread_values(rng, n_rows, centre, g_spread) * rng.choice([-1, 1], n_rows)
    h = spread_values(rng, n_rows, -centre, h_spread)
    if sparse:
        g[rng.random(n_rows) < 0.9] = 0
    g_shift, h_shift = oracles.fixed_point_shift(g, 51), oracles.fixed_point_shift(h, 51)
    g_sum = np.rint(np.ldexp(g, g_shift)).sum()
    h_sum = np.maximum(np.rint(np.ldexp(h, h_shift)), 1).sum()
    (value,) = grow(np.zeros((n_rows, 1)), g, h, device=device).value
    assert value == math.ldexp(-g_sum / h_sum, h_shift - g_shift)


def test_the_mean_row_keeps_14_bits_on_large_data(device):
    n_rows = 2**17
    for last_bit, kept in [(2**-13, True), (2**-15, False)]:
        (value,) = grow(np.zeros((n_rows, 1)), np.full(n_rows, 1 + last_bit), device=device).value
        assert value == -1 - last_bit * kept


@pytest.mark.parametrize("n_rows", [200, 20_000])
def test_an_outlier_does_not_round_the_other_rows_to_zero(device, n_rows):
    group = np.append(np.arange(n_rows) % 2, 2)
    g = np.array([0.3, -0.7, 1e11])[group]
    tree = grow(columns(group), g, device=device)
    np.testing.assert_allclose(tree.value, [-1e11, -0.3, 0.7], rtol=1e-3)


def test_a_positive_hessian_never_rounds_to_zero(grower, device):
    group = np.arange(100) % 2
    g, h = np.where(group, 1.0, -1.0), np.where(group, 1e-200, 1.0)
    tree = grow(columns(group), g, h, grower=grower, device=device)
    assert tree.value[0] == 1
    assert -math.inf < tree.value[1] < -1e6


@pytest.mark.parametrize("n_large", [1, 60, 5000, 40_000])
def test_large_sums_of_one_sign_do_not_overflow(device, n_large):
    # Values just under a power of two are those that a count of exponents underrates most.
    is_large = np.arange(80_000) < n_large
    X, y = columns(is_large), np.where(is_large, 2.0**40, 1.0) * (1 - 2**-53)
    (value,) = grow(np.zeros_like(X), -y, y, device=device).value
    assert value == pytest.approx(1, rel=1e-3)

    # Squared error's hessians of 1 allow the narrowest cells.
    engine = engine_for(X, y, device=device)
    engine.set_loss(LOSS_CODES["squared"], np.zeros(1), np.array([y]))
    engine.set_scores(np.zeros((1, len(y))))
    engine.compute_gradients()
    *_, values, covers = make_grower(engine, settings_for(1)).grow(0, np.ones(1, np.uint8), 0)
    assert values[1] == pytest.approx(2.0**40, rel=1e-4)
    assert covers.tolist() == [len(y) - n_large, n_large]


@given(rngs, st.sampled_from([None, "whole", "fractional", "spread"]))
def test_the_order_of_rows_does_not_change_the_model(grower, device, rng, weight_kind):
    X, y = make_table(200, 3, missing=0.1, seed=rng.integers(1000))
    weights, order = weights_of(weight_kind, rng, 200), rng.permutation(200)
    model = plain(grower=grower, n_estimators=2, max_depth=3, max_bin=40, device=device)
    expected = model.fit(X, y, weights).model_
    actual = model.fit(X[order], y[order], None if weights is None else weights[order]).model_
    assert actual.__getstate__() == expected.__getstate__()


@pytest.mark.parametrize("objective", ["squared_error", "poisson", "absolute_error", "huber"])
def test_whole_weights_give_the_model_of_repeated_rows(grower, device, objective):
    X, y = make_table(300, 4, missing=0.1)
    copies = np.random.default_rng(0).integers(0, 5, 300)
    model = plain(objective=objective, grower=grower, n_estimators=4, lambda_l2=1.0, device=device)
    expected = model.fit(X.repeat(copies, axis=0), y.repeat(copies)).model_._ensemble.forest
    assert_same_forest(model.fit(X, y, copies).model_._ensemble.forest, expected)


@pytest.mark.parametrize("weight_kind", [None, "fractional"])
def test_a_target_times_a_power_of_two_scales_the_predictions_exactly(grower, device, weight_kind):
    X, y = make_table(300, 4, missing=0.1)
    weights = weights_of(weight_kind, np.random.default_rng(0), 300)
    model = plain(grower=grower, n_estimators=4, learning_rate=0.3, lambda_l2=1.0, device=device)
    expected = model.fit(X, y, weights).predict(X)
    for k in (-66, -65, -17, -1, 1, 30, 64, 132, 133):
        assert_identical(model.fit(X, np.ldexp(y, k), weights).predict(X), np.ldexp(expected, k))


def test_derivatives_that_overflow_are_reported(device):
    with pytest.raises(ValueError, match="diverged"):
        grow(columns([0, 1]), np.array([1e308, 1.0]), weights=[1e3 + 0.5, 1], device=device)
