"""Adding rounds to a fitted model."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.base import clone

import bonsai
from bonsai import BonsaiClassifier, BonsaiRegressor, Dataset
from tests.support import FIXED, as_classes, assert_identical, file_bytes, make_table

(X, y), (X_NEW, y_NEW) = make_table(400, missing=0.05), make_table(300, seed=1)
COLUMNS = {"feature_fraction": 0.8, "feature_fraction_bynode": 0.8}


def resumed(estimator, n_estimators, **params):
    return estimator.set_params(warm_start=True, n_estimators=n_estimators, **params)


@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (BonsaiRegressor(subsample=0.6, **COLUMNS), y),
        (BonsaiRegressor(sampler="goss", objective="poisson"), y),
        (BonsaiRegressor(subsample=0.6, objective="quantile", quantile=[0.2, 0.8]), y),
        (BonsaiRegressor(objective="huber", monotone_constraints={3: 1}, max_bin=300), y),
        (BonsaiRegressor(max_leaves=None, max_depth=3), np.column_stack([y, -y])),
        (BonsaiClassifier(subsample=0.6, class_weight="balanced"), y > 15),
        (BonsaiClassifier(sampler="goss", **COLUMNS), as_classes(y, 3)),
        (BonsaiClassifier(class_weight={1: 0}, **COLUMNS), as_classes(y, 3)),
        (BonsaiClassifier(class_weight={0: 0}, **COLUMNS), as_classes(y, 4)),
    ],
)
@pytest.mark.parametrize("extras", [False, True], ids=["plain", "weights-offsets-validation"])
def test_ten_rounds_and_ten_more_equal_twenty_also_through_a_file(
    estimator, target, extras, grower, device, tmp_path
):
    arguments = {"X": X, "y": target}
    if extras:
        arguments |= {"sample_weight": y / 13, "offset": y / 50}
        arguments |= {"X_val": X[:50], "y_val": target[:50], "offset_val": y[:50] / 50}
    explicit = {name: FIXED[name] for name in FIXED if getattr(estimator, name) == "auto"}
    estimator = clone(estimator).set_params(
        grower=grower, device=device, n_estimators=20, **explicit
    )
    expected = file_bytes(estimator.fit(**arguments))
    estimator.set_params(n_estimators=10).fit(**arguments).save(tmp_path / "half")
    for half in (estimator, bonsai.load(tmp_path / "half")):
        assert file_bytes(resumed(half, 20, device=device).fit(**arguments)) == expected


def test_a_warm_start_grows_only_the_new_rounds_and_leaves_the_old_model_alone():
    estimator, seen = BonsaiRegressor(n_estimators=3, warm_start=True).fit(X, y), []
    old, before = estimator.model_, estimator.predict(X)
    resumed(estimator, 5).fit(X, y, callbacks=seen.append)
    assert [progress.round for progress in seen] == [4, 5]
    assert_identical(old.predict_raw(X), before)
    assert file_bytes(clone(estimator).fit(X, y)) == file_bytes(estimator.fit(X_NEW, y_NEW))


@pytest.mark.parametrize("params", [{}, {"dart_drop_rate": 0.3}, {"objective": "huber"}])
def test_other_data_keep_the_old_trees_and_cuts_and_their_loss_falls(params, grower, device):
    estimator = BonsaiRegressor(n_estimators=10, device=device).fit(X, y)
    old, features, target = estimator.model_, 1.2 * X_NEW, 30 - y_NEW
    resumed(estimator, 30, grower=grower, **params).fit(features, target)
    assert_identical(estimator.model_.predict_raw(X, n_rounds=10), old.predict_raw(X))
    assert_identical(estimator.model_._ensemble.mapper.edges, old._ensemble.mapper.edges)
    before = metrics.mean_squared_error(target, old.predict_raw(features))
    assert metrics.mean_squared_error(target, estimator.predict(features)) < 0.6 * before


def test_new_classes_are_refused_and_absent_ones_stay():
    labels, new_labels = (np.array(list("abc"))[as_classes(v, 3)] for v in (y, y_NEW))
    estimator = BonsaiClassifier(n_estimators=5).fit(X, labels)
    with pytest.raises(ValueError, match=r"new classes, \['z'\]"):
        resumed(estimator, 10).fit(X_NEW, np.where(new_labels == "a", "z", new_labels))
    rows, target = X_NEW[new_labels != "a"], new_labels[new_labels != "a"]
    before = metrics.log_loss(target, estimator.predict_proba(rows), labels=list("abc"))
    estimator.fit(rows, target)
    assert estimator.classes_.tolist() == list("abc")
    assert metrics.log_loss(target, estimator.predict_proba(rows), labels=list("abc")) < before


@pytest.mark.parametrize(("n_classes", "absent"), [(2, 0), (2, 1), (3, 0), (3, 2), (4, 1)])
def test_a_class_that_had_no_weight_is_new(n_classes, absent):
    labels = as_classes(y, n_classes)
    weights = labels != absent
    estimator = BonsaiClassifier(n_estimators=2).fit(X, labels, weights)
    with pytest.raises(ValueError, match=rf"new classes, \[{absent}\]: they had no weight"):
        resumed(estimator, 4).fit(X, labels)
    assert estimator.fit(X, labels, weights, X_val=X, y_val=labels).n_iter_ == 4


@pytest.mark.parametrize(
    ("params", "arguments", "message"),
    [
        ({"n_estimators": 2}, {}, "n_estimators is the new total.*3 rounds fitted; got 2"),
        ({"max_bin": 63}, {}, "max_bin=63 differs from max_bin=255"),
        ({"missing": -1}, {}, "missing=-1 differs from missing=nan"),
        ({"objective": "poisson"}, {}, "warm_start.*'squared_error' to 'poisson'"),
        ({"monotone_constraints": {0: 1}}, {}, "warm_start cannot tighten monotone_constraints"),
        ({"interaction_constraints": [[0]]}, {}, "warm_start cannot tighten interaction_constr"),
        ({}, {"y": np.column_stack([y, y])}, "warm_start cannot change the number of outputs"),
        ({}, {"X": X[:, :5]}, "5 features"),
        ({}, {"X": Dataset(X + 1)}, "reference="),
    ],
)
def test_what_the_old_trees_cannot_serve_is_refused(params, arguments, message):
    estimator = BonsaiRegressor(n_estimators=3).fit(X, y)
    old = estimator.model_
    with pytest.raises(ValueError, match=message):
        resumed(estimator, 6).set_params(**params).fit(**{"X": X, "y": y} | arguments)
    assert estimator.model_ is old


def test_constraints_may_be_restated_or_loosened_but_not_then_restored():
    frame = pd.DataFrame(X, columns=list("abcdef"))
    tight = {"monotone_constraints": {"d": 1, "e": 1}, "interaction_constraints": [["a"], ["b"]]}
    estimator = BonsaiRegressor(n_estimators=2, **tight).fit(frame, y)
    resumed(estimator, 3, monotone_constraints=[0, 0, 0, 1, 1, 0]).fit(frame, y)
    resumed(estimator, 4, monotone_constraints={3: 1}, interaction_constraints=[[0, 1]])
    assert estimator.fit(frame, y).n_iter_ == 4
    for name, value in tight.items():
        with pytest.raises(ValueError, match=f"cannot tighten {name}"):
            resumed(estimator, 5, **dict.fromkeys(tight) | {name: value}).fit(frame, y)


def test_a_drawn_seed_is_kept():
    estimator = BonsaiRegressor(n_estimators=3, subsample=0.5, random_state=None).fit(X, y)
    whole = BonsaiRegressor(n_estimators=6, subsample=0.5)
    whole.set_params(random_state=estimator.params_["random_state"]).fit(X, y)
    assert_identical(resumed(estimator, 6).fit(X, y).predict(X), whole.predict(X))


def test_a_dataset_with_the_models_cuts_resumes_like_raw_rows():
    raw, binned = (resumed(BonsaiRegressor(n_estimators=3).fit(X, y), 6) for _ in range(2))
    binned.fit(Dataset(X_NEW, reference=binned), y_NEW)
    assert file_bytes(binned) == file_bytes(raw.fit(X_NEW, y_NEW))


def test_history_entries_stay_aligned_with_rounds():
    estimator = BonsaiRegressor(n_estimators=2).fit(X, y)
    losses = resumed(estimator, 5).fit(X, y, X_val=X_NEW, y_val=y_NEW).history_["validation"]
    stages = [np.mean((stage - y_NEW) ** 2) for stage in estimator.staged_predict(X_NEW)]
    np.testing.assert_allclose(losses, [np.nan, np.nan, *stages[2:]])


@pytest.mark.parametrize("scoring", [None, "r2"])
def test_early_stopping_keeps_the_old_model_if_no_new_round_beats_it(scoring):
    estimator = BonsaiRegressor(n_estimators=20).fit(X, y)
    before = estimator.predict(X)
    resumed(estimator, 50, early_stopping_rounds=3, scoring=scoring)
    estimator.fit(X, -y, X_val=X_NEW, y_val=y_NEW)
    assert (estimator.n_iter_, len(estimator.history_["validation"])) == (20, 23)
    assert_identical(estimator.predict(X), before)


def test_rows_that_the_earlier_trees_learnt_are_not_held_out():
    fitted = resumed(
        BonsaiRegressor(n_estimators=5, **FIXED).fit(X, y), 99, early_stopping_rounds=9
    )
    with pytest.raises(ValueError, match=r"hold out rows.*Pass X_val"):
        fitted.fit(X, y)
    assert fitted.n_iter_ == 5
    assert fitted.fit(X, y, X_val=X_NEW, y_val=y_NEW).n_iter_ > 20
    stopped = BonsaiRegressor(n_estimators=5, early_stopping_rounds=9, **FIXED).fit(X, y)
    assert resumed(stopped, 99).fit(X, y).n_iter_ > 20


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"random_state": 1}, "has changed"), ({"validation_fraction": 0.2}, "has grown")],
)
def test_another_hold_out_is_refused(change, cause):
    stopped = BonsaiRegressor(n_estimators=5, early_stopping_rounds=9, **FIXED).fit(X, y)
    with pytest.raises(ValueError, match=cause):
        resumed(stopped, 99, **change).fit(X, y)


def test_nothing_is_held_out_after_a_fit_that_watched_other_rows(tmp_path):
    plain = BonsaiRegressor(n_estimators=5, early_stopping_rounds=9, **FIXED)
    watched = clone(plain).fit(X, y, X_val=X_NEW, y_val=y_NEW)
    watched.save(tmp_path / "m.bonsai")
    averaged = bonsai.BonsaiRegressorCV(plain, cv=2).fit(X, y).estimator_
    for fitted in (watched, bonsai.load(tmp_path / "m.bonsai"), averaged):
        with pytest.raises(ValueError, match="held none out"):
            resumed(fitted, 99).fit(X, y)
    afresh = watched.set_params(warm_start=False, n_estimators=5).fit(X, y)
    assert file_bytes(afresh) == file_bytes(plain.fit(X, y))
    assert resumed(afresh, 99).fit(X, y).n_iter_ > 20
