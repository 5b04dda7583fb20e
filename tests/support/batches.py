"""Cutting tables into batches."""

import itertools

import numpy as np
import pandas as pd

from bonsai import BonsaiRegressor, Dataset
from tests.support import file_bytes

FEW = {"n_estimators": 12, "learning_rate": 0.5, "max_leaves": 20, "min_data_in_leaf": 1}


def make_frame(n_rows):
    """Return a frame with every kind of column, some of which drift, and a target of them all."""
    rng, drift = np.random.default_rng(0), np.arange(n_rows) / n_rows
    shop, size = (60 * drift + rng.integers(0, 9, n_rows)).astype(int), rng.integers(0, 3, n_rows)
    times = pd.Timestamp("2021-03-01") + pd.to_timedelta((800 * 24 * drift).round(), "h")
    frame = pd.DataFrame(
        {
            "shop": np.where(shop % 11 == 3, None, np.char.add("s", shop.astype(str))),
            "region": pd.Categorical(np.array(list("nesw"))[(4 * drift).astype(int)]),
            "size": pd.Categorical.from_codes(size, ["small", "medium", "large"], ordered=True),
            "time": times,
            "written": times[::-1].strftime("%Y-%m-%d"),
            "count": pd.array(np.where(drift < 0.2, None, shop % 5), "Int64"),
            "rare": np.arange(n_rows) == 451,
            "x": rng.random(n_rows),
        }
    )
    y = np.sin(shop) + size / 2 + (times.weekday > 4) + frame["x"] + 9 * frame["rare"]
    return frame, y.to_numpy()


def cut(table, ends):
    bounds = list(itertools.pairwise([0, *ends, table.shape[0]]))
    return lambda: (getattr(table, "iloc", table)[start:end] for start, end in bounds)


def assert_whole_model(batches, table, y, weights=None, **params):
    data = Dataset.from_batches(batches, sample_weight=weights, **params)
    model = BonsaiRegressor(**FEW, **params)
    assert file_bytes(model.fit(data, y, weights)) == file_bytes(model.fit(table, y, weights))
