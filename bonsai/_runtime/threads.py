"""How many threads a call may use. OpenMP's global state is read, never set."""

import functools
import math
import os
import threading
from pathlib import Path

from joblib.parallel import get_active_backend

from bonsai._core.machine import openmp_limit
from bonsai._runtime.control_groups import MEMBERSHIP, ROOT, control_groups, read_words

DEFAULT_LIMIT = 16
OVERSUBSCRIPTION_LIMIT = 64
TINY_WORK = 30_000  # table cells, or rows times trees
_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC in the kernel's process flags


def _started_by_fork() -> bool:
    try:
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
        return bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)
    except (OSError, IndexError, ValueError):
        return False


# libgomp hangs in a forked child once the parent has used it, also through another library.
_is_forked = _started_by_fork()


def _note_fork() -> None:
    global _is_forked
    _is_forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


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


def usable_cores() -> int:
    """Return the cores that the affinity mask and the control groups allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, cgroup_quota()))


def _in_joblib_thread() -> bool:
    """joblib limits its worker processes through OMP_NUM_THREADS, but not its threads."""
    if threading.current_thread() is threading.main_thread():
        return False
    return bool(get_active_backend()[0].nesting_level)


def resolve_threads(n_jobs: int | None, work: int) -> int:
    """Return the thread count for `n_jobs` on a job of a given size."""
    if _is_forked:
        return 1
    if n_jobs is None:
        if work < TINY_WORK or _in_joblib_thread():
            return 1
        return min(DEFAULT_LIMIT, usable_cores(), openmp_limit())
    if n_jobs < 0:
        return max(1, usable_cores() + 1 + int(n_jobs))
    return min(int(n_jobs), max(OVERSUBSCRIPTION_LIMIT, usable_cores()))
