"""Where the table in a text file starts, what separates its cells, and which lines are comments."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from bonsai._io import numerals
from bonsai._io.conventions import Precedent, Reading
from bonsai._io.records import SAMPLE_RECORDS, Record, Rows, records, sample_of, usual_width
from bonsai._io.sheet import UNNAMED, name_key, not_a_header, tidy

_SEPARATORS = "\t;|,"  # the comma loses a tie, as it also occurs within numbers
# What may stand between aligned columns. The second lets values hold single spaces.
_GAPS = (rb"[ \t]+", rb"[ \t]{2,}|\t")
_SEPARATOR_LINE = re.compile(rb'"?sep=(.)"?[\r\n]', re.IGNORECASE)
_HASH_LINE = re.compile(rb"#(?<![^\r\n]#)[^\r\n]*")
_REMARK = re.compile(rb"#([ #]|$)")  # unlike a value such as #N/A or #ff0000


class Layout(NamedTuple):
    separator: str
    gap: bytes | None  # between aligned columns
    uncomment: Callable[[bytes], bytes]  # for a line that starts with #
    skip: int  # the lines above the first row
    names: list[str]

    def cleaned(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        """Blank the comments in a file's pieces, and separate aligned columns by tabs."""
        n_quotes = 0
        for piece in pieces:
            own = _with_hash_lines(piece, self.uncomment, n_quotes)
            n_quotes += own.count(b'"') if b'"' in own else 0
            yield _tabbed(own, self.gap) + b"\n" if self.gap else own


class _Split(NamedTuple):
    """One way to split lines into cells, and the sample that it gives."""

    separator: str
    gap: bytes | None
    sample: list[Record]

    @property
    def regularity(self) -> int:
        width, count = usual_width([record for record in self.sample if len(record.cells) > 1])
        is_table = count and (2 * count >= len(self.sample) or len(self.sample[-1].cells) == width)
        return count if is_table else 0

    @property
    def share_of_numbers(self) -> float:
        cells = [cell for record in self.sample[-10:] for cell in record.cells]
        return sum(map(numerals.is_one, cells)) / max(len(cells), 1)


def find_layout(
    data: bytes, source: str, reading: Reading, fit: Precedent, known: Sequence[str]
) -> Layout:
    """`known` are the names of a model's columns, which show the header if a line has them."""
    skip, stated = reading.skip_lines or 0, reading.separator
    if declared := _SEPARATOR_LINE.match(data):
        skip, stated = max(skip, 1), stated or declared[1].decode()
    marks = stated or (fit.separator or "") + _SEPARATORS + " "
    separator, gap, sample = split = _choose_split(data, marks, skip, known)
    if not sample:
        raise ValueError(f"{source} is empty.")
    uncomment = _comment_rule(split)
    whole, data = data, _tabbed(_with_hash_lines(data, uncomment), gap)
    if not (sample := sample_of(data, separator, skip)):
        raise ValueError(f"{source} is empty.")
    header = _known_header(sample if reading.skip_lines is None else sample[:1], known)
    if reading.no_header or (fit.no_header and not header):
        titles = [own for own in sample if own.line <= (fit.skip_lines or 0)]
        rows = Rows(sample[len(titles) :] or sample)
        if reading.skip_lines is None:
            skip = max([skip, *(own.last_line for own in titles if not rows.are_like(own.cells))])
        names = _by_position(
            next((len(r.cells) for r in sample if r.line > skip), 0), source, fit, known
        )
        return Layout(separator, gap, uncomment, skip, names)
    if not header:
        header = _find_header(sample) if reading.skip_lines is None else sample[0]
        if Rows(sample[sample.index(header) + 1 :]).include(header.cells):
            above = _tabbed(_first_lines(whole, sample[0].line - 1), gap)
            if remark := _remarked_header([*records(above, separator, skip)], len(header.cells)):
                header = remark
            elif reading.skip_lines is None:
                raise not_a_header(f"{source}, line {header.line}", "a row of data")
    if (gap or separator == " ") and _has_row_numbers(header, sample):
        header = header._replace(cells=["", *header.cells])
    return Layout(separator, gap, uncomment, header.last_line, _names(header, sample))


def _choose_split(data: bytes, marks: str, skip: int, known: Sequence[str]) -> _Split:
    """Spaces also occur within values, so they must split more evenly, and into more numbers."""
    data = _with_hash_lines(data, lambda line: b"" if _REMARK.match(line) else line)
    splits = [_Split(mark, None, sample_of(data, mark, skip)) for mark in dict.fromkeys(marks)]
    if " " in marks and b" " in (head := _first_lines(data, skip + SAMPLE_RECORDS, rb"[^\r\n]+")):
        splits += [_Split("\t", gap, sample_of(_tabbed(head, gap), "\t", skip)) for gap in _GAPS]
    splits = [own for own in splits if _known_header(own.sample, known)] or splits
    spaced = [own for own in splits if own.gap or own.separator == " "]
    best = max(spaced, key=lambda own: (own.regularity, own.share_of_numbers), default=None)
    others = [own for own in splits if own not in spaced]
    if not others:
        return best or splits[0]
    other = max(others, key=lambda own: own.regularity or (own.separator == ",") / 2)
    if best is None or best.regularity < max(other.regularity, 1):
        return other
    is_only = not other.regularity and best.regularity == len(best.sample)
    return best if is_only or best.share_of_numbers > other.share_of_numbers else other


