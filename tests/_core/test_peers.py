"""With a bin for each value, other libraries grow the same trees."""

import numpy as np
import pytest

from bonsai import BonsaiClassifier, BonsaiRegressor
from tests.support import as_classes, make_table
from tests.support.harness import plain, weights_of

SHARED = {"n_estimators": 10, "learning_rate": 0.3, "min_child_hess": 2.1, "lambda_l2": 1.0}


def fit(task, missing, weight_kind, **params):
    """Return a fitted estimator and its data, whose columns have 20 values each."""
    X, y = make_table(500, 5, missing=missing)
    X, weights = np.floor(20 * X), weights_of(weight_kind, np.random.default_rng(0), 500)
    kind, y = (BonsaiClassifier, as_classes(y, 2)) if task == "binary" else (BonsaiRegressor, y)
    return plain(kind, **SHARED | params).fit(X, y, weights), X, y, weights


@pytest.mark.parametrize("task", ["regression", "binary"])
@pytest.mark.parametrize(
    ("missing", "weight_kind", "params"),
    [
        (0, None, {}),
        (0.1, None, {}),
        (0.1, "fractional", {"lambda_l1": 0.7, "lambda_l2": 3.0}),
        (0, "whole", {"min_gain_to_split": 2.5}),
        (0, None, {"monotone_constraints": (1, 0, -1, 1, 0)}),
        (0, None, {"interaction_constraints": [[0, 1], [2, 3, 4]]}),
    ],
)
def test_depthwise_training_predictions_match_xgboosts(task, missing, weight_kind, params):
    import xgboost

    model, X, y, weights = fit(task, missing, weight_kind, max_depth=4, **params)
    settings = {
        "objective": "binary:logistic" if task == "binary" else "reg:squarederror",
        "tree_method": "hist",
        "eta": model.learning_rate,
        "max_depth": model.max_depth,
        "min_child_weight": model.min_child_hess,
        "lambda": model.lambda_l2,
        "alpha": model.lambda_l1,
        "gamma": model.min_gain_to_split,
        "nthread": 1,
    } | {name: str(value) for name, value in params.items() if name.endswith("constraints")}
    start = np.full(len(y), model.model_.base_scores[0])
    data = xgboost.DMatrix(X, y, weight=weights, base_margin=start, nthread=1)
    expected = xgboost.train(settings, data, model.n_estimators).predict(data, output_margin=True)
    np.testing.assert_allclose(model.model_.predict_raw(X), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("task", ["regression", "binary"])
@pytest.mark.parametrize(("missing", "weight_kind"), [(0, None), (0.1, "fractional")])
def test_leafwise_training_predictions_match_lightgbms(task, missing, weight_kind):
    import lightgbm

    params = {"grower": "leafwise", "max_depth": None, "max_leaves": 9}
    model, X, y, weights = fit(task, missing, weight_kind, **params)
    settings = {
        "objective": task,
        "learning_rate": model.learning_rate,
        "num_leaves": model.max_leaves,
        "min_data_in_leaf": 0,
        "min_data_in_bin": 1,
        "min_sum_hessian_in_leaf": model.min_child_hess,
        "lambda_l2": model.lambda_l2,
        "num_threads": 1,
        "verbose": -1,
    }
    peer = lightgbm.train(settings, lightgbm.Dataset(X, y, weight=weights), model.n_estimators)
    expected = peer.predict(X, raw_score=True)
    np.testing.assert_allclose(model.model_.predict_raw(X), expected, rtol=0, atol=1e-4)
