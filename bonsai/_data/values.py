"""Single values of a column, reduced to text and numbers so that equal ones match."""

import datetime
import sys
from decimal import Decimal
from enum import StrEnum
from numbers import Integral, Real
from typing import Any

import numpy as np

Category = str | int | float

# The length of each unit of time, as (seconds, ticks).
TICKS = {"D": (86_400, 1), "s": (1, 1), "ms": (1, 10**3), "us": (1, 10**6), "ns": (1, 10**9)}
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_FLOAT32 = np.finfo(np.float32)


class Kind(StrEnum):
    """What a column holds. Booleans are numbers, and a time of day is a duration."""

    NUMBER = "number"
    TEXT = "text"
    DATETIME = "datetime"
    DURATION = "duration"
    INTERVAL = "interval"
    UNKNOWN = "unknown"  # several of those, or nothing but missing values


TIMES = frozenset([Kind.DATETIME, Kind.DURATION])


class UnusableError(TypeError):
    """What is wrong with a column, and the remedy. Whoever knows its name reports it."""

    def __init__(
        self,
        fault: str,
        remedy: str = "A feature must hold numbers, booleans, text, categories, dates, durations "
        "or intervals: convert or drop it.",
    ) -> None:
        super().__init__(f"{fault}. {remedy}")
        self.fault = fault


def missing_numbers(missing: float) -> list[float]:
    """Return the numbers that mean missing, as NaN does: `missing` and its float32 rounding."""
    if missing != missing:
        return []
    is_rounded = float(_FLOAT32.tiny) <= abs(missing) <= float(_FLOAT32.max)
    return list(dict.fromkeys([missing, float(np.float32(missing)) if is_rounded else missing]))


def as_category(value: Any) -> Category | None:
    """Return None if missing, whole numbers as int, times as seconds and intervals as text."""
    if type(value) is str or type(value) is int or value is None:
        return value
    if isinstance(value, float):
        return None if value != value else int(value) if value.is_integer() else float(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, np.datetime64 | np.timedelta64):
        return _numpy_seconds(value)
    if isinstance(value, Integral | np.bool_):
        return int(value)
    if isinstance(value, Decimal) and value.is_finite() and value == value.to_integral_value():
        return int(value)
    if isinstance(value, Real | Decimal):
        return as_category(float(value))
    if pandas := sys.modules.get("pandas"):
        if value is pandas.NA or value is pandas.NaT:
            return None
        if isinstance(value, pandas.Timestamp | pandas.Timedelta):
            return _numpy_seconds(value.asm8)
        if isinstance(value, pandas.Period):
            return as_category(value.start_time)
        if isinstance(value, pandas.Interval):
            ends = f"{as_category(value.left)}, {as_category(value.right)}"
            return "(["[value.closed_left] + ends + ")]"[value.closed_right]
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return seconds_of_ticks(_as_duration(value) // datetime.timedelta(microseconds=1), "us")
    raise UnusableError(f"holds a value of type {type(value).__name__}")


def kind_of(value_type: type) -> Kind:
    """Return the kind of the values of a type that `as_category` takes."""
    if issubclass(value_type, str):
        return Kind.TEXT
    pandas = sys.modules.get("pandas")
    if pandas and issubclass(value_type, pandas.Interval):
        return Kind.INTERVAL
    if issubclass(value_type, datetime.date | np.datetime64) or (
        pandas and issubclass(value_type, pandas.Period)
    ):
        return Kind.DATETIME
    if issubclass(value_type, datetime.time | datetime.timedelta | np.timedelta64):
        return Kind.DURATION
    return Kind.NUMBER


def _as_duration(value: datetime.date | datetime.time | datetime.timedelta) -> datetime.timedelta:
    if isinstance(value, datetime.timedelta):
        return value
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(_EPOCH, value)
    elif not isinstance(value, datetime.datetime):
        value = datetime.datetime.combine(value, datetime.time())
    return (value.replace(tzinfo=datetime.UTC) if value.utcoffset() is None else value) - _EPOCH


def _numpy_seconds(value: Any) -> Category | None:
    if np.isnat(value):
        return None
    unit, step = np.datetime_data(value.dtype)
    if unit not in TICKS or step != 1:
        unit = "ns" if unit in ("ms", "us", "ns", "ps", "fs", "as") else "s"
        value = value.astype(f"{value.dtype.kind}8[{unit}]")
    return seconds_of_ticks(int(value.astype(np.int64)), unit)


def seconds_of_ticks(ticks: int, unit: str) -> Category | None:
    """Round as a `Table` does when it reads a column of times."""
    seconds, per = TICKS[unit]
    whole, rest = divmod(abs(ticks), per)
    size = float(whole) * seconds + rest / per
    return as_category(-size if ticks < 0 else size)
