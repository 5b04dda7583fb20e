"""Large files are read a batch at a time, with the results of reading them whole."""

import errno
import gzip
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from pyarrow import parquet

from bonsai import BonsaiRegressor, load
from bonsai._io.conventions import Precedent, Reading
from bonsai._io.parquet import read_file
from bonsai._io.scratch import Scratch
from bonsai._io.sheet import LazyColumns
from bonsai._io.streams import Contents
from tests.support import cli
from tests.support.cli import FEATURES, FIT, bytes_of, in_batches, saved, to_csv, write
from tests.support.cli import homes as homes
from tests.support.harness import pick, rngs

run, run_once = cli.run_both_ways, cli.run
FEW = "--model m.bonsai --set n_estimators=3"
FIT_D, PREDICT_D = f"fit d.csv --target y {FEW}", "predict d.csv --model m.bonsai"
N_ROWS = 240


def column_file(cells, separator=","):
    rows = (
        separator.join([f'"{cell}"' if cell else "", str(row % 7), f"{row % 12 + row % 7}.5"])
        for row, cell in enumerate(cells)
    )
    return separator.join("xzy") + "\n" + "\n".join(rows) + "\n"


def ending(usual, *last):
    return [usual.format(row % 12 + 1) for row in range(N_ROWS - len(last))] + list(last)


LATE = {
    "a decimal comma": (ending("{},234", "2,5"), None),
    "a thousands comma": (ending("{},234", "1,234,567"), None),
    "a thousands point": (ending("{}.234", "1.234.567"), None),
    "no decimal mark": (ending("{}", "1,234"), None),
    "both marks": (ending("{}.5", "2,5"), "line 241, column 'x'"),
    "the day first": (ending("{:02}/03/2024", "25/03/2024"), None),
    "the month first": (ending("{:02}/03/2024", "03/25/2024"), None),
    "no order": (ending("{:02}/03/2024"), "line 2, .*--date-format"),
    "a zone": (ending("2024-03-{:02} 10:00:00", "2024-03-01 10:00:00 +0200"), None),
    "nanoseconds": (ending("2024-03-{:02} 10:00:00", "2024-03-01 11:00:00.000000001"), None),
    "a first number": (ending("", "1", "2"), None),
    "a first word": (ending("", "a", "b"), None),
    "a first date": (ending("", "2024-01-01", "2024-01-02"), None),
    "a word among NA": (ending("NA", "EU"), None),
    "an empty cell beside N/A": (["N/A", "a", "b"] * 79 + ["a", "b", ""], None),
    "no empty cell beside N/A": (["N/A", "a", "b"] * 80, None),
    "a word among booleans": (["true", "false"] * 119 + ["true", "maybe"], None),
    "a word among numbers": (ending("{}", "oops"), "line 241, column 'x': 'oops'"),
    "numbers spread among words": (
        [str(row) if row % 20 == 0 else "abc"[row % 3] for row in range(N_ROWS)],
        "is not a number",
    ),
    "a huge integer": (ending("{}", str(2**60 + 1)), None),
    "line ends in quotes": (ending("a\n#\n\n{}x", "b\r\nc"), None),
}


@pytest.mark.parametrize("name", LATE)
def test_the_last_rows_decide_as_in_a_small_file(run, name):
    cells, error = LATE[name]
    write(column_file(cells))
    run(FIT_D, error=error)
    if error is None:
        run(f"{PREDICT_D} --keep x")
        run("eval d.csv --model m.bonsai")


def test_a_late_decimal_comma_gives_the_right_numbers(run_once):
    write(column_file(LATE["a decimal comma"][0]))
    with in_batches(500):
        run_once(FIT_D)
    frame = pd.read_csv("d.csv", dtype={"x": str})
    frame["x"] = frame.x.str.replace(",", ".").astype(float)
    assert saved() == bytes_of(BonsaiRegressor(n_estimators=3).fit(frame[["x", "z"]], frame.y))


CELLS = ["", "NA", "N/A", "nan", "?", "a", "b c", "true", "3 kg", "A1"]
CELLS += ["007", "1", "2.5", "2,5", "1,234", "1.234", "1 234"]
CELLS += ["01/02/2024", "25/02/2024", "02/25/2024", "2024-02-01", "10:30"]


def test_stretches_of_any_cells_are_read_alike(run):
    def stretches(rng, pool):
        own = [rng.choice(pool, rng.integers(1, 3)) for _ in range(rng.integers(1, 4))]
        return [str(cell) for some in own for cell in rng.choice(some, 30)]

    @settings(suppress_health_check=list(HealthCheck))
    @given(rngs)
    def check(rng):
        pool, separator = rng.choice(CELLS, 3), pick(rng, ",", ";")
        option = pick(rng, "", "", "--categorical x", "--na 1")
        Path("m.bonsai").unlink(missing_ok=True)
        write(column_file(stretches(rng, pool), separator))
        run(f"{FIT_D} {option}", error=cli.MAYBE)
        if Path("m.bonsai").exists():
            write(column_file(stretches(rng, [*pool, pick(rng, *CELLS)]), separator))
            run(PREDICT_D, error=cli.MAYBE)

    check()


