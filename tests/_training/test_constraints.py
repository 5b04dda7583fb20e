"""Monotone and interaction constraints."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.isotonic import isotonic_regression

from bonsai import BonsaiClassifier
from bonsai._model.forest import Forest
from bonsai._objectives.regression import BY_NAME
from bonsai._training import monotone
from tests.support import as_classes, assert_identical, make_table, oracles
from tests.support.harness import columns, grow, plain, rngs, trees_of, weights_of

dense = pytest.mark.parametrize("grower", ["depthwise", "leafwise"])
DIRECTIONS = [1, -1, 0, 1]


def wavy_table(rng, n_rows=400):
    """Return a positive target that both rises and falls along every column."""
    X = rng.random((n_rows, 4))
    y = 6 + np.sin(9 * X + 3 * X[:, [2]]).sum(axis=1) + X @ DIRECTIONS + rng.random(n_rows)
    X[rng.random(X.shape) < 0.05] = math.nan
    return X, y


def steps_along(predict, model, X, feature):
    """Return, for some rows, the outputs at each of a feature's bins, lowest first."""
    grid = np.array([-math.inf, *model.model_._ensemble.mapper.cuts(feature), math.inf])
    swept = X[:25].repeat(len(grid), axis=0)
    swept[:, feature] = np.tile(grid, 25)
    return predict(swept).reshape(25, len(grid), -1)


def oblivious_tree(features, value, cover):
    zeros = np.zeros(len(features))
    return Forest.single(
        oblivious=True, feature=features, threshold=zeros, value=value, cover=cover
    )


@pytest.mark.parametrize("objective", [*BY_NAME, "log_loss"])
@pytest.mark.parametrize(
    "extra",
    [
        {},
        {"subsample": 0.5, "lambda_l1": 0.5, "lambda_l2": 1.0},
        {"sampler": "goss", "dart_drop_rate": 0.3},
    ],
)
def test_raw_scores_never_step_against_a_monotone_constraint(grower, device, objective, extra):
    rng = np.random.default_rng(len(extra))
    X, y = wavy_table(rng)
    params = {"grower": grower, "n_estimators": 6, "learning_rate": 0.6, "max_bin": 32, **extra}
    params |= {"monotone_constraints": DIRECTIONS, "objective": objective, "device": device}
    weights = weights_of("fractional" if extra else None, rng, len(y))
    if objective == "log_loss":
        model = plain(BonsaiClassifier, **params).fit(X, as_classes(y, 2), weights)
    else:
        model = plain(quantile=[0.2, 0.7], **params).fit(X, y, weights)

    def predict(rows):
        return model.predict_proba(rows)[:, 1] if objective == "log_loss" else model.predict(rows)

    for feature, direction in enumerate(DIRECTIONS):
        steps = np.diff(steps_along(model.model_.predict_raw, model, X, feature), axis=1)
        assert (steps > 0).any() == (direction >= 0)
        assert (steps < 0).any() == (direction <= 0)
        linked = steps_along(predict, model, X, feature)
        assert (direction * np.diff(linked, axis=1) >= -4 * np.spacing(linked[:, 1:])).all()


@pytest.mark.parametrize("objective", ["squared_error", "absolute_error", "huber"])
@pytest.mark.parametrize("direction", [1, -1])
def test_a_constraint_that_a_tree_obeys_anyway_changes_nothing(
    grower, device, objective, direction
):
    steps = np.repeat(np.arange(4), 10)
    X, y = columns(steps), direction * np.array([0.0, 100, 300, 400])[steps]
    model = plain(objective=objective, huber_delta=150.0, grower=grower, device=device)
    free = model.fit(X, y).predict(X)
    assert len(np.unique(free)) > 1
    assert_identical(model.set_params(monotone_constraints=[direction]).fit(X, y).predict(X), free)


@dense
def test_dense_trees_keep_bounds_while_growing(grower, device):
    # The root's children are worth -2 and 2, so 0 bounds both subtrees.
    X = columns([0, 0, 1, 1, 1, 1], [0, 1, 0, 0, 0, 1])
    g = np.array([5.0, -1, -3, -3, -3, 1])
    tree = grow(X, g, grower=grower, monotone_constraints=[1, 0], device=device)
    assert tree.value.tolist() == [-5, 0, 3, 0]


@dense
def test_a_node_held_at_its_bound_still_splits_though_its_score_is_negative(grower, device):
    # The root's bound is 10. Its right child's left child is worth -15, and is held at 10.
    X = columns([0, 0, 1, 1, 1], [0, 1, 0, 0, 1], [0, 0, 0, 1, 0])
    g, h = np.array([0.0, 0, 42, -12, -90]), np.array([50.0, 50, 1, 1, 1])
    tree = grow(X, g, h, grower=grower, monotone_constraints=[1, 0, 0], device=device)
    assert tree.feature.tolist() == [0, 1, 2]
    assert tree.value.tolist() == [0, 90, 10, 12]


