"""Checking where a command will write, so that it overwrites nothing by mistake."""

import os
import re
import stat
import sys
from collections.abc import Iterable
from pathlib import Path

from bonsai._io.streams import STANDARD_STREAM
from bonsai._model.container import MAGIC

_OTHER_FORMATS = (
    *(".bz2", ".xz", ".zst", ".zip", ".xls", ".xlsx", ".ods", ".json", ".jsonl", ".ndjson"),
    *(".arrow", ".feather", ".pq", ".orc", ".npy", ".npz", ".pkl", ".h5"),
)
_DESCRIPTOR = re.compile(r"/dev/(stdout|stderr)|(?:/dev|/proc/self)/fd/(\d+)")


def check_destination(path: str, inputs: Iterable[str | None], is_model: bool) -> None:
    """Refuse, before any work is done, a path that is unwritable or looks like a slip."""
    if not is_model and (path == STANDARD_STREAM or descriptor_of(path) is not None):
        return
    if not is_model and path.lower().removesuffix(".gz").endswith(_OTHER_FORMATS):
        raise ValueError(
            f"Cannot write {path} in the format of its name. End it in .csv, .tsv or .parquet, "
            "and add .gz to compress it."
        )
    if path in ("", STANDARD_STREAM) or path.endswith(os.sep) or os.path.isdir(path):
        raise ValueError(f"Cannot write to {path!r}: give the name of a file.")
    if os.path.exists(path) and not os.path.isfile(path):
        return  # a pipe or a device
    folder = Path(os.path.realpath(path)).parent
    if not folder.is_dir():
        raise ValueError(f"Cannot write {path}: its folder does not exist.")
    if not os.access(folder, os.W_OK):
        raise ValueError(f"Cannot write {path}: its folder is not writable.")
    if not os.path.exists(path):
        return
    if any(_is_read(path, source) for source in inputs if source is not None):
        raise ValueError(f"Will not overwrite {path}, which is an input of this command.")
    if not os.access(path, os.W_OK):  # replacing it would succeed
        raise ValueError(f"Will not overwrite {path}, which is read-only.")
    with open(path, "rb") as file:
        start = file.read(len(MAGIC))
    if start and (start == MAGIC) != is_model:
        raise ValueError(
            f"Will not overwrite {path}, which is {'not ' * is_model}a model. Choose another name, "
            "or delete it first."
        )


def descriptor_of(path: str) -> int | None:
    """Return the descriptor of a path such as /dev/stdout, which is written and not replaced."""
    if match := _DESCRIPTOR.fullmatch(path):
        return int(match[2]) if match[2] else {"stdout": 1, "stderr": 2}[match[1]]
    return None


def _is_read(path: str, source: str) -> bool:
    if source != STANDARD_STREAM and os.path.isdir(source):
        return Path(path).resolve().is_relative_to(Path(source).resolve())
    try:
        status = os.stat(sys.stdin.fileno() if source == STANDARD_STREAM else source)
    except OSError:
        return False
    return stat.S_ISREG(status.st_mode) and os.path.samestat(status, os.stat(path))
