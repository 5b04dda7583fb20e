"""The steps around a tree stay on the GPU, and give the host's bytes."""

import gc
from functools import partial

import numpy as np
import pandas as pd
import pytest

from bonsai import BonsaiClassifier, BonsaiRegressor
from bonsai._core import curves
from bonsai._data.device_scores import DeviceScores
from bonsai._metrics import classification, multi_label, regression
from bonsai._runtime.devices import cuda
from bonsai._training import booster, encoding, strategy
from tests.support import FIXED, as_classes, assert_identical, file_bytes, make_table, traffic_of
from tests.support.harness import weights_of
from tests.support.labels import make_labels

pytestmark = pytest.mark.gpu

SHARED = {"multi_strategy": "multi_output_tree"}
WEIGHTS = pytest.mark.parametrize("kind", [None, "whole", "spread"])


def assert_same_fit(model, X, y, kind=None, **keywords):
    weights = weights_of(kind, np.random.default_rng(0), len(y))
    model.set_params(device="cpu").fit(X, y, weights, **keywords)
    expected, history = file_bytes(model), model.history_
    model.set_params(device="cuda").fit(X, y, weights, **keywords)
    for key, losses in history.items():
        assert_identical(model.history_[key], losses)
    assert file_bytes(model) == expected


def bytes_a_round(model, *arguments, **keywords):
    """Return what crosses the bus in a round, both ways together."""
    few, many = (
        traffic_of(partial(model.set_params(n_estimators=rounds).fit, *arguments, **keywords))
        for rounds in (1, 11)
    )
    return sum(many[way] - few[way] for way in ("bytes_up", "bytes_down")) / 10


@WEIGHTS
@pytest.mark.parametrize(
    "params",
    [
        {"objective": "absolute_error"},
        {"objective": "absolute_error", "max_leaves": 3000, "min_data_in_leaf": 1},
        {"objective": "quantile", "quantile": [0.9, 0.01, 0.25], "subsample": 0.5},
        {"objective": "quantile", "quantile": [0.9, 0.5], "subsample": 0.5} | SHARED,
        {"objective": "huber", "huber_delta": 0.7, "grower": "oblivious", "max_depth": 10},
        {"objective": "huber", "sampler": "goss"},
    ],
    ids=str,
)
@pytest.mark.parametrize("ties", [False, True])
def test_leaves_are_refitted_as_on_the_host(params, kind, ties):
    X, y = make_table(30_000, missing=0.05)
    y = (y / 4).round() - 3 if ties else y - 14
    assert_same_fit(BonsaiRegressor(**FIXED | {"n_estimators": 4} | params), X, y, kind)


@WEIGHTS
@pytest.mark.parametrize("n_classes", [0, 2, 5])
@pytest.mark.parametrize(
    "params",
    [
        {"sampler": "goss"},
        {"sampler": "goss", "goss_top_rate": 0.9, "goss_other_rate": 0.1} | SHARED,
        {"dart_drop_rate": 0.5, "categorical_features": [3]},
        {"dart_drop_rate": 0.5, "grower": "oblivious"} | SHARED,
        {"subsample": 0.7, "max_leaves": 2000, "min_data_in_leaf": 1, "min_child_hess": 0} | SHARED,
    ],
    ids=str,
)
def test_sampling_dropping_and_shared_trees_give_the_hosts_model(params, n_classes, kind):
    X, y = make_table(30_000, missing=0.05)
    X[:, 3] = (12 * X[:, 3]).round()
    estimator = BonsaiClassifier if n_classes else BonsaiRegressor
    target = as_classes(y, n_classes) if n_classes else np.column_stack([y, y.round() * 1e-9])
    assert_same_fit(estimator(**FIXED | {"n_estimators": 5} | params), X, target, kind)


@WEIGHTS
@pytest.mark.parametrize("labels", [[0, 1], [1, 2], [0, 1, 2, 3]])
def test_a_classifiers_metrics_have_the_hosts_bits(labels, kind):
    X, y = make_table(300_000 if kind is None else 30_000)
    binary = ["precision", "recall", "f1", "jaccard", "roc_auc"]
    names = [name for name in classification.METRICS if len(labels) == 2 or name not in binary]
    model = BonsaiClassifier(**FIXED, n_estimators=3, scoring=names, early_stopping_rounds=3)
    model.set_params(validation_fraction=0.9)
    assert_same_fit(model, X, np.array(labels)[as_classes(y, len(labels))], kind)


