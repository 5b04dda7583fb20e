"""Columns that reach `predict` in another type than in `fit`, and integers beyond floats."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

from bonsai import BonsaiRegressor, Dataset
from tests.support import FIXED, assert_identical

STEPS = np.arange(120)
DAYS = pd.date_range("2020-01-01", periods=120)


def fit(values, **params):
    """Return a model that tells each of three values from the others and from an unseen one."""
    frame = pd.DataFrame({"c": pd.Series([*values, None] * 30, dtype=object)})
    estimator = BonsaiRegressor(n_estimators=10, categorical_features=["c"], **FIXED | params)
    fitted = estimator.fit(frame, STEPS % 4)
    assert len(set(fitted.predict(frame))) == 4
    return fitted, fitted.predict(frame)[:4]


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        (["101", "102", "X9"], [101, 102]),
        (["101", "102", "X9"], [101.0, 102.0]),
        (["007", "1.50", "X9"], [7, 1.5]),
        (["True", "false", "maybe"], [True, False]),
        ([str(2**62 + 1), str(2**62), "X9"], [2**62 + 1, 2**62]),
        ([101, 102, 103], ["101", "102.0"]),
        ([True, False, 5], ["True", "False"]),
        ([0.1, 0.2, 0.3], np.float32([0.1, 0.2])),
        (np.float32([0.1, 0.2, 0.3]).tolist(), [0.1, 0.2]),
        (list(pd.interval_range(0.0, 3.0)), ["(0.0, 1.0]", "(1, 2]"]),
        (["(0.0, 1.0]", "(1.0, 2.0]", "other"], pd.interval_range(0, 2)),
    ],
    ids=str,
)
def test_a_category_is_matched_however_its_batch_was_typed(trained, given):
    fitted, expected = fit(trained)
    batch = pd.DataFrame({"c": given})
    for rows in (batch, Dataset(batch, reference=fitted)):
        assert_identical(fitted.predict(rows), expected[:2])
    assert_identical(fitted.predict(batch[1:]), expected[1:2])


def test_a_batch_from_read_csv_is_matched_and_its_new_codes_are_unseen():
    fitted, expected = fit(["101", "102", "X9"])
    for text, places in [("102\n999\n101", [1, 3, 0]), ("999", [3]), ("X9\n0101\n101", [2, 3, 0])]:
        assert_identical(fitted.predict(pd.read_csv(io.StringIO(f"c\n{text}"))), expected[places])


def test_a_number_that_two_categories_could_be_is_refused():
    fitted, _ = fit(["007", "07", "X9"])
    with pytest.raises(TypeError, match=r"'c' of X holds 7, which may be .*'007' or '07'"):
        fitted.predict(pd.DataFrame({"c": [7]}))


KINDS = {
    "numbers": 20200101 + STEPS,
    "dates": DAYS,
    "durations": DAYS - DAYS[0],
}


@pytest.mark.parametrize("categorical_features", [None, [0]])
@pytest.mark.parametrize(("before", "after"), [(a, b) for a in KINDS for b in KINDS if a != b])
def test_a_column_that_changes_kind_is_refused(before, after, categorical_features):
    train, other = pd.DataFrame({"c": KINDS[before]}), pd.DataFrame({"c": KINDS[after]})
    estimator = BonsaiRegressor(n_estimators=2, categorical_features=categorical_features)
    fitted = estimator.fit(train, STEPS)
    for call in (
        lambda: fitted.predict(other),
        lambda: fitted.predict(pa.table(other[:1])),
        lambda: fitted.predict(other.astype(object)),
        lambda: Dataset(other, reference=fitted),
        lambda: estimator.fit(train, STEPS, X_val=other, y_val=STEPS),
    ):
        with pytest.raises(TypeError, match=f"'c' of X.* holds {after}.*, but held {before}"):
            call()
    empty = [pd.DataFrame({"c": [absent]}) for absent in (np.nan, None, pd.NaT)]
    assert len({fitted.predict(rows)[0] for rows in empty}) == 1


def test_an_array_cannot_stand_in_numbers_for_dates():
    fitted = BonsaiRegressor(n_estimators=2).fit(pd.DataFrame({0: DAYS, 1: STEPS}), STEPS)
    with pytest.raises(TypeError, match="Column 0 of X holds numbers, but held dates"):
        fitted.predict(np.array([[20200111.0, 3.0]]))
    frame = pd.DataFrame({0: DAYS, 1: STEPS})
    assert_identical(fitted.predict(frame.to_numpy()), fitted.predict(frame))


FORMS = {
    "array": lambda values: values[:, None],
    "unsigned": lambda values: values[:, None].astype(np.uint64),
    "object array": lambda values: values[:, None].astype(object),
    "masked": lambda values: np.ma.array(values[:, None], mask=np.arange(len(values)) == 7),
    "rows": lambda values: [[0.5, value] for value in values.tolist()],
    "sparse": lambda values: sparse.csr_array(np.c_[0 * values, values]),
    "coordinates": lambda values: sparse.coo_matrix(values[:, None]),
    "frame": lambda values: pd.DataFrame({"c": values}),
    "nullable": lambda values: pd.DataFrame({"c": pd.array([*values[:-1], None], "Int64")}),
    "objects": lambda values: pd.DataFrame({"c": values.astype(object)}),
    "nanoseconds": lambda values: pa.table({"c": values.astype("M8[ns]")}),
}


@pytest.mark.parametrize("form", FORMS)
def test_integers_that_floats_cannot_tell_apart_are_refused_and_others_go_on(form):
    rng, steps = np.random.default_rng(0), np.arange(4000)
    spread = rng.integers(2**61, 2**62, 4000)
    estimator = BonsaiRegressor(n_estimators=20)
    for values in (2**62 + steps % 40, np.where(steps % 2, spread, 2**62 + steps % 40)):
        with pytest.raises(ValueError, match=r"Column .* of X has values.*Subtract a constant"):
            estimator.fit(FORMS[form](values), steps)
    for values in (
        2**62 + 4096 * (steps % 40),
        np.where(steps % 2, spread, np.roll(spread, 1) + 1),
    ):
        rows, target = FORMS[form](values), (values - values.min()).astype(float)
        assert estimator.fit(rows, target).score(rows, target) > 0.95


@pytest.mark.parametrize("spelling", [str, int])
@pytest.mark.parametrize("library", [lambda frame: frame, pa.table])
def test_long_ids_that_come_back_as_floats_are_refused(spelling, library):
    ids = [2**60 + 1, 2**61 + 1, 7]
    fitted, expected = fit(list(map(spelling, ids)))
    with pytest.raises(TypeError, match=r"Column 'c' of X holds floats.*as text or as integers"):
        fitted.predict(library(pd.DataFrame({"c": [*ids, np.nan]})))
    assert_identical(fitted.predict(library(pd.DataFrame({"c": [7, np.nan]}))), expected[2:])
    exact, expected = fit([2.0**60, 2.0**61, 7.0])
    assert_identical(exact.predict(library(pd.DataFrame({"c": [2.0**60]}))), expected[:1])


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="no extended precision")
@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
def test_extended_floats_that_float64_would_join_are_refused(form):
    estimator, steps = BonsaiRegressor(n_estimators=20), STEPS % 4
    joined, apart = ((2**62 + gap * steps).astype(np.longdouble)[:, None] for gap in (1, 4096))
    with pytest.raises(ValueError, match=r"Column 0 of X has values.*Subtract a constant"):
        estimator.fit(form(joined), steps)
    assert estimator.fit(form(apart), steps).score(form(apart), steps) > 0.95
