"""From a path to plain bytes, and from any encoding to UTF-8."""

import bz2
import codecs
import gzip
import io
import lzma
import sys
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import pyarrow as pa

from bonsai._data.checks import warn

STANDARD_STREAM = "-"
WORKBOOK = "it is a spreadsheet's own file. Save it as CSV"
# Single-byte code pages cannot be told apart by a few names, so only the commonest is guessed.
_NARROW = ["cp1252"]
# Any even number of bytes may pass for UTF-16, but a table's separators and line ends hold NULs.
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]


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


def as_utf8(data: bytes, source: str, encoding: str | None = None) -> bytes:
    """Return text as UTF-8 without a byte-order mark."""
    if encoding is not None:
        try:
            data = data.decode(encoding).encode()
        except (LookupError, UnicodeError) as error:
            raise ValueError(f"Cannot read {source} as {encoding}: {error}.") from error
    elif not _is_utf8(data):
        encodings = _WIDE + _NARROW if b"\0" in data else _NARROW
        guess = charset_normalizer.from_bytes(data, cp_isolation=encodings, threshold=1).best()
        if guess is None or "\0" in str(guess)[:100]:
            raise ValueError(
                f"{source} is not text in UTF-8, UTF-16 or Windows-1252. If it is text, name its "
                "encoding with --encoding."
            )
        if guess.encoding in _NARROW:
            warn(f"{source} is not UTF-8, so it is read as Windows-1252; --encoding overrides it.")
        data = str(guess).encode()
    return data.removeprefix(codecs.BOM_UTF8)


def _is_utf8(data: bytes) -> bool:
    """UTF-16 can pass for UTF-8, but for the NUL in its first letter."""
    try:
        as_one_value(data, pa.large_string()).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return b"\0" not in data[:4]


def as_one_value(data: Any, kind: Any) -> Any:
    """View bytes as an Arrow array of a large type, whose kernels then scan them without a copy."""
    ends = pa.py_buffer(np.array([0, len(data)], np.int64))
    return pa.Array.from_buffers(kind, 1, [None, ends, pa.py_buffer(data)])
