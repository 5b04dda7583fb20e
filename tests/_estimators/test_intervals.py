"""Prediction intervals from the folds."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold, ShuffleSplit, TimeSeriesSplit

import bonsai
from bonsai import BonsaiRegressor, BonsaiRegressorCV, Dataset
from bonsai._model import container
from tests.support import FIXED, assert_identical, file_bytes


def quick(cv=5, **params):
    params = FIXED | {"n_estimators": 40, "learning_rate": 0.3, "max_leaves": 4} | params
    return BonsaiRegressorCV(BonsaiRegressor(**{"early_stopping_rounds": 4} | params), cv=cv)


def noisy(n_rows, seed=0):
    """The mean follows the first column, and the size of the noise the second."""
    rng = np.random.RandomState(seed)
    X = rng.random_sample((n_rows, 3))
    noise = rng.random_sample((n_rows, 6)).sum(axis=1) - 3
    return X, 4 * X[:, 0] - 2 + (0.3 + 2 * X[:, 1]) * noise


def covered(ends, y):
    return (ends[:, 0] <= y) & (y <= ends[:, 1])


def widths(ends):
    return ends[:, 1] - ends[:, 0]


X, y = noisy(3000)
X_NEW, Y_NEW = noisy(10_000, seed=1)


@pytest.fixture(scope="module")
def fitted():
    return quick().fit(X, y)


def test_intervals_cover_what_they_say_are_nested_and_hold_the_prediction(fitted):
    inner = np.column_stack([fitted.predict(X_NEW)] * 2)
    for coverage, tolerance in [(0.2, 0.03), (0.6827, 0.03), (0.9, 0.02), (0.99, 0.006)]:
        ends = fitted.predict_interval(X_NEW, coverage)
        assert covered(ends, Y_NEW).mean() == pytest.approx(coverage, abs=tolerance)
        assert (ends[:, 0] < inner[:, 0]).all()
        assert (ends[:, 1] > inner[:, 1]).all()
        inner = ends
    assert_identical(fitted.predict_interval(X_NEW[:1]), fitted.predict_interval(X_NEW, 0.9)[:1])


def test_they_are_wider_where_the_data_are_noisier(fitted):
    ends, calm, wild = fitted.predict_interval(X_NEW), X_NEW[:, 1] < 0.2, X_NEW[:, 1] > 0.8
    assert widths(ends)[wild].mean() > 2.5 * widths(ends)[calm].mean()
    for rows in (calm, wild):
        assert 0.85 < covered(ends, Y_NEW)[rows].mean() < 0.96


def test_small_tables_are_covered_on_average():
    shares = [
        covered(
            quick(min_data_in_leaf=5).fit(*noisy(60, seed)).predict_interval(X_NEW), Y_NEW
        ).mean()
        for seed in range(2, 32)
    ]
    assert 0.885 < np.mean(shares) < 0.935


@pytest.mark.parametrize("objective", ["squared_error", "gamma", "absolute_error"])
def test_a_skewed_positive_target_gets_narrow_positive_intervals(objective):
    rng = np.random.RandomState(0)
    target, truth = (np.exp(2 * own[:, 0] + rng.normal(size=len(own))) for own in (X, X_NEW))
    model = quick(objective=objective).fit(X, target)
    ends = model.predict_interval(X_NEW)
    assert ends.min() >= 0
    assert 0.88 < covered(ends, truth).mean() < 0.93
    shortest = np.exp(2 * X_NEW[:, 0] + 1.2816)  # nearly: up to the ninth decile
    assert widths(ends).mean() < 1.15 * shortest.mean()


def test_a_long_lower_tail_gets_the_longer_side():
    rng = np.random.RandomState(0)
    model = quick().fit(X, X[:, 0] - rng.exponential(size=len(X)))
    ends, middle = model.predict_interval(X_NEW), model.predict(X_NEW)
    assert 0.88 < covered(ends, X_NEW[:, 0] - rng.exponential(size=len(X_NEW))).mean() < 0.93
    assert (middle - ends[:, 0] > 1.1 * (ends[:, 1] - middle)).all()


def test_intervals_stop_at_bounds_that_many_rows_share():
    ends = quick().fit(X, y.clip(-1.5, 1.5)).predict_interval(X_NEW)
    assert (ends[:, 0] == -1.5).mean() > 0.2
    assert (ends[:, 1] == 1.5).mean() > 0.2
    assert 0.88 < covered(ends, Y_NEW.clip(-1.5, 1.5)).mean() < 0.93


@pytest.mark.parametrize("in_column", [False, True])
def test_offsets_move_and_widen_them(in_column):
    rng = np.random.RandomState(0)
    years = [rng.uniform(0, 5, len(own)) for own in (X, X_NEW)]
    counts = [rng.poisson(np.exp(t + own[:, 0])) for t, own in zip(years, (X, X_NEW), strict=True)]
    if in_column:
        model = quick(objective="poisson", offset_column=0).fit(np.c_[years[0], X], counts[0])
        ends = model.predict_interval(np.c_[years[1], X_NEW])
    else:
        model = quick(objective="poisson").fit(X, counts[0], offset=years[0])
        ends = model.predict_interval(X_NEW, offset=years[1])
        with pytest.raises(ValueError, match="fitted with offset"):
            model.predict_interval(X_NEW)
    for rows in (years[1] < 1, years[1] > 4):
        assert 0.85 < covered(ends, counts[1])[rows].mean() < 0.95


def test_no_bound_holds_for_other_offsets():
    model = quick().fit(X, y.clip(0, 1.5), offset=0)
    near, far = (model.predict_interval(X_NEW, offset=own) for own in (-100, 100))
    assert widths(near).min() > 0
    assert (near[:, 0] < model.predict(X_NEW, offset=-100)).all()
    assert (far[:, 1] > model.predict(X_NEW, offset=100)).all()


def test_categories_that_only_the_width_follows_are_kept(tmp_path):
    shops = np.array([f"shop{int(12 * value)}" for value in X[:, 1]])
    frame = pd.DataFrame(
        {"x": X[:, 0], "shop": shops, "mail": [f"a{i}@b.org" for i in range(3000)]}
    )
    model = quick(max_leaves=2, n_estimators=5).fit(frame, y)
    model.save(tmp_path / "model")
    loaded, ends = bonsai.load(tmp_path / "model"), model.predict_interval(frame)
    assert widths(ends)[shops == "shop11"].mean() > 1.5 * widths(ends)[shops == "shop0"].mean()
    assert b"@b.org" not in file_bytes(model)
    for rows in (frame, Dataset(frame), Dataset(frame, reference=loaded)):
        assert_identical(loaded.predict_interval(rows), ends)
    for other in (loaded, pickle.loads(pickle.dumps(model))):
        assert_identical(other.predict_interval(Dataset(frame[:3], reference=other)), ends[:3])
        assert file_bytes(other) == file_bytes(model)


def test_coverage_is_a_share_of_the_weight_and_weightless_rows_change_nothing():
    weights = np.where(np.arange(len(X)) % 2, 1.0, 0.001)
    target = np.where(weights == 1, y, 20 * y)
    model = quick().fit(X, target, weights)
    assert 0.88 < covered(model.predict_interval(X_NEW), Y_NEW).mean() < 0.93
    kept = weights == 1
    assert file_bytes(quick().fit(X, target, kept)) == file_bytes(quick().fit(X[kept], y[kept]))


def test_groups_give_intervals_for_new_groups_and_ids_those_for_known_ones():
    rng = np.random.RandomState(0)
    effects, shops = rng.normal(size=1000), rng.randint(1000, size=9000)
    frame = pd.DataFrame({"shop": shops.astype(str), "x": rng.random_sample(9000)})
    target = effects[shops] + frame.x.to_numpy() + 0.3 * rng.normal(size=9000)
    known = shops < 500
    train = known & (np.arange(9000) < 5000)
    by_group = quick().fit(frame[train], target[train], groups=shops[train])
    assert 0.86 < covered(by_group.predict_interval(frame[~known]), target[~known]).mean() < 0.94
    by_row, later = quick().fit(frame[train], target[train]), known & ~train
    assert 0.88 < covered(by_row.predict_interval(frame[later]), target[later]).mean() < 0.94


@pytest.mark.parametrize(
    "cv",
    [TimeSeriesSplit(3), ShuffleSplit(1, test_size=0.3, random_state=0), KFold(7)],
    ids=["time", "hold-out", "seven"],
)
def test_any_splitter_serves(cv, grower):
    ends = quick(cv, grower=grower, max_depth=2).fit(X, y).predict_interval(X_NEW)
    assert 0.875 < covered(ends, Y_NEW).mean() < 0.93


def test_a_coverage_needs_enough_rows():
    model = quick().fit(X[:19], y[:19])
    assert np.isfinite(model.predict_interval(X, 0.95)).all()
    with pytest.raises(ValueError, match=r"needs at least 99 held-out rows.*at most 0\.95"):
        model.predict_interval(X, 0.99)
    with pytest.raises(ValueError, match="needs at least 9 held-out rows"):
        quick().fit(X[:1], y[:1]).predict_interval(X)


@pytest.mark.parametrize("coverage", [0, 1, 90, np.nan, "0.9", [0.9], 1 - 1e-7], ids=str)
def test_an_impossible_coverage_is_refused(fitted, coverage):
    with pytest.raises(ValueError, match="coverage"):
        fitted.predict_interval(X, coverage)


def test_a_constant_target_gets_intervals_of_no_width():
    ends = quick().fit(X, np.full(len(X), -7.1)).predict_interval(X)
    assert_identical(ends, np.full((len(X), 2), -7.1))
    assert np.isfinite(quick().fit(X, y * 1e-320).predict_interval(X)).all()


@pytest.mark.parametrize("factor", [2.0**-200, 2.0**200])
def test_the_unit_of_the_target_does_not_matter(fitted, factor):
    ends = quick().fit(X, factor * y).predict_interval(X_NEW)
    np.testing.assert_allclose(widths(ends), factor * widths(fitted.predict_interval(X_NEW)), 0.02)


def test_a_model_without_a_calibration_says_why(fitted):
    with pytest.raises(NotFittedError):
        quick().predict_interval(X)
    for several in (quick().fit(X, np.c_[y, y]), quick(quantile=[0.1, 0.9]).fit(X, y)):
        with pytest.raises(ValueError, match="needs one target"):
            several.predict_interval(X)
    continued = pickle.loads(pickle.dumps(fitted.estimator_))
    continued.set_params(warm_start=True, early_stopping_rounds=None)
    continued.set_params(n_estimators=continued.n_iter_ + 1).fit(X, y)
    for plain in (BonsaiRegressor(n_estimators=2).fit(X, y), continued):
        with pytest.raises(ValueError, match="Fit a BonsaiRegressorCV"):
            plain.predict_interval(X)


def test_files_and_pickles_keep_them(fitted, tmp_path):
    fitted.save(tmp_path / "model")
    loaded, pickled = bonsai.load(tmp_path / "model"), pickle.dumps(fitted)
    for other in (loaded, pickle.loads(pickled)):
        assert_identical(other.predict_interval(X, 0.8), fitted.predict_interval(X, 0.8))
        assert file_bytes(other) == file_bytes(fitted)
    assert b"bonsai._" not in pickled


def test_they_are_the_same_on_any_threads_device_and_kind_of_input(device):
    rows = np.where(X < 0.3, 0, X)
    first = quick(n_jobs=1).fit(rows, y, 1 + X[:, 2])
    for given in (sparse.csr_array(rows), Dataset(rows, sample_weight=1 + X[:, 2])):
        other = quick(n_jobs=3, device=device)
        assert file_bytes(other.fit(given, y, 1 + X[:, 2])) == file_bytes(first)
        assert_identical(other.predict_interval(given), first.predict_interval(rows))


def test_a_file_holds_no_rows_target_prediction_or_error(fitted):
    def stored(model):
        _, arrays = container.unpack(file_bytes(model))
        names = ("knots", "sizes", "quantiles", "numbers")
        return np.concatenate([arrays[f"interval_{name}"] for name in names])

    for n_rows in (12, 40, len(X)):
        model, target = quick().fit(X[:n_rows], y[:n_rows]), y[:n_rows]
        errors = np.abs(target - model.oof_predictions_)
        own = model.estimator_._calibration
        reaches = own["quantiles"] * own["sizes"][0] ** own["power"] / 2
        assert len(stored(model)) < 300
        assert not np.isin([target, model.oof_predictions_, errors], stored(model)).any()
        assert not np.isclose(errors, reaches[:, np.newaxis], rtol=1e-12, atol=0).any()


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("quantiles", lambda values: values[::-1]),
        ("quantiles", lambda values: np.append(values, np.full(99, 1e9))),
        ("sizes", np.negative),
        ("knots", lambda values: values[:0]),
        ("numbers", lambda values: values * np.nan),
        ("numbers", lambda values: values[1:]),
        ("feature", lambda values: values + 9),
    ],
    ids=range(7),
)
def test_malformed_intervals_are_refused(fitted, name, change, tmp_path):
    header, arrays = container.unpack(file_bytes(fitted))
    arrays[f"interval_{name}"] = change(arrays[f"interval_{name}"])
    (tmp_path / "model").write_bytes(container.pack(header, arrays))
    with pytest.raises(ValueError, match="Cannot load"):
        bonsai.load(tmp_path / "model")
