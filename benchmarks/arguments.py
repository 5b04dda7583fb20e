"""The parser and the checks of arguments that the commands share."""

import argparse
import math
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def new_parser(command: str, description: str | None, **more: Any) -> argparse.ArgumentParser:
    """Return the parser of a module of this package. Its help shows the description as written."""
    return argparse.ArgumentParser(
        prog=f"python -m benchmarks.{command}",
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        **more,
    )


def positive(number_type: Callable[[str], float]) -> Callable[[str], float]:
    """Return an argparse type that accepts finite numbers above zero."""

    def number(text: str) -> float:
        value = number_type(text)
        if not 0 < value < math.inf:
            raise argparse.ArgumentTypeError(f"must be above 0, got {text}")
        return value

    return number


def choose(parser: argparse.ArgumentParser, names: list[str], known: dict[str, T]) -> dict[str, T]:
    """Return the named entries, or all if none is named; exit on an unknown name."""
    if unknown := [name for name in names if name not in known]:
        parser.error(f"unknown: {', '.join(unknown)}; choose from {', '.join(known)}")
    return {name: known[name] for name in names or known}
