"""From a sheet's columns to a table, or to batches if the file is large."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from bonsai._io.lazy import LazyColumns
from bonsai._io.scratch import Spill
from bonsai._io.sheet import Column, Sheet
from bonsai._io.spans import Read, store_column
from bonsai._runtime.threads import TINY_WORK, resolve_threads

_MOST_THREADS = 4  # each holds a span of text, and copies of it


def read_table(
    sheet: Sheet,
    indices: Sequence[int],
    names: Sequence[str],
    read: Read,
    is_by_cell: Callable[[int], bool] = lambda _: True,
) -> Any:
    """Return the X that `read` makes of some columns.

    A Parquet column `is_by_cell` if a cell's reading depends on no other. It can then be read
    straight from the file in each pass, with no temporary copy.
    """
    if isinstance(sheet.columns, LazyColumns):
        return Batches(sheet, indices, names, read, is_by_cell)
    with ThreadPoolExecutor(resolve_threads(None, min(sheet.n_rows, TINY_WORK))) as pool:
        return _as_table(list(pool.map(lambda index: read(sheet, index), indices)), names)


def _as_table(columns: list[Column], names: Sequence[str]) -> Any:
    if any(isinstance(column, np.ndarray) for column in columns):
        lists = [c if isinstance(c, np.ndarray) else c.to_pylist() for c in columns]
        return np.column_stack([np.array(values, object) for values in lists])
    return pa.table(columns, list(names))


class Batches:
    """A table that is not in memory. All those of one sheet are cut at the same rows."""

    def __init__(
        self,
        sheet: Sheet,
        indices: Sequence[int],
        names: Sequence[str],
        read: Read,
        is_by_cell: Callable[[int], bool],
    ) -> None:
        lazy = sheet.columns
        assert isinstance(lazy, LazyColumns)
        self.column_names, self.shape = list(names), (lazy.n_rows, len(indices))
        self.space, self._indices = lazy.space, indices
        self._step = lazy.batch_rows
        self._direct = [index for index in indices if sheet.is_typed and is_by_cell(index)]
        self._origin = (sheet, lazy, read) if self._direct else None  # or the text can be freed
        others, spill = [index for index in indices if index not in self._direct], Spill(lazy.space)

        def store(index: int) -> list[Callable[[], Column]]:
            return store_column(sheet, index, read, spill)

        self._stored = {}
        with (
            lazy.space.bar("Converting" if others else None, len(others)) as advance,
            ThreadPoolExecutor(min(resolve_threads(None, TINY_WORK), _MOST_THREADS)) as pool,
        ):
            for index, parts in zip(others, pool.map(store, others), strict=True):
                self._stored[index] = parts
                advance(1)

    def tables(self, label: str | None = None) -> Iterator[Any]:
        """Yield each batch as the X of an estimator. With a label, there is a progress bar."""
        starts = range(0, self.shape[0], self._step)
        direct = self._read_directly(self._direct) if self._direct else ({} for _ in starts)
        with self.space.bar(label, len(starts)) as advance:
            for batch, read in zip(range(len(starts)), direct, strict=True):
                columns = [
                    read[i] if i in read else self._stored[i][batch]() for i in self._indices
                ]
                yield _as_table(columns, self.column_names)
                advance(1)

    def column(self, position: int) -> Column:
        if (index := self._indices[position]) in self._stored:
            return pa.chunked_array([c for get in self._stored[index] for c in get().chunks])
        assert self._origin is not None
        sheet, _, read = self._origin
        return read(sheet, index)

    def _read_directly(self, indices: Sequence[int]) -> Iterator[dict[int, Column]]:
        assert self._origin is not None
        sheet, lazy, read = self._origin
        for table in lazy.batches(indices, self._step):
            own = dict(zip(indices, table.columns, strict=True))
            part = replace(sheet, columns=[own.get(index) for index in range(len(lazy))])
            yield {index: read(part, index) for index in indices}


def tables_of(X: Any, label: str | None = None) -> Iterator[Any]:
    return X.tables(label) if isinstance(X, Batches) else iter([X])


def by_batch(predict: Callable[[Any], Any], X: Any) -> Any:
    """Return what a method of an estimator gives for all rows."""
    parts = [predict(table) for table in tables_of(X, "Predicting")]
    return np.concatenate(parts) if len(parts) > 1 else parts[0]
