"""How many threads a call uses, and life beside forks, threads and other libraries."""

import math
import os
import pickle
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import pytest
from threadpoolctl import threadpool_limits

from bonsai import BonsaiClassifier, BonsaiRegressor
from bonsai._runtime import threads
from bonsai._runtime.threads import cgroup_quota, resolve_threads
from tests.support import as_classes, assert_identical, file_bytes, make_table

LARGE = 10**9
PACKAGE = Path(__file__).resolve().parents[2] / "bonsai"
KERNELS = (".pyx", ".pxi", ".pxd", ".h", ".c")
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
import hashlib, os, pathlib, signal, sys
import numpy as np

TASKS = pathlib.Path("/proc/self/task")
X = np.random.RandomState(0).random_sample((20_000, 8))
y = X[:, 0] + X[:, 1] * X[:, 2]

def fit(n_jobs):
    import bonsai
    return bonsai.BonsaiRegressor(n_estimators=3, n_jobs=n_jobs).fit(X, y)

def digest(fitted):
    results = fitted.predict(X), fitted.predict_contributions(X[:500])
    return hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest()

def workers():
    names = {int(task.name): (task / "comm").read_text() for task in TASKS.iterdir()}
    return [task for task in names if names[task] == "bonsai-worker\\n"]

def report(n_jobs):
    return f"{digest(fit(n_jobs))} {len(workers())}"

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
def test_a_child_that_first_imports_bonsai_after_its_parent_used_openmp_gets_its_threads():
    script = """
import lightgbm, sklearn.ensemble
lightgbm.LGBMRegressor(n_estimators=2, n_jobs=2, verbose=-1).fit(X, y)
sklearn.ensemble.HistGradientBoostingRegressor(max_iter=2).fit(X, y)
in_child(lambda: report(3))
print(report(3))
"""
    child, n_in_child, parent, n_in_parent = run(PRELUDE + script, OMP_NUM_THREADS="2")
    assert (child, n_in_child, n_in_parent) == (parent, "2", "2")


@linux_only
def test_the_workers_of_every_start_method_get_the_threads_asked_for(tmp_path):
    script = """
if __name__ == "__main__":
    import multiprocessing
    print(report(3))
    for method in ("fork", "forkserver", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(pool.apply(report, (3,)))
"""
    (tmp_path / "program.py").write_text(PRELUDE + script)
    launch = "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')"
    words = run(launch, tmp_path / "program.py")
    assert words == [words[0], "2"] * 4


@linux_only
def test_a_fork_while_another_thread_fits_does_not_hang():
    script = """
import threading
print(report(2), flush=True)
stop = threading.Event()

def keep_fitting():
    while not stop.is_set():
        fit(2)

threading.Thread(target=keep_fitting, daemon=True).start()
for _ in range(5):
    in_child(lambda: report(2))
stop.set()
"""
    words = run(PRELUDE + script)
    assert words == [words[0], "1"] * 6


@linux_only
@pytest.mark.parametrize(
    ("first", "variables"),
    [
        ("sklearn.ensemble", {"OMP_PROC_BIND": "spread", "OMP_PLACES": "threads"}),
        ("lightgbm", {"OMP_PROC_BIND": "true"}),
        ("bonsai", {"OMP_PROC_BIND": "spread"}),
    ],
)
def test_openmps_binding_costs_no_cores_whichever_library_loads_first(
    first, variables, monkeypatch
):
    script = """
__import__(sys.argv[1])
from bonsai._runtime.threads import resolve_threads
from threadpoolctl import threadpool_limits
own = os.sched_getaffinity(0)
fit(2)
print(*sorted(os.sched_getaffinity(workers()[0])), os.sched_getaffinity(0) == own)
print(resolve_threads(None, 10**9), resolve_threads(-1, 10**9))
with threadpool_limits(1):
    print(resolve_threads(None, 10**9))
"""
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    cores, n = sorted(os.sched_getaffinity(0)), threads.usable_cores()
    expected = [*cores, True, min(n, 16), n, 1]
    assert run(PRELUDE + script, first, **variables) == list(map(str, expected))


@linux_only
def test_openmps_binding_does_not_widen_the_users_own_mask():
    script = """
os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
from bonsai._runtime.threads import resolve_threads
fit(2)
print(resolve_threads(-1, 10**9), *os.sched_getaffinity(workers()[0]))
"""
    assert run(PRELUDE + script, OMP_PROC_BIND="spread") == ["1", str(max(os.sched_getaffinity(0)))]


@linux_only
def test_workers_end_with_the_thread_that_they_work_for():
    script = """
import threading, time
fit(1)
n_tasks = len(os.listdir(TASKS))
caller = threading.Thread(target=lambda: print(report(4)))
caller.start()
caller.join()
signal.alarm(60)
while len(os.listdir(TASKS)) > n_tasks:
    time.sleep(0.01)
print(report(1))
"""
    threaded, n_started, serial, n_left = run(PRELUDE + script, OMP_NUM_THREADS="1")
    assert (threaded, n_started, n_left) == (serial, "3", "0")


@linux_only
@pytest.mark.parametrize("policy", ["SCHED_OTHER", "SCHED_IDLE"])
def test_many_threads_on_one_core_give_the_serial_results(policy):
    """Idle workers hardly ever run, so the caller takes their shares."""
    script = """
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
print(digest(fit(1)), digest(fit(7)))
for worker in workers():
    os.sched_setscheduler(worker, getattr(os, sys.argv[1]), os.sched_param(0))
print(digest(fit(7)), digest(fit(3)))
"""
    serial, *others = run(PRELUDE + script, policy)
    assert others == [serial] * 3


def test_no_kernel_needs_its_threads_to_meet():
    """The shares of a loop may run one after another, so there can be no barrier between them."""
    sources = [path for path in PACKAGE.rglob("*") if path.suffix in KERNELS]
    lines = [line for path in sources for line in path.read_text(encoding="utf-8").splitlines()]
    uses = {line for line in lines if re.search(r"cython\.parallel|pragma omp (?!simd)", line)}
    plain = "from cython.parallel cimport prange"
    assert uses == {plain, plain + ", threadid"}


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
