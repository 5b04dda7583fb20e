"""What a model knows of its columns.

A schema is learnt once, from the training table, and saved with the model. Whatever reads rows for
that model or describes it asks the schema, and does not look at cuts or values to guess.

A *column* is what the user passes, and a *feature* is what trees split on. First come the
columns' own features, then the calendar parts of dates, and last the parts of the encodings.
Constraints, importances and SHAP values speak of columns, and pass through `per_feature`,
`per_column` and `spread`.
"""

import functools
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bonsai._data.categories import Categories
from bonsai._data.dates import PERIODS
from bonsai._data.encoding import Encoding
from bonsai._data.foreign import Foreign
from bonsai._data.labels import Labels
from bonsai._data.sources.columns import Coded, Column
from bonsai._data.values import Category, Kind, UnusableError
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
    calendar : dict
        The parts that each column of dates offers, in ascending order of column.
    large, ordered : frozenset
        The categorical columns that a fit encodes by statistics, and by rank.
    encodings : tuple
        Those that the trees read. A Dataset has none, as they depend on the target.
    foreign : Foreign or None
        How the library that the model was imported from reads rows.
    """

    n_columns: int
    labels: Labels = field(default_factory=Labels)
    kinds: Mapping[int, Kind] = field(default_factory=dict)
    categories: Mapping[int, Categories] = field(default_factory=dict)
    missing: float = math.nan
    offset_column: int | None = None
    is_complete: bool = True
    calendar: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    large: frozenset[int] = frozenset()
    ordered: frozenset[int] = frozenset()
    encodings: tuple[Encoding, ...] = ()
    foreign: Foreign | None = None

    @property
    def names(self) -> tuple[str, ...] | None:
        """The labels, if any of them was a string. Parameters can then name columns."""
        return self.labels.names

    def titles(self) -> list[str]:
        """Return what to call each column when showing it."""
        return list(self.labels.texts or (f"x{column}" for column in range(self.n_columns)))

    def kind(self, column: int) -> Kind:
        return self.kinds.get(column, Kind.NUMBER if self.is_complete else Kind.UNKNOWN)

    @property
    def encoded(self) -> list[int]:
        return sorted(self.large | self.ordered)

    @functools.cached_property
    def own_columns(self) -> Indices:
        """The columns that have a feature of their own: all but the offset column."""
        return np.delete(
            np.arange(self.n_columns), [] if self.offset_column is None else [self.offset_column]
        )

    @functools.cached_property
    def derived(self) -> list[tuple[int, str]]:
        """The column and the part of each feature after those."""
        encoded = [(own.column, own.parts) for own in self.encodings]
        return [(c, part) for c, parts in [*self.calendar.items(), *encoded] for part in parts]

    @functools.cached_property
    def feature_columns(self) -> Indices:
        """The column that each feature comes from."""
        return np.append(self.own_columns, np.array([c for c, _ in self.derived], np.int64))

    @property
    def n_features(self) -> int:
        return self.n_columns - (self.offset_column is not None) + len(self.derived)

    def feature_titles(self) -> list[str]:
        """Return what to call each feature when showing a split."""
        titles = self.titles()
        derived = [f"{titles[column]} ({part})" for column, part in self.derived]
        return [titles[column] for column in self.own_columns] + derived

    def placed_encodings(self) -> list[tuple[int, Encoding]]:
        """Return each encoding after the number of its first feature."""
        widths = [len(own.parts) for own in self.encodings]
        firsts = itertools.accumulate(widths, initial=self.n_features - sum(widths))
        return list(zip(firsts, self.encodings, strict=False))

    def known_categories(self, column: int) -> list[Category]:
        """Return the categories of a column that the model names anywhere."""
        lists = [own.categories.kept for own in self.encodings if own.column == column]
        known = dict.fromkeys(itertools.chain(self.categories[column].codes, *lists))
        return list(known)  # type: ignore[arg-type]

    def encoded_features(self, coded: Mapping[int, Coded], name: str = "X") -> list[Column]:
        """Return what the encodings give some rows, whose categories are `coded`."""
        features = []
        for own in self.encodings:
            try:
                features += own.features(coded[own.column], self.kind(own.column), self.missing)
            except UnusableError as error:
                raise TypeError(f"Column {self.titles()[own.column]!r} of {name} {error}") from None
        return features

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
    def unstored_is_missing(self) -> bool:
        """Whether a sparse matrix's unstored entries are missing, though zero itself is not."""
        return bool(self.foreign and self.foreign.unstored_is_missing)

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
        """Add up a last axis of features by column, with 0 for the offset column.

        Entries past the last feature, such as a base value, stay at the end.
        """
        n_own, by_column = len(self.own_columns), by_feature
        if self.derived:
            by_column = np.delete(by_feature, np.s_[n_own : self.n_features], axis=-1)
            for feature, (column, _) in enumerate(self.derived, n_own):
                by_column[..., self.feature_of(column)] += by_feature[..., feature]
        gap = self.offset_column
        return by_column if gap is None else np.insert(by_column, gap, 0.0, axis=-1)

    def covers(self, other: "Schema") -> bool:
        """Return whether a model of this schema can take rows that were coded by another."""
        return (
            same_number(self.missing, other.missing)
            and self.offset_column == other.offset_column
            and (self.calendar, self.large) == (other.calendar, other.large)
            and self.ordered == other.ordered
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
            "calendar": [{"column": c, "parts": list(own)} for c, own in self.calendar.items()],
            "large": sorted(self.large),
            "ordered": sorted(self.ordered),
            "encodings": [own.to_json() for own in self.encodings],
        } | ({"foreign": self.foreign.to_json()} if self.foreign else {})

    @classmethod
    def from_json(cls, stored: dict[str, Any], encoded_values: Floats) -> Self:
        """Raise ValueError unless a fit could have learnt this. The encodings' tables are apart."""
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
        plain = cls(n_columns, labels, kinds, categories, missing, offset_column, is_complete)
        if "foreign" in stored:
            plain = replace(plain, foreign=Foreign.from_json(stored["foreign"], categories))
        return plain._with_derived(stored, encoded_values)

    def _with_derived(self, stored: dict[str, Any], values: Floats) -> Self:
        calendar = {entry["column"]: tuple(entry["parts"]) for entry in stored["calendar"]}
        numeric = self.kinds.keys() - self.categories.keys() - {self.offset_column}
        for column, parts in calendar.items():
            is_date = (
                type(column) is int and column in numeric and self.kind(column) is Kind.DATETIME
            )
            if not is_date or not parts or not PERIODS.keys() >= set(parts):
                raise ValueError("its calendar parts are not those of a column of dates")
        encodings = []
        for entry in stored["encodings"]:
            encodings.append(Encoding.from_json(entry, values))
            values = values[encodings[-1].values.size :]
        large, ordered = frozenset(stored["large"]), frozenset(stored["ordered"])
        listed = [*large, *ordered, *(own.column for own in encodings)]
        if len(values) or not all(
            type(own) is int and own in self.categories and own in large | ordered for own in listed
        ):
            raise ValueError("its encodings do not match its categorical columns")
        return replace(
            self, calendar=calendar, large=large, ordered=ordered, encodings=tuple(encodings)
        )


def same_number(a: float, b: float) -> bool:
    return bool(a == b or (a != a and b != b))