def _first_lines(data: bytes, n_lines: int, line: bytes = rb"\r\n?|\n") -> bytes:
    ends = (match.end() for match in itertools.islice(re.finditer(line, data), n_lines))
    return data[: max(ends, default=0)]


def _tabbed(data: bytes, gap: bytes | None) -> bytes:
    if gap is None:
        return data
    parts = re.split(rb'("[^"\n]*")', b"\n".join(map(bytes.strip, data.splitlines())))
    parts[::2] = [re.sub(gap, b"\t", part) for part in parts[::2]]
    return b"".join(parts)


def _with_hash_lines(data: bytes, change: Callable[[bytes], bytes], n_quotes: int = 0) -> bytes:
    """Change each line that starts with # and is not quoted, given the quotes above `data`."""
    end = 0

    def changed(match: re.Match[bytes]) -> bytes:
        nonlocal n_quotes, end
        n_quotes += data.count(b'"', end, match.start())
        line = match[0] if n_quotes % 2 else change(match[0])
        n_quotes, end = n_quotes + line.count(b'"'), match.end()
        return line

    return _HASH_LINE.sub(changed, data) if b"#" in data else data


def _comment_rule(split: _Split) -> Callable[[bytes], bytes]:
    """A line that starts with # is a comment, unless it could be a row or a header."""
    rows = Rows(split.sample)
    has_hash_rows = any(r.cells[0][:1] == "#" and rows.are_like(r.cells) for r in split.sample[1:])

    def change(line: bytes) -> bytes:
        if has_hash_rows and not _REMARK.match(line):
            return line
        cells = next(records(_tabbed(line, split.gap), split.separator, 0), Record(0, 0, [])).cells
        is_row = rows.are_like(cells) and any(cells[1:]) and (cells[0] != "#" or not split.gap)
        if is_row if _REMARK.match(line) else len(cells) == rows.width:
            return line
        # In a file of one column an empty line is a row, but a lone separator is passed over.
        return split.separator.encode() if rows.width == 1 else b""

    return change


def _remarked_header(remarks: list[Record], width: int) -> Record | None:
    """Return a header that is written as a comment, as by numpy."""
    lines = (
        r._replace(cells=r.cells[r.cells[0] == "#" and len(r.cells) > width :])
        for r in remarks[::-1]
    )
    return next((line for line in lines if len(line.cells) == width), None)


def _known_header(sample: list[Record], known: Sequence[str]) -> Record | None:
    wanted, (width, _) = set(map(name_key, known)), usual_width(sample[len(sample) // 2 :])
    wide = (own for own in sample if wanted and len(own.cells) >= max(width - 1, len(wanted)))
    named = (own for own in wide if wanted <= set(map(name_key, own.cells)))
    return next((r for r in named if len(r.cells) >= width or _has_row_numbers(r, sample)), None)


def _find_header(sample: list[Record]) -> Record:
    """Pass over titles, which fill few cells, and group names, which leave gaps."""
    width, _ = usual_width(sample[len(sample) // 2 :])
    used = {i for record in sample for i, cell in enumerate(record.cells[:width]) if cell}

    def unnamed(record: Record) -> set[int]:
        return used - {index for index, cell in enumerate(record.cells) if cell}

    def n_numbers(record: Record) -> int:
        return sum(map(numerals.is_one, record.cells))

    header = next((r for r in sample if 2 * len(unnamed(r) - {0}) < len(used)), sample[0])
    if unnamed(header) - {0}:
        words = itertools.takewhile(lambda r: not n_numbers(r), sample[sample.index(header) + 1 :])
        header = next((record for record in words if not unnamed(record)), header)
    return header


def _has_row_numbers(header: Record, sample: list[Record]) -> bool:
    """R and pandas print each row's number in a first column, which the header passes over."""
    rows = [record.cells for record in sample if record.line > header.line]
    is_wider = all(len(cells) == len(header.cells) + 1 and cells[-1] for cells in rows)
    return is_wider and len({cells[0] for cells in rows if cells[0].isdecimal()}) == len(rows) > 0


def _names(header: Record, sample: list[Record]) -> list[str]:
    rows = [record for record in sample if record.line > header.line]
    cells, (width, _) = header.cells, usual_width(rows)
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
