"""One-word cells give the sums of the widest ones, however the rows strain their fields."""

import numpy as np
import pytest

from tests.support.harness import assert_same_forest, grow

N_ROWS = 40_000


def derivatives(kind, X, rng):
    gradients = X[:, 0] + X[:, 2] - 1 + rng.normal(size=N_ROWS)
    hessians = 0.5 + rng.random(N_ROWS)
    if kind == "one sign":
        gradients = -np.abs(gradients)
    elif kind == "heavy stretch":
        gradients[5000:6500] *= 9
        hessians[20_000:20_600] *= 60
    elif kind == "heavy node":
        gradients[X[:, 0] < 0.1] += 40
    elif kind == "large rows":
        gradients[::9001] = -1500
    elif kind == "huge rows":
        gradients[::9001] = 1e6
    return gradients, hessians


@pytest.mark.parametrize(("n_jobs", "max_bin"), [(1, 255), (3, 255), (2, 1000)])
@pytest.mark.parametrize(
    "kind", ["even", "one sign", "heavy stretch", "heavy node", "large rows", "huge rows"]
)
def test_compact_cells_never_overflow(grower, kind, n_jobs, max_bin):
    rng = np.random.default_rng(0)
    X = rng.random((N_ROWS, 11))
    # Nearly all rows of these columns share a bin, whose cell thus fills fastest.
    X[:, 1::2] *= rng.random((N_ROWS, 5)) < 0.02
    gradients, hessians = derivatives(kind, X, rng)
    params = {"grower": grower, "max_depth": 4, "max_leaves": 12, "n_jobs": n_jobs}
    params["max_bin"] = max_bin
    expected = grow(X, gradients, hessians, paths={"wide_sums": True}, **params)
    assert len(expected.value) > 8
    assert_same_forest(grow(X, gradients, hessians, **params), expected)
