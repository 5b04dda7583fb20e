"""One tree for all outputs: its leaves and gains, and every feature beside it."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.base import clone
from sklearn.metrics import log_loss, mean_pinball_loss, r2_score

from bonsai import BonsaiClassifier, BonsaiClassifierCV, BonsaiRegressor
from bonsai._core.machine import instruction_sets
from bonsai._training.vector_leaves import VectorLeaves
from tests.support import FIXED, as_classes, assert_identical, file_bytes, make_table, through
from tests.support.harness import weights_of

SHARED = FIXED | {"multi_strategy": "multi_output_tree", "n_estimators": 5, "lambda_l2": 1.0}
K = 5
X, Y = make_table(1500, missing=0.03)
X[:, 5] = np.floor(12 * X[:, 5])
LABELS = as_classes(Y + 9 * (np.nan_to_num(X[:, 5]) % 3 == 0), K)
TARGETS = np.column_stack([Y, Y * Y / 20, 30 * np.nan_to_num(X[:, 3]), 40 - Y, LABELS])


def classifier(**params):
    return BonsaiClassifier(**SHARED | params)


def regressor(**params):
    return BonsaiRegressor(**SHARED | params)


def shares_splits(model, first_round=0):
    leaves = model.apply(X).reshape(len(X), model.n_iter_, -1)[:, first_round:]
    return bool((leaves == leaves[:, :, :1]).all() and leaves.any())


@pytest.mark.parametrize("weight_kind", [None, "whole", "spread"])
@pytest.mark.parametrize(("l1", "l2"), [(0, 5), (0.5, 0.25)])
@pytest.mark.parametrize("subsample", [1.0, 0.3])
def test_each_output_takes_its_own_newton_step(grower, device, weight_kind, l1, l2, subsample):
    """Classes take it over all rows, whichever were sampled for the splits."""
    weights = weights_of(weight_kind, np.random.default_rng(0), len(X))
    model = classifier(grower=grower, device=device, lambda_l1=l1, lambda_l2=l2)
    model.set_params(categorical_features=[5], subsample=subsample).fit(X, LABELS, weights)
    assert shares_splits(model)
    weights = np.ones(len(X)) if weights is None else weights
    raw, leaves = np.tile(model.model_.base_scores, (len(X), 1)), model.apply(X)
    trees = model.model_.trees
    assert [tree.output for tree in trees] == list(range(K)) * 5
    for index, tree in enumerate(trees):
        if tree.output == 0:
            p = softmax(raw, axis=1)
        own, leaf = p[:, tree.output], leaves[:, index]
        g = np.bincount(leaf, weights * (own - (tree.output == LABELS)), tree.n_leaves)
        h = np.bincount(leaf, weights * own * (1 - own), tree.n_leaves)
        expected = np.clip(-0.1 * (g - np.clip(g, -l1, l1)) / (h + l2), -2, 2)
        np.testing.assert_allclose(tree.leaf_values, expected, rtol=1e-7, atol=1e-9)
        cover = model.model_._ensemble.forest[index : index + 1].cover
        np.testing.assert_allclose(cover, np.bincount(leaf, weights, tree.n_leaves), atol=1e-6)
        raw[:, tree.output] += tree.leaf_values[leaf]
    np.testing.assert_allclose(model.decision_function(X), raw)


def test_no_leaf_of_classes_learns_from_a_hidden_row(monkeypatch):
    seen, fill = [], VectorLeaves.fill

    def watched(self, tree):
        seen.append(1.0 if self._outputs.selected is None else self._outputs.selected.mean())
        return fill(self, tree)

    monkeypatch.setattr(VectorLeaves, "fill", watched)
    BonsaiClassifier(n_estimators=200).fit(X, LABELS)
    assert seen[-200:] == [1.0] * 200
    assert 0.8 in seen


def test_the_gains_of_a_tree_are_the_fall_in_its_own_targets_loss(grower):
    model = regressor(grower=grower, n_estimators=1, learning_rate=1.0, lambda_l2=0.0)
    errors = TARGETS - model.set_params(min_child_hess=0.0).fit(X, TARGETS).predict(X)
    falls = len(X) * TARGETS.var(axis=0) - (errors**2).sum(axis=0)
    np.testing.assert_allclose(model.model_._ensemble.forest.gain.reshape(K, -1).sum(axis=1), falls)
    assert model.feature_importances_.argmax() == 3


@pytest.mark.parametrize("params", [{"subsample": 0.4}, {"sampler": "goss"}], ids=str)
def test_leaves_come_from_the_rows_that_grew_the_tree(device, params):
    """With twin targets the sketch is either of them, so the tree is the one a lone target gets."""
    params = params | {"n_estimators": 1, "max_leaves": 4, "device": device}
    twins, alone = regressor(**params).fit(X, np.c_[Y, Y]), regressor(**params).fit(X, Y)
    np.testing.assert_allclose(twins.predict(X), np.c_[alone.predict(X), alone.predict(X)], 1e-5)


@pytest.mark.parametrize("factor", [2.0**-300, 2.0**40, 2.0**300])
def test_the_unit_of_one_target_does_not_sway_the_splits(factor):
    units = np.array([1, factor, 1, 1, 1])
    params = {"lambda_l2": 0.0, "n_estimators": 10, "max_leaves": 6}
    plain, scaled = (regressor(**params).fit(X, TARGETS * own) for own in (1, units))
    np.testing.assert_allclose(scaled.predict(X) / units, plain.predict(X), rtol=1e-9)


def test_constant_targets_keep_their_values_and_hinder_no_other():
    predicted = regressor(n_estimators=60).fit(X, np.c_[np.full(len(X), 3.0), Y]).predict(X)
    assert (predicted[:, 0] == 3).all()
    assert r2_score(Y, predicted[:, 1]) > 0.9
    assert (regressor().fit(X, np.ones((len(X), 2))).predict(X) == 1).all()


def test_whole_weights_are_repeated_rows(grower):
    copies = np.random.default_rng(0).integers(0, 4, len(X))
    model = classifier(grower=grower, min_data_in_leaf=1, max_depth=3)
    repeated = clone(model).fit(X.repeat(copies, axis=0), LABELS.repeat(copies))
    assert_identical(model.fit(X, LABELS, copies).predict_proba(X), repeated.predict_proba(X))


def test_quantiles_refit_the_shared_leaves():
    levels = [0.1, 0.5, 0.9]
    model = regressor(quantile=levels, n_estimators=150, max_leaves=8, subsample=0.8).fit(X, Y)
    apart = clone(model).set_params(multi_strategy="one_output_per_tree").fit(X, Y)
    assert shares_splits(model)
    X_new, y_new = make_table(3000, missing=0.03, seed=1)
    for level, ours, theirs in zip(
        levels, model.predict(X_new).T, apart.predict(X_new).T, strict=True
    ):
        losses = [mean_pinball_loss(y_new, own, alpha=level) for own in (ours, theirs)]
        assert losses[0] < 1.1 * losses[1]


def test_a_callable_objective_gives_the_model_of_its_formula():
    own = regressor(objective=lambda y, raw: (raw - y, 1.0)).fit(X, TARGETS)
    np.testing.assert_allclose(own.predict(X), regressor().fit(X, TARGETS).predict(X), atol=1e-6)


@pytest.mark.parametrize(
    "params",
    [{}, {"dart_drop_rate": 0.5}, {"max_leaves": 300, "max_depth": 9, "min_data_in_leaf": 1}],
    ids=["plain", "dart", "large trees"],
)
def test_the_history_is_the_loss_of_the_model(grower, device, params):
    model = classifier(grower=grower, device=device, categorical_features=[5], **params)
    model.fit(X[:1200], LABELS[:1200], X_val=X[1200:], y_val=LABELS[1200:])
    for part, rows in {"train": slice(1200), "validation": slice(1200, None)}.items():
        expected = log_loss(LABELS[rows], model.predict_proba(X[rows]))
        assert model.history_[part][-1] == pytest.approx(expected, rel=1e-10)


def test_early_stopping_keeps_the_best_round(device):
    model = classifier(n_estimators=300, learning_rate=0.5, early_stopping_rounds=3, device=device)
    losses = model.fit(X, LABELS).history_["validation"]
    assert model.n_iter_ == losses.argmin() + 1 == len(losses) - 3
    assert shares_splits(model)


def test_a_warm_start_gives_the_model_of_one_fit(grower, device):
    params = {"grower": grower, "device": device, "subsample": 0.7, "warm_start": True}
    weights = (LABELS != 1).astype(float)  # an absent class has stumps between the shared trees
    for own in (None, weights):
        model = classifier(**params).fit(X, LABELS, own).set_params(n_estimators=9)
        whole = clone(model).fit(X, LABELS, own)
        assert file_bytes(model.fit(X, LABELS, own)) == file_bytes(whole)


@pytest.mark.parametrize("is_shared_first", [False, True])
def test_a_warm_start_may_change_the_strategy(is_shared_first):
    first, second = ["one_output_per_tree", "multi_output_tree"][:: -1 if is_shared_first else 1]
    model = classifier(multi_strategy=first, warm_start=True).fit(X, LABELS)
    before = model.decision_function(X)
    model.set_params(multi_strategy=second, n_estimators=15).fit(X, LABELS)
    assert_identical(model.model_.predict_raw(X, 5), before)
    assert shares_splits(model, 5) != is_shared_first
    assert log_loss(LABELS, model.predict_proba(X)) < 0.85 * log_loss(LABELS, softmax(before, 1))


def test_contributions_add_up_and_interactions_stay_within_their_groups():
    model = classifier(interaction_constraints=[[0], [1, 2, 3, 4, 5]]).fit(X, LABELS)
    values, shuffled = model.predict_contributions(X), np.c_[X[:, 0], X[::-1, 1:]]
    np.testing.assert_allclose(values.sum(axis=2), model.decision_function(X), atol=1e-9)
    np.testing.assert_allclose(
        model.predict_contributions(shuffled)[..., 0], values[..., 0], atol=1e-9
    )


def test_the_average_of_folds_keeps_shared_trees():
    model = BonsaiClassifierCV(classifier(n_estimators=30), cv=3).fit(X, LABELS)
    assert shares_splits(model)
    assert model.score(X, LABELS) > 0.7


def test_one_output_ignores_the_strategy():
    model = regressor(monotone_constraints={0: 1})
    apart = clone(model).set_params(multi_strategy="one_output_per_tree")
    assert_identical(model.fit(X, Y).predict(X), apart.fit(X, Y).predict(X))


def test_monotone_constraints_are_refused():
    with pytest.raises(ValueError, match="'multi_output_tree' cannot honour monotone_constraints"):
        regressor(monotone_constraints={0: 1}).fit(X, TARGETS)


def test_divergence_is_reported():
    with pytest.raises(ValueError, match="Training diverged"):
        regressor(learning_rate=1e100, n_estimators=20).fit(X, TARGETS)


@pytest.mark.parametrize(
    ("make", "y", "weight_kind", "params"),
    [
        (classifier, LABELS, None, {"subsample": 0.8, "feature_fraction_bynode": 0.5}),
        (classifier, LABELS, "whole", {"dart_drop_rate": 0.5, "categorical_features": [5]}),
        (classifier, LABELS, "spread", {"early_stopping_rounds": 2}),
        (regressor, TARGETS, "fractional", {"sampler": "goss"}),
        (regressor, TARGETS, None, {"objective": "huber", "subsample": 0.8}),
    ],
    ids=["sampled", "dart", "stopped", "goss", "refitted"],
)
def test_shared_trees_have_the_same_bytes_however_they_are_run(
    grower, device, make, y, weight_kind, params
):
    rows = np.arange(9000) % len(X)
    data = X[rows], y[rows], weights_of(weight_kind, np.random.default_rng(0), len(rows))
    model = make(grower=grower, n_jobs=1, **params)
    expected = file_bytes(through(model, instruction_set="baseline").fit(*data))
    for n_jobs, instruction_set in enumerate(instruction_sets(), 2):
        through(model, instruction_set=instruction_set).set_params(device=device, n_jobs=n_jobs)
        assert file_bytes(model.fit(*data)) == expected
