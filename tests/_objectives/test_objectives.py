"""Every objective, through the estimators."""

import numpy as np
import pytest
from sklearn import metrics

from bonsai import BonsaiClassifier, BonsaiRegressor
from bonsai._objectives.regression import BY_NAME
from tests.support import FIXED, as_classes, assert_identical, file_bytes, make_table

(X, y), (X_NEW, y_NEW) = make_table(1000), make_table(500, seed=1)
WEIGHTS, NEW_WEIGHTS = X[:, 5] + 0.5, X_NEW[:, 5] + 0.5
KNOBS = {"quantile": 0.8, "huber_delta": 2.0, "tweedie_power": 1.3}
LOG_LINKED = ("poisson", "gamma", "tweedie")


def mean_huber_loss(y, predicted, sample_weight):
    size = np.abs(y - predicted)
    return np.average(np.where(size > 2, 2 * (size - 1), size**2 / 2), weights=sample_weight)


METRICS = {
    "squared_error": metrics.mean_squared_error,
    "absolute_error": metrics.mean_absolute_error,
    "huber": mean_huber_loss,
    "quantile": lambda *a, **k: metrics.mean_pinball_loss(*a, alpha=0.8, **k),
    "poisson": metrics.mean_poisson_deviance,
    "gamma": metrics.mean_gamma_deviance,
    "tweedie": lambda *a, **k: metrics.mean_tweedie_deviance(*a, power=1.3, **k),
}
every_objective = pytest.mark.parametrize("objective", BY_NAME)


@every_objective
def test_an_objective_learns_and_records_its_known_metric(objective, grower):
    estimator = BonsaiRegressor(objective=objective, grower=grower, n_estimators=60, **KNOBS)
    estimator.fit(X, y, WEIGHTS, X_val=X_NEW, y_val=y_NEW, sample_weight_val=NEW_WEIGHTS)
    metric, history = METRICS[objective], estimator.history_
    loss = metric(y_NEW, estimator.predict(X_NEW), sample_weight=NEW_WEIGHTS)
    assert history["validation"][-1] == pytest.approx(loss, rel=1e-9)
    training_loss = metric(y, estimator.predict(X), sample_weight=WEIGHTS)
    assert history["train"][-1] == pytest.approx(training_loss, rel=1e-9)
    assert loss < 0.45 * history["validation"][0]


@pytest.mark.parametrize("n_classes", [2, 4])
def test_log_loss_learns_and_its_outputs_agree(n_classes, grower):
    labels, new_labels = as_classes(y, n_classes), as_classes(y_NEW, n_classes)
    estimator = BonsaiClassifier(grower=grower, n_estimators=40)
    estimator.fit(X, labels, X_val=X_NEW, y_val=new_labels)
    probabilities, raw = estimator.predict_proba(X_NEW), estimator.decision_function(X_NEW)
    loss = metrics.log_loss(new_labels, probabilities)
    assert estimator.history_["validation"][-1] == pytest.approx(loss, rel=1e-9)
    assert loss < 0.6 * np.log(n_classes)
    odds = np.exp(np.column_stack([0 * raw, raw]) if n_classes == 2 else raw)
    np.testing.assert_allclose(probabilities, odds / odds.sum(axis=1, keepdims=True), rtol=1e-12)
    assert_identical(estimator.predict(X_NEW), probabilities.argmax(axis=1))


@pytest.mark.parametrize("objective", [name for name in BY_NAME if name != "huber"])
@pytest.mark.parametrize("offset", [None, X[:, 0]], ids=["plain", "offset"])
def test_scores_start_at_the_best_constant(objective, offset):
    estimator = BonsaiRegressor(objective=objective, n_estimators=1, **KNOBS)
    (start,) = estimator.fit(X, y, WEIGHTS, offset=offset).model_.base_scores

    def loss(constant):
        raw = constant + (np.zeros(len(y)) if offset is None else offset)
        predicted = np.exp(raw) if objective in LOG_LINKED else raw
        return METRICS[objective](y, predicted, sample_weight=WEIGHTS)

    assert loss(start) <= min(loss(start - 1e-4), loss(start + 1e-4))


@pytest.mark.parametrize("objective", ["absolute_error", "huber"])
def test_robust_objectives_shrug_off_outliers(objective):
    wild = np.where(np.arange(len(y)) % 50, y, 1e9)
    assert BonsaiRegressor(objective=objective).fit(X, wild).score(X_NEW, y_NEW) > 0.85


@pytest.mark.parametrize(
    ("params", "value", "allowed"),
    [
        ({"objective": "poisson"}, -1.0, "zero or more"),
        ({"objective": "tweedie"}, -1.0, "zero or more"),
        ({"objective": "gamma"}, 0.0, "above zero"),
        ({"objective": "tweedie", "tweedie_power": 2}, 0.0, "above zero"),
    ],
)
def test_targets_outside_an_objectives_domain_are_refused(params, value, allowed):
    bad = np.append(y[1:], value)
    with pytest.raises(ValueError, match=f"y must be {allowed}.*{value}"):
        BonsaiRegressor(**params).fit(X, bad)
    with pytest.raises(ValueError, match=f"y_val must be {allowed}.*{value}"):
        BonsaiRegressor(**params).fit(X, y, X_val=X, y_val=bad)


