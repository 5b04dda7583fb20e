"""What to paste into a bug report."""

import platform
from importlib import metadata

from bonsai._core.machine import instruction_sets
from bonsai._runtime.devices import cuda_status
from bonsai._runtime.threads import TINY_WORK, resolve_threads


def installed_version(distribution: str) -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return "not installed"


def show_versions() -> None:
    """Print the versions of bonsai and its dependencies, and what it finds on this machine."""
    gpus, reason = cuda_status()
    facts = {
        name: installed_version(name)
        for name in ("bonsai-boost", "numpy", "scikit-learn", "joblib", "pandas", "shap")
    }
    facts["python"] = platform.python_version()
    facts["platform"] = platform.platform()
    facts["vector code"] = instruction_sets()[-1]
    facts["default threads"] = str(resolve_threads(None, TINY_WORK))
    facts["GPUs"] = str(len(gpus)) if gpus else f"none: {reason}"
    for name, fact in facts.items():
        print(f"{name:>16}: {fact}")
