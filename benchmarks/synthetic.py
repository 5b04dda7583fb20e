"""Generated data: uniform columns and a target built from Friedman's first function."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from benchmarks.split import Split

N_INFORMATIVE = 20
MIN_ROWS = 1_000
MAX_TEST_ROWS = 100_000
CHUNK_CELLS = 1 << 21


def friedman(X: np.ndarray) -> np.ndarray:
    """Sum Friedman's first function over the first 20 columns, five at a time."""
    columns = np.ascontiguousarray(X[:, :N_INFORMATIVE].T)
    a, b, c, d, e = (columns[i::5] for i in range(5))
    return (10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e).sum(axis=0)


@dataclass(frozen=True)
class Synthetic:
    """A recipe for float32 data, the same on every call and thread count.

    Attributes
    ----------
    n_rows : int
        Training rows. There are as many test rows, up to 100,000.
    n_columns : int
        At least 20; the first 20 determine the target, up to standard normal noise.
    n_classes : int
        Classes of equal size, cut from the target at its quantiles; 0 for regression.
    n_flags : int
        How many of the last columns hold 0 or 1, with 10% ones.
    seed : int
        Which draw.
    """

    n_rows: int
    n_columns: int
    n_classes: int = 0
    n_flags: int = 0
    seed: int = 0

    def __call__(self, scale: float = 1.0) -> Split:
        """Generate the data with `scale` times the rows, and no fewer than 1,000."""
        n_train = max(round(self.n_rows * scale), MIN_ROWS)
        X, y = self._draw(n_train + min(n_train, MAX_TEST_ROWS))
        if self.n_classes:
            levels = np.arange(1, self.n_classes) / self.n_classes
            y = np.searchsorted(np.quantile(y, levels), y)
        return Split(X[:n_train], X[n_train:], y[:n_train], y[n_train:])

    def _draw(self, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        X = np.empty((n_rows, self.n_columns), dtype=np.float32)
        y = np.empty(n_rows, dtype=np.float32)
        step = CHUNK_CELLS // self.n_columns

        def fill(start: int) -> None:
            rng = np.random.default_rng(self.seed * n_rows + start)
            chunk = rng.random(dtype=np.float32, out=X[start : start + step])
            flags = chunk[:, self.n_columns - self.n_flags :]
            flags[:] = flags < 0.1
            y[start : start + step] = friedman(chunk) + rng.standard_normal(len(chunk))

        with ThreadPoolExecutor() as pool:
            list(pool.map(fill, range(0, n_rows, step)))
        return X, y
