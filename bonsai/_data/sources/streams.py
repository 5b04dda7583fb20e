"""Tables that are read a batch at a time, as often as needed."""

import os
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from operator import methodcaller
from typing import Any

from bonsai._data.sources.frames import is_stream
from bonsai._data.sources.raw import RawTable

Batches = Callable[[], Iterable[Any]]

ROW_LABELS = "__index_level_"  # pandas stores a frame's row labels under these names
_SAME_ROWS = (
    "The batches are read several times, and must give the same rows in the same order each time. "
)
_END = object()


def as_batches(source: Any) -> Batches:
    """Take a function that returns batches or a stream, or a stream that can be read again."""
    if callable(source):
        return lambda: _opened(source())
    if isinstance(source, Iterator) or not (is_stream(source) or isinstance(source, list | tuple)):
        raise TypeError(
            "batches must be a function that returns a fresh iterator of batches, or a source that "
            "can be read more than once, such as a pyarrow Dataset, a polars LazyFrame or a DuckDB "
            f"relation; got a {type(source).__name__}."
        )
    return lambda: _opened(source)


def _opened(source: Any) -> Iterable[Any]:
    """Leave out the row labels that pandas writes to a file, which may follow the target."""
    if hasattr(type(source), "iloc"):
        return [source]
    if hasattr(type(source), "collect_batches"):  # a LazyFrame, which has no Arrow stream itself
        return source.select(_features(source.collect_schema())).collect_batches(lazy=True)
    if (datasets := sys.modules.get("pyarrow.dataset")) and isinstance(source, datasets.Dataset):
        source = source.scanner(batch_readahead=1, fragment_readahead=1)
    if datasets and isinstance(source, datasets.Scanner):
        source = source.to_reader()
    if hasattr(source, "__arrow_c_stream__"):
        import pyarrow

        reader = pyarrow.RecordBatchReader.from_stream(source)
        return map(methodcaller("select", _features(reader.schema.names)), reader)
    if not isinstance(source, Iterable) or hasattr(source, "shape"):
        raise TypeError(
            f"batches() must return an iterator of batches, not a {type(source).__name__}."
        )
    return source


def _features(names: Iterable[str]) -> list[str]:
    return [name for name in names if not name.startswith(ROW_LABELS)]


def _check_is_table(batch: Any, number: int) -> None:
    if isinstance(batch, str | os.PathLike):
        raise TypeError(f"Batch {number} is a path. Pass pyarrow.dataset.dataset(paths).")
    is_lazy = hasattr(type(batch), "__dask_graph__") or hasattr(type(batch), "collect_batches")
    if is_lazy or (is_stream(batch) and not hasattr(type(batch), "__array__")):
        raise TypeError(
            f"Batch {number} is a lazy {type(batch).__name__}, but a batch holds its rows. "
            "Collect or compute each one as it is yielded."
        )
    if batch is None:
        raise TypeError(f"Batch {number} is None. To skip a batch, yield nothing.")
    if isinstance(batch, tuple | list) and batch and len(getattr(batch[0], "shape", ())) == 2:
        raise TypeError(
            f"Batch {number} is a {type(batch).__name__} of tables, but a batch holds features "
            "alone. Give the targets of all rows to fit."
        )


class Passes:
    """Reads the batches again and again, and checks that they are alike and stay the same.

    Attributes
    ----------
    n_rows : int
        Known after the first pass.
    """

    def __init__(self, batches: Batches, by_column: bool) -> None:
        self._batches, self._by_column = batches, by_column
        self._form: tuple[Any, ...] | None = None
        self._checksum: int | None = None
        self.n_rows = 0

    def read(self, take: Callable[[RawTable, slice], None]) -> None:
        """Call `take` with each batch and its place. Each is let go before the next is read."""
        batches, number, end, checksum = iter(self._batches()), 0, 0, 0
        while (batch := next(batches, _END)) is not _END:
            number += 1
            _check_is_table(batch, number)
            if not _is_empty(batch):
                table = RawTable(batch, f"batch {number}", self._by_column)
                self._check_form(table, number)
                end += table.shape[0]
                if self._checksum is not None and end > self.n_rows:
                    raise ValueError(
                        f"{_SAME_ROWS}They had {self.n_rows:,} rows, and now have more."
                    )
                checksum = zlib.crc32(table.row_hashes().data, checksum)
                take(table, slice(end - table.shape[0], end))
                del table
            del batch
        self._check_pass(end, checksum)

    def _check_form(self, table: RawTable, number: int) -> None:
        form = table.shape[1], table.labels.texts, table.is_sparse
        n_columns, labels, is_sparse = self._form = self._form or form
        if is_sparse != table.is_sparse:
            raise ValueError(f"Of batch {number} and the first, only one is sparse.")
        if form == self._form:
            return
        found = f"{table.shape[1]:,} columns, where the first has {n_columns:,}"
        if labels and table.labels.texts:
            lacked = [label for label in labels if label not in table.labels.texts]
            added = [label for label in table.labels.texts if label not in labels]
            found = "the first one's columns in another order"
            if lacked or added:
                found = f"other columns than the first: it lacks {lacked[:5]} and adds {added[:5]}"
        elif n_columns == table.shape[1]:
            found = "no column names, or the first has none"
        raise ValueError(f"Batch {number} has {found}.")

    def _check_pass(self, n_rows: int, checksum: int) -> None:
        if self._checksum is None:
            if not n_rows:
                raise ValueError("The batches have 0 rows, while at least 1 is required.")
            self.n_rows, self._checksum = n_rows, checksum
        elif n_rows != self.n_rows:
            remedy = "" if n_rows else " Pass a function that opens the source anew."
            raise ValueError(
                f"{_SAME_ROWS}They had {self.n_rows:,} rows, and now have {n_rows:,}.{remedy}"
            )
        elif checksum != self._checksum:
            raise ValueError(
                f"{_SAME_ROWS}Their values or their order changed. Do not shuffle or sample them "
                "afresh, and give a query an ORDER BY."
            )


def _is_empty(batch: Any) -> bool:
    shape = getattr(batch, "shape", None)
    return (
        len(shape) == 2 and not shape[0]
        if shape is not None
        else isinstance(batch, list) and not batch
    )
