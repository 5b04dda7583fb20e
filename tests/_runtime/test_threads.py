"""How many threads a call uses, and life beside forks, threads and other libraries."""

import math
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest
from threadpoolctl import threadpool_limits

from bonsai import BonsaiClassifier, BonsaiRegressor
from bonsai._runtime import threads
from bonsai._runtime.threads import cgroup_quota, resolve_threads
from tests.support import as_classes, assert_identical, file_bytes, make_table

LARGE = 10**9
X, y = make_table(2_000)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc and forks")


@pytest.fixture
def machine(monkeypatch):
    """Pretend to have some cores and a quota, whatever this machine has."""

    def pretend(cores, quota=math.inf):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores), raising=False)
        monkeypatch.setattr(threads, "cgroup_quota", lambda: quota)

    return pretend


def run(script, *arguments, **environment):
    """Return what a fresh interpreter prints. A hang ends in TimeoutExpired."""
    result = subprocess.run(
        [sys.executable, "-P", "-c", script, *arguments],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


@pytest.mark.parametrize(
    ("cores", "quota", "outer", "expected"),
    [
        (64, math.inf, 64, 16),
        (6, math.inf, 64, 6),
        (64, 2.5, 64, 3),
        (64, 0.1, 64, 1),
        (64, 8, 5, 5),
    ],
)
def test_the_default_is_the_least_of_16_the_cores_the_quota_and_an_outer_limit(
    cores, quota, outer, expected, machine
):
    machine(cores, quota)
    with threadpool_limits(outer, "openmp"):
        assert resolve_threads(None, LARGE) == expected


def test_tiny_jobs_use_one_thread(machine):
    machine(64)
    with threadpool_limits(64, "openmp"):
        assert resolve_threads(None, 100 * 10) == 1


@pytest.mark.parametrize(
    ("n_jobs", "expected"), [(3, 3), (-1, 40), (-2, 39), (-99, 1), (10**9, 64)]
)
def test_an_explicit_count_overrides_the_outer_limit(n_jobs, expected, machine):
    machine(40)
    with threadpool_limits(2, "openmp"):
        assert resolve_threads(n_jobs, LARGE) == expected


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "max 100000"}, math.inf),
        ("0::/\n", {"cpu.max": "250000 100000"}, 2.5),
        ("0::/a/b c\n", {"a/b c/cpu.max": "300000 100000", "a/cpu.max": "max 100000"}, 3),
        ("0::/a/b\n", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "200000 100000"}, 2),
        ("0::/a\n", {"other/cpu.max": "100000 100000"}, math.inf),
        ("4:cpu:/a\n", {"cpu/a/cpu.cfs_quota_us": "400", "cpu/a/cpu.cfs_period_us": "100"}, 4),
        ("4:cpu:/\n", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, math.inf),
        ("", {"cpu.max": "nonsense"}, math.inf),
    ],
)
def test_the_quota_is_the_least_of_the_control_groups(membership, files, expected, tmp_path):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cgroup_quota(tmp_path, tmp_path / "membership") == expected


def test_a_joblib_thread_uses_one_thread_and_a_plain_thread_is_free(machine, monkeypatch):
    machine(64)
    monkeypatch.setattr(threads, "openmp_limit", lambda: 64)
    calls = [joblib.delayed(resolve_threads)(None, LARGE)] * 2
    assert joblib.Parallel(2, backend="threading")(calls) == [1, 1]
    assert joblib.Parallel(1)(calls) == [16, 16]
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(resolve_threads, None, LARGE).result() == 16


def test_a_joblib_process_keeps_to_its_share():
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert joblib.Parallel(2)([joblib.delayed(resolve_threads)(None, LARGE)] * 2) == [1, 1]


def test_a_fit_leaves_openmps_global_state_alone():
    with threadpool_limits(5, "openmp"):
        BonsaiRegressor(n_estimators=2, n_jobs=3).fit(X, y).predict(X)
        assert threads.openmp_limit() == 5


