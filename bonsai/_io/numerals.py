"""Numbers as people write them: with either decimal mark, and with thousands set apart."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from bonsai._io.sheet import Column, any_true, try_cast

MARKS = ".,"
PROBE_ROWS = 200  # a reading that fails on these is not tried on the rest
_MINUS = "\u2212"
_SPACERS = " '\u00a0\u2009\u202f\u2019"
_GROUPERS = {".": f"[,{_SPACERS}]", ",": f"[.{_SPACERS}]"}
_PATTERNS = {
    mark: rf"[-+{_MINUS}]?((\d+|[1-9]\d{{0,2}}({grouper}\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
    r"([eE][-+]?\d+)?"
    for mark, grouper in _GROUPERS.items()
}
_NOT_FINITE = "[-+]?(?i:inf|infinity|nan)"
# Arrow compiles a pattern at each call, which a file of many columns would feel.
_FIRST_CELLS = {mark: re.compile(f"{own}|{_NOT_FINITE}") for mark, own in _PATTERNS.items()}
_ANY = f"({_PATTERNS['.']}|{_PATTERNS[',']})"


def is_number(text: Column, mark: str) -> Column:
    return pc.match_substring_regex(text, f"^({_PATTERNS[mark]}|{_NOT_FINITE})$")


def is_one(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _FIRST_CELLS.values())


def has_unit(text: Column) -> Column:
    """Mark the likes of "$12", "12 kg" and "12%"."""
    return pc.match_substring_regex(text, rf"^(-?(\p{{Sc}}|[A-Z]{{3}} )\s?{_ANY}|{_ANY}\D{{1,8}})$")


def has_mark(text: Column, mark: str) -> bool:
    return any(any_true(pc.match_substring(part, mark)) for part in (text[:PROBE_ROWS], text))


def parse(text: Column, mark: str) -> Column | None:
    """Return floats, or None unless every cell is null or a number with this decimal mark."""
    probe = text[:PROBE_ROWS].drop_null()
    if len(probe) and not _FIRST_CELLS[mark].fullmatch(probe[0].as_py()):
        return None
    if len(text) > PROBE_ROWS and parse(probe, mark) is None:
        return None
    if mark == "." or not has_mark(text, "."):
        plain = text if mark == "." else pc.replace_substring(text, ",", ".")
        if (numbers := try_cast(plain, pa.float64())) is not None:
            return numbers
    if any_true(pc.invert(is_number(text, mark))):
        return None
    plain = pc.replace_substring_regex(text, _GROUPERS[mark], "")
    plain = pc.replace_substring(pc.replace_substring(plain, mark, "."), _MINUS, "-")
    return plain.cast(pa.float64())
