"""How many threads a call may use. OpenMP's global state is read, never set.

The count is an upper limit: a loop does not wait for a thread that has no core just then.
"""

import ctypes
import functools
import math
import os
import threading
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from joblib.parallel import get_active_backend
from threadpoolctl import ThreadpoolController

from bonsai._core.machine import openmp_binds_threads, openmp_limit, place_workers
from bonsai._runtime.control_groups import MEMBERSHIP, ROOT, control_groups, read_words

DEFAULT_LIMIT = 16
OVERSUBSCRIPTION_LIMIT = 64
TINY_WORK = 30_000  # table cells, or rows times trees


@functools.cache
def cgroup_quota(root: Path = ROOT, membership: Path = MEMBERSHIP) -> float:
    """Return the least CPU quota, in cores, of this process's control groups and their parents."""
    quota = math.inf
    for group in control_groups(membership):
        legacy = root / "cpu" / group
        words = read_words(root / group / "cpu.max") or (
            read_words(legacy / "cpu.cfs_quota_us") + read_words(legacy / "cpu.cfs_period_us")
        )
        if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
            quota = min(quota, int(words[0]) / int(words[1]))
    return quota


class _Binding(NamedTuple):
    """What `OMP_PROC_BIND` or `OMP_PLACES` has done.

    The first OpenMP runtime to load, often scikit-learn's copy, ties the loading thread to its
    first place. Any later one takes that place for the whole machine.
    """

    runtime: Any  # threadpoolctl's controller of the one that knows the most cores
    first_place: set[int]
    cores: set[int]


def _binding_of(runtime: Any) -> _Binding:
    places = []
    for place in range(runtime.dynlib.omp_get_num_places()):
        cores = (ctypes.c_int * runtime.dynlib.omp_get_place_num_procs(place))()
        runtime.dynlib.omp_get_place_proc_ids(place, cores)
        places.append(set(cores))
    return _Binding(runtime, places[0] if places else set(), set().union(*places))


@functools.cache
def _binding() -> _Binding | None:
    if not openmp_binds_threads():
        return None
    runtimes = ThreadpoolController().select(user_api="openmp").lib_controllers
    return max(map(_binding_of, runtimes), key=lambda each: len(each.cores), default=None)


def usable_cores() -> int:
    """Return the cores that the affinity mask and the control groups allow.

    A mask that OpenMP narrowed counts as all its places, and the workers are given those.
    """
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    cores = os.sched_getaffinity(0)
    if binding := _binding():
        cores = binding.cores if cores == binding.first_place else cores
        place_workers(np.fromiter(cores, np.intc))
    return math.ceil(min(len(cores), cgroup_quota()))


def _outer_limit() -> int:
    """Return what `OMP_NUM_THREADS`, threadpoolctl or a joblib worker process allows."""
    binding = _binding()
    return binding.runtime.get_num_threads() if binding else openmp_limit()


def _in_joblib_thread() -> bool:
    """joblib limits its worker processes through OMP_NUM_THREADS, but not its threads."""
    if threading.current_thread() is threading.main_thread():
        return False
    return bool(get_active_backend()[0].nesting_level)


def resolve_threads(n_jobs: int | None, work: int) -> int:
    """Return the thread count for `n_jobs` on a job of a given size."""
    if n_jobs is None:
        if work < TINY_WORK or _in_joblib_thread():
            return 1
        return min(DEFAULT_LIMIT, usable_cores(), _outer_limit())
    if n_jobs < 0:
        return max(1, usable_cores() + 1 + int(n_jobs))
    return min(int(n_jobs), max(OVERSUBSCRIPTION_LIMIT, usable_cores()))
