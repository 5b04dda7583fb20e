"""Where the table in a text file starts, and what separates its cells. Its first lines decide."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bonsai._io import numerals
from bonsai._io.columns import MISSING_QUANTITY
from bonsai._io.conventions import Precedent, Reading
from bonsai._io.sheet import UNNAMED, name_key, not_a_header, tidy

_SEPARATORS = "\t;|,"  # the comma loses a tie, as it also occurs within numbers
_SAMPLE_RECORDS = 100
_SEPARATOR_LINE = re.compile(rb'"?sep=(.)"?[\r\n]', re.IGNORECASE)
_DATE = re.compile(r"\d+[-/:]\d+([-/:. T+]\d+)*Z?")


class Record(NamedTuple):
    line: int  # where it starts, from 1
    last_line: int
    cells: list[str]


class Layout(NamedTuple):
    data: bytes
    separator: str
    skip: int  # the lines above the first row
    names: list[str]


def find_layout(
    data: bytes, source: str, reading: Reading, precedent: Precedent, known: Sequence[str]
) -> Layout:
    """`known` are the names of a model's columns, which show the header if a line has them."""
    skip, separator = reading.skip_lines or 0, reading.separator
    if declared := _SEPARATOR_LINE.match(data):
        skip, separator = max(skip, 1), separator or declared[1].decode()
    marks = separator or (precedent.separator or "") + _SEPARATORS
    samples = {mark: _sample(data, mark, skip) for mark in marks}
    headers = {mark: _known_header(samples[mark], known, reading) for mark in marks}
    separator = max(marks, key=lambda m: (bool(headers[m]), _regularity(samples[m], m)))
    sample, header = samples[separator], headers[separator]
    if not sample:
        raise ValueError(f"{source} is empty.")
    if reading.no_header or (precedent.no_header and not header):
        if reading.skip_lines is None:
            above = [record for record in sample if record.line <= (precedent.skip_lines or 0)]
            is_row = _Rows(sample[len(above) :] or sample).are_like
            skip = max([skip, *(own.last_line for own in above if not is_row(own))])
        width = next((len(record.cells) for record in sample if record.line > skip), 0)
        return Layout(data, separator, skip, _by_position(width, source, precedent, known))
    header = header or (_find_header(sample, source) if reading.skip_lines is None else sample[0])
    return Layout(data, separator, header.last_line, _names(header, sample))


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


def _sample(data: bytes, separator: str, skip: int) -> list[Record]:
    return list(itertools.islice(records(data, separator, skip), _SAMPLE_RECORDS))


def _usual_width(sample: list[Record]) -> tuple[int, int]:
    """Return the commonest number of cells, and how many records have it."""
    widths = Counter(len(record.cells) for record in sample)
    return max(widths.items(), key=lambda item: item[::-1], default=(0, 0))


def _regularity(sample: list[Record], separator: str) -> tuple[int, bool]:
    width, count = _usual_width([record for record in sample if len(record.cells) > 1])
    is_table = width > 1 and (2 * count >= len(sample) or len(sample[-1].cells) == width)
    return (count, False) if is_table else (0, separator == ",")


def _is_quantity(cell: str) -> bool:
    return bool(numerals.SHAPE.fullmatch(cell) or _DATE.fullmatch(cell))


def _is_word(cell: str) -> bool:
    return cell.lower() not in MISSING_QUANTITY and not _is_quantity(cell)


class _Rows:
    """What the last half of a sample shows of a table's rows."""

    def __init__(self, sample: list[Record]) -> None:
        rows = sample[len(sample) // 2 :]
        self.width, _ = _usual_width(rows)
        columns = zip(*(row.cells for row in rows if len(row.cells) == self.width), strict=True)
        self.quantities = [
            index
            for index, cells in enumerate(columns)
            if sum(map(_is_quantity, cells)) > sum(map(_is_word, cells))
        ]

    def are_like(self, record: Record) -> bool:
        cells = record.cells
        return len(cells) == self.width and not any(_is_word(cells[i]) for i in self.quantities)


def _known_header(sample: list[Record], known: Sequence[str], reading: Reading) -> Record | None:
    wanted, (width, _) = set(map(name_key, known)), _usual_width(sample[len(sample) // 2 :])
    wide = (record for record in sample if wanted and len(record.cells) >= width)
    lines = itertools.islice(wide, None if reading.skip_lines is None else 1)
    return next((own for own in lines if wanted <= set(map(name_key, own.cells))), None)


def _find_header(sample: list[Record], source: str) -> Record:
    """Pass over titles, which fill few cells, and group names, which leave gaps."""
    width, _ = _usual_width(sample[len(sample) // 2 :])
    used = {i for record in sample for i, cell in enumerate(record.cells[:width]) if cell}

    def unnamed(record: Record) -> set[int]:
        return used - {index for index, cell in enumerate(record.cells) if cell}

    def n_numbers(record: Record) -> int:
        return sum(bool(numerals.SHAPE.fullmatch(cell)) for cell in record.cells)

    header = next((r for r in sample if 2 * len(unnamed(r) - {0}) < len(used)), sample[0])
    if unnamed(header) - {0}:
        words = itertools.takewhile(lambda r: not n_numbers(r), sample[sample.index(header) + 1 :])
        header = next((record for record in words if not unnamed(record)), header)
    filled = [cell for cell in header.cells if cell]
    if n_numbers(header) == len(filled) and filled != [str(i) for i in range(len(filled))]:
        raise not_a_header(f"{source}, line {header.line}", "numbers")
    return header


def _names(header: Record, sample: list[Record]) -> list[str]:
    rows = [record for record in sample if record.line > header.line]
    cells, (width, _) = header.cells, _usual_width(rows)
    if rows and not any(any(record.cells[min(width, len(cells)) :]) for record in [header, *rows]):
        cells = (cells + [""] * width)[:width]  # only the header or only the rows end in separators
    return [tidy(cell) or f"{UNNAMED}{index}" for index, cell in enumerate(cells)]


def _by_position(width: int, source: str, fit: Precedent, features: Sequence[str]) -> list[str]:
    """Name the columns as in the fit, though the file may lack those that are no features."""
    plain, wanted = [f"x{index}" for index in range(width)], set(features)
    spare = [fit.target, fit.target + fit.weight, set(fit.columns) - wanted]
    choices = [plain, *([name for name in fit.columns if name not in own] for own in spare)]
    fitting = [names for names in choices if len(names) == width and wanted <= set(names)]
    if len({tuple(i for i, name in enumerate(own) if name in wanted) for own in fitting}) > 1:
        raise ValueError(
            f"{source} has {width} columns and the training file had {len(fit.columns)}, so it is "
            "unclear which are left out. Give it all of them, or the features alone."
        )
    return fitting[0] if fitting else plain
