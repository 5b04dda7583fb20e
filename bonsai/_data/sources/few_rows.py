"""A few rows of a frame or an array, as a list of Python values for each row.

For one row, the libraries' public ways cost many times the prediction, so this reads their private
attributes. Whatever is unusual, or laid out otherwise in another release, gives None, and the
caller takes the usual way.
"""

import sys
from typing import Any, NamedTuple

import numpy as np

from bonsai._core.row_predict import MOST_ROWS

Lists = list[list[Any]]

_NOT_A_TIME = int(np.iinfo(np.int64).min)
_POLARS_PLAIN = {f"{kind}{bits}" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64)}
_POLARS_PLAIN |= {"Float32", "Float64", "Boolean", "String", "Categorical", "Enum", "Null"}


class Instant(NamedTuple):
    """A date, in ticks of one of `TICKS` since 1970."""

    ticks: int
    unit: str


class _Decoder(dict[int, Any]):
    """The entries of an Arrow dictionary that have been asked for. Frames often share theirs."""

    def __init__(self, dictionary: Any) -> None:
        self.dictionary = dictionary

    def __missing__(self, code: int) -> Any:
        value = self[code] = None if code < 0 else self.dictionary[code].as_py()
        return value


class FewRows:
    """Lists the rows of tables that have these names, or that are arrays if there are none."""

    def __init__(self, names: tuple[str, ...] | None, n_columns: int) -> None:
        self._names, self._n_columns = list(names or ()), n_columns
        self._arrow_names: Any = None  # the same, which compare sooner than they are listed
        self._decoders: dict[int, _Decoder] = {}  # of each column's latest Arrow dictionary

    def rows(self, X: Any) -> Lists | None:
        if not self._names:
            return self._of_array(X) if type(X) is np.ndarray else None
        try:
            if (pandas := sys.modules.get("pandas")) and type(X) is pandas.DataFrame:
                return self._of_pandas(X, pandas)
            if (polars := sys.modules.get("polars")) and type(X) is polars.DataFrame:
                return self._of_polars(X, polars)
        except AttributeError:
            pass
        return None

    def _of_array(self, X: Any) -> Lists | None:
        is_few = X.ndim == 2 and X.shape[1] == self._n_columns and 0 < len(X) <= MOST_ROWS
        return X.tolist() if is_few and X.dtype.kind in "biufO" else None

    def _of_pandas(self, X: Any, pandas: Any) -> Lists | None:
        labels, index = X._mgr.axes
        if not (0 < len(index) <= MOST_ROWS and self._are_names(labels._data)):
            return None
        columns: list[Any] = [None] * self._n_columns
        for block in X._mgr.blocks:
            values, places = block.values, block.mgr_locs.as_array.tolist()
            if type(values) is np.ndarray:
                lists = values.tolist() if values.dtype.kind in "biufO" else None
            elif type(values) is pandas.Categorical:
                lists = self._categories(values, places[0])
            else:
                lists = _pandas_columns(values, pandas)
            if lists is None:
                return None
            for column, own in zip(places, lists):  # noqa: B905
                columns[column] = own
        return list(map(list, zip(*columns)))  # noqa: B905

    def _categories(self, values: Any, column: int) -> Lists | None:
        codes, dictionary = values._ndarray.tolist(), values._dtype._categories._data
        if type(dictionary) is not np.ndarray:
            if (in_arrow := getattr(dictionary, "_pa_array", None)) is not None:
                decoder = self._decoders.get(column)
                if decoder is None or decoder.dictionary is not in_arrow:
                    if dictionary.dtype.type not in (str, int):
                        return None
                    decoder = self._decoders[column] = _Decoder(in_arrow)
                return [list(map(decoder.__getitem__, codes))]
            if dictionary.dtype.type is not str:
                return None
            dictionary = dictionary._ndarray
        if dictionary.dtype.kind not in "biufO":
            return None
        return [[None if code < 0 else dictionary.item(code) for code in codes]]

    def _are_names(self, labels: Any) -> bool:
        if (in_arrow := getattr(labels, "_pa_array", None)) is None:
            listed = getattr(labels, "_ndarray", labels).tolist()
            return {*map(type, listed)} == {str} and listed == self._names
        if self._arrow_names is None:
            self._arrow_names = sys.modules["pyarrow"].chunked_array([self._names], "large_string")
        return bool(in_arrow.equals(self._arrow_names))

    def _of_polars(self, X: Any, polars: Any) -> Lists | None:
        if not 0 < X.height <= MOST_ROWS or X.columns != self._names:
            return None
        dtypes = X.dtypes
        if _POLARS_PLAIN.issuperset([type(dtype).__name__ for dtype in dtypes]):
            return list(map(list, X.rows()))
        columns = []
        for column, series in enumerate(X._df.get_columns()):
            kind = type(dtypes[column]).__name__
            if kind in _POLARS_PLAIN:
                columns.append(series.to_list())
            elif kind in ("Date", "Datetime"):  # a datetime object would lose nanoseconds
                ticks = X.to_series(column).cast(polars.Int64).to_list()
                columns.append(_instants(ticks, getattr(dtypes[column], "time_unit", "D")))
            else:
                return None
        return list(map(list, zip(*columns, strict=True)))


def _instants(ticks: list[int | None], unit: str) -> list[Instant | None]:
    return [None if own is None or own == _NOT_A_TIME else Instant(own, unit) for own in ticks]


def _pandas_columns(values: Any, pandas: Any) -> Lists | None:
    """Return the columns of a block that is an extension array."""
    kind, arrays = type(values), pandas.arrays
    if kind is arrays.ArrowStringArray or (
        kind is arrays.ArrowExtensionArray and values.dtype.kind in "biuU"
    ):
        return [values._pa_array.to_pylist()]
    if kind is arrays.DatetimeArray and values.ndim == 2:
        return [_instants(own, values.unit) for own in values._ndarray.view(np.int64).tolist()]
    if kind is arrays.StringArray:
        return [[own if isinstance(own, str) else None for own in values._ndarray.tolist()]]
    if kind in (arrays.IntegerArray, arrays.FloatingArray, arrays.BooleanArray):
        pairs = zip(values._data.tolist(), values._mask.tolist(), strict=True)
        return [[None if is_absent else own for own, is_absent in pairs]]
    return None
