"""Choosing among the builds of a kernel, of which there is one for each instruction set."""

import functools
import importlib
from typing import Any

from bonsai._core.machine import instruction_sets


@functools.cache
def best_build(module: str, instruction_set: str | None = None) -> Any:
    """Return a module of `_core`, by default in the best build that this processor runs."""
    return importlib.import_module(
        f"bonsai._core.{module}_{instruction_set or instruction_sets()[-1]}"
    )
