"""The command line reads files as people save them, or says what is wrong."""

import bz2
import csv
import gzip
import io
import lzma
import unicodedata
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from bonsai import BonsaiClassifier, BonsaiRegressor, Dataset, load
from bonsai._model.ensemble import Ensemble
from tests.support import cli
from tests.support.cli import FEATURES, FIT, bytes_of, saved, to_csv, write
from tests.support.cli import homes as homes

run = cli.run_both_ways


@pytest.fixture
def categories(monkeypatch):
    """Return what the first column was read as, though a tree of a few rows would forget it."""
    monkeypatch.setattr(Ensemble, "discreet", property(lambda self: self))
    return lambda: load("m.bonsai").model_._ensemble.schema.categories[0].kept


def grouped(frame, thousands, decimal, separator):
    def write(number):
        return f"{number:,}".translate({ord(","): thousands, ord("."): decimal})

    written = {name: frame[name].map(write, na_action="ignore") for name in ("area", "price")}
    return to_csv(frame.assign(**written), sep=separator)


def with_line(text, position, line):
    lines = text.splitlines()
    lines.insert(position, line)
    return "\n".join(lines) + "\n"


def zipped(data):
    with zipfile.ZipFile(sink := io.BytesIO(), "w") as archive:
        archive.writestr("homes.csv", data)
    return sink.getvalue()


