"""A loss is one class: everything else follows from what it says of itself."""

import lightgbm
import numpy as np
import onnxruntime
import pytest

from bonsai import BonsaiRegressor
from bonsai._objectives import regression
from bonsai._objectives.links import Link
from bonsai.export import to_lightgbm, to_onnx
from tests.support import make_table

X, y = make_table(200)


@pytest.fixture
def new_loss(monkeypatch):
    """Define a loss, and let the regressor take its name as it would have on import."""

    def define(**attributes):
        monkeypatch.setitem(regression.BY_NAME, "new", None)
        attributes |= {"name": "new", "title": "New loss", "fixed_parameter": 1.25}
        type("New", (regression.Deviance,), attributes)
        rule = type(BonsaiRegressor._objectives)(regression.BY_NAME.__contains__, "a name")
        monkeypatch.setattr(BonsaiRegressor, "_objectives", rule)
        return BonsaiRegressor(objective="new", n_estimators=5).fit(X, y)

    return define


def test_a_new_loss_is_exported_with_its_link(new_loss, tmp_path):
    fitted = new_loss()
    to_lightgbm(fitted, tmp_path / "model.txt")
    to_onnx(fitted, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    expected = np.exp(fitted.model_.predict_raw(X))
    np.testing.assert_allclose(fitted.predict(X), expected)
    np.testing.assert_allclose(session.run(["prediction"], {"X": X})[0][:, 0], expected)
    np.testing.assert_allclose(
        lightgbm.Booster(model_file=tmp_path / "model.txt").predict(X), expected
    )


@pytest.mark.parametrize("export", [to_lightgbm, to_onnx])
def test_a_link_that_a_format_lacks_is_refused(new_loss, export, tmp_path):
    class Cubic(Link):
        def inverse(self, scores):
            return scores**3

    with pytest.raises(ValueError, match="cubic link"):
        export(new_loss(link=Cubic()), tmp_path / "model")
