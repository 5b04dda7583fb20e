"""When the outputs share a tree by default, and what that gains."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss

import bonsai
from bonsai import BonsaiClassifier, BonsaiRegressor
from bonsai.compat import HistGradientBoostingClassifier
from tests.support import as_classes, make_table

APART, SHARED = "one_output_per_tree", "multi_output_tree"
X, Y = make_table(1200, 12)
NOISE = np.random.default_rng(0).standard_normal((len(X), 6))
ALIKE = Y[:, None] * [1, -2, 3e6, 1, 1e-6, 1] + NOISE * [3, 6, 9e6, 3, 3e-6, 3]
UNRELATED = np.sin(9 * X[:, :6]) * X[:, 6:] + 0.05 * NOISE


def strategy_of(estimator, y, X=X):
    """Stop after a round, which is enough to see the choice in the trees."""
    leaves = estimator.fit(X, y, callbacks=lambda _: True).apply(X)[
        :, -estimator.model_.n_outputs :
    ]
    chosen = estimator.params_["multi_strategy"]
    assert (leaves.shape[1] > 1 and (leaves == leaves[:, :1]).all()) == (chosen == SHARED)
    return chosen


@pytest.mark.parametrize(
    ("n_classes", "params", "expected"),
    [
        (2, {}, APART),
        (3, {}, SHARED),
        (5, {"learning_rate": 0.05}, SHARED),
        (5, {"n_estimators": 300, "grower": "oblivious"}, SHARED),
        (5, {"n_estimators": 900, "learning_rate": 0.1, "early_stopping_rounds": 9}, SHARED),
        (5, {"n_estimators": 100}, APART),
        (5, {"n_estimators": 300, "learning_rate": 0.1}, APART),
        (5, {"max_depth": 3}, APART),
        (5, {"max_leaves": 8}, APART),
        (5, {"dart_drop_rate": 0.1}, APART),
    ],
    ids=str,
)
def test_classes_share_trees_that_have_room_to_learn(n_classes, params, expected):
    assert strategy_of(BonsaiClassifier(**params), as_classes(Y, n_classes)) == expected


def test_under_given_rounds_and_rate_classes_share_only_if_that_keeps_up():
    model = BonsaiClassifier(n_estimators=100, learning_rate=0.1, max_leaves=31)
    assert strategy_of(model, as_classes(Y + 3 * NOISE[:, 0], 20)) == SHARED
    assert strategy_of(model, X[:, :10].argmax(axis=1)) == APART


def test_targets_share_trees_only_if_they_are_alike(device):
    model = BonsaiRegressor(device=device)
    assert strategy_of(model, ALIKE) == SHARED
    assert strategy_of(model, UNRELATED) == APART
    assert strategy_of(model, np.c_[ALIKE * 1e9, UNRELATED]) == APART


@pytest.mark.parametrize(
    "params",
    [
        {"monotone_constraints": {0: 1}},
        {"objective": "absolute_error"},
        {"objective": lambda y, raw: (raw - y, 1.0)},
    ],
    ids=["monotone", "refitted", "callable"],
)
def test_constrained_refitted_and_callable_fits_keep_their_own_trees(params):
    assert strategy_of(BonsaiRegressor(**params), ALIKE) == APART


def test_the_default_penalty_of_shared_classes_is_one_rows_hessian():
    model = BonsaiClassifier()
    strategy_of(model, as_classes(Y, 10))
    assert model.params_["lambda_l2"] == pytest.approx(0.1 * 0.9)
    strategy_of(model.set_params(lambda_l2=2), as_classes(Y, 10))
    assert model.params_["lambda_l2"] == 2


def test_a_warm_start_keeps_the_choice():
    model = BonsaiClassifier(warm_start=True)
    assert strategy_of(model, as_classes(Y, 4)) == SHARED
    assert strategy_of(model.set_params(n_estimators=2), as_classes(Y, 4)) == SHARED


def test_models_of_format_1_have_a_tree_for_each_output():
    folder = Path(__file__).parents[1] / "data"
    for model in (
        bonsai.load(folder / "v1-classifier.bonsai"),
        pickle.loads((folder / "v1-classifier.pickle").read_bytes()),
    ):
        assert (model.multi_strategy, model.params_["multi_strategy"]) == ("auto", APART)


def test_the_drop_in_class_has_a_tree_for_each_output():
    model = HistGradientBoostingClassifier(max_iter=50).fit(X, as_classes(Y + 3 * NOISE[:, 0], 20))
    assert model.estimator_.params_["multi_strategy"] == APART


def test_shared_trees_are_the_more_accurate_on_digits():
    images, digits = load_digits(return_X_y=True)
    losses = [
        log_loss(digits[1::2], model.fit(images[::2], digits[::2]).predict_proba(images[1::2]))
        for model in (BonsaiClassifier(), BonsaiClassifier(multi_strategy=APART))
    ]
    assert losses[0] < 0.9 * losses[1]


@pytest.mark.parametrize(("n_classes", "expected"), [(3, APART), (10, SHARED)])
def test_many_rows_give_a_few_classes_their_own_trees(n_classes, expected):
    rows, target = make_table(50_001, 3)
    estimator = BonsaiClassifier(learning_rate=0.1, early_stopping_rounds=5)
    estimator.fit(
        rows,
        as_classes(target, n_classes),
        X_val=rows[:50],
        y_val=as_classes(target, n_classes)[:50],
        callbacks=lambda _: True,
    )
    assert estimator.params_["multi_strategy"] == expected


@pytest.mark.parametrize(("n_classes", "fraction"), [(5, 0.4), (10, 0.15)])
def test_many_classes_draw_fewer_features_for_a_node(n_classes, fraction):
    rows, target = make_table(300, 64)
    estimator = BonsaiClassifier(n_estimators=40, multi_strategy=SHARED)
    estimator.fit(rows, as_classes(target, n_classes))
    assert estimator.params_["feature_fraction_bynode"] == fraction
