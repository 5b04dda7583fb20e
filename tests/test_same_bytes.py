"""One model file, however the fit is run.

After a change that is meant to alter models or their files, rewrite the stored hashes with

    python -m tests.test_same_bytes
"""

import hashlib
import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, note
from hypothesis import strategies as st

from bonsai import (
    BonsaiClassifier,
    BonsaiRanker,
    BonsaiRegressor,
    BonsaiRegressorCV,
    BonsaiSurvival,
)
from bonsai._core.machine import instruction_sets
from bonsai._estimators.parameters import RUN_PARAMETERS
from bonsai._objectives.regression import BY_NAME
from bonsai._training.engines import GROWERS
from tests.support import as_classes, file_bytes, make_table, through
from tests.support.harness import assert_same_forest, pick, rngs, weights_of

HASHES = Path(__file__).parent / "data" / "hashes.json"

# Every parameter is given, so that a change of defaults leaves the hashes alone.
SHARED = {
    "n_estimators": 8,
    "learning_rate": 0.25,
    "multi_strategy": "one_output_per_tree",
    "max_depth": 5,
    "max_leaves": 14,
    "min_data_in_leaf": 5,
    "min_child_hess": 1e-3,
    "lambda_l2": 1.0,
    "lambda_l1": 0.0,
    "min_gain_to_split": 0.0,
    "feature_fraction": 1.0,
    "feature_fraction_bynode": 1.0,
    "sampler": "bernoulli",
    "subsample": 1.0,
    "goss_top_rate": 0.2,
    "goss_other_rate": 0.1,
    "dart_drop_rate": 0.0,
    "monotone_constraints": None,
    "interaction_constraints": None,
    "max_bin": 255,
    "missing": math.nan,
    "categorical_features": None,
    "encode_categories": False,
    "encode_dates": False,
    "offset_column": None,
    "early_stopping_rounds": None,
    "validation_fraction": 0.1,
    "scoring": None,
    "random_state": 7,
}
REGRESSOR = {"quantile": (0.2, 0.9), "huber_delta": 1.5, "tweedie_power": 1.25}
CLASSIFIER = {"objective": "log_loss", "class_weight": None}
N_CLASSES = {"binary": 2, "multiclass": 3}
TASKS = [*BY_NAME, *N_CLASSES]
TASK_GROUPS = {"squared": ["squared_error"], "classes": list(N_CLASSES), "others": list(BY_NAME)}

STORED = {task: (task, None, {}) for task in TASKS} | {
    "whole weights": ("binary", "whole", {}),
    "spread weights": ("huber", "spread", {}),
    "penalties": ("squared_error", None, {"lambda_l1": 3.0, "min_gain_to_split": 20.0}),
    "bernoulli": ("absolute_error", "fractional", {"subsample": 0.5}),
    "goss": ("multiclass", "fractional", {"sampler": "goss"}),
    "columns": ("poisson", None, {"feature_fraction": 0.7, "feature_fraction_bynode": 0.5}),
    "dart": ("squared_error", None, {"dart_drop_rate": 0.4}),
    "monotone": ("quantile", None, {"monotone_constraints": {0: 1, 2: -1}}),
    "categories": ("binary", "whole", {"categorical_features": [3], "max_bin": 40}),
    "encodings": ("binary", "spread", {"categorical_features": [3], "encode_categories": True}),
    "two-byte bins": ("binary", None, {"max_bin": 700}),
    "shared trees": ("multiclass", "fractional", {"multi_strategy": "multi_output_tree"}),
    **{task: (task, "fractional", {"subsample": 0.8}) for task in ("lambdarank", "cox", "aft")},
    "labels": ("labels", "fractional", {"multi_strategy": "multi_output_tree"}),
    "balanced labels": ("labels", "whole", {"class_weight": "balanced"}),
    "intervals": ("intervals", "spread", {}),
    "early stopping": ("multiclass", None, {"early_stopping_rounds": 2, "n_estimators": 30}),
}


def make_estimator(task, **params):
    if task == "intervals":
        return BonsaiRegressorCV(make_estimator("gamma", **params), cv=3)
    if task in N_CLASSES or task == "labels":
        return BonsaiClassifier(**SHARED | CLASSIFIER | params)
    if task in ("lambdarank", "cox", "aft"):
        own = {name: value for name, value in SHARED.items() if name != "multi_strategy"}
        return (BonsaiRanker if task == "lambdarank" else BonsaiSurvival)(
            objective=task, **own | params
        )
    return BonsaiRegressor(**SHARED | REGRESSOR | {"objective": task} | params)


