"""Damaged data files give a result or a one-line error, never a traceback."""

import contextlib
import gzip
import io
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from sklearn.datasets import dump_svmlight_file

from bonsai._cli import main
from tests.support.harness import pick, rngs

ROWS = np.arange(30)
FRAME = pd.DataFrame(
    {
        "label": ROWS * 1.5,
        "size": ROWS % 7 / 4,
        "city": np.array(["Oslo", "Köln", "a, b"])[ROWS % 3],
        "day": pd.date_range("2024-01-20", periods=30),
    }
)
PIECES = [b"", b"\0", b'"', b",", b";", b"\t", b"\n", b"\r", b" ", b":", b"-", b"\xff", b"#", b"NA"]
PIECES += [b"9" * 10, b"9" * 30, b"e999", b"\xef\xbb\xbf", b"qid:"]


def as_libsvm():
    file = io.BytesIO()
    dump_svmlight_file(FRAME[["size", "label"]], FRAME["label"], file)
    return file.getvalue()


FILES = {
    "plain.csv": lambda: FRAME.to_csv(index=False).encode(),
    "german.csv": lambda: FRAME.to_csv(index=False, sep=";", decimal=",").encode("cp1252"),
    "wide.tsv": lambda: FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
    "packed.csv.gz": lambda: gzip.compress(FRAME.to_csv(index=False).encode(), mtime=0),
    "table.parquet": FRAME.to_parquet,
    "rows.svm": as_libsvm,
}


def damaged(data, rng):
    for _ in range(rng.integers(1, 4)):
        at = rng.integers(min(len(data), pick(rng, 40, len(data))) + 1)
        piece = pick(rng, rng.bytes(1), pick(rng, *PIECES))
        data = data[:at] + piece + data[at + pick(rng, 0, len(piece), len(piece), 9, 10**6) :]
    return data


def status_of(*arguments):
    with contextlib.redirect_stderr(io.StringIO()) as errors:
        status = main(list(map(str, arguments)))
    last_line = r"bonsai: error: .*\n" if status else ""
    assert re.fullmatch(r"(bonsai: warning: .*\n)*" + last_line, errors.getvalue())
    return status


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_is_read_or_refused_in_one_line(name, tmp_path):
    clean, data, model, out = FILES[name](), *(tmp_path / each for each in (name, "model", "out"))
    target = [] if name.endswith("svm") else ["--target", "label"]
    fit = ["fit", data, *target, "--quiet", "--set", "n_estimators=1", "--set", "learning_rate=1"]
    data.write_bytes(clean)
    assert status_of(*fit, "--model", model) == 0

    @given(rngs)
    def check(rng):
        data.write_bytes(damaged(clean, rng))
        for command in ([*fit, "--model", out], ["predict", data, "--model", model, "--out", out]):
            out.unlink(missing_ok=True)
            assert (status_of(*command) == 0) == out.exists()

    check()
