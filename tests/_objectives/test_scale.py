"""Defaults that follow the scale of the weights and the target, and steps that cannot diverge."""

import numpy as np
import pytest
from sklearn import metrics

from bonsai import BonsaiClassifier, BonsaiRegressor
from bonsai._objectives.regression import BY_NAME
from tests.support import FIXED, as_classes, assert_identical, make_table

(X, y), (X_TEST, y_TEST) = make_table(1000), make_table(1000, seed=1)


@pytest.mark.parametrize("lambda_l2", [0, 1e-5])
@pytest.mark.parametrize("learning_rate", [0.1, 0.7])
def test_many_rare_classes_without_a_penalty_do_not_diverge(
    lambda_l2, learning_rate, grower, device
):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1500, 4))
    logits = -2 * np.log(np.arange(1, 31)) + rows @ rng.normal(size=(4, 30)) / 2
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    params = FIXED | {"n_estimators": 15, "learning_rate": learning_rate, "max_leaves": 8}
    fitted = BonsaiClassifier(lambda_l2=lambda_l2, grower=grower, device=device, **params)
    losses = fitted.fit(rows, labels, X_val=rows, y_val=labels).history_["train"]
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    assert losses[-1] < 0.8 * -(shares * np.log(shares)).sum()
    assert max(np.abs(tree.leaf_values).max() for tree in fitted.model_.trees) == 2


@pytest.mark.parametrize("lambda_l2", ["auto", 1.0])
def test_large_weights_on_rare_positives_do_not_diverge(lambda_l2):
    rng = np.random.default_rng(0)
    rows, weights = rng.normal(size=(30_000, 8)), rng.uniform(500, 5000, 30_000)
    labels = np.argsort(np.argsort(-rows[:, 0] - rng.normal(size=30_000))) < 38
    fitted = BonsaiClassifier(n_estimators=20, lambda_l2=lambda_l2, **FIXED).fit(
        rows, labels, weights
    )
    constant = np.full(30_000, np.average(labels, weights=weights))
    found, prior = (
        metrics.log_loss(labels, own, sample_weight=weights)
        for own in (fitted.predict_proba(rows), constant)
    )
    assert found < 0.7 * prior


@pytest.mark.parametrize(
    "objective", [*BY_NAME, "binary", "multiclass", lambda y, raw: (raw - y, 1)]
)
def test_the_scale_of_fractional_weights_does_not_matter(objective):
    """Powers of two round nothing, so the predictions have the same bits."""
    estimator, target, method = BonsaiRegressor(objective=objective), y, "predict"
    if objective in ("binary", "multiclass"):
        estimator, method = BonsaiClassifier(), "predict_proba"
        target = as_classes(y, 2 if objective == "binary" else 3)
    small, large = (
        getattr(
            estimator.set_params(n_estimators=5).fit(X, target, scale * (0.5 + X[:, 5])), method
        )(X_TEST)
        for scale in (2.0**-30, 2.0**12)
    )
    assert_identical(small, large)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("weight", [0.01, 1 / 1000])
def test_equal_small_weights_learn_as_no_weights_do(weight):
    found, expected = (
        metrics.log_loss(y_TEST > 13, BonsaiClassifier().fit(X, y > 13, own).predict_proba(X_TEST))
        for own in (weight, None)
    )
    assert found == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
@pytest.mark.parametrize("objective", BY_NAME)
def test_the_unit_of_the_target_does_not_matter(objective, scale):
    estimator = BonsaiRegressor(objective=objective, n_estimators=40)
    expected = estimator.fit(X, y).score(X_TEST, y_TEST)
    assert estimator.fit(X, scale * y).score(X_TEST, scale * y_TEST) == pytest.approx(
        expected, abs=0.02
    )


def test_penalties_given_as_numbers_keep_their_meaning():
    params = FIXED | {"n_estimators": 1, "learning_rate": 1, "max_leaves": 2, "lambda_l2": 1.0}
    halves = np.arange(100)[:, None] >= 50
    fitted = BonsaiRegressor(**params).fit(halves, 2.0 * halves[:, 0] - 1, 0.5)
    np.testing.assert_allclose(fitted.predict(halves)[-1], 25 / 26)
    assert BonsaiRegressor(n_estimators=1).fit(X, y, 0.5).params_["lambda_l2"] == 0.5


