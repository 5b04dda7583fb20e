"""The parameters that default to "auto"."""

import numpy as np
import pytest

import bonsai
from bonsai import BonsaiClassifier, BonsaiRegressor
from bonsai._training import automatic
from bonsai._training.probe import Verdict
from tests.support import FIXED, as_classes, assert_identical, file_bytes, make_table, through

X, y = make_table(1000)


def chosen(estimator, names=automatic.PILOT):
    return {name: estimator.params_[name] for name in names}


@pytest.mark.parametrize("kind", [BonsaiRegressor, BonsaiClassifier])
def test_params_shows_numbers_that_give_the_same_model(kind, grower):
    target = y if kind is BonsaiRegressor else as_classes(y, 3)
    model = kind(grower=grower).fit(X, target)
    assert model.n_estimators == "auto"
    assert model.n_iter_ == model.params_["n_estimators"] in (250, 500, 1000)
    names = [*automatic.PILOT, *automatic.PENALTIES, "multi_strategy"]
    explicit = kind(**chosen(model, names)).fit(X, target)
    assert_identical(explicit.model_.predict_raw(X), model.model_.predict_raw(X))


def test_the_rules_are_those_of_the_manual(monkeypatch):
    monkeypatch.setattr(automatic, "probe", lambda *_: None)
    pilot = BonsaiRegressor(**automatic.PILOT).fit(X, y)
    u = np.mean((pilot.predict(X) - y) ** 2) / y.var()
    total = 5 * (1000 / 3000) ** 0.5 / u**0.8
    assert chosen(BonsaiRegressor().fit(X, y)) == {
        "n_estimators": 500,
        "learning_rate": pytest.approx(total / 500, rel=0.05),
        "max_leaves": int(16 * (1000 / 3000) ** 0.3 / u**0.15),
        "grower": "leafwise",
        "max_depth": None,
        "min_data_in_leaf": 4,
        "subsample": 0.9,
        "feature_fraction": 1.0,
        "feature_fraction_bynode": 0.4,
    }
    assert BonsaiRegressor(learning_rate=0.25).fit(X, y).n_iter_ == round(total / 0.25)
    rate = BonsaiRegressor(n_estimators=200).fit(X, y).params_["learning_rate"]
    assert rate == pytest.approx(total / 200, rel=0.05)
    assert BonsaiRegressor(n_estimators=30).fit(np.c_[X, X], y).params_["feature_fraction"] == 0.8


@pytest.mark.parametrize(("n_rows", "floor"), [(10, 1), (39, 1), (100, 5), (400, 20), (1000, 20)])
def test_the_row_floor_follows_the_rows(n_rows, floor):
    model = BonsaiRegressor(n_estimators=20, **FIXED).fit(X[:n_rows], y[:n_rows])
    assert model.params_["min_data_in_leaf"] == floor
    assert model.score(X[:n_rows], y[:n_rows]) > 0.7


def test_dart_gets_a_rate_that_makes_up_for_its_drops():
    noisy = y + 10 * np.random.default_rng(0).normal(size=len(y))
    fits = [BonsaiRegressor(n_estimators=200, dart_drop_rate=r).fit(X, noisy) for r in (0, 0.1)]
    plain, dart = (fit.params_["learning_rate"] for fit in fits)
    worth = sum(1 / max(1, 0.1 * t) for t in range(200))
    assert dart * worth == pytest.approx(plain * 200, rel=0.1)


def test_the_oblivious_pilot_ignores_the_row_floor_too():
    fits = [
        BonsaiRegressor(grower="oblivious", min_data_in_leaf=n, n_estimators=60) for n in (1, 400)
    ]
    assert chosen(fits[0].fit(X, y)) | {"min_data_in_leaf": 400} == chosen(fits[1].fit(X, y))


@pytest.mark.parametrize(
    ("total", "n_columns", "rounds"),
    [(7, 3, 250), (9, 3, 500), (25, 3, 1000), (25, 150, 500), (50, 150, 1000), (50, 450, 500)],
)
def test_the_rounds_follow_the_shrinkage_and_the_size(monkeypatch, total, n_columns, rounds):
    monkeypatch.setattr(automatic, "probe", lambda *_: Verdict({}, total, np.zeros(1)))
    stopped = BonsaiRegressor().fit(np.resize(y, (1000, n_columns)), y, callbacks=[lambda _: True])
    assert stopped.params_["n_estimators"] == rounds
    assert stopped.params_["learning_rate"] == pytest.approx(total / rounds)


def test_noise_is_boosted_less_than_signal():
    noise = np.random.default_rng(0).normal(size=len(y))
    rates = [BonsaiRegressor().fit(X, target).params_["learning_rate"] for target in (noise, y)]
    assert 5 * rates[0] < rates[1]


def test_tiny_data_and_few_rounds_are_not_sampled():
    assert BonsaiRegressor().fit(X[:39], y[:39]).params_["subsample"] == 1
    few = chosen(BonsaiRegressor(n_estimators=29).fit(X, y))
    assert few["subsample"] == few["feature_fraction"] == few["feature_fraction_bynode"] == 1


def test_early_stopping_raises_the_round_count():
    model = BonsaiRegressor(early_stopping_rounds=5).fit(X, y)
    assert model.n_iter_ < model.params_["n_estimators"] == 2000


def test_a_warm_start_keeps_the_values_also_through_a_file(tmp_path):
    model = BonsaiRegressor(n_estimators=100).fit(X, y)
    model.save(tmp_path / "model")
    expected = chosen(model) | {"n_estimators": 120}
    for each in (model, bonsai.load(tmp_path / "model")):
        each.set_params(warm_start=True, n_estimators=120).fit(X[:150], y[150:300])
        assert chosen(each) == expected


def test_explicit_settings_run_no_pilot(monkeypatch):
    monkeypatch.setattr(automatic, "Booster", lambda *_: pytest.fail("a pilot ran"))
    assert BonsaiRegressor(n_estimators=3, **FIXED).fit(X, y).n_iter_ == 3


@pytest.mark.parametrize("objective", ["squared_error", "quantile", "gamma"])
def test_the_defaults_give_the_same_bytes_however_they_are_run(device, objective):
    model = BonsaiRegressor(objective=objective, n_jobs=1)
    expected = file_bytes(through(model, instruction_set="baseline").fit(X, y))
    assert file_bytes(through(model).set_params(device=device, n_jobs=2).fit(X, y)) == expected


def test_whole_weights_count_as_repeated_rows():
    weights = 1 + np.arange(len(y)) % 4
    model = BonsaiRegressor(min_data_in_leaf=1, subsample=1.0)
    expected = model.fit(X.repeat(weights, axis=0), y.repeat(weights)).predict(X)
    assert_identical(model.fit(X, y, weights).predict(X), expected)
