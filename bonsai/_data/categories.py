"""The categories of a column, and their codes."""

import functools
import itertools
import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bonsai._data.sources.columns import Coded, Column
from bonsai._data.values import Category, as_category, missing_numbers
from bonsai._runtime.aliases import Indices
from bonsai._runtime.communicator import Communicator

POOLED = "(rare)"  # how the shared code is shown


@dataclass(frozen=True)
class Categories:
    """The values that training saw. Any other is missing.

    Attributes
    ----------
    kept : tuple
        Ascending, numbers before text. Each one's position is its code.
    pooled : tuple
        Likewise ascending: the rarest, which share the code after those.
    """

    kept: tuple[Category, ...]
    pooled: tuple[Category, ...] = ()

    @classmethod
    def find(
        cls,
        column: Coded,
        rows: Indices | None,
        weights: Indices | None,
        max_bin: int,
        missing: float,
        communicator: Communicator,
    ) -> Self:
        """Learn the categories of some rows, given those rows' positive weights."""
        codes = column.codes if rows is None else column.codes[rows]
        # Sums of these weights are exact, so the order of the rows does not matter.
        sums = np.bincount(np.add(codes, 1, dtype=np.intp), weights)[1:]
        totals: Counter[Any] = Counter()
        for values, own_sums in communicator.gather((column.values, sums.tolist())):
            for value, total in zip(values, own_sums, strict=False):
                if total:
                    totals[value] += total
        for absent in (None, *missing_numbers(missing)):
            del totals[absent]
        categories = _ascending(list(totals))
        if len(categories) < max_bin:
            return cls(tuple(categories))
        common = set(sorted(categories, key=totals.__getitem__, reverse=True)[: max_bin - 2])
        return cls(
            tuple(category for category in categories if category in common),
            tuple(category for category in categories if category not in common),
        )

    @property
    def n_codes(self) -> int:
        """At least 1, so that a feature without categories has bins like any other."""
        return max(len(self.kept) + bool(self.pooled), 1)

    @functools.cached_property
    def _code_of(self) -> dict[Category | None, float]:
        codes: dict[Category | None, float] = dict.fromkeys(self.pooled, len(self.kept))
        return codes | {category: code for code, category in enumerate(self.kept)}

    def encode(self, column: Coded) -> Column:
        codes = map(self._code_of.get, column.values, itertools.repeat(math.nan))
        return column.reading_as(list(codes), is_category=True)

    def other_kind(self, column: Coded) -> str | None:
        """Say so if a column is all text where the categories are all numbers, or the reverse."""
        ends = (*self.kept[:1], *self.kept[-1:], *self.pooled[:1], *self.pooled[-1:])
        own = {isinstance(category, str) for category in ends}
        if not own or any(isinstance(v, str) in own for v in column.values if v is not None):
            return None
        if all(value is None for value in column.values):
            return None
        return "numbers where it had text" if True in own else "text where it had numbers"

    def by_code(self) -> list[Category]:
        return [*self.kept, POOLED] if self.pooled else list(self.kept)

    def named(self, codes: list[int]) -> list[Category]:
        names = self.by_code()
        return [names[code] for code in codes if code < len(names)]

    def to_json(self) -> dict[str, list[Any]]:
        return {
            name: [{"float": repr(v)} if v in (math.inf, -math.inf) else v for v in categories]
            for name, categories in [("kept", self.kept), ("pooled", self.pooled)]
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Raise ValueError unless these are categories that `find` could have made."""
        parts = []
        for name in ("kept", "pooled"):
            if type(stored[name]) is not list:
                raise ValueError("its categories are not lists")
            categories = [float(v["float"]) if type(v) is dict else v for v in stored[name]]
            if not all(
                type(v) in (str, int, float) and type(as_category(v)) is type(v) for v in categories
            ):
                raise ValueError("its categories are not text or numbers")
            if categories != _ascending(categories):
                raise ValueError("its categories are not sorted")
            parts.append(tuple(categories))
        if len({*parts[0], *parts[1]}) < len(parts[0]) + len(parts[1]):
            raise ValueError("its categories repeat")
        return cls(*parts)


def _ascending(categories: list[Any]) -> list[Category]:
    numbers = sorted(category for category in categories if type(category) is not str)
    return numbers + sorted(category for category in categories if type(category) is str)
