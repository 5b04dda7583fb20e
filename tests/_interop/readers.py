"""Running exported files in onnxruntime and LightGBM."""

import lightgbm
import numpy as np
import onnx
import onnxruntime
import pytest

from bonsai.export import to_lightgbm, to_onnx
from tests.support import FIXED, assert_identical

SMALL = FIXED | {"n_estimators": 6, "max_depth": 4, "min_data_in_leaf": 5, "learning_rate": 0.5}


def run_onnx(estimator, path, X, **keywords):
    to_onnx(estimator, path, **keywords)
    onnx.checker.check_model(onnx.load(path), full_check=True)
    if onnx.load(path).ir_version > 10 and onnxruntime.__version__.startswith(("1.21.", "1.22.")):
        with pytest.raises(Exception, match="Unsupported model IR version"):
            onnxruntime.InferenceSession(path)
        pytest.skip("this model needs onnxruntime 1.23")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # with more, the order of the sums varies
    session = onnxruntime.InferenceSession(path, options)
    results = session.run(None, X if isinstance(X, dict) else {"X": X})
    return {output.name: r for output, r in zip(session.get_outputs(), results, strict=True)}


def open_in_lightgbm(estimator, path):
    to_lightgbm(estimator, path)
    return lightgbm.Booster(model_file=path)


def raw_scores(estimator, X):
    return getattr(estimator, "estimator_", estimator).model_.predict_raw(X)


def assert_nearly_identical(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(actual, expected, 1e-14)


def assert_onnx_agrees(estimator, path, X, inputs=None, **keywords):
    outputs = run_onnx(estimator, path, X if inputs is None else inputs, **keywords)
    assert_identical(outputs["raw_score"], raw_scores(estimator, X).reshape(len(X), -1))
    if hasattr(estimator, "classes_"):
        assert outputs["label"].tolist() == estimator.predict(X).tolist()
        np.testing.assert_allclose(outputs["probabilities"], estimator.predict_proba(X), 1e-14)
    else:
        expected = estimator.predict(X).reshape(len(X), -1)
        assert_nearly_identical(outputs["prediction"], expected)


def assert_lightgbm_agrees(estimator, path, X):
    if isinstance(X, np.ndarray):
        X = X[~((np.abs(X) <= 1e-35) & (X != 0)).any(axis=1)]  # LightGBM reads those as zero
    booster = open_in_lightgbm(estimator, path)
    assert_identical(booster.predict(X, raw_score=True), raw_scores(estimator, X))
    expected = getattr(estimator, "predict_proba", estimator.predict)(X)
    if hasattr(estimator, "classes_") and len(estimator.classes_) <= 2:
        expected = expected[:, -1]
    assert_nearly_identical(booster.predict(X), expected)
