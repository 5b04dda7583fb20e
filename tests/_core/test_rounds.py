"""Compiled rounds give the trees of those that Python runs, alone or side by side."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from bonsai import BonsaiClassifier, BonsaiRegressor
from bonsai._training import booster
from tests.support import FIXED, as_classes, file_bytes, make_table, through

X, y = make_table(900, missing=0.05)
RNG = np.random.default_rng(0)
SHOPS = RNG.integers(0, 120, len(y))
FRAME = pd.DataFrame(X).add_prefix("x")
FRAME["shop"], FRAME["kind"] = pd.Categorical(SHOPS), pd.Categorical(SHOPS % 5)
y = y + 2 * RNG.normal(size=120)[SHOPS]
SAMPLED = {"subsample": 0.7, "feature_fraction": 0.7, "feature_fraction_bynode": 0.5}

FITS = {
    "fading statistics": (BonsaiRegressor, {"learning_rate": 0.5, **SAMPLED}, FRAME, y, None),
    "classes": (BonsaiClassifier, SAMPLED, FRAME, as_classes(y, 3), None),
    "bounded steps": (
        BonsaiRegressor,
        {"objective": "poisson", "learning_rate": 3.0},
        X,
        y * y,
        None,
    ),
    "weights": (BonsaiClassifier, SAMPLED, X, as_classes(y, 2), RNG.random(len(y)) + 0.1),
    "sparse": (BonsaiRegressor, SAMPLED, scipy.sparse.csr_array(X > 0.95, dtype=float), y, None),
}


@pytest.fixture
def n_interpreted(monkeypatch):
    calls, add_round = [], booster.Booster.add_round
    monkeypatch.setattr(booster.Booster, "add_round", lambda *own: calls.append(add_round(*own)))
    return calls.__len__


@pytest.mark.parametrize("name", FITS)
def test_compiled_rounds_give_the_same_bytes(name, grower, n_interpreted):
    kind, params, table, target, weights = FITS[name]

    def fitted(**paths):
        model = kind(**FIXED | params, grower=grower, n_estimators=12, warm_start=True)
        through(model, **paths).fit(table, target, sample_weight=weights)
        return file_bytes(model.set_params(n_estimators=30).fit(table, target, weights))

    compiled = fitted()
    assert n_interpreted() == 0
    assert compiled == fitted(interpreted=True)
    assert n_interpreted() >= 30


def test_a_probe_decides_the_same_with_its_folds_side_by_side(monkeypatch):
    sizes, run = [], booster.run_side_by_side
    monkeypatch.setattr(
        booster, "run_side_by_side", lambda *own: sizes.append(len(own[0])) or run(*own)
    )
    expected = through(BonsaiRegressor(n_jobs=3), interpreted=True).fit(FRAME, y)
    assert not sizes
    assert file_bytes(BonsaiRegressor(n_jobs=3).fit(FRAME, y)) == file_bytes(expected)
    assert sizes[0] == 3 * 5


def test_an_error_in_one_of_several_boosters_reaches_the_caller(monkeypatch):
    run = booster.run_side_by_side

    def with_one_infinite(fits, firsts, factors, n_threads):
        run(fits, firsts, [*factors[:-1], [np.inf] * len(factors[-1])], n_threads)

    monkeypatch.setattr(booster, "run_side_by_side", with_one_infinite)
    with pytest.raises(ValueError, match="Training diverged"):
        BonsaiRegressor(n_jobs=3).fit(X, y)
