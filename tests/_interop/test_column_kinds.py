"""Each kind of categorical column is read rightly from the training frame, or refused."""

import datetime
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from bonsai import BonsaiRegressor
from bonsai._data.values import as_category
from bonsai._estimators.base import with_model
from bonsai._model.model import ensemble_of
from bonsai.export import to_lightgbm, to_onnx
from tests._interop.readers import SMALL, assert_lightgbm_agrees, assert_onnx_agrees, run_onnx

DAYS = pd.date_range("2020-01-01", periods=4)
EDGES = [[0, 1, 2, 10**17], [-1.5, -0.0, 1.25, 3], [-np.inf, 1e-7, 1e16, np.inf]]


def fit_on(categories):
    """Return a model that tells each category from the others and from missing, and its frame."""
    rng = np.random.RandomState(0)
    codes = rng.randint(-1, len(categories), 300)
    frame = pd.DataFrame({"c": pd.Categorical.from_codes(codes, categories), "x": rng.rand(300)})
    fitted = BonsaiRegressor(**SMALL).fit(frame, 10.0 * codes)
    assert fitted.score(frame, 10.0 * codes) > 0.99
    return fitted, frame


def as_format_1(fitted):
    model = ensemble_of(fitted.model_)
    schema = replace(model.schema, kinds={}, is_complete=False)
    return with_model(fitted, replace(model, schema=schema))


def inputs_of(frame, column):
    return {"c": np.asarray(column, object), "x": frame["x"].to_numpy()}


@pytest.mark.parametrize(
    "categories",
    [
        [True, False],
        [False, True],
        [1, 0],
        [1.0, 0.0],
        [7, 2, 300],
        [0.1, -2.5, np.inf],
        pd.Index([0.1, 0.7], dtype="float32"),
        pd.Index([5, -3], dtype="Int64"),
        ["", "None", "nan", "1"],
        ["(0, 1]", "(1.0, 2.5]"],
        ["a", 1, 2],
    ],
    ids=str,
)
def test_lightgbm_reads_the_frame_and_a_batch_of_one_category(categories, path):
    fitted, frame = fit_on(categories)
    assert_lightgbm_agrees(fitted, path, frame)
    for _, batch in frame.groupby("c", observed=True):
        batch = batch.assign(c=batch["c"].cat.remove_unused_categories())
        assert_lightgbm_agrees(fitted, path, batch)


@pytest.mark.parametrize(
    ("categories", "held"),
    [
        (pd.IntervalIndex.from_breaks(EDGES[0]), "are intervals"),
        (pd.IntervalIndex.from_breaks(DAYS), "are intervals"),
        (DAYS, "are dates"),
        (DAYS.tz_localize("UTC"), "are dates"),
        (DAYS.to_period(), "are dates"),
        (DAYS.date, "are dates"),
        (pd.to_timedelta([1, 2, 3], "s"), "are durations"),
        ([datetime.time(9), datetime.time(17)], "are durations"),
        (["never", *DAYS], "are of several types"),
        (["none", pd.Interval(0, 1), pd.Interval(1, 2)], "may be intervals"),
    ],
)
def test_lightgbm_refuses_what_its_file_cannot_list_and_the_remedy_works(categories, held, path):
    fitted, frame = fit_on(categories)
    with pytest.raises(ValueError, match=rf"column 'c' {held}.* astype\(str\)"):
        to_lightgbm(fitted, path)
    assert not path.exists()
    text = frame.astype({"c": str}).astype({"c": "category"})
    assert_lightgbm_agrees(fitted.fit(text, frame["c"].cat.codes), path, text)


def test_a_column_that_no_tree_splits_on_is_no_obstacle(path):
    x = np.arange(200.0) // 2
    frame = pd.DataFrame(
        {"band": pd.cut(np.arange(200) % 2, 2), "text": pd.Categorical(["", "a"] * 100), "x": x}
    )
    fitted = BonsaiRegressor(**SMALL).fit(frame, x)
    assert_lightgbm_agrees(fitted, path, frame)
    inputs = {name: np.asarray(column) for name, column in frame.items()}
    assert_onnx_agrees(fitted, path, frame, inputs)


