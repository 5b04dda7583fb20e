"""The rules that only oblivious trees keep."""

import itertools
import math

import numpy as np
import pytest

from bonsai._model.forest import Forest
from tests.support import assert_identical, make_table
from tests.support.harness import columns, fit_gradients, grow, model_of, plain, trees_of


@pytest.fixture
def params(device):
    return {"grower": "oblivious", "max_depth": 2, "device": device}


def test_a_level_gains_the_sum_of_its_nodes_gains_not_that_of_their_merged_histogram(params):
    # Column 2 works in opposite ways in the two nodes, so merged it would gain nothing.
    X = np.array(list(itertools.product([0.0, 1.0], repeat=3)))
    a, b, c = (2 * X - 1).T
    tree = grow(X, 10 * a + b + 3 * a * c, **params)
    assert tree.feature.tolist() == [0, 2]
    assert tree.gain.tolist() == [8 * 10**2, 8 * 3**2]


def test_a_node_left_under_min_child_hess_adds_zero_and_does_not_veto(params):
    X = columns([0, 0, 0, 0, 1, 1, 1, 1], [0, 0, 1, 1, 0, 1, 1, 1])
    g = np.array([-21.0, -21, -19, -19, 17, 21, 21, 21])
    assert grow(X, g, min_child_hess=1.0, **params).gain[1] == 4 + 12
    tree = grow(X, g, min_child_hess=2.0, **params)
    assert tree.gain[1] == 4
    assert tree.value.tolist() == [21, 19, -17, -21]


def test_a_node_that_a_split_harms_counts_against_it(params):
    X = columns([0, 0, 1, 1], [0, 1, 0, 1])
    tree = grow(X, np.array([-6.0, 6, 12, 12]), lambda_l2=1.0, **params | {"max_depth": 3})
    assert tree.feature.tolist() == [0]
    tree = grow(X, np.array([-8.0, 8, 12, 12]), lambda_l2=1.0, **params)
    assert tree.gain[1] == pytest.approx(64 + (144 - 24**2 / 3))


def test_min_data_in_leaf_does_not_apply(params):
    tree = grow(columns([0, 1, 1, 1]), np.array([5.0, 0, 0, 0]), min_data_in_leaf=3, **params)
    assert tree.cover.tolist() == [1, 3]


@pytest.mark.parametrize("objective", ["squared_error", "absolute_error", "huber", "poisson"])
def test_a_leaf_that_no_row_reached_is_zero_and_new_rows_land_in_it(params, objective):
    X, y = columns([0, 0, 0, 1, 1], [0, 0, 1, 0, 0]), np.array([1.0, 1, 5, 20, 20])
    model = plain(objective=objective, **params).fit(X, y)
    (tree,) = trees_of(model)
    assert tree.cover.tolist() == [2, 1, 2, 0]
    assert_identical(tree.value[3], 0.0)
    assert model.apply([[1, 1]]).tolist() == [[3]]
    assert_identical(model.model_.predict_raw([[1, 1]]), model.model_.base_scores)


@pytest.mark.parametrize(("heavy", "missing_left"), [(3, 1), (4, 1), (5, 0)])
def test_unseen_missing_values_follow_the_weight_summed_over_the_level(params, heavy, missing_left):
    X, g = columns([0, 0, 1, 1], [0, 1, 0, 1]), np.array([-11.0, -9, 9, 11])
    assert grow(X, g, 1.0, [4, 1, 1, heavy], **params).missing_left[1] == missing_left
    assert grow(X, g, 1.0, [1, heavy, 4, 1], **params).missing_left[1] == missing_left


def test_missing_values_seen_in_one_node_decide_for_the_level(params):
    X = columns([0, 0, 0, 0, 1, 1, 1, 1], [0, 0, 0, 1, 0, 0, 1, math.nan])
    g = np.array([-11.0, -11, -11, -9, 9, 9, 11, 11])
    model = fit_gradients(X, g, **params)
    assert model.predict([[0, math.nan], [1, math.nan]]).tolist() == [9, -11]


def test_a_leaf_index_takes_a_bit_a_level_with_left_0_and_the_root_highest(params):
    X = np.array(list(itertools.product([0.0, 1.0], repeat=3)))
    g = X @ [1, 16, 4]
    model = fit_gradients(X, g, **params | {"max_depth": 3})
    assert model.model_._ensemble.forest.feature.tolist() == [1, 2, 0]
    np.testing.assert_array_equal(model.apply(X)[:, 0], X @ [1, 4, 2])
    np.testing.assert_array_equal(model.predict(X), -g)


def test_written_out_as_a_dense_tree_it_reaches_the_same_leaves(params):
    X, y = make_table(missing=0.2)
    model = plain(**params | {"max_depth": 5}).fit(X, y)
    (tree,) = trees_of(model)
    level = np.repeat(np.arange(5), 2 ** np.arange(5))
    written_out = Forest.single(
        oblivious=False,
        is_split=[1] * 31 + [0] * 32,
        feature=tree.feature[level],
        threshold=tree.threshold[level],
        missing_left=tree.missing_left[level],
        value=np.arange(32),
    )
    X, _ = make_table(3000, missing=0.2, seed=1)
    np.testing.assert_array_equal(model_of([written_out], 6).predict_raw(X), model.apply(X)[:, 0])


def test_the_deepest_tree_locates_every_row(params):
    X, y = make_table(400, missing=0.1)
    model = plain(**params | {"max_depth": 16, "max_bin": 8}).fit(X, y)
    (tree,) = trees_of(model)
    assert len(tree.value) == 2**16
    np.testing.assert_array_equal(np.bincount(model.apply(X)[:, 0], minlength=2**16), tree.cover)
