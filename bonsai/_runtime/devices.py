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


def _why_skipped() -> str:
    try:
        return f", because {importlib.import_module('bonsai._cuda.skipped').REASON}"
    except ModuleNotFoundError:
        return ""


def cuda_status() -> tuple[list[int], str]:
    """Return the numbers of the usable GPUs and, if there is none, the reason."""
    extension = _extension()
    faults = list(map(gpu_fault, range(extension.count_devices()[0] if extension else 0)))
    usable = [index for index, fault in enumerate(faults) if not fault]
    return usable, "" if usable else gpu_fault(0)


def gpu_fault(index: int) -> str:
    """Return why a GPU cannot be used, or nothing if it can."""
    extension = _extension()
    if extension is None:
        return "this build has no CUDA extension" + _why_skipped()
    count, reason = extension.count_devices()
    if index >= count:
        return str(reason or f"this process sees {count} GPU(s), numbered from 0")
    own, least = extension.capabilities(index)
    if own < least:
        return f"GPU {index} has compute capability {own / 10}, and this build needs {least / 10}"
    return ""


def cuda_available() -> bool:
    """Return whether ``device="cuda"`` can train here."""
    return not gpu_fault(0)


def gpu_index(device: str) -> int | None:
    """Return N for "cuda:N", 0 for "cuda" and None for "cpu". Raise if that GPU cannot be used."""
    if device == "cpu":
        return None
    index = int(device.partition(":")[2] or 0)
    if fault := gpu_fault(index):
        raise RuntimeError(f"Cannot use device={device!r}: {fault}. {REMEDY}")
    return index


def usable_gpu(device: str) -> int | None:
    """Like `gpu_index`, but None if the GPU cannot be used."""
    try:
        return gpu_index(device)
    except RuntimeError:
        return None


def as_device_array(values: Any, name: str) -> DeviceArray | None:
    """View an array that lies on a GPU, such as CuPy's, PyTorch's or JAX's; None for any other."""
    if isinstance(values, np.ndarray):
        return None
    try:
        if hasattr(type(values), "__dlpack_device__"):
            if (index := _dlpack_gpu(values)) is None:
                return None
            _check_readable(index, name)
            return cuda().DeviceArray.from_dlpack(values, index)
        if not isinstance(interface := getattr(values, "__cuda_array_interface__", None), dict):
            return None
        if not cuda_status()[0]:
            _check_readable(0, name)
        array = cuda().DeviceArray.from_interface(values, interface)
        _check_readable(array.device, name)
        return array
    except (BufferError, ValueError) as error:
        raise ValueError(f"{name} cannot be read from the GPU: {error}") from error


def _dlpack_gpu(values: Any) -> int | None:
    """Arrow's arrays of text and of nulls name no device, and nor does JAX's that lies on several.

    They convert themselves to numpy's.
    """
    try:
        kind, index = values.__dlpack_device__()
    except (TypeError, ValueError, BufferError):
        return None
    return int(index) if kind in _DLPACK_CUDA else None


def _check_readable(index: int, name: str) -> None:
    if fault := gpu_fault(index):
        raise TypeError(f"{name} is on a GPU, but {fault}. Copy it to the host.")


def on_host(values: Any, name: str) -> Any:
    """Return a numpy copy of an array that lies on a GPU, and anything else as it is."""
    array = as_device_array(values, name)
    return values if array is None else array.to_host(resolve_threads(None, np.prod(array.shape)))
