"""A classifier's callable objective."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

import bonsai
from bonsai import BonsaiClassifier, BonsaiClassifierCV
from tests.support import FIXED, as_classes, assert_identical, file_bytes, make_table
from tests.support.labels import focal, logistic, make_labels, softmax

X, Y = make_labels()
X_NEW, Y_NEW = make_labels(2000, seed=5)
GRADES = np.array(["low", "mid", "top"])[as_classes(make_table()[1], 3)]
KINDS = pytest.mark.parametrize(
    ("function", "target", "class_weight"),
    [(logistic, Y[:, 1], {1: 3}), (softmax, GRADES, {"mid": 3}), (logistic, Y, {3: 3})],
    ids=["binary", "multiclass", "multi-label"],
)


def short(objective, **params):
    params = FIXED | {"n_estimators": 6, "learning_rate": 0.4, "max_leaves": 6} | params
    return BonsaiClassifier(objective=objective, **params)


@KINDS
@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_the_log_loss_as_a_function_gives_its_model(
    function, target, class_weight, strategy, grower, device
):
    params = {"class_weight": class_weight, "multi_strategy": strategy, "grower": grower}
    own, named = (
        short(objective, device=device, max_depth=3, **params).fit(X, target, 1 + X[:, 4])
        for objective in (function, "log_loss")
    )
    np.testing.assert_allclose(own.predict_proba(X), named.predict_proba(X), rtol=1e-3)
    assert_identical(own.predict(X), named.predict(X))


@KINDS
def test_it_gets_the_same_automatic_values_and_stops_on_the_log_loss(
    function, target, class_weight
):
    own, named = (
        BonsaiClassifier(objective=objective, early_stopping_rounds=5).fit(X, target)
        for objective in (function, "log_loss")
    )
    assert own.params_ | {"objective": "log_loss"} == named.params_
    np.testing.assert_allclose(
        own.history_["validation"][:9], named.history_["validation"][:9], 1e-3
    )


def test_a_factor_on_the_loss_changes_nothing():
    def small(y, raw):
        return tuple(part / 1024 for part in logistic(y, raw))

    own, plain = (short(objective).fit(X, Y[:, 1]) for objective in (small, logistic))
    assert_identical(own.predict_proba(X), plain.predict_proba(X))


@pytest.mark.parametrize("columns", [3, slice(None)], ids=["binary", "multi-label"])
def test_focal_loss_ranks_as_well_and_starts_at_its_own_minimum(columns):
    assert focal(np.ones(1), np.array([-8.0]))[1] < 0
    target, truth = Y[:, columns], Y_NEW[:, columns]
    own, plain = (BonsaiClassifier(objective=o).fit(X, target) for o in (focal, "log_loss"))
    areas = [roc_auc_score(truth, model.decision_function(X_NEW)) for model in (own, plain)]
    assert areas[0] > areas[1] - 0.01
    start = np.broadcast_to(own.model_.base_scores, (len(X), own.model_.n_outputs))
    assert np.abs(focal(target, start.reshape(target.shape))[0].mean(axis=0)).max() < 1e-3
    assert (own.model_.base_scores - plain.model_.base_scores).max() > 1


@KINDS
def test_it_is_saved_pickled_explained_and_continued(function, target, class_weight, tmp_path):
    model = short(function, n_estimators=3).fit(X, target)
    model.save(tmp_path / "model")
    loaded = bonsai.load(tmp_path / "model").set_params(warm_start=True, n_estimators=6)
    for other in (loaded, pickle.loads(pickle.dumps(model))):
        assert_identical(other.predict_proba(X), model.predict_proba(X))
    totals = loaded.predict_contributions(X).sum(axis=-1)
    np.testing.assert_allclose(totals, model.decision_function(X), atol=1e-12)
    with pytest.raises(ValueError, match="Give it again"):
        loaded.fit(X, target)
    loaded.set_params(objective=function).fit(X, target)
    assert file_bytes(loaded) == file_bytes(short(function).fit(X, target))


@KINDS
def test_the_cv_classifier_and_scorers_take_it(function, target, class_weight):
    inner = short(function, n_estimators=30, scoring=["f1_macro", None])
    own = BonsaiClassifierCV(inner, cv=2).fit(X, target)
    named = BonsaiClassifierCV(clone(inner).set_params(objective="log_loss"), cv=2).fit(X, target)
    assert (own.predict(X) == named.predict(X)).mean() > 0.97


def test_a_class_without_weight_and_a_constant_label_are_harmless():
    model = short(softmax).fit(X, GRADES, GRADES != "mid")
    assert model.predict_proba(X)[:, 1].max() < 1e-30
    assert model.score(X, GRADES, GRADES != "mid") > 0.9
    shares = short(focal).fit(X, np.c_[Y, np.zeros(len(Y))]).predict_proba(X)
    assert 0 < shares[:, 4].max() < 0.002


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda y, raw: raw, "must return"),
        (lambda y, raw: (raw[:, 0], raw[:, 0]), r"of shape \(600, 4\)"),
        (lambda y, raw: (raw * np.nan, 1), "not finite"),
        (lambda y, raw: tuple(-part for part in logistic(y, raw)), "no positive hessian"),
    ],
    ids=["one array", "shape", "nan", "negated"],
)
def test_faulty_derivatives_are_refused(function, message):
    with pytest.raises(ValueError, match=message):
        short(function).fit(X, Y)
