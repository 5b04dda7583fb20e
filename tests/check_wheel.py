"""Check an installed bonsai beside other libraries, each of which brings an OpenMP runtime.

    python -I tests/check_wheel.py [torch] [sklearn] [lightgbm]

Each of them, and bonsai, is imported first once and last once, in a process of its own. There all
do threaded work, the README's example runs, and bonsai must keep its results and its thread limits.
With none named, bonsai needs only its own dependencies, and the README's example is left out.
"""

import contextlib
import hashlib
import importlib
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

README = Path(__file__).resolve().parents[1] / "README.md"
X = np.random.RandomState(0).random_sample((20_000, 8))
y = X[:, 0] + X[:, 1] * X[:, 2]


def use_torch(torch):
    rows = torch.from_numpy(X)
    assert np.allclose((rows.T @ rows.exp()).numpy(), X.T @ np.exp(X))


def use_sklearn(_):
    from sklearn.ensemble import HistGradientBoostingRegressor

    assert HistGradientBoostingRegressor(max_iter=10).fit(X, y).score(X, y) > 0.5


def use_lightgbm(lightgbm):
    assert lightgbm.LGBMRegressor(n_estimators=10, n_jobs=2, verbose=-1).fit(X, y).score(X, y) > 0.5


PEERS = {"torch": use_torch, "sklearn": use_sklearn, "lightgbm": use_lightgbm}


def digest(n_jobs):
    from bonsai import BonsaiRegressor

    model = BonsaiRegressor(n_estimators=10, n_jobs=n_jobs).fit(X, y)
    assert model.score(X, y) > 0.5
    results = model.predict(X), model.predict_contributions(X[:500])
    return hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest()


def check_threads(limit):
    """A default fit keeps to `limit`. Each caller starts workers of its own, which Linux shows."""
    from bonsai._runtime.threads import resolve_threads, usable_cores

    def workers():
        found = set()
        for name in Path("/proc/self/task").glob("*/comm"):
            with contextlib.suppress(OSError):  # the thread has ended
                found |= {name} if name.read_text() == "bonsai-worker\n" else set()
        return found

    def fit():
        before, expected = workers(), min(limit or 1, usable_cores())
        with threadpool_limits(limit, "openmp"):
            assert resolve_threads(None, 10**9) == expected
            digest(None)
        assert sys.platform != "linux" or len(workers() - before) == expected - 1

    with ThreadPoolExecutor(1) as caller:
        caller.submit(fit).result()


def check_files():
    """bonsai is the installed one and, from a manylinux wheel, loads the runtime in that wheel."""
    import bonsai

    installed = metadata.distribution("bonsai-boost")
    files = {Path(file.locate()).resolve() for file in installed.files}
    assert Path(bonsai.__file__).resolve() in files, bonsai.__file__
    if "manylinux" in installed.read_text("WHEEL"):
        assert files & {Path(runtime["filepath"]).resolve() for runtime in threadpool_info()}


def check_order(names):
    modules = {name: importlib.import_module(name) for name in names}
    check_files()
    serial = digest(1)
    for name in (name for name in names if name in PEERS):
        with threadpool_limits(2, "openmp"):
            PEERS[name](modules[name])
        assert digest(3) == serial, f"the model changed after {name} ran"
    if len(names) > 1:
        example = re.search(r"(?ms)^```python\n(.*?)^```$", README.read_text(encoding="utf-8"))
        exec(example[1], {"__name__": "__main__"})
    for limit in (None, 2, 1):  # None leaves that of OMP_NUM_THREADS
        check_threads(limit)
    if sysconfig.get_config_var("Py_GIL_DISABLED") and len(names) == 1:
        assert not sys._is_gil_enabled()
    print(serial)


def main(peers):
    names, digests = ["bonsai", *peers], set()
    for first in range(len(names)):
        order = names[first:] + names[:first]
        with tempfile.TemporaryDirectory() as folder:
            printed = subprocess.check_output(
                [sys.executable, "-I", Path(__file__).resolve(), "--order", *order],
                cwd=folder,
                env=os.environ | {"OMP_NUM_THREADS": "1"},
                text=True,
                timeout=600,
            )
        digests.add(printed.split()[-1])
        print("Passed:", ", ".join(order), flush=True)
    assert len(digests) == 1, "the model depends on the order of the imports"
    importlib.import_module("bonsai").show_versions()


if __name__ == "__main__":
    if sys.argv[1:2] == ["--order"]:
        check_order(sys.argv[2:])
    elif set(sys.argv[1:]) <= set(PEERS):
        main(sys.argv[1:])
    else:
        sys.exit(__doc__)