SAVED_AS = {
    "tabs": lambda f: to_csv(f, sep="\t"),
    "decimal commas": lambda f: to_csv(f, sep=";", decimal=","),
    "quoted decimal commas": lambda f: to_csv(f, decimal=","),
    "thousands commas": lambda f: grouped(f, ",", ".", ","),
    "thousands points": lambda f: grouped(f, ".", ",", ";"),
    "thousands spaces": lambda f: grouped(f, "\u00a0", ",", ";"),
    "sep line": lambda f: "sep=|\n" + to_csv(f, sep="|"),
    "byte-order mark": lambda f: to_csv(f).encode("utf-8-sig"),
    "UTF-16": lambda f: to_csv(f, sep="\t", lineterminator="\r\n").encode("utf-16"),
    "UTF-16, big end first": lambda f: f"\ufeff{to_csv(f)}".encode("utf-16-be"),
    "UTF-16 without a mark": lambda f: to_csv(f).encode("utf-16-be"),
    "UTF-16 without a mark, little end first": lambda f: to_csv(f).encode("utf-16-le"),
    "UTF-32": lambda f: f"\ufeff{to_csv(f)}".encode("utf-32-be"),
    "Windows-1252": lambda f: to_csv(f).encode("cp1252"),
    "separate accents": lambda f: unicodedata.normalize("NFD", to_csv(f)),
    "a no-break space": lambda f: to_csv(f).replace("São Paulo", "São\u00a0Paulo", 3),
    "Ctrl-Z": lambda f: to_csv(f) + "\x1a",
    "CR": lambda f: to_csv(f, lineterminator="\r"),
    "blank rows": lambda f: with_line(with_line(to_csv(f), 4, "  "), 9, "") + "\n,,\n",
    "title": lambda f: "Homes, 2024\nExported by,me\n\n" + to_csv(f),
    "padded title": lambda f: "Homes;;;;;\n;;;;;\n" + to_csv(f, sep=";"),
    "group names": lambda f: "Where,When,What,,,Result\n" + to_csv(f),
    "total": lambda f: (
        to_csv(f) + f"\nTotal,,{f.area.sum():.0f},{f.rooms.mean()},,{f.price.sum()}\n"
    ),
    "padding": lambda f: to_csv(f).replace(",", " , "),
    "spaces before quotes": lambda f: to_csv(f, quoting=csv.QUOTE_ALL).replace(",", ", "),
    "trailing separators": lambda f: to_csv(f).replace("\n", ",\n"),
    "trailing separators in rows": lambda f: to_csv(f).replace("\n", ",\n").replace(",\n", "\n", 1),
    "row labels": lambda f: f.to_csv(),
    "NA": lambda f: to_csv(f, na_rep="NA"),
    "#N/A": lambda f: to_csv(f, na_rep="#N/A"),
    "question marks": lambda f: to_csv(f.assign(area=f.area.astype(object).fillna("?"))),
    "day first": lambda f: to_csv(f, date_format="%d/%m/%Y"),
    "month first": lambda f: to_csv(f, date_format="%m/%d/%y %I:%M %p"),
    "dotted dates": lambda f: to_csv(f, date_format="%d.%m.%Y"),
    "month names": lambda f: to_csv(f, date_format="%B %d, %Y"),
    "zones": lambda f: to_csv(f, date_format="%Y-%m-%dT01:00:00.000+01:00"),
    "UTC": lambda f: to_csv(f, date_format="%Y-%m-%d 00:00:00.000 UTC"),
    "spaced zones": lambda f: to_csv(f, date_format="%Y-%m-%d 02:00:00 +0200"),
    "gzip": lambda f: gzip.compress(to_csv(f).encode()),
    "bzip2": lambda f: bz2.compress(to_csv(f).encode()),
    "xz": lambda f: lzma.compress(to_csv(f).encode()),
    "zstd": lambda f: pa.compress(to_csv(f).encode(), "zstd", asbytes=True),
    "zip": lambda f: zipped(to_csv(f)),
    "Parquet": lambda f: f.set_axis(f.index**2).to_parquet(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_same_model_and_predictions(run, homes, form):
    write(SAVED_AS[form](homes), "homes.csv")
    run(FIT)
    expected = BonsaiRegressor(n_estimators=5).fit(homes[FEATURES], homes.price)
    assert saved() == bytes_of(expected)
    predicted = run("predict - --model m.bonsai", stdin=Path("homes.csv").read_bytes()).table
    assert np.array_equal(predicted.prediction, expected.predict(homes[FEATURES]))


@pytest.mark.parametrize(
    ("cells", "error", "options", "values"),
    [
        (["1", "oops", "3"], "line 4, column 'x': 'oops' is not a number", "--na oops", [1, 3]),
        (["?!", "?!", "?!", "1", "2"], "line 3, .* not a number", "--na ?!", [1, 2]),
        (["1.5", "2,5", "3.5"], "line 4, .*'2,5' is not a number", "--na 2,5", [1.5, 3.5]),
        (["1,234", "5"], "decimals or thousands", "--decimal ,", [1.234, 5]),
        (["1.234", "5"], "decimals or thousands", "--decimal ,", [5, 1234]),
        (["1,234", "5"], "decimals or thousands", "--decimal .", [5, 1234]),
        (["1/2/1970", "1/3/1970"], "day or the month", "--date-format %m/%d/%Y", [86400, 172800]),
        (["1970-01-01", "soon", "1970-01-02"], "'soon' is not a date", "--na soon", [0, 86400]),
        (["1970-01-01T00:01Z", "soon"], "line 4, .*'soon' is not a date", "--na soon", [60]),
        (["1970-01-01", "1970-13-45"], "line 4, .*not a date", "--na 1970-13-45", [0]),
    ],
)
def test_a_doubtful_column_is_an_error_with_a_remedy(
    run, categories, cells, error, options, values
):
    write("x;y\n\n" + "".join(f"{cell};{'ab'[row % 2]}\n" for row, cell in enumerate(cells)))
    fit = "fit d.csv --target y --model m.bonsai --set n_estimators=1"
    run(fit, error=error)
    run(f"{fit} {options}")
    cuts = load("m.bonsai").model_._ensemble.mapper
    assert not cuts.categorical.any()
    assert np.array_equal(
        cuts.edges[:-2], Dataset(np.c_[values])._contents.matrix.mapper.edges[:-2]
    )
    run(f"{fit} --categorical x")
    assert set(map(str, categories())) == set(cells)


@pytest.mark.parametrize(
    ("content", "error"),
    [
        ("x;y\n1.234;a\nNaN;b\n", "line 2, .*decimals or thousands"),
        ("", "is empty"),
        ("x,y\n\n", "a header but no rows"),
        ("1.5,2\n3,4\n", "line 1: expected column names.*--no-header"),
        ("x,y\n1,2\n\n1,5,2\n3,4\n", "line 4: expected 2 fields .* found 3"),
        ("x,y\nrow 1,1,2\nrow 2,3,4\n", "line 2: expected 2 fields .* found 3"),
        ('y,x\n1,a\n2,"b\n3,c\n', "line 3: a quote opens"),
        ('y,x\n1,a\n2,"b', "line 3: a quote opens"),
        ('x\tn\ty\r1\t"a\rb"\t1\r2\t"big\t2\r3\tc\t3\r4\t"d" e\t4\r', "line 4: a quote opens"),
        ("x,y\r1,2\r1,5,2\r3,4\r", "line 3: expected 2 fields"),
        ("x,x,y\n1,2,3\n", "2 columns named 'x'"),
        ("y\n1\n2\n", "no column left"),
        ("x,y\nkg,m\n1,2\n3,4\n", "line 2, column 'y': 'm' is not a number"),
        ("x,y\n" + "".join(f"${n}.5,{n}\n" for n in range(30)), "line 2, .* with a unit"),
        ("x,y\n" + "".join(f"{n},${n}.5\n" for n in range(6)), "line 2, .* with a unit"),
        (gzip.compress(b"x,y\n1,2\n", mtime=0)[:-9], "Cannot unpack"),
        (b"PAR1\x15\x04", "Cannot read d.csv as Parquet"),
        (b"\xd0\xcf\x11\xe0", "Save it as CSV"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\x81\xd8", "is not text"),
        ("1 1:2\n0 1:x\n", "Cannot read d.csv as libsvm"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_file_is_an_error_that_names_the_cause(run, content, error):
    write(content)
    run("fit d.csv --target y --model m.bonsai", error=error)


def test_options_override_what_is_detected(run, categories):
    write("a b\nc d\nЖ 1\nЯ 2\n".encode("cp1251"))
    run(
        "fit d.csv --target x1 --model m.bonsai --set n_estimators=1 "
        "--no-header --skip-lines 2 --separator ' ' --encoding cp1251"
    )
    assert categories() == ("Ж", "Я")


@pytest.mark.parametrize("first", [0, 1])
def test_libsvm(run, first):
    X = np.random.default_rng(0).random((100, 4)).round(3)
    y = np.where(X[:, 1] > X[:, 2], 1, -1)
    dump_svmlight_file(X, y, "d.svm", zero_based=not first, comment="a comment")
    inner = X * [0, 1, 1, 0]
    dump_svmlight_file(inner, y, "inner.svm", zero_based=not first)
    run("fit d.svm --valid inner.svm --model m.bonsai --set n_estimators=5")
    model = BonsaiClassifier(n_estimators=5).fit(*load_svmlight_file("d.svm"), X_val=inner, y_val=y)
    assert saved() == bytes_of(model)
    assert run("eval d.svm --model m.bonsai").figures["accuracy"] == model.score(X, y)
    shares = run("predict inner.svm --model m.bonsai --proba").table
    assert np.array_equal(shares, model.predict_proba(inner))
    model.save("m.bonsai")
    run("predict inner.svm --model m.bonsai", error="--first-index")
    shares = run(f"predict inner.svm --model m.bonsai --proba --first-index {first}").table
    assert list(shares) == ["probability_-1", "probability_1"]
    assert np.array_equal(shares, model.predict_proba(inner))
    run("fit d.svm --na 0.5 --model m.bonsai", error="--set missing=")
    run("fit d.svm --target y --model m.bonsai", error="libsvm file, which has no names")


def test_a_late_surprise_in_a_file_of_many_blocks_is_found(run, monkeypatch):
    monkeypatch.setattr("bonsai._io.delimited._BLOCK_BYTES", 1000)
    rows = "".join(f'{n},"a\n{n % 3}",{n}.5\n' for n in range(1000))
    fit = "fit d.csv --target y --model m.bonsai --set n_estimators=1"
    write(f"x,note,y\n{rows}oops,a,1\n")
    run(fit, error="line 2002, column 'x': 'oops'")
    assert "1,001 rows" in run(f"{fit} --na oops").err


def test_quotes_that_swallow_no_row_are_read(run, categories):
    write('x,y\n5" nail,1.5\n"two\n""lines""" ,2.5\n"Big" one,3.5\n"é",4.5\n"",5.5')
    assert "5 rows" in run("fit d.csv --target y --model m.bonsai --set n_estimators=1").err
    levels = categories()
    assert levels == ('5" nail', "Big one", 'two\n"lines"', "é")


def test_a_short_windows_file_does_not_pass_for_utf_16(run, categories):
    write("name;v\r\n€ 5;751\r\n½°;90\r\n".encode("cp1252"))
    run("fit d.csv --target v --model m.bonsai --set n_estimators=1")
    assert categories() == ("½°", "€ 5")


def test_empty_rows_and_stale_totals_are_not_learnt_from(run, homes):
    write(with_line(to_csv(homes), 9, ",,,,,") + "Total,,1,2,,3\n,,,,,\n", "homes.csv")
    run(FIT)
    assert saved() == bytes_of(BonsaiRegressor(n_estimators=5).fit(homes[FEATURES], homes.price))


@pytest.mark.parametrize("form", ["tabs", "decimal commas", "Parquet"])
def test_na_names_a_value_however_it_is_stored(run, homes, form):
    X = homes[FEATURES].assign(rooms=homes.rooms.mask(homes.rooms == 2))
    expected = BonsaiRegressor(n_estimators=5).fit(X, homes.price)
    filled = homes.fillna({"area": -999, "city": "unknown"}).replace({"rooms": {2: -999}})
    write(SAVED_AS[form](filled), "homes.csv")
    run(f"{FIT} --na -999 unknown")
    assert saved() == bytes_of(expected)
    result = run("predict homes.csv --model m.bonsai --na -999 unknown Oslo")
    assert result.err == ""
    without_oslo = X.assign(city=X.city.mask(X.city == "Oslo"))
    assert np.array_equal(result.table.prediction, expected.predict(without_oslo))


@pytest.mark.parametrize("cell", [[1], {"a": 1}, b"\xff"], ids=str)
def test_an_unusable_parquet_column_is_named(run, homes, cell):
    write(homes.assign(odd=[cell] * len(homes)).to_parquet(), "homes.csv")
    for options in ("", "--categorical odd", "--weight odd", "--target odd"):
        run(f"{FIT} {options}", error="Column 'odd' of homes.csv has the type .*--ignore")
    run(f"{FIT} --ignore odd")


def test_one_date_format_serves_columns_with_and_without_a_clock(run):
    write("a,b,y\n01/02/2024,03/02/2024 10:30,1.5\n02/02/2024,04/02/2024 11:00,2.5\n")
    run("fit d.csv --target y --model m.bonsai --set n_estimators=1 --date-format %d/%m/%Y")
    X = pd.DataFrame(
        {"a": ["2024-02-01", "2024-02-02"], "b": ["2024-02-03 10:30", "2024-02-04 11:00"]}
    )
    expected = BonsaiRegressor(n_estimators=1).fit(X.apply(pd.to_datetime), [1.5, 2.5])
    assert saved() == bytes_of(expected)


@pytest.mark.parametrize("padding", ["", "1"])
def test_a_byte_that_no_guessed_encoding_has_asks_for_the_encoding(run, padding):
    write(b"city,price\nM\x81nchen,1.5\nBonn,2.5" + padding.encode() + b"\n")
    run("fit d.csv --target price --model m.bonsai", "name its encoding with --encoding")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("n_bytes", [40, 41, 42, 43])
def test_the_sample_for_the_encoding_cuts_no_letter(run, homes, monkeypatch, encoding, n_bytes):
    monkeypatch.setattr("bonsai._io.text._SAMPLE_BYTES", n_bytes)
    write(to_csv(homes).encode(encoding), "homes.csv")
    run(FIT)
    assert saved() == bytes_of(BonsaiRegressor(n_estimators=5).fit(homes[FEATURES], homes.price))
