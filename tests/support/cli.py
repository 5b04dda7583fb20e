"""The fixtures and shortcuts that the command line's tests share."""

import contextlib
import gzip
import io
import re
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from bonsai import load
from bonsai._cli import main
from bonsai._estimators.base import with_model
from bonsai._io import scratch
from bonsai._model.model import ensemble_of

FIT = "fit homes.csv --target price --model m.bonsai --set n_estimators=5"
MAYBE = ""  # as the `error` of a command that may fail
FEATURES = ["city", "day", "area", "rooms", "garden"]


class Result(NamedTuple):
    out: str
    err: str

    @property
    def table(self):
        return pd.read_csv(io.BytesIO(self.out.encode()), engine="pyarrow")

    @property
    def figures(self):
        return dict(self.table.to_numpy().tolist())


@contextlib.contextmanager
def in_batches(n_bytes, whole_bytes=0):
    """Have small files count as large."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scratch, "WHOLE_BYTES", whole_bytes)
        patch.setattr(scratch, "BATCH_BYTES", n_bytes)
        yield


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command in an empty folder. With `error`, it must fail with a line that says so."""
    return _runner(tmp_path, monkeypatch, capsys)


@pytest.fixture
def run_both_ways(tmp_path, monkeypatch, capsys):
    """Like `run`, but each command must also say and write the same in about five batches."""
    run = _runner(tmp_path, monkeypatch, capsys)

    def outcome(line, *args, **keywords):
        result, words = run(line, *args, **keywords), shlex.split(line)
        written = "--model" if words[0] == "fit" else "--out"
        path = Path(words[words.index(written) + 1] if written in words else "")
        if not path.is_file():
            return result, None
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if ".parquet" in path.suffixes:  # whose row groups differ
            return result, repr(parquet.read_table(pa.BufferReader(data)).to_pydict())
        return result, data

    def both(line, error=None, status=1, stdin=None):
        if not line.startswith(("fit", "predict", "eval")):
            return run(line, error, status, stdin)
        data = Path(line.split()[1])
        files = data.rglob("*") if data.is_dir() else [data]
        size = len(stdin or b"") + sum(file.stat().st_size for file in files if file.is_file())
        with in_batches(size // 5 + 1):
            batched = outcome(line, error, status, stdin)
        whole = outcome(line, error, status, stdin)
        assert batched[0] == whole[0]
        assert batched[1] == whole[1]
        return whole[0]

    return both


def _runner(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line, error=None, status=1, stdin=None):
        if stdin is not None:
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        returned = main(shlex.split(line))
        result = Result(*capsys.readouterr())
        error = None if error == MAYBE and not returned else error
        assert returned == (0 if error is None else status), result.err
        if error is not None:
            assert result.out == ""
            assert re.fullmatch(r"(bonsai: warning: .*\n)*bonsai: error: .*\n", result.err)
            assert re.search(error, result.err)
        return result

    return run


@pytest.fixture
def homes(run):
    rng, n_rows = np.random.default_rng(0), 150
    frame = pd.DataFrame(
        {
            "city": rng.choice(["Oslo", "Zürich", "São Paulo"], n_rows),
            "day": pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 700, n_rows), "D"),
            "area": rng.uniform(20, 2000, n_rows).round(2),
            "rooms": rng.integers(1, 6, n_rows),
            "garden": rng.random(n_rows) < 0.5,
        }
    )
    price = frame.area + 300 * (
        frame.city.str.len() + frame.rooms + frame.garden + frame.day.dt.year
    )
    frame["price"] = (price - 600_000).round(2)
    frame.loc[::17, "area"] = np.nan
    frame.loc[3::29, "city"] = None
    frame.to_csv("homes.csv", index=False)
    return frame


def bytes_of(estimator):
    estimator.save("python.bonsai")
    return Path("python.bonsai").read_bytes()


def saved():
    """Return the command line's model, less its record of how the file was read."""
    return bytes_of(with_reading(None))


def with_reading(reading):
    estimator = load("m.bonsai")
    return with_model(estimator, replace(ensemble_of(estimator.model_), reading=reading))


def to_csv(frame, **options):
    return frame.to_csv(index=False, **options)


def write(content, name="d.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
