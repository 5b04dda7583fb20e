"""A few rows, read a value at a time, score as they do among many."""

import datetime

import numpy as np
import pandas as pd
import pytest

from bonsai import BonsaiRegressor
from bonsai._core.few_rows import FewRows
from tests.support import assert_identical
from tests.support.optional import polars as pl
from tests.support.shops import make_sales, with_strangers

QUICK = {"n_estimators": 40, "learning_rate": 0.3, "n_jobs": 1}


def table(seed):
    X, y = make_sales(gaps=0.1, seed=seed)
    rng = np.random.default_rng(seed)
    X["when"] = X["when"].dt.as_unit("ns") + pd.to_timedelta(rng.integers(1000, size=len(X)), "ns")
    X["till"] = rng.choice([-999, *range(30 + 5 * seed)], len(X))
    X["units"] = rng.choice([-999, 1, 2, 3], len(X))
    X["is_open"] = rng.random(len(X)) < 0.5
    return X, y + X["till"] % 3 + (X["units"] < 0) + X["units"] % 2 + X["is_open"]


@pytest.fixture(scope="module")
def model():
    listed = ["shop", "size", "till"]
    return BonsaiRegressor(**QUICK, missing=-999, categorical_features=listed).fit(*table(0))


def ready(model, X):
    return model.model_._inference.ready_scores(X, None)


def as_objects(X):
    given = X.assign(when=X["when"].dt.strftime("%Y-%m-%dT%H:%M")).astype(object)
    return given.set_axis(X.columns.astype(object), axis=1)


FORMS = {
    "as trained": lambda X: X,
    "categories": lambda X: X.astype({"shop": "category", "till": "category"}),
    "object categories": lambda X: X.assign(shop=X["shop"].astype(object).astype("category")),
    "nullable": lambda X: X.convert_dtypes(),
    "python text": lambda X: X.astype({"shop": "string[python]", "size": "string[python]"}),
    "floats": lambda X: X.astype({"till": "f4", "units": "f4", "price": "f4"}),
    "zoned": lambda X: X.assign(when=X["when"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
    "objects": lambda X: as_objects(X).where(X.notna(), None),
    "polars": pl.from_pandas,
    "polars days": lambda X: pl.from_pandas(X).cast({"when": pl.Date, "shop": pl.Categorical}),
    "polars text": lambda X: pl.from_pandas(X).with_columns(pl.col("when").dt.strftime("%F")),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("n_rows", [1, 7])
def test_a_few_rows_of_a_frame_score_as_they_do_among_many(model, form, n_rows):
    X = FORMS[form](with_strangers(table(1)[0][:210]))
    few = [ready(model, X[start : start + n_rows]) for start in range(0, len(X), n_rows)]
    assert_identical(np.concatenate(few)[:, 0], model.predict(X))


def test_frames_may_list_their_categories_in_another_order(model):
    X = table(1)[0].dropna()[:40]
    for i in range(len(X)):
        row = X[i : i + 1].astype({"shop": "category"})
        assert ready(model, row) == model.predict(X)[i]


@pytest.mark.parametrize("dtype", ["f4", "i8", "O"])
def test_a_row_of_an_array_with_categories_scores_as_it_does_among_many(dtype):
    X = np.random.default_rng(0).integers(40, size=(2000, 3))
    y, X = X[:, 0] % 3 + X[:, 1], X.astype(dtype)
    model = BonsaiRegressor(**QUICK, categorical_features=[0]).fit(X, y)
    X = X[:100] + 5
    few = [ready(model, X[i : i + 1]) for i in range(len(X))]
    assert_identical(np.concatenate(few)[:, 0], model.predict(X))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"price": "cheap"}, "holds text"),
        ({"price": pd.Timestamp(2020, 1, 1)}, "holds dates"),
        ({"price": 10**400}, "beyond float64"),
        ({"when": 1.5}, "holds numbers"),
        ({"when": "soon"}, "ISO 8601"),
        ({"shop": datetime.date(2020, 1, 1)}, "holds dates"),
        ({"price": 1j}, "has the type"),
    ],
)
def test_a_row_of_another_kind_gets_the_usual_error(model, changes, message):
    with pytest.raises(TypeError, match=message):
        model.predict(table(1)[0][:1].assign(**changes))


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_a_row_with_other_columns_is_refused(model, convert):
    row = table(1)[0][:1]
    for other in (row.iloc[:, ::-1], row.iloc[:, 1:], row.rename(columns={"price": "cost"})):
        with pytest.raises(ValueError, match="feature names should match"):
            model.predict(convert(other))


def test_a_row_without_its_offset_is_refused():
    X, y = make_sales(300)
    model = BonsaiRegressor(**QUICK).fit(X, y, offset=y / 2)
    with pytest.raises(ValueError, match="fitted with offset"):
        model.predict(X[:1])


def test_dates_beyond_pythons_range_are_read():
    far = pl.DataFrame({"when": pl.Series([2 * 10**9]).cast(pl.Date)})
    [[instant]] = FewRows(("when",), 1).rows(far)
    assert (instant.ticks, instant.unit) == (2 * 10**9, "D")


def test_each_polars_frame_is_read_in_its_own_types():
    reader, ticks = FewRows(("when",), 1), pl.DataFrame({"when": [7]})
    for unit in ("ms", "ms", "ns", "us"):
        [[instant]] = reader.rows(ticks.cast(pl.Datetime(unit)))
        assert (instant.ticks, instant.unit) == (7, unit)
        assert reader.rows(ticks.cast(pl.Duration(unit))) is None
    assert reader.rows(ticks) == [[7]]
