"""Matching a category in a batch that was typed otherwise than the training table.

A reader of CSV files gives the codes "101" and "X9" as text, and a later batch without "X9" as
numbers. A value that training did not see as it is may thus be another spelling of one that it saw.
"""

import re
from collections.abc import Mapping
from decimal import Decimal
from functools import cached_property
from itertools import chain

import numpy as np

from bonsai._data.values import Category, UnusableError, as_category

_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?|inf)"
_QUANTITY = re.compile(_NUMBER, re.ASCII)
_INTERVAL = re.compile(rf"([(\[])({_NUMBER}), ({_NUMBER})([)\]])", re.ASCII)
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def parsed(text: str) -> Category | None:
    """Return what text would be as a number, a boolean or an interval, if it could be one."""
    text = text.strip()
    if _QUANTITY.fullmatch(text):
        return as_category(Decimal(text))
    if ends := _INTERVAL.fullmatch(text):
        return f"{ends[1]}{parsed(ends[2])}, {parsed(ends[3])}{ends[4]}"
    return {"true": 1, "false": 0}.get(text.lower())


def _rounded(value: Category) -> Category:
    is_fraction = isinstance(value, float) and abs(value) <= _FLOAT32_MAX
    return float(np.float32(value)) if is_fraction else value


class Spellings:
    """The other forms of some categories: numbers for text, and fractions in either precision."""

    def __init__(self, codes: Mapping[Category, int]) -> None:
        self._codes = codes
        self._sources: dict[Category, list[Category]] = {}
        for category in codes:
            if type(category) is int:  # which has no other form
                continue
            own = parsed(category) if isinstance(category, str) else category
            for form in () if own is None else dict.fromkeys([own, _rounded(own)]):
                self._sources.setdefault(form, []).append(category)

    @cached_property
    def has_numbers(self) -> bool:
        return not all(isinstance(form, str) for form in chain(self._sources, self._codes))

    def code(self, value: Category, *, parses: bool) -> int | None:
        """Return the code of a value that is no category as it stands.

        Without `parses`, text is only itself: among text, "07" is not "7".
        """
        if type(value) is int and not self._sources:
            return self._codes.get(value)
        form = value if not isinstance(value, str) else parsed(value) if parses else None
        if form is None:
            return None
        if form in self._codes:
            return self._codes[form]
        sources = self._sources.get(form, [])
        if len({self._codes[source] for source in sources}) > 1:
            raise UnusableError(
                f"holds {value!r}, which may be the category {sources[0]!r} or {sources[1]!r}",
                "Pass the column in the type that it had in training.",
            )
        return self._codes[sources[0]] if sources else self._codes.get(_rounded(form))
