"""Fits that watch compiled metrics, and columns of every kind, give the local file."""

import numpy as np
import pandas as pd
import pytest

from bonsai import BonsaiClassifier, BonsaiRegressor
from bonsai._data.values import Kind
from bonsai._metrics import classification, regression
from bonsai._training.evaluation import SAMPLE_ROWS
from tests._dask.cluster import N_ROWS, QUICK, X, Y, check_same_bytes, distributed_twin, spread
from tests.support import as_classes, assert_identical, file_bytes, make_table

STOPPING = {"n_estimators": 12, "learning_rate": 1.0, "max_leaves": 20, "early_stopping_rounds": 2}
X_VAL, Y_VAL = make_table(300, 8, seed=1)
WATCHED = {
    "auc": (2, {"scoring": "roc_auc"}),
    "f1": (2, {"scoring": "f1", "class_weight": "balanced"}),
    "classes": (3, {"scoring": ["roc_auc_ovr_weighted", "f1_macro", None]}),
    "r2": (None, {"scoring": "r2"}),
    "deviance": (None, {"scoring": ["neg_mean_poisson_deviance", "r2"], "objective": "poisson"}),
}
EACH = pytest.mark.parametrize(("n_classes", "params"), WATCHED.values(), ids=WATCHED)


def estimator(n_classes, params):
    return (BonsaiClassifier if n_classes else BonsaiRegressor)(**STOPPING | params)


def targets(y, n_classes):
    return as_classes(y, n_classes) if n_classes else np.abs(y)


def weights(n_rows):
    rng = np.random.default_rng(0)
    return rng.lognormal(size=n_rows) * (rng.random(n_rows) < 0.9)


def assert_same_history(model, local):
    assert model.history_.keys() == local.history_.keys()
    for key, losses in local.history_.items():
        assert np.isfinite(losses).all()
        assert_identical(model.history_[key], losses)


@EACH
@pytest.mark.parametrize("weighted", [False, True])
def test_held_out_rows_sorted_by_label(client, n_classes, params, weighted):
    order, local = np.argsort(Y), estimator(n_classes, params)
    arguments = {"sample_weight": weights(N_ROWS)} if weighted else {}
    layout = ([0.001, 0.3], [0, 1, 2])  # the first worker has too few rows to hold one out
    y = targets(Y, n_classes)[order]
    assert_same_history(check_same_bytes(client, local, X[order], y, layout, **arguments), local)


@EACH
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("owners", [[0, 1], [1, 1]], ids=["a class missing", "no rows"])
def test_a_validation_set(client, n_classes, params, weighted, owners):
    order, local = np.argsort(Y_VAL), estimator(n_classes, params)
    train = {"X": X, "y": targets(Y, n_classes)}
    watched = {"X_val": X_VAL[order], "y_val": targets(Y_VAL, n_classes)[order]}
    if weighted:
        train |= {"sample_weight": weights(N_ROWS), "offset": X[:, 7] / 4}
        watched |= {"sample_weight_val": weights(300), "offset_val": np.arange(300) % 2 / 4}
    model = distributed_twin(local).fit(
        **{name: spread(client, values, "two workers") for name, values in train.items()},
        **{name: spread(client, values, ([0.2], owners)) for name, values in watched.items()},
    )
    assert file_bytes(model) == file_bytes(local.fit(**train, **watched))
    assert_same_history(model, local)


@pytest.mark.parametrize("n_classes", [None, 2])
def test_every_compiled_metric(client, n_classes):
    names = list((classification if n_classes else regression).METRICS)
    params = {"scoring": names, "n_estimators": 2} | ({} if n_classes else {"objective": "gamma"})
    local, y = estimator(n_classes, params), targets(Y, n_classes)
    model = check_same_bytes(client, local, y=y, sample_weight=weights(N_ROWS))
    assert len(model.history_) == 2 + 2 * len(names)
    assert_same_history(model, local)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_costly_metric_samples_the_same_training_rows(client, n_classes):
    features, y = make_table(2 * SAMPLE_ROWS, 2)
    order, scoring = np.argsort(y), ["roc_auc_ovr", "average_precision"]
    local = estimator(n_classes, {"scoring": scoring, "n_estimators": 2})
    labels = as_classes(y, n_classes)[order]
    model = check_same_bytes(client, local, features[order], labels, sample_weight=weights(len(y)))
    assert_same_history(model, local)


def test_a_metric_that_does_not_fit_is_refused_as_it_is_locally(client):
    model = distributed_twin(estimator(None, {"scoring": "neg_mean_gamma_deviance"}))
    y_val = np.where(np.arange(300) == 299, 0, 1.0)
    watched = {"X_val": spread(client, X_VAL), "y_val": spread(client, y_val)}
    with pytest.raises(ValueError, match="needs targets above zero"):
        model.fit(spread(client, X), spread(client, Y), **watched)


def test_the_kinds_of_columns_are_those_of_all_workers(client):
    days, late = np.arange(N_ROWS) % 400, np.arange(N_ROWS) > 1100
    dates = pd.Series(pd.to_datetime(days, unit="D"))
    frame = pd.DataFrame(
        {
            "date": dates,
            "zoned": dates.dt.tz_localize("UTC").where(late),
            "month": dates.dt.to_period("M").astype("category"),
            "wait": pd.to_timedelta(days, unit="h"),
            "band": pd.cut(X[:, 3], [0, 0.25, 0.5, 1]),
            "late band": pd.cut(np.where(late, X[:, 0], np.nan), 3).astype(object),
            "late date": dates.dt.date.where(late, None),
            "nothing": pd.Series([None] * N_ROWS, dtype=object),
        }
    )
    local = BonsaiRegressor(n_estimators=3, early_stopping_rounds=2, scoring="r2", **QUICK)
    model = check_same_bytes(client, local, frame, pd.Series(Y + days / 40))
    kinds = [model.model_._ensemble.schema.kind(column) for column in range(7)]
    assert kinds == [*[Kind.DATETIME] * 3, Kind.DURATION, *[Kind.INTERVAL] * 2, Kind.DATETIME]
    features = spread(client, frame)
    assert_identical(model.predict(features).compute(), local.predict(frame))