def test_hubers_delta_follows_the_noise_of_each_target_and_not_its_outliers():
    spoilt = y + 500 * (np.arange(len(y)) % 20 == 0)
    fitted = BonsaiRegressor(objective="huber").fit(X, np.c_[spoilt, spoilt / 1024])
    first, second = fitted.params_["huber_delta"]
    assert 0.5 < first == 1024 * second < 3
    scores = metrics.r2_score(
        np.c_[y_TEST, y_TEST / 1024], fitted.predict(X_TEST), multioutput="raw_values"
    )
    assert scores.min() > BonsaiRegressor().fit(X, y).score(X_TEST, y_TEST) - 0.05


@pytest.mark.parametrize(
    "target", [0 * y, np.where(y > 20, 1e-6 * y, 0)], ids=["zero", "mostly zero"]
)
def test_hubers_delta_is_positive_when_most_errors_are_zero(target):
    delta = BonsaiRegressor(objective="huber", n_estimators=2).fit(X, target).params_["huber_delta"]
    assert 0 < delta <= (3 * target.max() or 1)


@pytest.mark.parametrize(
    ("function", "best"),
    [
        (lambda y, raw: (raw - y, 1), lambda y, w: np.average(y, weights=w)),
        (
            lambda y, raw: (np.exp(raw) - y, np.exp(raw)),
            lambda y, w: np.log(np.average(y, weights=w)),
        ),
        (lambda y, raw: (np.tanh(1e3 * (raw - y)), 1), None),
    ],
    ids=["squared", "poisson", "flat tails"],
)
@pytest.mark.parametrize("shift", [1000, 1e12])
def test_a_callable_starts_from_its_best_constant(function, best, shift):
    target, weights = np.c_[shift + y, 1e-3 * y], 0.5 + X[:, 5]
    starts = (
        BonsaiRegressor(objective=function, n_estimators=1)
        .fit(X, target, weights)
        .model_.base_scores
    )
    for start, own in zip(starts, target.T, strict=True):
        if best is None:
            assert np.average(own < start, weights=weights) == pytest.approx(0.5, abs=0.03)
        else:
            assert start == pytest.approx(best(own, weights), rel=1e-10)


def test_squared_error_as_a_callable_learns_a_target_far_from_zero():
    fitted = BonsaiRegressor(objective=lambda y, raw: (raw - y, 1)).fit(
        X[:400], 1000 + 10 * X[:400, 0]
    )
    assert fitted.score(X_TEST, 1000 + 10 * X_TEST[:, 0]) > 0.9


@pytest.mark.parametrize(
    ("params", "objective"),
    [
        ({}, "squared_error"),
        ({"quantile": 0.9}, "quantile"),
        ({"quantile": 0.5}, "quantile"),
        ({"tweedie_power": 1.5}, "tweedie"),
        ({"huber_delta": 2.0}, "huber"),
        ({"objective": "squared_error", "quantile": 0.9, "tweedie_power": 1.1}, "squared_error"),
    ],
)
def test_an_objectives_own_parameter_chooses_it_unless_one_is_named(params, objective):
    implied = BonsaiRegressor(n_estimators=3, **params).fit(X, y)
    named = BonsaiRegressor(n_estimators=3, **params | {"objective": objective}).fit(X, y)
    assert implied.params_["objective"] == objective
    assert_identical(implied.predict(X), named.predict(X))


def test_parameters_of_two_objectives_are_refused():
    with pytest.raises(ValueError, match=r"quantile and tweedie_power.*objective="):
        BonsaiRegressor(quantile=0.9, tweedie_power=1.2).fit(X, y)


def test_one_quantile_scores_as_a_list_of_one():
    one, listed = (BonsaiRegressor(quantile=q, n_estimators=20).fit(X, y) for q in (0.9, [0.9]))
    expected = metrics.d2_pinball_score(y_TEST, one.predict(X_TEST), alpha=0.9)
    assert one.score(X_TEST, y_TEST) == listed.score(X_TEST, y_TEST) == expected
