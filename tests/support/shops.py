"""A table with ids, dates and an ordered column, for the features derived from them."""

import numpy as np
import pandas as pd

SIZES = ["small", "medium", "large", "huge"]


def make_sales(n_rows=3000, n_shops=150, *, gaps=0.0, seed=0):
    """Shops and days have the same effects under every seed. Low shop numbers are commoner."""
    effects, rng = np.random.RandomState(99).standard_normal(n_shops), np.random.RandomState(seed)
    shop = (n_shops * rng.random_sample(n_rows) ** 1.5).astype(int)
    hours, size = rng.randint(24 * 1000, size=n_rows), rng.randint(len(SIZES), size=n_rows)
    X = pd.DataFrame(
        {
            "shop": [f"shop {own}" for own in shop],
            "when": pd.Timestamp("2021-01-04") + pd.to_timedelta(hours, "h"),
            "size": pd.Categorical.from_codes(size, SIZES, ordered=True),
            "price": rng.random_sample(n_rows),
        }
    )
    y = 2 * effects[shop] + 2 * (hours // 24 % 7 == 5) + 0.5 * size + 2 * X.price.to_numpy()
    y += 0.3 * rng.standard_normal(n_rows)
    if gaps:
        is_gap = rng.random_sample((3, n_rows)) < gaps
        y = np.where(is_gap[0], y + 3, y)
        for name, flags in zip(X.columns, is_gap, strict=False):
            X[name] = X[name].mask(flags)
    return X, y


def with_strangers(X):
    """Return rows of which every fifth has a shop that no fit has seen."""
    return X.assign(shop=X.shop.mask(np.arange(len(X)) % 5 == 0, "a new shop"))
