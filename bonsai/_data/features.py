"""Reading new rows, raw or in a Dataset, as the features of a fitted model."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from bonsai._data.binned import widened
from bonsai._data.binning import Binning
from bonsai._data.dataset import Dataset, check_columns, contents_of
from bonsai._data.schema import Schema
from bonsai._data.sources import Source
from bonsai._data.sources.columns import Coded
from bonsai._data.sources.raw import RawTable
from bonsai._runtime.aliases import Floats


class Features(NamedTuple):
    """Rows as a model reads them. `offsets` are those of its offset column, if it has one.

    `coded` has each row's category in the columns that are encoded.
    """

    source: Source
    offsets: Floats | None
    coded: Mapping[int, Coded]

    def encoded(self, schema: Schema, name: str = "X") -> "Features":
        """Return these rows, which were read without encodings, with those of a schema."""
        return self._replace(source=widened(self.source, schema.encoded_features(self.coded, name)))


def open_table(X: Any, schema: Schema, owner: str, name: str = "X") -> RawTable:
    table = RawTable(X, name, not schema.is_plain)
    check_columns(table.labels, table.shape[1], schema, owner, name)
    return table


def read_features(X: Any, binning: Binning, owner: str, name: str = "X") -> Features:
    """Check raw or binned rows against a model's columns and bins, and return a view of them."""
    schema = binning.schema
    if not isinstance(X, Dataset):
        table = open_table(X, schema, owner, name)
        return Features(table.source(schema), table.offsets(schema), table.coded(schema))
    own, matrix, offsets, coded, *_ = contents_of(X)
    check_columns(own.labels, own.n_columns, schema, owner, name)
    if not (matrix.mapper.same_as(binning.without_encodings().mapper) and schema.covers(own)):
        raise ValueError(
            f"{name} is a Dataset with other cuts than those of {owner}. Build it with "
            "reference= the fitted estimator or its training Dataset, or pass the raw rows."
        )
    if not len(X):
        raise ValueError(f"{name} is a Dataset with 0 rows, while at least 1 is required.")
    return Features(matrix, offsets, coded).encoded(schema, name)
