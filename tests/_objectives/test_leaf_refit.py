"""Leaves of the robust losses: weighted statistics of their residuals."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bonsai._core.leaf_refit import leaf_statistics
from bonsai._data.weights import Weights
from bonsai._objectives.leaf_refit import refit_leaves
from tests.support import assert_identical, make_table, oracles
from tests.support.harness import plain, rngs, trees_of, weights_of

QUANTILES = st.sampled_from([1e-9, 0.1, 0.25, 0.5, 0.75, 0.9, 1 - 2**-53])


def statistic(values, weights=None, quantile=0.5, delta=0.0):
    weights = None if weights is None else np.array(weights, np.int64)
    leaves = np.zeros(len(values), np.int32)
    return leaf_statistics(np.array(values, float), weights, leaves, None, 1, quantile, delta, 1)[0]


@pytest.mark.parametrize("delta", [0.0, 0.6])
@pytest.mark.parametrize("tied", [False, True])
@given(rngs, QUANTILES, st.sampled_from([None, 4, 2**40]), st.booleans(), st.integers(1, 3))
def test_leaf_statistics_match_the_oracle(delta, tied, rng, quantile, heaviest, sampled, n_threads):
    n_rows, n_leaves = rng.integers(1, 200), rng.integers(1, 12)
    residuals = np.round(3 * rng.normal(size=n_rows), 0 if tied else 12)
    weights = rng.integers(1, heaviest or 2, n_rows)
    leaves = rng.integers(0, n_leaves, n_rows, np.int32)
    selected = rng.random(n_rows) < (0.5 if sampled else 1)
    actual = leaf_statistics(
        residuals,
        weights if heaviest else None,
        leaves,
        selected.view(np.uint8) if sampled else None,
        n_leaves,
        quantile,
        delta,
        n_threads,
    )
    expected = [
        oracles.leaf_statistic(residuals[rows], weights[rows], quantile, delta) if rows.any() else 0
        for rows in selected & (leaves == np.arange(n_leaves)[:, None])
    ]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-14 * delta)


@given(rngs, QUANTILES)
def test_no_value_has_a_lower_pinball_loss_than_the_quantile(rng, quantile):
    values, weights = rng.integers(-9, 9, 30), rng.integers(1, 9, 30)

    def loss(centre):
        return weights @ np.maximum(
            quantile * (values - centre), (quantile - 1) * (values - centre)
        )

    assert loss(statistic(values, weights, quantile)) <= min(map(loss, values)) * (1 + 1e-12)


@given(rngs, st.sampled_from([0.0, 0.6, 1e300]))
def test_a_statistic_does_not_depend_on_the_order_of_rows(rng, delta):
    values = rng.choice([-0.0, 0.0, *rng.standard_cauchy(4)], 40)
    weights, order = rng.integers(1, 4, 40), rng.permutation(40)
    expected = statistic(values, weights, delta=delta)
    assert_identical(statistic(values[order], weights[order], delta=delta), expected)


@pytest.mark.parametrize("scale", [2.0**-1000, 1.0, 2.0**1000])
def test_statistics_hold_at_any_scale(scale):
    values = scale * np.array([9.0, 1, 2, 4])
    assert statistic(values) == 3 * scale
    assert statistic(values, delta=2 * scale) == (3 + (2 - 2 - 1 + 1) / 4) * scale
    assert statistic(values, delta=3 * scale) == (3 + (3 - 2 - 1 + 1) / 4) * scale


@pytest.mark.parametrize(
    ("params", "quantiles", "delta"),
    [
        ({"objective": "absolute_error"}, [0.5], 0.0),
        ({"objective": "huber", "huber_delta": 1.5}, [0.5], 1.5),
        ({"objective": "quantile", "quantile": [0.8, 0.3]}, [0.8, 0.3], 0.0),
    ],
)
@pytest.mark.parametrize("weight_kind", [None, "whole", "fractional"])
@pytest.mark.parametrize("subsample", [1.0, 0.6])
def test_a_leaf_is_the_weighted_statistic_of_its_residuals(
    grower, device, params, quantiles, delta, weight_kind, subsample
):
    X, y = make_table(300, 4, missing=0.1)
    weights = weights_of(weight_kind, np.random.default_rng(0), 300)
    shape = {"grower": grower, "max_depth": 3, "max_leaves": 6, "n_estimators": 2}
    model = plain(learning_rate=0.5, subsample=subsample, device=device, **shape, **params)
    model.fit(X, y, weights)

    weights = np.ones(300) if weights is None else weights
    scores = [oracles.leaf_statistic(y, weights, quantile, delta) for quantile in quantiles]
    np.testing.assert_allclose(model.model_.base_scores, scores, rtol=1e-13)
    for index, (tree, leaves) in enumerate(zip(trees_of(model), model.apply(X).T, strict=True)):
        round_index, output = divmod(index, len(quantiles))
        selected = oracles.uniform(oracles.random_hash(0, 0, round_index), 300) < subsample
        residuals = y - scores[output]
        assert len(tree.value) > 2
        for leaf in np.unique(leaves[selected]):
            rows = selected & (leaves == leaf)
            best = oracles.leaf_statistic(residuals[rows], weights[rows], quantiles[output], delta)
            assert tree.value[leaf] == pytest.approx(0.5 * best, abs=1e-12)
        scores[output] += tree.value[leaves]


@pytest.mark.parametrize("delta", [0.0, 0.6])
def test_a_median_among_nan_residuals_is_nan(delta):
    assert np.isnan(statistic([np.nan, 1, np.nan, np.nan], delta=delta))


@pytest.mark.parametrize("quantile", [1e-9, 0.001, 0.5, 0.9, 0.999999])
@pytest.mark.parametrize("kind", ["normal", "tied", "sorted", "periodic"])
def test_a_quantile_of_many_rows_is_exact_whatever_their_sample_shows(kind, quantile):
    values = np.random.default_rng(0).normal(size=2**19)
    values = {
        "normal": values,
        "tied": values.round(),
        "sorted": np.sort(values),
        "periodic": values + 100 * (np.arange(len(values)) % 32 == 0),
    }[kind]
    weights, leaves = Weights.of(None, len(values)), np.zeros(len(values), np.int32)
    found = refit_leaves(values, weights, leaves, None, 1, quantile, 0.0, 1)
    assert found[0] == statistic(values, quantile=quantile)
