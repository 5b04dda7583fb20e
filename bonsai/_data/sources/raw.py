"""From any kind of X to its schema, and from X and a schema to a `Source`."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from bonsai._core.matrix import Table
from bonsai._data import checks, dates, foreign
from bonsai._data.categories import MOST_FEW, Categories, tally
from bonsai._data.choices import choose_categorical, choose_offset_column
from bonsai._data.labels import Labels
from bonsai._data.precision import (
    Rounded,
    large_integers,
    loses_a_bin,
    may_be_rounded,
    needs_integers,
    unrounded_columns,
)
from bonsai._data.schema import Schema
from bonsai._data.sources import Source
from bonsai._data.sources.batches import BatchSource
from bonsai._data.sources.columns import (
    AnyColumn,
    Coded,
    Numbers,
    as_coded,
    as_floats,
    as_numbers,
    from_numpy,
    kinds_of,
)
from bonsai._data.sources.device import DeviceSource, download
from bonsai._data.sources.frames import as_frame
from bonsai._data.sources.hashes import Hashes, hash_rows
from bonsai._data.sources.host import HostSource
from bonsai._data.sources.patched import PatchedSource
from bonsai._data.sources.sparse import as_compressed, dense_column
from bonsai._data.values import TIMES, Category, Kind, UnusableError, missing_numbers
from bonsai._data.weights import Weights
from bonsai._runtime.aliases import Floats, Indices
from bonsai._runtime.communicator import ALONE, Communicator
from bonsai._runtime.devices import as_device_array

_PLURALS = {
    Kind.NUMBER: "numbers",
    Kind.TEXT: "text",
    Kind.DATETIME: "dates",
    Kind.DURATION: "durations or times of day",
    Kind.INTERVAL: "intervals",
}


class RawTable:
    """X as it was given, whose columns have not yet been told apart as numbers and categories.

    `name` is the argument's, for errors. `by_column` says that some columns will be read apart, as
    categories, times or offsets, so an array need not hold numbers alone.

    Attributes
    ----------
    labels : Labels
    shape : (n_rows, n_columns)
    """

    def __init__(self, X: Any, name: str = "X", by_column: bool = False) -> None:
        self._name = name
        self._frame_labels: list[Any] | None = None
        self._matrix: Any = None  # what holds the columns that `_columns` lacks
        self._exact: Any = None  # the same, before it was converted to floats
        self._given = X
        self._columns: dict[int, AnyColumn] = {}
        self._fetched: dict[int, Floats] = {}  # columns of a matrix on a GPU
        self._are_dates: dict[int, bool | None] = {}
        self._batches: BatchSource | None = None
        if isinstance(X, BatchSource) and by_column and X.gpu is not None:
            X = np.concatenate(X.blocks)
        if isinstance(X, BatchSource):
            self.labels, self.shape, self._on_gpu = Labels(), X.shape, None
            if X.gpu is None and (by_column or X.blocks[0].dtype.kind != "f"):
                self._read_columns(range(X.shape[1]), X.column)
            else:
                self._batches = X
            return
        on_gpu = self._on_gpu = None if type(X) is np.ndarray else as_device_array(X, name)
        if on_gpu is not None and not _is_float_matrix(on_gpu):
            X, on_gpu, self._on_gpu = on_gpu.to_host(), None, None
        frame = None if type(X) is np.ndarray or on_gpu else as_frame(X, name)
        self.labels = Labels.of(frame.labels if frame else getattr(X, "columns", None))
        if on_gpu:
            self.shape = on_gpu.shape
        elif frame:
            self._frame_labels, self.shape = frame.labels, (frame.n_rows, len(frame.labels))
            self._read_columns(frame.sources, frame.read)
        elif type(X) is not np.ndarray and issparse(X):
            self._matrix = as_compressed(X, name)
            self._exact = X if X.format in ("csr", "csc") else X.tocsc() if by_column else None
            self.shape = self._matrix.shape
        elif by_column and (array := _as_mixed_array(X)) is not None:
            self.shape = array.shape
            self._read_columns(array.T, from_numpy)
        else:
            self._matrix = checks.as_features(X, name)
            self.shape = self._matrix.shape

    @property
    def is_sparse(self) -> bool:
        return bool(issparse(self._matrix))

    @property
    def is_float32(self) -> bool:
        matrix = self._matrix if self._on_gpu is None else self._on_gpu
        if matrix is not None:
            return bool(matrix.dtype == np.float32)
        return all(getattr(own, "dtype", None) == np.float32 for own in self._columns.values())

    def row_hashes(self) -> Hashes:
        matrix = self._matrix if self._on_gpu is None else download(self._on_gpu, None)
        return hash_rows(matrix, self._columns, self.shape)

    def _read_columns(self, sources: Iterable[Any], read: Any) -> None:
        checks.check_matrix_shape(self.shape, self._name)
        try:
            for column, source in enumerate(sources):
                self._columns[column] = read(source)
        except UnusableError as error:
            raise TypeError(f"{self._title(len(self._columns))} {error}") from None

    def _title(self, column: int) -> str:
        label = column if self._frame_labels is None else self._frame_labels[column]
        return f"Column {label!r} of {self._name}"

    @contextmanager
    def _naming(self, column: int) -> Iterator[None]:
        try:
            yield
        except UnusableError as error:
            raise TypeError(f"{self._title(column)} {error}") from None

    def _column(self, column: int) -> AnyColumn:
        if column in self._columns:
            return self._columns[column]
        if isinstance(self._matrix, np.ndarray):
            return self._matrix[:, column]
        if self._on_gpu:
            if column not in self._fetched:
                self._fetched[column] = download(self._on_gpu.T[column], None)
            return self._fetched[column]
        return from_numpy(
            dense_column(self._matrix if self._exact is None else self._exact, column)
        )

    def _coded(self, column: int) -> Coded:
        coded = self._columns[column] = as_coded(self._column(column))
        return coded

    def categorical_by_type(
        self, params: Mapping[str, Any], communicator: Communicator = ALONE
    ) -> list[int]:
        """Return the columns that "from_dtype" makes categorical.

        On a cluster, a column that is all missing here follows the other members' rows.
        """
        if self._frame_labels is None:
            return []
        dated = self._spelling_dates(self._columns, communicator) if params["encode_dates"] else []
        own = {
            column: any(value is not None for value in coded.values)
            for column, coded in self._columns.items()
            if isinstance(coded, Coded) and coded.is_category
        }
        found = communicator.gather(own)
        return [
            column
            for column in sorted(set().union(*found).difference(dated))
            if any(each.get(column) for each in found) or all(column in each for each in found)
        ]

    def _spelling_dates(self, columns: Iterable[int], communicator: Communicator) -> list[int]:
        """Return those of some columns whose text is ISO dates on every member."""
        coded = {c: own for c in columns if isinstance(own := self._columns[c], Coded)}
        for column in coded.keys() - self._are_dates.keys():
            self._are_dates[column] = dates.spells_dates(coded[column])
        found = communicator.gather({column: self._are_dates[column] for column in coded})
        return [
            column
            for column in sorted(set().union(*found))
            if {each.get(column) for each in found} - {None} == {True}
        ]

    def outline(self, params: Mapping[str, Any], by_type: list[int]) -> Schema:
        """Return what the parameters say of these columns: a schema with nothing learnt yet."""
        n_columns, names = self.shape[1], self.labels.names
        categorical = choose_categorical(params["categorical_features"], by_type, n_columns, names)
        offset_column = choose_offset_column(params["offset_column"], n_columns, names)
        if offset_column in categorical:
            raise ValueError(
                f"{self._title(offset_column)} is categorical, so it cannot be the offset_column."
            )
        if offset_column is not None and n_columns == 1:
            raise ValueError(
                f"{self._name} has no column to be a feature, beside the offset_column."
            )
        categories = dict.fromkeys(categorical, Categories(()))
        return Schema(
            n_columns, self.labels, {}, categories, float(params["missing"]), offset_column
        )

    def _tally(
        self, column: int, schema: Schema, rows: Indices | None, weights: Weights, by_weight: bool
    ) -> dict[Category, float]:
        integers = weights.integers if by_weight else None
        coded = self._coded(column).take(rows)
        return tally(coded, integers, schema.missing, weights.communicator, weights.n_threads)

    def recall_categories(
        self, schema: Schema, rows: Indices | None, weights: Weights, max_bin: int
    ) -> Schema:
        """Return a schema whose forgotten categories are filled in from some of these rows."""
        recalled = {}
        for column, own in schema.categories.items():
            if own.forgotten:
                is_large = column in schema.large
                totals = self._tally(column, schema, rows, weights, by_weight=not is_large)
                choose = Categories.commonest if is_large else Categories.pooling
                recalled[column] = own.recalling(choose(totals, max_bin))
        return replace(schema, categories={**schema.categories, **recalled})

    def learn_schema(
        self, outline: Schema, params: Mapping[str, Any], rows: Indices | None, weights: Weights
    ) -> Schema:
        """Complete an outline from some `rows`, which have these `weights`."""
        communicator, max_bin = weights.communicator, int(params["max_bin"])
        if params["encode_dates"]:
            others = sorted(self._columns.keys() - {*outline.categories, outline.offset_column})
            for column in self._spelling_dates(others, communicator):
                self._columns[column] = dates.from_text(self._columns[column])
        self._check_precision(outline, max_bin - 1, communicator)
        schema = self._learn_categories(outline, params, rows, weights)
        schema = replace(schema, kinds=self._learn_kinds(schema, communicator))
        if not params["encode_dates"]:
            return schema
        calendar = {}
        for column in sorted(schema.kinds.keys() - {*schema.categories, schema.offset_column}):
            if schema.kind(column) is Kind.DATETIME:
                ranges = self._date_ranges(column, schema.missing, rows)
                calendar[column] = dates.choose_parts(communicator.reduce(ranges, np.minimum))
        return replace(schema, calendar={c: parts for c, parts in calendar.items() if parts})

    def _date_ranges(self, column: int, missing: float, rows: Indices | None) -> Floats:
        seconds = as_seconds(self._column(column), missing)
        return dates.part_ranges(seconds if rows is None else seconds[rows])

    def _learn_categories(
        self, outline: Schema, params: Mapping[str, Any], rows: Indices | None, weights: Weights
    ) -> Schema:
        """A large column keeps its commonest categories by count: weights could leak the target."""
        categories, large, max_bin = {}, set(), int(params["max_bin"])
        for column in outline.categories:
            totals = self._tally(column, outline, rows, weights, by_weight=False)
            if params["encode_categories"] and len(totals) > MOST_FEW:
                categories[column] = Categories.commonest(totals, max_bin)
                large.add(column)
                continue
            if len(totals) >= max_bin:
                totals = self._tally(column, outline, rows, weights, by_weight=True)
            categories[column] = Categories.pooling(totals, max_bin)
        own = [c for c in categories if params["encode_categories"] and self._coded(c).order]
        ordered = frozenset().union(*weights.communicator.gather(own))
        return replace(outline, categories=categories, large=frozenset(large), ordered=ordered)

    def _learn_kinds(self, schema: Schema, communicator: Communicator) -> dict[int, Kind]:
        found: dict[int, set[Kind]] = {}
        for own in communicator.gather({c: kinds_of(v) for c, v in self._columns.items()}):
            for column, kinds in own.items():
                found.setdefault(column, set()).update(kinds)
        for column, learnt in schema.categories.items():
            if not (learnt.kept or learnt.pooled or column in schema.large):
                found[column].clear()  # whatever unused categories its type lists
        by_column = {c: min(own) if len(own) == 1 else Kind.UNKNOWN for c, own in found.items()}
        return {column: kind for column, kind in by_column.items() if kind != Kind.NUMBER}

    def _large_integers(self, outline: Schema) -> dict[int, Rounded]:
        columns = dict(self._columns)
        if self._matrix is not None:
            columns |= unrounded_columns(self._given, self._matrix)
        own = {}
        for column in sorted(columns.keys() - outline.categories.keys()):
            with self._naming(column):
                if pair := large_integers(columns[column]):
                    own[column] = pair
        return own

    def _check_precision(self, outline: Schema, n_bins: int, communicator: Communicator) -> None:
        found = communicator.gather(self._large_integers(outline))
        for column in sorted(set().union(*found)):
            pairs = zip(*(each[column] for each in found if column in each), strict=True)
            exact, floats = map(np.concatenate, pairs)
            if loses_a_bin(exact, floats, n_bins):
                raise ValueError(
                    f"{self._title(column)} has values that are too close for their size: float64 "
                    "cannot tell them apart. Subtract a constant near them, or list the column in "
                    "categorical_features if they are ids."
                )

    def offsets(self, schema: Schema) -> Floats | None:
        """Return the values of the schema's offset column, if it has one."""
        if (column := schema.offset_column) is None:
            return None
        try:
            if kinds := kinds_of(self._column(column)) & TIMES:
                raise UnusableError(f"holds {_PLURALS[min(kinds)]}, and not numbers")
            values = as_floats(self._column(column))
        except UnusableError as error:
            raise TypeError(f"{self._title(column)}, the offset_column, {error.fault}.") from None
        values[np.isin(values, missing_numbers(schema.missing))] = np.nan
        return checks.as_row_values(values, len(values), f"offset_column of {self._name}")

    def source(self, schema: Schema) -> Source:
        """Return a view of the features: categories as their codes, and all else as numbers."""
        if self._batches:
            return replace(self._batches, missing=schema.missing)
        if self._on_gpu and schema.is_plain:
            return DeviceSource(self._on_gpu, None, schema.missing)
        if schema.is_plain and not self._columns:
            return HostSource(self._host_table(self._matrix, schema, {}))
        columns: dict[int, Numbers] = {}
        try:
            for column in {**self._columns, **schema.kinds, **schema.categories}:
                columns[column] = self._as_feature(column, schema)
        except UnusableError as error:
            raise TypeError(f"{self._title(column)} {error}") from None
        derived = []
        for column, parts in schema.calendar.items():
            derived += dates.as_parts(as_seconds(columns[column], schema.missing), parts)
        if schema.encodings:
            derived += schema.encoded_features(self.coded(schema), self._name)
        columns.pop(schema.offset_column, None)  # type: ignore[arg-type]
        features = {schema.feature_of(column): values for column, values in columns.items()}
        features |= enumerate(derived, len(schema.own_columns))
        if not (on_gpu := self._on_gpu):
            return HostSource(self._host_table(self._matrix, schema, features))
        whole = functools.cache(lambda: self._host_table(download(on_gpu, None), schema, features))
        return PatchedSource.of(on_gpu, schema.own_columns, features, schema.missing, whole)

    def _host_table(self, matrix: Any, schema: Schema, features: dict[int, Numbers]) -> Table:
        """`features` take the place of some of the matrix's own, or follow them."""
        if schema.unstored_is_missing and issparse(matrix):
            return Table(foreign.with_zeros_marked(matrix, schema.missing), None, 0, None, features)
        if schema.offset_column is not None and isinstance(matrix, np.ndarray):
            own = {feature: matrix[:, column] for feature, column in enumerate(schema.own_columns)}
            matrix, features = None, own | features
        elif schema.offset_column is not None and matrix is not None:
            matrix = as_compressed(matrix[:, schema.own_columns], self._name)
        return Table(matrix, None, schema.missing, None, features)

    def coded(self, schema: Schema) -> dict[int, Coded]:
        """Return each row's category in the columns that are encoded."""
        return {column: self._coded(column) for column in schema.encoded}

    @functools.cached_property
    def _is_array_of_numbers(self) -> bool:
        kinds = map(kinds_of, self._columns.values())
        return self._frame_labels is None and all(own <= {Kind.NUMBER} for own in kinds)

    def _foreign_codes(self, column: int, own: foreign.ForeignColumn, schema: Schema) -> Numbers:
        is_pandas = own.n_listed is not None and hasattr(self._given, "iloc")
        if is_pandas and hasattr(series := self._given.iloc[:, column], "cat"):
            codes = foreign.pandas_codes(series, own.n_listed or 0)
        elif schema.unstored_is_missing and self.is_sparse:
            codes = as_coded(foreign.stored_column(self._matrix, column))
        else:
            codes = self._coded(column)
        return foreign.CodeLookup(own, schema.categories[column], schema.missing).encode(codes)

    def _as_feature(self, column: int, schema: Schema) -> Numbers:
        """Raise if a column holds another kind than in training: its numbers would mislead."""
        if (own := schema.foreign) and own.takes_codes(column, in_array=self._is_array_of_numbers):
            return self._foreign_codes(column, own.columns[column], schema)
        kind, categories = schema.kind(column), schema.categories.get(column)
        values = self._column(column)
        if categories is not None:
            if may_be_rounded(values) and any(map(needs_integers, schema.known_categories(column))):
                raise UnusableError(
                    "holds floats, which cannot keep all the digits of its ids",
                    "Read it as text or as integers.",
                )
            values = self._coded(column)
        if kind is Kind.NUMBER and type(values) is np.ndarray:
            return values
        if kind is Kind.DATETIME and categories is None:
            values = dates.from_text(values)
        kinds = kinds_of(values)
        is_alike = kind is Kind.UNKNOWN or kinds <= {kind}
        if categories is None:
            numbers = as_numbers(values)
            if is_alike or np.isnan(as_floats(numbers)).all():
                return numbers
        elif is_alike or categories.may_be_written_as(
            as_coded(values), kind, is_large=column in schema.large
        ):
            return categories.encode(as_coded(values), kind)
        raise UnusableError(
            f"holds {_PLURALS[min(kinds - {kind})]}, but held {_PLURALS[kind]} in training",
            "Convert it to the type that it had then.",
        )


def as_seconds(column: AnyColumn, missing: float) -> Floats:
    seconds = as_floats(column)
    for number in missing_numbers(missing):
        seconds[seconds == number] = np.nan
    return seconds


def _is_float_matrix(array: Any) -> bool:
    return len(array.shape) == 2 and all(array.shape) and array.dtype.char in "fd"


def _as_mixed_array(X: Any) -> NDArray[Any] | None:
    """Return X as a matrix of values that floats might not hold, or None if it is not one."""
    if isinstance(X, np.ndarray) and X.dtype.kind not in "iuOUT":
        return None
    if np.ma.is_masked(X):
        array = np.array(X.data, object)
        array[X.mask] = None
    else:
        array = np.asarray(X) if isinstance(X, np.ndarray) else np.array(X, object)
    return array if array.ndim == 2 else None
