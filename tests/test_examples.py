"""The reader of model files in examples/ gives bonsai's scores exactly."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

from bonsai import BonsaiClassifier
from examples.read_model import raw_scores, read


def scores_from_file(model, rows, folder):
    model.save(folder / "model.bonsai")
    header, arrays = read(folder / "model.bonsai")
    return np.array([raw_scores(header, arrays, row) for row in rows])


@pytest.mark.parametrize("grower", ["leafwise", "oblivious"])
def test_categories_and_missing_values(grower, tmp_path):
    X, y = load_iris(return_X_y=True)
    X[::7, 2], X[::5, 3], X[::11, 3] = np.nan, -0.1, np.float32(-0.1)
    X = X.astype(object)
    X[:, 0] = [f"{length:.1f} cm" for length in X[:, 0]]
    model = BonsaiClassifier(
        grower=grower, n_estimators=3, max_bin=20, missing=-0.1, categorical_features=[0]
    ).fit(X[::2], y[::2])
    assert np.array_equal(scores_from_file(model, X, tmp_path), model.decision_function(X))


def test_calendar_parts(tmp_path):
    seconds = np.random.default_rng(0).integers(0, 10**9, 2000)
    days = pd.DataFrame({"day": seconds.astype("M8[s]")})
    model = BonsaiClassifier(grower="oblivious", n_estimators=20, max_bin=20)
    model.fit(days, days.day.dt.day_of_week > 4)
    scores = scores_from_file(model, seconds[:100, None].tolist(), tmp_path)
    assert np.array_equal(scores[:, 0], model.decision_function(days[:100]))
