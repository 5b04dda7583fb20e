"""Data and shortcuts that many tests share."""

import tempfile
import tracemalloc
from pathlib import Path

import numpy as np

from bonsai._core.binning import read_columns
from bonsai._runtime.devices import cuda
from bonsai._training.settings import Overrides

# Values for the automatic parameters, for tests that compare fits on different rounds or targets.
FIXED = {
    "learning_rate": 0.1,
    "multi_strategy": "one_output_per_tree",
    "max_leaves": 31,
    "subsample": 1.0,
    "feature_fraction": 1.0,
    "feature_fraction_bynode": 1.0,
}


def make_table(n_rows=600, n_features=6, *, missing=0.0, seed=0):
    """Return uniform columns and a noisy target of the first five.

    Only exactly rounded arithmetic is used, so the data are the same on every machine.
    """
    rng = np.random.RandomState(seed)
    X = rng.random_sample((n_rows, n_features))
    a, b, c, d, e = (X[:, i % n_features] for i in range(5))
    y = 20 * a * b * (1 - a * b) + 20 * (c - 0.5) * (c - 0.5) + 10 * d + 5 * e
    y += 2 * rng.random_sample(n_rows)
    X[rng.random_sample(X.shape) < missing] = np.nan
    return X, y


def as_classes(y, n_classes):
    """Return equally common labels, 0 to n_classes - 1, that rise with y."""
    return np.argsort(np.argsort(y, kind="stable")) * n_classes // len(y)


def through(estimator, **paths):
    """Make an estimator take other paths to the same model; see `Overrides`."""
    estimator._overrides = Overrides(**paths)
    return estimator


def file_bytes(estimator):
    with tempfile.TemporaryDirectory() as folder:
        estimator.save(Path(folder) / "model")
        return (Path(folder) / "model").read_bytes()


def traffic_of(call, *arguments, **keywords):
    """Return the bytes that a call sends to and from the GPU, and how often it waits."""
    before = cuda().traffic()
    call(*arguments, **keywords)
    return {key: count - before[key] for key, count in cuda().traffic().items()}


def peak_memory(action):
    """Return the most bytes that Python and numpy held at once for a call."""
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def assert_identical(actual, expected):
    """Compare shapes, types and every bit."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    np.testing.assert_array_equal(actual, expected, strict=True)
    assert actual.tobytes() == expected.tobytes()


def as_values(source):
    """Return a copy of a source's rows as floats, in which a bin is its upper edge."""
    columns = np.empty(source.shape[::-1])
    read_columns(source.on_host(), 0, columns)
    return columns.T
