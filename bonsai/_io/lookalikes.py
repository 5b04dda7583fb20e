"""Warning of categories that differ only in case, letter width or a final period.

"PARIS" may be a slip for "Paris", while "a" and "A" may be two grades, so neither is changed.
"""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from bonsai._data.checks import warn

_MOST_CATEGORIES = 1000  # more are ids, which look alike by chance


def _key(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().removesuffix(".")


def first_lookalike(values: Iterable[Any], categories: Sequence[Any]) -> tuple[str, str] | None:
    """Return the first of some values that looks like another category, and that category."""
    if len(categories) > _MOST_CATEGORIES:
        return None
    by_key = {_key(own): own for own in categories if isinstance(own, str)}
    pairs = ((own, by_key.get(_key(own.strip()), own)) for own in values if isinstance(own, str))
    return next((pair for pair in pairs if pair[0] != pair[1]), None)


def warn_of_lookalike(title: str, pair: tuple[str, str] | None) -> None:
    if pair:
        warn(
            f"{title} has {pair[0]!r}, which counts as another value than {pair[1]!r}. If they are "
            "the same, spell them alike."
        )
