"""Looking inside a fitted model: stages, leaves, importances, text and explanations."""

import pickle
import re
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import bonsai
from bonsai import BonsaiClassifier, BonsaiRegressor, Dataset
from bonsai._model import container
from tests.support import as_classes, assert_identical, file_bytes, make_table

X, y = make_table(400, missing=0.05)
FRAME = pd.DataFrame(X, columns=list("abcdef"))

# Two columns of 0 and 1, with 100 rows of each pair, and a tree whose numbers are known.
GRID = pd.DataFrame({"small": [0, 1] * 200, "idle": 0, "large": [0, 0, 1, 1] * 100})
ONE_TREE = {"n_estimators": 1, "learning_rate": 1, "lambda_l2": 0}


def grid_model(grower, sample_weight=None):
    target = 2 * GRID["small"] + 8 * GRID["large"]
    return BonsaiRegressor(grower=grower, **ONE_TREE).fit(GRID, target, sample_weight)


@pytest.mark.parametrize(
    ("estimator", "target", "methods"),
    [
        (BonsaiRegressor(objective="poisson"), y, ["predict"]),
        (BonsaiRegressor(objective="quantile", quantile=[0.5, 0.4]), y, ["predict"]),
        (BonsaiClassifier(), y > 13, ["predict", "predict_proba", "decision_function"]),
        (BonsaiClassifier(), as_classes(y, 3), ["predict", "predict_proba", "decision_function"]),
    ],
)
def test_each_stage_is_the_prediction_of_a_shorter_fit(estimator, target, methods, grower):
    fits = [
        clone(estimator).set_params(grower=grower, n_estimators=n).fit(X, target) for n in (1, 2, 3)
    ]
    for method in methods:
        stages = list(getattr(fits[-1], f"staged_{method}")(X))
        assert_identical(stages, [getattr(fit, method)(X) for fit in fits])
    for n_rounds, fit in enumerate(fits, 1):
        assert_identical(fits[-1].model_.predict_raw(X, n_rounds), fit.model_.predict_raw(X))


def test_stages_belong_to_the_model_that_they_were_asked_of():
    for estimator, target, other in [
        (BonsaiRegressor(n_estimators=2, objective="gamma"), y, {"objective": "huber"}),
        (BonsaiClassifier(n_estimators=2), np.where(y > 13, 5, 7), {}),
    ]:
        expected = list(estimator.fit(X, target).staged_predict(X))
        stages = estimator.staged_predict(X)
        estimator.set_params(**other).fit(X, as_classes(y, 3))
        assert_identical(list(stages), expected)


def test_the_number_of_rounds_to_predict_with_is_checked():
    model = BonsaiRegressor(n_estimators=3).fit(X, y).model_
    assert_identical(model.predict_raw(X[:1], n_rounds=0), model.base_scores)
    for n_rounds in (-1, 4, 1.0):
        with pytest.raises(ValueError, match=f"'n_rounds'.*from 0 to 3.*got {n_rounds}"):
            model.predict_raw(X, n_rounds)


def test_small_numpy_integers_count_rounds_without_overflow():
    model = BonsaiClassifier(n_estimators=100, max_leaves=2).fit(X, as_classes(y, 3)).model_
    assert_identical(model.predict_raw(X, np.uint8(100)), model.predict_raw(X))


def test_the_leaves_that_apply_names_add_up_to_the_raw_scores(grower):
    fitted = BonsaiClassifier(grower=grower, n_estimators=3).fit(X, as_classes(y, 3))
    leaves, model = fitted.apply(X), fitted.model_
    assert leaves.shape == (400, 9)
    scores = np.tile(model.base_scores, (400, 1))
    for tree, own in zip(model.trees, leaves.T, strict=True):
        assert_identical(tree.predict(X), tree.leaf_values[own])
        assert np.bincount(own, minlength=tree.n_leaves).tolist() == tree._arrays.cover.tolist()
        scores[:, tree.output] += tree.predict(X)
    assert_identical(scores, fitted.decision_function(X))


def test_importances_are_the_gain_count_and_cover_of_the_splits(grower):
    fitted = grid_model(grower, np.full(400, 3))
    model = fitted.model_
    assert [(tree.depth, tree.n_leaves) for tree in model.trees] == [(2, 4)]
    assert model.importance("split").tolist() == [1 if grower == "oblivious" else 2, 0, 1]
    assert model.importance("gain").tolist() == [1200 * 1**2, 0, 1200 * 4**2]
    assert model.importance("cover").tolist() == [1200, 0, 1200]
    assert fitted.feature_importances_.tolist() == [1 / 17, 0, 16 / 17]
    with pytest.raises(ValueError, match="'gain', 'split', 'cover'; got 'weight'"):
        model.importance("weight")


def test_a_model_without_splits_can_be_inspected(grower):
    fitted = BonsaiRegressor(grower=grower, n_estimators=2).fit(X, np.full(400, 7))
    assert_identical(fitted.feature_importances_, np.zeros(6))
    assert_identical(fitted.model_.importance("cover"), np.zeros(6))
    assert fitted.apply(X[:1]).tolist() == [[0, 0]]
    assert fitted.predict_contributions(X[:1]).tolist() == [[0, 0, 0, 0, 0, 0, 7]]
    assert fitted.model_.dump().count("leaf 0") == 2


