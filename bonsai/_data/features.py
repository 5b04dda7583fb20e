"""From any kind of X to a `Table`, and which of its features are categorical."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from bonsai._core.matrix import Table
from bonsai._data import checks, rules
from bonsai._data.checks import Indices, Names
from bonsai._data.columns import AnyColumn, Coded, Numbers, as_coded, as_numbers, from_numpy
from bonsai._data.device_table import AnyTable, DeviceTable
from bonsai._data.frames import as_frame
from bonsai._data.levels import Levels
from bonsai._data.sparse import as_compressed, dense_column
from bonsai._data.stacked_table import StackedTable
from bonsai._data.values import UnusableError
from bonsai._runtime.communicator import ALONE, Communicator
from bonsai._runtime.devices import as_device_array


class Features:
    """Raw rows, whose columns have not yet been told apart as numbers and categories.

    `name` is the argument's, for errors. `has_categories` says that some columns will be read as
    categories, so an array need not hold numbers alone.

    Attributes
    ----------
    names : tuple of str, or None
    shape : (n_rows, n_features)
    """

    def __init__(self, X: Any, name: str = "X", has_categories: bool = False) -> None:
        self._name = name
        self._labels: list[Any] | None = None
        self._matrix: Any = None  # what holds the columns that `_columns` lacks
        self._exact: Any = None  # the same, before it was converted to floats
        self._columns: dict[int, AnyColumn] = {}
        self._stack = X if isinstance(X, StackedTable) and not has_categories else None
        if self._stack:
            self.names: Names = None
            self.shape, self._on_gpu = self._stack.shape, None
            return
        if isinstance(X, StackedTable):
            X = np.concatenate(X.blocks)
        on_gpu = self._on_gpu = None if type(X) is np.ndarray else as_device_array(X, name)
        if on_gpu is not None and (has_categories or not _is_float_matrix(on_gpu)):
            X, on_gpu, self._on_gpu = on_gpu.to_host(), None, None
        frame = None if type(X) is np.ndarray or on_gpu else as_frame(X, name)
        self.names = checks.as_names(frame.labels if frame else getattr(X, "columns", None))
        if on_gpu:
            self.shape = on_gpu.shape
        elif frame:
            self._labels, self.shape = frame.labels, (frame.n_rows, len(frame.labels))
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
            for feature, source in enumerate(sources):
                self._columns[feature] = read(source)
        except UnusableError as error:
            raise TypeError(f"{self._title(len(self._columns))} {error}") from None

    def _title(self, feature: int) -> str:
        label = feature if self._labels is None else self._labels[feature]
        return f"Column {label!r} of {self._name}"

    def _coded(self, feature: int) -> Coded:
        if feature in self._columns:
            column = self._columns[feature]
        elif self._exact is None:
            column = self._matrix[:, feature]
        else:
            column = from_numpy(dense_column(self._exact, feature))
        coded = self._columns[feature] = as_coded(column)
        return coded

    def categorical_by_type(self, communicator: Communicator = ALONE) -> list[int]:
        """A column of objects that are all missing here is whatever the other members find."""
        if self._labels is None:
            return []
        own = {
            feature: any(value is not None for value in column.values)
            for feature, column in self._columns.items()
            if isinstance(column, Coded) and column.is_category
        }
        found = communicator.gather(own)
        return [
            feature
            for feature in sorted(set().union(*found))
            if any(each.get(feature) for each in found) or all(feature in each for each in found)
        ]

    def find_levels(
        self,
        categorical: Iterable[int],
        rows: Indices | None,
        weights: Indices | None,
        max_bin: int,
        missing: float,
        communicator: Communicator = ALONE,
    ) -> dict[int, Levels]:
        """Learn the levels of some features from some rows, given those rows' weights."""
        return {
            feature: Levels.find(
                self._coded(feature), rows, weights, max_bin, missing, communicator
            )
            for feature in categorical
        }

    def table(self, levels: Mapping[int, Levels], missing: float = math.nan) -> AnyTable:
        """Return a view in which the features that have levels read as their codes."""
        if self._stack:
            return replace(self._stack, missing=missing)
        if self._on_gpu:
            return DeviceTable(self._on_gpu, None, missing)
        if not levels and not self._columns:
            return Table(self._matrix, None, missing)
        columns: dict[int, Numbers] = {}
        for feature, own in levels.items():
            coded = self._coded(feature)
            if change := own.other_kind(coded):
                checks.warn(
                    f"{self._title(feature)} has {change} in training, so all its values are "
                    "unseen categories, which count as missing."
                )
            columns[feature] = own.encode(coded)
        try:
            for feature, column in self._columns.items():
                if feature not in levels:
                    columns[feature] = as_numbers(column)
        except UnusableError as error:
            raise TypeError(f"{self._title(feature)} {error}") from None
        return Table(self._matrix, None, missing, None, columns)


def _is_float_matrix(array: Any) -> bool:
    return len(array.shape) == 2 and all(array.shape) and array.dtype.char in "fd"


def _as_mixed_array(X: Any) -> NDArray[Any] | None:
    """Return X as a matrix whose levels floats might not hold, or None if it is no such thing."""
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


def choose_categorical(choice: Any, by_type: list[int], n_features: int, names: Names) -> list[int]:
    """Return the ascending features that a valid `categorical_features` parameter stands for."""
    if isinstance(choice, str):
        return by_type
    if not lists_columns(choice):
        return []
    if not all(isinstance(entry, bool | np.bool_) for entry in choice):
        parameter = "categorical_features"
        return sorted({rules.find_column(key, n_features, names, parameter) for key in choice})
    if len(choice) != n_features:
        raise ValueError(
            "A mask in the 'categorical_features' parameter must have an entry for each of the "
            f"{n_features} features; got {len(choice)}."
        )
    return np.flatnonzero(choice).tolist()
