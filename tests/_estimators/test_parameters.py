"""Bad parameters and impossible combinations are refused by name, before any tree grows."""

import re
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

from bonsai import BonsaiClassifier, BonsaiRegressor
from bonsai._training.booster import Booster
from tests.support import as_classes, assert_identical, file_bytes, make_table

X, y = make_table(300)
LABELS = as_classes(y, 3)
FRAME = pd.DataFrame(X, columns=list("abcdef"))

# For each parameter: words of what is allowed, and values that are not.
BAD_VALUES = {
    "objective": ("'(squared_error|log_loss)'", ["mse", None, 2]),
    "quantile": (r"\(0, 1\)", [0, 1, np.nan, [], [0.5, 1.5], [[0.5]], "0.5", None]),
    "huber_delta": (r"\(0, inf\)", [0, -1.0, np.inf]),
    "offset_column": ("None", [1.5, [0], True]),
    "tweedie_power": (r"\[1, 2\]", [0.9, 2.1]),
    "n_estimators": ("integer of at least 1", [0, -1, 10.0, "10", True, None, [3]]),
    "learning_rate": (r"\(0, inf\)", [0, -0.1, np.nan, np.inf, "0.1", True, 1j, 10**400]),
    "grower": ("'depthwise', 'leafwise', 'oblivious'", ["lossguide", None, ["leafwise"]]),
    "max_depth": ("at least 1.*'auto'.*None", [0, -1, 2.5, "deep", np.array([1, 2])]),
    "max_leaves": ("at least 2.*None", [1, 0, 31.0]),
    "min_data_in_leaf": ("integer of at least 1", [0, 0.1, None]),
    "min_child_hess": (r"\[0, inf\)", [-1e-9, np.nan]),
    "lambda_l2": (r"\[0, inf\)", [-1, np.inf, None]),
    "lambda_l1": (r"\[0, inf\)", [-1, np.nan]),
    "min_gain_to_split": (r"\[0, inf\)", [-1]),
    "feature_fraction": (r"\(0, 1\]", [0, 1.01, "sqrt"]),
    "feature_fraction_bynode": (r"\(0, 1\]", [0, 2]),
    "sampler": ("'bernoulli', 'goss'", ["uniform", None]),
    "subsample": (r"\(0, 1\]", [0, 1.5, np.nan]),
    "goss_top_rate": (r"\(0, 1\)", [0, 1]),
    "goss_other_rate": (r"\(0, 1\)", [0, 1]),
    "dart_drop_rate": (r"\[0, 1\]", [-0.1, 1.1]),
    "monotone_constraints": ("sequence.*dict.*None", [1, "(1,0)", {1, 0}]),
    "interaction_constraints": ("list of groups", [[0, 1], "pairwise", ["ab"], {0: 1}]),
    "max_bin": ("from 2 to 65536", [1, 65_537, 255.0, None]),
    "missing": ("number or NaN", [None, "?", [0], True]),
    "categorical_features": ("'from_dtype'.*names or indices.*None", ["auto", 0, True, {0: 1}]),
    "encode_categories": ("True or False", ["auto", 1, None]),
    "encode_dates": ("True or False", ["auto", 1, None]),
    "early_stopping_rounds": ("at least 1.*None", [0, True, 2.0]),
    "validation_fraction": (r"\(0, 1\)", [0, 1, 100]),
    "scoring": ("callable.*get_scorer_names", ["rmse", ["rmse"], 1]),
    "class_weight": ("'balanced'.*dict", ["auto", [1, 2, 3], {0: -1}, {0: np.nan}, {0: "1"}]),
    "warm_start": ("True or False", ["yes", 1, None]),
    "device": ("'cpu', 'cuda' or 'cuda:N'", ["gpu", "cuda:", "cuda:-1", "CPU", "cpu\n", 0, None]),
    "n_jobs": ("other than 0.*None", [0, 1.5, "all"]),
    "random_state": ("from 0 to 4294967295.*RandomState.*None", [-1, 2**32, 0.5, "seed"]),
    "verbose": ("at least 0", [-1, "yes", None]),
}


@pytest.fixture
def _no_training(monkeypatch):
    monkeypatch.setattr(Booster, "__init__", lambda *_: pytest.fail("training started"))


@pytest.mark.usefixtures("_no_training")
@pytest.mark.parametrize(
    ("kind", "name"),
    [(kind, name) for kind in (BonsaiRegressor, BonsaiClassifier) for name in kind().get_params()],
)
def test_a_bad_value_names_the_parameter_the_value_and_what_is_allowed(kind, name):
    allowed, values = BAD_VALUES[name]
    for value in values:
        estimator = kind(**{name: value})
        assert getattr(estimator, name) is value
        with pytest.raises(ValueError, match=f"'{name}'.*{allowed}.*got {re.escape(repr(value))}"):
            estimator.fit(X, LABELS)


