"""Sparse bins train on a GPU as they are, and give the host's model."""

import numpy as np
import pytest
from scipy import sparse

from bonsai import BonsaiClassifier, BonsaiRegressor, Dataset
from tests._core.test_sparse_engine import mixed_table, random_case, state
from tests._cuda.test_resident import assert_same_fit, bytes_a_round
from tests.support import FIXED, as_classes, assert_identical, through, traffic_of
from tests.support.cluster import fit_share, on_workers

pytestmark = pytest.mark.gpu


def padded(X):
    """Add so many empty columns that the matrix stays sparse."""
    empty = sparse.csr_array((X.shape[0], 20 * X.shape[1]))
    return sparse.hstack([sparse.csr_array(X), empty], "csr")


def assert_same_model(estimator, X, y, weights=None, **paths):
    expected = state(estimator.set_params(device="cpu").fit(X, y, weights))
    through(estimator.set_params(device="cuda"), **paths)
    assert state(estimator.fit(X, y, weights)) == expected


@pytest.mark.parametrize("seed", range(30))
def test_random_tables_and_settings_give_the_hosts_model(seed, grower):
    estimator, X, y, weights, paths = random_case(seed, grower)
    assert_same_model(estimator, padded(X), y, weights, **paths)


@pytest.mark.parametrize(
    "params",
    [
        {"dart_drop_rate": 0.6},
        {"multi_strategy": "multi_output_tree", "early_stopping_rounds": 2, "scoring": "f1_macro"},
        {"feature_fraction_bynode": 0.3, "feature_fraction": 0.8},
        {"categorical_features": [1, 2]},
    ],
    ids=str,
)
def test_a_wide_matrix_takes_every_option(params, grower):
    rng = np.random.default_rng(0)
    X = sparse.random(4000, 3000, 0.01, "lil", random_state=0)
    X[:, 1], X[:, 2] = rng.integers(0, 40, (4000, 1)), rng.random((4000, 1)) < 0.001
    labels = as_classes(X @ rng.normal(size=3000) + X[:, 1].toarray()[:, 0] % 3, 3)
    model = BonsaiClassifier(**FIXED | {"n_estimators": 4, "grower": grower} | params)
    assert_same_model(model, X.tocsc(), labels)


@pytest.mark.parametrize("params", [{}, {"dart_drop_rate": 0.5}], ids=str)
def test_sparse_validation_rows_are_followed_on_the_card(params, grower):
    rng = np.random.default_rng(0)
    X = padded(sparse.random(1_200_000, 30, 0.1, random_state=rng))
    y = as_classes(X @ rng.normal(size=X.shape[1]) + rng.random(X.shape[0]), 3)
    model = BonsaiClassifier(**FIXED | {"grower": grower}, **params, n_estimators=4)
    for X_val in (X[:999], sparse.csr_array((999, X.shape[1]))):
        assert_same_fit(model, X, y, X_val=X_val, y_val=y[:999])
    assert bytes_a_round(model, X, y, X_val=X, y_val=y) < len(y)


def test_a_matrix_without_entries_gives_the_hosts_model(grower):
    model = BonsaiRegressor(**FIXED, n_estimators=2, grower=grower)
    assert_same_model(model, sparse.csr_array((50, 9)), np.arange(50.0))


def test_a_matrix_that_no_gpu_could_hold_dense_trains_and_a_dataset_uploads_it_once():
    rng, shape = np.random.default_rng(0), (400_000, 500_000)
    columns = (shape[1] * rng.random(5 * shape[0]) ** 4).astype(np.int32)
    X = sparse.csr_array((np.ones(len(columns)), (np.arange(len(columns)) // 5, columns)), shape)
    y, model = X @ rng.normal(size=shape[1]), BonsaiRegressor(**FIXED, n_estimators=2)
    data, expected = Dataset(X, device="cuda"), state(model.fit(X, y))
    first, second = (traffic_of(model.set_params(device="cuda").fit, data, y) for _ in range(2))
    assert state(model) == expected
    assert first["bytes_up"] - second["bytes_up"] >= 6 * X.nnz


def test_sparse_rows_are_explained_and_shared_out_as_dense_ones():
    X, y = mixed_table(np.random.default_rng(0), 3000, 20)
    X, model = (
        padded(X),
        BonsaiRegressor(**FIXED, n_estimators=80, min_data_in_leaf=3, random_state=0),
    )
    expected = model.fit(X, y).predict_contributions(X), model.predict(X)
    model.set_params(device="cuda")
    np.testing.assert_allclose(model.predict_contributions(X), expected[0], atol=1e-3)
    assert_identical(model.predict(Dataset(X, reference=model, device="cuda")), expected[1])
    alone = state(model.set_params(n_estimators=2).fit(X, y))
    for fit in on_workers(2, lambda *place: fit_share(model, X, y, None, *place), len(y)):
        assert fit["model_"].__getstate__() == alone
