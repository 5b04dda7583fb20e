"""Derived features stay inside, through every way of fitting, saving and explaining."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import bonsai
from bonsai import BonsaiClassifier, BonsaiRegressor, BonsaiRegressorCV, Dataset
from bonsai._estimators import cross_validation
from bonsai._model import container
from bonsai._model.model import ensemble_of
from tests.support import FIXED, as_classes, assert_identical, file_bytes
from tests.support.cluster import fit_share, on_workers
from tests.support.shops import make_sales, with_strangers

QUICK = FIXED | {"n_estimators": 30, "feature_fraction": 0.8, "subsample": 0.9}
X, y = make_sales(gaps=0.03)
X_TEST, y_TEST = make_sales(1000, gaps=0.03, seed=1)
STRANGE = with_strangers(X_TEST)


@pytest.fixture(scope="module")
def fitted():
    return BonsaiRegressor(**QUICK).fit(X, y)


def test_explanations_speak_of_the_users_columns(fitted):
    assert fitted.feature_names_in_.tolist() == list(X)
    assert fitted.n_features_in_ == fitted.model_.n_features == 4
    assert (fitted.feature_importances_ > 0.01).all()
    assert fitted.feature_importances_.argmax() == 0
    values = fitted.predict_contributions(STRANGE)
    assert values.shape == (len(STRANGE), 5)
    np.testing.assert_allclose(values.sum(axis=1), fitted.predict(STRANGE), atol=1e-9)
    assert np.corrcoef(values[:, 1], STRANGE.when.dt.day_of_week == 5)[0, 1] > 0.95
    shown = fitted.explain(STRANGE).display_data
    assert shown[:, 0][STRANGE.shop.notna()].tolist() == STRANGE.shop.dropna().tolist()


def test_an_explanation_shows_dates_as_dates():
    days = pd.DataFrame({"day": ["2024-01-31", "1960-02-01T09:30", None] * 20})
    explanation = BonsaiRegressor(n_estimators=2).fit(days, np.arange(60) % 3).explain(days[:3])
    assert explanation.display_data[:2, 0].tolist() == days.day[:2].tolist()
    assert np.isnan(explanation.display_data[2, 0])


def test_the_dump_says_which_part_a_split_reads(fitted):
    for part in ("shop (effect) <=", "when (weekday) <=", "size (rank) <=", "price <="):
        assert part in fitted.model_.dump()


def test_interaction_constraints_cover_a_columns_parts():
    groups = [[name] for name in X]
    apart = BonsaiRegressor(**QUICK, interaction_constraints=groups).fit(X, y * X.price)
    rows = X_TEST.dropna()[:50]
    change = apart.predict(rows.assign(price=0.9)) - apart.predict(rows.assign(price=0.1))
    assert np.ptp(change) < 1e-12


def test_an_offset_column_among_them_is_only_added(fitted):
    offsets = np.arange(len(X)) % 4 / 8
    wide = X.copy()
    wide.insert(1, "offset", offsets)
    by_column = BonsaiRegressor(**QUICK, offset_column="offset").fit(wide, y)
    by_argument = BonsaiRegressor(**QUICK).fit(X, y, offset=offsets)
    expected = np.insert(by_argument.predict_contributions(X, offset=offsets), 1, 0, axis=1)
    assert_identical(by_column.predict_contributions(wide), expected)


def test_files_pickles_and_single_rows_predict_the_same(fitted, tmp_path):
    fitted.save(tmp_path / "model")
    for other in (bonsai.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted))):
        assert_identical(other.predict(STRANGE), fitted.predict(STRANGE))
        assert file_bytes(other) == file_bytes(fitted)
        singles = [other.predict(STRANGE[row : row + 1])[0] for row in range(40)]
        assert_identical(singles, fitted.predict(STRANGE[:40]))


@pytest.mark.parametrize(
    "damage",
    [
        lambda schema, arrays: arrays.update(encoded_values=arrays["encoded_values"][:-1]),
        lambda schema, arrays: schema["encodings"][0]["categories"].pop(),
        lambda schema, arrays: schema["encodings"][0]["categories"].reverse(),
        lambda schema, arrays: schema["encodings"][0].update(column=3),
        lambda schema, arrays: schema["encodings"][0].update(parts=[]),
        lambda schema, arrays: schema["calendar"][0].update(column=0),
        lambda schema, arrays: schema["calendar"][0]["parts"].__setitem__(0, "century"),
        lambda schema, arrays: schema["calendar"][0]["parts"].pop(),
        lambda schema, arrays: schema.update(large=[]),
    ],
)
def test_a_file_whose_derived_features_are_damaged_is_refused(fitted, tmp_path, damage):
    header, arrays = container.unpack(file_bytes(fitted))
    damage(header["model"]["schema"], arrays)
    (tmp_path / "model").write_bytes(container.pack(header, arrays))
    with pytest.raises(ValueError, match=r"its (\w+ )?(encoding|categories|calendar|bins)|of its"):
        bonsai.load(tmp_path / "model")


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_any_device_and_thread_count_and_a_dataset_give_the_same_file(device, grower, n_classes):
    target = as_classes(y, n_classes) if n_classes else y
    kind = BonsaiClassifier if n_classes else BonsaiRegressor
    first = kind(**QUICK, grower=grower, n_jobs=1).fit(X, target)
    other, data = clone(first).set_params(device=device, n_jobs=2), Dataset(X, device=device)
    assert file_bytes(other.fit(X, target)) == file_bytes(first)
    assert file_bytes(other.fit(pickle.loads(pickle.dumps(Dataset(X))), target)) == file_bytes(
        first
    )
    assert file_bytes(other.fit(data, target)) == file_bytes(first)
    binned = Dataset(STRANGE, reference=first, device=device)
    assert_identical(
        other.model_.predict_raw(binned[::-2]), first.model_.predict_raw(STRANGE[::-2])
    )


def test_validation_rows_are_scored_as_they_are_predicted(device):
    fitted = BonsaiRegressor(**QUICK, device=device).fit(X, y, X_val=STRANGE, y_val=y_TEST)
    error = np.mean((fitted.predict(STRANGE) - y_TEST) ** 2)
    assert fitted.history_["validation"][-1] == pytest.approx(error, rel=1e-12)


@pytest.mark.parametrize("params", [{}, {"objective": "huber"}, {"early_stopping_rounds": 3}])
def test_members_that_share_the_rows_learn_the_local_model(params):
    frame = X.sort_values("when").assign(
        when=lambda own: own.when.astype(str).where(own.when.notna())
    )
    target, weights = y[frame.index], 0.5 + np.arange(len(X)) % 3 / 3
    estimator = BonsaiRegressor(**QUICK | {"n_estimators": 5}, **params)
    expected = pickle.dumps(clone(estimator).fit(frame, target, weights).model_)

    def work(communicator, rows):
        shared = fit_share(estimator, frame.iloc, target, weights[rows], communicator, rows)
        return pickle.dumps(shared["model_"])

    assert on_workers(3, work, len(X)) == [expected] * 3


@pytest.mark.parametrize("objective", ["squared_error", "huber"])
@pytest.mark.parametrize("wrap", [lambda frame: frame, Dataset])
def test_a_fit_in_two_parts_equals_the_fit_in_one(objective, wrap):
    whole = BonsaiRegressor(**QUICK, objective=objective).fit(X, y)
    first = clone(whole).set_params(n_estimators=2, warm_start=True).fit(wrap(X), y)
    second = pickle.loads(pickle.dumps(first)).set_params(n_estimators=30).fit(wrap(X), y)
    assert pickle.dumps(second.model_) == pickle.dumps(whole.model_)


def test_a_warm_start_on_more_rows_keeps_its_trees_and_learns_new_shops():
    is_old = (X.shop.fillna("") < "shop 5").to_numpy()
    estimator = BonsaiRegressor(**QUICK, warm_start=True).fit(X[is_old], y[is_old])
    before, n_features = estimator.predict(STRANGE), ensemble_of(estimator.model_).mapper.n_features
    estimator.set_params(n_estimators=90).fit(X, y)
    assert_identical(estimator.model_.predict_raw(STRANGE, 30), before)
    assert estimator.score(X_TEST, y_TEST) > 0.85
    ensemble = ensemble_of(estimator.model_)
    later = ensemble.forest[30:].feature
    is_old_effect = (
        (later < n_features) & (later >= 4) & (ensemble.schema.feature_columns[later] == 0)
    )
    assert not is_old_effect.any()


def test_each_fold_of_an_average_keeps_its_own_encodings(monkeypatch):
    members, average = [], cross_validation.average
    monkeypatch.setattr(
        cross_validation, "average", lambda own: members.extend(own) or average(own)
    )
    fitted = BonsaiRegressorCV(BonsaiRegressor(**QUICK), cv=3).fit(X, y)
    expected = np.mean([member.predict(STRANGE) for member in members], axis=0)
    np.testing.assert_allclose(
        pickle.loads(pickle.dumps(fitted)).predict(STRANGE), expected, atol=1e-12
    )
