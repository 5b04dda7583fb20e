"""Exported models, run in onnxruntime and LightGBM."""

import os
import sys

import lightgbm
import numpy as np
import onnx
import pandas as pd
import pytest
import shap
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import RFE
from sklearn.pipeline import make_pipeline

from bonsai import BonsaiClassifier, BonsaiClassifierCV, BonsaiRegressor, BonsaiRegressorCV, load
from bonsai._interop import lightgbm_text, onnx_graph
from bonsai.compat import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from bonsai.export import to_lightgbm, to_onnx
from tests._interop.readers import (
    SMALL,
    assert_lightgbm_agrees,
    assert_nearly_identical,
    assert_onnx_agrees,
    open_in_lightgbm,
    raw_scores,
    run_onnx,
)
from tests.support import as_classes, assert_identical, make_table

BOTH = pytest.mark.parametrize("export", [to_onnx, to_lightgbm])
ID_COLUMN = 2


def squared_error(y, raw):
    return raw - y, np.ones_like(y)


def awkward_table(missing=np.nan):
    """Return a table with gaps, infinities, a column that only its gaps explain, and ids."""
    X, y = make_table(700)
    rng = np.random.RandomState(1)
    X = 2 * X - 1
    X[:, ID_COLUMN] = 3 * rng.randint(40, size=len(y))
    y += 2 * (X[:, ID_COLUMN] % 7)
    X[X[:, 3] > 0.8, 3], X[X[:, 3] < -0.8, 3], X[:, 5] = np.inf, -np.inf, 1
    gaps = rng.random_sample(X.shape) < [0.1, 0, 0.1, 0.1, 0.1, 0.3]
    X[gaps] = missing
    X[gaps[:, ID_COLUMN], ID_COLUMN] = np.nan
    return X, y + gaps @ [9, 0, 9, -4, 3, 6] + 5


def probes(estimator, X):
    """Return X, and rows of it with one value on or beside a threshold, or otherwise special."""
    model, rng = estimator.model_, np.random.RandomState(2)
    missing = model._ensemble.schema.missing
    special = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e308, -1e308, -999.0]
    blocks = [X]
    for feature in range(X.shape[1]):
        if feature in model._ensemble.schema.categories:
            values = np.append(special, np.arange(-2, 140))
        else:
            cuts = model._ensemble.forest.threshold[model._ensemble.forest.feature == feature]
            values = np.unique([*special, missing, float(np.float32(missing)), *cuts])
            with np.errstate(over="ignore"):
                values = np.concatenate(
                    [values, *(np.nextafter(values, s * np.inf) for s in (-1, 1))]
                )
        rows = X[rng.randint(len(X), size=20 * len(values))]
        rows[:, feature] = np.tile(values, 20)
        blocks.append(rows)
    return np.concatenate(blocks)


def assert_both_agree(estimator, path, X):
    assert_onnx_agrees(estimator, path, X)
    assert_lightgbm_agrees(estimator, path, X)


def fit_awkward(kind, target=lambda y: y, **settings):
    """Both formats can say this model. Encodings have tests of their own."""
    X, y = awkward_table(settings.get("missing", np.nan))
    fitted = kind(**SMALL | settings, categorical_features=[ID_COLUMN], encode_categories=False)
    fitted.fit(X, target(y))
    return fitted, probes(fitted, X)


@pytest.mark.parametrize(
    "objective",
    [
        "squared_error",
        "absolute_error",
        "huber",
        "quantile",
        "poisson",
        "gamma",
        "tweedie",
        squared_error,
    ],
)
def test_regressors(objective, grower, path):
    fitted, rows = fit_awkward(BonsaiRegressor, objective=objective, grower=grower)
    assert fitted.model_._ensemble.forest.set_size.any()
    assert_both_agree(fitted, path, rows)


@pytest.mark.parametrize("n_classes", [1, 2, 3])
def test_classifiers(n_classes, grower, path):
    fitted, rows = fit_awkward(BonsaiClassifier, lambda y: as_classes(y, n_classes), grower=grower)
    assert_both_agree(fitted, path, rows)


@pytest.mark.parametrize("missing", [-999, 0, 0.1, np.inf, -np.inf])
def test_a_number_that_means_missing(missing, grower, path):
    fitted, rows = fit_awkward(BonsaiRegressor, missing=missing, grower=grower)
    assert_both_agree(fitted, path, rows)


@pytest.mark.parametrize("objective", ["squared_error", "absolute_error", "poisson"])
def test_several_targets(objective, grower, path):
    fitted, rows = fit_awkward(
        BonsaiRegressor, lambda y: np.c_[y, 90 - y], objective=objective, grower=grower
    )
    assert_onnx_agrees(fitted, path, rows)
    if objective == "poisson":
        with pytest.raises(ValueError, match="log link of objective='poisson' to several targets"):
            to_lightgbm(fitted, path)
    else:
        assert_lightgbm_agrees(fitted, path, rows)


