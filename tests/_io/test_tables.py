"""Which lines of a file are rows, and what its words stand for."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file, load_iris

from bonsai import BonsaiClassifier, BonsaiRegressor, load
from tests.support import cli
from tests.support.cli import FEATURES, FIT, bytes_of, saved, to_csv, write
from tests.support.cli import homes as homes

run = cli.run_both_ways

FIT_Y = "fit d.csv --target y --model m.bonsai --set n_estimators=3"
PREDICT = "predict d.csv --model m.bonsai"


def check(run, content, frame, kind=BonsaiRegressor, options=""):
    """The file must give the model and the predictions that the frame does."""
    write(content)
    assert run(f"{FIT_Y} --quiet {options}").err == ""
    X = frame.drop(columns="y")
    model = kind(n_estimators=3).fit(X, frame.y)
    assert saved() == bytes_of(model)
    result = run(f"{PREDICT} --out p.parquet")
    assert result.err == ""
    assert pd.read_parquet("p.parquet").prediction.tolist() == model.predict(X).tolist()


def with_y(**columns):
    frame = pd.DataFrame(columns)
    return frame.assign(y=pd.factorize(frame.iloc[:, 0])[0] + 0.5)


def test_iris_without_a_header_is_refused(run):
    iris = load_iris(as_frame=True)
    write(to_csv(iris.data.assign(kind=iris.target_names[iris.target]), header=False))
    run("fit d.csv --target setosa --model m.bonsai", error="line 1: .*--no-header")
    run("fit d.csv --target x4 --no-header --model m.bonsai --set n_estimators=1")
    assert len(run(PREDICT).table) == 150


@pytest.mark.parametrize(
    "rows",
    [
        "Ann,34,1.5\nBob,41,2.5\nCy,29,0.5\n",
        "?,a,7\n3,b,8\n4,a,9\n",
        "2024-01-31,up\n2024-02-01,down\n2024-02-02,flat\n",
        "treated,stroke\ntreated,stroke\ncontrol,none\n",
        "p,x,s\ne,x,y\np,b,s\n",
        "Ann,1990\nBob,1985\nCy,2001\n",
        "M 0.4 15\nF 0.5 7\nM 0.3 9\n",
    ],
)
def test_a_first_row_is_never_taken_for_the_header(run, rows):
    write(rows)
    run(FIT_Y, error="line 1: .*--no-header")


@pytest.mark.parametrize("names", ["2019 2020", "2024", "0 1 2", "400.5 401.2 403", "1/22/20"])
def test_years_and_series_may_name_columns(run, names):
    frame = pd.DataFrame(np.arange(60.5, 120)[:, None] * np.ones(len(names.split())))
    frame = frame.set_axis(names.split(), axis=1).assign(y=["a", "b"] * 30)
    check(run, to_csv(frame), frame, BonsaiClassifier)


@pytest.mark.parametrize("last", ["Total,3,3.5", "Total,,3.5", "TOTAL,9,1.5", "Sum,1,2.5"])
def test_a_firm_called_total_is_a_row(run, last):
    for rows in ("Shell,1,1.5\nBP,2,2\n", "Shell,1,1.5\nBP,2,2.5\nEni,4,2.5\nOMV,4,7.5\n"):
        write(f"firm,size,y\n{rows}{last}\n")
        assert f"Data: {rows.count(chr(10)) + 1} rows" in run(FIT_Y).err
        result = run(f"{PREDICT} --keep firm")
        assert (result.table.firm.iloc[-1], result.err) == (last.split(",")[0], "")


def test_every_row_gets_a_prediction(run, homes):
    run(FIT)
    X = homes[FEATURES][:6].astype({"garden": float}).reindex([-1, 1, 2, -1, 4, -1])
    write(to_csv(X) + "\n\n")
    assert np.array_equal(run(PREDICT).table.prediction, load("m.bonsai").predict(X))
    write(to_csv(X) + "Total,,,,\n")
    assert len(run(PREDICT).table) == 7
    write(to_csv(X) + "Oslo,,big,,\n")
    run(PREDICT, error="line 8, column 'area'")


def test_an_empty_line_in_a_file_of_one_column_is_a_row(run, homes):
    run(f"{FIT} --ignore city day rooms garden")
    write('area\n30\n\n# a remark\n900\n""\n\n')
    X = pd.DataFrame({"area": [30, np.nan, 900, np.nan]})
    assert np.array_equal(run(PREDICT).table.prediction, load("m.bonsai").predict(X))


@pytest.mark.parametrize("word", ["NA", "Na", "Nat", "null", "N/A", "nan"])
def test_a_word_beside_empty_cells_is_text(run, word):
    frame = with_y(region=[word, "EU", None] * 30, x=[1, np.nan] * 45)
    check(run, to_csv(frame), frame)
    check(run, to_csv(frame.assign(x=["1", word] * 45)), frame)
    frame = frame.assign(y=[word, "EU", "EU"] * 30)
    check(run, to_csv(frame), frame, BonsaiClassifier)
    assert run("eval d.csv --model m.bonsai").figures["rows"] == 90


def test_na_is_text_unless_the_numbers_show_that_it_means_missing(run):
    frame = pd.DataFrame({"region": ["NA", "EU"] * 30, "x": 1.5, "y": ["NA", "EU"] * 30})
    check(run, to_csv(frame), frame, BonsaiClassifier)
    text = to_csv(frame.assign(x=[1.5, np.nan] * 30), na_rep="NA")
    write(text)
    run(FIT_Y, error="line 2, column 'y': 'NA' .*--categorical")
    as_r_meant = frame.assign(region=[None, "EU"] * 30, x=[1.5, np.nan] * 30)
    check(run, text, as_r_meant, BonsaiClassifier, "--categorical y")


@pytest.mark.parametrize(
    ("period", "form"),
    [
        *(("M", form) for form in ("%Y-%m", "%Y/%m", "%m/%Y", "%b %Y", "%B %Y", "%b-%y", "%YM%m")),
        *(("Q", form) for form in ("%YQ%q", "%Y-Q%q", "Q%q %Y")),
        *(("D", form) for form in ("%d%b%Y", "%A, %B %d, %Y")),
        ("W", "%G-W%V"),
    ],
)
def test_months_and_other_periods_are_dates(run, period, form):
    periods = pd.period_range("1990-01-01", periods=80, freq=period)
    frame = with_y(when=periods.start_time)
    written = (periods.start_time if period == "W" else periods).strftime(form)
    check(run, to_csv(frame.assign(when=written)), frame)


def test_two_digits_do_not_put_a_birthday_in_the_future(run):
    write("born,y\n31/01/55,1.5\n31/01/85,2.5\n")
    run(FIT_Y, error="line 2, .*either century")


@pytest.mark.parametrize(
    "save",
    [
        lambda f: f.to_string(index=False),
        lambda f: f.to_string(index=False, decimal=","),
        lambda f: "A title\n\n" + f.to_string(index=False).replace("\n", "  \r\n"),
        lambda f: to_csv(f, sep=" "),
        lambda f: to_csv(f, sep=" ").replace(" ", " \t", 1).replace("5 ", "5   "),
        lambda f: "# made by hand\n# kind x y\n" + to_csv(f, sep=" ", header=False),
        lambda f: to_csv(f, sep=" ").replace("\nb", "\n# two words\nb"),
    ],
)
def test_columns_may_be_aligned_with_spaces(run, save):
    frame = with_y(kind=["a", "bcd", "ef"] * 50, x=np.arange(150) * 7.25)
    check(run, save(frame), frame)


def test_row_numbers_before_spaced_columns_are_left_out(run):
    frame = with_y(kind=["a", "bcd", "ef"] * 50, x=np.arange(150) * 7.25)
    numbered = frame.set_axis(np.arange(150)[::-1] * 3)
    expected = BonsaiRegressor(n_estimators=3).fit(frame[["kind", "x"]], frame.y)
    as_r_writes = numbered.rename(index=str).to_csv(sep=" ", index_label=False, quoting=2)
    for content in (numbered.to_string(), as_r_writes):
        write(content)
        assert "Left out column 1" in run(FIT_Y).err
        assert saved() == bytes_of(expected)
        assert np.array_equal(run(PREDICT).table.prediction, expected.predict(frame[["kind", "x"]]))
    write("x y\n" + "".join(f"{row % 3} {row} {row / 7}\n" for row in range(50)))
    run("fit d.csv --target y --model m.bonsai", error="expected 2 fields")


def test_aligned_values_may_hold_spaces(run):
    frame = with_y(city=["New York", "Oslo", "Rio de Janeiro"] * 30, x=range(90))
    rows = [frame.columns, *frame.to_numpy()]
    check(run, "".join(f"{a:16}{b:>4}{c:>6}\n" for a, b, c in rows), frame)
    check(run, "".join(f'"{a}"   {b} {c}\n' for a, b, c in rows), frame)
    frame = pd.concat([frame] * 2, ignore_index=True)
    frame.loc[170, "x"] = None
    check(run, to_csv(frame, sep=" "), frame)


@pytest.mark.parametrize(
    "remark", ["# a remark", "#a remark", "# one, two, three", '# say,"hi', "#", "## a,,", "#a,b"]
)
@pytest.mark.parametrize("line", [0, 1, 140])
def test_comments_are_passed_over(run, remark, line):
    frame = with_y(kind=["a", "b", "c"] * 50, x=range(150))
    lines = to_csv(frame).splitlines()
    lines[line:line] = [remark] * (200 if remark == "# a remark" else 1)
    check(run, "\n".join(lines), frame)


@pytest.mark.parametrize("values", [["#ff0000", "#00ff00"], ["# 1", "b"], ["a\n# b", "c"]], ids=str)
@pytest.mark.parametrize("name", ["kind", "#", "#id", "# of rooms"])
def test_a_value_or_a_name_may_start_with_a_hash(run, values, name):
    frame = with_y(**{name: values * 30, "x": range(60)})
    check(run, to_csv(frame), frame)


def test_a_line_number_counts_comments(run):
    write("# one\nx  y\n1  2.5\n# two\n3  4.5\nbig  1.5\n")
    run(FIT_Y, error="line 6, column 'x'")


def test_codes_that_are_mostly_digits_are_categories(run):
    tickets = ["A/5 21171", "PC 17599", "STON/O2. 3101282", "SC/Paris 2123", "LINE", "C.A. 2315"]
    frame = with_y(ticket=[*tickets, *map(str, range(113800, 113830))] * 2)
    check(run, to_csv(frame), frame)
    for slips in (["ca. 30", "over 100", "<5"], ["12 kg", "13 kg", "14 kg"], ["unknown", "1O5"]):
        write(to_csv(with_y(x=[*slips, *range(30)])))
        run(FIT_Y, error="line 2, column 'x'.* is not a number")


@pytest.mark.parametrize("first", [0, 1])
def test_libsvm_rows_may_lack_the_last_feature_and_the_label(run, first):
    X = np.random.default_rng(0).random((100, 4)).round(3)
    dump_svmlight_file(X, X[:, 1], "train.svm", zero_based=not first)
    run("fit train.svm --model m.bonsai --set n_estimators=5")
    rows = np.array([[0, 0.5, 0, 0], [0, 0, 0, 0], [0, 0.9, 0.25, 0]])
    lines = [" ".join(f"{i + first}:{v}" for i, v in enumerate(row) if v) for row in rows]
    for label in ("1 ", "", " "):
        write("".join(f"{label}{line}\n" for line in lines))
        assert np.array_equal(run(PREDICT).table.prediction, load("m.bonsai").predict(rows))
    run("eval d.csv --model m.bonsai", error="Row 1 of d.csv has no label")
    write("0\n")
    assert np.array_equal(run(PREDICT).table.prediction, load("m.bonsai").predict(rows[1:2]))


@pytest.mark.parametrize("word", ["naïve", "Ж", "½°", "€ 5", "東京", "É", "a\0b"])
def test_utf_8_is_never_taken_for_a_code_page(run, word):
    frame = with_y(kind=[word, "a"])
    check(run, to_csv(frame), frame)
