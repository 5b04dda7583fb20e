"""Reading a long column a span of rows at a time, with the result of reading it whole.

What a column holds may show only in its last row. So the rules read each span as if it were the
column, and the results stand only if all spans were read alike: as one type, with one decimal
mark and one date format. Otherwise, and to word an error, the column is loaded and read whole.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bonsai._io.lazy import LazyColumns
from bonsai._io.scratch import Spill
from bonsai._io.sheet import Column, Sheet, UndecidedError

Read = Callable[[Sheet, int], Column]
Stored = Callable[[], Column]
_ONE_WHOLE_COLUMN = threading.Lock()  # so that only one long column is in memory at a time


def store_column(sheet: Sheet, index: int, read: Read, spill: Spill) -> list[Stored]:
    """Return what `read` makes of a column, batch by batch."""
    lazy = sheet.columns
    assert isinstance(lazy, LazyColumns)
    step = lazy.batch_rows
    if not sheet.is_one_span:
        with contextlib.suppress(ValueError):
            return _by_span(sheet, index, read, spill, step)
    with contextlib.nullcontext() if sheet.is_one_span else _ONE_WHOLE_COLUMN:
        try:
            return list(_store(read(sheet, index), spill, step))
        finally:
            lazy.release()


def _by_span(sheet: Sheet, index: int, read: Read, spill: Spill, step: int) -> list[Stored]:
    stored: list[Stored] = []
    types, empty_types, are_words, marks, forms = (set[Any]() for _ in range(5))
    unseen: list[tuple[int, Any]] = []
    formats: dict[str, str] = {}
    lookalikes: dict[int, tuple[str, str]] = {}
    for span in sheet.spans(index):
        cells, values = span.columns[index], read(span, index)
        if isinstance(values, np.ndarray):
            raise UndecidedError
        (types if values.null_count < len(values) else empty_types).add(values.type)
        if cells.null_count < len(cells):  # NA may be missing among numbers, and text among words
            are_words.add(pa.types.is_dictionary(values.type))
        marks, forms = marks | span.used_marks, forms | span.used_forms
        if max(map(len, (types, are_words, marks, forms))) > 1:
            raise UndecidedError
        stored += _store(values, spill, step)
        unseen += span.unseen.get(index, [])
        formats |= span.date_formats
        lookalikes = span.lookalikes | lookalikes
    (kind,) = types or empty_types
    sheet.used_marks.update(marks)
    sheet.date_formats.update(formats)
    sheet.unseen[index] = unseen
    sheet.lookalikes.update(lookalikes)
    return [_as_type(get, kind) for get in stored]


def _as_type(get: Stored, kind: Any) -> Stored:
    """A span without a value cannot show the column's type."""

    def typed() -> Column:
        own = get()
        return own if own.type == kind else pa.chunked_array([pa.nulls(len(own), kind)])

    return typed


def _store(column: Column, spill: Spill, step: int) -> Iterator[Stored]:
    for start in range(0, len(column), step):
        yield _stored(column[start : start + step], spill)


def _stored(part: Column, spill: Spill) -> Stored:
    if isinstance(part, np.ndarray):  # of objects, which no Arrow type holds
        return lambda: part
    if isinstance(part, pa.DictionaryArray) and not part.type.ordered:
        used = part.indices.unique().drop_null()  # or each part would hold every category
        codes = pc.index_in(part.indices, used).cast(part.type.index_type)
        part = pa.DictionaryArray.from_arrays(codes, part.dictionary.take(used))
    return spill.put_column(part)