def test_quantiles_are_uncrossed(grower, path):
    levels = [0.55, 0.45, 0.5]
    fitted, rows = fit_awkward(
        BonsaiRegressor, objective="quantile", quantile=levels, grower=grower
    )
    assert (fitted.predict(rows) != raw_scores(fitted, rows)).any()
    assert_onnx_agrees(fitted, path, rows)
    with pytest.raises(ValueError, match="cannot sort several quantiles"):
        to_lightgbm(fitted, path)


@pytest.mark.parametrize(
    "settings",
    [
        {"early_stopping_rounds": 1, "n_estimators": 50},
        {"dart_drop_rate": 0.5},
        {"min_gain_to_split": 1e9},
        {"max_bin": 8},
        {"max_depth": None, "max_leaves": None, "min_data_in_leaf": 1},
    ],
    ids=["best round", "dart", "no splits", "pooled levels", "deep"],
)
def test_other_kinds_of_forest(settings, path):
    fitted, rows = fit_awkward(BonsaiRegressor, **settings)
    assert_both_agree(fitted, path, rows)


def test_a_loaded_model_with_trees_of_both_types(path):
    fitted, rows = fit_awkward(BonsaiRegressor)
    fitted.set_params(warm_start=True, n_estimators=9, grower="oblivious").fit(*awkward_table())
    fitted.save(path)
    assert_both_agree(load(path), path, rows)


