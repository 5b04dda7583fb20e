"""Exports of models that split on calendar parts and encodings."""

import numpy as np
import pandas as pd
import pytest

from bonsai import BonsaiClassifier, BonsaiRegressor, BonsaiRegressorCV
from bonsai._data.dates import PERIODS
from bonsai.export import to_lightgbm
from tests._interop.readers import SMALL, assert_lightgbm_agrees, assert_onnx_agrees
from tests.support import as_classes
from tests.support.shops import make_sales, with_strangers

PARAMS = SMALL | {"n_estimators": 15}
X, y = make_sales(gaps=0.05)
ROWS = with_strangers(make_sales(800, gaps=0.05, seed=1)[0])


def seconds(dates):
    return ((dates - pd.Timestamp(0)) / pd.Timedelta("1s")).to_numpy()


def as_inputs(frame, gap=""):
    texts = {name: frame[name].astype(object).fillna(gap).to_numpy() for name in ("shop", "size")}
    return texts | {"when": seconds(frame.when), "price": frame.price.to_numpy()}


@pytest.mark.parametrize("n_classes", [0, 3])
def test_onnx_derives_the_same_features(tmp_path, grower, n_classes):
    kind, target = (BonsaiClassifier, as_classes(y, 3)) if n_classes else (BonsaiRegressor, y)
    fitted = kind(**PARAMS, grower=grower).fit(X, target)
    assert_onnx_agrees(fitted, tmp_path / "model", ROWS, as_inputs(ROWS))
    assert_onnx_agrees(fitted, tmp_path / "model", ROWS, as_inputs(ROWS, "?"), missing_text="?")


def test_onnx_takes_an_average_of_folds(tmp_path):
    fitted = BonsaiRegressorCV(BonsaiRegressor(**PARAMS), cv=2).fit(X, y)
    assert_onnx_agrees(fitted, tmp_path / "model", ROWS, as_inputs(ROWS))


def test_onnx_knows_every_calendar_part(tmp_path):
    when = pd.Series(np.random.default_rng(0).integers(-4e9, 5e9, 6000).astype("M8[s]"))
    known, frame = when.dt, pd.DataFrame({"when": when})
    target = (
        known.year % 2 + known.month % 2 + known.day % 2 + known.day_of_week % 2 + known.hour % 2
    )
    fitted = BonsaiRegressor(**PARAMS | {"n_estimators": 60}).fit(frame, target)
    for part in PERIODS:
        assert f"({part})" in fitted.model_.dump()
    assert_onnx_agrees(fitted, tmp_path / "model", frame, seconds(when)[:, None])


@pytest.mark.parametrize("missing", [np.nan, -1])
def test_onnx_tells_missing_from_unseen_numeric_ids(tmp_path, missing):
    def numbered(frame):
        ids = pd.to_numeric(frame.shop.str.removeprefix("shop ").replace("a new shop", "9999"))
        return np.c_[ids.fillna(missing).to_numpy(float), frame.price]

    fitted = BonsaiRegressor(**PARAMS, categorical_features=[0], missing=missing).fit(
        numbered(X), y
    )
    assert_onnx_agrees(fitted, tmp_path / "model", numbered(ROWS))


def test_lightgbm_gets_encodings_as_sets_of_categories(tmp_path, grower):
    whole, target = make_sales()
    whole["size"] = X["size"].where(X["size"].isna(), whole["size"])
    fitted = BonsaiRegressor(**PARAMS, grower=grower).fit(whole.drop(columns="when"), target)
    assert "shop (effect)" in fitted.model_.dump()
    assert "size (rank)" in fitted.model_.dump()
    rows = ROWS.drop(columns="when").astype({"shop": "category"})
    rows["size"] = rows["size"].cat.as_unordered()
    assert_lightgbm_agrees(fitted, tmp_path / "model", rows)


@pytest.mark.parametrize(
    ("column", "message", "remedy"),
    [
        ("when", "of column 'when', which LightGBM cannot work out", "encode_dates"),
        ("shop", "an unseen category from a missing value in column 'shop'", "encode_categories"),
    ],
)
def test_what_lightgbm_cannot_say_is_refused_with_a_remedy(tmp_path, column, message, remedy):
    fitted = BonsaiRegressor(**PARAMS).fit(X[[column]], y)
    with pytest.raises(ValueError, match=f"{message}.*{remedy}=False"):
        to_lightgbm(fitted, tmp_path / "model")
    to_lightgbm(fitted.set_params(**{remedy: False}).fit(X[[column]], y), tmp_path / "model")
    assert (tmp_path / "model").read_text().startswith("tree")