@pytest.mark.parametrize("kind", [BonsaiRegressor, BonsaiClassifier])
def test_a_misspelt_parameter_is_an_error_that_names_it(kind):
    with pytest.raises(TypeError, match="subsampel"):
        kind(subsampel=0.3)
    with pytest.raises(ValueError, match="subsampel"):
        kind().set_params(subsampel=0.3)


def test_subsample_takes_effect_on_its_own():
    model = BonsaiRegressor(subsample=0.3).fit(X, y).model_
    roots = np.mean([tree._arrays.cover.sum() for tree in model.trees])
    assert roots == pytest.approx(0.3 * len(y), rel=0.05)


def squared(y, raw):
    return raw - y, np.ones_like(y)


@pytest.mark.usefixtures("_no_training")
@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"grower": "oblivious", "max_depth": None}, "max_depth.*1 to 16.*oblivious.*None"),
        ({"grower": "oblivious", "max_depth": 17}, "max_depth.*1 to 16.*oblivious.*17"),
        (
            {"grower": "oblivious", "interaction_constraints": [[0, 1]]},
            "oblivious.*interaction_constraints",
        ),
        (
            {"dart_drop_rate": 0.1, "early_stopping_rounds": 5},
            "dart_drop_rate.*early_stopping_rounds",
        ),
        (
            {"sampler": "goss", "goss_top_rate": 0.6, "goss_other_rate": 0.5},
            "goss_top_rate and goss_other_rate.*0.6 and 0.5",
        ),
        ({"objective": squared, "early_stopping_rounds": 5}, "callable objective.*scoring"),
        ({"scoring": "accuracy", "early_stopping_rounds": 5}, "scoring='accuracy'"),
        ({"scoring": "neg_log_loss", "early_stopping_rounds": 5}, "scoring='neg_log_loss'"),
        (
            {
                "objective": "quantile",
                "quantile": [0.1, 0.9],
                "scoring": "r2",
                "early_stopping_rounds": 5,
            },
            "scoring='r2'",
        ),
        ({"monotone_constraints": [1, 0]}, "monotone_constraints.*6 features; got 2"),
        ({"monotone_constraints": [2] * 6}, "monotone_constraints.*-1, 0 or 1; got 2"),
        ({"monotone_constraints": {"a": "up"}}, "monotone_constraints.*-1, 0 or 1; got 'up'"),
        ({"monotone_constraints": {"z": 1}}, "monotone_constraints.*name; got 'z'"),
        ({"monotone_constraints": {6: 1}}, "monotone_constraints.*0 to 5.*got 6"),
        ({"monotone_constraints": {"a": 1, 0: -1}}, "monotone_constraints.*two directions"),
        ({"interaction_constraints": [[0, -1]]}, "interaction_constraints.*0 to 5.*got -1"),
        ({"interaction_constraints": [["a", "z"]]}, "interaction_constraints.*got 'z'"),
    ],
)
def test_an_impossible_combination_is_refused_by_name_before_training(params, message):
    with pytest.raises(ValueError, match=message):
        BonsaiRegressor(**params).fit(FRAME, y)


@pytest.mark.usefixtures("_no_training")
@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"monotone_constraints": {0: 1}}, "monotone_constraints.*3 classes"),
        ({"scoring": "roc_auc", "early_stopping_rounds": 5}, "scoring='roc_auc'"),
        ({"class_weight": {"0": 2}}, r"class_weight.*\['0'\]"),
        ({"class_weight": {0: 0, 1: 0, 2: 0}}, "class_weight.*zero"),
    ],
)
def test_what_does_not_suit_the_classes_is_refused_by_name_before_training(params, message):
    with pytest.raises(ValueError, match=message):
        BonsaiClassifier(**params).fit(X, LABELS)


def test_a_constraint_by_name_needs_exactly_one_column_of_that_name():
    estimator = BonsaiRegressor(monotone_constraints={"a": 1})
    with pytest.raises(ValueError, match="X has no column names; got 'a'"):
        estimator.fit(X, y)
    with pytest.raises(ValueError, match=r"unique.*repeat:\n- a"):
        estimator.fit(FRAME.rename(columns={"b": "a"}), y)


@pytest.mark.parametrize(
    ("name", "forms"),
    [
        (
            "monotone_constraints",
            [[0, 0, -1, 1, 0, 0], np.array([0.0, 0, -1, 1, 0, 0]), {"c": -1, 3: 1}],
        ),
        (
            "interaction_constraints",
            [[[0, 2]], [{"c", "a"}], np.array([[2, 0]]), ((0, "c"), [1, *range(3, 6)])],
        ),
        ("interaction_constraints", [[["a", "c"]], [FRAME.columns[[0, 2]]], [pd.Series([2, 0])]]),
        ("learning_rate", [0.5, np.float32(0.5), np.longdouble(0.5), Fraction(1, 2)]),
        ("max_leaves", [4, np.uint8(4)]),
    ],
)
def test_every_form_of_a_value_gives_the_same_model(name, forms):
    def predictions(**params):
        estimator = BonsaiRegressor(n_estimators=5, dart_drop_rate=0.3, **params)
        return estimator.fit(FRAME, y).predict(FRAME)

    first, *others = (predictions(**{name: form}) for form in forms)
    assert not np.array_equal(first, predictions())
    for other in others:
        assert_identical(other, first)


