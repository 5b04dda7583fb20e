"""The hardware and software behind a set of figures."""

import importlib
import os
import platform
import re
import subprocess
from pathlib import Path

from benchmarks.libraries import Library


def cpu() -> str:
    """Return the processor's model and the number of logical cores."""
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return f"{model[1] if model else platform.machine()}, {os.cpu_count()} logical cores"


def gpu() -> str | None:
    """Return the name of the first NVIDIA GPU, if there is one."""
    query = ["nvidia-smi", "--id=0", "--query-gpu=name", "--format=csv,noheader"]
    try:
        return subprocess.run(query, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def version(library: Library) -> str:
    """Return a library's version. This imports it, so call it through `run_isolated`."""
    return getattr(importlib.import_module(library.package), "__version__", "of unknown version")
