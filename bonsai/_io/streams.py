"""From a path to plain bytes, and from any encoding to UTF-8."""

import bz2
import codecs
import gzip
import io
import lzma
import math
import sys
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import charset_normalizer
import pyarrow as pa

from bonsai._data.checks import warn

STANDARD_STREAM = "-"
WORKBOOK = "it is a spreadsheet's own file. Save it as CSV"
_UNICODE = ["utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be"]


def name_of(path: str) -> str:
    return "standard input" if path == STANDARD_STREAM else path


def read_bytes(path: str) -> bytes:
    """Return a file's contents, decompressed if they start like a compressed file."""
    data = sys.stdin.buffer.read() if path == STANDARD_STREAM else Path(path).read_bytes()
    for magic, decompress in _DECOMPRESSORS.items():
        if data.startswith(magic):
            try:
                return decompress(data)
            except _DAMAGED as error:
                raise ValueError(f"Cannot unpack {name_of(path)}: {error}.") from error
    return data


def _unzip(data: bytes) -> bytes:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        names = [n for n in archive.namelist() if not (n.endswith("/") or n.startswith("__MACOSX"))]
        if "[Content_Types].xml" in names or "content.xml" in names:
            raise ValueError(WORKBOOK)
        if len(names) != 1:
            raise ValueError(f"it holds {len(names)} files, not one")
        return archive.read(names[0])


_DAMAGED = (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_DECOMPRESSORS: dict[bytes, Callable[[bytes], bytes]] = {
    b"\x1f\x8b": gzip.decompress,
    b"\xfd7zXZ\0": lzma.decompress,
    b"\x28\xb5\x2f\xfd": lambda data: pa.input_stream(pa.py_buffer(data), "zstd").read(),
    b"PK\x03\x04": _unzip,
    **{b"BZh%d1AY" % level: bz2.decompress for level in range(1, 10)},
}


def as_utf8(data: bytes, source: str, stated: str | None = None, usual: str | None = None) -> bytes:
    """Return text as UTF-8 without a byte-order mark.

    A few names cannot tell code pages apart, so the `usual` one alone competes with Unicode.
    """
    page = usual if usual and not usual.lower().startswith("utf") else "cp1252"
    try:
        if stated:
            return data.decode(stated).encode().removeprefix(codecs.BOM_UTF8)
        matches = charset_normalizer.from_bytes(
            data, cp_isolation=[*_UNICODE, page], threshold=math.inf, preemptive_behaviour=False
        )
        ranked = sorted(matches, key=lambda m: (m.encoding != "utf_8", m.encoding in _UNICODE))
        texts = ((m.encoding, data if m.encoding == "utf_8" else str(m).encode()) for m in ranked)
        encoding, text = next(own for own in texts if own[1].count(0, 0, 100) < 3)
    except (LookupError, UnicodeError, StopIteration) as error:
        raise ValueError(
            f"{source} is not text in {stated or f'UTF-8, UTF-16 or {page}'}. If it is text, name "
            "its encoding with --encoding."
        ) from error
    if encoding not in _UNICODE and page != usual:
        warn(f"{source} is not UTF-8, so it is read as Windows-1252; --encoding overrides it.")
    return text.removeprefix(codecs.BOM_UTF8)
