"""What a table's batches show of its columns, which is enough to learn its schema."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from bonsai._data import dates
from bonsai._data.categories import tally
from bonsai._data.precision import Rounded, thinned
from bonsai._data.schema import Schema
from bonsai._data.sources.columns import AnyColumn, Coded, as_floats, joint_order, kinds_of
from bonsai._data.sources.raw import RawTable, as_seconds
from bonsai._data.values import Category, Kind
from bonsai._data.weights import Weights
from bonsai._runtime.aliases import Floats, Indices
from bonsai._runtime.communicator import ALONE

_NO_CODES = np.empty(0, np.int8)


class _Notes:
    """What the batches show of one column. Where it is all missing, its type is only a guess."""

    def __init__(self) -> None:
        self.kinds: frozenset[Kind] = frozenset()
        self.empty_kinds: frozenset[Kind] = frozenset()
        self.example: list[Any] = []  # a value of a categorical type
        self.is_always_category, self.has_typed_values = True, False
        self.are_dates: bool | None = None
        self.date_ranges: Floats | None = None
        self.orders: dict[tuple[Category | None, ...], None] = {}  # in the order of the batches
        self.has_unordered_values = False

    def add(self, column: AnyColumn, rows: Indices | None, params: Mapping[str, Any]) -> None:
        kinds = kinds_of(column)
        if not isinstance(column, Coded):
            self.is_always_category = False
            if kinds <= self.kinds or not np.isnan(as_floats(column)).all():
                self.kinds |= kinds
                self.has_typed_values = self.has_unordered_values = True
            self.empty_kinds |= kinds
        else:
            self.kinds |= kinds
            self.is_always_category &= column.is_category
            if column.is_category and not self.example:
                self.example = [value for value in column.values if value is not None][:1]
            if column.order:
                self.orders[tuple(column.order())] = None
            elif not self.has_unordered_values:
                self.has_unordered_values = any(value is not None for value in column.values)
            if params["encode_dates"] and self.are_dates is not False:
                if (are_dates := dates.spells_dates(column)) is not None:
                    self.are_dates = are_dates
                column = dates.from_text(column) if are_dates else column
        if params["encode_dates"] and kinds_of(column) == {Kind.DATETIME}:
            seconds = as_seconds(column, params["missing"])
            own = dates.part_ranges(seconds if rows is None else seconds[rows])
            self.date_ranges = (
                own if self.date_ranges is None else np.minimum(self.date_ranges, own)
            )

    def as_column(self) -> Coded:
        """Return a column without rows that is typed as the whole column would be."""
        order = None if self.has_unordered_values else joint_order(self.orders)
        is_category = bool(self.example) or self.is_always_category
        kinds = self.kinds or self.empty_kinds
        return Coded(
            _NO_CODES, self.example, is_category, kinds, order=order.copy if order else None
        )


class Survey(RawTable):
    """Stands in for the whole table in `outline` and `learn_schema`, and holds none of its rows.

    Give every batch to `note`, call `close`, and then give every batch to `count`.
    """

    def __init__(self, params: Mapping[str, Any]) -> None:
        self._params, self._name = params, "the batches"
        self._notes: defaultdict[int, _Notes] = defaultdict(_Notes)
        self._tallies: defaultdict[tuple[int, bool], Counter[Category]] = defaultdict(Counter)
        self._integers: dict[int, Rounded] = {}
        self._frame_labels, self._matrix, self._on_gpu, self._columns = None, None, None, {}

    def note(self, batch: RawTable, rows: Indices | None) -> None:
        """`rows` are those of positive weight, if not all are."""
        self.labels, self.shape, self._frame_labels = batch.labels, batch.shape, batch._frame_labels
        for column, values in batch._columns.items():
            notes = self._notes[column]
            notes.add(values, rows, self._params)
            if notes.has_typed_values and notes.kinds >= {Kind.NUMBER, Kind.TEXT}:
                raise ValueError(
                    f"{batch._title(column)} differs from an earlier batch's: one holds numbers "
                    "and the other text, so 1 and '1' would be two categories. Give the column "
                    "one type in all batches, as with dtype=str in read_csv."
                )

    def close(self, n_rows: int) -> None:
        self.shape = n_rows, self.shape[1]
        self._columns = {column: own.as_column() for column, own in self._notes.items()}
        self._are_dates = {column: own.are_dates for column, own in self._notes.items()}

    def count(
        self, batch: RawTable, outline: Schema, rows: Indices | None, integers: Indices | None
    ) -> None:
        """`integers` are the weights of those rows; see `Weights`."""
        for column in outline.categories:
            with batch._naming(column):
                coded = batch._coded(column).take(rows)
            for by_weight in {False, integers is not None}:
                own = tally(coded, integers if by_weight else None, outline.missing, ALONE)
                self._tallies[column, by_weight].update(own)
        for column, pair in batch._large_integers(outline).items():
            self._integers[column] = thinned(self._integers.get(column), pair)

    def order_of(self, column: int) -> Any:
        return self._coded(column).order

    def _column(self, column: int) -> AnyColumn:
        return self._columns.get(column, Coded(_NO_CODES, [], False, frozenset([Kind.NUMBER])))

    def _tally(
        self, column: int, schema: Schema, rows: Indices | None, weights: Weights, by_weight: bool
    ) -> dict[Category, float]:
        self._coded(column)  # enters it in `_columns`, where its kind is looked up
        return dict(self._tallies[column, by_weight and weights.integers is not None])

    def _large_integers(self, outline: Schema) -> dict[int, Rounded]:
        return self._integers

    def _date_ranges(self, column: int, missing: float, rows: Indices | None) -> Floats:
        own = self._notes[column].date_ranges
        return dates.part_ranges(np.empty(0)) if own is None else own