@pytest.mark.parametrize(
    ("end", "error"),
    [
        (b"a,1\n", "line 482: expected 3 fields"),
        (b'"a,1,2\nb,1,2\n', "line 482: a quote opens"),
        (b"# a remark\n\n,,\na,oops,2\n", "line 485, column 'z'"),
        (b"K\xf6ln,1,2\n", None),
        (b"\r\n\r\n\x1a", None),
    ],
)
def test_a_late_line_is_found(run, end, error):
    write(column_file(ending("a\n{}x")).encode() + end)
    run(FIT_D, error=error)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_batch_may_end_anywhere_among_quotes(run_once, line_end):
    cells = ['5"', '"a\nb"', '"c""\n""d"', "e", '"\n\nf,"', '6" or 7"']
    lines = ["x,y", *(f"{cells[row * row % 11 % 6]},{row}" for row in range(40))]
    write(line_end.join(lines))
    run_once(FIT_D)
    whole = run_once(f"{PREDICT_D} --keep x y")
    for size in (1, 7, 16, 30, 53):
        with in_batches(size):
            assert run_once(f"{PREDICT_D} --keep x y") == whole


def test_a_cut_archive_is_refused(run, homes):
    write(gzip.compress(Path("homes.csv").read_bytes())[:-30], "homes.csv")
    run(FIT, error="Cannot unpack homes.csv")


@pytest.mark.parametrize(
    "options",
    [
        "--target price --set early_stopping_rounds=2 max_bin=16",
        "--target price --weight rooms --set early_stopping_rounds=2 max_bin=16 random_state=5",
        "--target garden --set class_weight=balanced early_stopping_rounds=2 max_bin=16",
        "--target price --valid homes.csv --set early_stopping_rounds=2 max_bin=16 missing=3",
        "--target price --valid homes.csv --categorical rooms --set scoring=neg_max_error",
        "--target price --set encode_dates=false encode_categories=false",
        "--target rooms --qid day --set max_bin=16 early_stopping_rounds=2",
        "--target garden rooms --task survival --set max_bin=16 early_stopping_rounds=2",
    ],
)
def test_cuts_come_from_the_same_rows(run, homes, options):
    run(f"fit homes.csv {options} {FEW}")
    run("eval homes.csv --model m.bonsai")


@pytest.mark.parametrize("large", ["homes.csv", "valid.csv"])
def test_either_file_alone_may_be_large(run_once, homes, large):
    homes[:40].to_csv({"homes.csv": "valid.csv", "valid.csv": "homes.csv"}[large], index=False)
    homes.to_csv(large, index=False)
    run_once(f"{FIT} --valid valid.csv")
    whole = Path("m.bonsai").read_bytes()
    with in_batches(1000, whole_bytes=4000):
        run_once(f"{FIT} --valid valid.csv")
    assert Path("m.bonsai").read_bytes() == whole


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_no_feature_of_a_plain_file_is_loaded_whole(run_once, homes, monkeypatch, form):
    homes.to_parquet("homes.parquet")
    loaded, load_column = set(), LazyColumns.__getitem__
    monkeypatch.setattr(
        LazyColumns, "__getitem__", lambda own, i: loaded.add(i) or load_column(own, i)
    )
    with in_batches(1000):
        run_once(FIT.replace("csv", form))
        run_once(f"predict homes.{form} --model m.bonsai --keep city")
    assert loaded == {list(homes).index("price")}


def test_a_folder_of_parquet_files_is_one_table(run, homes):
    homes = homes.sort_values("rooms", ignore_index=True)
    homes.to_parquet("homes", partition_cols=["rooms"], row_group_size=7)
    write("", "homes/_SUCCESS")
    run(FIT.replace("homes.csv", "homes"))
    X = homes[[name for name in FEATURES if name != "rooms"] + ["rooms"]]
    model = BonsaiRegressor(n_estimators=5).fit(X, homes.price)
    assert saved() == bytes_of(model)
    table = run("predict homes --model m.bonsai --keep rooms").table
    assert table.rooms.tolist() == homes.rooms.tolist()
    part = next(Path("homes").rglob("*.parquet"))
    run(f"predict homes --model m.bonsai --out {part}", error="which is an input")
    assert np.array_equal(table.prediction, model.predict(X))


def test_the_files_of_a_folder_must_be_alike(run, homes):
    fit = FIT.replace("homes.csv", "homes")
    os.mkdir("homes")
    run(fit, error="holds no Parquet files")
    homes[:75].to_parquet("homes/a.parquet")
    homes[75:].astype({"rooms": float}).to_parquet("homes/b.parquet")
    run(fit)
    assert saved() == bytes_of(BonsaiRegressor(n_estimators=5).fit(homes[FEATURES], homes.price))
    homes.astype({"rooms": str}).to_parquet("homes/c.parquet")
    run(fit, error="folder homes.*rooms")
    homes.drop(columns="area").to_parquet("homes/c.parquet")
    run(fit, error="only one of homes/a.parquet and homes/c.parquet has 'area'")
    write("x,y\n1,2\n", "homes/c.parquet")
    run(fit, error="Cannot read homes/c.parquet as Parquet")


