"""Jobs at and past the stated limits, and memory over many jobs."""

import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from bonsai import BonsaiClassifier, BonsaiRegressor, Dataset
from bonsai._data.sources.raw import RawTable
from bonsai._runtime import memory
from tests.support.harness import plain

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's limits")


def output_of(script):
    return subprocess.check_output([sys.executable, "-P", "-c", script], text=True, timeout=300)


@pytest.fixture
def no_binning(monkeypatch):
    monkeypatch.setattr(RawTable, "learn_schema", lambda *_: pytest.fail("binning started"))


def test_too_many_rows_are_refused_before_anything_is_read():
    X, y = np.broadcast_to(np.float32(0), (2**31, 1)), np.broadcast_to(0.0, 2**31)
    for call in (lambda: BonsaiRegressor().fit(X, y), lambda: BonsaiClassifier().fit(X, y)):
        with pytest.raises(ValueError, match="more than 2,147,483,647 rows"):
            call()


def test_too_many_columns_are_refused(no_binning):
    X = sparse.csr_array((2, 2**24 + 1))
    for call in (lambda: BonsaiRegressor().fit(X, [0, 1]), lambda: Dataset(X)):
        with pytest.raises(ValueError, match="more than 16,777,216 columns"):
            call()


@on_linux
def test_a_job_beyond_any_memory_is_refused_before_binning(no_binning):
    X, y = np.broadcast_to(0.0, (4_000_000, 4_000_000)), np.zeros(4_000_000)
    for call in (lambda: BonsaiRegressor().fit(X, y), lambda: Dataset(X)):
        with pytest.raises(MemoryError, match=r"4,000,000 columns.* 14,90\d\.\d GiB.*sparse"):
            call()
    ids = np.arange(1_000_000)
    with pytest.raises(MemoryError, match=r"1,000,000 outputs.*BonsaiRegressor"):
        BonsaiClassifier().fit(ids[:, None], ids)


def test_the_memory_limit_is_the_least_of_the_control_groups(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "member").write_text("0::/a/b\n")
    assert memory.cgroup_limit.__wrapped__(tmp_path, tmp_path / "member") == math.inf
    for group, limit in [("", "max"), ("a", "3000"), ("a/b", "5000")]:
        (tmp_path / group / "memory.max").write_text(limit + "\n")
    assert memory.cgroup_limit.__wrapped__(tmp_path, tmp_path / "member") == 3000


@on_linux
@pytest.mark.measures_memory
def test_under_a_memory_cap_fits_raise_and_the_next_one_works():
    script = """
import resource, numpy as np, bonsai
X = np.random.default_rng(0).random((20_000, 300), np.float32)
model = bonsai.BonsaiRegressor(n_estimators=2, learning_rate=1, max_leaves=1000, n_jobs=1)
before = model.fit(X[:100], X[:100, 0]).predict(X[:100])
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
for spare in (1, 4, 8, 16, 24, 32):
    resource.setrlimit(resource.RLIMIT_AS, (used + (spare << 20), -1))
    try:
        model.fit(X, X[:, 0] + X[:, 1])
    except MemoryError:
        print("raised")
try:
    model.fit(np.broadcast_to(0.0, (100_000, 100_000)), np.zeros(100_000))
except MemoryError as error:
    print(error)
assert (model.predict(X[:100]) == before).all()
assert (model.fit(X[:100], X[:100, 0]).predict(X[:100]) == before).all()
"""
    *raised, refusal = output_of(script).splitlines()
    assert raised == ["raised"] * 6
    assert "needs at least 9.3 GiB" in refusal


@on_linux
@pytest.mark.measures_memory
def test_a_thousand_fits_do_not_grow_the_process():
    script = """
import gc, itertools, pickle, resource, numpy as np, bonsai
X = np.random.default_rng(0).random((300, 4))
X[:, 3] = (5 * X[:, 3]).round()
growers = itertools.cycle(["depthwise", "leafwise", "oblivious"])
for n_fits in (150, 1000):
    for _ in range(n_fits):
        model = bonsai.BonsaiRegressor(
            grower=next(growers), n_estimators=2, learning_rate=1, max_leaves=9, objective="huber",
            early_stopping_rounds=1, categorical_features=[3],
        ).fit(X, X[:, 0] + X[:, 3])
        pickle.loads(pickle.dumps(model)).predict(X), model.predict_contributions(X[:2])
    gc.collect()
    print(int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize())
"""
    warm, later = map(int, output_of(script).split())
    assert later - warm < 500_000  # 500 bytes a fit


def test_a_hundred_thousand_columns():
    X = np.zeros((8, 100_000), np.float32)
    X[:, -1] = np.arange(8)
    np.testing.assert_allclose(plain().fit(X, X[:, -1]).predict(X), X[:, -1], atol=1e-6)


def test_two_thousand_classes():
    labels = np.arange(2000)
    model = plain(BonsaiClassifier, max_bin=4096, max_depth=2, learning_rate=0.001)
    assert model.fit(labels[:, None], labels).score(labels[:, None], labels) == 1


def test_sums_cannot_overflow_at_the_most_rows(tmp_path):
    """The scale is chosen from counts alone, so the most rows can be tried without holding them."""
    program = tmp_path / "scales.c"
    program.write_text(SCALES)
    headers = Path(__file__).resolve().parents[2] / "bonsai/_core/include"
    subprocess.check_call(["cc", f"-I{headers}", program, "-o", tmp_path / "scales", "-lm"])
    rng, cases = np.random.default_rng(0), []
    for most in (2**31 - 1, MOST_COPIES):
        for _ in range(300):
            top, gap = rng.integers(700, 1700), rng.choice([0, 1, 10, 40, 300])
            n_large = min(most, round(2 ** rng.uniform(0, 36)))
            cases.append((top, n_large, top - gap, most - n_large))
    text = "".join("{} {} {} {}\n".format(*case) for case in cases)
    lines = subprocess.check_output(tmp_path / "scales", input=text, text=True).splitlines()
    for (top, n_large, low, n_small), line in zip(cases, lines, strict=True):
        g_shift, g_bound, h_shift, h_bound = map(int, line.split())
        for shift, bound in [(g_shift, g_bound), (h_shift, h_bound)]:
            # Every row as large as its exponent allows, and rounded up.
            sizes = [math.ceil(2.0 ** (exponent - 1022 + shift)) for exponent in (top, low)]
            assert n_large * sizes[0] + n_small * sizes[1] <= bound < 2**51


MOST_COPIES = 2**16 + 16 * (2**31 - 1)  # the largest total of whole weights; see `Weights`
SCALES = """
#include <stdio.h>
#include "fixed_point.h"

int main(void) {
    long long top, n_large, low, n_small;
    while (scanf("%lld %lld %lld %lld", &top, &n_large, &low, &n_small) == 4) {
        int64_t exponents[N_EXPONENTS] = {0};
        exponents[top] += n_large, exponents[low] += n_small;
        Scale g = gradient_scale(exponents, rows_counted(exponents), N_EXPONENTS - 2);
        Scale h = hessian_scale(exponents, rows_counted(exponents), N_EXPONENTS - 2);
        printf("%d %lld %d %lld\\n", g.shift, (long long)g.bound, h.shift, (long long)h.bound);
    }
}
"""