def test_the_dump_shows_names_thresholds_and_leaves(grower):
    text = grid_model(grower).model_.dump()
    small = [] if grower == "oblivious" else ["small"]
    assert re.findall(r"(\w+) <= 0.5", text) == ["large", "small", *small]
    assert re.findall(r"leaf (\d): (\S+)", text) == [
        ("0", "-5"),
        ("1", "-3"),
        ("2", "3"),
        ("3", "5"),
    ]


def test_a_tree_deeper_than_pythons_stack_can_be_inspected():
    values = np.arange(sys.getrecursionlimit() + 100.0)[:, None]
    estimator = BonsaiRegressor(max_leaves=None, min_data_in_leaf=1, max_bin=65_536, **ONE_TREE)
    fitted = estimator.fit(values, values[:, 0] % 2)
    assert fitted.model_.trees[0].depth > sys.getrecursionlimit()
    assert fitted.model_.dump().count("leaf") == len(values)
    assert fitted.model_.importance("cover")[0] > len(values)
    np.testing.assert_allclose(fitted.predict_contributions(values[:2]), [[-0.5, 0.5], [0.5, 0.5]])


def test_a_model_is_immutable_also_after_pickling():
    fitted = BonsaiRegressor(n_estimators=2).fit(X, y)
    for model in (fitted.model_, pickle.loads(pickle.dumps(fitted.model_))):
        assert isinstance(model, bonsai.Model)
        with pytest.raises(AttributeError, match="immutable"):
            model.base_scores = np.zeros(1)
        with pytest.raises(AttributeError, match="immutable"):
            del model.base_scores
        for array in (model.base_scores, model.trees[0].leaf_values):
            with pytest.raises(ValueError, match="read-only"):
                array[0] = 0


def test_a_model_without_gain_and_cover_predicts_but_refuses_importances_and_shap(grower, tmp_path):
    fitted = BonsaiRegressor(grower=grower, n_estimators=3).fit(X, y)
    header, arrays = container.unpack(file_bytes(fitted))
    path = tmp_path / "bare"
    path.write_bytes(container.pack(header, arrays | dict.fromkeys(["gain", "cover"], np.empty(0))))
    bare = bonsai.load(path)
    assert_identical(bare.predict(X), fitted.predict(X))
    assert_identical(bare.model_.importance("split"), fitted.model_.importance("split"))
    assert "cover" not in bare.model_.dump()
    for estimator in (
        bare,
        bonsai.load(path).set_params(warm_start=True, n_estimators=4).fit(X, y),
    ):
        for use in (
            lambda estimator: estimator.feature_importances_,
            lambda estimator: estimator.model_.importance("cover"),
            lambda estimator: estimator.predict_contributions(X),
            lambda estimator: estimator.predict_interactions(X),
        ):
            with pytest.raises(ValueError, match="without the gain and cover"):
                use(estimator)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_explain_wraps_the_contributions_as_shap_lays_them_out(n_classes):
    import shap

    labels = np.array(["x", "y", "z"])[as_classes(y, n_classes)]
    fitted = BonsaiClassifier(n_estimators=3, missing=-1).fit(FRAME, labels)
    explanation, values = fitted.explain(FRAME.fillna(-1)), fitted.predict_contributions(FRAME)
    assert isinstance(explanation, shap.Explanation)
    assert values.shape == ((400, 7) if n_classes == 2 else (400, 3, 7))
    assert list(explanation.feature_names) == list("abcdef")
    np.testing.assert_array_equal(explanation.data, X)
    if n_classes == 3:
        assert list(explanation.output_names) == ["x", "y", "z"]
        explanation, values = explanation[:, :, 1], values[:, 1]
    assert_identical(explanation.base_values, values[:, -1])
    assert_identical(explanation[:, "c"].values, values[:, 2])


@pytest.mark.parametrize("n_rows", [1, 3, 6])
def test_explain_labels_the_right_axes_when_their_lengths_coincide(n_rows):
    fitted = BonsaiClassifier(n_estimators=3).fit(FRAME.iloc[:, 2:5], as_classes(y, 3))
    rows = FRAME.iloc[:n_rows, 2:5]
    explanation, values = fitted.explain(rows), fitted.predict_contributions(rows)
    assert_identical(explanation[:, "d", 2].values, values[:, 2, 1])
    one = explanation[0, :, 2]
    assert list(one.feature_names) == ["c", "d", "e"]
    assert one.base_values == values[0, 2, -1]


def test_explain_shows_a_datasets_values_as_the_upper_edges_of_their_bins():
    fitted = BonsaiRegressor(n_estimators=3).fit(X, y)
    shown = fitted.explain(Dataset(X, reference=fitted)).data
    assert ((shown >= X) | (np.isnan(shown) & np.isnan(X))).all()
    assert_identical(fitted.predict(shown), fitted.predict(X))


def test_explain_without_shap_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "shap", None)
    with pytest.raises(ImportError, match="pip install shap"):
        BonsaiRegressor(n_estimators=1).fit(X, y).explain(X)