@dense
def test_children_held_at_the_same_bound_gain_nothing_and_are_not_made(grower, device):
    model = plain(grower=grower, max_depth=8, max_leaves=200, n_estimators=5, device=device)
    model.set_params(monotone_constraints=[1, 1, -1, 1, 0])
    for seed in range(11):
        for tree in trees_of(model.fit(*make_table(600, 5, seed=seed))):
            values = np.full(len(tree.is_split), math.nan)
            values[tree.is_split == 0] = tree.value
            assert not (values[1::2] == values[2::2]).any()


@pytest.mark.parametrize("direction", [1, -1])
def test_refitted_leaves_are_clamped_to_the_middle_of_each_constrained_split(direction):
    tree = Forest.single(
        oblivious=False,
        is_split=[1, 1, 1, 0, 0, 0, 0],
        feature=[0, 1, 1],
        value=direction * np.array([-10.0, 6, -2, 14]),
        cover=[3, 1, 1, 1],
    )
    clamped = monotone.clamp_dense(tree, np.array([direction, 0], np.int8))
    np.testing.assert_array_equal(clamped, direction * np.array([-10, 0, 0, 14]))


def test_oblivious_trees_grow_freely_and_are_then_projected(device):
    X, y = wavy_table(np.random.default_rng(0))
    model = plain(grower="oblivious", device=device)
    (free,) = trees_of(model.fit(X, y))
    (tree,) = trees_of(model.set_params(monotone_constraints=DIRECTIONS).fit(X, y))
    assert_identical(tree.threshold, free.threshold)
    assert (tree.value != free.value).any()
    assert tree.cover @ tree.value == pytest.approx(free.cover @ free.value, abs=1e-9)


@given(rngs, st.integers(1, 6))
def test_a_projected_table_is_monotone_keeps_its_mean_and_projects_to_itself(rng, depth):
    directions = rng.integers(-1, 2, depth).astype(np.int8)
    cover = rng.choice([0, 0.1, 1, 7], 2**depth)
    tree = oblivious_tree(np.arange(depth), rng.normal(size=2**depth) * (cover > 0), cover)
    value = monotone.project_oblivious(tree, directions)
    for level, direction in enumerate(directions):
        assert (direction * np.diff(value.reshape([2] * depth), axis=level) >= 0).all()
    assert cover @ value == pytest.approx(cover @ tree.value, abs=1e-10)
    assert_identical(monotone.project_oblivious(replace(tree, value=value), directions), value)


@given(rngs, st.integers(1, 5), st.sampled_from([1, -1]))
def test_along_one_feature_the_projection_is_isotonic_regression(rng, depth, direction):
    # Levels that all cut one feature leave a chain of depth + 1 leaves that rows can reach.
    chain = np.cumsum([0, *rng.permutation(2 ** np.arange(depth))])
    value, cover = np.zeros((2, 2**depth))
    value[chain], cover[chain] = rng.normal(size=depth + 1), 0.1 + rng.random(depth + 1)
    tree = oblivious_tree(np.zeros(depth), value, cover)
    expected = isotonic_regression(
        value[chain], sample_weight=cover[chain], increasing=direction > 0
    )
    projected = monotone.project_oblivious(tree, np.array([direction], np.int8))
    np.testing.assert_allclose(projected[chain], expected, atol=1e-13)


def test_multiclass_models_refuse_monotone_constraints(grower):
    X, y = make_table(60, 2)
    with pytest.raises(ValueError, match=r"monotone_constraints.*3 classes"):
        BonsaiClassifier(grower=grower, monotone_constraints=[1, 0]).fit(X, as_classes(y, 3))


def path_features(tree, node=None):
    """Return the set of features on each path from a node to a leaf."""
    node = oracles.nested(tree) if node is None else node
    if not isinstance(node, tuple):
        return [frozenset()]
    below = path_features(tree, node[1]) + path_features(tree, node[2])
    return [features | {tree.feature[node[0]]} for features in below]


@dense
@pytest.mark.parametrize(
    ("groups", "unlisted"),
    [
        ([[0, 1]], [2, 3, 4]),
        ([[0], [1], [2], [3]], [4]),
        ([[0, 1], [1, 3], [0, 3]], [2, 4]),
    ],
)
@pytest.mark.parametrize("fraction", [1.0, 0.6])
def test_features_share_a_path_only_within_one_group(grower, device, groups, unlisted, fraction):
    X, y = make_table(n_features=5, missing=0.05)
    params = {"feature_fraction": fraction, "feature_fraction_bynode": fraction, "device": device}
    model = plain(grower=grower, n_estimators=30, interaction_constraints=groups, **params)
    paths = {path for tree in trees_of(model.fit(X, y)) for path in path_features(tree)}
    allowed = {frozenset(group) for group in (*groups, unlisted)}
    assert all(any(path <= group for group in allowed) for path in paths)
    assert allowed <= paths


def test_the_oblivious_grower_refuses_interaction_constraints():
    with pytest.raises(ValueError, match=r"oblivious.*interaction_constraints"):
        plain(grower="oblivious", interaction_constraints=[[0, 1]]).fit(*make_table(60))
