"""Rules for the value of one parameter, each with the words that describe it."""

import math
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from bonsai._data.bin_mapper import MOST_BINS


@dataclass(frozen=True)
class Rule:
    accepts: Callable[[Any], Any]
    wording: str

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            lambda value: self.accepts(value) or other.accepts(value),
            f"{self.wording}, or {other.wording}",
        )

    def check(self, name: str, value: Any) -> None:
        if not self.accepts(value):
            raise ValueError(f"The {name!r} parameter must be {self.wording}; got {value!r}.")


def is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def is_number(value: Any) -> bool:
    if is_integer(value):
        return bool(-(2**1023) < value < 2**1023)
    return isinstance(value, Real) and not isinstance(value, bool)


def is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or (
        isinstance(value, np.ndarray) and value.ndim > 0
    )


def unwrapped(value: Any) -> Any:
    """Return a pandas Index or Series, such as some of a frame's columns, as a list."""
    pandas = sys.modules.get("pandas")
    return value.tolist() if pandas and isinstance(value, pandas.Index | pandas.Series) else value


def integer(least: int, most: float = math.inf) -> Rule:
    wording = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
    return Rule(lambda value: is_integer(value) and least <= value <= most, f"an integer {wording}")


def number(interval: str) -> Rule:
    """Accept the numbers of an interval written like "(0, 1]"."""
    low, high = map(float, interval[1:-1].split(","))

    def accepts(value: Any) -> bool:
        return is_number(value) and (
            (low < value or (interval[0] == "[" and value == low))
            and (value < high or (interval[-1] == "]" and value == high))
        )

    return Rule(accepts, f"a number in {interval}")


def one_of(*options: str) -> Rule:
    wording = ", ".join(map(repr, options))
    return Rule(
        lambda value: isinstance(value, str) and value in options,
        f"one of {wording}" if len(options) > 1 else wording,
    )


def instance(kind: Any, wording: str) -> Rule:
    return Rule(lambda value: isinstance(value, kind), wording)


def find_column(key: Any, n_features: int, names: Sequence[str] | None, parameter: str) -> int:
    if is_integer(key) and 0 <= key < n_features:
        return int(key)
    if isinstance(key, str) and names and key in names:
        return names.index(key)
    allowed = f"an index from 0 to {n_features - 1}"
    allowed += " or a column's name" if names else ", as X has no column names"
    raise ValueError(f"A column in the {parameter!r} parameter must be {allowed}; got {key!r}.")


NONE = Rule(lambda value: value is None, "None")
FLAG = instance(bool | np.bool_, "True or False")
CALLABLE = Rule(callable, "a callable")
DEVICE = Rule(
    lambda value: isinstance(value, str) and re.fullmatch("cpu|cuda(:[0-9]+)?", value),
    "'cpu', 'cuda' or 'cuda:N'",
)
N_JOBS = Rule(lambda value: is_integer(value) and value != 0, "an integer other than 0") | NONE
MAX_BIN = integer(2, MOST_BINS)
MISSING = Rule(is_number, "a number or NaN")
OFFSET_COLUMN = instance(str, "a column's name") | integer(0) | NONE
CATEGORICAL_FEATURES = (
    one_of("from_dtype")
    | Rule(lambda value: is_sequence(unwrapped(value)), "a list of names or indices, or a mask")
    | NONE
)
