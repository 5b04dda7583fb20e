"""Where the quoted values of delimited text end, found by Arrow's regular expressions."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bonsai._io.sheet import Column, any_true


def _field(separator: str) -> tuple[str, str]:
    """Return patterns for a field and for the separator."""
    mark = rf"\x{ord(separator):02x}"
    unquoted = rf'[^"{mark}\r\n][^{mark}\r\n]*'
    return rf'(?:{unquoted}|"(?:[^"]|"")*" *|"(?:[^"\r\n]|"")*"{unquoted})?', mark


def is_closed(text: bytes, separator: str) -> bool:
    """Return whether each quote that opens a value ends it. This is far quicker than a search."""
    field, mark = _field(separator)
    pattern = rf"^(?:{field}[{mark}\r\n])*{field}$"
    return b'"' not in text or any_true(pc.match_substring_regex(_as_cell(text), pattern))


def stray_quote(body: bytes, separator: str) -> int:
    """Find the quote that Arrow would let swallow the rows up to the next one, or to the end."""
    field, mark = _field(separator)
    return _matched_length(body, rf"^(?:{field}[{mark}\r\n])*")


def end_of_rows(lines: bytes, separator: str) -> int:
    """Return where the last complete row ends."""
    if is_closed(lines, separator):
        return len(lines)
    end, n_quotes = len(lines), lines.count(b'"')
    # Go back until the quotes pair up. That is quick, but a lone one, as in 5", can mislead it.
    while n_quotes % 2:
        start = 1 + lines.rfind(b"\n", 0, lines.rfind(b'"', 0, end))
        end, n_quotes = start, n_quotes - lines.count(b'"', start, end)
    if end and is_closed(lines[:end], separator):
        return end
    field, mark = _field(separator)
    return _matched_length(lines, rf"^(?:(?:{field}{mark})*{field}[\r\n])*")


def _as_cell(data: bytes) -> Column:
    span = pa.py_buffer(np.array([0, len(data)], np.int64))
    return pa.Array.from_buffers(pa.large_binary(), 1, [None, span, pa.py_buffer(data)])  # no copy


def _matched_length(data: bytes, pattern: str) -> int:
    rest = pc.replace_substring_regex(_as_cell(data), pattern, "", max_replacements=1)
    return int(len(data) - pc.binary_length(rest)[0].as_py())
