"""Exports of rankers and survival models give their scores."""

import pytest

from bonsai import BonsaiRanker, BonsaiSurvival
from tests._interop.readers import assert_lightgbm_agrees, assert_onnx_agrees
from tests.support.queries import QUICK, make_queries, make_survival


@pytest.mark.parametrize("objective", ["lambdarank", "cox", "aft"])
def test_both_formats_predict_the_same(objective, tmp_path):
    if objective == "lambdarank":
        X, y, groups = make_queries([10] * 40)
        model = BonsaiRanker(**QUICK).fit(X, y, groups=groups)
    else:
        X, y, _ = make_survival(400)
        model = BonsaiSurvival(objective=objective, **QUICK).fit(X, y)
    assert_onnx_agrees(model, tmp_path / "m.onnx", X)
    assert_lightgbm_agrees(model, tmp_path / "m.txt", X)