def target_of(task, y):
    if task in ("cox", "aft"):
        return np.c_[np.arange(len(y)) % 3 > 0, y]
    if task == "labels":
        return np.c_[y > 12, y > 20, y % 4 > 3, y < 0]
    if task == "intervals":
        return y * y * y
    if task == "lambdarank":
        return as_classes(y, 4)
    return as_classes(y, N_CLASSES[task]) if task in N_CLASSES else y


def stored_fit(case, grower, device):
    """Return a fit's two hashes. If only the file's differs, the trees are as they were."""
    task, weight_kind, params = STORED[case]
    X, y = make_table(1000, missing=0.05)
    if "categorical_features" in params:
        X[:, 3] = np.floor(60 * X[:, 3]) * 7 % 60
    # numpy promises the stream of RandomState alone, so the weights come from there too.
    u = np.random.RandomState(1).random_sample((2, 1000))
    weights = {
        "whole": np.floor(5 * u[0]),
        "fractional": 0.5 + u[0],
        "spread": np.ldexp(0.5 + u[0], (24 * u[1]).astype(int) - 12),
    }.get(weight_kind)
    model = make_estimator(task, grower=grower, device=device, **params)
    queries = {"groups": np.arange(1000) ** 2 % 31} if task == "lambdarank" else {}
    model.fit(X, target_of(task, y), weights, **queries)
    forest = model.model_._ensemble.forest
    trees = b"".join(part.tobytes() for part in (forest.feature, forest.threshold, forest.value))
    parts = {"trees": trees, "file": file_bytes(model)}
    return {name: hashlib.sha256(data).hexdigest()[:16] for name, data in parts.items()}


def assert_same_file(estimator, data, device, n_jobs, **paths):
    """Compare a fit with the same one on a single thread of the plainest CPU code."""
    through(estimator, instruction_set="baseline").set_params(device="cpu", n_jobs=1).fit(*data)
    forest, expected = estimator.model_._ensemble.forest, file_bytes(estimator)
    through(estimator, **paths).set_params(device=device, n_jobs=n_jobs).fit(*data)
    assert_same_forest(estimator.model_._ensemble.forest, forest)
    assert file_bytes(estimator) == expected


@pytest.mark.parametrize("case", STORED)
def test_fits_match_their_stored_hashes(case, grower, device):
    assert stored_fit(case, grower, device) == json.loads(HASHES.read_text())[f"{case}, {grower}"]


@pytest.mark.parametrize(
    ("kind", "own"), [(BonsaiRegressor, {*REGRESSOR, "objective"}), (BonsaiClassifier, CLASSIFIER)]
)
def test_the_stored_fits_leave_nothing_to_a_default(kind, own):
    assert set(kind().get_params()) == {*SHARED, *own, "grower", *RUN_PARAMETERS}


def test_the_file_holds_nothing_of_how_the_fit_was_run(device):
    X, y = make_table()
    expected = file_bytes(make_estimator("squared_error").fit(X, y))
    run = {"device": device, "n_jobs": 3, "verbose": 1, "warm_start": True}
    assert file_bytes(make_estimator("squared_error", **run).fit(X, y)) == expected


def draw_data(rng, task):
    n_rows, n_features = pick(rng, 3, 40, 300, 1100, 2500, 5000), pick(rng, 1, 3, 6, 9, 18)
    X, y = make_table(n_rows, n_features, missing=pick(rng, 0, 0, 0.05, 0.6), seed=rng.integers(99))
    X[:, -1] = pick(rng, X[:, -1], np.floor(4 * X[:, -1]), X[:, 0], 1.0)
    y[rng.integers(0, n_rows, 3)] *= pick(rng, 1, 1, 1e3, 1e11)
    weights = weights_of(pick(rng, None, None, "whole", "fractional", "spread"), rng, n_rows)
    return X.astype(pick(rng, np.float32, np.float64)), target_of(task, y), weights


