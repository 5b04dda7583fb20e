"""The command line reads a file's columns as the features that a model knows."""

import numpy as np
import pandas as pd
import pytest

from bonsai import BonsaiRegressor, load
from tests.support import cli
from tests.support.cli import FIT, bytes_of, saved, to_csv, write
from tests.support.cli import homes as homes

run = cli.run_both_ways


def test_columns_are_matched_by_name(run, homes):
    run(FIT)
    expected = run("predict homes.csv --model m.bonsai")
    write(
        to_csv(homes.iloc[:, ::-1].rename(columns=lambda name: f" {name.upper()} ").assign(z="?"))
    )
    assert run("predict d.csv --model m.bonsai") == expected
    write(to_csv(homes.drop(columns="area")))
    run("predict d.csv --model m.bonsai", error="no column 'area' for the model")
    write(to_csv(homes.assign(area="large")))
    run("predict d.csv --model m.bonsai", error="line 2, column 'area': 'large' is not a number")
    write(to_csv(homes.assign(city="Lima")))
    assert "150 value(s) that training did not" in run("predict d.csv --model m.bonsai").err
    write(to_csv(homes.assign(day=45_000)))
    run(
        "predict d.csv --model m.bonsai", error="'day'.* holds numbers, where the model needs dates"
    )


@pytest.mark.parametrize(
    "levels",
    [
        ["007", "7", "A"],
        ["NA", " padded", "2024-01-01"],
        [2**60 + 1, 2**60, 3],
        [0.5, 1.0, 3.0],
        [True, False],
        [7, "Oslo", 8],
        list(pd.date_range("2024-01-01", periods=3)),
    ],
    ids=lambda levels: str(levels[0]),
)
def test_a_python_model_reads_its_categories_as_it_knows_them(run, levels):
    X = pd.DataFrame({"code": levels * 30, "blank": np.nan})
    model = BonsaiRegressor(n_estimators=3, categorical_features=["code"])
    model.fit(X, list(range(len(levels))) * 30).save("m.bonsai")
    write(to_csv(X[:2]))
    result = run("predict d.csv --model m.bonsai")
    assert result.err == ""
    assert np.array_equal(result.table.prediction, model.predict(X[:2]))
    assert result.table.prediction.is_unique


def test_categorical_columns_are_those_of_a_pandas_category(run, homes):
    homes["zip"] = homes.rooms.map("{:03}".format)
    write(to_csv(homes), "homes.csv")
    run(f"{FIT} --categorical rooms zip")
    X = homes.drop(columns="price").astype({"rooms": "category"})
    assert saved() == bytes_of(BonsaiRegressor(n_estimators=5).fit(X, homes.price))


def test_a_model_without_names_takes_columns_in_order(run, homes):
    X = homes[["area", "rooms"]].to_numpy()
    model = BonsaiRegressor(n_estimators=3).fit(X, homes.price)
    model.save("m.bonsai")
    write(to_csv(homes[["area", "price", "rooms"]]))
    run("predict d.csv --model m.bonsai", error="2 features without names.*--ignore")
    result = run("predict d.csv --model m.bonsai --ignore price")
    assert result.err == ""
    assert np.array_equal(result.table.prediction, model.predict(X))
    r2 = run("eval d.csv --model m.bonsai --target price").figures["r2"]
    assert r2 == model.score(X, homes.price)


@pytest.mark.parametrize("save", [to_csv, pd.DataFrame.to_parquet])
def test_dates_are_not_silently_swapped_with_numbers(run, homes, save):
    write(save(homes.assign(day=homes.day.dt.date)), "dates")
    write(save(homes.assign(day=homes.day.dt.strftime("%Y%m%d").astype(int))), "numbers")
    options = "--target price --model m.bonsai --set n_estimators=5"
    for train, other, error in [
        ("dates", "numbers", "needs dates.*--date-format"),
        ("numbers", "dates", "needs numbers"),
    ]:
        run(f"fit {train} --valid {other} {options}", error=error)
        run(f"fit {train} {options}")
        assert run(f"predict {train} --model m.bonsai").err == ""
        run(f"predict {other} --model m.bonsai", error=error)


@pytest.mark.parametrize("first_row", ["Oslo,1.5", "Lima,nan", "Oslo,NA", "Lima,0"])
def test_a_model_without_names_does_not_take_a_row_for_the_header(run, homes, first_row):
    X = homes[["city", "area"]].to_numpy()
    model = BonsaiRegressor(n_estimators=3, categorical_features=[0]).fit(X, homes.price)
    model.save("m.bonsai")
    write(f"{first_row}\nOslo,900\n")
    predict = "predict d.csv --model m.bonsai"
    run(predict, error="expected column names.*--no-header")
    expected = model.predict(pd.read_csv("d.csv", header=None).to_numpy())
    assert np.array_equal(run(f"{predict} --no-header").table.prediction, expected)
    assert np.array_equal(run(f"{predict} --skip-lines 0").table.prediction, expected[1:])


def test_the_column_numbers_that_pandas_writes_are_a_header(run):
    X = np.random.default_rng(0).random((50, 3))
    model = BonsaiRegressor(n_estimators=3).fit(X, X[:, 0])
    model.save("m.bonsai")
    pd.DataFrame(X).to_csv("d.csv")
    assert np.array_equal(run("predict d.csv --model m.bonsai").table.prediction, model.predict(X))


def test_a_feature_cannot_be_ignored(run, homes):
    run(FIT)
    for command in ("predict", "eval"):
        run(f"{command} homes.csv --model m.bonsai --ignore area", error="--ignore 'area'")


def test_validation_levels_that_arrow_cannot_hold_bring_no_warning(run, homes):
    write(homes.assign(city=homes.rooms.astype("uint64") + 2**63).to_parquet(), "homes.csv")
    assert run(f"{FIT} --categorical city --valid homes.csv --quiet") == ("", "")


@pytest.mark.parametrize("slip", ["PARIS", "Paris.", "\uff30\uff41\uff52\uff49\uff53"])
def test_a_category_that_looks_like_another_is_named(run, slip):
    rows = "city,y\n" + "Paris,yes\nOslo,no\nRome,no\n" * 30
    fit = "fit d.csv --target y --model m.bonsai --set n_estimators=5 --quiet"
    write(rows)
    assert run(fit).err == ""
    write(f"{rows}{slip},no\n")
    said = run("predict d.csv --model m.bonsai").err
    assert f"has {slip!r}, which counts as another value than 'Paris'" in said
    said = run(fit).err
    assert all(word in said for word in ("Column 'city' has", repr(slip), "'Paris'"))
    write(f"{rows}Rome,No\n")
    assert "The target has 'No', which counts as another value than 'no'" in run(fit).err


def test_empty_rows_are_predicted_also_at_the_end(run):
    write("a,b,y\n" + "1,2,3.5\n4,5,6.5\n" * 30)
    run("fit d.csv --target y --model m.bonsai --set n_estimators=5")
    write("a,b\n1,2\n,\n4,5\n,\n,\n")
    result = run("predict d.csv --model m.bonsai")
    rows = pd.DataFrame({"a": [1, 4], "b": [2, 5]}, index=[0, 2]).reindex(range(5))
    assert np.array_equal(result.table.prediction, load("m.bonsai").predict(rows))
    assert "3 empty row(s), each with its own prediction" in result.err
