"""Splits on categorical features: the order of levels, and the sets that come of it."""

import numpy as np
import pytest
from hypothesis import given

from bonsai import BonsaiClassifier, Dataset
from tests.support import as_classes, assert_identical, file_bytes, make_table, through
from tests.support.harness import columns, grow, pick, plain, rngs, weights_of


def left_codes(forest, split=0):
    words = forest.set_words[forest.set_size[:split].sum() :][: forest.set_size[split]]
    return set(np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little")).tolist())


@pytest.mark.parametrize("n_levels", [2, 7, 32, 33, 200, 700])
def test_one_split_separates_any_two_groups_of_levels(grower, device, n_levels):
    rng = np.random.default_rng(n_levels)
    is_high = rng.permutation(n_levels) < n_levels // 2
    codes = np.arange(30 * n_levels) % n_levels
    model = plain(
        grower=grower, device=device, max_depth=1, max_bin=1000, categorical_features=[0]
    ).fit(columns(codes), 8.0 * is_high[codes])
    assert left_codes(model.model_._ensemble.forest) == set(np.flatnonzero(is_high).tolist())
    np.testing.assert_allclose(model.predict(columns(codes)), 8.0 * is_high[codes], atol=1e-3)


@given(rng=rngs)
def test_the_root_takes_the_best_of_all_sets_of_equally_common_levels(grower, device, rng):
    n_levels = pick(rng, 2, 3, 5, 8)
    codes = np.arange(6 * n_levels) % n_levels
    g = rng.integers(-50, 50, len(codes)).astype(float)
    forest = grow(
        columns(codes), g, grower=grower, device=device, max_depth=1, categorical_features=[0]
    )
    sides = [(subset >> codes) & 1 == 1 for subset in range(1, 2**n_levels - 1)]
    scores = [g[s].sum() ** 2 / s.sum() + g[~s].sum() ** 2 / (~s).sum() for s in sides]
    assert forest.gain.sum() == pytest.approx(max(scores) - g.sum() ** 2 / len(g), abs=1e-6)


def test_levels_of_a_large_feature_that_noise_explains_stay_together(grower, device):
    codes = np.arange(4000) % 40
    noise = np.where(np.arange(4000) // 40 % 2, 1.0, -1.0)
    g = noise + 0.001 * codes + 3.0 * (codes == 7) - 3.0 * (codes == 20)
    forest = grow(columns(codes), g, grower=grower, device=device, categorical_features=[0])
    assert np.count_nonzero(forest.cover) == 3
    assert forest.cover.max() == 3800


def test_missing_and_unseen_levels_take_the_better_side(grower, device):
    codes = np.tile([0, 1, 2, np.nan], 20)
    y = np.tile([5.0, 0.0, 0.0, 5.0], 20)
    model = plain(grower=grower, device=device, max_depth=1, categorical_features=[0])
    found = model.fit(columns(codes), y).predict(columns([0, 1, 2, np.nan, 9]))
    np.testing.assert_allclose(found, [5, 0, 0, 5, 5], atol=1e-6)


def mixed_table(rng, n_rows, missing=0.05):
    X, y = make_table(n_rows, 7, missing=missing, seed=rng.integers(99))
    for feature, n_levels in {0: 3, 3: 40, 4: 400, 6: 5}.items():
        X[:, feature] = np.floor(X[:, feature] * n_levels) * 7 % n_levels
    return X, y


CATEGORICAL = {"categorical_features": [0, 3, 4], "encode_categories": False}


@pytest.mark.parametrize("subsample", [1.0, 0.5])
def test_every_training_row_is_scored_as_the_stored_sets_route_it(grower, device, subsample):
    X, y = mixed_table(np.random.default_rng(0), 3000)
    model = plain(grower=grower, device=device, n_estimators=6, learning_rate=0.3, **CATEGORICAL)
    model.set_params(subsample=subsample, feature_fraction=0.7).fit(X, y, X_val=X, y_val=y)
    assert model.model_._ensemble.forest.set_size.any()
    assert_identical(model.history_["train"], model.history_["validation"])
    contributions = model.predict_contributions(X)
    np.testing.assert_allclose(contributions.sum(axis=1), model.predict(X), rtol=0, atol=1e-9)
    assert model.feature_importances_[[3, 4]].min() > 0


def test_a_fit_leaves_the_codes_of_its_dataset_alone(grower, device):
    X, y = mixed_table(np.random.default_rng(0), 1000)
    dataset = Dataset(X, **CATEGORICAL)
    model = plain(grower=grower, device=device, n_estimators=3, **CATEGORICAL)
    files = [file_bytes(model.fit(rows, y)) for rows in (dataset, dataset, X)]
    assert files[0] == files[1] == files[2]


def test_whole_weights_order_levels_as_repeated_rows_do(grower, device):
    X, y = mixed_table(np.random.default_rng(0), 500)
    weights = 1 + np.arange(500) % 3
    model = plain(grower=grower, device=device, n_estimators=4, learning_rate=0.3, **CATEGORICAL)
    expected = model.fit(X.repeat(weights, axis=0), y.repeat(weights)).predict(X)
    assert_identical(model.fit(X, y, weights).predict(X), expected)


@given(rng=rngs)
def test_set_splits_give_the_same_bytes_however_the_fit_is_run(grower, device, rng):
    X, y = mixed_table(rng, pick(rng, 30, 700, 9000), pick(rng, 0, 0.1))
    y[:2] *= pick(rng, 1, 1e9)
    params = CATEGORICAL | {
        "grower": grower,
        "n_estimators": 3,
        "learning_rate": 0.3,
        "lambda_l2": 1.0,
        "max_bin": pick(rng, 20, 255, 2000),
        "feature_fraction": pick(rng, 1.0, 0.5),
        "sampler": pick(rng, "bernoulli", "bernoulli", "goss"),
        "subsample": pick(rng, 1.0, 0.6),
    }
    model = plain(**params)
    if n_classes := pick(rng, 0, 2, 3):
        model, y = plain(BonsaiClassifier, **params), as_classes(y, n_classes)
    weights = weights_of(pick(rng, None, "whole", "spread"), rng, len(y))
    expected = file_bytes(model.set_params(n_jobs=1).fit(X, y, weights))
    through(model, wide_sums=pick(rng, False, True), n_slots=pick(rng, None, 4))
    model.set_params(device=device, n_jobs=pick(rng, 2, 3))
    assert file_bytes(model.fit(X, y, weights)) == expected
