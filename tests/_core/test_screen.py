"""The single-precision screen loses no split, however far sums are from its 31 bits."""

import numpy as np
import pytest
from hypothesis import given

from tests.support import through
from tests.support.harness import assert_same_forest, grow, pick, plain, rngs


@pytest.mark.parametrize("grower", ["depthwise", "oblivious"])
@given(rngs)
def test_splits_that_barely_win_pass_the_screen(grower, rng):
    n_rows = pick(rng, 60, 3000, 70_000)
    base = rng.integers(0, pick(rng, 3, 9, 250), n_rows).astype(float)
    base[rng.random(n_rows) < pick(rng, 0, 0.2)] = np.nan
    # Each column is the one before but for one row, so their best scores nearly tie.
    X = np.repeat(base[:, np.newaxis], 8, axis=1)
    for column in range(1, 8):
        X[rng.integers(n_rows), column:] = rng.choice(base)
    g = rng.normal(size=n_rows) + pick(rng, 0, 3) * (base > 4) + pick(rng, 0, 30, -1e4)
    h = pick(rng, None, rng.random(n_rows), 10 ** rng.uniform(-6, 0, n_rows))
    g[:2] *= pick(rng, 1, 1e5, 1e9)
    if h is not None:
        h[2] *= pick(rng, 1, 1e7)
    params = {
        "grower": grower,
        "max_depth": 4,
        "min_data_in_leaf": pick(rng, 1, 20),
        "min_child_hess": pick(rng, 0.0, 1e-3, 10.0),
        "lambda_l2": pick(rng, 0.0, 1e-30, 1.0, 1e5, 1e30),
    }

    def grown(**paths):
        if h is not None:
            return grow(X, g, h, paths=paths, **params)
        return through(plain(**params), **paths).fit(X, g).model_._ensemble.forest

    assert_same_forest(grown(), grown(exhaustive=True))
