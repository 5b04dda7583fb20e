"""SHAP interaction values against their definition, and against shap's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bonsai import BonsaiClassifier
from bonsai._core.matrix import Table
from bonsai._data.sources.host import HostSource
from bonsai._model.forest import Forest
from tests.support import as_classes, assert_identical, make_table, oracles
from tests.support.harness import model_of, plain, random_rows, random_tree, rngs, trees_of


def interactions(model, X, n_jobs=1):
    return model._inference.interactions(HostSource(Table(X)), None, n_jobs)


def brute_force(trees, base_scores, X):
    values = np.zeros((len(X), len(base_scores), X.shape[1] + 1, X.shape[1] + 1))
    values[:, :, -1, -1] = base_scores
    for index, tree in enumerate(trees):
        values[:, index % len(base_scores)] += [oracles.interaction_values(tree, row) for row in X]
    return values


@pytest.mark.parametrize("n_outputs", [1, 2])
@given(rngs, st.integers(1, 5))
def test_values_match_their_definition(n_outputs, rng, n_features):
    trees = [random_tree(rng, n_features, 12) for _ in range(2)]
    model = model_of(trees, n_features, rng.normal(size=n_outputs))
    X = random_rows(rng, 3, n_features)
    expected = brute_force(trees, model.base_scores, X)
    np.testing.assert_allclose(interactions(model, X), expected, atol=1e-12)


@pytest.mark.parametrize(
    "params",
    [
        {"multi_strategy": "one_output_per_tree"},
        {"multi_strategy": "multi_output_tree"},
        {"dart_drop_rate": 0.9, "subsample": 0.5},
    ],
    ids=["own trees", "shared trees", "dart"],
)
def test_a_fitted_models_values_match_their_definition(grower, device, params):
    X, y = make_table(200, 4, missing=0.1)
    shape = {"grower": grower, "max_depth": 4, "max_leaves": 9, "n_estimators": 2}
    model = plain(BonsaiClassifier, **shape, **params, lambda_l2=1.0, device=device)
    model.fit(X, as_classes(y, 3), y / 10)
    expected = brute_force(trees_of(model), model.model_.base_scores, X[:3])
    np.testing.assert_allclose(model.predict_interactions(X)[:3], expected, atol=1e-12)


def as_shap_tree(tree):
    nodes = []

    def add(node):
        nodes.append(None)
        index = len(nodes) - 1
        if not isinstance(node, tuple):
            cover = max(tree.cover[node], 1e-20)  # shap refuses an empty leaf
            nodes[index] = -1, -1, -1, -1, 0.0, [tree.value[node]], cover
            return index
        split, left, right = node[0], add(node[1]), add(node[2])
        ways = left, right, left if tree.missing_left[split] else right
        cover = nodes[left][-1] + nodes[right][-1]
        nodes[index] = *ways, tree.feature[split], tree.threshold[split], [0.0], cover
        return index

    add(oracles.nested(tree))
    names = ["children_left", "children_right", "children_default", "features", "thresholds"]
    names += ["values", "node_sample_weight"]
    return dict(zip(names, map(np.array, zip(*nodes, strict=True)), strict=True))


def test_values_equal_those_of_shap(grower):
    import shap

    X, y = make_table(3000, 20, missing=0.1)
    model = plain(grower=grower, n_estimators=8, learning_rate=0.5, max_depth=8, max_leaves=60)
    trees = trees_of(model.fit(X, y))
    explainer = shap.TreeExplainer({"trees": [as_shap_tree(tree) for tree in trees]})
    expected = explainer.shap_interaction_values(X[:70])
    assert np.abs(np.triu(expected, 1)).max() > 0.1
    np.testing.assert_allclose(
        model.predict_interactions(X[:70])[:, :-1, :-1], expected, atol=1e-11
    )


def test_a_very_long_path_loses_no_precision():
    """One leaf's game is a product, so its pairs have a sum over the sizes of coalitions."""
    n = 120
    chain = Forest.single(
        oblivious=False,
        is_split=[1, *[0, 1] * (n - 1), 0, 0],
        feature=np.arange(n),
        threshold=np.zeros(n),
        missing_left=np.zeros(n),
        gain=np.ones(n),
        value=np.append(np.zeros(n), 1),
        cover=np.append(0.5 ** np.arange(1, n + 1), 0.5**n),
    )
    [[values]] = interactions(model_of([chain], n), np.ones((1, n)))
    expected = sum(0.5 ** (n - size) for size in range(n - 1)) / (2 * (n - 1))
    np.testing.assert_allclose(values[np.triu_indices(n, 1)], expected, rtol=1e-10)


def test_a_rows_values_do_not_depend_on_its_block_or_thread():
    rng = np.random.default_rng(0)
    model = model_of([random_tree(rng, 20, 14) for _ in range(12)], 20, [0.0, 1.0])
    X = random_rows(rng, 200, 20)
    alone = [interactions(model, row[None])[0] for row in X]
    for n_jobs in (1, 3):
        assert_identical(interactions(model, X, n_jobs), alone)
