"""The calendar parts of dates, and dates that are written as ISO 8601 text.

A date is its seconds since 1970 in UTC, so its parts are those of UTC, whatever zone it came in.
"""

import datetime
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bonsai._data.sources.columns import AnyColumn, Chunk, Coded, Column
from bonsai._data.values import Category, Kind, UnusableError, as_category
from bonsai._runtime.aliases import Floats

_DAY = 86_400.0
# Each part, and the days after which it comes round again.
_OF_DAYS = {"year": 0, "month": 366, "day of year": 366, "day": 31, "weekday": 7}
_OF_DAYS["weekday of month"] = 366  # for holidays such as a month's first Monday
_OF_TIMES = {"hour": 1, "hour of week": 7}
PERIODS = _OF_DAYS | _OF_TIMES

_MONTH = re.compile(r"(?:1[89]|2[01])\d\d-\d\d", re.ASCII)
_INSTANT = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:Z|[-+]\d\d(?::?\d\d)?)?)?", re.ASCII
)


def calendar_parts(seconds: Any, floor: Callable[[Any], Any]) -> dict[str, Any]:
    """Return every part, by arithmetic alone, so that an exported graph can take the same steps."""
    days = floor(seconds / _DAY)
    return _parts_of_days(days, floor) | _parts_of_times(seconds, days, floor)


def _parts_of_times(seconds: Any, days: Any, floor: Callable[[Any], Any]) -> dict[str, Any]:
    """The hour of the week lets one split cut the week anywhere, such as on Friday evening."""
    hours = _quarters(seconds, days, floor) / 4
    return {"hour": hours, "hour of week": (_weekdays(days, floor) - 1) * 24 + floor(hours)}


def _weekdays(days: Any, floor: Callable[[Any], Any]) -> Any:
    return days + 4 - floor((days + 3) / 7) * 7  # Monday is 1


def _quarters(seconds: Any, days: Any, floor: Callable[[Any], Any]) -> Any:
    """Every zone differs from UTC by whole quarters of an hour, so these keep local hours apart."""
    return floor((seconds - days * _DAY) / 900)


def _parts_of_days(days: Any, floor: Callable[[Any], Any]) -> dict[str, Any]:
    """Years are counted from March, so that a leap day is last, in cycles of 400."""
    since_origin = days + 719_468
    cycles = floor(since_origin / 146_097)
    in_cycle = since_origin - cycles * 146_097
    leap_days = floor(in_cycle / 1460) - floor(in_cycle / 36_524) + floor(in_cycle / 146_096)
    years = floor((in_cycle - leap_days) / 365)
    in_year = in_cycle - years * 365 - floor(years / 4) + floor(years / 100)
    months = floor((in_year * 5 + 2) / 153)
    is_next_year = floor(months / 10)
    day, weekday = in_year + 1 - floor((months * 153 + 2) / 5), _weekdays(days, floor)
    return {
        "year": cycles * 400 + years + is_next_year,
        "month": months + 3 - is_next_year * 12,
        "day of year": in_year + 61 - is_next_year * 366,  # as in a leap year: a date keeps its own
        "day": day,
        "weekday": weekday,
        "weekday of month": floor((day - 1) / 7) * 7 + weekday,
    }


def as_parts(seconds: Floats, names: Sequence[str]) -> list[Column]:
    """Return some parts as features. If days are fewer than rows, each is worked out once."""
    if len(seconds) == 1 and math.isfinite(only := float(seconds[0])):  # sooner without numpy
        parts = calendar_parts(only, math.floor)
        return [Column([Chunk(np.array([parts[n]], "f8"))], is_category=True) for n in names]
    days = np.floor(seconds / _DAY)
    first, last = _range(days)
    if len(days) > last - first >= 0:
        listed, index = np.arange(first, last + 1), np.nan_to_num(days - first, nan=-1).astype("i4")
    else:
        listed, index = days, np.arange(len(days), dtype="i4")
    by_day, chunks = (
        _parts_of_days(np.append(listed, math.nan), np.floor),
        [Chunk(index)],
    )
    by_row = _parts_of_times(seconds, days, np.floor) if _OF_TIMES.keys() & names else {}
    return [
        Column([Chunk(by_row[name].astype("f4"))], is_category=True)
        if name in by_row
        else Column(chunks, lookup=by_day[name], is_category=True)
        for name in names
    ]


def part_ranges(seconds: Floats) -> Floats:
    """Return the least value and the negated greatest, of the days and of each part.

    The ranges of two sets of rows are thus joined by their elementwise minimum.
    """
    days = np.floor(seconds / _DAY)
    parts = _parts_of_days(np.unique(days), np.floor) | _parts_of_times(seconds, days, np.floor)
    ranges = np.array([_range(own) for own in (seconds / _DAY, *map(parts.__getitem__, PERIODS))])
    return ranges * np.array([1.0, -1.0])


def choose_parts(ranges: Floats) -> tuple[str, ...]:
    """Return the parts that vary and whose period the dates span. Others only repeat the date."""
    span, *spreads = (-ranges.sum(axis=1)).tolist()
    varies = {name: spread > 0 for name, spread in zip(PERIODS, spreads, strict=True)}
    varies["weekday of month"] = varies["day"] and varies["weekday"]
    varies["hour of week"] = varies["hour"] and varies["weekday"]
    return tuple(name for name, period in PERIODS.items() if varies[name] and span >= period)


def _range(values: Floats) -> tuple[float, float]:
    return np.fmin.reduce(values, initial=math.inf), np.fmax.reduce(values, initial=-math.inf)


def from_text(column: AnyColumn) -> AnyColumn:
    """Return a column with dates in place of any text. Empty text is missing."""
    if not isinstance(column, Coded) or Kind.TEXT not in column.kinds:
        return column
    values = [
        seconds_of_text(value) if isinstance(value, str) else value for value in column.values
    ]
    return Coded(column.codes, values, False, column.kinds - {Kind.TEXT} | {Kind.DATETIME})


def spells_dates(column: Coded) -> bool | None:
    """Return whether text is all dates; None if the column holds nothing either way."""
    written = (value for value in column.values if value not in (None, ""))
    if (first := next(written, None)) is None:
        return None
    try:
        return not column.is_declared and all(
            isinstance(text, str) and seconds_of_text(text) is not None
            for some in ([first], written)
            for text in some
        )
    except UnusableError:
        return False


def seconds_of_text(text: str) -> Category | None:
    if not text:
        return None
    text = text.strip()
    whole = text + "-01" if _MONTH.fullmatch(text) else text
    try:
        if _INSTANT.fullmatch(whole):
            return as_category(datetime.datetime.fromisoformat(whole))
    except (ValueError, OverflowError):
        pass
    raise UnusableError(
        f"held dates in training, but holds the text {text!r}",
        "Write dates as ISO 8601 does, such as 2024-01-31 or 2024-01-31T09:30Z, or convert them.",
    )