PRELUDE = """
import hashlib, os, signal, sys
import numpy as np

X = np.random.RandomState(0).random_sample((20_000, 8))
y = X[:, 0] + X[:, 1] * X[:, 2]

def fit(n_jobs):
    import bonsai
    return bonsai.BonsaiRegressor(n_estimators=3, n_jobs=n_jobs).fit(X, y)

def digest(fitted):
    results = fitted.predict(X), fitted.predict_contributions(X[:500])
    return hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest()

def in_child(work):
    if os.fork() == 0:
        signal.alarm(120)
        print(work(), flush=True)
        os._exit(0)
    assert os.wait()[1] == 0, "the child hung or failed"
"""


@linux_only
def test_omp_num_threads_limits_the_threads_that_a_fit_starts_and_n_jobs_overrides_it():
    script = """
for n_jobs in (1, None, 3):
    digest(fit(n_jobs))
    print(len(os.listdir("/proc/self/task")))
"""
    serial, limited, asked = map(int, run(PRELUDE + script, OMP_NUM_THREADS="1"))
    assert serial == limited <= asked - 2


@linux_only
def test_a_forked_child_fits_and_predicts_the_same_without_hanging():
    script = """
fitted = fit(2)
print(digest(fitted), flush=True)
in_child(lambda: digest(fitted))
in_child(lambda: digest(fit(2)))
in_child(lambda: digest(fit(None)))
print(digest(fit(2)))
"""
    first, *others = run(PRELUDE + script, OMP_NUM_THREADS="2")
    assert others == [first] * 4


@linux_only
def test_a_child_that_first_imports_bonsai_after_its_parent_used_openmp_does_not_hang():
    script = """
import lightgbm
lightgbm.LGBMRegressor(n_estimators=2, n_jobs=2, verbose=-1).fit(X, y)
in_child(lambda: digest(fit(2)))
print(digest(fit(2)))
"""
    child, parent = run(PRELUDE + script)
    assert child == parent


@pytest.mark.parametrize(
    "order",
    [
        "bonsai xgboost lightgbm sklearn.ensemble",
        "xgboost sklearn.ensemble bonsai lightgbm",
        "lightgbm sklearn.ensemble xgboost bonsai",
    ],
)
def test_other_boosters_imported_in_any_order_change_nothing(order):
    script = """
for name in sys.argv[1:]:
    __import__(name)
import lightgbm, sklearn.ensemble, xgboost
for peer in (
    xgboost.XGBRegressor(n_estimators=2, n_jobs=2),
    lightgbm.LGBMRegressor(n_estimators=2, n_jobs=2, verbose=-1),
    sklearn.ensemble.HistGradientBoostingRegressor(max_iter=2),
):
    peer.fit(X, y).predict(X)
    print(digest(fit(2)))
"""
    here = {}
    exec(PRELUDE, here)
    assert run(PRELUDE + script, *order.split()) == [here["digest"](here["fit"](1))] * 3


def at_once(work, n_threads=8):
    barrier = threading.Barrier(n_threads)

    def start_together(index):
        barrier.wait()
        return work(index)

    with ThreadPoolExecutor(n_threads) as pool:
        return list(pool.map(start_together, range(n_threads)))


def test_eight_threads_on_one_fresh_model_get_the_serial_results(grower):
    fitted = BonsaiClassifier(grower=grower, n_estimators=5, n_jobs=2).fit(X, as_classes(y, 3))
    fresh = pickle.loads(pickle.dumps(fitted))
    methods = ["predict_contributions", "predict_proba", "apply"]

    def work(estimator, index):
        # One row, a few and many each take another predictor, built on first use.
        batches = [X[index : index + 1], X[index::8], X]
        return [
            getattr(estimator, methods[(index + i) % 3])(batches[(index + i // 3) % 3])
            for i in range(9)
        ]

    for index, results in enumerate(at_once(lambda index: work(fresh, index))):
        for actual, expected in zip(results, work(fitted, index), strict=True):
            assert_identical(actual, expected)


def test_fits_in_eight_threads_give_the_serial_files():
    def work(seed):
        estimator = BonsaiRegressor(n_estimators=5, subsample=0.5, random_state=seed, n_jobs=2)
        return file_bytes(estimator.fit(X, y))

    assert at_once(work) == [work(seed) for seed in range(8)]
