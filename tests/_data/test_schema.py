"""What a model records of its columns."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import bonsai
from bonsai import BonsaiRegressor, Dataset
from bonsai._model.model import ensemble_of
from tests.support import assert_identical, file_bytes, make_table
from tests.support.optional import polars as pl

X, y = make_table(100, 3)
STEPS = np.arange(100)
FRAME = pd.DataFrame(
    {
        "number": X[:, 0],
        "flag": X[:, 1] > 0.5,
        "text": np.where(X[:, 2] > 0.5, "(0, 1]", "(1, 2]"),
        "datetime": pd.to_datetime(STEPS, unit="D"),
        "date": [datetime.date(2020, 1, 1 + step % 28) for step in STEPS],
        "duration": pd.to_timedelta(STEPS, unit="s"),
        "clock": [datetime.time(step % 24) for step in STEPS],
        "seconds": 1.6e9 + 1e5 * STEPS,
    }
)
KINDS = ["number", "number", "text", "datetime", "datetime", "duration", "duration", "number"]


def small(**params):
    return BonsaiRegressor(n_estimators=3, min_data_in_leaf=5, **params)


def kinds_of(estimator):
    schema = ensemble_of(estimator.model_).schema
    return [schema.kind(column) for column in range(schema.n_columns)]


@pytest.mark.parametrize("convert", [pd.DataFrame, pa.table, pl.from_pandas, Dataset])
def test_kinds_come_from_types_and_not_from_values_and_are_saved(convert, tmp_path):
    fitted = small().fit(convert(FRAME), y)
    fitted.save(tmp_path / "model")
    assert kinds_of(fitted) == kinds_of(bonsai.load(tmp_path / "model")) == KINDS
    assert file_bytes(fitted) == file_bytes(small().fit(FRAME, y))


def test_a_categorical_column_has_the_kind_of_its_categories():
    frame = FRAME.astype("category").assign(
        cut=pd.cut(X[:, 0], 3), mixed=[1, "a"] * 50, empty=pd.Categorical([None] * 100, ["a"])
    )
    assert kinds_of(small().fit(frame, y)) == [*KINDS, "interval", "unknown", "unknown"]


def test_the_model_records_whether_it_had_offsets(tmp_path):
    for offset in (None, X[:, 0]):
        small().fit(X, y, offset=offset).save(tmp_path / "model")
        assert ensemble_of(bonsai.load(tmp_path / "model").model_).has_offsets == (
            offset is not None
        )


@pytest.mark.parametrize(
    "labels",
    [
        [2023, 2024, 2025],
        [0.5, 1.5, 2.5],
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]),
        pd.date_range("2024-01-01", periods=3),
        [0, 1, 2],
        [2, 0, 1],
        [1, 0, 2],
    ],
    ids=[
        "years",
        "fractions",
        "tuples",
        "dates",
        "positions",
        "shuffled positions",
        "sorted later",
    ],
)
def test_labels_of_any_type_are_checked(labels, tmp_path):
    frame = pd.DataFrame(X, columns=labels)
    small().fit(frame, y).save(tmp_path / "model")
    fitted, swapped = bonsai.load(tmp_path / "model"), frame.iloc[:, [1, 0, 2]]
    assert not hasattr(fitted, "feature_names_in_")
    assert_identical(fitted.predict(frame), fitted.predict(X))
    for call in (
        lambda: fitted.predict(swapped),
        lambda: Dataset(swapped, reference=fitted),
        lambda: small().fit(frame, y, X_val=swapped, y_val=y),
    ):
        with pytest.raises(ValueError, match="order"):
            call()


def test_equal_labels_match_whatever_their_types():
    fitted = small().fit(pd.DataFrame(X, columns=[2023, 2024, 2025]), y)
    for labels in (np.array([2023.0, 2024, 2025]), ["2023", "2024", "2025"]):
        assert_identical(fitted.predict(pd.DataFrame(X, columns=labels)), fitted.predict(X))
