"""Refusing integers that float64, in which features are compared, cannot tell apart."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from bonsai._data.sources.columns import AnyColumn, Coded, Column, as_floats, from_numpy
from bonsai._data.sources.sparse import dense_column
from bonsai._data.spelling import parsed
from bonsai._data.values import Category

EXACT = 2**53  # larger floats may be rounded integers
_SAMPLE_ROWS = 20_000

Rounded = tuple[NDArray[Any], NDArray[np.float64]]


def unrounded_columns(given: Any, floats: Any) -> dict[int, AnyColumn]:
    """Return the columns of an array, a list or a sparse matrix that `floats` may have rounded."""
    is_typed = isinstance(given, np.ndarray) or issparse(given)
    if is_typed and given.dtype.kind not in "iuO" and given.dtype.char != "g":
        return {}
    if issparse(given):
        if not (np.abs(floats.data) >= EXACT).any():
            return {}
        entries, given = floats.tocoo(), given.tocsc()
        large = np.unique(entries.col[np.abs(entries.data) >= EXACT])
        return {column: from_numpy(dense_column(given, column)) for column in large.tolist()}
    large = np.flatnonzero(np.fmax(np.fmax.reduce(floats), -np.fmin.reduce(floats)) >= EXACT)
    if not large.size:
        return {}
    array = np.array(given, object) if isinstance(given, list | tuple) else np.asarray(given)
    return {column: from_numpy(array[:, column]) for column in large.tolist()}


def large_integers(column: AnyColumn) -> Rounded | None:
    """Return some of a column's integers and what they read as, if any is beyond 2^53."""
    if isinstance(column, Coded):
        if not any(type(value) is int and abs(value) > EXACT for value in column.values):
            return None
        codes = column.codes[:: _step(column.codes)]
        floats = as_floats(column._replace(codes=codes))
        exact = np.array([*column.values, None], object)[codes]
        return exact[floats == floats], floats[floats == floats]
    chunks = [chunk.values for chunk in column.chunks] if isinstance(column, Column) else [column]
    if chunks[0].dtype.kind not in "iu" or chunks[0].itemsize < 8:
        return None
    if not any(len(own) and max(int(own.max()), -int(own.min())) > EXACT for own in chunks):
        return None
    exact, floats = np.concatenate(chunks), as_floats(column)
    exact, floats = exact[:: _step(exact)], floats[:: _step(exact)]
    return exact[floats == floats], floats[floats == floats]


def may_be_rounded(column: AnyColumn) -> bool:
    """Return whether a column holds floats too large to stand for one integer each."""
    if isinstance(column, Coded):
        return False
    values = column.chunks[0].values if isinstance(column, Column) else column
    if values.dtype.kind != "f":
        return False
    return bool((np.abs(as_floats(column)) >= EXACT).any())


def needs_integers(category: Category) -> bool:
    """Return whether a category is, or spells, an integer that float64 would round."""
    number = parsed(category) if isinstance(category, str) else category
    return type(number) is int and EXACT < abs(number) < 2**1023 and float(number) != number


def thinned(earlier: Rounded | None, more: Rounded) -> Rounded:
    """Join two results of `large_integers`, and keep no more of them than one would have."""
    if earlier is None:
        return more
    exact, floats = map(np.concatenate, zip(earlier, more, strict=True))
    return exact[:: _step(exact)], floats[:: _step(exact)]


def _step(values: NDArray[Any]) -> int:
    return len(values) // _SAMPLE_ROWS | 1


def loses_a_bin(exact: NDArray[Any], floats: NDArray[np.float64], n_bins: int) -> bool:
    """Return whether rounding joins values that would otherwise lie in different bins."""
    distinct, first, counts = np.unique(exact, return_index=True, return_counts=True)
    _, starts, sizes = np.unique(floats[first], return_index=True, return_counts=True)
    if (sizes <= 1).all():
        return False
    # Where values share bins anyway, the rows beside a float's commonest value must fill one.
    others = np.add.reduceat(counts, starts) - np.maximum.reduceat(counts, starts)
    return bool(len(distinct) <= n_bins or others.max() * n_bins >= 2 * len(exact))
