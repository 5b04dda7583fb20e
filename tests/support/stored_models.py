"""A model of every kind that a file or a pickle can hold, and what a user can ask of one.

`python -m tests.support.stored_models` stores them under tests/data, once for each format version.
"""

import json
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import bonsai
from bonsai._model.container import VERSION
from tests.support import as_classes, make_table
from tests.support.labels import focal
from tests.support.shops import SIZES, make_sales

DATA = Path(__file__).parents[1] / "data"

ROWS = np.array(
    [
        [0.9, 0.8, 17.5],
        [0.1, 0.9, 2.0],
        [0.7, 0.1, np.inf],
        [0.6, np.float32(0.1), 0.25],
        [-np.inf, 0.4, 19.0],
        [np.nan, np.nan, np.nan],
    ]
)
SALES = pd.DataFrame(
    {
        "shop": ["shop 0", "shop 7", "shop 23", "shop 39", "a new shop", None],
        "when": pd.to_datetime(
            ["2021-03-06", "2021-12-25", "2022-07-04", "2030-01-05", None, "1999-02-28"]
        ),
        "size": pd.Categorical(["small", "huge", None, "large", "medium", "small"], SIZES, True),
        "price": [0.05, 0.95, 0.5, -3.0, 0.3, 0.7],
    }
)
SMALL = {"n_estimators": 5, "learning_rate": 0.5, "max_leaves": 8, "max_bin": 16}
_METHODS = ["predict", "predict_proba", "decision_function", "apply", "predict_contributions"]
_ATTRIBUTES = ["classes_", "n_iter_", "n_features_in_", "train_score_", "validation_score_"]


def opened(path):
    return bonsai.load(path) if path.suffix == ".bonsai" else pickle.loads(path.read_bytes())


def answers(estimator):
    """Return what a user can ask of a fitted estimator, in JSON's types."""
    inner = getattr(estimator, "estimator_", estimator)
    rows = SALES if hasattr(estimator, "feature_names_in_") else ROWS
    arrays = {n: getattr(estimator, n)(rows) for n in _METHODS if hasattr(estimator, n)}
    arrays |= {n: getattr(estimator, n) for n in _ATTRIBUTES if hasattr(estimator, n)}
    arrays |= {kind: inner.model_.importance(kind) for kind in ("gain", "split", "cover")}
    if hasattr(estimator, "predict_survival"):
        arrays["predict_survival"] = estimator.predict_survival(rows, [0, 3, 8, 1e3])
    if getattr(inner, "_calibration", None):
        arrays["predict_interval"] = estimator.predict_interval(rows, 0.8)
    if hasattr(estimator, "oof_predictions_"):
        arrays["oof_predictions_"] = estimator.oof_predictions_[:5]
    given = {n: v for n, v in estimator.get_params().items() if n != "estimator"}
    return {
        name: np.asarray(value).tolist() for name, value in (arrays | inner.history_).items()
    } | {
        "class": type(estimator).__name__,
        "type of predictions": arrays["predict"].dtype.name,
        "parameters": {name: repr(value) for name, value in given.items()},
        "params_": {name: repr(value) for name, value in inner.params_.items()},
    }


def _sales():
    """Each shop has its own response to the price, which gives the model slopes."""
    X, y = make_sales(1500, 40, gaps=0.03)
    return X, y + 12 * (X["shop"].str[-1] < "5") * (X["price"] - 0.5)


