"""Exporting classifiers of several labels, and those of a callable objective."""

import numpy as np
import pytest

from bonsai import BonsaiClassifier
from tests._interop.readers import SMALL, assert_onnx_agrees, open_in_lightgbm
from tests.support.labels import focal, make_labels

X, Y = make_labels(missing=0.05)


@pytest.mark.parametrize("columns", [1, slice(2), slice(None)], ids=["binary", "two", "four"])
@pytest.mark.parametrize("objective", ["log_loss", focal], ids=["named", "focal"])
def test_both_formats_give_the_probabilities(objective, columns, grower, tmp_path):
    model = BonsaiClassifier(objective=objective, grower=grower, **SMALL).fit(X, Y[:, columns])
    assert_onnx_agrees(model, tmp_path / "onnx", X)
    expected = model.predict_proba(X)[:, 1 if columns == 1 else slice(None)]
    np.testing.assert_allclose(
        open_in_lightgbm(model, tmp_path / "text").predict(X), expected, 1e-14
    )