def test_a_group_taken_from_a_frames_columns_is_saved_as_their_names():
    listed, taken = (
        BonsaiRegressor(n_estimators=2, interaction_constraints=[group]).fit(FRAME, y)
        for group in (["a", "b"], FRAME.columns[:2])
    )
    assert file_bytes(taken) == file_bytes(listed)


@pytest.mark.parametrize(
    ("chosen", "ignored"),
    [
        ({"grower": "depthwise"}, {"max_leaves": 2}),
        ({"grower": "oblivious"}, {"max_leaves": 2, "min_data_in_leaf": 200}),
        ({"sampler": "goss"}, {"subsample": 0.3}),
        ({"sampler": "bernoulli"}, {"goss_top_rate": 0.9, "goss_other_rate": 0.9}),
        (
            {"objective": "gamma"},
            {"quantile": [0.1, 0.9], "huber_delta": 0.1, "tweedie_power": 1.1},
        ),
        ({}, {"validation_fraction": 0.9, "scoring": "r2"}),
    ],
)
def test_a_knob_of_another_grower_objective_or_sampler_is_ignored(chosen, ignored):
    plain = BonsaiRegressor(n_estimators=5, **chosen).fit(X, y)
    turned = BonsaiRegressor(n_estimators=5, **chosen, **ignored).fit(X, y)
    assert_identical(turned.predict(X), plain.predict(X))


@pytest.mark.parametrize(
    "params",
    [
        {"min_data_in_leaf": 10**30, "grower": "depthwise"},
        {"min_child_hess": 1e300},
        {"lambda_l1": 1e300},
        {"lambda_l2": 1e300},
        {"min_gain_to_split": 1e300},
        {"subsample": 1e-12},
        {"subsample": 1e-12, "objective": "absolute_error"},
        {"max_bin": 2},
    ],
)
def test_extreme_values_that_forbid_learning_give_the_constant_model(params, grower):
    fitted = BonsaiRegressor(n_estimators=3, grower=grower).set_params(**params).fit(X, y)
    (constant,) = set(fitted.predict(X))
    assert constant == pytest.approx(fitted.model_.base_scores[0], rel=1e-8)


def test_huge_limits_are_no_limits():
    huge = BonsaiRegressor(n_estimators=3, max_depth=10**30, max_leaves=10**30, n_jobs=-(10**30))
    unlimited = BonsaiRegressor(n_estimators=3, max_depth=None, max_leaves=None)
    assert_identical(huge.fit(X, y).predict(X), unlimited.fit(X, y).predict(X))


def test_the_automatic_depth_is_six_but_unlimited_when_leafwise(grower):
    estimator = BonsaiRegressor(grower=grower, n_estimators=3, min_data_in_leaf=1, lambda_l2=0)
    estimator.set_params(max_leaves=200).fit(X, y)
    depth = max(tree.depth for tree in estimator.model_.trees)
    assert estimator.max_depth == "auto"
    assert estimator.params_["max_depth"] == (None if grower == "leafwise" else 6)
    assert depth > 6 if grower == "leafwise" else depth == 6


@pytest.mark.parametrize("random_state", [None, np.random.RandomState(0)])
def test_a_drawn_seed_is_shown_and_repeats_the_fit(random_state):
    estimator = BonsaiRegressor(n_estimators=3, subsample=0.5, random_state=random_state)
    first, second = estimator.fit(X, y).predict(X), estimator.fit(X, y).predict(X)
    assert not np.array_equal(first, second)
    estimator.set_params(random_state=estimator.params_["random_state"])
    assert_identical(estimator.fit(X, y).predict(X), second)


def test_changing_parameters_after_a_fit_leaves_its_predictions_alone():
    levels = [0.1, 0.9]
    estimator = BonsaiRegressor(objective="quantile", quantile=levels, n_estimators=3).fit(X, y)
    before = estimator.predict(X)
    levels.reverse()
    estimator.set_params(objective="poisson", missing=X[0, 3], learning_rate=5)
    assert_identical(estimator.predict(X), before)


def test_how_a_fit_is_run_is_not_in_its_file():
    plain = BonsaiRegressor(n_estimators=3).fit(X, y)
    other = BonsaiRegressor(n_estimators=3, n_jobs=2, verbose=1, warm_start=True).fit(X, y)
    assert file_bytes(other) == file_bytes(plain)
