"""Reading a data file of any format. Its contents decide, not its name."""

import os
from collections.abc import Sequence
from dataclasses import replace

from bonsai._io import parquet, streams
from bonsai._io.conventions import Precedent, Reading
from bonsai._io.delimited import read_delimited
from bonsai._io.libsvm import Libsvm, is_libsvm, read_libsvm
from bonsai._io.records import SAMPLE_RECORDS
from bonsai._io.scratch import Scratch
from bonsai._io.sheet import Sheet
from bonsai._io.text import Text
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
    space: Scratch,
    precedent: Precedent | None = None,
    names: Sequence[str] = (),
    to_predict: bool = False,
) -> Data:
    """For a model, `names` are those of its columns. Rows `to_predict` may be empty."""
    precedent = precedent or Precedent()
    reading = replace(reading, na=(*precedent.na, *reading.na))
    if path != streams.STANDARD_STREAM and os.path.isdir(path):
        return parquet.read_folder(path, reading, precedent, space)
    contents = streams.Contents(path, space)
    start, source = contents.start(16), contents.source
    if start.startswith(b"PAR1") and not start[4:5].decode("latin-1").isprintable():
        return parquet.read_file(contents, reading, precedent)
    for magic, reason in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise ValueError(f"Cannot read {source}: {reason}.")
    text = Text(contents, reading.encoding, precedent.encoding)
    head = text.head(min(reading.skip_lines or 0, 2**62) + 2 * SAMPLE_RECORDS)
    is_expected = precedent.first_index is not None and not reading.no_header
    if not (reading.separator or precedent.no_header) and is_libsvm(head, is_expected):
        if reading.na:
            raise ValueError(
                f"--na does not apply to {source}, a libsvm file. Fit with --set missing=NUMBER."
            )
        data = b"".join(text.pieces())
        return read_libsvm(data, source, reading.first_index, precedent.first_index)
    return read_delimited(text, head, reading, precedent, names, to_predict)
