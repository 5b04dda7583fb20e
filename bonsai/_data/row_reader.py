"""The features of a few rows, worked out a value at a time.

`RawTable` works a column at a time, which for one row is nearly all overhead. This gives the same
features for values of the kinds that training saw, and leaves all others, and every error, to it.
"""

import datetime
import math
from typing import Any, Self

import numpy as np

from bonsai._data import dates
from bonsai._data.encoding import MISSING, UNSEEN
from bonsai._data.schema import Schema
from bonsai._data.sources.few_rows import FewRows, Instant, Lists
from bonsai._data.values import (
    Category,
    Kind,
    UnusableError,
    as_category,
    missing_numbers,
    seconds_of_ticks,
)

_EXACT = 2**53  # larger floats may be rounded ids


class _UnusualError(Exception):
    """A value needs the checks of a whole column."""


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
        self._categorical = [
            (c, own, schema.kind(c), schema.kind(c) is Kind.TEXT)
            for c, own in schema.categories.items()
        ]
        self._encodings = [(own, schema.kind(own.column)) for own in schema.encodings]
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
        return cls(schema) if is_usual and schema.offset_column is None else None

    def features(self, X: Any) -> Lists | None:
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
        given = {}
        for column, categories, kind, is_text in self._categorical:
            value = row[column]
            if not (is_text and type(value) is str):
                value = _as_category(value, is_text)
            given[column], row[column] = value, categories.code_of(value, kind)
        for encoding, kind in self._encodings:
            value = given[encoding.column]
            if (entry := encoding.categories.code_of(value, kind)) is None:
                entry = MISSING if value in self._absent else UNSEEN
            row += encoding.values[:, entry].tolist()


def _as_category(value: Any, is_text: bool) -> Category | None:
    """Take a missing value, or a number of a column that held numbers."""
    own = type(value)
    if value is None or (own is float and value != value):
        return None
    if not is_text and (own is int or own is bool or (own is float and abs(value) < _EXACT)):
        return as_category(value)
    raise _UnusualError


def _as_seconds(value: Any) -> float | None:
    if type(value) is Instant:
        seconds = seconds_of_ticks(*value)
    elif type(value) is str:
        seconds = dates.seconds_of_text(value)
    elif value is None or type(value) in (datetime.datetime, datetime.date):
        seconds = as_category(value)
    else:
        raise _UnusualError
    return None if seconds is None else float(seconds)
