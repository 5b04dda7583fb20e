"""Reading rows for an imported model as LightGBM or XGBoost would.

They differ from bonsai in two ways. A number in a categorical column of an array is a position
among the categories, its *code*. And XGBoost reads what a sparse matrix does not store as missing.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bonsai._data.categories import Categories
from bonsai._data.sources.columns import Coded, Column, as_coded
from bonsai._data.values import Kind, UnusableError, missing_numbers

_STORED_ZERO = -np.finfo(np.float64).tiny  # not zero, but on zero's side of every threshold


class ForeignColumn(NamedTuple):
    """How the other library numbers one categorical column.

    Attributes
    ----------
    codes : tuple or None
        Its code for each of the column's `Categories`. None if the model has no names for them, so
        that the categories are the codes themselves.
    other : int or None
        bonsai's code for a number that is none of those. None sends it with the missing values.
    n_listed : int or None
        If set, a pandas category column stands for its codes, and must list this many categories.
    """

    codes: tuple[int, ...] | None
    other: int | None
    n_listed: int | None


class CodeLookup(dict[Any, int | None]):
    """bonsai's code for each number of a column, or None if it is missing. Fractions are cut."""

    def __init__(self, column: ForeignColumn, categories: Categories, missing: float) -> None:
        theirs = categories.kept if column.codes is None else column.codes
        super().__init__(dict.fromkeys([None, *missing_numbers(missing)]))
        self.update({code: own for own, code in enumerate(theirs)})
        self._other = column.other

    def __missing__(self, value: float) -> int | None:
        is_invalid = abs(value) == math.inf or (value < 0 and self._other is not None)
        return self._other if is_invalid else self.get(int(value), self._other)

    def encode(self, column: Coded) -> Column:
        if not column.kinds <= {Kind.NUMBER}:
            raise UnusableError(
                "holds categories by name, and the imported model knows only their codes",
                "Pass the codes, or for XGBoost a pandas category column as in training.",
            )
        codes = (self[value] for value in column.values)
        return column.reading_as([math.nan if c is None else c for c in codes], is_category=True)


@dataclass(frozen=True, eq=False)
class Foreign:
    """An imported model's part of the `Schema`. `columns` has each categorical one."""

    unstored_is_missing: bool
    columns: Mapping[int, ForeignColumn]

    def takes_codes(self, column: int, *, in_array: bool) -> bool:
        return column in self.columns and (in_array or self.columns[column].codes is None)

    def to_json(self) -> dict[str, Any]:
        listed = [{"column": column} | own._asdict() for column, own in self.columns.items()]
        return {"unstored_is_missing": self.unstored_is_missing, "columns": listed}

    @classmethod
    def from_json(cls, stored: dict[str, Any], categories: Mapping[int, Categories]) -> Self:
        """Raise ValueError unless this fits the model's categories."""
        columns, is_valid = {}, type(stored["unstored_is_missing"]) is bool
        for entry, (column, own) in zip(stored["columns"], categories.items(), strict=True):
            codes, other, n_listed = (entry[name] for name in ForeignColumn._fields)
            theirs = own.kept if codes is None else codes
            is_valid &= entry["column"] == column and len(set(theirs)) == len(own.kept)
            is_valid &= all(type(n) is int for n in [*theirs, other or 0, n_listed or 0])
            is_valid &= len(theirs) == len(own.kept) and 0 <= (other or 0) < own.n_codes
            columns[column] = ForeignColumn(None if codes is None else (*codes,), other, n_listed)
        if not is_valid:
            raise ValueError("its record of another library's codes is malformed")
        return cls(stored["unstored_is_missing"], columns)


def pandas_codes(series: Any, n_listed: int) -> Coded:
    """Return the codes of a category column, unless it cannot have the categories of training."""
    if (n_found := len(series.cat.categories)) < n_listed:
        raise UnusableError(
            f"lists {n_found} categories, but had at least {n_listed} in training, and the "
            "imported model knows them only by position",
            "Give it the categories of the training frame, in their order.",
        )
    codes = series.cat.codes.to_numpy()
    return as_coded(np.where(codes < 0, np.nan, codes))


def with_zeros_marked(matrix: Any, missing: float) -> Any:
    """Return a sparse matrix to be read with missing=0, in which a stored zero is still a value."""
    is_missing, is_zero = np.isin(matrix.data, missing_numbers(missing)), matrix.data == 0
    if not (is_missing.any() or is_zero.any()):
        return matrix
    data = matrix.data.astype(np.float64)
    data[is_zero] = _STORED_ZERO
    data[is_missing] = np.nan
    return type(matrix)((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def stored_column(matrix: Any, column: int) -> NDArray[np.float64]:
    """Return a column of a sparse matrix, with NaN where it stores nothing."""
    values, entries = np.full(matrix.shape[0], np.nan), matrix[:, [column]].tocoo()
    values[entries.row] = entries.data
    return values
