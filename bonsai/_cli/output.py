"""Writing results."""

import contextlib
import csv
import gzip
import io
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bonsai._cli.destination import descriptor_of
from bonsai._io.scratch import Scratch, Spill
from bonsai._io.sheet import Column, any_true, is_text
from bonsai._io.streams import STANDARD_STREAM
from bonsai._runtime.files import replacing

_FORMULA = r"^(\s*[-+=@]|[\t\r])"
_SIGNS_OR_NUMBER = r"^\s*([-+]+|[-+][\d.,]*\d([eE][-+]?\d+)?)\s*$"


def write_text(text: str) -> None:
    _write_standard_output(text.encode())


def write_table(table: Any) -> None:
    write_tables([table], STANDARD_STREAM)


def write_tables(tables: Iterable[Any], path: str) -> None:
    """Write CSV, or TSV or Parquet if the name ends so, with gzip if it ends in .gz."""
    if path == STANDARD_STREAM:
        for data in _as_delimited(tables, ","):
            _write_standard_output(data)
        return
    if (descriptor := descriptor_of(path)) is not None:
        with open(descriptor, "wb", closefd=False) as stream:
            stream.writelines(_as_delimited(tables, ","))
        return
    name = path.lower().removesuffix(".gz")
    with contextlib.ExitStack() as stack:
        file: Any = stack.enter_context(replacing(path))
        if name != path.lower():
            file = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
        if not name.endswith(".parquet"):
            file.writelines(_as_delimited(tables, "\t" if name.endswith(".tsv") else ","))
            return
        from pyarrow.parquet import ParquetWriter

        writer = None
        for table in tables:
            writer = writer or stack.enter_context(ParquetWriter(file, table.schema))
            writer.write_table(table)


def _write_standard_output(data: bytes) -> None:
    sys.stdout.flush()
    rest = memoryview(data)
    while rest:  # an unbuffered stream may take only a part
        rest = rest[sys.stdout.buffer.write(rest) :]
    sys.stdout.buffer.flush()


def _as_delimited(tables: Iterable[Any], separator: str) -> Iterator[bytes]:
    """Yield nothing until all rows are at hand: any of them may fail, or call for quotes."""
    spill, parts, style = Spill(Scratch()), [], "none"
    for table in tables:
        for field in table.schema:
            if pa.types.is_nested(field.type):
                raise ValueError(
                    f"Column {field.name!r} has the type {field.type}, which CSV cannot hold. Give "
                    "--out a name that ends in .parquet."
                )
        cells = list(map(_as_written, table.columns))
        style = "needed" if any(map(_needs_quotes, filter(is_text, cells))) else style
        parts.append(spill.put(pa.table(cells, table.column_names)))
    names, header = _defused(pa.array(table.column_names)), io.StringIO()
    quoting: Any = csv.QUOTE_ALL if _needs_quotes(names) else csv.QUOTE_MINIMAL
    csv.writer(header, delimiter=separator, lineterminator="\n", quoting=quoting).writerow(
        names.to_pylist()
    )
    above = header.getvalue().encode()
    options = pyarrow.csv.WriteOptions(
        include_header=False, delimiter=separator, quoting_style=style
    )
    for get in parts:
        pyarrow.csv.write_csv(get(), sink := io.BytesIO(), options)
        yield above + sink.getvalue()
        above = b""


def _as_written(column: Column) -> Column:
    if pa.types.is_boolean(column.type):
        return pc.if_else(column, "True", "False")  # as in the name probability_True
    return _defused(column.cast(pa.string())) if is_text(column) else column


def _needs_quotes(text: Column) -> bool:
    """A spreadsheet may split at any of these separators, whichever the file has."""
    return any_true(pc.match_substring_regex(text, '[",;\t\r\n]'))


def _defused(text: Column) -> Column:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    is_formula = pc.match_substring_regex(text, _FORMULA)
    if not any_true(is_formula):
        return text
    is_formula = pc.and_not(is_formula, pc.match_substring_regex(text, _SIGNS_OR_NUMBER))
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
