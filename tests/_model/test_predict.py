"""Taking rows down hand-built and fitted forests."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bonsai._core.matrix import Table
from bonsai._data.sources.host import HostSource
from bonsai._model.forest import Forest
from bonsai._objectives.regression import BY_NAME
from bonsai._training.booster import Booster
from tests.support import assert_identical, make_table, oracles
from tests.support.harness import (
    columns,
    model_of,
    random_rows,
    random_tree,
    rngs,
    rows_for,
    settings_for,
)

either_type = pytest.mark.parametrize("oblivious", [False, True])


def one_split(oblivious, threshold=0.0, missing_left=0, **sets):
    """Return a model that predicts 0 on the left and 1 on the right."""
    tree = Forest.single(
        oblivious=oblivious,
        is_split=[] if oblivious else [1, 0, 0],
        feature=[0],
        threshold=[threshold],
        missing_left=[missing_left],
        value=[0, 1],
        **sets,
    )
    return model_of([tree], 1)


@pytest.mark.parametrize("n_outputs", [1, 3])
@given(rngs, st.sampled_from([1, 7, 63, 64, 65, 200]), st.integers(1, 3))
def test_scores_stages_and_leaves_match_the_oracle(n_outputs, rng, n_rows, n_threads):
    n_rounds, n_features = rng.integers(1, 4), rng.integers(1, 9)
    trees = [random_tree(rng, n_features, 12) for _ in range(n_rounds * n_outputs)]
    model = model_of(trees, n_features, rng.normal(size=n_outputs))
    X = random_rows(rng, n_rows, n_features)
    leaves = np.column_stack([oracles.leaves_of(tree, X) for tree in trees])
    values = np.array([tree.value[own] for tree, own in zip(trees, leaves.T, strict=True)])
    rounds = values.reshape(n_rounds, n_outputs, n_rows).transpose(0, 2, 1)
    stages = np.cumsum([np.tile(model.base_scores, (n_rows, 1)), *rounds], axis=0)

    table = Table(np.asfortranarray(X) if n_threads == 2 else X)
    assert_identical(model._inference.leaves(HostSource(table), n_threads, 0, len(trees)), leaves)
    assert_identical(list(model._inference.stages(HostSource(table), None, n_threads)), stages[1:])
    for n in range(n_rounds + 1):
        assert_identical(model._inference.scores(HostSource(table), None, n_threads, n), stages[n])
    assert_identical([tree.predict(X) for tree in model.trees], values)


@either_type
@pytest.mark.parametrize("threshold", [-math.inf, -1.0, 0.0, 5e-324, 0.1, 1.7e9, math.inf])
def test_a_value_goes_left_when_it_is_at_most_the_threshold(oblivious, threshold):
    values = np.array([-math.inf, -0.0, 0.0, threshold, math.inf])
    values = np.append(values, np.nextafter(threshold, [-1e300, 1e300]))
    for missing_left in (0, 1):
        model = one_split(oblivious, threshold, missing_left)
        np.testing.assert_array_equal(model.predict_raw(columns(values)), values > threshold)
        assert model.predict_raw([[math.nan]]) == 1 - missing_left


@either_type
def test_float32_rows_are_compared_with_the_float64_threshold(oblivious):
    assert one_split(oblivious, 0.1).predict_raw(np.array([[0.1]], np.float32)) == 1


@either_type
@pytest.mark.parametrize("missing_left", [0, 1])
def test_a_set_split_sends_left_its_codes_and_no_others(oblivious, missing_left):
    words = [1 | 1 << 31, 0, 1 << 2 | 1 << 31]
    model = one_split(oblivious, 50.0, missing_left, set_size=[3], set_words=words)
    codes = np.array([-math.inf, -32, -1, *range(130), 2.0**32, 1e300, math.inf])
    assert codes[model.predict_raw(columns(codes)) == 0].tolist() == [0, 31, 66, 95]
    assert model.predict_raw([[math.nan]]) == 1 - missing_left


def test_a_chain_of_thousands_of_splits_is_walked_to_its_end():
    n = 5000
    chain = Forest.single(
        oblivious=False,
        is_split=[1, *[0, 1] * (n - 1), 0, 0],
        feature=np.zeros(n),
        threshold=np.arange(n),
        missing_left=np.zeros(n),
        value=np.arange(n + 1),
    )
    model, steps = model_of([chain], 1), np.arange(0, n + 1, 50)
    assert model.trees[0].depth == n
    np.testing.assert_array_equal(model.predict_raw(columns(steps)), steps)


@given(rngs)
def test_slices_of_a_forest_are_the_trees_that_were_joined(rng):
    trees = [random_tree(rng, 4, 8) for _ in range(5)]
    first, end = sorted(rng.integers(0, 6, 2))
    for name, expected in Forest.join(trees[first:end]).arrays().items():
        assert_identical(getattr(Forest.join(trees)[first:end], name), expected)


@pytest.mark.parametrize("objective", ["squared_error", "absolute_error", "poisson"])
@pytest.mark.parametrize("sampling", [{}, {"subsample": 0.4}, {"sampler": "goss"}])
def test_training_scores_equal_predictions_from_raw_rows_sampled_or_not(
    grower, device, objective, sampling
):
    X, y = make_table(1500, missing=0.1)
    rows = rows_for(X, y, device)
    settings = settings_for(6, grower=grower, device=device, n_threads=2, **sampling)
    booster = Booster(
        model_of([], 6, [2.0])._ensemble, rows, rows.features, BY_NAME[objective]({}, 1), settings
    )
    for _ in range(4):
        booster.add_round()
    assert_identical(booster.scores()[0], model_of([booster.forest()], 6, [2.0]).predict_raw(X))