@pytest.mark.parametrize("n_rows", [2, 4095, 4096, 4097, 32_768, 32_769, 262_145, 2_200_000])
@pytest.mark.parametrize("digits", [0, 3, 17])
def test_any_number_of_rows_is_ranked_as_on_the_host(n_rows, digits):
    rng = np.random.default_rng(0)
    labels, weights = np.arange(n_rows, dtype=np.int32) % 2, rng.integers(1, 2**20, n_rows)
    scores = (labels + rng.normal(size=n_rows)).round(digits)
    scores[::1000], scores[1::1500] = -np.inf, np.inf
    raw = DeviceScores(cuda().to_device(scores[np.newaxis], 0, 1), cuda().Kernels(0), 1)
    assert raw.areas(labels, weights, 1) == curves.areas(scores, weights * (2 * labels - 1))


@WEIGHTS
@pytest.mark.parametrize("objective", ["squared_error", "poisson", "two targets", "quantiles"])
def test_a_regressors_metrics_have_the_hosts_bits(objective, kind):
    X, y = make_table(30_000)
    model = BonsaiRegressor(**FIXED, n_estimators=3, early_stopping_rounds=3)
    names = list(regression.METRICS)
    if objective == "quantiles":
        names = ["neg_mean_pinball_loss"]
        model.set_params(objective="quantile", quantile=[0.51, 0.49, 0.5])
    elif objective == "two targets":
        y, names = np.column_stack([y, -y]), [name for name in names if "deviance" not in name]
    else:
        model.set_params(objective=objective)
    assert_same_fit(model.set_params(scoring=names), X, y, kind)


def test_a_fit_that_only_the_garbage_collector_frees_is_freed_once():
    X, y = make_table(2000)

    def fit_and_forget():
        kept = []
        kept.append(kept)
        model = BonsaiRegressor(**FIXED, n_estimators=2, device="cuda")
        with pytest.raises(ZeroDivisionError) as caught:  # whose frames hold the booster
            model.fit(X, y, X_val=X, y_val=y, callbacks=lambda _: 1 / 0)
        kept.append(caught)

    gc.collect()
    assert traffic_of(lambda: (fit_and_forget(), gc.collect()))["allocations"] == 0


def test_a_deviance_of_predictions_that_fall_below_zero_is_refused():
    X, y = make_table(2000)
    model = BonsaiRegressor(**FIXED, n_estimators=1, scoring="neg_mean_poisson_deviance")
    with pytest.raises(ValueError, match="predictions above zero"):
        model.set_params(device="cuda", learning_rate=5).fit(X, y, X_val=X, y_val=y)


def mixed_frame(n_rows):
    X, y = make_table(n_rows, 8, missing=0.02)
    rng = np.random.default_rng(0)
    ids, few = (300 * rng.random(n_rows) ** 2).astype(int), rng.integers(-1, 40, n_rows)
    frame = pd.DataFrame(X).add_prefix("x").astype({"x1": "f4", "x2": "f4", "x3": "Float64"})
    return frame.assign(
        id=pd.Categorical(ids),
        level=pd.Categorical.from_codes(few, range(40), ordered=True),
        count=rng.integers(0, 2**40, n_rows),
        small=rng.integers(-9, 9, n_rows, np.int8),
        flag=X[:, 4] > 0.5,
        date=pd.Timestamp(2020, 1, 1) + pd.to_timedelta(rng.integers(0, 9000, n_rows), "h"),
    ), y + 3 * rng.normal(size=300)[ids] + few / 10 + 9 * rng.normal(size=300)[ids] * np.nan_to_num(
        X[:, 3]
    )


@WEIGHTS
@pytest.mark.parametrize("task", ["squared_error", "absolute_error", 2, 3, 20])
@pytest.mark.parametrize("fetched_rows", [0, 20_000])
def test_frames_and_their_encodings_give_the_hosts_model(task, kind, fetched_rows, monkeypatch):
    monkeypatch.setattr(encoding, "_FETCHED_ROWS", fetched_rows)
    X, y = mixed_frame(20_000)
    if isinstance(task, str):
        model = BonsaiRegressor(objective=task, missing=3, early_stopping_rounds=3)
    else:
        model, y = BonsaiClassifier(), as_classes(y, task)
    assert_same_fit(model.set_params(**FIXED, n_estimators=3), X, y, kind)


@pytest.mark.parametrize("max_bin", [255, 1000])
def test_a_sample_of_a_long_frame_is_cut_as_on_the_host(max_bin):
    model = BonsaiRegressor(**FIXED, n_estimators=3, max_bin=max_bin)
    assert_same_fit(model, *mixed_frame(250_000), "fractional")
    assert ("slope 1 on x3" in model.model_.dump()) is (max_bin == 255)  # or sets suffice


