"""The columns of pandas, polars and Arrow tables. A library is touched only if X is its own."""

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from bonsai._data.sources import columns
from bonsai._data.sources.columns import FEW_ROWS, AnyColumn, Chunk, Coded, Column
from bonsai._data.values import Kind, UnusableError


class Frame(NamedTuple):
    labels: list[Any]
    n_rows: int
    sources: Iterable[Any]  # the library's own columns
    read: Callable[[Any], AnyColumn]

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_rows, len(self.labels)


def as_frame(X: Any, name: str) -> Frame | None:
    if isinstance(X, Frame):
        return X
    if (pandas := sys.modules.get("pandas")) and isinstance(X, pandas.DataFrame):
        return Frame(X.columns.tolist(), len(X), _pandas_arrays(X), _read_pandas)
    if polars := sys.modules.get("polars"):
        if isinstance(X, polars.DataFrame):
            return Frame(X.columns, X.height, X.get_columns(), _read_polars)
        if isinstance(X, polars.LazyFrame):
            raise TypeError(
                f"{name} is a LazyFrame: pass {name}.collect(), or Dataset.from_batches({name})."
            )
    if (arrow := sys.modules.get("pyarrow")) and isinstance(X, arrow.Table | arrow.RecordBatch):
        return Frame(X.schema.names, X.num_rows, X.columns, _read_arrow)
    if is_stream(X) and not hasattr(type(X), "__array__"):
        raise TypeError(
            f"{name} is a {type(X).__name__}, which is read in batches: pass "
            f"Dataset.from_batches({name}), with reference= the model if it is to predict."
        )
    return None


def of_pandas_parts(parts: Sequence[Any], join: Callable[[list[Any]], Any]) -> Frame:
    """Return pandas frames that have the same labels, laid end to end.

    A column of numbers or times that has one type in all parts is read where it lies. For any
    other, `join` makes one Series of the parts' own.
    """

    def read(column: int) -> AnyColumn:
        series = [part.iloc[:, column] for part in parts]
        dtype = series[0].dtype
        if dtype.kind in "biufmM" and all(own.dtype == dtype for own in series):
            if isinstance(dtype, np.dtype) and columns.is_readable(dtype):
                return Column([Chunk(own.to_numpy()) for own in series])
            views = [_read_pandas(own.array) for own in series]
            if all(isinstance(view, Column) for view in views):
                chunks = [chunk for view in views for chunk in cast(Column, view).chunks]
                return cast(Column, views[0])._replace(chunks=chunks)
        (array,) = _pandas_arrays(join(series).to_frame())
        return _read_pandas(array)

    labels = parts[0].columns.tolist()
    return Frame(labels, sum(map(len, parts)), range(len(labels)), read)


def is_stream(source: Any) -> bool:
    names = "__arrow_c_stream__", "collect_batches", "to_batches"
    return any(hasattr(type(source), name) for name in names)


def _pandas_arrays(frame: Any) -> Iterable[Any]:
    # The public way builds a Series for each column, which is most of a one-row prediction.
    if hasattr(frame, "_iter_column_arrays"):
        return iter(frame._iter_column_arrays())
    return (series.array for _, series in frame.items())


def _read_pandas(array: Any) -> AnyColumn:
    if type(array) is np.ndarray:
        return columns.from_numpy(array)
    pandas, dtype = sys.modules["pandas"], array.dtype
    if isinstance(dtype, pandas.CategoricalDtype):
        coded = _read_pandas_codes(array.codes, dtype.categories)
        return coded.declared(dtype.categories.tolist if dtype.ordered else None)
    if isinstance(array, pandas.arrays.ArrowExtensionArray):
        return _read_arrow(array.__arrow_array__())
    if isinstance(dtype, pandas.StringDtype):
        return columns.from_objects(np.asarray(array).tolist(), is_category=True)
    if isinstance(dtype, pandas.IntervalDtype):
        codes, dictionary = array.factorize()
        return _read_pandas_codes(codes.astype(columns.code_type(len(dictionary))), dictionary)
    if isinstance(dtype, pandas.SparseDtype):  # mostly one value, so its codes are small
        return columns.as_coded(columns.from_numpy(np.asarray(array)))
    if isinstance(dtype, pandas.PeriodDtype):
        array = array.to_timestamp()
    elif isinstance(dtype, pandas.DatetimeTZDtype):
        array = array.tz_convert(None)
    elif dtype.kind in "biuf" and dtype.na_value is pandas.NA:
        return _read_nullable(array)
    return columns.from_numpy(np.asarray(array))


def _read_pandas_codes(codes: Any, dictionary: Any) -> Coded:
    def take(chosen: Any) -> list[Any]:
        if len(chosen) >= len(dictionary):
            return list(map(dictionary.tolist().__getitem__, chosen.tolist()))
        if len(chosen) <= 16:  # indexing by an array has the overhead of as many single lookups
            return [dictionary[code] for code in chosen.tolist()]
        return dictionary[chosen].tolist()

    return columns.from_dictionary(codes, len(dictionary), take)


def _read_nullable(array: Any) -> Column:
    values = getattr(array, "_data", None)  # the public way copies
    if not isinstance(values, np.ndarray):
        values = array.to_numpy(array.dtype.type, na_value=0)
    return Column([Chunk(np.require(values, requirements="A"), np.asarray(array.isna()))])


_POLARS_NUMBERS = {
    f"{name}{8 * size}": f"{name[0].lower()}{size}"
    for name, sizes in [("Int", (1, 2, 4, 8)), ("UInt", (1, 2, 4, 8)), ("Float", (4, 8))]
    for size in sizes
}


