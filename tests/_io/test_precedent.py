"""A model records how its training file was read, and other files are read in the same way."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

from bonsai import BonsaiRegressor, load
from bonsai._io.conventions import Precedent
from bonsai._model.model import ensemble_of
from tests.support import cli
from tests.support.cli import FEATURES, FIT, bytes_of, saved, to_csv, with_reading, write
from tests.support.cli import homes as homes

run = cli.run_both_ways

DAY_FIRST, MONTH_FIRST = "%d/%m/%Y", "%m/%d/%Y"


def predicted(run, content, options=""):
    write(content)
    result = run(f"predict d.csv --model m.bonsai {options}")
    assert result.err == ""
    return result.table.prediction.tolist()


def expected(**columns):
    return load("m.bonsai").predict(pd.DataFrame(columns)).tolist()


def fit_days(run, form, options=""):
    days = pd.date_range("2024-01-01", periods=360)
    frame = pd.DataFrame({"a": days, "b": days, "y": np.arange(360.0)})
    write(to_csv(frame, date_format=form))
    run(f"fit d.csv --target y --model m.bonsai --set n_estimators=30 {options}")


def on_days(a, b):
    return expected(a=pd.to_datetime([a]), b=pd.to_datetime([b]))


@pytest.mark.parametrize(("form", "day"), [(DAY_FIRST, "2024-02-01"), (MONTH_FIRST, "2024-01-02")])
def test_a_doubtful_date_is_read_as_in_training(run, form, day):
    fit_days(run, form)
    assert on_days("2024-02-01", "2024-02-01") != on_days("2024-01-02", "2024-01-02")
    assert predicted(run, "A,b\n01/02/2024,1/2/24 00:00\n") == on_days(day, day)
    row = "a,b\n01/02/2024,01/02/2024\n"
    assert predicted(run, row, f"--date-format {DAY_FIRST}") == on_days(*["2024-02-01"] * 2)
    assert predicted(run, "a,b\n2024-03-04,2024-03-04\n") == on_days(*["2024-03-04"] * 2)
    assert predicted(run, "a,b\n03/04/2024,03/25/2024\n") == on_days("2024-03-04", "2024-03-25")
    assert predicted(run, "a,b\n03/04/2024,25/03/2024\n") == on_days("2024-04-03", "2024-03-25")
    write("a,b\n01-02-2024,01-02-2024\n")
    run("predict d.csv --model m.bonsai", error="day or the month")


@pytest.mark.parametrize("form", ["%Y%m%d", "%y/%m/%d", "%Y-%d-%m", "%m.%d.%Y"])
def test_a_stated_date_format_is_kept(run, form):
    fit_days(run, form, f"--date-format {form}")
    day = pd.Timestamp("2024-03-09").strftime(form)
    assert predicted(run, f"a,b\n{day},{day}\n") == on_days(*["2024-03-09"] * 2)


def test_dates_that_proved_no_order_settle_none(run):
    write("a,y\n" + "".join(f"01/01/{year},{year}.5\n" for year in range(2000, 2030)))
    run("fit d.csv --target y --model m.bonsai --set n_estimators=1")
    write("a\n01/02/2024\n")
    run("predict d.csv --model m.bonsai", error="day or the month")


@pytest.mark.parametrize(("mark", "value"), [(",", 1.234), (".", 1234)])
def test_a_doubtful_number_is_read_as_in_training(run, mark, value):
    x = np.arange(0.5, 2000, 10)
    write(to_csv(pd.DataFrame({"x": x, "z": x % 3, "y": x}), sep=";", decimal=mark))
    run("fit d.csv --target y --model m.bonsai --set n_estimators=5")
    assert predicted(run, "x;z;version\n1,234;1;1.5\n") == expected(x=[value], z=[1])
    assert predicted(run, "x;z\n1,234;0.5\n") == expected(x=[1234], z=[0.5])
    assert predicted(run, "x;z\n1,234;0,5\n") == expected(x=[1.234], z=[0.5])
    assert predicted(run, "x;z\n1,234;1\n", "--decimal ,") == expected(x=[1.234], z=[1])
    assert predicted(run, "x,z\n1.234,1\n") == expected(x=[1.234], z=[1])
    write("x\tz\n1,234\t1\n")
    run("predict d.csv --model m.bonsai", error="decimals or thousands")


def test_stated_options_are_kept_and_yield_to_the_file(run):
    rows = "Ж~1~1.5\nЯ~-9~7.5\nЯ~5~3.5\n" * 30
    write(f"a~b~c\ncity~2024~y\n{rows}".encode("cp1251"))
    options = "--separator ~ --skip-lines 1 --encoding cp1251 --na -9"
    run(f"fit d.csv --target y --model m.bonsai --set n_estimators=5 {options}")
    right = expected(city=["Ж", "Я"], **{"2024": [1, np.nan]})
    assert predicted(run, "a~b\ncity~2024\nЖ~1\nЯ~-9\n".encode("cp1251")) == right
    assert predicted(run, "city,2024\nЖ,1\nЯ,-9\n") == right
    assert predicted(run, "city,2024\nЖ,1\nЯ,-9\n".encode("utf-16")) == right
    assert predicted(run, "city,2024\nЖ,1\nЯ,-9\n".encode("koi8_r"), "--encoding koi8_r") == right
    assert predicted(run, "city,2024\nЖ,1\nЯ,-9\nЯ,-8\n", "--na -8") == [*right, right[1]]


def test_a_file_without_a_header_may_lack_its_target(run, homes):
    table = homes[["price", "area", "rooms", "city"]]
    write("a,b,c,d\n" + to_csv(table, header=False))
    fit = "fit d.csv --no-header --skip-lines 1 --target x0 --model m.bonsai --set n_estimators=5"
    run(fit)
    right = expected(x1=homes.area, x2=homes.rooms, x3=homes.city)
    assert run("eval d.csv --model m.bonsai").figures["rows"] == 150
    assert predicted(run, to_csv(table, header=False)) == right
    assert predicted(run, to_csv(table.iloc[:, 1:], header=False)) == right
    assert predicted(run, to_csv(table, header=["x0", "x1", "x2", "x3"])) == right
    assert predicted(run, to_csv(table)) == right
    run(f"{fit} --ignore x3")
    right = expected(x1=homes.area, x2=homes.rooms)
    assert predicted(run, to_csv(table.iloc[:, 1:3], header=False)) == right
    write(to_csv(table.iloc[:, 1:], header=False))
    run("predict d.csv --model m.bonsai", error="unclear which are left out")


def test_eval_takes_the_targets_and_weights_of_the_fit(run, homes):
    homes.assign(id=range(150), tax=homes.price / 9).to_csv("homes.csv", index=False)
    run(f"{FIT} --target tax --weight rooms --ignore id")
    model, X = load("m.bonsai"), homes[FEATURES].drop(columns="rooms")
    y, evaluate = np.c_[homes.price, homes.price / 9], "eval homes.csv --model m.bonsai"
    result = run(evaluate)
    assert result.err == "Target: 'price', 'tax'\nWeight: 'rooms'\n"
    assert result.figures["r2"] == pytest.approx(model.score(X, y, homes.rooms))
    for options in ("--ignore rooms", "--target tax price"):
        assert run(f"{evaluate} {options}").figures["r2"] == pytest.approx(model.score(X, y))
    run(f"{FIT} --ignore id tax")
    write(to_csv(homes.rename(columns={"price": "id"})))
    run("eval d.csv --model m.bonsai", error="lacks the column 'price'")


def test_validation_rows_are_read_as_the_training_rows(run, homes):
    valid = homes[:1].assign(day=pd.Timestamp("2024-01-12"), area=1.234, price=9000)
    for frame, name in [(homes, "homes.csv"), (valid, "valid.csv")]:
        write(to_csv(frame, sep=";", decimal=",", date_format=DAY_FIRST), name)
    run(f"{FIT} --valid valid.csv")
    model = BonsaiRegressor(n_estimators=5)
    model.fit(homes[FEATURES], homes.price, X_val=valid[FEATURES], y_val=valid.price)
    assert saved() == bytes_of(model)
    assert ensemble_of(load("m.bonsai").model_).reading == {
        "target": ["price"],
        "separator": ";",
        "decimal": ",",
        "date_formats": {"day": DAY_FIRST},
    }


@pytest.mark.parametrize("first", [0, 1])
def test_a_libsvm_file_may_prove_another_first_index(run, first):
    X = np.random.default_rng(0).random((100, 4)).round(3)
    dump_svmlight_file(X, X[:, 1], "train.svm", zero_based=not first)
    dump_svmlight_file(X, X[:, 1], "other.svm", zero_based=bool(first))
    run("fit train.svm --model m.bonsai --set n_estimators=5")
    result = run("predict other.svm --model m.bonsai")
    assert np.array_equal(result.table.prediction, load("m.bonsai").predict(X))
    assert ("--first-index 0" in result.err) == (first == 0)


@pytest.mark.parametrize("key", vars(Precedent()))
def test_a_malformed_record_is_refused(run, homes, key):
    run(FIT)
    for value in (None, -1, 1.0, [1], [["a"]], {"day": 1}):
        with_reading({key: value}).save("bad.bonsai")
        run("predict homes.csv --model bad.bonsai", error=f"damaged: '{key}'")
    with_reading({"later": [1]}).save("later.bonsai")
    assert len(run("predict homes.csv --model later.bonsai").table) == 150