@pytest.mark.parametrize("objective", ["poisson", "tweedie"])
def test_counts_that_are_nearly_all_zero_stay_finite(objective):
    estimator = BonsaiRegressor(objective=objective, n_estimators=30, learning_rate=1, lambda_l2=0)
    assert estimator.fit(X, 0 * y).predict(X).max() < 1e-20
    rare = np.where(y == y.max(), 1e6, 0)
    assert estimator.fit(X, rare).predict(X).sum() == pytest.approx(1e6, rel=0.05)


def test_a_fit_that_diverges_says_what_to_change():
    with pytest.raises(ValueError, match=r"diverged.*learning_rate"):
        BonsaiRegressor(learning_rate=1e30, n_estimators=100).fit(X, y)


def test_several_quantiles_never_cross(grower):
    levels = [0.9, 0.1, 0.5]
    estimator = BonsaiRegressor(objective="quantile", quantile=levels, grower=grower)
    estimator.set_params(n_estimators=40).fit(X, y)
    order = np.argsort(levels)
    assert (np.diff(estimator.model_.predict_raw(X_NEW)[:, order]) < 0).any()
    for predicted in [estimator.predict(X_NEW), *estimator.staged_predict(X_NEW)]:
        assert (np.diff(predicted[:, order]) >= 0).all()
    np.testing.assert_allclose((y[:, None] <= estimator.predict(X)).mean(axis=0), levels, atol=0.05)


@pytest.mark.parametrize("levels", [[0.3], (0.2, 0.7), np.array([0.2, 0.7])])
def test_a_list_of_quantiles_gives_a_column_each_and_a_pinball_score(levels):
    estimator = BonsaiRegressor(objective="quantile", quantile=levels, n_estimators=10)
    predicted = estimator.fit(X, y, X_val=X_NEW, y_val=y_NEW).predict(X_NEW)
    assert predicted.shape == (len(y_NEW), len(levels))
    columns = list(zip(predicted.T, levels, strict=True))
    score = np.mean([metrics.d2_pinball_score(y_NEW, p, alpha=level) for p, level in columns])
    loss = np.mean([metrics.mean_pinball_loss(y_NEW, p, alpha=level) for p, level in columns])
    assert estimator.score(X_NEW, y_NEW) == pytest.approx(score)
    assert estimator.history_["validation"][-1] == pytest.approx(loss)


@pytest.mark.parametrize("levels", [[0.5], [0.1, 0.9]])
def test_a_list_of_quantiles_refuses_several_targets(levels):
    with pytest.raises(ValueError, match="list of quantiles needs one target"):
        BonsaiRegressor(objective="quantile", quantile=levels).fit(X, np.column_stack([y, y]))


@every_objective
def test_several_targets_equal_one_model_each(objective):
    targets = np.column_stack([y, 1e6 * X[:, 0] + 1, 40 - y])
    estimator = BonsaiRegressor(objective=objective, n_estimators=5, **FIXED, **KNOBS)
    estimator.set_params(lambda_l2=1, min_child_hess=1e-3)
    apart = [estimator.fit(X, target, WEIGHTS).predict(X_NEW) for target in targets.T]
    assert_identical(estimator.fit(X, targets, WEIGHTS).predict(X_NEW), np.column_stack(apart))


def squared(y, raw):
    return raw - y, np.ones_like(y)


@pytest.mark.parametrize("n_targets", [1, 2])
@pytest.mark.parametrize("sampling", [{}, {"subsample": 0.5}, {"sampler": "goss"}])
def test_a_callable_is_unweighted_and_equals_the_built_in(n_targets, sampling, grower, device):
    half = y[:500] if n_targets == 1 else np.column_stack([y[:500], X[:500, 0]])
    centred, weights = np.concatenate([half, -half]), np.tile(WEIGHTS[:500], 2)
    params = {"grower": grower, "device": device, "n_estimators": 5} | sampling
    own = BonsaiRegressor(objective=squared, **params).fit(X, centred, weights)
    built_in = BonsaiRegressor(**params).fit(X, centred, weights)
    assert_identical(own.predict(X_NEW), built_in.predict(X_NEW))
    assert own.model_.trees[0].n_leaves > 2


