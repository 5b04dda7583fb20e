"""From a path to plain bytes, and from any encoding to UTF-8."""

import bz2
import codecs
import contextlib
import functools
import gzip
import io
import itertools
import lzma
import math
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import charset_normalizer
import pyarrow as pa

from bonsai._data.checks import warn
from bonsai._io import scratch
from bonsai._io.scratch import Scratch, closed_with

STANDARD_STREAM = "-"
WORKBOOK = "it is a spreadsheet's own file. Save it as CSV"
BLANK_END = b"\r\n\x1a"  # DOS ends in Ctrl-Z
_HEAD_BYTES = 12 << 20
_UNICODE = ["utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be"]
_FILLED_LINE = re.compile(rb"(?<![^\r\n])(?!#)[^\r\n\w]*\w")


def name_of(path: str) -> str:
    return "standard input" if path == STANDARD_STREAM else path


def read_bytes(path: str) -> bytes:
    return b"".join(Contents(path, Scratch()).blocks())


class Contents:
    """A file's bytes, unpacked if they start like a compressed file, to be read many times.

    A pipe can be read only once, so a long one is copied. `whole` is None for a large file.
    """

    def __init__(self, path: str, space: Scratch) -> None:
        self.source, self.space = name_of(path), space
        is_named = path != STANDARD_STREAM
        file = closed_with(self, open(path, "rb")) if is_named else sys.stdin.buffer  # noqa: SIM115
        first = file.read(scratch.WHOLE_BYTES + 1)
        self._raw: bytes | IO[bytes] = file
        if len(first) <= scratch.WHOLE_BYTES:
            self._raw = first
        elif not (is_named and file.seekable()):
            self._raw = space.copy_of(itertools.chain([first], _blocks(file)), self)
        del first
        with self._open() as raw:
            magic = raw.read(8)
        self._unpack = next((own for m, own in _UNPACKERS.items() if magic.startswith(m)), None)
        self.whole: bytes | None = None
        if self._unpack is None:
            self.whole = self._raw if isinstance(self._raw, bytes) else None
        elif len(start := self.start(scratch.WHOLE_BYTES + 1)) <= scratch.WHOLE_BYTES:
            self.whole = start

    def _open(self) -> IO[bytes]:
        if isinstance(self._raw, bytes):
            return io.BytesIO(self._raw)
        file = open(self._raw.fileno(), "rb", closefd=False)  # noqa: SIM115
        file.seek(0)
        return file

    @contextlib.contextmanager
    def _unpacked(self, raw: IO[bytes]) -> Iterator[IO[bytes]]:
        if self._unpack is None:
            yield raw
            return
        try:
            with self._unpack(raw) as stream:
                yield stream
        except _DAMAGED as error:
            raise ValueError(f"Cannot unpack {self.source}: {error}.") from error

    def start(self, size: int) -> bytes:
        if self.whole is not None:
            return self.whole[:size]
        with self._open() as raw, self._unpacked(raw) as stream:
            return stream.read(size)

    def blocks(self, label: str | None = None) -> Iterator[bytes]:
        """Only one pass may be under way. With a label, it has a progress bar."""
        if self.whole is not None:
            yield self.whole
            return
        with self._open() as raw:
            size, done = raw.seek(0, io.SEEK_END), raw.seek(0)
            with self.space.bar(label, size) as advance, self._unpacked(raw) as stream:
                for block in _blocks(stream):
                    before, done = done, raw.tell()
                    yield block
                    advance(done - before)
                advance(size - done)

    def seekable(self) -> Any:
        """Return the unpacked bytes as a file, which lasts as long as this object."""
        if self.whole is not None:
            return pa.BufferReader(self.whole)
        if self._unpack is None:
            file = closed_with(self, self._open())
        else:
            file = self.space.copy_of(self.blocks("Unpacking"), self)
        return pa.PythonFile(file, "r")  # whose lock lets threads share it


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(functools.partial(file.read, scratch.BATCH_BYTES), b"")


@contextlib.contextmanager
def _unzip(file: IO[bytes]) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(file) as archive:
        names = [n for n in archive.namelist() if not (n.endswith("/") or n.startswith("__MACOSX"))]
        if "[Content_Types].xml" in names or "content.xml" in names:
            raise ValueError(WORKBOOK)
        if len(names) != 1:
            raise ValueError(f"it holds {len(names)} files, not one")
        with archive.open(names[0]) as member:
            yield member


_DAMAGED = (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\0": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda file: pa.CompressedInputStream(file, "zstd"),
    b"PK\x03\x04": _unzip,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
}


