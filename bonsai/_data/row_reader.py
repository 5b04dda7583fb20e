"""The features of a few rows, worked out a value at a time.

`RawTable` works a column at a time, which for one row is nearly all overhead. This gives the same
features for values of the kinds that training saw, and leaves all others, and every error, to it.
"""

import datetime
import math
from typing import Any, Self

import numpy as np

from bonsai._core.few_rows import FewRows, Instant
from bonsai._data import dates
from bonsai._data.categories import Categories
from bonsai._data.encoding import MISSING, UNSEEN, Encoding
from bonsai._data.foreign import CodeLookup
from bonsai._data.precision import EXACT
from bonsai._data.schema import Schema
from bonsai._data.values import (
    Category,
    Kind,
    UnusableError,
    as_category,
    missing_numbers,
    seconds_of_ticks,
)


class _UnusualError(Exception):
    """A value needs the checks of a whole column."""


class _Codes(dict[Category | None, int | None]):
    """Each value's code. Only categories are remembered, so unseen values cannot fill it."""

    def __init__(self, categories: Categories, kind: Kind) -> None:
        self._categories, self._kind = categories, kind

    def __missing__(self, value: Category | None) -> int | None:
        code = self._categories.code_of(value, self._kind)
        if value in self._categories.codes:
            self[value] = code
        return code


class _Parts(dict[Category | None, list[float]]):
    """Likewise, the features that an encoding gives each value."""

    def __init__(self, encoding: Encoding, kind: Kind, absent: set[float | None]) -> None:
        self._encoding, self._kind, self._absent = encoding, kind, absent

    def __missing__(self, value: Category | None) -> list[float]:
        categories = self._encoding.categories
        if (entry := categories.code_of(value, self._kind)) is None:
            entry = MISSING if value in self._absent else UNSEEN
        parts: list[float] = self._encoding.values[:, entry].tolist()
        if value in categories.codes:
            self[value] = parts
        return parts


class RowReader:
    """Reads a few rows for one schema.

    Attributes
    ----------
    is_raw : uint8 array of shape (n_features,)
        Flags the features in which the schema's `missing` number is still to be hidden.
    """

    def __init__(self, schema: Schema) -> None:
        self._schema, self._tables = schema, FewRows(schema.names, schema.n_columns)
        self._absent = {None, *missing_numbers(schema.missing)}
        self._codes = [(column, _codes_of(schema, column)) for column in schema.categories]
        self._categorical = [(c, schema.kind(c) is Kind.TEXT) for c in schema.categories]
        self._parts = [
            (own.column, _Parts(own, schema.kind(own.column), self._absent))
            for own in schema.encodings
        ]
        self._dates = [column for column, kind in schema.kinds.items() if kind is Kind.DATETIME]
        self.is_raw = (np.arange(schema.n_features) < schema.n_columns).astype(np.uint8)
        self.is_raw[list(schema.categories)] = False

    @classmethod
    def of(cls, schema: Schema) -> Self | None:
        """Return None if the schema has columns that only `RawTable` reads."""
        is_usual = all(
            schema.kind(column) in (Kind.TEXT, Kind.NUMBER)
            if column in schema.categories
            else schema.kind(column) in (Kind.DATETIME, Kind.UNKNOWN)
            for column in {*schema.kinds, *schema.categories}
        )
        if schema.foreign and schema.names:  # `FewRows` lists a frame's values, and not its codes
            is_usual &= all(own.n_listed is None for own in schema.foreign.columns.values())
        return cls(schema) if is_usual and schema.offset_column is None else None

    def features(self, X: Any) -> list[list[Any]] | None:
        """Return each row's features, with None if missing. Plain columns are not checked."""
        rows = self._tables.rows(X)
        if rows is not None and (self._categorical or self._dates):
            try:
                for row in rows:
                    self._derive(row)
            except (_UnusualError, UnusableError):
                return None
        return rows

    def _derive(self, row: list[Any]) -> None:
        """Turn a row's values into its features."""
        for column in self._dates:
            row[column] = _as_seconds(row[column])
        for column, names in self._schema.calendar.items():
            if row[column] in self._absent:
                row += [None] * len(names)
            else:
                row += map(dates.calendar_parts(row[column], math.floor).__getitem__, names)
        for column, is_text in self._categorical:
            if type(row[column]) is not (str if is_text else int):
                row[column] = _as_category(row[column], is_text)
        for column, parts in self._parts:
            row += parts[row[column]]
        for column, codes in self._codes:
            row[column] = codes[row[column]]


def _codes_of(schema: Schema, column: int) -> dict[Any, int | None]:
    own, categories = schema.foreign, schema.categories[column]
    if own and own.takes_codes(column, in_array=schema.names is None):
        return CodeLookup(own.columns[column], categories, schema.missing)
    return _Codes(categories, schema.kind(column))


def _as_category(value: Any, is_text: bool) -> Category | None:
    """Take a missing value, or a number of a column that held numbers."""
    own = type(value)
    if value is None or (own is float and value != value):
        return None
    if not is_text and (own is bool or (own is float and abs(value) < EXACT)):
        return as_category(value)
    raise _UnusualError


def _as_seconds(value: Any) -> float | None:
    if type(value) is Instant:
        seconds = seconds_of_ticks(value.ticks, value.unit)
    elif type(value) is str:
        seconds = dates.seconds_of_text(value)
    elif value is None or type(value) in (datetime.datetime, datetime.date):
        seconds = as_category(value)
    else:
        raise _UnusualError
    return None if seconds is None else float(seconds)
