"""Finding the CUDA extension and a GPU to run it on."""

import importlib
from types import ModuleType

REMEDY = 'Use device="cpu": it gives the same model.'


def _extension() -> ModuleType | None:
    try:
        return importlib.import_module("bonsai._cuda.cuda_engine")
    except ModuleNotFoundError:
        return None


def cuda_status() -> tuple[int, str]:
    """Return the number of usable GPUs and, if there is none, the reason."""
    extension = _extension()
    if extension is None:
        return 0, "this build has no CUDA extension, because nvcc was not on PATH at install time"
    status: tuple[int, str] = extension.count_devices()
    return status


def cuda_available() -> bool:
    """Return whether ``device="cuda"`` can train here."""
    return cuda_status()[0] > 0


def gpu_index(device: str) -> int:
    """Return N for "cuda:N" and 0 for "cuda", or raise if that GPU cannot be used."""
    index = int(device.partition(":")[2] or 0)
    count, reason = cuda_status()
    if index >= count:
        reason = reason or f"this process sees {count} GPU(s), numbered from 0"
        raise RuntimeError(f"Cannot train on device={device!r}: {reason}. {REMEDY}")
    return index
