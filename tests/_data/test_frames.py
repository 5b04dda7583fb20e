"""pandas, polars and Arrow tables, as they come."""

import datetime
import itertools
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import bonsai
from bonsai import BonsaiClassifier, BonsaiRegressor, Dataset
from bonsai._data.schema import Schema
from bonsai._data.sources.raw import RawTable
from bonsai._model import container
from tests.support import (
    as_classes,
    as_values,
    assert_identical,
    file_bytes,
    make_table,
    peak_memory,
)
from tests.support.optional import polars as pl

N = 300
X, y = make_table(N)
WHOLE = np.floor(100 * X[:, 3])
HOLES = X[:, 5] < 0.15
HOLED = np.where(HOLES, np.nan, WHOLE)
WORDS = ["", "Zürich", "a", "a\0b", "a\0c", "zebra", "東京"]
TEXT = [None if np.isnan(v) else WORDS[int(v) // 15] for v in HOLED]
INTEGERS = [None if np.isnan(v) else int(v) for v in HOLED]
DAYS = HOLED - 50  # on both sides of the epoch
LIBRARIES = ["pandas", "polars", "pyarrow"]


def table_of(columns):
    """Put columns in a table of the library that the first belongs to."""
    library = type(next(iter(columns.values()))).__module__.partition(".")[0]
    if library == "polars":
        return pl.DataFrame(columns)
    return pa.table(columns) if library == "pyarrow" else pd.DataFrame(columns)


def in_library(library, columns):
    if library == "pandas":
        return pd.DataFrame(columns)
    return pl.DataFrame(columns) if library == "polars" else pa.table(columns)


def small(**params):
    return BonsaiRegressor(**{"n_estimators": 3, "min_data_in_leaf": 2} | params)


def without_kinds(fitted):
    """Return the file, less its record of which columns held times or intervals."""
    header, arrays = container.unpack(file_bytes(fitted))
    del header["model"]["schema"]["kinds"]
    return container.pack(header, arrays)


def assert_same_model(column, plain):
    """Compare the file, and the predictions of all rows, of a slice and of single rows.

    Calendar parts and ranks are off, since numbers and text have none.
    """
    frame, plain = table_of({"c": column}), pd.DataFrame({"c": plain})
    weights = np.arange(N) % 3
    expected, actual = (
        small(encode_dates=False, encode_categories=False).fit(own, y, weights)
        for own in (plain, frame)
    )
    assert expected.model_.importance("split")[0] > 0
    assert without_kinds(actual) == without_kinds(expected)
    for rows in (np.s_[:], np.s_[13:210], np.s_[5:6], np.s_[HOLES.argmax() : HOLES.argmax() + 1]):
        np.testing.assert_array_equal(
            as_values(actual.model_._inference.read(frame[rows]).source),
            as_values(expected.model_._inference.read(plain[rows]).source),
        )
        assert_identical(actual.predict(frame[rows]), expected.predict(plain[rows]))


def times(unit, kind="M"):
    ticks = np.where(HOLES, 0, DAYS).astype(np.int64).astype(f"{kind}8[D]")
    return np.where(HOLES, np.array("NaT", ticks.dtype), ticks).astype(f"{kind}8[{unit}]")


def chunked(values, dtype=None):
    """Return chunks of odd sizes, one of them empty, each a slice of a longer array."""
    ends = [0, 3, 3, 70, 201, N]
    parts = [values[a:b] for a, b in itertools.pairwise(ends)]
    dtype = dtype or pa.array(values).type
    return pa.chunked_array([pa.array(values[:5] + part, dtype)[5:] for part in parts])


DATES = times("D").tolist()
FLAGS = [None if v is None else v > 50 for v in INTEGERS]
DECIMALS = [None if v is None else Decimal(v) / 10 for v in INTEGERS]
SIZES = (8, 16, 32, 64)
PLAIN = {
    "whole": WHOLE,
    "holed": HOLED,
    "tenths": HOLED / 10,
    "flags": np.array(FLAGS, float),
    "full flags": (WHOLE > 50).astype(float),
    "seconds": DAYS * 86_400,
    "text": pd.Series(TEXT, dtype=object),
}


def cases(plain, **columns):
    return [pytest.param(plain, column, id=f"{plain}-{name}") for name, column in columns.items()]


@pytest.mark.parametrize(
    ("plain", "column"),
    [
        *cases(
            "whole",
            **{
                name: lambda t=name: WHOLE.astype(t)
                for name in ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "g", "O")
            },
        ),
        *cases(
            "holed",
            **{
                name: lambda t=name: pd.array(INTEGERS, t)
                for name in ("Int8", "UInt16", "Int64", "Float32", "Float64", "int32[pyarrow]")
            },
            none=lambda: pd.Series(INTEGERS, dtype=object),
            na=lambda: pd.array(INTEGERS, "Int64").astype(object),
            nan=lambda: HOLED.astype(object),
            sparse=lambda: pd.arrays.SparseArray(HOLED),
        ),
        *cases("tenths", decimal=lambda: pd.Series(DECIMALS)),
        *cases("full flags", bool=lambda: WHOLE > 50),
        *cases(
            "flags",
            nullable=lambda: pd.array(FLAGS, "boolean"),
            object=lambda: pd.Series(FLAGS, dtype=object),
            arrow=lambda: pd.array(FLAGS, "bool[pyarrow]"),
        ),
        *cases(
            "seconds",
            **{
                kind + unit: lambda u=unit, k=kind: times(u, k)
                for unit in ("s", "ms", "us", "ns")
                for kind in "Mm"
            },
            zone=lambda: pd.Series(times("us")).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
            period=lambda: pd.Series(times("s")).dt.to_period("D"),
            dates=lambda: pd.Series(DATES, dtype=object),
            stamps=lambda: pd.Series(times("ns")).astype(object),
            deltas=lambda: pd.Series(times("us", "m").tolist(), dtype=object),
            arrow=lambda: pd.array(DATES, "date32[pyarrow]"),
        ),
        *cases(
            "text",
            inferred=lambda: pd.Series(TEXT),
            python=lambda: pd.array(TEXT, "string[python]"),
            arrow=lambda: pd.array(TEXT, "string[pyarrow]"),
            large=lambda: pd.array(TEXT, pd.ArrowDtype(pa.large_string())),
            nan=lambda: pd.Series([np.nan if v is None else v for v in TEXT], dtype=object),
            na=lambda: pd.Series([pd.NA if v is None else v for v in TEXT], dtype=object),
            category=lambda: pd.Categorical.from_codes(
                [-1 if v is None else WORDS[::-1].index(v) for v in TEXT], [*WORDS[::-1], "unused"]
            ),
        ),
    ],
)
def test_a_pandas_column_equals_its_plain_equivalent(plain, column):
    assert_same_model(column(), PLAIN[plain])


def series(values, dtype=None):
    """Return two chunks, the first of them a slice."""
    whole = pl.Series(values, dtype=getattr(pl, dtype) if isinstance(dtype, str) else dtype)
    return pl.concat(
        [pl.concat([whole[:3], whole[:77]], rechunk=True)[3:], whole[77:]], rechunk=False
    )


@pytest.mark.parametrize(
    ("plain", "column"),
    [
        *cases("whole", one_chunk=lambda: pl.Series(WHOLE), chunks=lambda: series(WHOLE)),
        *cases(
            "holed",
            **{
                name: lambda t=name: series(INTEGERS, t)
                for name in [f"{u}Int{n}" for u in ("", "U") for n in SIZES] + ["Float32"]
            },
            nan=lambda: series(HOLED),
        ),
        *cases("tenths", decimal=lambda: series(DECIMALS, pl.Decimal(9, 2))),
        *cases("flags", boolean=lambda: series(FLAGS)),
        *cases(
            "seconds",
            **{
                kind + unit: lambda u=unit, k=kind: series(times(u, k))
                for unit in ("ms", "us", "ns")
                for kind in "Mm"
            },
            date=lambda: series(DATES),
            zone=lambda: (
                series(times("us")).dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo")
            ),
        ),
        *cases(
            "text",
            string=lambda: series(TEXT),
            categorical=lambda: series(TEXT).cast(pl.Categorical),
            enum=lambda: series(TEXT, pl.Enum(["unused", *WORDS[::-1]])),
        ),
    ],
)
def test_a_polars_column_equals_its_plain_equivalent(plain, column):
    assert_same_model(column(), PLAIN[plain])


@pytest.mark.parametrize(
    ("plain", "column"),
    [
        *cases("whole", one_chunk=lambda: pa.array(WHOLE)),
        *cases(
            "holed",
            **{
                name: lambda t=name: chunked(INTEGERS, t)
                for name in [f"{u}int{n}" for u in ("", "u") for n in SIZES] + ["float32"]
            },
            nan=lambda: chunked(HOLED.tolist()),
            half=lambda: pa.array(HOLED.astype("f2")),
        ),
        *cases("tenths", decimal=lambda: chunked(DECIMALS)),
        *cases("flags", boolean=lambda: chunked(FLAGS)),
        *cases(
            "seconds",
            **{
                kind + unit: lambda u=unit, k=kind: pa.array(times(u, k))
                for unit in ("s", "ms", "us", "ns")
                for kind in "Mm"
            },
            date32=lambda: chunked(DATES, "date32"),
            date64=lambda: chunked(DATES, "date64"),
            zone=lambda: pa.array(times("us")).cast(pa.timestamp("us", "Asia/Tokyo")),
        ),
        *cases(
            "text",
            **{t: lambda t=t: chunked(TEXT, t) for t in ("string", "large_string", "string_view")},
            dictionaries=lambda: pa.chunked_array(
                [chunk.dictionary_encode() for chunk in chunked(TEXT).chunks]
            ),
            null_entry=lambda: chunked(TEXT).dictionary_encode(null_encoding="encode"),
        ),
    ],
)
def test_a_sliced_arrow_column_of_several_chunks_equals_its_plain_equivalent(plain, column):
    assert_same_model(column(), PLAIN[plain])


@pytest.mark.parametrize(
    "form",
    [
        lambda cut: cut,
        lambda cut: cut.astype(pd.IntervalDtype("float64", "right")),
        lambda cut: cut.astype(object),
        lambda cut: pa.array(cut.astype(pd.IntervalDtype("float64", "right"))),
    ],
)
def test_intervals_are_categories_named_by_their_ends(form):
    names = pd.cut(pd.Series(HOLED), [-1, 20.5, 60, 100], labels=False).map(
        {0: "(-1, 20.5]", 1: "(20.5, 60]", 2: "(60, 100]"}
    )
    assert_same_model(form(pd.cut(pd.Series(HOLED), [-1, 20.5, 60, 100])), names)


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_time_of_day_is_its_seconds_since_midnight(library):
    clock = [None if v is None else datetime.time(v // 5, 1, 2, 500_000) for v in INTEGERS]
    assert_same_model(in_library(library, {"c": clock})["c"], HOLED // 5 * 3600 + 62.5)


def test_fractions_of_a_second_read_alike_in_every_unit_and_form():
    ticks = np.random.RandomState(0).randint(-(2**42), 2**42, 2000).astype("M8[ms]")
    forms = [ticks, ticks.astype("M8[us]"), ticks.astype("M8[ns]")]
    forms += [pd.Series(ticks.tolist(), dtype=object), pd.Series(ticks).astype(object)]
    read = as_values(
        RawTable(pd.DataFrame(dict(enumerate(forms)))).source(Schema(5, is_complete=False))
    )
    assert (read == read[:, :1]).all()
    np.testing.assert_allclose(read[:, 0], ticks.astype(np.int64) / 1000, rtol=1e-15)


@pytest.mark.parametrize(
    "column",
    [
        lambda steps: (1_700_000_000 + steps).astype("M8[s]").astype("M8[ns]"),
        lambda steps: 1_700_000_000 + steps,
        lambda steps: 1e-50 * steps,
    ],
)
def test_consecutive_seconds_and_tiny_values_split_as_well_as_small_integers(column, grower):
    steps = np.arange(400) % 40
    frame, plain = pd.DataFrame({"c": column(steps)}), pd.DataFrame({"c": steps})
    estimator = small(grower=grower, n_estimators=10)
    expected = estimator.fit(plain, steps * 7 % 11).predict(plain)
    assert len(set(expected)) >= 11
    assert_identical(estimator.fit(frame, steps * 7 % 11).predict(frame), expected)


@pytest.mark.parametrize("library", LIBRARIES)
def test_both_infinities_and_missing_values_are_told_apart(library, grower):
    frame = in_library(library, {"c": [-np.inf, 0.0, 1.0, np.inf, None] * 20, "d": [1] * 100})
    predicted = small(grower=grower).fit(frame, np.arange(100) % 5).predict(frame)
    assert len(set(predicted)) == 5


@pytest.mark.parametrize("library", LIBRARIES)
def test_constant_and_empty_columns_give_the_constant_model(library):
    frame = in_library(library, {"a": ["one"] * N, "b": [None] * N, "c": [True] * N})
    later = in_library(library, {"a": TEXT, "b": TEXT, "c": FLAGS})
    fitted = small().fit(frame, y)
    assert {tree.n_leaves for tree in fitted.model_.trees} == {1}
    np.testing.assert_allclose(fitted.predict(later), y.mean())


MIXED = {"x": X[:, 0], "text": TEXT, "count": INTEGERS, "flag": FLAGS, "day": DATES}


@pytest.mark.parametrize("params", [{}, {"early_stopping_rounds": 2, "scoring": "accuracy"}])
def test_a_model_from_one_library_is_the_model_from_any_other(params):
    frames = [in_library(library, MIXED) for library in LIBRARIES]
    frames.append(frames[-1].to_batches()[0])
    labels, estimator = as_classes(y, 3), BonsaiClassifier(n_estimators=3, **params)
    expected = file_bytes(estimator.fit(frames[0], labels))
    probabilities = estimator.predict_proba(frames[0])
    assert estimator.feature_names_in_.tolist() == list(MIXED)
    for frame in frames:
        assert_identical(estimator.predict_proba(frame), probabilities)
        assert_identical(
            estimator.predict_proba(Dataset(frame, reference=estimator)), probabilities
        )
        assert file_bytes(estimator.fit(frame, labels)) == expected


@pytest.mark.parametrize("library", LIBRARIES)
def test_validation_rows_may_come_from_any_library(library):
    train = pd.DataFrame(MIXED)
    fitted = small().fit(train, y, X_val=in_library(library, MIXED)[100:], y_val=y[100:])
    error = np.mean((fitted.predict(train[100:]) - y[100:]) ** 2)
    assert fitted.history_["validation"][-1] == pytest.approx(error, rel=1e-12)


def test_any_frame_gives_the_same_file_on_every_device(device):
    blocks = pd.DataFrame({"a": X[:, 0].astype("f4"), "b": X[:, 1], "c": WHOLE.astype(int)})
    for frame in (pd.DataFrame(MIXED), blocks, pd.DataFrame(X), pd.DataFrame(X).iloc[::-1, ::-2]):
        for rows in (frame, Dataset(frame)):
            expected = file_bytes(small(n_jobs=1).fit(frame, y))
            assert file_bytes(small(device=device, n_jobs=2).fit(rows, y)) == expected


def test_a_frame_of_one_float_block_is_read_as_the_array_that_it_is():
    for frame in (pd.DataFrame(X), pd.DataFrame(X.astype("f4")).iloc[::-1, ::2]):
        table = RawTable(frame).source(Schema(frame.shape[1]))
        assert table.on_host().is_strided
        np.testing.assert_array_equal(as_values(table), frame.to_numpy())
    uneven = pd.DataFrame({i: X[:, i] for i in (0, 1, 3)}, copy=False)
    np.testing.assert_array_equal(as_values(RawTable(uneven).source(Schema(3))), X[:, [0, 1, 3]])


@pytest.mark.parametrize(
    "column",
    [
        lambda: X[:, 0] + 1j,
        lambda: pd.Series([[1]] * N),
        lambda: pd.Series([b"a"] * N),
        lambda: pd.Series(["a", {}] * (N // 2)),
        lambda: pd.Series([10**400] * N, dtype=object),
        lambda: pd.Categorical([(1, 2)] * N),
        lambda: pl.Series([[1]] * N),
        lambda: pl.Series([{"a": 1}] * N),
        lambda: pl.Series([b"a"] * N),
        lambda: pa.array([[1]] * N),
        lambda: pa.array([b"a"] * N),
        lambda: pa.array([(1, 1, 1)] * N, pa.month_day_nano_interval()),
    ],
)
def test_a_column_of_an_unusable_type_is_named(column):
    good = pd.DataFrame({"fine": y, "odd": y})
    bad = table_of({"odd": column(), "fine": y})
    bad = bad.select(["fine", "odd"]) if hasattr(bad, "select") else bad[["fine", "odd"]]
    fitted = small().fit(good, y)
    for use in (Dataset, fitted.predict, lambda frame: small().fit(frame, y)):
        with pytest.raises(TypeError, match="Column 'odd' of X "):
            use(bad)
    with pytest.raises(TypeError, match="Column 'odd' of X_val "):
        small().fit(good, y, X_val=bad, y_val=y)


@pytest.mark.parametrize("library", LIBRARIES)
def test_renamed_reordered_or_empty_tables_are_refused(library):
    fitted = small().fit(pd.DataFrame({"a": y, "b": TEXT}), y)
    with pytest.raises(ValueError, match="unseen at fit time:\n- c\n"):
        fitted.predict(in_library(library, {"a": y, "c": TEXT}))
    with pytest.raises(ValueError, match="b stands where a was"):
        fitted.predict(in_library(library, {"b": TEXT, "a": y}))
    with pytest.raises(ValueError, match="X must have at least 1 row"):
        fitted.predict(in_library(library, {"a": y, "b": TEXT})[:0])


def test_a_lazy_frame_says_to_collect_it():
    with pytest.raises(TypeError, match=r"X\.collect\(\)"):
        small().fit(pl.LazyFrame({"a": y}), y)


def test_the_missing_value_applies_to_every_numeric_column():
    coded = np.nan_to_num(HOLED, nan=-999).astype(int)
    plain = pd.DataFrame({"c": HOLED})
    expected = small().fit(plain, y).predict(plain)
    for column in (coded, pd.array(coded, "Int16"), coded.astype(object), chunked(coded.tolist())):
        frame = table_of({"c": column})
        assert_identical(small(missing=-999).fit(frame, y).predict(frame), expected)


def test_an_object_array_from_a_nullable_frame_is_numbers():
    frame = pd.DataFrame({0: pd.array(INTEGERS, "Int64"), 1: pd.array(FLAGS, "boolean")})
    assert file_bytes(small().fit(frame.to_numpy(object), y)) == file_bytes(small().fit(frame, y))


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("kind", ["float", "integer", "nullable", "date", "category"])
def test_a_table_is_never_copied_as_floats(library, kind):
    n_rows, n_columns = 24_000, 100  # large enough that buffers of a fixed size are a small part
    whole = np.arange(n_rows) * 7 % 50
    column = {
        "float": whole / 2,
        "integer": whole,
        "nullable": pd.array(np.where(whole == 3, None, whole), "Int64"),
        "date": whole.astype("M8[ms]"),
        "category": pd.Categorical(whole.astype(str)),
    }[kind]
    frame = pd.DataFrame({f"c{i}": column for i in range(n_columns)} | {"last": whole > 9})
    if library != "pandas":
        frame = pa.concat_tables([pa.table(frame[:99]), pa.table(frame[99:])])
        frame = frame if library == "pyarrow" else pl.from_arrow(frame, rechunk=False)
    estimator = small(n_estimators=1, max_leaves=2, max_bin=4, n_jobs=1, encode_categories=False)
    weights = np.append(0, np.ones(n_rows - 1))
    peak = peak_memory(lambda: estimator.fit(frame, whole, weights).predict(frame))
    assert peak < 8 * n_rows * n_columns * 0.75
    if kind == "category":  # nor are the encodings, which add two features to each
        estimator.set_params(encode_categories=True)
        peak = peak_memory(lambda: estimator.fit(frame, whole, weights).predict(frame))
        assert peak < 8 * n_rows * n_columns * 2 * 0.75


def test_sparse_pandas_columns_are_not_all_made_dense_as_floats():
    values, target = make_table(8_000, 100)
    columns = np.where(values > 0.99, values, 0).T
    frame = pd.DataFrame(dict(enumerate(pd.arrays.SparseArray(c, fill_value=0) for c in columns)))
    estimator = small(n_estimators=1, max_leaves=2, max_bin=4, n_jobs=1)
    assert peak_memory(lambda: estimator.fit(frame, target)) < values.nbytes * 0.75


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_columns_with_nulls_and_chunks_are_viewed_in_place(library):
    source = chunked(INTEGERS)
    frame = pa.table({"c": source})
    frame = frame if library == "pyarrow" else pl.from_arrow(frame, rechunk=False)
    chunks = RawTable(frame)._columns[0].chunks
    addresses = [chunk.buffers()[1].address + 8 * chunk.offset for chunk in source.chunks if chunk]
    assert [chunk.values.ctypes.data for chunk in chunks] == addresses


@pytest.mark.parametrize("library", ["numpy", *LIBRARIES])
def test_no_other_table_library_is_needed(library):
    if library == "polars":
        pl.DataFrame()  # skips where there is none
    script = f"""
import sys
class Absent:
    def find_spec(self, name, *_):
        if name in {LIBRARIES} and name != {library!r}:
            raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, Absent())
import bonsai, {library} as library
text = ["a", "b", None] * 50
columns = {{"x": list(range(150)), "text": text}}
make = getattr(library, "DataFrame", None) or getattr(library, "table", None)
X = make(columns) if make else list(zip(*columns.values()))
y = [0, 1, 2] * 50
model = bonsai.BonsaiClassifier(n_estimators=5, categorical_features=[1]).fit(X, y)
assert model.predict(X).tolist() == y
"""
    subprocess.run([sys.executable, "-P", "-c", script], check=True, timeout=300)


def test_a_saved_model_reads_a_frame_of_another_library(tmp_path):
    fitted = small().fit(pl.DataFrame(MIXED), y)
    fitted.save(tmp_path / "model")
    expected = fitted.predict(pl.DataFrame(MIXED))
    assert_identical(bonsai.load(tmp_path / "model").predict(pd.DataFrame(MIXED)), expected)