def test_a_callable_sees_the_offset_and_may_scribble_on_its_arguments(device):
    seen = []

    def scribbling(y, raw):
        seen.append(raw.copy())
        raw -= y
        y[:] = 1
        return raw, 1.0

    target, params = y.copy(), {"n_estimators": 3, "device": device}
    messy = BonsaiRegressor(objective=scribbling, **params).fit(X, target, offset=WEIGHTS)
    tidy = BonsaiRegressor(objective=squared, **params).fit(X, y, offset=WEIGHTS)
    assert_identical(target, y)
    assert_identical(seen[0], WEIGHTS)
    assert_identical(seen[-1], list(tidy.staged_predict(X, offset=WEIGHTS))[1])
    assert file_bytes(messy) == file_bytes(tidy)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda y, raw: None, r"\(gradient, hessian\)"),
        (lambda y, raw: raw - y, r"\(gradient, hessian\)"),
        (lambda y, raw: (y[:5], y[:5]), r"shape \(1000,\), not \(5,\)"),
        (lambda y, raw: (y, y[:, None]), r"shape \(1000,\).*\(1000, 1\)"),
        (lambda y, raw: (y * np.nan, y), "not finite"),
        (lambda y, raw: (y, y * np.inf), "not finite"),
        (lambda y, raw: (y, -y), "negative hessian"),
    ],
)
def test_a_callable_that_returns_nonsense_is_told_so(function, message):
    with pytest.raises(ValueError, match=f"objective.*{message}"):
        BonsaiRegressor(objective=function).fit(X, y)


def test_a_callable_without_curvature_takes_no_step_rather_than_dividing_by_zero(grower):
    estimator = BonsaiRegressor(objective=lambda y, raw: (raw - y, 0 * y), grower=grower)
    estimator.set_params(n_estimators=2, lambda_l2=0, min_child_hess=0).fit(X, y)
    assert np.allclose(estimator.predict(X), y.mean())
    assert not any(tree.leaf_values.any() for tree in estimator.model_.trees)


@pytest.mark.parametrize("objective", ["squared_error", "absolute_error", "huber"])
def test_an_offset_equals_shifting_the_target(objective):
    offset = 10 * X[:, 3]
    shifted = BonsaiRegressor(objective=objective, n_estimators=5).fit(X, y - offset)
    fitted = BonsaiRegressor(objective=objective, n_estimators=5).fit(X, y, offset=offset)
    np.testing.assert_allclose(fitted.predict(X, offset=0), shifted.predict(X), rtol=1e-6)
    np.testing.assert_allclose(
        fitted.predict(X, offset=offset), fitted.predict(X, offset=0) + offset
    )


def test_log_exposure_as_offset_recovers_rates():
    rng = np.random.RandomState(0)
    group = rng.randint(2, size=(4000, 1))
    exposure = rng.uniform(1, 2, 4000) * (1 + 9 * group[:, 0])
    counts = rng.poisson(exposure * np.where(group[:, 0], 0.5, 3))
    estimator = BonsaiRegressor(objective="poisson").fit(group, counts, offset=np.log(exposure))
    np.testing.assert_allclose(estimator.predict([[0], [1]], offset=0), [3, 0.5], rtol=0.05)
    np.testing.assert_allclose(estimator.predict([[0]], offset=np.log([10])), [30], rtol=0.05)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_classifier_adds_offsets_in_fit_validation_and_every_predict_method(n_classes):
    labels = as_classes(y, n_classes)
    offset = 2 * X[:, 3] if n_classes == 2 else X[:, 2:5]
    estimator = BonsaiClassifier(n_estimators=5)
    estimator.fit(X, labels, offset=offset, X_val=X, y_val=labels, offset_val=offset)
    probabilities = estimator.predict_proba(X, offset=offset)
    for losses in estimator.history_.values():
        assert losses[-1] == pytest.approx(metrics.log_loss(labels, probabilities))
    raw = estimator.decision_function(X, offset=offset)
    np.testing.assert_allclose(raw, estimator.decision_function(X, offset=0) + offset, atol=1e-12)
    contributions = estimator.predict_contributions(X, offset=offset)
    np.testing.assert_allclose(contributions.sum(axis=-1), raw, atol=1e-12)
    assert_identical(estimator.predict(X, offset=offset), probabilities.argmax(axis=1))
    assert_identical(list(estimator.staged_predict_proba(X, offset=offset))[-1], probabilities)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("size", [1, 30])
def test_class_scores_start_where_the_shares_match_given_the_offsets(n_classes, size):
    labels = np.digitize(y, np.quantile(y, [0.7, 0.9][: n_classes - 1]))
    offset = size * (X[:, 3] if n_classes == 2 else X[:, 2:5])
    estimator = BonsaiClassifier(n_estimators=1, learning_rate=1e-12).fit(X, labels, offset=offset)
    shares = estimator.predict_proba(X, offset=offset).mean(axis=0)
    np.testing.assert_allclose(shares, np.bincount(labels) / len(labels), atol=1e-3)


@pytest.mark.parametrize("objective", LOG_LINKED)
def test_exposure_passed_without_its_logarithm_is_refused(objective):
    with pytest.raises(ValueError, match="offset is too large"):
        BonsaiRegressor(objective=objective).fit(X, y, offset=1e4 * WEIGHTS)


def test_a_starting_score_that_overflows_is_refused():
    with pytest.raises(ValueError, match="offset is too large"):
        BonsaiRegressor(objective="gamma").fit(X, 1e90 * y, offset=np.full(len(y), -690))
