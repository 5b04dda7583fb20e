"""Writing results, and keeping them off the inputs."""

import contextlib
import csv
import gzip
import io
import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bonsai._io.scratch import Scratch, Spill
from bonsai._io.sheet import Column, any_true, is_text
from bonsai._io.streams import STANDARD_STREAM
from bonsai._model.container import MAGIC
from bonsai._runtime.files import replacing

_FORMULA = r"^(\s*[-+=@]|[\t\r])"
_SIGNS_OR_NUMBER = r"^\s*([-+]+|[-+][\d.,]*\d([eE][-+]?\d+)?)\s*$"
_OTHER_FORMATS = (
    *(".bz2", ".xz", ".zst", ".zip", ".xls", ".xlsx", ".ods", ".json", ".jsonl", ".ndjson"),
    *(".arrow", ".feather", ".pq", ".orc", ".npy", ".npz", ".pkl", ".h5"),
)
_DESCRIPTOR = re.compile(r"/dev/(stdout|stderr)|(?:/dev|/proc/self)/fd/(\d+)")


def check_destination(path: str, inputs: Iterable[str | None], is_model: bool) -> None:
    """Refuse, before any work is done, a path that is unwritable or looks like a slip."""
    if not is_model and (path == STANDARD_STREAM or _descriptor(path) is not None):
        return
    if not is_model and path.lower().removesuffix(".gz").endswith(_OTHER_FORMATS):
        raise ValueError(
            f"Cannot write {path} in the format of its name. End it in .csv, .tsv or .parquet, "
            "and add .gz to compress it."
        )
    if path in ("", STANDARD_STREAM) or path.endswith(os.sep) or os.path.isdir(path):
        raise ValueError(f"Cannot write to {path!r}: give the name of a file.")
    if os.path.exists(path) and not os.path.isfile(path):
        return  # a pipe or a device
    folder = Path(os.path.realpath(path)).parent
    if not folder.is_dir():
        raise ValueError(f"Cannot write {path}: its folder does not exist.")
    if not os.access(folder, os.W_OK):
        raise ValueError(f"Cannot write {path}: its folder is not writable.")
    if not os.path.exists(path):
        return
    if any(_is_read(path, source) for source in inputs if source is not None):
        raise ValueError(f"Will not overwrite {path}, which is an input of this command.")
    if not os.access(path, os.W_OK):  # replacing it would succeed
        raise ValueError(f"Will not overwrite {path}, which is read-only.")
    with open(path, "rb") as file:
        start = file.read(len(MAGIC))
    if start and (start == MAGIC) != is_model:
        raise ValueError(
            f"Will not overwrite {path}, which is {'not ' * is_model}a model. Choose another name, "
            "or delete it first."
        )


def _descriptor(path: str) -> int | None:
    """Return the open stream that a path names. A file behind it is the shell's to keep."""
    if match := _DESCRIPTOR.fullmatch(path):
        return int(match[2]) if match[2] else {"stdout": 1, "stderr": 2}[match[1]]
    return None


def _is_read(path: str, source: str) -> bool:
    if source != STANDARD_STREAM and os.path.isdir(source):
        return Path(path).resolve().is_relative_to(Path(source).resolve())
    try:
        status = os.stat(sys.stdin.fileno() if source == STANDARD_STREAM else source)
    except OSError:
        return False
    return stat.S_ISREG(status.st_mode) and os.path.samestat(status, os.stat(path))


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
    if (descriptor := _descriptor(path)) is not None:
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