def draw_parameters(rng, task, grower, n_features):
    params = {
        "grower": grower,
        "n_estimators": 4,
        "max_depth": pick(rng, 1, 3, 6, 8 if grower == "oblivious" else None),
        "max_leaves": pick(rng, 2, 7, 31, 70),
        "min_data_in_leaf": pick(rng, 1, 5, 20),
        "min_child_hess": pick(rng, 0.0, 1e-3, 3.0),
        "lambda_l2": pick(rng, 0.0, 1.0, 1.0),
        "lambda_l1": pick(rng, 0.0, 0.0, 0.5),
        "min_gain_to_split": pick(rng, 0.0, 0.0, 0.0, 1.0),
        "feature_fraction": pick(rng, 1.0, 1.0, 0.6),
        "feature_fraction_bynode": pick(rng, 1.0, 1.0, 0.5),
        "sampler": pick(rng, "bernoulli", "bernoulli", "bernoulli", "goss"),
        "subsample": pick(rng, 1.0, 1.0, 0.7, 0.1),
        "dart_drop_rate": pick(rng, 0.0, 0.0, 0.5),
        "max_bin": pick(rng, 2, 16, 255, 255, 256, 257, 2000),
        "random_state": int(rng.integers(2**32)),
    }
    if task != "multiclass" and rng.random() < 0.3:
        params["monotone_constraints"] = rng.integers(-1, 2, n_features).tolist()
    if task == "multiclass" and rng.random() < 0.5:
        params["multi_strategy"] = "multi_output_tree"
    if grower != "oblivious" and rng.random() < 0.3:
        params["interaction_constraints"] = rng.integers(0, n_features, (2, 3)).tolist()
    return params


def draw_paths(rng):
    return {
        "instruction_set": pick(rng, *instruction_sets()),
        "host_gradients": pick(rng, False, False, True),
        "exhaustive": pick(rng, False, False, False, True),
        "interpreted": pick(rng, False, True),
        "wide_sums": pick(rng, False, False, False, True),
        "n_slots": pick(rng, None, None, 4, 7),
        "batch": pick(rng, None, None, 1, 3, 16),
    }


@pytest.mark.filterwarnings("ignore:The weights add up")
@pytest.mark.parametrize("tasks", TASK_GROUPS.values(), ids=TASK_GROUPS)
@given(rngs, st.sampled_from([2, 3, 4, 7, 1]))
def test_any_fit_gives_the_same_bytes_however_it_is_run(grower, device, tasks, rng, n_jobs):
    task = pick(rng, *tasks)
    data = draw_data(rng, task)
    params, paths = draw_parameters(rng, task, grower, data[0].shape[1]), draw_paths(rng)
    note(f"{task} on {data[0].shape}, with {params} through {paths}")
    assert_same_file(make_estimator(task, **params), data, device, n_jobs, **paths)


@pytest.fixture(scope="module")
def large_table():
    X, y = make_table(30_011, 70, missing=0.02)
    # The columns that matter lie on both sides of a panel's edge.
    return np.roll(X, 62, axis=1).astype(np.float32), y


@pytest.mark.parametrize(
    ("task", "weight_kind", "n_jobs", "params", "paths"),
    [
        ("squared_error", None, 2, {}, {}),
        ("binary", None, 5, {"subsample": 0.7, "feature_fraction": 0.8}, {"batch": 8}),
        ("gamma", "spread", 3, {}, {"wide_sums": True, "n_slots": 6}),
        ("absolute_error", "whole", 4, {"max_bin": 1500, "sampler": "goss"}, {}),
    ],
    ids=["plain", "sampled", "wide sums", "two-byte bins"],
)
def test_fits_across_blocks_and_panels_give_the_same_bytes(
    large_table, grower, device, task, weight_kind, n_jobs, params, paths
):
    X, y = large_table
    data = X, target_of(task, y), weights_of(weight_kind, np.random.default_rng(0), len(y))
    model = make_estimator(
        task, grower=grower, n_estimators=2, max_depth=7, max_leaves=50, **params
    )
    assert_same_file(model, data, device, n_jobs, **paths)

    # The counts that the histograms gave are those of the raw rows.
    if not params and weight_kind is None:
        first = model.model_._ensemble.forest[0:1]
        counts = np.bincount(model.apply(X)[:, 0], minlength=len(first.cover))
        np.testing.assert_array_equal(first.cover, counts)


if __name__ == "__main__":
    lines = [
        f'  "{case}, {grower}": {json.dumps(stored_fit(case, grower, "cpu"))}'
        for case in STORED
        for grower in GROWERS
    ]
    HASHES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
