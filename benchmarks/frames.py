"""Generated frames with categories and dates, and what each library needs done to a frame.

pandas is imported on use, so the workloads on arrays run without it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from benchmarks.split import Split
from benchmarks.synthetic import MAX_TEST_ROWS, MIN_ROWS, friedman

if TYPE_CHECKING:
    import pandas as pd

_EFFECT = 3.0  # the standard deviation of a category's effect; that of Friedman's sum is about 8


@dataclass(frozen=True)
class Mixed:
    """A recipe for a frame of float64 columns, categories and a date, with two classes.

    Attributes
    ----------
    n_rows : int
        Training rows. There are as many test rows, up to 100,000.
    n_numbers : int
        At least 15, which give Friedman's function.
    levels : tuple of int
        Of each category column. Each level has a random effect, and early ones are commoner.
    has_date : bool
        Add a column of hours over three years. Weekends have an effect.
    """

    n_rows: int
    n_numbers: int = 16
    levels: tuple[int, ...] = (5, 40, 200)
    has_date: bool = False

    @property
    def n_columns(self) -> int:
        return self.n_numbers + len(self.levels) + self.has_date

    def __call__(self, scale: float = 1.0) -> Split:
        """Generate the data with `scale` times the rows, and no fewer than 1,000."""
        import pandas as pd

        n_train = max(round(self.n_rows * scale), MIN_ROWS)
        n, rng = n_train + min(n_train, MAX_TEST_ROWS), np.random.default_rng(0)
        numbers = rng.random((n, self.n_numbers))
        X = pd.DataFrame(numbers).add_prefix("x")
        y = friedman(numbers[:, :15]) + rng.standard_normal(n)
        for index, n_levels in enumerate(self.levels):
            codes = (n_levels * rng.random(n) ** 2).astype(np.int64)
            names = [f"level {code}" for code in rng.permutation(n_levels)]
            X[f"c{index}"] = pd.Categorical(np.array(names, object)[codes])
            y += rng.normal(0, _EFFECT, n_levels)[codes]
        if self.has_date:
            X["date"] = pd.Timestamp(2021, 1, 1) + pd.to_timedelta(rng.integers(0, 26_280, n), "h")
            y += _EFFECT * (X["date"].dt.day_of_week.to_numpy() >= 5)
        labels = (y > np.median(y)).astype(np.int64)
        return Split(X[:n_train].copy(), X[n_train:].copy(), labels[:n_train], labels[n_train:])


def is_frame(X: Any) -> bool:
    return hasattr(X, "select_dtypes")


def category_columns(X: Any) -> list[str]:
    return list(X.select_dtypes("category")) if is_frame(X) else []


def as_codes(column: pd.Series) -> pd.Series:
    """Return each category's position in sorted order, and NaN for a missing value."""
    return column.cat.codes.where(column.notna())


def missing_as_level(column: pd.Series) -> pd.Series:
    return column.cat.rename_categories(str).cat.add_categories("(missing)").fillna("(missing)")


def many_levels_as_codes(column: pd.Series) -> pd.Series:
    return as_codes(column) if len(column.cat.categories) > 255 else column


def for_peer(X: Any, adapt: Callable[[pd.Series], pd.Series] = lambda column: column) -> Any:
    """Return a frame with its category columns adapted, and seconds in place of its dates."""
    if not is_frame(X):
        return X
    changed = {name: adapt(X[name]) for name in category_columns(X)}
    for name, column in X.select_dtypes("datetime").items():
        changed[name] = column.dt.as_unit("s").astype(np.int64)
    return X.assign(**changed).copy()
