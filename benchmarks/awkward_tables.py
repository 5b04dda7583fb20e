"""Tables on which a rule of thumb goes wrong: tiny, deceptive, rare, skewed or spoilt ones.

Each function draws some rows from a generator. Iris and wine are scikit-learn's copies.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sklearn import datasets

from benchmarks.split import Split

Generator = np.random.Generator
Drawn = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Case:
    """A kind of table, and what is asked of it.

    Attributes
    ----------
    draw : callable
        From a generator and a number of rows to features and targets.
    objective : str or None
        As bonsai names it. None is squared error for a float target, and log loss for classes.
    quantiles : tuple
        Under the quantile objective. Two are a band.
    copies : int
        How often each training row stands in the table.
    """

    draw: Callable[[Generator, int], Drawn]
    n_rows: int
    objective: str | None = None
    quantiles: tuple[float, ...] = ()
    n_test_rows: int = 20_000
    copies: int = 1

    def split(self, seed: int) -> Split:
        """Return training rows, and new rows of the same kind."""
        X, y = self.draw(np.random.default_rng(seed), self.n_rows + self.n_test_rows)
        train = np.tile(np.arange(self.n_rows), self.copies)
        return Split(X[train], X[self.n_rows :], y[train], y[self.n_rows :])


def _shuffled(load: Callable[..., Drawn]) -> Callable[[Generator, int], Drawn]:
    def draw(rng: Generator, n: int) -> Drawn:
        X, y = load(return_X_y=True)
        rows = rng.permutation(len(y))[:n]
        return X[rows], y[rows]

    return draw


def _line(rng: Generator, n: int) -> Drawn:
    X = rng.normal(size=(n, 3))
    return X, 2 * X[:, 0] + X[:, 1] + 0.3 * rng.normal(size=n)


def _noise(rng: Generator, n: int) -> Drawn:
    return rng.normal(size=(n, 10)), rng.normal(size=n)


def _faint(rng: Generator, n: int) -> Drawn:
    X, y = _noise(rng, n)
    return X, y + 0.4 * X[:, 0] + 0.3 * X[:, 1]


def _wide(rng: Generator, n: int) -> Drawn:
    X = rng.normal(size=(n, 200))
    return X, (X[:, 0] + X[:, 1] + rng.normal(size=n) > 0).astype(np.int64)


def _product(n_columns: int) -> Callable[[Generator, int], Drawn]:
    def draw(rng: Generator, n: int) -> Drawn:
        X = rng.uniform(-1, 1, (n, n_columns))
        return X, X[:, :3].prod(axis=1)

    return draw


def _checkerboard(rng: Generator, n: int) -> Drawn:
    X = rng.random((n, 2))
    return X, (6 * X).astype(np.int64).sum(axis=1) % 2


def _xor(rng: Generator, n: int) -> Drawn:
    """Every four rows hold each pair of flags once, so no single split gains anything."""
    pairs = rng.permuted(np.tile(np.arange(4), (n // 4, 1)), axis=1).ravel()
    return np.column_stack([pairs // 2, pairs % 2]).astype(float), (pairs // 2 + pairs) % 2


def _parity(rng: Generator, n: int) -> Drawn:
    X = rng.integers(0, 2, (n, 8))
    return X.astype(float), (X[:, :3].sum(axis=1) + (rng.random(n) < 0.05)) % 2


def _steps(rng: Generator, n: int) -> Drawn:
    X = rng.random((n, 4))
    return X, np.floor(5 * X[:, 0]) * (X[:, 1] > 0.5) + 0.1 * rng.normal(size=n)


def _claims(rng: Generator, n: int) -> Drawn:
    X = rng.normal(size=(n, 10))
    counts = rng.poisson(0.045 * np.exp(0.4 * X[:, 0] + 0.3 * X[:, 1]))
    return X, rng.gamma(counts, 1000 * np.exp(0.2 * X[:, 2]))


def _costs(rng: Generator, n: int) -> Drawn:
    X = rng.normal(size=(n, 10))
    return X, rng.gamma(0.5, 1000 * np.exp(0.4 * X[:, 0] + 0.3 * X[:, 1])) + 0.01


def _events(rng: Generator, n: int) -> Drawn:
    X = rng.normal(size=(n, 10))
    return X, rng.poisson(0.05 * np.exp(0.4 * X[:, 0])).astype(float)


def _rare(slope: float) -> Callable[[Generator, int], Drawn]:
    def draw(rng: Generator, n: int) -> Drawn:
        X = rng.normal(size=(n, 10))
        return X, (rng.random(n) < 0.001 * np.exp(slope * X[:, 0])).astype(np.int64)

    return draw


def _strong(rng: Generator, n: int) -> Drawn:
    X = rng.normal(size=(n, 5))
    return X, 10 * X[:, 0] + 5 * np.sin(2 * X[:, 1]) + rng.normal(size=n)


def _uneven(rng: Generator, n: int) -> Drawn:
    X = rng.random((n, 8))
    return X, 3 * X[:, 0] + np.sin(6 * X[:, 1]) + (0.3 + X[:, 2]) * rng.normal(size=n)


def _outliers(rng: Generator, n: int) -> Drawn:
    X, y = datasets.make_friedman1(n, 6, noise=0.5, random_state=rng.integers(2**31))
    return X, y + 500 * (rng.random(n) < 0.05)


def _rare_flag(rng: Generator, n: int) -> Drawn:
    """Eight flags, each set in about 25 of 2 million rows."""
    X = np.zeros((n, 9), np.float32)
    X[:, 0] = rng.normal(size=n)
    for column in X.T[1:]:
        column[rng.integers(0, 80_000, n // 80_000) + 80_000 * np.arange(n // 80_000)] = 1
    return X, X[:, 0] + 200 * X[:, 1:].sum(axis=1) + 0.1 * rng.normal(size=n)


CASES = {
    "iris": Case(_shuffled(datasets.load_iris), 30, n_test_rows=120),
    "wine": Case(_shuffled(datasets.load_wine), 36, n_test_rows=142),
    "tiny_line": Case(_line, 25),
    "small_line": Case(_line, 150),
    "tiny_noise": Case(_noise, 30),
    "noise": Case(_noise, 2000),
    "repeated_rows": Case(_faint, 1000, copies=3),
    "wide": Case(_wide, 120, n_test_rows=5000),
    "product": Case(_product(3), 3000),
    "hidden_product": Case(_product(8), 5000),
    "checkerboard": Case(_checkerboard, 5000),
    "tiny_xor": Case(_xor, 40),
    "xor": Case(_xor, 1000),
    "parity": Case(_parity, 2000),
    "steps": Case(_steps, 2000),
    "claims": Case(_claims, 10_000, "tweedie", n_test_rows=100_000),
    "costs": Case(_costs, 2000, "gamma"),
    "events": Case(_events, 5000, "poisson", n_test_rows=100_000),
    "rare_in_noise": Case(_rare(0), 20_000, n_test_rows=200_000),
    "rare": Case(_rare(1.5), 20_000, n_test_rows=200_000),
    "quantile_0.01": Case(_strong, 5000, "quantile", (0.01,)),
    "quantile_0.99": Case(_strong, 5000, "quantile", (0.99,)),
    "band": Case(_uneven, 3000, "quantile", (0.05, 0.95)),
    "small_band": Case(_uneven, 400, "quantile", (0.05, 0.95)),
    "tight_band": Case(_strong, 3000, "quantile", (0.05, 0.95)),
    "outliers": Case(_outliers, 2000, "absolute_error"),
    "huber_outliers": Case(_outliers, 2000, "huber"),
    "rare_flag": Case(_rare_flag, 2_000_000, n_test_rows=400_000),
}
