"""CSV and its relatives. Once the layout is known, Arrow parses the rows."""

import codecs
import contextlib
import functools
import itertools
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from bonsai._data.checks import warn
from bonsai._io import quotes
from bonsai._io.conventions import Precedent, Reading
from bonsai._io.layout import Layout, find_layout
from bonsai._io.lazy import LazyColumns
from bonsai._io.records import records
from bonsai._io.scratch import Spill
from bonsai._io.sheet import Column, Sheet, is_blank, shortened
from bonsai._io.text import BLANK_END, Text
from bonsai._io.totals import ends_in_total

_BLOCK_BYTES = 1 << 23
_LINE_END = re.compile(rb"\r\n?|\n")


def read_delimited(
    text: Text,
    head: bytes,
    reading: Reading,
    precedent: Precedent,
    known: Sequence[str],
    to_predict: bool,
) -> Sheet:
    """`head` is the start of the text. A large file's cells go to a temporary file."""
    source, layout = text.source, find_layout(head, text.source, reading, precedent, known)
    rows = _Rows(text, layout)
    is_filled = rows.is_filled
    n_parsed, n_filled = len(is_filled), int(is_filled.sum())
    if n_filled > 3 and ends_in_total(rows.last, rows.filled, needs_sums=to_predict):
        warn(f"Left out the last row of {source}, which is a row of totals.")
        n_parsed, n_filled = int(np.flatnonzero(is_filled)[-2]) + 1, n_filled - 1
    if to_predict and n_filled < n_parsed:
        warn(f"{source} has {n_parsed - n_filled:,} empty row(s), each with its own prediction.")
    if not (n_rows := n_parsed if to_predict else n_filled):
        raise ValueError(f"{source} has a header but no rows.")
    # Arrow keeps the quotes of a value that follows a space, so they are then removed here.
    start = next(layout.cleaned([head[: 2 * _BLOCK_BYTES]]))
    padding = start.find(f'{layout.separator} "'.encode(), 0, _BLOCK_BYTES)

    def pieces(indices: Sequence[int]) -> Iterator[Any]:
        n_left = n_rows
        for columns in rows.pieces(indices, only_filled=not to_predict):
            columns = [column[:n_left] for column in columns]
            if padding >= 0:
                columns = [pc.replace_substring_regex(c, r'^ +"(.*)" *$', r"\1") for c in columns]
            n_left -= len(columns[0])
            yield pa.table(columns, [""] * len(columns))

    def line_of(row: int) -> int:
        return rows.line_of(int(is_filled[:row].sum()) if to_predict else row)

    width, written = len(layout.names), " " if layout.gap else layout.separator
    columns: Sequence[Column] = LazyColumns(n_rows, [pa.string()] * width, pieces, text.space)
    if text.is_whole:
        columns = next(pieces(range(width))).columns
    return Sheet(source, layout.names, columns, reading, precedent, written, line_of)


class _Rows:
    """The cells below the header, parsed a piece at a time. `last` has the last filled row's."""

    def __init__(self, text: Text, layout: Layout) -> None:
        self._text, self._layout, self._lock = text, layout, threading.Lock()
        self._parts: list[list[Callable[[], Column]]] = []
        self.last: list[str] = []
        flags, spill = [], Spill(text.space)
        for number, body in enumerate(self._bodies("Reading")):
            table = _parse(body, layout, text.source, functools.partial(self._lines_above, number))
            flags.append(_is_filled(table))
            if (filled := np.flatnonzero(flags[-1])).size:
                self.last = [(c[int(filled[-1])].as_py() or "").strip() for c in table.columns]
            self._parts.append(
                [
                    functools.partial(table.column, index)
                    if text.is_whole
                    else spill.put_column(own)
                    for index, own in enumerate(table.columns)
                ]
            )
        if not flags:
            raise ValueError(f"{text.source} has a header but no rows.")
        self.is_filled, self._counts = np.concatenate(flags), [int(own.sum()) for own in flags]
        self._flags = np.split(self.is_filled, np.cumsum([len(own) for own in flags])[:-1])

    def pieces(self, indices: Sequence[int], only_filled: bool) -> Iterator[list[Column]]:
        for part, flags, count in zip(self._parts, self._flags, self._counts, strict=True):
            columns = [part[index]() for index in indices]
            has_others = only_filled and count < len(flags)
            yield [column.filter(flags) for column in columns] if has_others else columns

    def filled(self, index: int) -> Iterator[Column]:
        return (own for (own,) in self.pieces([index], only_filled=True))

    def line_of(self, n_filled_above: int) -> int:
        with self._lock:
            n_lines = self._layout.skip
            for body, count in zip(self._bodies(), self._counts, strict=True):
                if n_filled_above < count:
                    found = records(body, self._layout.separator, 0)
                    return n_lines + next(itertools.islice(found, n_filled_above, None)).line
                n_lines, n_filled_above = n_lines + _count_lines(body), n_filled_above - count
            return n_lines + 1

    def _lines_above(self, number: int) -> int:
        return self._layout.skip + sum(map(_count_lines, itertools.islice(self._bodies(), number)))

    def _bodies(self, label: str | None = None) -> Iterator[bytes]:
        """Yield the text below the header, in pieces that do not end within a quoted value."""
        to_skip, held = self._layout.skip, b""
        for piece in self._layout.cleaned(self._text.pieces(label)):
            start = 0
            for line_end in itertools.islice(_LINE_END.finditer(piece), to_skip):
                start, to_skip = line_end.end(), to_skip - 1
            if to_skip:
                continue
            cut = quotes.end_of_rows(held, self._layout.separator)
            if len(held) - cut > 2 * _BLOCK_BYTES:  # no row is so long: a quote was left open
                cut = len(held)
            body, held = held[:cut], held[cut:] + piece[start:]
            if body:
                yield body
        if held := held.rstrip(BLANK_END):
            yield held


def _parse(body: bytes, layout: Layout, source: str, lines_above: Callable[[], int]) -> Any:
    separator, width = layout.separator, len(layout.names)

    def place(position: int) -> str:
        return f"{source}, line {lines_above() + _count_lines(body[:position]) + 1}"

    names, has_quotes = [str(index) for index in range(width)], b'"' in body
    if not quotes.is_closed(body, separator):
        offset = quotes.stray_quote(body, separator)
        raise ValueError(
            f"{place(offset)}: a quote opens a value, and no quote ends it. Close it, or delete it."
        )
    # Arrow drops one byte-order mark, but this one is within the file.
    data = codecs.BOM_UTF8 + body if body.startswith(codecs.BOM_UTF8) else body

    def read(on_uneven_row: Any = None) -> Any:
        return pyarrow.csv.read_csv(
            pa.py_buffer(data),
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
            f"{place(_position(body, row.text))}: expected {width} "
            f"fields separated by {'spaces' if layout.gap else repr(separator)}, but found "
            f"{row.actual_columns} in {shortened(row.text)}. Mend or delete the line; a value "
            "that holds the separator needs quotes."
        ) from error


def _count_lines(data: bytes) -> int:
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")


def _position(data: bytes, line: str) -> int:
    whole_line = re.compile(rb"(?<![^\r\n])" + re.escape(line.encode()) + rb"(?![^\r\n])")
    return match.start() if (match := whole_line.search(data)) else 0


def _is_filled(table: Any) -> NDArray[np.bool_]:
    is_filled = np.zeros(len(table), bool)
    for column in table.columns:
        if not is_filled.all():
            is_filled |= ~np.asarray(is_blank(column), bool)
    return is_filled
