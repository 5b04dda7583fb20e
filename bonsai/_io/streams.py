"""From a path to plain bytes, unpacked if need be."""

import bz2
import contextlib
import functools
import gzip
import io
import itertools
import lzma
import os
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

import pyarrow as pa

from bonsai._io import scratch
from bonsai._io.scratch import Scratch, closed_with

STANDARD_STREAM = "-"
WORKBOOK = "it is a spreadsheet's own file. Save it as CSV"


class _Cursor(io.RawIOBase):
    """Reads an open file from a position of its own, so that each thread can have one."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = os.preadv(self._file.fileno(), [buffer], self._position)
        self._position += size
        return size

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            offset += os.lseek(self._file.fileno(), 0, io.SEEK_END)
        self._position = offset + (self._position if whence == io.SEEK_CUR else 0)
        return self._position


class Contents:
    """A file's bytes, unpacked if they start like a compressed file, to be read many times.

    A pipe can be read only once, so a long one is copied. `whole` is None for a large file.
    """

    def __init__(self, path: str, space: Scratch) -> None:
        is_named = path != STANDARD_STREAM
        self.source, self.space = path if is_named else "standard input", space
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
        return io.BufferedReader(_Cursor(self._raw))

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
        """With a label, the pass has a progress bar."""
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

    def opener(self) -> Callable[[], Any]:
        """Return a function that opens the unpacked bytes anew, for as long as this object lasts.

        Threads cannot share one file: pyarrow seeks outside its lock to find the size.
        """
        if self.whole is not None:
            return functools.partial(pa.BufferReader, self.whole)
        if self._unpack is None:
            return self._open
        file = self.space.copy_of(self.blocks("Unpacking"), self)
        return lambda: io.BufferedReader(_Cursor(file))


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
