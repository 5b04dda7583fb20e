"""What the command line writes, and where."""

import csv
import gzip
import io
from pathlib import Path

import pandas as pd

from tests.test_cli_support import FIT
from tests.test_cli_support import homes as homes
from tests.test_cli_support import run as run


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
