"""The statistics of a weak id fade from the later trees."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from bonsai import BonsaiRegressor
from bonsai._model.model import ensemble_of
from bonsai._training import encoding
from tests.support import FIXED

LONG = FIXED | {"n_estimators": 120, "learning_rate": 0.25, "max_leaves": 31}


def table(weight, seed=0, n_rows=8000):
    rng, effects = np.random.default_rng(seed), np.random.default_rng(9).standard_normal(200)
    shop, (a, b), size = rng.integers(0, 200, n_rows), rng.random((2, n_rows)), rng.random(n_rows)
    sizes = pd.Categorical.from_codes((30 * size).astype(int), range(30), ordered=True)
    X = pd.DataFrame({"shop": shop.astype(str), "a": a, "b": b, "size": sizes})
    y = 2 * np.sin(14 * a) * np.sin(14 * b) + size + weight * effects[shop]
    return X, y + 0.3 * rng.standard_normal(n_rows)


def late_rounds_with(part, fitted):
    ensemble = ensemble_of(fitted.model_)
    feature = ensemble.schema.feature_titles().index(part)
    return {index for index in range(60, 120) if feature in ensemble.forest[index:][:1].feature}


def test_a_weak_id_is_left_to_every_eighth_round_and_a_rank_is_not():
    fitted = BonsaiRegressor(**LONG).fit(*table(0.3))
    assert {index % 8 for index in late_rounds_with("shop (effect)", fitted)} == {0}
    assert len(late_rounds_with("size (rank)", fitted)) > 30


def test_a_strong_id_stays():
    assert len(late_rounds_with("shop (effect)", BonsaiRegressor(**LONG).fit(*table(5)))) > 30


def test_the_other_columns_gain_by_it(monkeypatch):
    errors = []
    for lifetime in (encoding._LIFETIME, np.inf):
        monkeypatch.setattr(encoding, "_LIFETIME", lifetime)
        errors.append(1 - BonsaiRegressor(**LONG).fit(*table(0.3)).score(*table(0.3, 1)))
    assert errors[0] < 0.95 * errors[1]


@pytest.mark.parametrize("n_first", [1, 11, 50])
@pytest.mark.parametrize("n_outputs", [1, 2])
def test_a_warm_start_knows_the_ages_from_the_trees(n_first, n_outputs):
    X, y = table(0.3, n_rows=3000)
    y = y if n_outputs == 1 else np.c_[y, -y]
    whole = BonsaiRegressor(**LONG | {"n_estimators": 70, "feature_fraction": 0.5}).fit(X, y)
    parts = clone(whole).set_params(n_estimators=n_first, warm_start=True).fit(X, y)
    parts = pickle.loads(pickle.dumps(parts)).set_params(n_estimators=70).fit(X, y)
    assert pickle.dumps(parts.model_) == pickle.dumps(whole.model_)
