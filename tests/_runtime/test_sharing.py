"""Threads that share a model or a `Dataset`. On a free-threaded Python they truly run at once."""

import functools
import pickle
import sysconfig
import weakref

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

from bonsai import BonsaiClassifier, BonsaiRanker, BonsaiRegressor, BonsaiSurvival, Dataset
from bonsai._model.forest import Forest
from tests._runtime.test_threads import at_once, run
from tests.support import as_classes, assert_identical, file_bytes, make_table

X, y = make_table(1_000, missing=0.05)
FRAME = pd.DataFrame(X, columns=list("abcdef")).assign(
    shop=pd.Categorical([f"shop {n}" for n in as_classes(y, 300)]),
    size=[("small", "large", None)[n] for n in np.arange(len(y)) % 3],
    day=np.datetime64("2020-01-01", "s") + np.arange(len(y)) * 86_400,
)
TABLES = {"array": X, "frame": FRAME, "sparse": sparse.csr_array(np.where(X > 0.9, X, 0))}


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this Python has a GIL")
def test_no_extension_turns_the_gil_on(monkeypatch):
    script = """
import importlib, pkgutil, sys
import bonsai._core
from bonsai._core.machine import instruction_sets

unusable = tuple({"avx2", "avx512"} - set(instruction_sets()))
for module in pkgutil.walk_packages(bonsai._core.__path__, "bonsai._core."):
    if not module.name.endswith(unusable):
        importlib.import_module(module.name)
bonsai.cuda_available()
print("bonsai._core.cpu.engine_baseline" in sys.modules, sys._is_gil_enabled())
"""
    monkeypatch.delenv("PYTHON_GIL", raising=False)
    assert run(script) == ["True", "False"]


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize(
    ("method", "n_rows"),
    [("predict", 1), ("predict", 40), ("predict", 300), ("predict_contributions", 3)],
)
def test_threads_that_all_make_a_models_first_call_get_the_serial_results(kind, method, n_rows):
    """What a call needs is built on first use, so each attempt takes a new copy."""
    fitted = BonsaiRegressor(n_estimators=40, n_jobs=1).fit(TABLES[kind], y)
    expected = [getattr(fitted, method)(TABLES[kind][i : i + n_rows]) for i in range(4)]
    for _ in range(15):
        call = getattr(pickle.loads(pickle.dumps(fitted)), method)
        batches = [TABLES[kind][i : i + n_rows] for i in range(4)]
        assert_identical(at_once(lambda i, c=call, b=batches: c(b[i]), 4), expected)


def test_a_predictor_reads_only_the_starts_that_it_keeps(monkeypatch):
    """Threads that first ask for a cached property at once each get a value of their own."""
    fitted = BonsaiRegressor(n_estimators=40, n_jobs=1).fit(X, y)
    expected, make, made = fitted.predict(X), Forest.starts.func, []
    fresh = pickle.loads(pickle.dumps(fitted))

    def starts(forest):
        own = make(forest)
        memory = bytearray(own["split"].tobytes())
        own["split"] = np.frombuffer(memory, np.int64)
        made.append((weakref.ref(own["split"]), memory))
        return own

    monkeypatch.setattr(Forest, "starts", property(starts))
    fresh.predict(X)
    dropped = [memory for array, memory in made if array() is None]
    assert dropped
    for memory in dropped:
        memory[:] = bytes(len(memory))
    assert_identical(fresh.predict(X), expected)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_threads_may_send_one_model_rows_of_changing_types(library):
    """The reader remembers the latest types and categories, which each call here replaces."""
    fitted = BonsaiRegressor(n_estimators=10, n_jobs=1).fit(FRAME, y)
    rows = [
        FRAME[i : i + 1].astype({"abcd"[i]: np.float32, "shop": str}).astype({"shop": "category"})
        for i in range(4)
    ]
    if library == "polars":
        rows = list(map(pytest.importorskip("polars").from_pandas, rows))
    results = at_once(lambda i: {fitted.predict(rows[i]).item() for _ in range(1_000)}, 4)
    assert results == [{fitted.predict(row).item()} for row in rows]


@pytest.mark.parametrize("kind", TABLES)
def test_fits_of_every_kind_that_share_a_new_dataset_give_the_serial_files(kind):
    settings = {"n_estimators": 5, "n_jobs": 2, "random_state": 0}
    jobs = [
        (BonsaiRegressor(**settings), y, {}),
        (BonsaiRegressor(**settings, grower="oblivious", early_stopping_rounds=2), y, {}),
        (BonsaiRegressor(**settings, objective="absolute_error"), y, {"sample_weight": y}),
        (BonsaiClassifier(**settings, subsample=0.5), as_classes(y, 3), {}),
        (BonsaiRanker(**settings), as_classes(y, 4), {"groups": np.arange(len(y)) // 20}),
        (BonsaiSurvival(**settings), np.rec.fromarrays([y < 20, y]), {}),
    ]

    def work(data, index):
        estimator, target, arguments = jobs[index]
        fitted = clone(estimator).fit(data, target, **arguments)
        return file_bytes(fitted), fitted.predict(data).tobytes()

    expected = [work(Dataset(TABLES[kind]), index) for index in range(len(jobs))]
    for _ in range(3):
        assert at_once(functools.partial(work, Dataset(TABLES[kind])), len(jobs)) == expected
