"""Recognising a last row of totals."""

import math
import re
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow.compute as pc

from bonsai._io import numerals
from bonsai._io.sheet import Column, is_blank

_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt):?", re.IGNORECASE)


def ends_in_total(
    last: list[str], pieces_of: Callable[[int], Iterator[Column]], needs_sums: bool
) -> bool:
    """`last` has the cells of the last row, and `pieces_of` yields those of a column.

    A firm may be called Total, so half of the row's numbers must be their columns' sums. Unless it
    `needs_sums`, it is enough that the row has the only empty cell of two columns.
    """
    if not _TOTAL.fullmatch(next(filter(None, last), "")):
        return False
    numbers = [index for index, cell in enumerate(last) if numerals.is_one(cell)]
    sums = [any(_ends_in_sum(pieces_of(i), mark) for mark in numerals.MARKS) for i in numbers]
    gaps = (pieces_of(index) for index, cell in enumerate(last) if not cell)
    n_gaps = sum(sum(np.count_nonzero(is_blank(own)) for own in gap) == 1 for gap in gaps)
    return 2 * sum(sums) >= len(sums) > 0 or (not needs_sums and n_gaps > 1)


def _ends_in_sum(pieces: Iterator[Column], mark: str) -> bool:
    above, n_nonzero = 0.0, 0
    last: list[float] = []
    for piece in pieces:
        text = pc.utf8_trim_whitespace(piece)
        own = numerals.parse(text.filter(pc.match_substring_regex(text, r"\d")), mark)
        if own is None:
            return False
        numbers = last + np.asarray(own).tolist()
        above, last = sum(numbers[:-1], above), numbers[-1:]
        n_nonzero += int(np.count_nonzero(own))
    return n_nonzero > 3 and math.isclose(above, last[0], rel_tol=1e-3)
