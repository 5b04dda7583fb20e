"""Ids and dates in files."""

import numpy as np
import pytest

from bonsai import BonsaiRegressor, load
from bonsai._model.model import ensemble_of
from tests.support.cli import bytes_of, saved
from tests.support.cli import run as run
from tests.support.cli import run_both_ways as run_both_ways
from tests.support.shops import make_sales, with_strangers

FIT = "fit sales.csv --target y --model m.bonsai --set n_estimators=30"
X, y = make_sales(gaps=0.05)
X = X.drop(columns="size")


@pytest.mark.parametrize("is_numeric", [False, True])
def test_rare_unseen_and_missing_ids_are_predicted_as_in_python(run, is_numeric):
    train, rows = X, with_strangers(X)
    if is_numeric:
        train, rows = (
            own.assign(
                shop=own.shop.str[5:].replace(" shop", "900").astype(float).astype("category")
            )
            for own in (train, rows)
        )
    train.assign(y=y).to_csv("sales.csv", index=False)
    rows.to_csv("rows.csv", index=False)
    run(f"{FIT} --categorical shop")
    expected = BonsaiRegressor(n_estimators=30).fit(train, y)
    assert saved() == bytes_of(expected)
    result = run("predict rows.csv --model m.bonsai")
    assert np.array_equal(result.table.prediction, expected.predict(rows))
    assert result.err == ""


def test_dates_that_are_said_to_be_categorical_stay_so(run):
    X.assign(when=X.when.dt.date, y=y).to_csv("sales.csv", index=False)
    run(f"{FIT} --categorical when")
    assert list(ensemble_of(load("m.bonsai").model_).schema.categories) == [0, 1]
    assert len(run("predict sales.csv --model m.bonsai").table) == len(X)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("encodes", [True, False])
def test_validation_rows_with_new_ids_and_dates_are_watched_as_in_python(
    run_both_ways, suffix, encodes
):
    by_time = X.assign(y=y).sort_values("when")
    if suffix == "parquet":
        by_time["when"] = by_time.when.dt.strftime("%Y-%m-%d")
    train, later = by_time[:2000], with_strangers(by_time[2000:])
    for name, frame in [("train", train), ("later", later)]:
        getattr(frame, f"to_{suffix}")(f"{name}.{suffix}", index=False)
    params = {"n_estimators": 10, "encode_dates": encodes, "encode_categories": encodes}
    settings = " ".join(f"{name}={value}" for name, value in params.items())
    run_both_ways(
        f"fit train.{suffix} --valid later.{suffix} --target y --model m.bonsai -q --set {settings}"
    )
    expected = BonsaiRegressor(**params).fit(
        train[X.columns], train.y, X_val=later[X.columns], y_val=later.y
    )
    assert np.array_equal(load("m.bonsai").history_["validation"], expected.history_["validation"])
