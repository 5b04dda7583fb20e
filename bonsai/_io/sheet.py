"""A table as a file holds it: named columns that have not yet been interpreted."""

import difflib
import functools
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from bonsai._io.conventions import Precedent, Reading
from bonsai._io.lazy import Column as Column
from bonsai._io.lazy import LazyColumns

UNNAMED = "Unnamed: "  # as pandas calls such columns, so that its models find them


class UndecidedError(ValueError):
    """A span of a column's rows does not show how to read them."""


@dataclass
class Sheet:
    """Columns of raw text from a delimited file, or of their own types from Parquet."""

    source: str
    names: list[str]
    columns: Sequence[Column]
    reading: Reading
    precedent: Precedent = field(default_factory=Precedent)
    separator: str | None = None
    line_of: Callable[[int], int] | None = None
    witnesses: Sequence[int] | None = None  # the columns that may show the decimal mark, or all
    whole: "Sheet | None" = None  # if this is a span of one of its columns
    # Reading the columns fills in these.
    proven_marks: set[str] | None = None
    missing_words: set[str] | None = None
    used_marks: set[str] = field(default_factory=set)
    used_forms: set[tuple[str, ...]] = field(default_factory=set)  # the date formats that fitted
    date_formats: dict[str, str] = field(default_factory=dict)
    date_orders: dict[int, set[str | None]] = field(default_factory=dict)
    unseen: dict[int, list[tuple[int, Any]]] = field(default_factory=dict)  # a count, and the first
    lookalikes: dict[int, tuple[str, str]] = field(default_factory=dict)  # a value, and a category

    def as_precedent(
        self, target: Sequence[int], weight: Sequence[int], qid: Sequence[int]
    ) -> Precedent:
        """Return what was said of this file, and what reading its columns has settled."""
        used = min(self.used_marks) if len(self.used_marks) == 1 else None
        return replace(
            Precedent(**vars(self.reading)),
            separator=self.separator,
            decimal=self.reading.decimal or used,
            first_index=None,
            target=tuple(self.names[index] for index in target),
            weight=tuple(self.names[index] for index in weight),
            qid=tuple(self.names[index] for index in qid),
            columns=tuple(self.names) if self.reading.no_header else (),
            date_formats=self.date_formats,
        )

    @property
    def is_typed(self) -> bool:
        return self.separator is None

    @property
    def n_rows(self) -> int:
        columns = self.columns
        return columns.n_rows if isinstance(columns, LazyColumns) else len(columns[0])

    @property
    def is_one_span(self) -> bool:
        columns = self.columns
        return not isinstance(columns, LazyColumns) or columns.n_rows <= columns.span_rows

    def spans(self, index: int) -> Iterator["Sheet"]:
        """Yield sheets that hold some rows of one column; this one, unless it is very long."""
        if not isinstance(lazy := self.columns, LazyColumns) or self.is_one_span:
            yield self
            return
        for table in lazy.batches([index], lazy.span_rows):
            columns = [None] * len(lazy)
            columns[index] = table.column(0)
            own = self.source, self.names, columns, self.reading, self.precedent, self.separator
            yield Sheet(*own, whole=self)

    def head(self, index: int, n_rows: int) -> Column:
        if isinstance(lazy := self.columns, LazyColumns):
            return next(lazy.batches([index], n_rows)).column(0)
        return lazy[index][:n_rows]

    def holds_text(self, index: int) -> bool:
        columns = self.columns
        if isinstance(columns, LazyColumns):
            return _is_text(columns.types[index])
        return is_text(columns[index])

    @functools.cached_property
    def has_empty_cells(self) -> bool:
        return any(self.columns[index].null_count for index in self.named)

    @property
    def named(self) -> list[int]:
        """Return the columns that have a name, which row labels and stray separators do not."""
        return [index for index, name in enumerate(self.names) if not name.startswith(UNNAMED)]

    @functools.cached_property
    def _by_key(self) -> dict[str, list[int]]:
        by_key: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            by_key.setdefault(name_key(name), []).append(index)
        return by_key

    def has(self, name: str) -> bool:
        return name_key(name) in self._by_key

    def is_at(self, name: str, index: int) -> bool:
        return index in self._by_key.get(name_key(name), ())

    def find(self, name: str, purpose: str) -> int:
        """Return the column of that name; failing that, the one that differs in case or spaces."""
        similar = self._by_key.get(name_key(name), [])
        found = [index for index in similar if self.names[index] == name] or similar
        if len(found) > 1:
            raise ValueError(f"{self.source} has {len(found)} columns named {name!r}. Rename them.")
        if not found:
            close = difflib.get_close_matches(name_key(name), self._by_key, 1, 0.75)
            hint = (
                f"Did you mean {self.names[self._by_key[close[0]][0]]!r}?"
                if close
                else f"Its columns are {listed(self.names)}."
            )
            raise ValueError(f"{self.source} has no column {name!r} {purpose}. {hint}")
        return found[0]

    def find_all(self, names: Iterable[str], option: str) -> list[int]:
        return [self.find(name, f"for {option}") for name in names]

    def title(self, index: int) -> str:
        return f"Column {self.names[index]!r} of {self.source}"

    def fault(self, index: int, is_bad: Column, problem: str) -> ValueError:
        """Return an error about the first cell of a column that is marked bad."""
        row = pc.index(is_bad, True).as_py()
        place = f"line {self.line_of(row)}" if self.line_of else f"row {row + 1}"
        value = self.columns[index][row].as_py()
        shown = "an empty cell" if value is None else shortened(value)
        return ValueError(
            f"{self.source}, {place}, column {self.names[index]!r}: {shown} {problem}"
        )


def not_a_header(place: str, found: str) -> ValueError:
    return ValueError(
        f"{place}: expected column names, but found {found}. Give --no-header if there are no "
        "names, or --skip-lines with the number of lines above them."
    )


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip().replace("\u00a0", " "))


def name_key(name: str) -> str:
    """LightGBM writes a space in a name as an underscore, so the two count as one."""
    return "_".join(tidy(name).casefold().removeprefix("# ").split())


def shortened(value: Any, most: int = 60) -> str:
    text = repr(value)
    return text if len(text) <= most else text[:most] + "..."


def listed(values: Sequence[Any], most: int = 8) -> str:
    rest = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(shortened, values[:most])) + rest


def is_text(column: Column) -> bool:
    return _is_text(column.type)


def _is_text(kind: Any) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_blank(column: Column) -> Column:
    return pc.utf8_is_space(column).fill_null(True)


def any_true(flags: Column) -> bool:
    return bool(pc.any(flags).as_py())


def try_cast(column: Column, kind: Any) -> Column | None:
    try:
        return column.cast(kind)
    except pa.ArrowInvalid:
        return None
