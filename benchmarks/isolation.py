"""Run a function in a fresh process that has imported one boosting library.

Libraries in one process would share thread pools and a heap, and two of them import as ``bonsai``.
"""

import importlib
import inspect
import multiprocessing
import sys
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from benchmarks.libraries import LIBRARIES, NAMESAKE, OURS

CHECKOUT = Path(__file__).resolve().parents[1]
NAMESAKE_FOLDER = CHECKOUT / "build" / "peers" / NAMESAKE

T = TypeVar("T")


@dataclass(frozen=True)
class Failure:
    """Why a library gave no result, in one line."""

    reason: str


def run_isolated(
    name: str, function: Callable[..., T], *args: Any, namesake_folder: Path = NAMESAKE_FOLDER
) -> T | Failure:
    """Return ``function(library, *args)`` from a new process, or why it did not return.

    Parameters
    ----------
    name : str
        A key of `LIBRARIES`.
    function : callable
        Must be importable; its arguments and result must pickle.
    namesake_folder : Path
        Where ``pip install --target`` put bonsai-gbt.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(_call, name, namesake_folder.resolve(), function, args).result()
        except BrokenProcessPool:
            return Failure("failed: the process died")


def _call(
    name: str, namesake_folder: Path, function: Callable[..., T], args: tuple[Any, ...]
) -> T | Failure:
    # Errors go back as text: unpickling a library's exception would import it in the parent.
    try:
        if not _import_library(name, namesake_folder):
            return Failure("not installed")
        return function(LIBRARIES[name], *args)
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        return Failure(f"failed: {type(error).__name__}: {first_line}")


def _import_library(name: str, namesake_folder: Path) -> bool:
    """Import the library, check that it is the one meant, and return whether it is installed."""
    # The checkout's source folder would shadow an installed bonsai.
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != CHECKOUT]
    if name == NAMESAKE:
        if not (namesake_folder / "bonsai").is_dir():
            return False
        # An editable install is found by a hook that runs before sys.path is searched.
        sys.meta_path[:] = [f for f in sys.meta_path if type(f).__name__ != "MesonpyMetaFinder"]
        sys.path.insert(0, str(namesake_folder))
    package = LIBRARIES[name].package
    try:
        module = importlib.import_module(package)
    except ModuleNotFoundError as error:
        if error.name == package:
            return False
        raise
    if package == "bonsai":
        is_ours = "n_estimators" in inspect.signature(module.BonsaiRegressor).parameters
        if is_ours != (name == OURS):
            raise ImportError(f"{module.__file__} is not {name}")
    return True