def _estimators():
    (X, y), (numbers, target) = _sales(), make_table(600, 3, missing=0.05)
    classes, times = as_classes(y, 3), np.c_[y % 1 > 0.3, np.exp(2 - y / 8).round(1)]
    tags = pd.DataFrame({"high": y > 4, "dear": X["price"] > 0.7, "big": X["size"] > "medium"})
    noisy = y + 9 * X["price"] ** 2 * np.random.RandomState(0).standard_normal(len(y))
    watched = {"early_stopping_rounds": 3, "scoring": ["f1_macro", None, "roc_auc_ovr"]}
    shared = {"grower": "oblivious", "max_depth": 3, "multi_strategy": "multi_output_tree"}
    regressor, classifier = bonsai.BonsaiRegressor, bonsai.BonsaiClassifier
    return {
        "frame": regressor(**SMALL | {"n_estimators": 12}).fit(X, y),
        "offset": regressor(**SMALL, objective="poisson", offset_column="price").fit(X, classes),
        "quantiles": regressor(**SMALL, quantile=[0.9, 0.1]).fit(numbers, target),
        "classes": classifier(**SMALL | watched | shared).fit(X, np.array([*"cab"])[classes]),
        "labels": classifier(**SMALL, class_weight={"big": 2}).fit(X, tags),
        "sparse": classifier(**SMALL).fit(sparse.csr_array(numbers * (numbers > 0.7)), target > 14),
        "focal": _reloaded(classifier(**SMALL, objective=focal).fit(numbers, target > 14)),
        "ranker": bonsai.BonsaiRanker(**SMALL).fit(X, classes, groups=np.arange(len(y)) // 10),
        "cox": bonsai.BonsaiSurvival(**SMALL).fit(X, times),
        "aft": bonsai.BonsaiSurvival(**SMALL, objective="aft").fit(X, times),
        "intervals": bonsai.BonsaiRegressorCV(regressor(**SMALL), cv=2).fit(X, noisy),
        "classifier-cv": bonsai.BonsaiClassifierCV(classifier(**SMALL), cv=2).fit(X, y > 4),
        "command-line": _from_the_command_line(X.assign(sold=y)),
        **_imported(numbers, target),
        **_drop_in(numbers, target),
        **_from_a_cluster(numbers, target),
    }


def _reloaded(estimator):
    with tempfile.TemporaryDirectory() as folder:
        estimator.save(f"{folder}/model")
        return bonsai.load(f"{folder}/model")


def _from_the_command_line(table):
    from bonsai._cli import main

    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(f"{folder}/sales.csv", sep=";", decimal=",", index=False)
        settings = [part for pair in SMALL.items() for part in ("--set", "{}={}".format(*pair))]
        files = [f"{folder}/sales.csv", "--model", f"{folder}/model"]
        assert main(["fit", *files, "--target", "sold", *settings]) == 0
        return bonsai.load(f"{folder}/model")


def _imported(X, y):
    import lightgbm
    import xgboost

    given = {"n_estimators": 3, "max_depth": 3}
    return {
        "lightgbm": bonsai.from_lightgbm(lightgbm.LGBMRegressor(**given, verbose=-1).fit(X, y)),
        "xgboost": bonsai.from_xgboost(xgboost.XGBClassifier(**given).fit(X, as_classes(y, 3))),
    }


def _drop_in(X, y):
    from bonsai import compat

    given = {"max_iter": 3, "max_bins": 15, "early_stopping": True, "random_state": 0}
    return {
        "regressor-compat": compat.HistGradientBoostingRegressor(**given).fit(X, y),
        "classifier-compat": compat.HistGradientBoostingClassifier(**given).fit(X, y > 14),
    }


def _from_a_cluster(X, y):
    import dask.array as da
    from distributed import Client

    from bonsai import dask

    rows, grades, queries = map(da.from_array, (X, as_classes(y, 3), np.arange(len(y)) // 10))
    times = da.from_array(np.c_[y % 1 > 0.3, y])
    local = {"processes": False, "host": "127.0.0.1", "protocol": "tcp://"}
    with Client(n_workers=1, dashboard_address=None, **local):
        return {
            "regressor-dask": dask.DaskBonsaiRegressor(**SMALL).fit(rows, grades),
            "classifier-dask": dask.DaskBonsaiClassifier(**SMALL).fit(rows, grades),
            "ranker-dask": dask.DaskBonsaiRanker(**SMALL).fit(rows, grades, groups=queries),
            "survival-dask": dask.DaskBonsaiSurvival(**SMALL, objective="aft").fit(rows, times),
        }


def store(folder):
    """Write each model's pickle and file, and the answers that it gave before it was stored."""
    estimators = _estimators()
    folder.mkdir()  # which refuses a version that is stored already
    expected = {}
    for name, estimator in estimators.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(estimator))
        expected[f"{name}.pickle"] = answers(estimator)
        if not name.endswith(("-cv", "-compat", "-dask")):
            estimator.save(folder / f"{name}.bonsai")
            expected[f"{name}.bonsai"] = answers(getattr(estimator, "estimator_", estimator))
    lines = [f"{json.dumps(name)}: {json.dumps(own)}" for name, own in expected.items()]
    (folder / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    store(DATA / f"v{VERSION}")