@pytest.mark.parametrize("n_rows", [20_000, 20_001])
def test_errors_are_clipped_for_encodings_as_on_the_host(n_rows):
    X, y = mixed_frame(n_rows)
    targets = np.column_stack([y, np.where(y > np.quantile(y, 0.7), y, 0), np.ones(n_rows)])
    model = BonsaiRegressor(**FIXED, n_estimators=2, objective="absolute_error")
    assert_same_fit(model, X, targets)


@pytest.mark.parametrize("objective", ["squared_error", "absolute_error"])
def test_encodings_fetch_only_each_rows_cell(objective):
    X, y = make_table(1_000_000, 20)
    X[:, 0] = (1000 * X[:, 0]).round()
    model = BonsaiRegressor(**FIXED, n_estimators=1, objective=objective, categorical_features=[0])
    assert traffic_of(model.set_params(device="cuda").fit, X, y)["bytes_down"] < 7 * len(X)
    assert "effect" in model.model_.dump()


def test_a_default_fit_of_a_frame_gives_the_hosts_model():
    assert_same_fit(BonsaiRegressor(), *mixed_frame(5000))


def test_a_probes_trials_and_folds_share_the_gpu(monkeypatch):
    sizes, run = [], booster.run_side_by_side
    X, y = mixed_frame(1500)
    expected = file_bytes(BonsaiRegressor(n_jobs=1).fit(X, y))
    monkeypatch.setattr(
        booster, "run_side_by_side", lambda *own: sizes.append(len(own[0])) or run(*own)
    )
    assert file_bytes(BonsaiRegressor(n_jobs=4, device="cuda").fit(X, y)) == expected
    assert sizes[0] == 3 * 5


@WEIGHTS
@pytest.mark.parametrize("task", ["targets", "classes", "labels"])
def test_the_strategies_race_on_the_card_with_the_hosts_losses(task, kind, monkeypatch):
    X, y = make_table(60_000)
    model, found, race = BonsaiClassifier(), [], strategy._lowest_losses
    if task == "targets":
        model, y = BonsaiRegressor(), y[:, np.newaxis] + X[:, np.arange(10) % 5] * np.arange(10)
    else:
        y = (
            as_classes(y, 10)
            if task == "classes"
            else X[:, np.arange(10) % 5] > np.arange(1, 11) / 12
        )

    def watched(*given):
        moved = traffic_of(lambda: found.append(race(*given)))
        assert moved["bytes_down"] < 16 * len(X)  # the hidden rows' scores alone are more
        return found[-1]

    monkeypatch.setattr(strategy, "_lowest_losses", watched)
    params = FIXED | {"multi_strategy": "auto", "n_estimators": 50, "max_leaves": 4}
    assert_same_fit(model.set_params(**params), X, y, kind)
    assert len(found) == 4
    assert_identical(np.array(found[2:]), np.array(found[:2]))


@pytest.mark.parametrize(
    ("n_classes", "params"),
    [
        (0, {"objective": "quantile", "subsample": 0.5}),
        (0, {"objective": "huber", "huber_delta": 1.0}),
        (0, {"dart_drop_rate": 0.5}),
        (0, {"objective": "poisson", "scoring": list(regression.METRICS)[:2]}),
        (2, {"sampler": "goss"}),
        (2, {"scoring": ["roc_auc", "f1", "neg_brier_score"]}),
        (5, {"subsample": 0.5, "scoring": ["roc_auc_ovr", "neg_log_loss"]} | SHARED),
    ],
    ids=str,
)
def test_nothing_by_row_crosses_the_bus_between_rounds(n_classes, params):
    X, y = make_table(600_000)
    model = (BonsaiClassifier if n_classes else BonsaiRegressor)(**FIXED | params, device="cuda")
    y = as_classes(y, n_classes) if n_classes else y
    assert bytes_a_round(model, X, y, X_val=X, y_val=y) < len(X)


@WEIGHTS
def test_the_metrics_of_several_labels_have_the_hosts_bits(kind):
    model = BonsaiClassifier(**FIXED, n_estimators=9, early_stopping_rounds=9)
    model.set_params(learning_rate=0.5)
    assert_same_fit(model.set_params(scoring=list(multi_label.METRICS)), *make_labels(30_000), kind)


def test_the_metrics_of_several_labels_leave_their_rows_on_the_card():
    X, Y = make_labels(1_500_000)
    model = BonsaiClassifier(**FIXED, scoring=list(multi_label.METRICS), device="cuda")
    assert bytes_a_round(model, X, Y, X_val=X, y_val=Y) < len(X)
