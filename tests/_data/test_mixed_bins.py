"""Each column's bins have their own width on the host, and no width changes a model."""

import pickle

import numpy as np
import pytest

from bonsai import BonsaiClassifier, Dataset
from bonsai._core.matrix import Table
from bonsai._data.bin_mapper import BinMapper
from bonsai._data.sources import Placement
from bonsai._data.sources.batches import BatchSource
from tests.support import FIXED, as_classes, assert_identical, file_bytes, make_table, through

MAX_BIN = 2000
CATEGORICAL = [1, 3]
WIDE = [0, 3, *range(61, 72)]


@pytest.fixture(scope="module")
def table():
    """Return 82 columns, so that the narrow ones and the wide ones each fill two panels."""
    X, y = make_table(20_000, 82, missing=0.03)
    sizes = np.resize([200, 7, 255, 2, 90], 82)
    sizes[WIDE] = 10**6
    sizes[3], sizes[61] = 700, 256
    return np.floor(X * sizes), as_classes(y, 2)


def dataset_of(X, **params):
    return Dataset(X, max_bin=MAX_BIN, categorical_features=CATEGORICAL, **params)


def classifier(**params):
    shape = {"n_estimators": 3, "max_depth": 6, "max_bin": MAX_BIN, "random_state": 0}
    return BonsaiClassifier(**FIXED | shape | params, categorical_features=CATEGORICAL)


def test_only_columns_of_over_256_bins_take_two_bytes(table):
    matrix = dataset_of(table[0])._contents.matrix
    assert matrix.mapper.n_bins[[2, 61]].tolist() == [256, 257]
    assert [i for i, column in enumerate(matrix.bins) if column.itemsize == 2] == WIDE
    assert not any(column.flags.writeable for column in matrix.bins)
    plain = matrix.mapper.assign(Table(table[0]), 1, one_width=True)
    assert_identical(np.asarray(matrix.bins), plain)
    batches = BatchSource(np.split(table[0], [1, 9000]))
    assert_identical(np.asarray(batches.to_bins(matrix.mapper, Placement(None, 2))), plain)


@pytest.mark.parametrize(
    ("params", "overrides"),
    [
        ({"n_jobs": 1}, {}),
        ({"n_jobs": 3, "subsample": 0.7, "feature_fraction": 0.6}, {}),
        ({"n_jobs": 2, "early_stopping_rounds": 2}, {"wide_sums": True, "n_slots": 4}),
    ],
)
def test_the_model_is_that_of_two_bytes_everywhere(monkeypatch, table, grower, params, overrides):
    model = through(classifier(grower=grower, **params), **overrides)
    mixed = file_bytes(model.fit(*table))
    assert set(np.isin(model.model_._ensemble.forest.feature, WIDE)) == {False, True}
    monkeypatch.setattr(
        BinMapper, "allocate", lambda self, n, *_: np.empty((self.n_features, n), np.uint16)
    )
    assert file_bytes(model.fit(*table)) == mixed


def test_a_dataset_of_mixed_widths_reads_as_its_rows_do(table, device):
    X, y = table
    rows = np.arange(len(X))[::-3]
    dataset = pickle.loads(pickle.dumps(dataset_of(X)))
    model = classifier(device=device).fit(dataset, y)
    assert file_bytes(model) == file_bytes(classifier().fit(X, y))
    assert_identical(model.predict_proba(dataset[rows]), model.predict_proba(X[rows]))
    on_device = dataset_of(X, device=device)
    assert file_bytes(model.fit(dataset[rows], y[rows])) == file_bytes(
        classifier().fit(on_device[rows], y[rows])
    )
