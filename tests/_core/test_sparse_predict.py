"""Rows taken through a forest by their entries reach the leaves that a walk does."""

import numpy as np
import pytest
from hypothesis import given
from scipy import sparse

from bonsai._core.matrix import Table
from bonsai._core.predict import Predictor
from bonsai._core.sparse_predict import SparsePredictor
from bonsai._model.forest import Forest
from tests.support import assert_identical, make_table
from tests.support.harness import pick, plain, random_rows, random_tree, rngs


def assert_same_walk(forest, n_outputs, X, missing, first, end, rows=None):
    predictor = Predictor(forest, n_outputs)
    by_entries = SparsePredictor(predictor, np.nan if missing == 0 else 0)
    results = []
    for walker, values in [(predictor, X), (by_entries, sparse.csr_array(X))]:
        table = Table(values, rows, missing)
        scores = np.full((table.shape[0], n_outputs), 0.1)
        leaves = np.empty((table.shape[0], end - first), np.int32)
        walker.walk(table, first, end, 2, scores)
        walker.walk(table, first, end, 2, leaves=leaves)
        results.append((scores, leaves))
    for expected, actual in zip(*results, strict=True):
        assert_identical(actual, expected)


@given(rngs)
def test_any_forest_sends_sparse_rows_where_it_sends_dense_ones(rng):
    n_outputs, n_trees = pick(rng, 1, 3), pick(rng, 0, 3, 9)
    forest = Forest.join([random_tree(rng, 6, 14) for _ in range(n_trees)])
    X = np.where(rng.random((70, 8)) < 0.5, random_rows(rng, 70, 8), 0)
    first, end = sorted(rng.integers(0, n_trees + 1, 2))
    rows = pick(rng, None, rng.integers(0, 70, 20))
    assert_same_walk(forest, n_outputs, X, pick(rng, np.nan, 0.0, 2.0), first, end, rows)


@pytest.mark.parametrize("n_leaves", [63, 64, 65, 128, 129, 700])
def test_a_tree_may_have_more_leaves_than_a_word_has_bits(n_leaves):
    X, y = make_table(3000, 6, missing=0.05)
    X = np.where(np.abs(X - 0.5) < 0.2, 0, X - 0.5)
    estimator = plain(grower="leafwise", max_depth=None, max_leaves=n_leaves, n_estimators=2)
    assert estimator.fit(X, y).model_.trees[0].n_leaves == n_leaves
    assert_same_walk(estimator.model_._ensemble.forest, 1, X, np.nan, 0, 2)
