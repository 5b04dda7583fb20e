"""Single values of a column, reduced to text and numbers so that equal ones match."""

import datetime
import sys
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

Level = str | int | float

# The length of each unit of time, as (seconds, ticks).
TICKS = {"D": (86_400, 1), "s": (1, 1), "ms": (1, 10**3), "us": (1, 10**6), "ns": (1, 10**9)}
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_FLOAT32 = np.finfo(np.float32)


class UnusableError(TypeError):
    """What is wrong with a column, and the remedy. Whoever knows its name reports it."""

    def __init__(
        self,
        fault: str,
        remedy: str = "A feature must hold numbers, booleans, text, categories, dates, durations "
        "or intervals: convert or drop it.",
    ) -> None:
        super().__init__(f"{fault}. {remedy}")


def missing_numbers(missing: float) -> list[float]:
    """Return the numbers that mean missing, as NaN does: `missing` and its float32 rounding."""
    if missing != missing:
        return []
    is_rounded = float(_FLOAT32.tiny) <= abs(missing) <= float(_FLOAT32.max)
    return list(dict.fromkeys([missing, float(np.float32(missing)) if is_rounded else missing]))


def as_level(value: Any) -> Level | None:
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
        return as_level(float(value))
    if pandas := sys.modules.get("pandas"):
        if value is pandas.NA or value is pandas.NaT:
            return None
        if isinstance(value, pandas.Timestamp | pandas.Timedelta):
            return _numpy_seconds(value.asm8)
        if isinstance(value, pandas.Period):
            return as_level(value.start_time)
        if isinstance(value, pandas.Interval):
            ends = f"{as_level(value.left)}, {as_level(value.right)}"
            return "(["[value.closed_left] + ends + ")]"[value.closed_right]
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return _seconds(_as_duration(value) // datetime.timedelta(microseconds=1), "us")
    raise UnusableError(f"holds a value of type {type(value).__name__}")


def _as_duration(value: datetime.date | datetime.time | datetime.timedelta) -> datetime.timedelta:
    if isinstance(value, datetime.timedelta):
        return value
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(_EPOCH, value)
    elif not isinstance(value, datetime.datetime):
        value = datetime.datetime.combine(value, datetime.time())
    return (value.replace(tzinfo=datetime.UTC) if value.utcoffset() is None else value) - _EPOCH


def _numpy_seconds(value: Any) -> Level | None:
    if np.isnat(value):
        return None
    unit, step = np.datetime_data(value.dtype)
    if unit not in TICKS or step != 1:
        unit = "ns" if unit in ("ms", "us", "ns", "ps", "fs", "as") else "s"
        value = value.astype(f"{value.dtype.kind}8[{unit}]")
    return _seconds(int(value.astype(np.int64)), unit)


def _seconds(ticks: int, unit: str) -> Level | None:
    """Round as a `Table` does when it reads a column of times."""
    seconds, per = TICKS[unit]
    whole, rest = divmod(abs(ticks), per)
    size = float(whole) * seconds + rest / per
    return as_level(-size if ticks < 0 else size)
