"""Finding the CUDA extension and a GPU to run it on, and telling arrays that lie on one."""

import functools
import importlib
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from bonsai._runtime.threads import resolve_threads

REMEDY = 'Use device="cpu": it gives the same model.'
_DLPACK_CUDA = (2, 13)  # plain and managed memory

DeviceArray: TypeAlias = Any  # the extension's class, which a build may lack


@functools.cache
def cuda() -> ModuleType:
    """Return the extension, once a GPU is known to be usable."""
    return importlib.import_module("bonsai._cuda.cuda_engine")


def _extension() -> ModuleType | None:
    try:
        return cuda()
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


def gpu_index(device: str) -> int | None:
    """Return N for "cuda:N", 0 for "cuda" and None for "cpu". Raise if that GPU cannot be used."""
    if device == "cpu":
        return None
    index = int(device.partition(":")[2] or 0)
    count, reason = cuda_status()
    if index >= count:
        reason = reason or f"this process sees {count} GPU(s), numbered from 0"
        raise RuntimeError(f"Cannot use device={device!r}: {reason}. {REMEDY}")
    return index


def usable_gpu(device: str) -> int | None:
    """Like `gpu_index`, but None if the GPU cannot be used."""
    try:
        return gpu_index(device)
    except RuntimeError:
        return None


def as_device_array(values: Any, name: str) -> DeviceArray | None:
    """View an array that lies on a GPU, such as CuPy's, PyTorch's or JAX's; None for any other."""
    if isinstance(values, np.ndarray) or not hasattr(type(values), "__dlpack_device__"):
        return None
    try:
        if values.__dlpack_device__()[0] not in _DLPACK_CUDA:
            return None
    except (TypeError, ValueError):  # Arrow's arrays of text and of nulls do not say
        return None
    count, reason = cuda_status()
    if not count:
        raise TypeError(f"{name} is on a GPU, but {reason}. Copy it to the host.")
    try:
        return cuda().DeviceArray.from_dlpack(values)
    except (BufferError, ValueError) as error:
        raise ValueError(f"{name} cannot be read from the GPU: {error}") from error


def on_host(values: Any, name: str) -> Any:
    """Return a numpy copy of an array that lies on a GPU, and anything else as it is."""
    array = as_device_array(values, name)
    return values if array is None else array.to_host(resolve_threads(None, np.prod(array.shape)))
