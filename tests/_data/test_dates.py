"""Calendar parts, and dates written as text."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from bonsai import BonsaiRegressor, Dataset
from bonsai._data import dates
from bonsai._data.sources.host import HostSource
from bonsai._model.model import ensemble_of
from tests.support import FIXED, as_values, assert_identical, file_bytes
from tests.support.optional import polars as pl

QUICK = FIXED | {"n_estimators": 40}
RNG = np.random.default_rng(0)
WHEN = pd.Series(pd.Timestamp("2019-01-01") + pd.to_timedelta(RNG.integers(0, 26_000, 3000), "h"))
X = pd.DataFrame({"when": WHEN, "other": RNG.random(3000)})
y = (3.0 * (WHEN.dt.day_of_week >= 5) + 2 * (WHEN.dt.hour == 9) + (WHEN.dt.month == 12)).to_numpy()


def parts_of(estimator):
    return ensemble_of(estimator.model_).schema.calendar


@pytest.mark.parametrize(("n_rows", "span"), [(1, 1e9), (2000, 6e10), (20_000, 1e8)])
def test_parts_are_those_of_the_calendar(n_rows, span):
    seconds = np.random.default_rng(1).uniform(-span, span, n_rows).round()
    seconds[1:2] = np.nan
    known = pd.Series(seconds.astype("M8[s]")).dt
    expected = {
        "year": known.year,
        "month": known.month,
        "day of year": known.day_of_year + ((known.month > 2) & ~known.is_leap_year),
        "day": known.day,
        "weekday": known.day_of_week + 1,
        "weekday of month": (known.day - 1) // 7 * 7 + known.day_of_week + 1,
        "hour": known.hour + known.minute // 15 / 4,
        "hour of week": 24 * known.day_of_week + known.hour,
    }
    found = as_values(HostSource.of_columns(dates.as_parts(seconds, list(expected))))
    np.testing.assert_array_equal(found, pd.DataFrame(expected))
    np.testing.assert_array_equal(found, pd.DataFrame(dates.calendar_parts(seconds, np.floor)))


def test_weekdays_hours_and_months_carry_into_the_future():
    is_past = (WHEN < "2021-03-01").to_numpy()
    scores = [
        BonsaiRegressor(encode_dates=on).fit(X[is_past], y[is_past]).score(X[~is_past], y[~is_past])
        for on in (True, False)
    ]
    assert scores[0] > 0.97
    assert scores[1] < 0.1


@pytest.mark.parametrize(
    ("step", "n_rows", "parts"),
    [
        ("min", 600, None),
        ("h", 100, ("hour",)),
        ("h", 200, ("weekday", "hour", "hour of week")),
        ("D", 200, ("day", "weekday")),
        ("D", 400, ("year", "month", "day of year", "day", "weekday", "weekday of month")),
        ("7D", 200, ("year", "month", "day of year", "day")),
    ],
)
def test_only_parts_that_vary_and_come_round_are_offered(step, n_rows, parts):
    frame = pd.DataFrame({"when": pd.date_range("2020-01-06", periods=n_rows, freq=step)})
    assert parts_of(BonsaiRegressor(**QUICK).fit(frame, np.arange(n_rows))).get(0) == parts


FORMS = {
    "seconds": lambda own: own.astype("M8[s]"),
    "nanoseconds": lambda own: own.astype("M8[ns]"),
    "zoned": lambda own: own.dt.tz_localize("UTC").dt.tz_convert("Asia/Kolkata"),
    "objects": lambda own: own.astype(object),
    "text": lambda own: own.astype(str),
    "text with T and Z": lambda own: own.dt.strftime("%Y-%m-%dT%H:%MZ"),
    "text with an offset": lambda own: FORMS["zoned"](own).astype(str),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("library", [lambda frame: frame, pa.table, pl.from_pandas])
def test_an_instant_gives_the_same_model_and_prediction_in_any_form(form, library):
    gappy = X.assign(when=WHEN.mask(np.arange(len(X)) % 50 == 0))
    written = FORMS[form](gappy.when).where(gappy.when.notna())
    other = library(gappy.assign(when=written))
    fitted = BonsaiRegressor(**QUICK).fit(gappy, y)
    assert file_bytes(BonsaiRegressor(**QUICK).fit(other, y)) == file_bytes(fitted)
    assert_identical(fitted.predict(other), fitted.predict(gappy))
    assert_identical(fitted.predict(other[1:2]), fitted.predict(gappy)[1:2])


def test_months_are_dates_and_empty_text_is_missing():
    months = pd.period_range("2001-01", periods=240, freq="M")
    text = pd.DataFrame({"month": ["", *months.astype(str)]})
    typed = pd.DataFrame({"month": [pd.NaT, *months.to_timestamp()]})
    target = np.append(0, months.month == 7)
    fits = [BonsaiRegressor(**QUICK).fit(own, target) for own in (text, typed)]
    assert file_bytes(fits[0]) == file_bytes(fits[1])
    assert fits[0].score(text, target) > 0.9


@pytest.mark.parametrize(
    ("values", "params"),
    [
        (["2020-01-01", "2020-01-02", "never"], {}),
        (["2020-01-01", "2020-02-30", "2020-03-01"], {}),
        (["1001-01", "1001-02", "1001-03"], {}),
        (["20200101", "20200102", "20200103"], {}),
        (pd.Categorical(["2020-01-01", "2020-01-02", "2020-01-03"]), {}),
        (["2020-01-01", "2020-01-02", "2020-01-03"], {"categorical_features": ["c"]}),
        (["2020-01-01", "2020-01-02", "2020-01-03"], {"encode_dates": False}),
    ],
)
def test_other_text_and_what_is_said_to_be_categorical_stay_categories(values, params):
    frame = pd.DataFrame({"c": values}).iloc[np.arange(90) % 3]
    fitted = BonsaiRegressor(**QUICK, **params).fit(frame, np.arange(90) % 3)
    assert len(ensemble_of(fitted.model_).schema.categories[0].kept) == 3


def test_text_dates_need_not_be_listed_beside_the_categorical_columns():
    frame = X.assign(when=WHEN.astype(str), other=X.other > 0.5)
    assert parts_of(BonsaiRegressor(**QUICK, categorical_features=["other"]).fit(frame, y))


@pytest.mark.parametrize("text", ["31/01/2020", "2020-13-01", "soon"])
def test_text_that_is_no_date_is_refused_where_dates_were(text):
    fitted = BonsaiRegressor(**QUICK).fit(X, y)
    with pytest.raises(TypeError, match=f"Column 'when' of X held dates .* '{text}'.* ISO 8601"):
        fitted.predict(X[:2].assign(when=["2020-01-31", text]))


@pytest.mark.parametrize("wrap", [lambda frame: frame, Dataset])
def test_a_monotone_constraint_on_a_date_holds(grower, wrap):
    trend = y + (WHEN - WHEN.min()).dt.days.to_numpy() / 100
    params = QUICK | {"grower": grower, "monotone_constraints": {"when": 1}}
    fitted = BonsaiRegressor(**params).fit(wrap(X), trend)
    hours = pd.DataFrame(
        {"when": pd.date_range("2018-12-01", "2022-02-01", freq="5h"), "other": 0.5}
    )
    steps = np.diff(fitted.predict(hours))
    assert steps.min() >= 0
    assert steps.sum() > 5


def test_a_dataset_with_parts_is_refused_by_an_estimator_without():
    with pytest.raises(ValueError, match=r"encode_dates=False differs .* of the Dataset"):
        BonsaiRegressor(encode_dates=False).fit(Dataset(X), y)
    plain = BonsaiRegressor(**QUICK, encode_dates=False)
    assert file_bytes(plain.fit(Dataset(X, encode_dates=False), y)) == file_bytes(plain.fit(X, y))


@pytest.mark.parametrize(("n_others", "samples"), [(1, False), (40, True)])
def test_columns_are_not_sampled_where_dates_are_much_of_a_table(n_others, samples):
    frame = pd.DataFrame(RNG.random((len(X), n_others))).add_prefix("x").assign(when=WHEN)
    fitted = BonsaiRegressor(n_estimators=40).fit(frame, y)
    assert (fitted.params_["feature_fraction_bynode"] < 1) == samples
