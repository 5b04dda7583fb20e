"""Refusing at once a job that cannot fit in memory, before the system kills the process."""

import functools
import math
import os
import sys
from pathlib import Path

from bonsai._runtime.control_groups import MEMBERSHIP, ROOT, control_groups, read_words

_SURELY_FITS = 64 << 20


@functools.cache
def cgroup_limit(root: Path = ROOT, membership: Path = MEMBERSHIP) -> float:
    """Return the least limit, in bytes, of this process's control groups and their parents."""
    limits = [
        int(word)
        for group in control_groups(membership)
        for path in (root / group / "memory.max", root / "memory" / group / "memory.limit_in_bytes")
        for word in read_words(path)
        if word.isdigit()
    ]
    return min(limits, default=math.inf)


def memory_limit() -> float:
    """Return the most bytes that this process could ever hold, swap included."""
    if sys.platform != "linux":
        return math.inf
    import resource

    words = read_words(Path("/proc/meminfo"))
    swap = 1024 * int(words[words.index("SwapTotal:") + 1]) if "SwapTotal:" in words else 0
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    caps = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min(min(installed, cgroup_limit()) + swap, *(c if c >= 0 else math.inf for c in caps))


def check_memory(needed: int, job: str, remedy: str) -> None:
    """Raise MemoryError if `needed`, a lower bound in bytes, is beyond the limit."""
    if needed > _SURELY_FITS and needed > (limit := memory_limit()):
        raise MemoryError(
            f"{job} needs at least {needed / 2**30:,.1f} GiB of memory, and this process can have "
            f"{limit / 2**30:,.1f} GiB. {remedy}"
        )
