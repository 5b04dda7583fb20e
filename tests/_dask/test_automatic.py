"""The probe and the cuts of rare flags give the local model on a cluster."""

import numpy as np
import pytest

from bonsai import BonsaiClassifier, BonsaiRegressor
from bonsai._data.binning import SAMPLE_ROWS, sample_rows
from tests._dask.cluster import QUICK, check_same_bytes
from tests.support import make_table

ALL_COLUMNS = {"feature_fraction": 1.0, "feature_fraction_bynode": 1.0}  # so there is one trial


@pytest.mark.parametrize(
    ("n_rows", "params"), [(7000, {"quantile": 0.9}), (14, {"objective": "gamma"})]
)
def test_a_probed_fit(client, n_rows, params):
    X, y = make_table(n_rows)
    local = BonsaiRegressor(n_estimators=50, max_leaves=2, **ALL_COLUMNS, **params)
    check_same_bytes(client, local, X, y, "empty partitions")


def test_a_probed_fit_of_few_distinct_rows_sorted_by_label(client):
    X = np.repeat([[0.0, 0], [1, 1], [0, 1], [1, 0]], 400, axis=0)
    local = BonsaiClassifier(n_estimators=50, max_leaves=4, **ALL_COLUMNS)
    check_same_bytes(client, local, X, X[:, 0] != X[:, 1], ([0.25, 0.7], [0, 1, 2]))
    assert local.score(X, X[:, 0] != X[:, 1]) == 1


def test_a_flag_that_one_worker_has_and_the_sample_misses(client):
    n_rows = SAMPLE_ROWS + 50_000
    X = np.zeros((n_rows, 2))
    X[np.setdiff1d(np.arange(n_rows), sample_rows(n_rows))[-30:], 1] = 1
    local = BonsaiRegressor(n_estimators=1, **QUICK)
    check_same_bytes(client, local, X, X[:, 1], ([0.25, 0.7], [0, 1, 2]))
    assert local.feature_importances_[1] == 1
