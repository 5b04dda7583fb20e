"""Dask arrays of SciPy's sparse blocks."""

import importlib
import tracemalloc

import dask.array as da
import numpy as np
import pytest
from scipy import sparse

from bonsai import BonsaiClassifier, BonsaiRegressor
from tests._dask.cluster import N_ROWS, QUICK, X, Y, check_same_bytes, distributed_twin, spread
from tests.support import as_classes, assert_identical, file_bytes

DENSE = np.column_stack([np.where(X > 0.5, X, 0), np.zeros((N_ROWS, 200))])
MATRIX = sparse.csr_matrix(DENSE)
WIDE = sparse.hstack([MATRIX, sparse.csr_matrix((N_ROWS, 10_000))], "csr")


@pytest.mark.parametrize("kind", ["csr_matrix", "csc_array", "coo_matrix", "coo_array"])
@pytest.mark.parametrize("chunks", [(400, -1), (700, 150)], ids=["rows", "tiles"])
def test_every_format_fits_predicts_and_explains(client, kind, chunks):
    rows = da.from_array(DENSE, chunks=chunks).map_blocks(getattr(sparse, kind))
    y, local = da.from_array(Y, chunks=500), BonsaiRegressor(n_estimators=2, **QUICK).fit(DENSE, Y)
    model = distributed_twin(local).fit(rows, y)
    assert file_bytes(model) == file_bytes(local)
    for method in ("predict", "predict_contributions", "apply"):
        assert_identical(getattr(model, method)(rows).compute(), getattr(local, method)(MATRIX))
    assert model.score(rows, y) == local.score(MATRIX, Y)


@pytest.mark.parametrize(
    "params",
    [
        {"grower": "oblivious", "dart_drop_rate": 0.5, "early_stopping_rounds": None},
        {"grower": "depthwise", "missing": 0.0, "scoring": "roc_auc_ovr"},
        {"categorical_features": [6], "offset_column": 7, "subsample": 0.7},
    ],
    ids=["oblivious", "missing zeros", "categories"],
)
def test_weights_and_a_validation_set(client, params):
    local = BonsaiClassifier(n_estimators=3, early_stopping_rounds=2, **QUICK).set_params(**params)
    labels, weights = as_classes(Y, 2), np.arange(N_ROWS) % 3 / 2
    watched = {"X_val": MATRIX[:300], "y_val": labels[:300]}
    check_same_bytes(client, local, MATRIX, labels, sample_weight=weights, **watched)


@pytest.mark.parametrize("layout", ["one worker", "two workers"])
@pytest.mark.parametrize("dense_block", [0, 1])
def test_some_blocks_may_be_dense(client, layout, dense_block):
    def compressed(block, block_id):
        return block if block_id[0] == dense_block else sparse.csr_matrix(block)

    rows = spread(client, DENSE, layout).map_blocks(compressed, meta=MATRIX[:0])
    local = BonsaiRegressor(n_estimators=2, **QUICK).fit(DENSE, Y)
    assert file_bytes(distributed_twin(local).fit(rows, spread(client, Y))) == file_bytes(local)


def test_labels_may_be_sparse(client):
    labels = sparse.csr_matrix(np.column_stack([Y > 15, Y < 9, X[:, 7]]).astype(int))
    local = BonsaiClassifier(n_estimators=2, **QUICK)
    model = check_same_bytes(client, local, MATRIX, labels)
    assert model.score(spread(client, MATRIX), spread(client, labels)) == local.score(
        MATRIX, labels
    )


@pytest.mark.parametrize("n_targets", [1, 2])
def test_very_wide_blocks_give_sparse_shap_values(client, n_targets):
    rows, y = da.from_array(WIDE, chunks=(500, -1), asarray=False), np.column_stack([Y, -Y * Y])
    local = BonsaiRegressor(n_estimators=2, **QUICK).fit(WIDE, y[:, :n_targets])
    model = distributed_twin(local).fit(rows, da.from_array(y[:, :n_targets], chunks=500))
    assert file_bytes(model) == file_bytes(local)
    lazy, expected = model.predict_contributions(rows), local.predict_contributions(WIDE)
    pairs = [(lazy, expected)] if n_targets == 1 else zip(lazy, expected, strict=True)
    for own, values in pairs:
        assert (own.compute() != values).nnz == 0


def test_no_worker_makes_its_blocks_dense(client):
    n_rows, n_columns, rng = 60_000, 30_000, np.random.default_rng(0)
    places = np.arange(n_rows).repeat(5), rng.zipf(1.3, 5 * n_rows) % n_columns
    matrix = sparse.csr_array((np.ones(5 * n_rows), places), shape=(n_rows, n_columns))
    y = matrix @ rng.normal(size=n_columns)
    local = BonsaiRegressor(n_estimators=2, early_stopping_rounds=2, **QUICK).fit(matrix, y)
    rows = spread(client, matrix, "two workers")
    rows = da.Array(rows.dask, rows.name, rows.chunks, meta=matrix[:0])
    client.run(lambda: bool(importlib.import_module("bonsai.dask")))  # or loading it would count
    client.run(tracemalloc.start)
    try:
        model = distributed_twin(local).fit(rows, spread(client, y, "two workers"))
        predicted, values = da.compute(model.predict(rows), model.predict_contributions(rows))
        peak = max(peak for _, peak in client.run(tracemalloc.get_traced_memory).values())
    finally:
        client.run(tracemalloc.stop)
    assert peak < n_rows * n_columns / 20  # the smaller share has four times as many values
    assert file_bytes(model) == file_bytes(local)
    assert_identical(predicted, local.predict(matrix))
    assert (values != local.predict_contributions(matrix)).nnz == 0
