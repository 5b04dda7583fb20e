"""Tables of queries and of survival times, and their measures straight from the definitions."""

import itertools

import numpy as np

from tests.support import make_table

QUICK = {"n_estimators": 6, "learning_rate": 0.3, "max_leaves": 8, "min_data_in_leaf": 5}


def make_queries(sizes, seed=0):
    """Return X, grades from 0 to 3 and query ids. The rows of a query lie together."""
    sizes = np.asarray(sizes)
    X, merit = make_table(sizes.sum(), 6, missing=0.02, seed=seed)
    grades = np.searchsorted(np.sort(merit)[np.array([5, 8, 9]) * len(merit) // 10], merit)
    return X, grades, np.repeat(np.arange(len(sizes)), sizes)


def make_survival(n_rows, seed=0, scale=0.3):
    """Return X, events with times, and the log of each row's median time."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 5))
    medians = 2 + 0.8 * X[:, 0] - 0.6 * (X[:, 1] > 0)
    times = np.exp(medians + scale * rng.logistic(size=n_rows))
    ends = np.exp(rng.normal(2.3, 1, n_rows))
    return X, np.c_[times <= ends, np.minimum(times, ends)], medians


def structured(y):
    return np.rec.fromarrays([y[:, 0] > 0, y[:, 1]], names="event,time").view(np.ndarray)


def dcg(gains, cutoff):
    return sum(gain / np.log2(rank + 2) for rank, gain in enumerate(gains[:cutoff]))


def ndcg_of(grades, cutoff):
    gains = 2.0 ** np.asarray(grades) - 1
    return dcg(gains, cutoff) / dcg(np.sort(gains)[::-1], cutoff)


def precision_of(grades, cutoff):
    hits = np.asarray(grades) > 0
    precisions = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    return (precisions * hits)[:cutoff].sum() / min(hits.sum(), cutoff)


def mean_over_ties(measure, grades, scores, cutoff):
    """Try every order of the rows that have equal scores."""
    blocks = [itertools.permutations(grades[scores == s]) for s in np.unique(scores)[::-1]]
    return np.mean([measure(np.concatenate(own), cutoff) for own in itertools.product(*blocks)])


def concordance_of(y, risks, weights):
    events, times = y[:, 0] > 0, y[:, 1]
    outlives = (times > times[:, None]) | ((times == times[:, None]) & ~events)
    pairs = (events[:, None] & outlives) * np.outer(weights, weights)
    return (pairs * (1 + np.sign(risks[:, None] - risks)) / 2).sum() / pairs.sum()