@pytest.mark.parametrize(
    "estimator",
    [
        BonsaiRegressorCV(BonsaiRegressor(**SMALL), cv=2),
        BonsaiClassifierCV(BonsaiClassifier(**SMALL), cv=2),
        HistGradientBoostingRegressor("poisson", max_iter=4),
        HistGradientBoostingClassifier(max_iter=4),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_cv_and_drop_in_estimators(estimator, path):
    X, y = awkward_table()
    estimator.fit(X, as_classes(y, 3))
    assert_both_agree(estimator, path, probes(estimator.estimator_, X))


def test_groups_at_the_infinities_and_a_cut_at_zero(grower, path):
    X = np.repeat([-np.inf, -1, 1, np.inf, np.nan], 20)[:, np.newaxis]
    fitted = BonsaiRegressor(**SMALL, grower=grower).fit(X, np.repeat([3, 0, 9, 5, 20], 20))
    assert len(set(fitted.predict(X))) == 5
    assert_both_agree(fitted, path, probes(fitted, X))
    beside_zero = lightgbm.Booster(model_file=path).predict(np.array([[1e-35], [1.1e-35]]))
    assert_identical(beside_zero, fitted.predict([[0], [1.1e-35]]))


def test_the_children_of_a_root_never_share_an_index(path):
    """onnxruntime 1.21 to 1.23 would take that root for a leaf."""
    X, y = load_iris(return_X_y=True)
    for settings in ({}, SMALL, SMALL | {"min_gain_to_split": 1e9}):
        for labels in (y, 2 - y, (y + 1) % 3, (y + 2) % 3, y == 0):
            assert_onnx_agrees(BonsaiClassifier(**settings).fit(X, labels), path, X)
            (node,) = (n for n in onnx.load(path).graph.node if n.op_type == "TreeEnsemble")
            lists = {attribute.name: np.array(attribute.ints) for attribute in node.attribute}
            is_shared = lists["nodes_truenodeids"] == lists["nodes_falsenodeids"]
            assert not is_shared[lists["tree_roots"]].any()


@pytest.mark.parametrize(("n_ids", "ir_version"), [(4, 10), (240, 11)])
def test_sets_suit_old_runtimes_or_the_file_turns_them_away(n_ids, ir_version, path):
    """1.21 and 1.22 misread members up to 64, and copy a subtree for each member."""
    rng = np.random.RandomState(0)
    X, effects = rng.randint(n_ids, size=(12_000, 3)), rng.normal(size=n_ids)
    fitted = BonsaiRegressor(**SMALL, categorical_features=[0, 1, 2])
    to_onnx(fitted.fit(X, effects[X].sum(axis=1)), path)
    written = onnx.load(path)
    (node,) = (node for node in written.graph.node if node.op_type == "TreeEnsemble")
    members = onnx.numpy_helper.to_array(onnx.helper.get_node_attr_value(node, "membership_values"))
    assert np.nanmin(members) > 64
    assert written.ir_version == ir_version


def test_thousands_of_levels(grower, path):
    ids = np.arange(12_000) % 3000
    effects = np.random.RandomState(0).normal(size=3000)
    fitted = BonsaiRegressor(**SMALL, grower=grower, max_bin=2500, categorical_features=[0])
    fitted.set_params(encode_categories=False).fit(ids[:, np.newaxis], effects[ids])
    assert fitted.model_._ensemble.forest.set_size.max() > 70
    assert_both_agree(fitted, path, np.arange(-1.0, 3100)[:, np.newaxis])


def test_frames_with_text_and_any_numbers_as_levels(grower, path):
    rng = np.random.RandomState(0)
    levels = {
        "home town": ["Oslo", "Zürich", "東京", 'a "b",\nc', *"efghij", "unseen"],
        "label": [2**53 + step for step in range(11)],
        "size": [-1.5, 0.0, 0.25, *range(1, 8), 0.3],
        "floor": [10, 0, 7, *range(20, 27), 8],
    }

    def sample(n_levels):
        codes = rng.randint(n_levels, size=(4, 900))
        frame = pd.DataFrame(
            {n: np.array(v)[c] for (n, v), c in zip(levels.items(), codes, strict=True)}
        )
        frame = frame.astype("category").assign(home_town=rng.choice([-999, 1.0, 2.0], 900))
        frame.loc[::9, ["home town", "size"]] = np.nan
        return frame, (codes * 7 % 5).sum(axis=0) + frame["home_town"] % 4

    fitted = BonsaiRegressor(**SMALL, grower=grower, max_bin=9, missing=-999).fit(*sample(10))
    assert fitted.feature_importances_.all()
    frame, _ = sample(11)
    inputs = {name: np.asarray(column) for name, column in frame.items()}
    inputs["label_"], inputs["floor"] = inputs.pop("label"), inputs["floor"].astype(float)
    inputs["home town"] = frame["home town"].astype(object).fillna("").to_numpy(object)
    assert_onnx_agrees(fitted, path, frame, inputs)
    assert_lightgbm_agrees(fitted, path, frame)
    names = lightgbm.Booster(model_file=path).dump_model()["feature_names"]
    assert names == ["home_town", "label", "size", "floor", "home_town_"]


@pytest.mark.parametrize(
    "labels",
    [["no", "sí"], [False, True], [-1, 3, 2**60 + 1], [1.0, 4.0], np.array([3, 9], object)],
    ids=str,
)
def test_onnx_returns_the_labels(labels, path):
    X, y = make_table()
    fitted = BonsaiClassifier(**SMALL).fit(X, np.asarray(labels)[as_classes(y, len(labels))])
    assert_onnx_agrees(fitted, path, X)


@pytest.mark.parametrize("weighted", [False, True])
def test_lightgbm_and_shap_explain_the_file_as_bonsai_does(weighted, grower, path):
    X, y = make_table(missing=0.1)
    fitted = BonsaiRegressor(**SMALL, grower=grower).fit(X, y, y / 20 if weighted else None)
    booster, expected = open_in_lightgbm(fitted, path), fitted.predict_contributions(X)
    np.testing.assert_allclose(booster.predict(X, pred_contrib=True), expected, atol=1e-5)
    np.testing.assert_allclose(shap.TreeExplainer(booster)(X).values, expected[:, :-1], atol=1e-5)
    np.testing.assert_allclose(booster.feature_importance("gain"), fitted.model_.importance(), 1e-5)


def test_tiny_thresholds_are_exact_in_onnx_and_refused_for_lightgbm(path):
    X, y = make_table()
    fitted = BonsaiRegressor(**SMALL).fit(X * 1e-50, y)
    assert_onnx_agrees(fitted, path, probes(fitted, X * 1e-50))
    with pytest.raises(ValueError, match=r"Column 'x3' is split at .*e-51.* as zero"):
        to_lightgbm(fitted, path)


@pytest.mark.parametrize(
    ("export", "categories", "message"),
    [
        (to_onnx, ["a", "b", 1, 2], "column 'x0' are both text and numbers"),
        (to_onnx, [0.5, 1.5, 2**60 + 1, 2**60 + 3], "column 'x0' are numbers that fit neither"),
        (to_lightgbm, [-2, -1, 1, 2], "Column 0 has the category -[12]"),
        (to_lightgbm, [0.25, 0.5, 1, 2], "Column 0 has the category 0.2?5"),
        (to_lightgbm, [1, 2, 10**9, 10**9 + 1], "Column 0 has the category 100000000[01]"),
    ],
)
def test_categories_that_cannot_be_expressed_are_refused(export, categories, message, path):
    X = np.array(categories * 20, object)[:, np.newaxis]
    fitted = BonsaiRegressor(**SMALL, categorical_features=[0]).fit(X, [0, 1, 2, 3] * 20)
    with pytest.raises(ValueError, match=message):
        export(fitted, path)
    assert not path.exists()


def test_labels_beyond_every_onnx_type_are_refused(path):
    fitted = BonsaiClassifier(**SMALL).fit([[0], [1]], np.array([1, 2**70], object))
    with pytest.raises(ValueError, match="No ONNX type holds the class labels"):
        to_onnx(fitted, path)


def test_models_too_large_for_a_format_are_refused(path, monkeypatch):
    fitted, _ = fit_awkward(BonsaiRegressor, missing=-999)
    monkeypatch.setattr(onnx_graph, "_MOST_BYTES", 1000)
    monkeypatch.setattr(lightgbm_text, "_MOST_COPIED_LEAVES", 100)
    with pytest.raises(ValueError, match="whose files hold 2 GiB"):
        to_onnx(fitted, path)
    with pytest.raises(ValueError, match=r"missing=-999.* too large"):
        to_lightgbm(fitted, path)


@BOTH
def test_only_fitted_bonsai_estimators_are_taken(export, path):
    for estimator in (BonsaiRegressor(), BonsaiRegressorCV(), HistGradientBoostingRegressor()):
        with pytest.raises(NotFittedError):
            export(estimator, path)
    with pytest.raises(TypeError, match=r"not a sklearn\.pipeline\.Pipeline"):
        export(make_pipeline(BonsaiRegressor()), path)
    with pytest.raises(TypeError, match=r"not a sklearn\..*RFE"):
        export(RFE(BonsaiRegressor(**SMALL)).fit(*make_table()), path)


@BOTH
def test_a_failed_write_leaves_the_old_file(export, path, monkeypatch):
    def fail(_):
        raise OSError("disk full")

    path.write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="disk full"):
        export(BonsaiRegressor(**SMALL).fit(*make_table()), path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_only_to_onnx_needs_another_library(path, monkeypatch):
    fitted = BonsaiRegressor(**SMALL).fit(*make_table())
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    to_lightgbm(fitted, path)
    with pytest.raises(ImportError, match="pip install 'onnx"):
        to_onnx(fitted, path)


def assert_onnx_adds_offsets(fitted, path, X, inputs):
    """It adds them after the trees, and bonsai before, so the last bits may differ."""
    expected = {"raw_score": raw_scores(fitted, X)}
    if hasattr(fitted, "classes_"):
        expected |= {"label": fitted.predict(X), "probabilities": fitted.predict_proba(X)}
    else:
        expected["prediction"] = fitted.predict(X)
    for name, found in run_onnx(fitted, path, inputs).items():
        np.testing.assert_allclose(found, expected[name].reshape(found.shape), 1e-14, 1e-14)


@pytest.mark.parametrize("column", [0, 3, 6])
@pytest.mark.parametrize("kind", ["poisson", "quantiles", 2, 3])
def test_onnx_adds_an_offset_column(kind, column, grower, path):
    X, y = awkward_table()
    rows = np.insert(X, column, np.log(1 + np.arange(len(y)) % 7), axis=1)
    params = SMALL | {"grower": grower, "offset_column": column}
    params["categorical_features"] = [ID_COLUMN + (column <= ID_COLUMN)]
    if isinstance(kind, int):
        fitted = BonsaiClassifier(**params).fit(rows, as_classes(y, kind))
    else:
        params |= {"objective": kind} if kind == "poisson" else {"quantile": [0.2, 0.8]}
        fitted = BonsaiRegressor(**params).fit(rows, y)
    rows[::2, column] += 1.5
    assert_onnx_adds_offsets(fitted, path, rows, rows)


def test_onnx_adds_an_offset_column_that_stands_among_text(path):
    X, y = make_table(300, 2)
    frame = pd.DataFrame({"shop": np.where(X[:, 0] > 0.5, "a", "b"), "o": y % 1, "x": X[:, 1]})
    fitted = BonsaiRegressor(objective="gamma", offset_column="o", **SMALL).fit(frame, y)
    inputs = {name: own.to_numpy() for name, own in frame.items()}
    assert_onnx_adds_offsets(fitted, path, frame, inputs)


def test_lightgbm_refuses_an_offset_column_and_the_remedy_works(path):
    X, y = make_table(300)
    fitted = BonsaiRegressor(offset_column=5, **SMALL).fit(X, y)
    with pytest.raises(ValueError, match=r"cannot add an offset_column.*fit with offset="):
        to_lightgbm(fitted, path)
    assert not path.exists()
    booster = open_in_lightgbm(BonsaiRegressor(**SMALL).fit(X[:, :5], y, offset=X[:, 5]), path)
    assert_nearly_identical(booster.predict(X[:, :5], raw_score=True) + X[:, 5], fitted.predict(X))
