"""Finding the Linux control groups that limit this process."""

import os
from pathlib import Path

ROOT, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def read_words(path: Path, separator: str | None = None) -> list[str]:
    try:
        return os.fsdecode(path.read_bytes()).split(separator)
    except OSError:
        return []


def control_groups(membership: Path) -> set[Path]:
    """Return this process's groups and their parents, relative to the root."""
    groups = {Path(line.split(":", 2)[-1].lstrip("/")) for line in read_words(membership, "\n")}
    return {Path()} | groups | {parent for group in groups for parent in group.parents}
