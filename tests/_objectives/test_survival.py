"""The survival losses and their derivatives, against the likelihoods themselves."""

import numpy as np
import pytest
from hypothesis import given
from scipy import stats

from bonsai._data.rows import Rows
from bonsai._metrics.survival import Concordance
from bonsai._objectives.survival import Aft, Cox
from tests.support import assert_identical
from tests.support.harness import engine_for, pick, rngs
from tests.support.queries import concordance_of


def draw(rng, n_rows):
    times = pick(rng, 0.01 + rng.random(n_rows), rng.integers(1, 5, n_rows).astype(float))
    events = rng.random(n_rows) < 0.6
    events[0] = True
    weights = pick(rng, None, 0.1 + rng.random(n_rows), rng.integers(1, 4, n_rows).astype(float))
    rows = Rows(targets=np.where(events, times, -times)[np.newaxis], weight=weights)
    return rows, np.c_[events, times], np.ones(n_rows) if weights is None else weights


def cox_derivatives(rows, scores, n_threads=1):
    found = np.full((2, 1, len(rows)), np.nan)
    Cox().deriver(rows, n_threads)(scores[np.newaxis], *found)
    return found[:, 0]


@given(rngs)
def test_cox_is_breslows_partial_likelihood(rng):
    rows, y, weights = draw(rng, pick(rng, 1, 7, 256, 257, 900))
    scores, (events, times) = rng.normal(0, 2, len(y)), y.T
    at_risk = (times >= times[:, None]) * weights * np.exp(scores)
    unit = 1 if rows.weights.factors is None else weights.mean()
    loss = np.average(np.log(at_risk.sum(axis=1) / unit) - scores, weights=weights * events)
    assert Cox().mean_loss(scores[np.newaxis], rows, rows.weights, 2) == pytest.approx(
        loss, abs=1e-11
    )
    slopes = (weights * events) @ (at_risk / at_risk.sum(axis=1, keepdims=True)) - weights * events
    g, h = cox_derivatives(rows, scores)
    np.testing.assert_allclose(weights * g, slopes, atol=1e-11)
    assert (np.abs(g) <= 4 * h).all()


def test_cox_has_the_same_bits_on_any_threads_and_survives_huge_scores():
    rng = np.random.default_rng(0)
    rows, _, _ = draw(rng, 40_000)
    scores = rng.normal(size=40_000)
    assert_identical(cox_derivatives(rows, scores, 3), cox_derivatives(rows, scores))
    assert np.isfinite(cox_derivatives(rows, 1e6 * scores)).all()


@given(rngs)
def test_aft_is_the_log_logistic_likelihood(rng):
    rows, y, weights = draw(rng, 50)
    scores, scale, (events, times) = rng.normal(0, 2, 50), pick(rng, 0.2, 1.0, 3.0), y.T

    def losses(own):
        noise = (np.log(times) + own) / scale
        return -np.where(
            events, stats.logistic.logpdf(noise) + np.log(4), stats.logistic.logsf(noise)
        )

    loss = Aft(scale).mean_loss(scores[np.newaxis], rows, rows.weights, 1)
    assert loss == pytest.approx(np.average(losses(scores), weights=weights), 1e-11)
    engine = engine_for(np.zeros((50, 1)), times)
    engine.set_loss(Aft(scale).code, np.array([scale]), rows.targets)
    engine.set_scores(scores)
    engine.compute_gradients()
    slopes = (losses(scores + 1e-6) - losses(scores - 1e-6)) / 2e-6
    np.testing.assert_allclose(engine.derivatives()[0][0], scale**2 * slopes, atol=1e-6)
    start = Aft(scale).start_scores(rows, 1)
    nearby = [np.average(losses(start + step), weights=weights) for step in (-1e-4, 0, 1e-4)]
    assert np.argmin(nearby) == 1


@given(rngs)
def test_concordance_counts_the_pairs(rng):
    rows, y, weights = draw(rng, pick(rng, 30, 300))
    risks = pick(rng, rng.normal(size=len(y)), rng.integers(0, 3, len(y)).astype(float))
    found = -Concordance()(risks[np.newaxis], rows, 1)
    assert found == pytest.approx(concordance_of(y, risks, weights), 1e-9)
