"""The fixtures and shortcuts that the command line's tests share."""

import io
import re
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from bonsai import load
from bonsai._cli import main
from bonsai._estimators.base import with_model
from bonsai._model.model import ensemble_of

FIT = "fit homes.csv --target price --model m.bonsai --set n_estimators=5"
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


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command in an empty folder. With `error`, it must fail with a line that says so."""
    monkeypatch.chdir(tmp_path)

    def run(line, error=None, status=1, stdin=None):
        if stdin is not None:
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        returned = main(shlex.split(line))
        result = Result(*capsys.readouterr())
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
