"""Numbers that stand for a column's categories, as further features."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bonsai._data.categories import Categories
from bonsai._data.sources.columns import Chunk, Coded, Column
from bonsai._data.values import Kind, missing_numbers
from bonsai._runtime.aliases import Floats, Indices, Mask

RANK = "rank"  # the part that says where a category stands in an ordered column
UNSEEN, MISSING = -2, -1  # the last two entries of each part


@dataclass(frozen=True, eq=False)
class Encoding:
    """A table of numbers for any number of categories. `_training/encoding.py` learns one.

    Attributes
    ----------
    column : int
    categories : Categories
        No category is pooled or forgotten.
    parts : tuple of str
        What each feature is called, such as "count".
    values : array of shape (n_parts, n_categories + 2)
        For each category, then for an unseen one, then for a missing value.
    """

    column: int
    categories: Categories
    parts: tuple[str, ...]
    values: Floats

    def features(self, column: Coded, kind: Kind, missing: float) -> list[Column]:
        """Return the parts of some rows. `kind` is what the column held in training."""
        found, chunks = entries(self.categories, column, kind, missing), [Chunk(column.codes)]
        return [Column(chunks, None, own.take(found), is_category=True) for own in self.values]

    def keeping(self, is_told: Mask, is_used: Mask) -> Self:
        """Return this with only some of the categories, and with nothing in the unused parts."""
        kept = np.flatnonzero(is_told[:UNSEEN])
        values = self.values[:, np.append(kept, [UNSEEN, MISSING])]
        values[~is_used] = 0
        categories = Categories(tuple(map(self.categories.kept.__getitem__, kept.tolist())))
        return type(self)(self.column, categories, self.parts, np.ascontiguousarray(values))

    def same_as(self, other: "Encoding") -> bool:
        return self.to_json() == other.to_json() and self.values.tobytes() == other.values.tobytes()

    def to_json(self) -> dict[str, Any]:
        categories = self.categories.to_json()["kept"]
        return {"column": self.column, "parts": list(self.parts), "categories": categories}

    @classmethod
    def from_json(cls, stored: dict[str, Any], values: Floats) -> Self:
        """Take the table from the start of `values`. Raise ValueError if it is malformed."""
        categories = Categories.from_json({"kept": stored["categories"], "pooled": []})
        parts, width = stored["parts"], len(categories.kept) + 2
        if type(parts) is not list or {*map(type, parts)} != {str} or categories.forgotten:
            raise ValueError("an encoding of its categories is malformed")
        if len(values) < len(parts) * width:
            raise ValueError("an encoding of its categories lacks values")
        table = values[: len(parts) * width].reshape(len(parts), width)
        return cls(stored["column"], categories, tuple(parts), table)


def entries(categories: Categories, column: Coded, kind: Kind, missing: float) -> Indices:
    """Return where each of a column's values, and last its code -1, stands in an encoding."""
    unseen = len(categories.kept)
    absent = {None} if math.isnan(missing) else {None, *missing_numbers(missing)}
    found = [
        unseen + (value in absent) if code is None else code
        for code, value in zip(categories.find_codes(column, kind), column.values, strict=True)
    ]
    return np.array([*found, unseen + 1], np.int64)
