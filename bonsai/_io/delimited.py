"""CSV and its relatives. The first lines decide the layout, and Arrow parses the rest."""

import contextlib
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bonsai._data.checks import warn
from bonsai._io import streams
from bonsai._io.sheet import (
    UNNAMED,
    Column,
    Reading,
    Sheet,
    any_true,
    not_a_header,
    shortened,
    tidy,
)

_SEPARATORS = "\t;|,"  # the comma loses a tie, as it also occurs within numbers
_SAMPLE_RECORDS = 100
_BLOCK_BYTES = 1 << 23
_LINE_END = re.compile(rb"\r\n?|\n")
_SEPARATOR_LINE = re.compile(rb'"?sep=(.)"?[\r\n]', re.IGNORECASE)
_NUMBER = re.compile(r"[+-]?[\d.,]*\d([eE][+-]?\d+)?")
_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt):?", re.IGNORECASE)


class Record(NamedTuple):
    line: int  # where it starts, from 1
    last_line: int
    cells: list[str]


def read_delimited(data: bytes, source: str, reading: Reading) -> Sheet:
    skip, separator = reading.skip_lines or 0, reading.separator
    if declared := _SEPARATOR_LINE.match(data):
        skip, separator = max(skip, 1), separator or declared[1].decode()
    samples = {mark: _sample(data, mark, skip) for mark in separator or _SEPARATORS}
    separator = max(samples, key=lambda mark: _regularity(samples[mark], mark))
    sample = samples[separator]
    if not sample:
        raise ValueError(f"{source} is empty.")
    if reading.no_header:
        names = [f"x{index}" for index in range(len(sample[0].cells))]
    else:
        header = sample[0] if reading.skip_lines is not None else _find_header(sample, source)
        names = _names(header, [record for record in sample if record.line > header.line])
        skip = header.last_line

    def line_of(row: int) -> int:
        return next(itertools.islice(_records(data, separator, skip), row, None)).line

    if next(_records(data, separator, skip), None) is None:
        raise ValueError(f"{source} has a header but no rows.")
    table = _parse(data, source, separator, skip, len(names))
    table = _without_total(_without_empty_rows(table, source), source)
    columns = table.columns
    if f'{separator} "'.encode() in data[:_BLOCK_BYTES]:  # Arrow takes such quotes for text
        columns = [pc.replace_substring_regex(c, r'^ +"(.*)" *$', r"\1") for c in columns]
    return Sheet(source, names, columns, reading, separator, line_of)


def _records(data: bytes, separator: str, skip: int) -> Iterator[Record]:
    """Yield the records that are not blank. This is slow, and serves samples and messages."""
    csv.field_size_limit(2**31 - 1)
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
    reader = csv.reader(
        itertools.islice(lines, skip, None), delimiter=separator, skipinitialspace=True
    )
    last = skip
    for cells in reader:
        first, last = last + 1, skip + reader.line_num
        if any(map(str.strip, cells)):
            yield Record(first, last, [cell.strip() for cell in cells])


def _sample(data: bytes, separator: str, skip: int) -> list[Record]:
    return list(itertools.islice(_records(data, separator, skip), _SAMPLE_RECORDS))


def _usual_width(records: list[Record]) -> tuple[int, int]:
    """Return the commonest number of cells, and how many records have it."""
    widths = Counter(len(record.cells) for record in records)
    return max(widths.items(), key=lambda item: item[::-1], default=(0, 0))


def _regularity(records: list[Record], separator: str) -> tuple[int, bool]:
    width, count = _usual_width([record for record in records if len(record.cells) > 1])
    is_table = width > 1 and (2 * count >= len(records) or len(records[-1].cells) == width)
    return (count, False) if is_table else (0, separator == ",")


def _find_header(sample: list[Record], source: str) -> Record:
    """Pass over titles, which fill few cells, and group names, which leave gaps."""
    width, _ = _usual_width(sample[len(sample) // 2 :])
    used = {i for record in sample for i, cell in enumerate(record.cells[:width]) if cell}

    def unnamed(record: Record) -> set[int]:
        return used - {index for index, cell in enumerate(record.cells) if cell}

    def n_numbers(record: Record) -> int:
        return sum(bool(_NUMBER.fullmatch(cell)) for cell in record.cells)

    header = next((r for r in sample if 2 * len(unnamed(r) - {0}) < len(used)), sample[0])
    if unnamed(header) - {0}:
        words = itertools.takewhile(lambda r: not n_numbers(r), sample[sample.index(header) + 1 :])
        header = next((record for record in words if not unnamed(record)), header)
    filled = [cell for cell in header.cells if cell]
    if n_numbers(header) == len(filled) and filled != [str(i) for i in range(len(filled))]:
        raise not_a_header(f"{source}, line {header.line}", "numbers")
    return header


def _names(header: Record, rows: list[Record]) -> list[str]:
    cells, (width, _) = header.cells, _usual_width(rows)
    if rows and not any(any(record.cells[min(width, len(cells)) :]) for record in [header, *rows]):
        cells = (cells + [""] * width)[:width]  # only the header or only the rows end in separators
    return [tidy(cell) or f"{UNNAMED}{index}" for index, cell in enumerate(cells)]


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
    fields, text = f"^(?:{field}[{ends}])*", streams.as_one_value(body, pa.large_binary())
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
