"""The two ways in which scikit-learn's boosters read a column otherwise than bonsai's.

Text that spells numbers is numbers, and a negative number in a categorical column is missing. X is
copied only if it has either.
"""

import math
import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from bonsai._data import checks
from bonsai._data.choices import choose_categorical, lists_columns
from bonsai._data.dataset import Dataset
from bonsai._data.sources.columns import FEW_ROWS, AnyColumn, Coded, as_coded, from_numpy
from bonsai._data.sources.frames import as_frame
from bonsai._data.sources.raw import RawTable
from bonsai._data.sources.sparse import dense_column
from bonsai._data.values import Kind, UnusableError
from bonsai._runtime.devices import on_host

_CODED_TYPES = ("category", "Categorical", "Enum", "dictionary")  # in pandas, polars and Arrow


def listed_columns(X: Any, categorical_features: Any) -> list[int]:
    """Return the columns that are categorical by the user's word, and not by their type."""
    if not lists_columns(categorical_features) or isinstance(X, Dataset):
        return []
    table = RawTable(X, "X", by_column=True)
    return choose_categorical(categorical_features, [], table.shape[1], table.labels.names)


def find_spelt_numbers(X: Any, categorical: Collection[int]) -> tuple[int, ...]:
    """Return the other columns of a frame that hold text, all of which spells numbers."""
    if not (frame := as_frame(X, "X")):
        return ()

    def spells_numbers(source: Any) -> bool:
        if str(source.dtype if hasattr(source, "dtype") else source.type).startswith(_CODED_TYPES):
            return False
        try:
            start = frame.read(source[:FEW_ROWS])
            if not isinstance(start, Coded) or _numbers(start) is None:
                return False
            whole = as_coded(frame.read(source))
        except UnusableError:  # the fit names the column
            return False
        return Kind.TEXT in whole.kinds and _numbers(whole) is not None

    sources = enumerate(frame.sources)
    return tuple(c for c, source in sources if c not in categorical and spells_numbers(source))


def with_numbers(X: Any, spelt: Collection[int]) -> Any:
    """Convert some text columns of a frame. Text that is no number stays, for the fit to refuse."""
    if not spelt or not (frame := as_frame(X, "X")):
        return X
    columns = {}
    for column, source in enumerate(frame.sources):
        values = frame.read(source) if column in spelt else None
        if isinstance(values, Coded) and (numbers := _numbers(values)) is not None:
            columns[column] = np.array([*numbers, math.nan])[values.codes]
    return _with_columns(X, columns)


def _numbers(column: Coded) -> list[float] | None:
    try:
        return [math.nan if value is None else float(value) for value in column.values]
    except (ValueError, OverflowError):
        return None


def without_negatives(X: Any, categorical: Sequence[int]) -> Any:
    """Make negative categories missing in the training rows. In later rows they are then unseen."""
    if not categorical:
        return X
    read: dict[int, AnyColumn]
    if frame := as_frame(X, "X"):
        read = {c: frame.read(own) for c, own in enumerate(frame.sources) if c in categorical}
    elif issparse(X):
        X = X.tocsc()
        read = {c: from_numpy(dense_column(X, c)) for c in categorical}
    else:
        X = np.array(X, object) if isinstance(X, list | tuple) else on_host(X, "X")
        read = {c: from_numpy(np.asarray(X)[:, c]) for c in categorical}
    blanked = {
        c: _blanked(as_coded(own), frame.labels[c] if frame else c) for c, own in read.items()
    }
    columns = {column: values for column, values in blanked.items() if values is not None}
    return _with_columns(X, columns) if columns else X


def _blanked(column: Coded, label: Any) -> NDArray[Any] | None:
    """Return None unless it is a column of plain numbers, of which some are negative."""
    if column.is_category or column.kinds != {Kind.NUMBER}:
        return None
    numbers: list[Any] = [value for value in column.values if value is not None]
    if not (negatives := sorted({number for number in numbers if number < 0})):
        return None
    if len(negatives) > 1:
        checks.warn(
            f"The negative values of the categorical column {label!r}, such as {negatives[0]} and "
            f"{negatives[1]}, all count as missing. If they are categories, add a constant to the "
            "column, or give it the category dtype."
        )
    kept = [None if isinstance(v, int | float) and v < 0 else v for v in column.values]
    is_large = any(isinstance(number, int) and number > 2**53 for number in numbers)
    return np.array([*kept, None], object if is_large else np.float64)[column.codes]


def _with_columns(X: Any, columns: Mapping[int, NDArray[Any]]) -> Any:
    """Return a copy with other values in some columns: floats, or integers and None."""
    if frame := as_frame(X, "X"):
        X = X.copy(deep=False) if hasattr(X, "isetitem") else X
        for column, values in columns.items():
            label, own = frame.labels[column], values.tolist() if values.dtype == object else values
            if hasattr(X, "isetitem"):
                X.isetitem(column, values)
            elif hasattr(X, "with_columns"):
                X = X.with_columns(sys.modules["polars"].Series(label, own))
            else:
                X = X.set_column(column, label, sys.modules["pyarrow"].array(own))
        return X
    if issparse(X):
        X = X.astype(np.float64)
        X.sum_duplicates()
        for column, values in columns.items():
            stored = slice(X.indptr[column], X.indptr[column + 1])
            X.data[stored] = values[X.indices[stored]]
        return X
    X = np.asanyarray(X)
    is_exact = X.dtype.kind == "i" and X.max() <= 2**53
    X = X.astype(X.dtype if X.dtype.kind == "f" else np.float64 if is_exact else object)
    for column, values in columns.items():
        X[:, column] = np.ma.array(values, mask=X.mask[:, column]) if np.ma.is_masked(X) else values
    return X
