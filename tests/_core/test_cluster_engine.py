"""Engines that each hold some rows grow the model of one that holds them all, on any devices."""

import numpy as np
import pytest

from bonsai import BonsaiClassifier, BonsaiRegressor
from tests.support import FIXED, as_classes, make_table, through
from tests.support.cluster import fit_share, on_workers
from tests.support.harness import weights_of

N_ROWS = 24_000
CATEGORIES = {"categorical_features": [1, 3, 34]}

# The number of classes, the kind of weights, parameters and overrides.
CASES = {
    "one-word cells": (0, None, {}, {}),
    "two-word cells": (2, None, {}, {}),
    "four-word cells": (0, None, {}, {"wide_sums": True}),
    "classes": (3, "whole", {}, {"shared_bytes": 65_536}),
    "shared trees": (5, "spread", {"multi_strategy": "multi_output_tree", "subsample": 0.8}, {}),
    "categories": (2, "fractional", CATEGORIES, {}),
    "two-byte categories": (0, None, CATEGORIES | {"max_bin": 600}, {}),
    "sampled rows": (2, None, {"subsample": 0.6}, {}),
    "goss": (0, "spread", {"sampler": "goss"}, {}),
    "sampled columns": (
        0,
        None,
        CATEGORIES | {"feature_fraction": 0.4, "feature_fraction_bynode": 0.7},
        {},
    ),
    "few histograms": (0, "whole", CATEGORIES, {"n_slots": 4}),
    "leaf refit": (0, None, {"objective": "absolute_error", "subsample": 0.8}, {}),
    "monotone": (0, None, {"monotone_constraints": {0: 1, 2: -1}}, {}),
    "early stopping": (2, None, {"early_stopping_rounds": 2}, {}),
}


@pytest.fixture(
    params=[
        ("cpu", "cpu", "cpu"),
        pytest.param(("cuda", "cuda"), marks=pytest.mark.gpu),
        pytest.param(("cpu", "cuda", "cpu"), marks=pytest.mark.gpu),
    ],
    ids="+".join,
)
def devices(request):
    return request.param


@pytest.fixture(scope="module")
def table():
    X, y = make_table(N_ROWS, 35, missing=0.03)
    for column, n_categories in zip(CATEGORIES["categorical_features"], (9, 400, 3), strict=True):
        X[:, column] = np.floor(n_categories * X[:, column]) * 7 % n_categories
    return X, y


def assert_members_agree(estimator, X, y, weigh, devices):
    """`weigh(rank, rows)` gives the weights of a member's rows."""

    def work(communicator, rows):
        weights = weigh(communicator.rank, rows)
        run = {"device": devices[communicator.rank], "n_jobs": 1 + communicator.rank}
        return rows, weights, fit_share(estimator, X, y, weights, communicator, rows, **run)

    rows, weights, fits = zip(*on_workers(len(devices), work, len(y)), strict=True)
    order = np.argsort(np.concatenate(rows))
    estimator.fit(X, y, None if weights[0] is None else np.concatenate(weights)[order])
    assert min(tree.n_leaves for tree in estimator.model_.trees) > 8
    for fit in fits:
        assert fit["model_"].__getstate__() == estimator.model_.__getstate__()
        assert fit["history_"].keys() == estimator.history_.keys()
        for name, values in estimator.history_.items():
            np.testing.assert_equal(fit["history_"][name], values)


def small(kind, grower, **params):
    shape = {"grower": grower, "n_estimators": 3, "max_depth": 5, "max_leaves": 20}
    return kind(**FIXED | shape | params, random_state=3)


@pytest.mark.parametrize("case", CASES)
def test_members_grow_the_model_of_one_process(table, grower, devices, case):
    (X, y), (n_classes, weight_kind, params, overrides) = table, CASES[case]
    estimator = small(BonsaiClassifier if n_classes else BonsaiRegressor, grower, **params)
    weights = weights_of(weight_kind, np.random.default_rng(0), N_ROWS)
    assert_members_agree(
        through(estimator, **overrides),
        X,
        as_classes(y, n_classes) if n_classes else y,
        lambda _, rows: None if weights is None else weights[rows],
        devices,
    )


@pytest.mark.parametrize("weight", [1.0, 0.3])
def test_a_member_may_be_left_without_rows(table, grower, devices, weight):
    estimator = small(BonsaiRegressor, grower, subsample=0.9, **CATEGORIES)
    assert_members_agree(
        estimator, *table, lambda rank, rows: np.full(len(rows), weight * (rank != 1)), devices
    )
