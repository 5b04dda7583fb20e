"""What a model knows of its columns.

A schema is learnt once, from the training table, and saved with the model. Whatever reads rows for
that model or describes it asks the schema, and does not look at cuts or values to guess.

A *column* is what the user passes, and a *feature* is what trees split on. Constraints, importances
and SHAP values speak of columns, and pass through `per_feature`, `per_column` and `spread`.
"""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bonsai._data.categories import Categories
from bonsai._data.labels import Labels
from bonsai._data.values import Kind
from bonsai._runtime.aliases import Floats, Indices


@dataclass(frozen=True, eq=False)
class Schema:
    """The columns of a table. A plain column of numbers needs no entry, so a wide one is cheap.

    Attributes
    ----------
    n_columns : int
    labels : Labels
    kinds : dict
        What each column holds that does not hold numbers.
    categories : dict
        Of each categorical column, in ascending order of column.
    missing : float
        A number that means missing, as NaN does.
    offset_column : int or None
        The column that holds the offsets, and gives no feature.
    is_complete : bool
        False if it comes from a file of format 1, which has no kinds, and no labels but names.
    """

    n_columns: int
    labels: Labels = field(default_factory=Labels)
    kinds: Mapping[int, Kind] = field(default_factory=dict)
    categories: Mapping[int, Categories] = field(default_factory=dict)
    missing: float = math.nan
    offset_column: int | None = None
    is_complete: bool = True

    @property
    def names(self) -> tuple[str, ...] | None:
        """The labels, if any of them was a string. Parameters can then name columns."""
        return self.labels.names

    def titles(self) -> list[str]:
        """Return what to call each column when showing it."""
        return list(self.labels.texts or (f"x{column}" for column in range(self.n_columns)))

    def kind(self, column: int) -> Kind:
        return self.kinds.get(column, Kind.NUMBER if self.is_complete else Kind.UNKNOWN)

    @functools.cached_property
    def feature_columns(self) -> Indices:
        """The column that each feature comes from. Each gives one, but for the offset column."""
        return np.delete(
            np.arange(self.n_columns), [] if self.offset_column is None else [self.offset_column]
        )

    def feature_of(self, column: int) -> int:
        return column - (self.offset_column is not None and column > self.offset_column)

    @functools.cached_property
    def feature_categories(self) -> dict[int, Categories]:
        """`categories` again, by feature."""
        return {self.feature_of(column): own for column, own in self.categories.items()}

    @property
    def n_codes(self) -> dict[int, int]:
        """The number of codes of each categorical feature."""
        return {feature: own.n_codes for feature, own in self.feature_categories.items()}

    @property
    def is_plain(self) -> bool:
        """Whether a matrix of floats is the features as it stands."""
        return not (self.kinds or self.categories) and self.offset_column is None

    def per_feature(self, by_column: NDArray[Any]) -> NDArray[Any]:
        """Give each feature its column's entry along the last axis."""
        return by_column.take(self.feature_columns, axis=-1)

    def per_column(self, features: NDArray[np.integer], amounts: Any = None) -> NDArray[np.float64]:
        """Add up amounts, by default ones, under the columns that their features come from."""
        totals = np.bincount(self.feature_columns[features], amounts, self.n_columns)
        return totals.astype(np.float64)

    def spread(self, by_feature: Floats) -> Floats:
        """Lay a last axis of features out by column, with 0 for the offset column.

        Entries past the last feature, such as a base value, stay at the end.
        """
        column = self.offset_column
        return by_feature if column is None else np.insert(by_feature, column, 0.0, axis=-1)

    def covers(self, other: "Schema") -> bool:
        """Return whether a model of this schema can take rows that were coded by another."""
        return (
            same_number(self.missing, other.missing)
            and self.offset_column == other.offset_column
            and self.categories.keys() == other.categories.keys()
            and all(own.covers(other.categories[c]) for c, own in self.categories.items())
        )

    def to_json(self) -> dict[str, Any]:
        kinds: dict[str, list[int]] = {}
        for column, kind in sorted(self.kinds.items()):
            kinds.setdefault(kind.value, []).append(column)
        return {
            "n_columns": self.n_columns,
            "labels": self.labels.texts,
            "has_names": self.labels.are_names,
            "kinds": kinds if self.is_complete else None,
            "categories": [
                {"column": column} | own.to_json() for column, own in self.categories.items()
            ],
            "missing": repr(self.missing),
            "offset_column": self.offset_column,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Raise ValueError unless this is a schema that a fit could have learnt."""
        n_columns, texts, named = stored["n_columns"], stored["labels"], stored["has_names"]
        if type(n_columns) is not int or type(stored["missing"]) is not str:
            raise ValueError("its schema is malformed")
        has_labels = (
            type(texts) is list and len(texts) == n_columns and {*map(type, texts)} == {str}
        )
        if type(named) is not bool or not (has_labels or (texts is None and not named)):
            raise ValueError("its column labels do not match its columns")
        listed = stored["categories"]
        categories = {entry["column"]: Categories.from_json(entry) for entry in listed}
        if type(listed) is not list or sorted(categories) != [entry["column"] for entry in listed]:
            raise ValueError("its categorical columns are not listed once each, in order")
        by_kind = {} if stored["kinds"] is None else stored["kinds"]
        kinds = {column: Kind(kind) for kind, columns in by_kind.items() for column in columns}
        offset_column = stored["offset_column"]
        if offset_column in categories:
            raise ValueError("its offset column is categorical")
        listed = [*categories, *kinds, *([] if offset_column is None else [offset_column])]
        if not all(type(own) is int and 0 <= own < n_columns for own in listed):
            raise ValueError("its schema lists columns that are out of range")
        labels = Labels(tuple(texts), named) if has_labels else Labels()
        is_complete = stored["kinds"] is not None
        missing = float(stored["missing"])
        return cls(n_columns, labels, kinds, categories, missing, offset_column, is_complete)


def same_number(a: float, b: float) -> bool:
    return bool(a == b or (a != a and b != b))
