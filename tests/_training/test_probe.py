"""Automatic values that are checked on hidden rows: the awkward tables, and how rows are hidden."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn import datasets, metrics

from benchmarks import awkward
from benchmarks.awkward_tables import CASES
from benchmarks.libraries import LIBRARIES, OURS
from bonsai import BonsaiClassifier, BonsaiRegressor, Dataset
from bonsai._training import automatic, probe
from tests.support import assert_identical, file_bytes, make_table, through

X, y = make_table(600)


def results(table, seed=0):
    """Return the defaults' result on a table of the benchmark, and a constant's."""
    case = CASES[table]
    case = replace(case, n_test_rows=min(case.n_test_rows, 50_000))
    split = case.split(seed)
    found = awkward.predict(LIBRARIES[OURS], OURS, case, split, 1)
    return awkward.score(case, split, found), awkward.constant(case, split)


@pytest.mark.parametrize(
    ("table", "share"),
    [
        ("iris", 0.2),
        ("tiny_line", 0.55),
        ("product", 0.11),
        ("hidden_product", 0.13),
        ("checkerboard", 0.07),
        ("tiny_xor", 0.04),
        ("xor", 0.01),
        ("parity", 0.35),
        ("repeated_rows", 0.94),
        ("rare", 0.95),
        ("quantile_0.01", 0.2),
        ("quantile_0.99", 0.2),
        ("outliers", 0.16),
        ("huber_outliers", 0.17),
    ],
)
def test_an_awkward_signal_is_learnt(table, share):
    own, constant = results(table)
    assert own.loss < share * constant.loss


@pytest.mark.parametrize("table", ["tiny_noise", "noise", "rare_in_noise"])
def test_noise_is_not_learnt(table):
    own, constant = results(table)
    assert own.loss < 1.01 * constant.loss


@pytest.mark.parametrize("table", ["claims", "costs", "events"])
def test_a_skewed_target_keeps_its_total_and_beats_a_constant(table):
    own, constant = results(table)
    assert own.loss < constant.loss
    assert own.total == pytest.approx(constant.total, abs=0.04)


@pytest.mark.parametrize("table", ["band", "small_band", "tight_band"])
def test_a_band_covers_what_it_says(table):
    assert results(table)[0].coverage == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("repeats", [1, 2, 5, 25])
@pytest.mark.parametrize("kind", [BonsaiRegressor, BonsaiClassifier])
def test_a_balanced_xor_of_any_size_is_learnt(kind, repeats):
    flags, target = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])
    model = kind().fit(np.tile(flags, (repeats, 1)), np.tile(target, repeats))
    assert ((model.predict(flags) > 0.5) == target).all()


def test_a_table_beyond_the_sample_is_probed_on_some_of_its_rows(monkeypatch):
    sizes, booster = set(), probe.Booster
    monkeypatch.setattr(probe, "Booster", lambda *own: sizes.add(len(own[1])) or booster(*own))
    split = replace(CASES["product"], n_rows=20_000, n_test_rows=2000).split(0)
    model = BonsaiRegressor(n_estimators=60).fit(split.X_train, split.y_train)
    assert model.score(split.X_test, split.y_test) > 0.95
    assert list(sizes) == [pytest.approx(6000, rel=0.05)]


@pytest.mark.parametrize("objective", ["squared_error", "absolute_error"])
def test_no_tree_learns_from_a_hidden_row(monkeypatch, device, objective):
    found, booster = [], probe.Booster

    def twice(start, rows, matrix, loss, settings, hidden):
        for targets in (rows.targets, rows.targets[:, ::-1]):
            own = replace(rows, targets=np.where(hidden, targets, rows.targets))
            fit = booster(start, own, matrix, loss, settings, hidden)
            found.append(np.append(fit.add_round()[0].value, hidden.mean()))
        return booster(start, rows, matrix, loss, settings, hidden)

    monkeypatch.setattr(probe, "Booster", twice)
    BonsaiRegressor(objective=objective, n_estimators=50, device=device).fit(X, y)
    assert len(found) == 2 * 3 * 5
    for own, other in zip(found[::2], found[1::2], strict=True):
        np.testing.assert_allclose(own, other, atol=1e-3)  # the scale of the integers may differ
        assert own[-1] == 0.2


@pytest.mark.parametrize(
    "given",
    [
        {"grower": "leafwise"},
        {"max_leaves": 20},
        {"max_depth": 7},
        {"min_data_in_leaf": 9},
        {"monotone_constraints": [0, 0, 0]},
        {"interaction_constraints": [[0, 1, 2]]},
    ],
    ids=lambda given: next(iter(given)),
)
def test_whatever_shapes_the_trees_keeps_them_leafwise(given):
    split = replace(CASES["product"], n_rows=1000).split(0)
    model = BonsaiRegressor(n_estimators=100)
    assert model.fit(split.X_train, split.y_train).params_["grower"] == "oblivious"
    params = model.set_params(**given).fit(split.X_train, split.y_train).params_
    assert params | given | {"grower": "leafwise"} == params
    assert model.score(split.X_test, split.y_test) > 0.8


@pytest.mark.parametrize(
    ("allowance", "is_noise", "grower"),
    [(0.0, False, "leafwise"), (automatic._ALLOWANCE, False, "oblivious"), (9.0, True, "leafwise")],
)
def test_many_clean_classes_lean_to_oblivious_trees(monkeypatch, allowance, is_noise, grower):
    monkeypatch.setattr(automatic, "_ALLOWANCE", allowance)
    digits, labels = (own[:1200] for own in datasets.load_digits(return_X_y=True))
    labels = np.random.default_rng(0).permutation(labels) if is_noise else labels
    params = BonsaiClassifier().fit(digits, labels, callbacks=[lambda _: True]).params_
    assert params["grower"] == grower
    assert params["n_estimators"] == (250 if is_noise else 1000)


def test_a_warm_start_keeps_the_grower_that_was_chosen():
    split = replace(CASES["product"], n_rows=1000).split(0)
    model = BonsaiRegressor(n_estimators=100, warm_start=True).fit(split.X_train, split.y_train)
    model.set_params(n_estimators=110).fit(X[:, :3], y)
    assert {type(tree).__name__ for tree in model.model_.trees} == {"ObliviousTree"}


def test_the_shift_moves_only_the_base_scores_and_the_history_follows_it(device):
    X_val, y_val = make_table(200, seed=1)
    model = BonsaiRegressor(quantile=0.9, n_estimators=100, device=device)
    model.fit(X, y, X_val=X_val, y_val=y_val)
    explicit = BonsaiRegressor(**model.params_).fit(X, y)
    shift = model.model_.base_scores - explicit.model_.base_scores
    assert shift > 0.05
    np.testing.assert_allclose(model.predict(X), explicit.predict(X) + shift)
    for part, rows, target in (("train", X, y), ("validation", X_val, y_val)):
        loss = metrics.mean_pinball_loss(target, model.predict(rows), alpha=0.9)
        assert model.history_[part][-1] == pytest.approx(loss)


@pytest.mark.parametrize("n_rows", [30, 7000])
@pytest.mark.parametrize("params", [{}, {"quantile": [0.1, 0.9]}, {"objective": "tweedie"}])
def test_a_probed_fit_has_the_same_bytes_however_it_is_run(device, params, n_rows):
    rows, target = make_table(n_rows, missing=0.05)
    model, weights = BonsaiRegressor(n_estimators=50, **params), 0.5 + np.arange(n_rows) % 3
    through(model, instruction_set="baseline").set_params(n_jobs=1).fit(rows, target, weights)
    expected, predicted = file_bytes(model), model.predict(rows)
    through(model).set_params(device=device, n_jobs=3).fit(rows, target, weights)
    assert file_bytes(model) == expected
    binned = Dataset(rows, sample_weight=weights, device=device)
    assert_identical(model.fit(binned, target, weights).predict(rows), predicted)
