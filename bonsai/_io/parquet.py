"""A Parquet file, or a folder of them, as one table."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from bonsai._data.sources.streams import ROW_LABELS
from bonsai._io import scratch
from bonsai._io.conventions import Precedent, Reading
from bonsai._io.lazy import LazyColumns
from bonsai._io.scratch import Scratch
from bonsai._io.sheet import Column, Sheet, listed
from bonsai._io.streams import Contents


class _Part(NamedTuple):
    source: str
    file: str | Callable[[], Any]  # a path, or what opens the file
    keys: dict[str, Any]  # the columns that its folders name, as in year=2024

    @contextlib.contextmanager
    def open(self) -> Iterator[Any]:
        from pyarrow.parquet import ParquetFile

        where = self.file if isinstance(self.file, str) else self.file()
        with (
            _reading(self.source),
            ParquetFile(where, buffer_size=1 << 16, pre_buffer=False) as file,
        ):
            yield file

    def conformed(self, rows: Any, fields: Sequence[Any]) -> Any:
        """Return some rows that were read from this part, as these fields of the whole table."""
        columns = []
        for field in fields:
            if found := [rows.column(i) for i in rows.schema.get_all_field_indices(field.name)]:
                alike = (own for own in found if own.type == field.type)  # names may repeat
                columns.append(next(alike, found[0]).cast(field.type))
            else:
                columns.append(
                    pa.repeat(pa.scalar(self.keys.get(field.name), field.type), len(rows))
                )
        return pa.table(columns, [field.name for field in fields])


@contextlib.contextmanager
def _reading(source: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise ValueError(f"Cannot read {source} as Parquet: {error}") from error


def read_file(contents: Contents, reading: Reading, precedent: Precedent) -> Sheet:
    part = _Part(contents.source, contents.opener(), {})
    columns = _Table(contents.source, [part], pa.schema([]), contents)
    return columns.as_sheet(contents.space, reading, precedent)


def read_folder(path: str, reading: Reading, precedent: Precedent, space: Scratch) -> Sheet:
    """Files follow each other in the order of their paths."""
    from pyarrow import dataset

    with _reading(f"the folder {path}"):
        found = dataset.dataset(path, format="parquet", partitioning="hive")
        parts = [
            _Part(own.path, own.path, dataset.get_partition_keys(own.partition_expression))
            for own in sorted(found.get_fragments(), key=lambda own: own.path)
        ]
    if not parts:
        raise ValueError(f"The folder {path} holds no Parquet files.")
    keys = pa.schema([f for f in found.schema if any(f.name in part.keys for part in parts)])
    return _Table(path, parts, keys).as_sheet(space, reading, precedent)


class _Table:
    def __init__(self, source: str, parts: list[_Part], keys: Any, owner: object = None) -> None:
        self._source, self._parts = source, []
        self._owner = owner  # the file closes when its owner goes
        self._n_rows = n_bytes = 0
        schemas = []
        for part in parts:
            with part.open() as file:
                about = file.metadata
                if about.num_rows:
                    self._parts.append(part)
                    schemas.append(_without_row_labels(file.schema_arrow))
            self._n_rows += about.num_rows
            n_bytes += sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        if not self._n_rows:
            raise ValueError(f"{source} has no rows.")
        schema = self._common(schemas)
        self._fields = [*schema, *(key for key in keys if key.name not in schema.names)]
        self._n_bytes = max(n_bytes, 8 * self._n_rows * len(self._fields))

    def _common(self, schemas: list[Any]) -> Any:
        for part, own in zip(self._parts, schemas, strict=True):
            if odd := sorted(set(own.names) ^ set(schemas[0].names)):
                raise ValueError(
                    f"The files in {self._source} must have the same columns, but only one of "
                    f"{self._parts[0].source} and {part.source} has {listed(odd)}."
                )
        if all(own == schemas[0] for own in schemas):
            return schemas[0]
        with _reading(f"the folder {self._source}"):
            return pa.unify_schemas(schemas, promote_options="permissive")

    def as_sheet(self, space: Scratch, reading: Reading, precedent: Precedent) -> Sheet:
        names, types = [f.name for f in self._fields], [f.type for f in self._fields]
        columns: Sequence[Column] = LazyColumns(self._n_rows, types, self._pieces, space)
        if self._n_bytes <= scratch.WHOLE_BYTES:
            columns = pa.concat_tables(self._pieces(range(len(names)))).columns
        return Sheet(self._source, names, columns, reading, precedent)

    def _pieces(self, indices: Sequence[int]) -> Iterator[Any]:
        fields = [self._fields[index] for index in indices]
        n_rows = max(scratch.BATCH_BYTES // (8 * max(len(fields), 4)), 1)
        for part in self._parts:
            with part.open() as file:
                for batch in file.iter_batches(n_rows, columns=[field.name for field in fields]):
                    yield part.conformed(batch, fields)


def _without_row_labels(schema: Any) -> Any:
    return pa.schema([field for field in schema if not field.name.startswith(ROW_LABELS)])
