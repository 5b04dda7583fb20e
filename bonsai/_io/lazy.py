"""The columns of a file that is too large to hold."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from bonsai._io import scratch
from bonsai._io.scratch import Scratch

Column = Any  # a pyarrow Array or ChunkedArray


@dataclass(eq=False)
class LazyColumns(Sequence[Column]):
    """The columns of a large file, each loaded when it is asked for. A thread keeps its last.

    `pieces` yields tables of some columns, of any lengths.
    """

    n_rows: int
    types: list[Any]
    pieces: Callable[[Sequence[int]], Iterable[Any]]
    space: Scratch
    _last: threading.local = field(default_factory=threading.local)

    def __len__(self) -> int:
        return len(self.types)

    def __getitem__(self, index: Any) -> Column:
        index, last = range(len(self))[index], vars(self._last)
        if index not in last:
            self.release()
            last[index] = pa.concat_tables(self.pieces([index])).column(0)
        return last[index]

    def release(self) -> None:
        vars(self._last).clear()

    @property
    def batch_rows(self) -> int:
        return max(scratch.BATCH_BYTES // (8 * len(self)), 1)

    @property
    def span_rows(self) -> int:
        """The rows of one column that are read at a time: a whole number of batches."""
        return self.batch_rows * max(len(self) // 4, 1)

    def batches(self, indices: Sequence[int], n_rows: int) -> Iterator[Any]:
        """Yield tables of some columns and `n_rows` rows, wherever the pieces end."""
        held, n_held = [], 0
        for piece in self.pieces(indices):
            held.append(piece)
            n_held += len(piece)
            while n_held >= n_rows:
                table, n_held = pa.concat_tables(held), n_held - n_rows
                held = [table[n_rows:]] if n_held else []
                yield table[:n_rows]
        if n_held:
            yield pa.concat_tables(held)
