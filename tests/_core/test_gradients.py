"""One battery of properties over every loss."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from bonsai import BonsaiClassifier
from bonsai._core import exact
from bonsai._core.machine import instruction_sets
from bonsai._data.weights import Weights
from bonsai._objectives.base import mean_formula
from tests.support import assert_identical, oracles
from tests.support.harness import columns, engine_for, plain, rngs

LOSSES = [
    ("squared", 0.0),
    ("pinball", 0.5),
    ("pinball", 0.9),
    ("huber", 0.7),
    ("logistic", 0.0),
    ("tweedie", 1.0),
    ("tweedie", 1.3),
    ("tweedie", 2.0),
    ("softmax", 0.0),
    ("tilted", 3.0),
    ("aft", 1.0),
]
every_loss = pytest.mark.parametrize(("loss", "parameter"), LOSSES)


def make_rows(loss, parameter, rng, n_rows, spread=2.0):
    """Return targets that suit a loss, and scores of shape (n_rows, n_outputs)."""
    n_outputs = rng.integers(3, 7) if loss == "softmax" else 1
    scores = spread * rng.uniform(-1, 1, (n_rows, n_outputs))
    if loss == "aft":  # an event or a censoring; test_survival.py has other times and scales
        return rng.choice([1.0, -1.0], n_rows), scores
    if loss in ("logistic", "softmax", "tilted"):
        return rng.integers(0, max(n_outputs, 2), n_rows).astype(float), scores
    if loss == "tweedie":
        zero_rate = 0.3 if parameter < 2 else 0
        return rng.lognormal(size=n_rows) * (rng.random(n_rows) >= zero_rate), scores
    return rng.normal(size=n_rows), scores


def derivatives(loss, parameter, y, scores, **params):
    n_outputs = scores.shape[1]
    engine = engine_for(np.zeros((len(y), 1)), y, n_outputs, **params)
    parameters = np.full(n_outputs, parameter, float)
    engine.set_loss(exact.LOSS_CODES[loss], parameters, np.array([y]))
    engine.set_scores(scores.T)
    engine.compute_gradients()
    return [part.T.copy() for part in engine.derivatives()]


def losses(loss, parameter, y, scores):
    parameters, alone = (parameter,) * scores.shape[1], Weights.of(None, 1)
    rows = zip(np.array(y, float)[:, None, None], scores[:, :, None].copy(), strict=True)
    return np.array([mean_formula(loss, parameters, *row, alone, 1) for row in rows])


def test_the_battery_covers_every_loss():
    assert {loss for loss, _ in LOSSES} == set(exact.LOSS_CODES)


@every_loss
@given(rngs, st.integers(1, 700), st.sampled_from([1e-8, 2, 30, 300]))
def test_derivatives_match_the_oracle(device, loss, parameter, rng, n_rows, spread):
    y, scores = make_rows(loss, parameter, rng, n_rows, spread)
    g, h = derivatives(loss, parameter, y, scores, device=device)
    expected_g, expected_h = oracles.derivatives(loss, parameter, y, scores)
    # Where a gradient is a difference, it is as exact as the terms and no more.
    slack = {"softmax": 1e-15, "aft": 1e-15, "tweedie": 1e-14 * expected_h}.get(loss, 0)
    assert (np.abs(g - expected_g) <= 1e-14 * np.abs(expected_g) + slack).all()
    np.testing.assert_allclose(h, expected_h, rtol=1e-14, atol=1e-15 * (loss == "softmax"))


@every_loss
def test_gradients_are_the_slope_of_the_loss(device, loss, parameter):
    y, scores = make_rows(loss, parameter, np.random.default_rng(0), 200)
    g, _ = derivatives(loss, parameter, y, scores, device=device)
    for output, step in enumerate(1e-6 * np.eye(scores.shape[1])):
        above, below = (losses(loss, parameter, y, scores + s) for s in (step, -step))
        np.testing.assert_allclose(g[:, output], (above - below) / 2e-6, atol=1e-6)


@every_loss
def test_derivatives_stay_finite_and_hessians_positive_at_extreme_scores(device, loss, parameter):
    y, scores = make_rows(loss, parameter, np.random.default_rng(0), 200, spread=700)
    g, h = derivatives(loss, parameter, y, scores, device=device)
    assert np.isfinite([g, h]).all()
    assert (h > 0).all()


@every_loss
def test_derivatives_have_the_same_bits_on_every_path(device, loss, parameter):
    rows = make_rows(loss, parameter, np.random.default_rng(0), 9001, spread=40)
    expected = derivatives(loss, parameter, *rows, paths={"instruction_set": "baseline"})
    for name in instruction_sets():
        paths = {"instruction_set": name}
        actual = derivatives(loss, parameter, *rows, paths=paths, n_threads=3, device=device)
        assert_identical(actual, expected)


@every_loss
def test_losses_match_scikit_learns_metrics(loss, parameter):
    y, scores = make_rows(loss, parameter, np.random.default_rng(0), 300, spread=5)
    raw = scores[:, 0]
    error = np.abs(y - raw)
    expected = {
        "squared": lambda: metrics.mean_squared_error(y, raw) / 2,
        "pinball": lambda: metrics.mean_pinball_loss(y, raw, alpha=parameter),
        "huber": lambda: np.mean(error**2 - np.maximum(error - parameter, 0) ** 2) / 2,
        "logistic": lambda: metrics.log_loss(y, 1 / (1 + np.exp(-raw))),
        "tweedie": lambda: metrics.mean_tweedie_deviance(y, np.exp(raw), power=parameter) / 2,
        "softmax": lambda: metrics.log_loss(y, oracles.softmax(scores)),
        "tilted": lambda: np.mean(np.where(y, parameter, 1) * np.logaddexp(0, raw - 2 * y * raw)),
        "aft": lambda: np.mean(
            np.logaddexp(0, raw) + (y > 0) * (np.logaddexp(0, -raw) - np.log(4))
        ),
    }[loss]()
    assert losses(loss, parameter, y, scores).mean() == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(("loss", "parameter"), LOSSES[:4])
def test_an_exact_prediction_has_no_gradient(device, loss, parameter):
    y = np.array([-2.5, 0.0, 1e9])
    assert not derivatives(loss, parameter, y, columns(y), device=device)[0].any()


def test_each_output_has_its_own_parameter_and_target(device):
    rng = np.random.default_rng(0)
    targets, scores = rng.normal(size=(2, 2, 100))
    engine = engine_for(np.zeros((100, 1)), targets[0], 2, device=device)
    engine.set_loss(exact.LOSS_CODES["pinball"], np.array([0.25, 0.75]), targets)
    engine.set_scores(scores)
    engine.compute_gradients()
    assert_identical(engine.derivatives()[0], (scores > targets) - columns([0.25, 0.75]))


@pytest.mark.parametrize("weight", [1.0, 1000.0, 0.125])
def test_softmax_hessian_is_p_times_one_minus_p_floored_before_weighting(grower, device, weight):
    # The offsets settle the first 90 rows, whose hessians then lie on the floor.
    labels, settled = np.arange(180) % 3, np.arange(180) < 90
    offsets = 25.0 * np.eye(3)[labels] * settled[:, None]
    offsets[~settled] = np.random.default_rng(0).normal(size=(90, 3))
    offsets[0] = offsets[1]
    rate = 2.0**-16  # which keeps the steps within their bound
    model = plain(BonsaiClassifier, grower=grower, device=device, learning_rate=rate)
    X = columns(settled)
    model.fit(X, labels, np.full(180, weight), offset=offsets)

    p = oracles.softmax(model.model_.base_scores + offsets)
    g, h = p - np.eye(3)[labels], p * (1 - p)
    assert h[settled].max() < 1e-7
    steps = (model.model_.predict_raw([[0], [1]]) - model.model_.base_scores) / rate
    np.testing.assert_allclose(steps[0], -g[90:].sum(axis=0) / h[90:].sum(axis=0), atol=1e-3)
    np.testing.assert_allclose(steps[1, :2], -g[:90, :2].sum(axis=0) / 90e-6, rtol=0.05)
