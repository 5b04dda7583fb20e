"""Reading a data file of any format. Its contents decide, not its name."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from bonsai._io import streams
from bonsai._io.conventions import Precedent, Reading
from bonsai._io.delimited import read_delimited
from bonsai._io.libsvm import Libsvm, is_libsvm, read_libsvm
from bonsai._io.sheet import Sheet
from bonsai._model.container import MAGIC

Data = Sheet | Libsvm

_OTHER_FORMATS = {
    MAGIC: "it is a model, not data",
    b"\xd0\xcf\x11\xe0": streams.WORKBOOK,
    b"ARROW1": "it is an Arrow file. Save it as Parquet",
    b"\x93NUMPY": "it is a numpy file. Save it as CSV or Parquet",
    b'[{"': "it is JSON. Save it as CSV or Parquet",
    b'{"': "it is JSON. Save it as CSV or Parquet",
}


def read_data(
    path: str,
    reading: Reading,
    precedent: Precedent | None = None,
    names: Sequence[str] = (),
    to_predict: bool = False,
) -> Data:
    """For a model, `names` are those of its columns. Rows `to_predict` may be empty."""
    precedent = precedent or Precedent()
    reading = replace(reading, na=(*precedent.na, *reading.na))
    data, source = streams.read_bytes(path), streams.name_of(path)
    if data.startswith(b"PAR1") and not data[4:5].decode("latin-1").isprintable():
        return _read_parquet(data, source, reading, precedent)
    for magic, reason in _OTHER_FORMATS.items():
        if data.startswith(magic):
            raise ValueError(f"Cannot read {source}: {reason}.")
    data = streams.as_utf8(data, source, reading.encoding, precedent.encoding)
    is_expected = precedent.first_index is not None and not reading.no_header
    if not (reading.separator or precedent.no_header) and is_libsvm(data, is_expected):
        if reading.na:
            raise ValueError(
                f"--na does not apply to {source}, a libsvm file. Fit with --set missing=NUMBER."
            )
        return read_libsvm(data, source, reading.first_index, precedent.first_index)
    return read_delimited(data, source, reading, precedent, names, to_predict)


def _read_parquet(data: bytes, source: str, reading: Reading, precedent: Precedent) -> Sheet:
    from pyarrow.parquet import ParquetFile

    try:
        table = ParquetFile(pa.BufferReader(data)).read()
    except (OSError, pa.ArrowInvalid) as error:
        raise ValueError(f"Cannot read {source} as Parquet: {error}") from error
    if not len(table):
        raise ValueError(f"{source} has no rows.")
    # pandas stores a frame's row labels under these names.
    table = table.drop_columns([n for n in table.column_names if n.startswith("__index_level_")])
    return Sheet(source, table.column_names, table.columns, reading, precedent)
