"""From any kind of X to its schema, and from X and a schema to a `Source`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from bonsai._core.matrix import Table
from bonsai._data import checks, rules
from bonsai._data.categories import Categories
from bonsai._data.labels import Labels
from bonsai._data.schema import Schema
from bonsai._data.sources import Source
from bonsai._data.sources.batches import BatchSource
from bonsai._data.sources.columns import (
    AnyColumn,
    Coded,
    Numbers,
    as_coded,
    as_numbers,
    from_numpy,
    kinds_of,
)
from bonsai._data.sources.device import DeviceSource
from bonsai._data.sources.frames import as_frame
from bonsai._data.sources.host import HostSource
from bonsai._data.sources.sparse import as_compressed, dense_column
from bonsai._data.values import Kind, UnusableError
from bonsai._data.weights import Weights
from bonsai._runtime.aliases import Indices
from bonsai._runtime.communicator import ALONE, Communicator
from bonsai._runtime.devices import as_device_array


class RawTable:
    """X as it was given, whose columns have not yet been told apart as numbers and categories.

    `name` is the argument's, for errors. `has_categories` says that some columns will be read as
    categories, so an array need not hold numbers alone.

    Attributes
    ----------
    labels : Labels
    shape : (n_rows, n_columns)
    """

    def __init__(self, X: Any, name: str = "X", has_categories: bool = False) -> None:
        self._name = name
        self._frame_labels: list[Any] | None = None
        self._matrix: Any = None  # what holds the columns that `_columns` lacks
        self._exact: Any = None  # the same, before it was converted to floats
        self._columns: dict[int, AnyColumn] = {}
        self._batches = X if isinstance(X, BatchSource) and not has_categories else None
        if self._batches:
            self.labels = Labels()
            self.shape, self._on_gpu = self._batches.shape, None
            return
        if isinstance(X, BatchSource):
            X = np.concatenate(X.blocks)
        on_gpu = self._on_gpu = None if type(X) is np.ndarray else as_device_array(X, name)
        if on_gpu is not None and (has_categories or not _is_float_matrix(on_gpu)):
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
            self._exact = X if X.format in ("csr", "csc") else X.tocsc() if has_categories else None
            self.shape = self._matrix.shape
        elif has_categories and (array := _as_mixed_array(X)) is not None:
            self.shape = array.shape
            self._read_columns(array.T, from_numpy)
        else:
            self._matrix = checks.as_features(X, name)
            self.shape = self._matrix.shape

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

    def _coded(self, column: int) -> Coded:
        if column in self._columns:
            values = self._columns[column]
        elif self._exact is None:
            values = self._matrix[:, column]
        else:
            values = from_numpy(dense_column(self._exact, column))
        coded = self._columns[column] = as_coded(values)
        return coded

    def categorical_by_type(self, communicator: Communicator = ALONE) -> list[int]:
        """A column of objects that are all missing here is whatever the other members find."""
        if self._frame_labels is None:
            return []
        own = {
            column: any(value is not None for value in coded.values)
            for column, coded in self._columns.items()
            if isinstance(coded, Coded) and coded.is_category
        }
        found = communicator.gather(own)
        return [
            column
            for column in sorted(set().union(*found))
            if any(each.get(column) for each in found) or all(column in each for each in found)
        ]

    def learn_schema(
        self,
        categorical: Sequence[int],
        rows: Indices | None,
        weights: Weights,
        max_bin: int,
        missing: float,
    ) -> Schema:
        """Return the schema, with the categories of some `rows`, which have these `weights`."""
        communicator = weights.communicator
        categories = {
            column: Categories.find(
                self._coded(column), rows, weights.integers, max_bin, missing, communicator
            )
            for column in categorical
        }
        found: dict[int, set[Kind]] = {}
        for own in communicator.gather({c: kinds_of(v) for c, v in self._columns.items()}):
            for column, kinds in own.items():
                found.setdefault(column, set()).update(kinds)
        for column, learnt in categories.items():
            if not learnt.kept and not learnt.pooled:
                found[column].clear()  # whatever unused categories its type lists
        by_column = {c: min(own) if len(own) == 1 else Kind.UNKNOWN for c, own in found.items()}
        others = {column: kind for column, kind in by_column.items() if kind != Kind.NUMBER}
        return Schema(self.shape[1], self.labels, others, categories, missing)

    def source(self, schema: Schema) -> Source:
        """Return a view in which categories read as their codes, and all else as numbers."""
        if self._batches:
            return replace(self._batches, missing=schema.missing)
        if self._on_gpu:
            return DeviceSource(self._on_gpu, None, schema.missing)
        if not schema.categories and not self._columns:
            return HostSource(Table(self._matrix, None, schema.missing))
        columns: dict[int, Numbers] = {}
        for column, own in schema.categories.items():
            coded = self._coded(column)
            if change := own.other_kind(coded):
                checks.warn(
                    f"{self._title(column)} has {change} in training, so all its values are "
                    "unseen categories, which count as missing."
                )
            columns[column] = own.encode(coded)
        try:
            for column, values in self._columns.items():
                if column not in schema.categories:
                    columns[column] = as_numbers(values)
        except UnusableError as error:
            raise TypeError(f"{self._title(column)} {error}") from None
        return HostSource(Table(self._matrix, None, schema.missing, None, columns))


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


def lists_columns(categorical_features: Any) -> bool:
    return rules.is_sequence(categorical_features) and len(categorical_features) > 0


def choose_categorical(
    choice: Any, by_type: list[int], n_columns: int, names: Sequence[str] | None
) -> list[int]:
    """Return the ascending columns that a valid `categorical_features` stands for."""
    if isinstance(choice, str):
        return by_type
    if not lists_columns(choice):
        return []
    if not all(isinstance(entry, bool | np.bool_) for entry in choice):
        parameter = "categorical_features"
        return sorted({rules.find_column(key, n_columns, names, parameter) for key in choice})
    if len(choice) != n_columns:
        raise ValueError(
            "A mask in the 'categorical_features' parameter must have an entry for each of the "
            f"{n_columns} features; got {len(choice)}."
        )
    return np.flatnonzero(choice).tolist()
