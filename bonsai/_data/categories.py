"""The categories of a column, and their codes."""

import functools
import itertools
import math
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from bonsai._data.sources.columns import Coded, Column
from bonsai._data.spelling import Spellings, parsed
from bonsai._data.values import TIMES, Category, Kind, as_category, missing_numbers
from bonsai._runtime.aliases import Indices, Mask
from bonsai._runtime.communicator import Communicator

POOLED = "(rare)"  # how the shared code is shown
MOST_FEW = 16  # a column of more categories is *large*, and gets an `Encoding`
_LEAST_COMMON_ROWS = 10


@dataclass(frozen=True)
class Categories:
    """The values that a set split can name. Any other goes with the missing values.

    A saved model holds None in place of a category that it treats as it does an unseen one, so that
    its file does not give away what it has no use for. Such a category is *forgotten*.

    Attributes
    ----------
    kept : tuple
        Ascending, numbers before text. Each one's position is its code.
    pooled : tuple
        Likewise ascending: the rarest, which share the code after those.
    """

    kept: tuple[Category | None, ...]
    pooled: tuple[Category | None, ...] = ()

    @classmethod
    def of(cls, values: Iterable[Any]) -> Self:
        return cls(tuple(_ascending(list(values))))

    @classmethod
    def pooling(cls, totals: Mapping[Category, float], max_bin: int) -> Self:
        """Keep the categories of the greatest weight, and pool any that have no bin left."""
        categories = _ascending(list(totals))
        if len(categories) < max_bin:
            return cls(tuple(categories))
        common = set(sorted(categories, key=totals.__getitem__, reverse=True)[: max_bin - 2])
        return cls(
            tuple(category for category in categories if category in common),
            tuple(category for category in categories if category not in common),
        )

    @classmethod
    def commonest(cls, counts: Mapping[Category, float], max_bin: int) -> Self:
        """Keep those of a large column that have rows enough. Rare ones go as unseen ones do."""
        common = _ascending([own for own, count in counts.items() if count >= _LEAST_COMMON_ROWS])
        return cls.of(sorted(common, key=counts.__getitem__, reverse=True)[: max_bin - 1])

    @property
    def n_codes(self) -> int:
        """At least 1, so that a feature without categories has bins like any other."""
        return max(len(self.kept) + bool(self.pooled), 1)

    @functools.cached_property
    def codes(self) -> dict[Category, int]:
        """The code of each category that is not forgotten, kept ones first."""
        pairs = [*enumerate(self.kept), *zip(itertools.repeat(len(self.kept)), self.pooled)]
        return {category: code for code, category in pairs if category is not None}

    @functools.cached_property
    def forgotten(self) -> list[int]:
        """The codes that stand for nothing. Every split sends them where missing values go."""
        listed = [*self.kept, *self.pooled[:1]]
        return [code for code, category in enumerate(listed) if category is None]

    @functools.cached_property
    def _spellings(self) -> Spellings:
        return Spellings(self.codes)

    def find_codes(self, column: Coded, kind: Kind) -> list[int | None]:
        """Return the code of each of a column's values. `kind` is what it held in training."""
        codes = list(map(self.codes.get, column.values))  # type: ignore[arg-type]
        parses = kind is not Kind.TEXT or Kind.INTERVAL in column.kinds
        if parses or column.kinds != {Kind.TEXT}:
            for index, value in enumerate(column.values):
                if codes[index] is None and value is not None:
                    codes[index] = self._spellings.code(value, parses=parses)
        return codes

    def code_of(self, value: Category | None, kind: Kind) -> int | None:
        """Do the same for one value, which is of the kind that the column held in training."""
        code = self.codes.get(value)  # type: ignore[arg-type]
        if code is None and kind is not Kind.TEXT and value is not None:
            return self._spellings.code(value, parses=True)
        return code

    def encode(self, column: Coded, kind: Kind) -> Column:
        codes = self.find_codes(column, kind)
        return column.reading_as([math.nan if c is None else c for c in codes], is_category=True)

    def may_be_written_as(self, column: Coded, kind: Kind, *, is_large: bool) -> bool:
        """Return whether a column could be another typing of one that held this kind."""
        if column.kinds & TIMES or kind in TIMES:
            return column.kinds == {kind}
        if kind is Kind.NUMBER:
            return any(
                not isinstance(v, str) or parsed(v) is not None
                for v in column.values
                if v is not None
            )
        lists_all = not (is_large or self.forgotten)
        return column.kinds != {Kind.NUMBER} or not lists_all or self._spellings.has_numbers

    def forgetting(self, is_told: Mask) -> Self:
        """Return these with None for each category whose code is not flagged."""
        kept = tuple(own if told else None for own, told in zip(self.kept, is_told, strict=False))
        return type(self)(kept, self.pooled if not self.pooled or is_told[-1] else (None,))

    def covers(self, other: "Categories") -> bool:
        """Return whether `other` has the same categories, but for those that are forgotten here."""
        return (
            len(self.kept) == len(other.kept)
            and all(a is None or a == b for a, b in zip(self.kept, other.kept, strict=True))
            and (self.pooled == other.pooled or (self.pooled == (None,) and bool(other.pooled)))
        )

    def joined(self, other: "Categories") -> Self:
        """Fill the forgotten places from the same categories, of which others were forgotten."""
        kept = tuple(b if a is None else a for a, b in zip(self.kept, other.kept, strict=True))
        return type(self)(kept, other.pooled if self.pooled == (None,) else self.pooled)

    def recalling(self, found: "Categories") -> Self:
        """Fill the forgotten places, as far as the order allows, from categories found afresh.

        A model treats such a place as it treats any unseen value, so no prediction changes. On the
        rows that these were learnt from, it undoes `forgetting`.
        """
        new = deque(own for own in found.kept if own not in self.codes)
        kept, free = list(self.kept), deque[int]()
        for place, bound in enumerate([*self.kept, None]):
            if bound is None and place < len(kept):
                free.append(place)
                continue
            while new and (bound is None or _order(new[0]) < _order(bound)):
                own = new.popleft()
                if free:
                    kept[free.popleft()] = own
            free.clear()
        pooled = self.pooled
        if pooled == (None,):
            pooled = tuple(own for own in found.pooled if own not in self.codes) or pooled
        return type(self)(tuple(kept), pooled)

    def by_code(self) -> list[Category | None]:
        return [*self.kept, POOLED] if self.pooled else list(self.kept)

    def named(self, codes: list[int]) -> list[Category]:
        """Return what to show for some codes. Forgotten ones go with missing, and are left out."""
        names = self.by_code()
        return [name for code in codes if code < len(names) and (name := names[code]) is not None]

    def to_json(self) -> dict[str, list[Any]]:
        return {
            name: [{"float": repr(v)} if v in (math.inf, -math.inf) else v for v in categories]
            for name, categories in [("kept", self.kept), ("pooled", self.pooled)]
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Raise ValueError unless these are categories that a fit could have learnt."""
        parts = []
        for name in ("kept", "pooled"):
            if type(stored[name]) is not list:
                raise ValueError("its categories are not lists")
            categories = [float(v["float"]) if type(v) is dict else v for v in stored[name]]
            known = [v for v in categories if v is not None]
            if not all(
                type(v) in (str, int, float) and type(as_category(v)) is type(v) for v in known
            ):
                raise ValueError("its categories are not text or numbers")
            if known != _ascending(known):
                raise ValueError("its categories are not sorted")
            parts.append(tuple(categories))
        own, n_forgotten = cls(*parts), parts[0].count(None) + (parts[1] == (None,))
        if len(own.codes) + n_forgotten < len(parts[0]) + len(parts[1]):
            raise ValueError("its categories repeat")
        return own


def tally(
    column: Coded,
    weights: Indices | None,
    missing: float,
    communicator: Communicator,
    n_threads: int = 1,
) -> dict[Category, float]:
    """Return the weight, or else the rows, of each category that any member's rows hold."""
    # Sums of these weights are exact, so the order of the rows does not matter.
    sums = column.totals(weights, n_threads)
    totals: dict[Any, float] = {}
    for values, own_sums in communicator.gather((column.values, sums.tolist())):
        for value, total in zip(values, own_sums, strict=False):
            if total:
                totals[value] = totals.get(value, 0) + total
    for absent in (None, *missing_numbers(missing)):
        totals.pop(absent, None)
    return totals


def _order(category: Any) -> tuple[bool, Any]:
    return type(category) is str, category


def _ascending(categories: list[Any]) -> list[Category]:
    numbers = sorted(category for category in categories if type(category) is not str)
    return numbers + sorted(category for category in categories if type(category) is str)
