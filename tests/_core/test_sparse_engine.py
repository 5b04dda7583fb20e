"""The sparse engine grows the trees of the dense one, byte for byte."""

import numpy as np
import pytest
from scipy import sparse

from bonsai import BonsaiClassifier, BonsaiRegressor
from bonsai._core.machine import instruction_sets
from tests.support import as_classes, through
from tests.support.cluster import fit_share, on_workers
from tests.support.harness import pick, plain, weights_of


def mixed_table(rng, n_rows, n_features):
    """Return columns of any density: flags, counts, signed values, and some with missing ones."""
    X = np.zeros((n_rows, n_features))
    for column in X.T:
        flags, counts = np.ones(n_rows), rng.geometric(0.4, n_rows)
        values = pick(rng, flags, counts, -counts, rng.normal(size=n_rows), rng.random(n_rows))
        if rng.random() < 0.25:
            values = np.where(rng.random(n_rows) < pick(rng, 0.01, 0.4), np.nan, values)
        column[:] = np.where(rng.random(n_rows) < 10 ** rng.uniform(-2.5, 0.1), values, 0)
    X[:, -1] = X[:, 0]  # every split on these ties
    X[:, 1] = rng.integers(0, 9, n_rows) * (rng.random(n_rows) < 0.3)
    y = np.nan_to_num(X, nan=2.0).clip(-3, 3) @ rng.normal(size=n_features)
    return X, y + 0.3 * rng.normal(size=n_rows)


def random_case(seed, grower):
    rng = np.random.default_rng(seed)
    n_rows, n_features = pick(rng, 30, 400, 3000), pick(rng, 4, 40, 150)
    X, y = mixed_table(rng, n_rows, n_features)
    params = {
        "grower": grower,
        "n_estimators": 3,
        "learning_rate": 0.5,
        "max_depth": pick(rng, 3, 8),
        "min_data_in_leaf": pick(rng, 1, 3, 20),
        "min_child_hess": pick(rng, 0.0, 0.0, 2.0),
        "lambda_l2": pick(rng, 0.0, 1.0),
        "lambda_l1": pick(rng, 0.0, 0.0, 0.5),
        "max_bin": pick(rng, 255, 255, 5, 700),
        "missing": pick(rng, np.nan, np.nan, 0.0, 1.0),
        "feature_fraction": pick(rng, 1.0, 0.7, 0.3),
        "feature_fraction_bynode": pick(rng, 1.0, 0.5),
        "categorical_features": pick(rng, None, None, [1]),
        "interaction_constraints": pick(rng, None, None, None, [[0, 1], [1, 2, 3]]),
        "monotone_constraints": pick(rng, None, None, {0: 1, 2: -1}),
        "random_state": seed,
    } | pick(rng, {}, {"subsample": 0.5}, {"sampler": "goss"}, {"early_stopping_rounds": 2})
    if grower == "oblivious":
        del params["interaction_constraints"]
    if rng.random() < 0.4:
        estimator, y = plain(BonsaiClassifier, **params), as_classes(y, 2)
    else:
        estimator = plain(objective=pick(rng, "squared_error", "absolute_error"), **params)
    paths = pick(
        rng, {}, {}, {"wide_sums": True}, {"n_slots": 4}, {"batch": 5}, {"exhaustive": True}
    )
    weights = weights_of(pick(rng, None, None, "whole", "spread"), rng, n_rows)
    return estimator, X, y, weights, paths


def state(estimator):
    return estimator.model_.__getstate__()


@pytest.mark.parametrize("seed", range(80))
def test_random_tables_and_settings_give_the_dense_engines_model(seed, grower):
    estimator, X, y, weights, paths = random_case(seed, grower)
    expected = state(through(estimator, sparse_engine=False).fit(X, y, weights))
    paths |= {"sparse_engine": True, "instruction_set": instruction_sets()[seed % -2]}
    through(estimator, **paths).set_params(n_jobs=1 + seed % 3)
    form = (sparse.csr_array, sparse.csc_array, np.asarray)[seed // 3 % 3]
    assert state(estimator.fit(form(X), y, weights)) == expected


@pytest.mark.parametrize("seed", range(12))
def test_members_with_sparse_rows_grow_the_model_of_one_process(seed, grower):
    estimator, X, y, _, paths = random_case(seed, grower)
    expected = state(through(estimator, sparse_engine=False).fit(X, y))
    through(estimator, **paths, sparse_engine=pick(np.random.default_rng(seed), True, True, None))

    def work(communicator, rows):
        return fit_share(estimator, sparse.csr_array(X), y, None, communicator, rows)

    for fit in on_workers(3, work, len(y)):
        assert fit["model_"].__getstate__() == expected


def test_features_that_the_engine_draws_are_those_that_the_grower_would(grower):
    X = sparse.random(1500, 3000, 0.01, "csr", random_state=0)
    y = X @ np.random.default_rng(0).normal(size=3000)
    estimator = plain(grower=grower, n_estimators=3, feature_fraction=0.8)
    unsampled = state(estimator.fit(X, y))
    sampled = state(estimator.set_params(feature_fraction_bynode=0.3).fit(X, y))
    assert sampled != unsampled
    assert state(through(estimator, sparse_engine=False).fit(X, y)) == sampled


def test_a_default_fit_is_that_of_the_dense_engine():
    X, y = mixed_table(np.random.default_rng(0), 600, 60)
    expected = state(through(BonsaiRegressor(), sparse_engine=False).fit(X, y))
    estimator = through(BonsaiRegressor(), sparse_engine=True)
    assert state(estimator.fit(sparse.csr_array(X), y)) == expected


@pytest.mark.parametrize("params", [{"dart_drop_rate": 0.6}, {"early_stopping_rounds": 4}], ids=str)
def test_trees_are_followed_through_sparse_bins_as_through_a_prediction(params):
    X = sparse.random(3000, 1500, 0.01, "csr", random_state=0)
    y = X @ np.random.default_rng(0).normal(size=1500)
    model = plain(n_estimators=4, **params).fit(X, y, X_val=X[:2000], y_val=y[:2000])
    errors = (model.predict(X) - y) ** 2
    assert model.history_["train"][-1] == pytest.approx(errors.mean())
    assert model.history_["validation"][-1] == pytest.approx(errors[:2000].mean())
