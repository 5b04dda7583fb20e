"""The categories that an exported file must recognise, and how its readers will spell them."""

import re
from collections.abc import Iterable

import numpy as np

from bonsai._data.schema import Schema
from bonsai._data.values import Category
from bonsai._model.linked import LinkedTree

Codes = dict[Category, int]

_NUMBER = r"-?(?:inf|\d+(?:\.\d+)?(?:e[-+]\d+)?)"
_INTERVAL = re.compile(rf"([(\[])({_NUMBER}), ({_NUMBER})([)\]])")


def deciding_codes(schema: Schema, trees: Iterable[LinkedTree]) -> dict[int, Codes]:
    """Return, for each categorical column, the categories that a split parts from missing values.

    A reader may take any other for an unseen one, and still reach the same leaves.
    """
    decides = {feature: np.zeros(n_codes, bool) for feature, n_codes in schema.n_codes.items()}
    for tree in trees:
        for feature, flags in zip(tree.feature.tolist(), tree.members, strict=True):
            if flags is not None:
                decides[feature] |= flags
    found = {}
    for column, own in schema.categories.items():
        flags = decides[schema.feature_of(column)]
        found[column] = {category: code for category, code in own.codes.items() if flags[code]}
    return found


def interval_spellings(category: Category) -> list[str]:
    """Return each text that pandas may give for the interval that a category spells, if it does.

    Whole ends are written as floats in a column that has any other end, or a missing value.
    """
    if not (match := isinstance(category, str) and _INTERVAL.fullmatch(category)):
        return []
    opening, left, right, closing = match.groups()
    return [f"{opening}{a}, {b}{closing}" for a in _spellings(left) for b in _spellings(right)]


def _spellings(number: str) -> list[str]:
    return list(dict.fromkeys([number, str(float(number)), "-0.0" if number == "0" else number]))
