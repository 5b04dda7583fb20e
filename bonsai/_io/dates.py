"""Dates and times as people write them."""

import contextlib
import datetime
import re
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from bonsai._io.sheet import Column, any_true, try_cast

_CLOCKS = ("%H:%M:%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
_DAYS = (
    *(f"%Y{mark}%m{mark}%d" for mark in "-/."),
    *(f"{order}{year}" for year in ("%Y", "%y") for order in ("%d/%m/", "%m/%d/", "%d.%m.")),
    *("%d-%m-%Y", "%m-%d-%Y", "%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%b %d %Y"),
    *("%d%b%Y", "%a, %d %b %Y", "%a, %b %d, %Y"),
)
_MONTHS = ("%Y-%m", "%Y/%m", "%m/%Y", "%m-%Y", "%b %Y", "%b-%Y", "%b-%y", "%Y-%b", "%Y %b", "%YM%m")
_PERIODS = "quarters or weeks"  # which strptime lacks
_FORMATS = (
    *_DAYS,
    *(f"{day} {clock}" for day in _DAYS for clock in _CLOCKS),
    *(*_CLOCKS, *_MONTHS, _PERIODS),
)
_NAME = (
    "(?i:jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    "|oct(ober)?|(nov|dec)(ember)?)"
)
_YEAR, _MONTH = r"(?:1[6-9]|2[01])\d\d", "(0[1-9]|1[0-2])"
_SHAPE = (
    r"^((\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d"
    rf"|([A-Z][a-z]+, )?(\d\d?[- ]?{_NAME}[- ]?\d{{2,4}}|{_NAME} \d\d?,? \d{{4}}))([ T]\d.*)?"
    rf"|{_YEAR}([-/M]{_MONTH}|[- ]{_NAME}|[- ]?Q[1-4]|-?W\d\d)|Q[1-4][- /]{_YEAR}"
    rf"|([1-9]|{_MONTH})/{_YEAR}|({_MONTH}-|{_NAME}[- ]){_YEAR}|{_NAME}-\d\d"
    r"|\d\d?:\d\d(:\d\d)?( [AaPp][Mm])?)$"
)
_ZONE = r":\d\d(\.\d+)?(Z|[-+]\d\d(:?\d\d)?)$"
_SPACED_ZONE = r" (UTC|[-+]\d\d:?\d\d)$"  # as databases export them
_YEAR_1000 = datetime.datetime(1000, 1, 1)


def is_dated(text: Column) -> Column:
    """Mark what has the shape of a date or a time, whether or not there is such a day."""
    return pc.match_substring_regex(text, _SHAPE)


def order(form: str) -> str | None:
    """Return how a format starts, if that is with the numbers of day and month."""
    return form[:5] if {form[:2], form[3:5]} == {"%d", "%m"} else None


def readings(text: Column, stated: str | None, fitted: str | None) -> Iterator[tuple[str, Column]]:
    """Yield each format that reads some of the first cells, with nulls where it fails."""
    probe = text.drop_null()[:20]

    def matching(forms: Iterable[str], cells: Column) -> list[str]:
        return [form for form in forms if len(cells) and len(cells) > _read(cells, form).null_count]

    forms = matching(_with_clocks(stated), probe) if stated else []
    own = matching(_with_clocks(fitted), probe) if fitted else []
    if forms or (own and not order(own[0])):
        forms = (forms or own)[:1]
    elif (times := _read_iso(text)) is not None:
        yield "ISO 8601", times
    else:
        forms = own + matching(_FORMATS, probe.filter(is_dated(probe)))
    yield from ((form, _read(text, form)) for form in dict.fromkeys(forms))


def _with_clocks(form: str) -> list[str]:
    return [form, *(f"{form} {clock}" for clock in _CLOCKS)]


def _start_of_period(cell: str | None) -> datetime.datetime | None:
    with contextlib.suppress(ValueError):
        if match := re.fullmatch(r"(\d{4})[- ]?Q(\d)|Q(\d)[- /](\d{4})", cell or ""):
            year, quarter = int(match[1] or match[4]), int(match[2] or match[3])
            return datetime.datetime(year, 3 * quarter - 2, 1)
        if match := re.fullmatch(r"(\d{4})-?W(\d\d)", cell or ""):
            return datetime.datetime.fromisocalendar(int(match[1]), int(match[2]), 1)
    return None


def _read(text: Column, form: str) -> Column:
    if form == _PERIODS:
        distinct = text.unique()
        starts = pa.array(map(_start_of_period, distinct.to_pylist()), pa.timestamp("s"))
        return pc.take(starts, pc.index_in(text, distinct))
    times = pc.strptime(text, form, "s", error_is_null=True).cast(pa.timestamp("s"))
    if form in _CLOCKS:
        return times.cast(pa.time32("s"))
    return pc.if_else(pc.less(times, _YEAR_1000), None, times)  # %Y also takes two digits


def _read_iso(text: Column) -> Column | None:
    """A time without a zone counts as UTC. Nanoseconds reach only from 1678 to 2261."""
    if not pc.all(is_dated(text[:20]), min_count=0).as_py():
        return None
    if any_true(pc.match_substring_regex(text, _SPACED_ZONE)):
        text = pc.replace_substring(
            pc.replace_substring_regex(text, _SPACED_ZONE, r"\1"), "UTC", "Z"
        )
    is_zoned = pc.match_substring_regex(text, _ZONE)
    for unit in ("us", "ns"):
        zoned = try_cast(pc.if_else(is_zoned, text, None), pa.timestamp(unit, "UTC"))
        plain = try_cast(pc.if_else(is_zoned, None, text), pa.timestamp(unit))
        if zoned is not None and plain is not None:
            return pc.coalesce(plain, zoned.cast(plain.type))
    return None
