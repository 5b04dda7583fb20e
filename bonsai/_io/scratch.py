"""What reading a large file needs besides memory: temporary files, and a progress bar."""

import contextlib
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import click
import pyarrow as pa

WHOLE_BYTES = 1 << 26  # a file that unpacks to no more is held in memory
BATCH_BYTES = 1 << 24


@dataclass(frozen=True)
class Scratch:
    """Without a `folder`, temporary files go to the system's."""

    folder: str | None = None
    shows_progress: bool = False

    @contextlib.contextmanager
    def bar(self, label: str | None, length: int) -> Iterator[Callable[[int], None]]:
        """Yield a function that takes how much more is done."""
        if not (self.shows_progress and label):
            yield lambda _: None
            return
        with click.progressbar(length=length, label=f"{label:<10}", file=sys.stderr) as bar:
            yield bar.update

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(
                f"Cannot write a temporary file in {self.folder or tempfile.gettempdir()}: "
                f"{error.strerror}. Make room, or name another folder with "
                f"{'--folder' if self.folder else 'the variable TMPDIR'}"
            ) from error

    def copy_of(self, blocks: Iterable[bytes], owner: object) -> IO[bytes]:
        """Return a file without a name, which lasts as long as its owner."""
        with self.writing():
            file = closed_with(owner, tempfile.TemporaryFile(dir=self.folder))  # noqa: SIM115
        for block in blocks:
            with self.writing():
                file.write(block)
                file.flush()
        return file


def closed_with(owner: object, file: IO[bytes]) -> IO[bytes]:
    def close() -> None:
        with contextlib.suppress(OSError):  # closing retries a write that has already failed
            file.close()

    weakref.finalize(owner, close)
    return file


class Spill:
    """Arrow tables in a temporary file. It is not mapped, as that would count as memory."""

    def __init__(self, scratch: Scratch) -> None:
        file = tempfile.SpooledTemporaryFile(BATCH_BYTES, dir=scratch.folder)  # noqa: SIM115
        self._file, self._scratch, self._lock = closed_with(self, file), scratch, threading.Lock()

    def put(self, table: Any) -> Callable[[], Any]:
        """Return a function that reads the table back."""
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
            writer.write_table(table)
        with self._lock, self._scratch.writing():
            start, size = self._file.seek(0, 2), self._file.write(sink.getvalue())
            self._file.flush()

        def get() -> Any:
            data = pa.allocate_buffer(size)
            with self._lock:
                self._file.seek(start)
                self._file.readinto(data)  # type: ignore[attr-defined]
            return pa.ipc.open_stream(data).read_all()

        return get

    def put_column(self, column: Any) -> Callable[[], Any]:
        get = self.put(pa.table([column], [""]))
        return lambda: get().column(0)
