"""CSV and its relatives. Once the layout is known, Arrow parses the rows."""

import contextlib
import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bonsai._data.checks import warn
from bonsai._io.conventions import Precedent, Reading
from bonsai._io.layout import find_layout, records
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
    data, separator, skip, names = find_layout(data, source, reading, precedent, known)

    def line_of(row: int) -> int:
        return next(itertools.islice(records(data, separator, skip), row, None)).line

    if next(records(data, separator, skip), None) is None:
        raise ValueError(f"{source} has a header but no rows.")
    table = _parse(data, source, separator, skip, len(names))
    table = _without_total(_without_empty_rows(table, source), source)
    columns = table.columns
    if f'{separator} "'.encode() in data[:_BLOCK_BYTES]:  # Arrow takes such quotes for text
        columns = [pc.replace_substring_regex(c, r'^ +"(.*)" *$', r"\1") for c in columns]
    return Sheet(source, names, columns, reading, precedent, separator, line_of)


def _parse(data: bytes, source: str, separator: str, skip: int, width: int) -> Any:
    line_ends = itertools.islice(_LINE_END.finditer(data), skip)
    start = max((match.end() for match in line_ends), default=0)
    body = pa.py_buffer(data)[start:]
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
                ignore_empty_lines=width > 1,  # in one column, they are rows worth a warning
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
            f"fields separated by {separator!r}, but found {row.actual_columns} in "
            f"{shortened(row.text)}. Mend or delete the line; a value that holds the separator "
            "needs quotes."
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


def _without_empty_rows(table: Any, source: str) -> Any:
    empty = _is_blank(table.columns[0])
    for column in table.columns[1:]:
        if not any_true(empty):
            break
        empty = pc.and_(empty, _is_blank(column))
    if not any_true(empty):
        return table
    kept = table.filter(pc.invert(empty))
    if any_true(empty[: len(kept)]):  # those at the end shift no other row
        warn(f"Left out {len(table) - len(kept):,} empty row(s) of {source}.")
    return kept


def _without_total(table: Any, source: str) -> Any:
    for column in table.columns:
        if label := column[-1].as_py():
            is_total = len(table) > 2 and _TOTAL.fullmatch(label.strip())
            if is_total and not any_true(pc.equal(column[:-1], label)):
                warn(f"Left out the last row of {source}, which is labelled {label!r}.")
                return table[:-1]
            break
    return table