class Text:
    """A file as UTF-8 without a byte-order mark: in one piece, or if it is large in several."""

    def __init__(self, contents: Contents, stated: str | None, usual: str | None) -> None:
        self.source, self.space, self._contents = contents.source, contents.space, contents
        self.is_whole = contents.whole is not None
        if contents.whole is not None:
            self._whole = as_utf8(contents.whole, self.source, stated, usual)
            return
        page = _code_page(usual)
        with _naming_encodings(self.source, stated, page):
            self._encoding = stated or _detected(_whole_letters(contents.start(1 << 20)), page)[0]
            b" ".decode(self._encoding, "ignore")  # which refuses a codec that is not for text
            try:
                self._check()
            except UnicodeError:
                if stated or self._encoding != "utf_8":
                    raise
                self._encoding = page
                self._check()
        if not stated:
            _warn_of_guess(self.source, self._encoding, usual)

    def _check(self) -> None:
        for _ in codecs.iterdecode(self._contents.blocks("Checking"), self._encoding):
            pass

    def pieces(self, label: str | None = None) -> Iterator[bytes]:
        """Yield whole lines. The last piece holds the last line that is not empty."""
        if self.is_whole:
            yield self._whole
            return
        blocks: Iterable[bytes] = self._contents.blocks(label)
        if self._encoding != "utf_8":
            blocks = map(str.encode, codecs.iterdecode(blocks, self._encoding))
        rest, mark = b"", codecs.BOM_UTF8
        for block in blocks:
            rest += block
            end = len(rest.rstrip(BLANK_END))
            if cut := 1 + max(rest.rfind(b"\n", 0, end), rest.rfind(b"\r", 0, end)):
                piece, rest, mark = rest[:cut].removeprefix(mark), rest[cut:], b""
                yield piece
        yield rest.removeprefix(mark)

    def head(self, n_lines: int) -> bytes:
        """Return some megabytes, with at least so many lines that are neither blank nor remarks."""
        taken, size = [], 0
        for piece in self.pieces():
            taken.append(piece)
            size += len(piece)
            n_lines -= sum(1 for _ in itertools.islice(_FILLED_LINE.finditer(piece), n_lines))
            if size >= _HEAD_BYTES and not n_lines:
                break
        return b"".join(taken)


def _whole_letters(start: bytes) -> bytes:
    """Cut the start of a file after a line, or in UTF-16 and UTF-32 between two characters."""
    if b"\0" not in start[:100]:
        return start[: 1 + max(start.rfind(b"\n"), start.rfind(b"\r"))] or start
    return start[: start.rfind(b"\0") // 2 * 2] if b"\0\0\0" not in start[:100] else start


def as_utf8(data: bytes, source: str, stated: str | None = None, usual: str | None = None) -> bytes:
    """Return text as UTF-8 without a byte-order mark."""
    page = _code_page(usual)
    with _naming_encodings(source, stated, page):
        if stated:
            return data.decode(stated).encode().removeprefix(codecs.BOM_UTF8)
        encoding, text = _detected(data, page)
    _warn_of_guess(source, encoding, usual)
    return text.removeprefix(codecs.BOM_UTF8)


def _code_page(usual: str | None) -> str:
    """A few names cannot tell code pages apart, so the `usual` one alone competes with Unicode."""
    return usual if usual and not usual.lower().startswith("utf") else "cp1252"


def _detected(data: bytes, page: str) -> tuple[str, bytes]:
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=[*_UNICODE, page], threshold=math.inf, preemptive_behaviour=False
    )
    for match in sorted(matches, key=lambda m: (m.encoding != "utf_8", m.encoding in _UNICODE)):
        text = data if match.encoding == "utf_8" else str(match).encode()
        is_wide = match.encoding.startswith("utf_16")  # in which each separator has a zero byte
        if text.count(0, 0, 100) < 3 and not (is_wide and 0 not in data):
            return match.encoding, text
    raise UnicodeError


@contextlib.contextmanager
def _naming_encodings(source: str, stated: str | None, page: str) -> Iterator[None]:
    try:
        yield
    except (LookupError, UnicodeError) as error:
        raise ValueError(
            f"{source} is not text in {stated or f'UTF-8, UTF-16 or {page}'}. If it is text, name "
            "its encoding with --encoding."
        ) from error


def _warn_of_guess(source: str, encoding: str, usual: str | None) -> None:
    if encoding not in _UNICODE and _code_page(usual) != usual:
        warn(f"{source} is not UTF-8, so it is read as Windows-1252; --encoding overrides it.")