def _read_polars(series: Any) -> AnyColumn:
    polars, dtype = sys.modules["polars"], series.dtype
    kind = dtype.base_type().__name__
    if kind in _POLARS_NUMBERS:
        return columns.from_arrow_stream(series, _POLARS_NUMBERS[kind])
    if kind == "Boolean":
        return _read_polars(series.cast(polars.UInt8))
    if kind == "Float16":
        return _read_polars(series.cast(polars.Float32))
    if kind == "Date":  # polars 1.3 streams dates and times only as their integers
        return columns.from_arrow_stream(series.to_physical(), "i4", "D", Kind.DATETIME)
    if kind in ("Datetime", "Duration", "Time"):
        unit = "ns" if kind == "Time" else dtype.time_unit
        own = Kind.DATETIME if kind == "Datetime" else Kind.DURATION
        return columns.from_arrow_stream(series.to_physical(), "i8", unit, own)
    if kind in ("Decimal", "Int128", "UInt128", "Object", "Null"):
        return columns.from_objects(series.to_list())
    if kind not in ("String", "Categorical", "Enum"):
        raise UnusableError(f"has the type {dtype}")
    coded = _read_polars_text(series)
    if kind == "String":
        return coded
    return coded.declared((lambda: dtype.categories.to_list()) if kind == "Enum" else None)


def _read_polars_text(series: Any) -> Coded:
    polars = sys.modules["polars"]
    if len(series) <= FEW_ROWS:
        return columns.from_objects(series.to_list(), is_category=True)
    if series.dtype.base_type().__name__ != "Enum":
        series = series.cast(polars.String)
        series = series.cast(polars.Enum(series.unique().drop_nulls()))
    dictionary = series.dtype.categories
    codes = series.to_physical().cast(polars.Int32).fill_null(-1).to_numpy()
    return columns.from_dictionary(
        codes.astype(columns.code_type(len(dictionary))),
        len(dictionary),
        lambda codes: dictionary.gather(codes).to_list(),
    )


def _read_arrow(array: Any) -> AnyColumn:
    arrow = sys.modules["pyarrow"]
    types, dtype = arrow.types, array.type
    if not isinstance(array, arrow.ChunkedArray):
        array = arrow.chunked_array([array])
    if types.is_float16(dtype) or types.is_boolean(dtype):
        return _read_arrow(array.cast("uint8" if types.is_boolean(dtype) else "float32"))
    if types.is_integer(dtype) or types.is_floating(dtype):
        kind = "f" if types.is_floating(dtype) else "i" if types.is_signed_integer(dtype) else "u"
        return columns.from_arrow_stream(array, f"{kind}{dtype.bit_width // 8}")
    if types.is_temporal(dtype) and not types.is_interval(dtype):
        unit = "D" if types.is_date32(dtype) else "ms" if types.is_date64(dtype) else dtype.unit
        own = Kind.DATETIME if types.is_date(dtype) or types.is_timestamp(dtype) else Kind.DURATION
        return columns.from_arrow_stream(array, f"i{dtype.bit_width // 8}", unit, own)
    if types.is_decimal(dtype) or types.is_null(dtype):
        return columns.from_objects(array.to_pylist())
    if types.is_dictionary(dtype):
        if len(array) <= FEW_ROWS:
            coded = columns.from_objects(array.to_pylist(), is_category=True)
        else:
            coded = _read_dictionaries(array)
        return coded.declared(_arrow_order(array) if dtype.ordered else None)
    if getattr(dtype, "extension_name", None) in ("pandas.interval", "pandas.period"):
        return _read_pandas(dtype.to_pandas_dtype().__from_arrow__(array))
    if not (types.is_string(dtype) or types.is_large_string(dtype) or types.is_string_view(dtype)):
        raise UnusableError(f"has the type {dtype}")
    if len(array) <= FEW_ROWS:
        return columns.from_objects(array.to_pylist(), is_category=True)
    if types.is_string_view(dtype):
        array = array.cast("large_string")
    return _read_dictionaries(array.dictionary_encode())


def _arrow_order(array: Any) -> Callable[[], list[Any]] | None:
    """Return what lists an ordered column's categories, unless its chunks disagree on the order."""
    first, *others = [chunk.dictionary for chunk in filter(len, array.chunks)]
    if not (others := [own for own in others if not own.equals(first)]):
        return cast(Callable[[], list[Any]], first.to_pylist)
    joint = columns.joint_order([own.to_pylist() for own in (first, *others)])
    return None if joint is None else joint.copy


def _read_dictionaries(array: Any) -> Coded:
    """Each chunk may have a dictionary of its own, so they are laid end to end."""
    dictionaries: list[Any] = []
    chunks, first, size = [], 0, 0
    for chunk in filter(len, array.chunks):
        if not (dictionaries and chunk.dictionary.equals(dictionaries[-1])):
            dictionaries.append(chunk.dictionary)
            first, size = size, size + len(chunk.dictionary)
        chunks.append((chunk.indices, first))
    codes, start = np.full(len(array), -1, columns.code_type(size)), 0
    for indices, first in chunks:
        own = columns.as_floats(_read_arrow(indices))
        np.add(own, first, out=codes[start : start + len(own)], where=own == own, casting="unsafe")
        start += len(own)

    def take(codes: Any) -> list[Any]:
        dictionary = sys.modules["pyarrow"].concat_arrays(dictionaries)
        if len(codes) <= FEW_ROWS:
            return [dictionary[code].as_py() for code in codes.tolist()]
        listed = dictionary.to_pylist()
        return [listed[code] for code in codes.tolist()]

    return columns.from_dictionary(codes, size, take)
