"""What the command line writes, and where."""

import csv
import gzip
import io
import os
from pathlib import Path

import pandas as pd

from tests.support.cli import FIT, write
from tests.support.cli import homes as homes
from tests.support.cli import run as run


def test_text_stays_text_in_a_spreadsheet(run):
    labels = ["=1+1", "@SUM(A1)", "-2+3", "+1", "a;=1"]
    pd.DataFrame({"=x": labels * 30, "y": labels * 30}).to_csv("d.csv", index=False)
    run("fit d.csv --target y --model m.bonsai --set n_estimators=5")
    text = run("predict d.csv --model m.bonsai --keep =x").out
    safe = ["'=1+1", "'@SUM(A1)", "'-2+3", "+1", "a;=1"]
    assert list(csv.reader(io.StringIO(text)))[:6] == [
        ["'=x", "prediction"],
        *([label, label] for label in safe),
    ]
    assert '"a;=1"' in text
    assert run("importance --model m.bonsai").table.feature.tolist() == ["'=x"]
    run("predict d.csv --model m.bonsai --out p.parquet")
    assert pd.read_parquet("p.parquet").prediction.tolist() == labels * 30


def test_out_takes_its_format_from_its_name(run, homes):
    run(FIT)
    predict = "predict homes.csv --model m.bonsai --keep rooms"
    text = run(predict).out
    for name in ("p.csv", "p.TSV", "p.csv.gz"):
        assert run(f"{predict} --out {name}") == ("", "")
    assert Path("p.csv").read_text() == text
    assert Path("p.TSV").read_text() == text.replace(",", "\t")
    assert gzip.decompress(Path("p.csv.gz").read_bytes()).decode() == text


def test_out_refuses_a_name_that_promises_another_format(run, homes):
    run(FIT)
    for name in ("p.xlsx", "p.csv.bz2", "p.ZIP", "p.json.gz"):
        run(f"predict homes.csv --model m.bonsai --out {name}", error="End it in .csv")
    assert sorted(os.listdir()) == ["homes.csv", "m.bonsai"]


def test_out_adds_to_the_file_behind_an_open_stream(run, homes):
    run(FIT)
    predict = "predict homes.csv --model m.bonsai"
    write("earlier\n", "log.csv")
    with open("log.csv", "ab") as log:
        run(f"{predict} --out /dev/fd/{log.fileno()}")
    assert Path("log.csv").read_text() == "earlier\n" + run(predict).out


def test_a_read_only_file_is_kept(run, homes, monkeypatch):
    run(FIT)
    write("kept", "p.csv")
    monkeypatch.setattr(os, "access", lambda path, _: os.path.isdir(path))  # root may write any
    run(FIT, error="m.bonsai, which is read-only")
    run("predict homes.csv --model m.bonsai --out p.csv", error="p.csv, which is read-only")
    assert Path("p.csv").read_text() == "kept"


def test_bare_signs_are_no_formulas(run):
    write("x,y\n" + "1,+\n2,-\n" * 30)
    run("fit d.csv --target y --model m.bonsai --set n_estimators=5")
    assert run("predict d.csv --model m.bonsai").out == "prediction\n" + "+\n-\n" * 30


def test_a_kept_column_of_lists_needs_parquet(run, homes):
    run(FIT)
    homes.assign(tags=[[1, 2]] * len(homes)).to_parquet("d.parquet")
    predict = "predict d.parquet --model m.bonsai --keep tags"
    run(predict, error="'tags' has the type list.*parquet")
    run(f"{predict} --out p.parquet")
    assert pd.read_parquet("p.parquet").tags[0].tolist() == [1, 2]
