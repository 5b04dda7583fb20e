"""CSV and its relatives. Once the layout is known, Arrow parses the rows."""

import contextlib
import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from bonsai._data.checks import warn
from bonsai._io import numerals
from bonsai._io.conventions import Precedent, Reading
from bonsai._io.layout import Layout, find_layout
from bonsai._io.records import records
from bonsai._io.sheet import Column, Sheet, any_true, shortened

_BLOCK_BYTES = 1 << 23
_LINE_END = re.compile(rb"\r\n?|\n")
_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt):?", re.IGNORECASE)


def read_delimited(
    data: bytes,
    source: str,
    reading: Reading,
    precedent: Precedent,
    known: Sequence[str],
    to_predict: bool,
) -> Sheet:
    layout = find_layout(data, source, reading, precedent, known)
    data, separator, is_aligned, skip, names = layout
    table = _parse(layout, source)
    is_filled = _is_filled(table)
    rows = table if is_filled.all() else table.filter(is_filled)
    if _ends_in_total(rows, is_sure=to_predict):
        warn(f"Left out the last row of {source}, which is a row of totals.")
        rows, table = rows[:-1], table[: np.flatnonzero(is_filled)[-2] + 1]
    if to_predict and len(rows) < len(table):
        warn(f"{source} has {len(table) - len(rows):,} empty row(s), each with its own prediction.")
        rows = table
    if not len(rows):
        raise ValueError(f"{source} has a header but no rows.")

    def line_of(row: int) -> int:
        n_above = is_filled[:row].sum() if to_predict else row
        return next(itertools.islice(records(data, separator, skip), n_above, None)).line

    columns = rows.columns
    if f'{separator} "'.encode() in data[:_BLOCK_BYTES]:  # Arrow takes such quotes for text
        columns = [pc.replace_substring_regex(c, r'^ +"(.*)" *$', r"\1") for c in columns]
    written = " " if is_aligned else separator
    return Sheet(source, names, columns, reading, precedent, written, line_of)


def _parse(layout: Layout, source: str) -> Any:
    data, separator, width = layout.data, layout.separator, len(layout.names)
    line_ends = itertools.islice(_LINE_END.finditer(data), max(layout.skip - 1, 0), None)
    start = next((match.end() for match in line_ends), len(data)) if layout.skip else 0
    end = (
        len(data) - len(tail := data[-4096:]) + len(tail.rstrip(b"\r\n\x1a"))
    )  # DOS ends in Ctrl-Z
    body = pa.py_buffer(data)[start : max(start, end)]
    if not len(body):
        raise ValueError(f"{source} has a header but no rows.")
    names, has_quotes = [str(index) for index in range(width)], b'"' in data
    if has_quotes and (offset := _stray_quote(body, separator)) is not None:
        raise ValueError(
            f"{source}, line {_line_at(data, start + offset)}: a quote opens a value, and no quote "
            "ends it. Close it, or delete it."
        )

    def read(on_uneven_row: Any = None) -> Any:
        return pyarrow.csv.read_csv(
            body,
            pyarrow.csv.ReadOptions(
                column_names=names, block_size=_BLOCK_BYTES, use_threads=on_uneven_row is None
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=has_quotes,
                ignore_empty_lines=width > 1,  # in one column, they are rows
                invalid_row_handler=on_uneven_row,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )

    uneven = []

    def skip_if_blank(row: Any) -> str:
        if not row.text.replace(separator, "").replace('""', "").strip():
            return "skip"
        uneven.append(row)
        return "error"

    with contextlib.suppress(pa.ArrowInvalid):
        return read()
    try:
        return read(skip_if_blank)
    except pa.ArrowInvalid as error:
        if not uneven:
            raise ValueError(f"Cannot read {source}: {error}") from error
        (row,) = uneven
        raise ValueError(
            f"{source}, line {_line_at(data, _position(data, start, row.text))}: expected {width} "
            f"fields separated by {'spaces' if layout.is_aligned else repr(separator)}, but found "
            f"{row.actual_columns} in {shortened(row.text)}. Mend or delete the line; a value "
            "that holds the separator needs quotes."
        ) from error


def _stray_quote(body: Any, separator: str) -> int | None:
    """Find a quote that Arrow would let swallow the rows up to the next one, or to the end."""
    ends = rf"\x{ord(separator):02x}\r\n"
    unquoted = f'[^"{ends}][^{ends}]*'
    field = rf'(?:{unquoted}|"(?:[^"]|"")*" *|"(?:[^"\r\n]|"")*"{unquoted})?'
    fields, span = f"^(?:{field}[{ends}])*", pa.py_buffer(np.array([0, len(body)], np.int64))
    text = pa.Array.from_buffers(pa.large_binary(), 1, [None, span, body])  # without a copy
    if any_true(pc.match_substring_regex(text, f"{fields}{field}$")):
        return None
    rest = pc.replace_substring_regex(text, fields, "", max_replacements=1)
    return int(len(body) - pc.binary_length(rest)[0].as_py())


def _line_at(data: bytes, position: int) -> int:
    return 1 + sum(1 for _ in _LINE_END.finditer(data, 0, position))


def _position(data: bytes, start: int, line: str) -> int:
    whole_line = re.compile(rb"(?<![^\r\n])" + re.escape(line.encode()) + rb"(?![^\r\n])")
    return match.start() if (match := whole_line.search(data, start)) else start


def _is_blank(column: Column) -> Column:
    return pc.utf8_is_space(column).fill_null(True)


def _is_filled(table: Any) -> NDArray[np.bool_]:
    is_filled = np.zeros(len(table), bool)
    for column in table.columns:
        if not is_filled.all():
            is_filled |= ~np.asarray(_is_blank(column), bool)
    return is_filled


def _ends_in_total(table: Any, is_sure: bool) -> bool:
    """A firm may be called Total, so the row must hold sums; or, if a hint will do, leave gaps."""
    last = [(column[-1].as_py() or "").strip() for column in table.columns if len(table) > 3]
    if not _TOTAL.fullmatch(next(filter(None, last), "")):
        return False
    pairs = list(zip(last, table.columns, strict=True))
    sums = [_ends_in_sum(column) for cell, column in pairs if numerals.is_one(cell)]
    n_gaps = sum(not cell and not any_true(_is_blank(column[:-1])) for cell, column in pairs)
    return 2 * sum(sums) >= len(sums) > 0 or (not is_sure and n_gaps > 1)


def _ends_in_sum(column: Column) -> bool:
    text = pc.utf8_trim_whitespace(column)
    text = text.filter(pc.match_substring_regex(text, r"\d"))
    read = (np.asarray(own) for m in numerals.MARKS if (own := numerals.parse(text, m)) is not None)
    return any(
        np.count_nonzero(own) > 3 and math.isclose(sum(own[:-1].tolist()), own[-1], rel_tol=1e-3)
        for own in read
    )
