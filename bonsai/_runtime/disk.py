"""Arrays that live in files, so that the system may drop them from memory and read them again."""

import contextlib
import math
import mmap
import os
import tempfile
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

_MAPPED: WeakValueDictionary[int, mmap.mmap] = WeakValueDictionary()


def empty(
    shape: tuple[int, ...], dtype: Any, folder: str | None, *, in_long_runs: bool = False
) -> NDArray[Any]:
    """Return an array in memory, or one of zeros in a file in `folder`.

    The file has no name, so it goes with the array, however the process ends. Its room is claimed
    at once: on a disk that filled up later, a write to the array would kill the process.

    An array that is written and read `in_long_runs` gets large pages, which take fewer faults.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if folder is None or not size:
        return np.empty(shape, dtype)
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            _claim(file.fileno(), size)
            mapped = mmap.mmap(file.fileno(), size)
    except OSError as error:
        message = f"Cannot keep {size / 1e6:,.1f} MB of bins in this folder: {error.strerror}"
        raise OSError(error.errno, message, folder) from error
    _MAPPED[id(mapped)] = mapped
    if in_long_runs and hasattr(mmap, "MADV_HUGEPAGE"):
        with contextlib.suppress(OSError):  # a kernel without them
            mapped.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memoryview(mapped), dtype).reshape(shape)


def release() -> None:
    """Take the pages of all these files out of this process's memory. Their contents stay.

    The system still caches the pages if it has room, and then reading them again costs little.
    """
    for reference in _MAPPED.valuerefs() if hasattr(mmap, "MADV_DONTNEED") else ():
        if (mapped := reference()) is not None:
            with contextlib.suppress(OSError):  # as where the process has locked its memory
                mapped.madvise(mmap.MADV_DONTNEED)


_claim = (
    (lambda file, size: os.posix_fallocate(file, 0, size))
    if hasattr(os, "posix_fallocate")
    else os.ftruncate
)
