"""LambdaMART's derivatives and the ranking metrics, against their definitions."""

import numpy as np
import pytest
from hypothesis import given
from sklearn.metrics import average_precision_score, ndcg_score

from bonsai._core.machine import instruction_sets
from bonsai._data.queries import Queries
from bonsai._data.rows import Rows
from bonsai._estimators.arguments import Sample
from bonsai._estimators.ranker import judge
from bonsai._objectives.ranking import LambdaRank
from bonsai._objectives.relevance import relevance_of
from bonsai._runtime.vector_code import best_build
from tests.support import assert_identical
from tests.support.harness import pick, rngs
from tests.support.queries import dcg, mean_over_ties, ndcg_of, precision_of


def rows_of(grades, groups, weights=None):
    queries = Queries.read(groups, len(groups), "groups")
    return Rows(targets=np.array([grades], float), weight=weights, queries=queries)


def derivatives(rows, scores, n_threads=1):
    g, h = np.full((2, 1, len(rows)), np.nan)
    LambdaRank().deriver(rows, n_threads)(scores[np.newaxis], g, h)
    return g[0], h[0]


def plain_lambdas(grades, scores, weights):
    """Those of one query, whose rows are listed from the best score down."""
    gains = sum(own / (2 * dcg(np.sort(own)[::-1], 32) or 1) for own in (2.0**grades - 1, grades))
    ranks = np.arange(len(grades))
    discounts = 1 / np.log2(np.where(ranks < 32, ranks, 64) + 2)
    swaps = np.abs(gains[:, None] - gains) * (np.abs(discounts[:, None] - discounts) + 0.3)
    swaps *= (np.minimum(ranks[:, None], ranks) < 32) * weights / weights.max()
    signs = np.sign(gains[:, None] - gains)
    wrong = 1 / (1 + np.exp(signs * (scores[:, None] - scores)))
    return -(signs * swaps * wrong).sum(axis=1), (swaps * wrong * (1 - wrong)).sum(axis=1)


@given(rngs)
def test_derivatives_are_the_sums_over_pairs(rng):
    sizes = rng.choice([1, 2, 5, 31, 32, 33, 90, 255, 256, 257, 600], 4)
    groups = rng.permutation(np.repeat(np.arange(4), sizes))
    grades = pick(rng, rng.integers(0, 5, len(groups)), 3 * rng.random(len(groups))).astype(float)
    scores = pick(rng, rng.normal(0, 3, len(groups)), rng.integers(0, 3, len(groups)) / 2)
    weights = pick(rng, None, 0.1 + rng.random(len(groups)))
    rows = rows_of(grades, groups, weights)
    g, h = derivatives(rows, scores, pick(rng, 1, 3))
    listing = relevance_of(rows).listing
    for own in np.split(listing.rows, listing.starts[1:-1]):
        assert sorted(own) == np.flatnonzero(groups == groups[own[0]]).tolist()
        own = own[np.argsort(-scores[own], kind="stable")]
        own_weights = np.ones(len(own)) if weights is None else weights[own]
        expected = plain_lambdas(grades[own], scores[own], own_weights)
        np.testing.assert_allclose((g[own], h[own]), expected, 1e-7, 1e-8)


def test_every_instruction_set_gives_the_same_derivatives():
    rng = np.random.default_rng(0)
    rows = rows_of(rng.integers(0, 4, 3000), rng.integers(0, 30, 3000) ** 2 // 30)
    scores, lists = rng.normal(size=3000), relevance_of(rows).for_training(1)
    for name in instruction_sets():
        found = np.empty((2, 3000))
        best_build("ranking", name).derive(lists, scores, *found, 2)
        assert_identical(found, np.array(derivatives(rows, scores)))


def test_scores_far_apart_and_huge_grades_stay_finite():
    rows = rows_of([1e6, 0, 3, 1e6 - 1], [0] * 4)
    g, h = derivatives(rows, np.array([-1e90, 1e90, 0.0, 5.0]))
    assert np.isfinite([g, h]).all()
    assert g[0] < 0 < g[1]


@pytest.mark.parametrize(("name", "measure"), [("ndcg", ndcg_of), ("map", precision_of)])
@given(rngs)
def test_a_metric_is_its_mean_over_all_orders_of_ties(name, measure, rng):
    groups = rng.permutation(np.repeat(np.arange(5), rng.integers(1, 7, 5)))
    grades, scores = rng.integers(0, 4, (2, len(groups))) / np.array([[1], [3]])
    grades[groups == 0], grades[groups == 1] = 0, 2
    weights, cutoff = 0.1 + rng.random(5), pick(rng, 1, 2, 4, 33, None)
    judged = [q for q in range(5) if grades[groups == q].any()]
    each = [
        mean_over_ties(measure, grades[groups == q], scores[groups == q], cutoff or 9)
        for q in judged
    ]
    name += f"@{cutoff}" if cutoff else ""
    found = judge(name, scores, Sample(None, grades, weights[groups], None, groups))
    assert found == pytest.approx(np.average(each, weights=weights[judged]), 1e-12)


@pytest.mark.parametrize("cutoff", [1, 10, 32, 33, 500])
def test_long_queries_agree_with_scikit_learn(cutoff):
    rng = np.random.default_rng(0)
    grades, scores = rng.integers(0, 5, (6, 300)), rng.normal(size=(6, 300))
    known = Sample(None, grades.ravel(), groups=np.repeat(np.arange(6), 300))
    for own in (scores, scores.round(), np.zeros_like(scores)):
        expected = ndcg_score(2**grades - 1, own, k=cutoff)
        assert judge(f"ndcg@{cutoff}", own.ravel(), known) == pytest.approx(expected, 1e-12)
    expected = np.mean(list(map(average_precision_score, grades > 0, scores)))
    assert judge("map", scores.ravel(), known) == pytest.approx(expected, 1e-12)
