"""The slopes of categories: found where they exist, blind to a row's own target, and exact."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from bonsai import BonsaiClassifier, BonsaiRegressor, Dataset
from bonsai._model.model import ensemble_of
from bonsai._runtime.communicator import ALONE
from bonsai._training import slopes
from bonsai._training.effects import Grouping
from tests.support import FIXED
from tests.support.cluster import fit_share, on_workers

QUICK = FIXED | {"n_estimators": 100, "max_leaves": 31}
TRUE, LEVELS = np.random.default_rng(0).standard_normal((2, 20_000))
BY_BIN = np.linspace(-1, 1, 11)


def found(n_rows, n_categories, slope, seed=1, *, is_fixed=False):
    """Return the slopes on a contrast and on a stranger, each row's category, and its noise."""
    rng = np.random.default_rng(seed)
    categories, noise = rng.integers(0, n_categories, n_rows), rng.standard_normal(n_rows)
    bins, others = rng.integers(0, 11, (2, n_rows), np.uint8)
    bins = (categories % 11).astype(np.uint8) if is_fixed else bins
    y = 3 * LEVELS[categories] + slope * TRUE[categories] * BY_BIN[bins] + noise
    contrasts = [slopes.Contrast("other", others, BY_BIN), slopes.Contrast("x", bins, BY_BIN)]
    grouping = Grouping.of(categories, n_categories + 2, ALONE.uniform(1, len(categories)))
    return dict(slopes.slopes(grouping, (-y, np.ones(n_rows)), contrasts, 2)), categories, noise


@pytest.mark.parametrize(("n_rows", "n_categories"), [(10_000, 300), (60_000, 2000), (60_000, 40)])
def test_a_slope_is_found_on_the_right_column_from_the_other_folds(n_rows, n_categories):
    by_name, categories, noise = found(n_rows, n_categories, 1.0)
    assert list(by_name) == ["slope 1 on x"]
    table, by_cell, _ = by_name["slope 1 on x"]
    by_row = by_cell[Grouping.of(categories, len(table), ALONE.uniform(1, len(categories))).cells]
    assert np.corrcoef(table[:-2], TRUE[:n_categories])[0, 1] > 0.9
    assert np.corrcoef(by_row, TRUE[categories])[0, 1] > 0.9
    assert not table[-2:].any()
    assert not np.array_equal(by_row, table[categories])
    assert abs(np.corrcoef(by_row, noise)[0, 1]) < 0.03


@pytest.mark.parametrize("n_categories", [20, 500, 3000, 20_000])
def test_chance_and_mere_effects_give_no_slope(n_categories):
    assert not any(found(6000, n_categories, 0.0, seed)[0] for seed in range(10))


def test_a_column_that_the_category_sets_gives_no_slope():
    assert not found(6000, 100, 1.0, is_fixed=True)[0]


def shops(n_rows, seed):
    """Each shop has its own response to the price, and to one kind of day."""
    rng = np.random.default_rng(seed)
    shop, price = rng.integers(0, 400, n_rows), rng.uniform(-1, 1, n_rows)
    day = rng.choice(["working day", "weekend", "holiday"], n_rows)
    signal = 2 * TRUE[shop] * price + 2 * LEVELS[shop] * ((day == "weekend") - 1 / 3)
    frame = pd.DataFrame({"shop": shop.astype(str), "price": price, "day": day})
    return frame, signal + 0.2 * rng.standard_normal(n_rows)


X, Y = shops(24_000, 3)
X_TEST, Y_TEST = shops(3000, 4)


@pytest.mark.parametrize("objective", ["squared_error", "absolute_error"])
def test_a_fit_learns_each_shops_response(monkeypatch, objective):
    fitted = BonsaiRegressor(**QUICK, objective=objective).fit(X, Y)
    parts = [part for _, part in ensemble_of(fitted.model_).schema.derived]
    assert {"slope 1 on price", "slope 2 on day"} <= set(parts)
    monkeypatch.setattr(slopes, "_MOST_SLOPES", 0)
    without = clone(fitted).fit(X, Y)
    assert 1 - fitted.score(X_TEST, Y_TEST) < 0.4 * (1 - without.score(X_TEST, Y_TEST))
    np.testing.assert_allclose(
        fitted.predict_contributions(X_TEST[:50]).sum(axis=1), fitted.predict(X_TEST[:50])
    )


def test_a_classifier_learns_it_too():
    assert BonsaiClassifier(**QUICK).fit(X, Y > 0).score(X_TEST, Y_TEST > 0) > 0.82


def test_slopes_do_not_get_round_an_interaction_constraint():
    apart = BonsaiRegressor(**QUICK, interaction_constraints=[[name] for name in X]).fit(X, Y)
    change = apart.predict(X_TEST.assign(price=0.9)) - apart.predict(X_TEST.assign(price=-0.9))
    assert np.ptp(change) < 1e-12


def test_any_device_a_dataset_and_a_warm_start_give_the_same_model(device):
    whole = BonsaiRegressor(**QUICK | {"n_estimators": 6}, n_jobs=1).fit(X, Y)
    other = clone(whole).set_params(n_estimators=3, device=device, n_jobs=2, warm_start=True)
    other.fit(Dataset(X, device=device), Y).set_params(n_estimators=6).fit(X, Y)
    assert pickle.dumps(other.model_) == pickle.dumps(whole.model_)


def test_members_that_share_the_rows_learn_the_local_slopes():
    estimator = BonsaiRegressor(**QUICK | {"n_estimators": 4})
    weights = 0.5 + np.arange(len(X)) % 3 / 3
    local = clone(estimator).fit(X, Y, weights)
    assert "(slope 1 on price)" in local.model_.dump()

    def work(communicator, rows):
        shared = fit_share(estimator, X.iloc, Y, weights[rows], communicator, rows)
        return pickle.dumps(shared["model_"])

    assert on_workers(3, work, len(X)) == [pickle.dumps(local.model_)] * 3