@pytest.mark.parametrize("closed", ["left", "right"])
@pytest.mark.parametrize("edges", EDGES, ids=str)
def test_onnx_reads_intervals_as_pandas_spells_them(edges, closed, path):
    fitted, frame = fit_on(pd.IntervalIndex.from_breaks(edges, closed))
    for rows in (frame, frame.dropna()):
        for column in (rows["c"], rows["c"].astype(str).fillna(""), rows["c"].map(as_category)):
            assert_onnx_agrees(fitted, path, rows, inputs_of(rows, column))


def test_intervals_in_a_model_of_format_1(path):
    fitted, frame = fit_on(pd.IntervalIndex.from_breaks(EDGES[1]))
    assert_onnx_agrees(as_format_1(fitted), path, frame, inputs_of(frame, frame["c"]))
    with pytest.raises(ValueError, match="column 'c' may be intervals"):
        to_lightgbm(as_format_1(fitted), path)


@pytest.mark.parametrize("ends", [DAYS, DAYS - DAYS[0]], ids=["dates", "durations"])
def test_onnx_takes_intervals_of_times_in_seconds_and_fails_on_other_text(ends, path):
    fitted, frame = fit_on(pd.IntervalIndex.from_breaks(ends))
    seconds = pd.IntervalIndex.from_breaks(ends.as_unit("s").asi8)
    column = frame["c"].cat.rename_categories(seconds)
    assert_onnx_agrees(fitted, path, frame, inputs_of(frame, column))
    with pytest.raises(Exception, match="Write the ends of the intervals in c as seconds"):
        run_onnx(fitted, path, inputs_of(frame, frame["c"]))


@pytest.mark.parametrize(
    ("categories", "numbers"),
    [
        ([True, False], [1, 0]),
        ([0.1, -2.5], [0.1, -2.5]),
        (DAYS, DAYS.as_unit("s").asi8),
        (DAYS.to_period(), DAYS.as_unit("s").asi8),
        (pd.to_timedelta([1, 2500], "ms"), [0.001, 2.5]),
    ],
)
def test_onnx_takes_other_categories_as_numbers_and_in_no_other_form(categories, numbers, path):
    fitted, frame = fit_on(categories)
    column = np.append(numbers, np.nan)[frame["c"].cat.codes]
    assert_onnx_agrees(fitted, path, frame, np.c_[column, frame["x"]])
    with pytest.raises(Exception, match="Unexpected input data type"):
        run_onnx(fitted, path, frame.to_numpy(object))


@pytest.mark.parametrize("gap", ["", None, np.nan, pd.NA], ids=repr)
def test_onnx_reads_any_usual_gap_in_text_as_missing(gap, path):
    fitted, frame = fit_on(["a", "b", "NA"])
    column = np.where(frame["c"].isna(), np.array(gap, object), frame["c"].astype(object))
    assert_onnx_agrees(fitted, path, frame, inputs_of(frame, column))


@pytest.mark.parametrize("text", ["", "None", "nan", "<NA>"])
def test_a_category_that_looks_like_a_gap_needs_missing_text(text, path):
    fitted, frame = fit_on(["a", text, "b"])
    for keywords in ({}, {"missing_text": text}, {"missing_text": "a"}):
        with pytest.raises(ValueError, match=r"Column 'c' has the category .* as missing_text"):
            to_onnx(fitted, path, **keywords)
    assert not path.exists()
    column = frame["c"].astype(object).fillna("?")
    assert_onnx_agrees(fitted, path, frame, inputs_of(frame, column), missing_text="?")
    with pytest.raises(TypeError, match="missing_text must be a string"):
        to_onnx(fitted, path, missing_text=np.nan)
