"""The first lines of a text file, and what they show of its rows."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from bonsai._io import numerals
from bonsai._io.columns import MISSING_QUANTITY

SAMPLE_RECORDS = 100
_DATE = re.compile(r"\d+[-/:.]\d+([-/:. T+]\d+)*Z?")
_YEAR = re.compile(r"(1[89]|2[01])\d\d")


class Record(NamedTuple):
    line: int  # where it starts, from 1
    last_line: int
    cells: list[str]


def records(data: bytes, separator: str, skip: int) -> Iterator[Record]:
    """Yield the records that are not blank. This is slow, and serves samples and messages."""
    csv.field_size_limit(2**31 - 1)
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
    reader = csv.reader(
        itertools.islice(lines, skip, None), delimiter=separator, skipinitialspace=separator != " "
    )
    last = skip
    for cells in reader:
        first, last = last + 1, skip + reader.line_num
        if any(map(str.strip, cells)):
            yield Record(first, last, [cell.strip() for cell in cells])


def sample_of(data: bytes, separator: str, skip: int) -> list[Record]:
    return list(itertools.islice(records(data, separator, skip), SAMPLE_RECORDS))


def usual_width(sample: list[Record]) -> tuple[int, int]:
    """Return the commonest number of cells, and how many records have it."""
    widths = Counter(len(record.cells) for record in sample)
    return max(widths.items(), key=lambda item: item[::-1], default=(0, 0))


def _shape(cell: str) -> str | None:
    if cell.lower() in MISSING_QUANTITY:
        return None
    return "number" if numerals.is_one(cell) else "date" if _DATE.fullmatch(cell) else "word"


class Rows:
    """A sample of a table. Its last half, which is below any title, shows what a row is like."""

    def __init__(self, sample: list[Record]) -> None:
        self.width, _ = usual_width(sample[len(sample) // 2 :])
        self._rows = [row.cells for row in sample if len(row.cells) == self.width]
        self._quantities: dict[int, str] = {}
        for index, cells in enumerate(zip(*self._rows[len(self._rows) // 2 :], strict=True)):
            shapes = Counter(filter(None, map(_shape, cells)))
            if (shape := max(shapes, key=shapes.__getitem__, default="word")) != "word":
                self._quantities[index] = shape

    def are_like(self, cells: list[str]) -> bool:
        return len(cells) == self.width and all(
            _shape(cells[index]) in (shape, None) for index, shape in self._quantities.items()
        )

    def include(self, cells: list[str]) -> bool:
        """Return whether a line above them is one more row, and not their header."""
        filled = [cell for cell in cells if cell]
        if all(map(numerals.is_one, filled)):
            return filled != list(map(str, range(len(filled))))  # as pandas names columns
        if not self._rows or not self.are_like(cells):
            return False
        below = list(map(set, zip(*self._rows, strict=True)))
        words = [i for i, cell in enumerate(cells) if _shape(cell) == "word"]
        n_recurring = sum(cells[index] in below[index] for index in words)
        found = [index for index in self._quantities if _shape(cells[index])]
        if not found or n_recurring:
            return bool(found) or 4 * n_recurring >= 3 * len(words) > 0
        # Years and other series, such as wavelengths, do name columns.
        if all(_YEAR.fullmatch(cells[i]) and not all(map(_YEAR.match, below[i])) for i in found):
            return False
        series = [float(cells[i]) for i in found if cells[i].replace(".", "", 1).isdecimal()]
        steps = {b - a for a, b in itertools.pairwise(series)}
        is_new_word = any(2 * len(below[index]) <= len(self._rows) for index in words)
        is_rising = len(series) == len(found) > 2 and min(steps) > 0
        return not (is_rising and (len(steps) == 1 or is_new_word))