def test_unused_columns_of_parquet_may_share_a_name(run, homes):
    run(FIT)
    table = pa.Table.from_pandas(homes)
    table = table.append_column("id", table["rooms"]).append_column("id", table["city"])
    parquet.write_table(table, "d.parquet")
    assert run("predict d.parquet --model m.bonsai") == run("predict homes.csv --model m.bonsai")


def test_categories_of_parquet_keep_their_order(run, homes):
    size = pd.cut(homes.price, 4, labels=["small", "medium", "large", "huge"])
    table = homes.assign(size=size, city=homes.city.astype("category"))
    table.to_parquet("d.parquet", row_group_size=40)
    run(f"fit d.parquet --target price --valid d.parquet {FEW}")
    run("predict d.parquet --model m.bonsai --keep size --out p.parquet")
    expected = load("m.bonsai").predict(table.drop(columns="price"))
    assert np.array_equal(pd.read_parquet("p.parquet").prediction, expected)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_threads_read_their_own_columns_of_one_parquet_file(tmp_path, pack):
    frame = pd.DataFrame(np.random.default_rng(0).random((400, 4)), columns=list("abcd"))
    (tmp_path / "d.parquet").write_bytes(pack(frame.to_parquet(row_group_size=10)))
    with in_batches(2000):
        contents = Contents(str(tmp_path / "d.parquet"), Scratch())
        columns = read_file(contents, Reading(), Precedent()).columns
        with ThreadPoolExecutor(4) as pool:
            found = pool.map(lambda i: pa.concat_tables(columns.pieces([i % 4])), range(400))
            for i, own in enumerate(found):
                assert np.array_equal(own.column(0), frame.iloc[:, i % 4])


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("save", [lambda f: to_csv(f).encode(), pd.DataFrame.to_parquet])
def test_standard_input_may_be_large(run, homes, save, pack):
    run(FIT.replace("homes.csv", "-"), stdin=pack(save(homes)))
    table = run("predict - --model m.bonsai", stdin=pack(save(homes))).table
    assert np.array_equal(table.prediction, load("m.bonsai").predict(homes[FEATURES]))


@pytest.mark.parametrize("name", ["p.csv", "p.tsv.gz", "p.parquet", "p.parquet.gz"])
def test_a_late_cell_decides_the_quotes_or_fails_the_output(run, homes, name):
    run(f"{FIT} --set offset_column=rooms")
    homes.assign(note=["a"] * 149 + ["b,c"]).to_parquet("d.parquet")
    predict = "predict d.parquet --model m.bonsai --keep note"
    run(f"{predict} --out {name}")
    before = {path: path.read_bytes() for path in Path().glob("[p.]*")}
    homes.assign(note="a", rooms=[1.0] * 149 + [np.inf]).to_parquet("d.parquet")
    for out in (name, "-"):
        run(f"{predict} --out {out}", error="offset_column")
    assert {path: path.read_bytes() for path in Path().glob("[p.]*")} == before


def test_folder_holds_the_bins_and_ends_empty(run, homes, monkeypatch):
    run(FIT)
    expected, folders, make = Path("m.bonsai").read_bytes(), [], tempfile.TemporaryFile
    monkeypatch.setattr(
        tempfile, "TemporaryFile", lambda **k: folders.append(k["dir"]) or make(**k)
    )
    os.mkdir("bins")
    run(f"{FIT} --folder bins")
    assert Path("m.bonsai").read_bytes() == expected
    assert set(folders) == {"bins", os.path.abspath("bins")}  # the text, and the bins
    assert not os.listdir("bins")
    run(f"{FIT} --folder absent", error="'absent' does not exist", status=2)
    write("1 1:2\n0 1:3\n")
    run(f"fit d.csv --folder bins {FEW}", error="--folder is not for a libsvm file")


def test_a_full_disk_is_named(run_once, homes, monkeypatch):
    def full(**_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    with in_batches(1000):
        run_once(FIT, error="temporary file in .*No space left.*TMPDIR")
    assert os.listdir() == ["homes.csv"]


def test_progress_shows_only_on_a_terminal(run_once, homes, monkeypatch):
    predict = "predict homes.csv --model m.bonsai"
    with in_batches(1000):
        assert "%" not in run_once(FIT).err + run_once(predict).err
        monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
        assert "Binning" in run_once(FIT).err
        shown = run_once(predict).err
        assert all(word in shown for word in ("Reading", "Predicting", "100%"))
        assert run_once(f"{FIT} --quiet").err == run_once(f"{predict} --quiet").err == ""
        assert "%" not in run_once("eval homes.csv --model m.bonsai --quiet").err
