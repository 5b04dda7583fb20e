"""A few rows of a frame or an array, as a list of Python values for each row.

For one row, the libraries' public ways cost many times the prediction, so this reads their private
attributes. Whatever is unusual, or laid out otherwise in another release, gives None, and the
caller takes the usual way.
"""

cimport cython
from libc.stdint cimport INT64_MIN, int64_t

import sys

from numpy import ndarray

from bonsai._core.row_predict import MOST_ROWS

cdef Py_ssize_t FEW = MOST_ROWS
cdef object ARRAY = ndarray
cdef dict MODULES = sys.modules
cdef str PLAIN_KINDS = "biufO"
cdef frozenset POLARS_PLAIN = frozenset(
    [f"{kind}{bits}" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64)]
    + ["Float32", "Float64", "Boolean", "String", "Categorical", "Enum", "Null"]
)


@cython.final
cdef class Instant:
    """A date, in ticks of a unit such as "ns" since 1970."""

    cdef readonly int64_t ticks
    cdef readonly object unit


cdef object as_instant(ticks, unit):
    if ticks is None or <int64_t>ticks == INT64_MIN:
        return None
    cdef Instant instant = Instant.__new__(Instant)
    instant.ticks, instant.unit = ticks, unit
    return instant


@cython.boundscheck(True)
cdef int put_column(list rows, Py_ssize_t column, list values) except -1:
    cdef Py_ssize_t i
    for i in range(len(rows)):
        (<list>rows[i])[column] = values[i]
    return 0


@cython.final
cdef class Decoder:
    """The entries of an Arrow dictionary that have been asked for. Frames often share theirs."""

    cdef object dictionary
    cdef dict entries

    def __init__(self, dictionary):
        self.dictionary, self.entries = dictionary, {-1: None}

    cdef object decode(self, code):
        if code not in self.entries:
            self.entries[code] = self.dictionary[code].as_py()
        return self.entries[code]


@cython.final
cdef class FewRows:
    """Lists the rows of tables that have these names, or that are arrays if there are none.

    Threads can share it. Without the GIL, one could free an attribute's value while another reads
    it, so those that change are touched only in a critical section.
    """

    cdef list names
    cdef Py_ssize_t n_columns
    cdef object arrow_names  # the same, which compare sooner than they are listed
    cdef dict decoders  # of each column's latest Arrow dictionary
    cdef tuple latest_types  # of a polars frame: their names, and `polars_units`

    def __init__(self, names, Py_ssize_t n_columns):
        self.names, self.n_columns, self.decoders = list(names or ()), n_columns, {}

    def rows(self, X):
        if not self.names:
            return self.of_array(X) if type(X) is ARRAY else None
        try:
            if (pandas := MODULES.get("pandas")) is not None and type(X) is pandas.DataFrame:
                return self.of_pandas(X, pandas)
            if (polars := MODULES.get("polars")) is not None and type(X) is polars.DataFrame:
                return self.of_polars(X, polars)
        except AttributeError:
            pass
        return None

    cdef list of_array(self, X):
        if X.ndim == 2 and X.shape[1] == self.n_columns and 0 < len(X) <= FEW:
            return X.tolist() if X.dtype.kind in PLAIN_KINDS else None
        return None

    cdef list empty_rows(self, Py_ssize_t n_rows):
        return [[None] * self.n_columns for _ in range(n_rows)]

    @cython.boundscheck(True)
    cdef list of_pandas(self, X, pandas):
        cdef Py_ssize_t i, n_rows
        cdef list rows, columns, places
        manager = X._mgr
        labels, index = manager.axes
        n_rows = len(index)
        if not (0 < n_rows <= FEW and self.are_names(labels._data)):
            return None
        rows, categorical = self.empty_rows(n_rows), pandas.Categorical
        for block in manager.blocks:
            values, places = block.values, block.mgr_locs.as_array.tolist()
            if type(values) is ARRAY:
                columns = values.tolist() if values.dtype.kind in PLAIN_KINDS else None
            elif type(values) is categorical:
                columns = self.categories(values, places[0])
            else:
                columns = extension_columns(values, pandas.arrays)
            if columns is None:
                return None
            for i in range(len(places)):
                put_column(rows, places[i], columns[i])
        return rows

    cdef bint are_names(self, labels) except -1:
        if type(labels) is ARRAY or (in_arrow := getattr(labels, "_pa_array", None)) is None:
            listed = (labels if type(labels) is ARRAY else labels._ndarray).tolist()
            return all([type(label) is str for label in listed]) and listed == self.names
        with cython.critical_section(self):
            own = self.arrow_names
        if own is None:
            own = MODULES["pyarrow"].chunked_array([self.names], "large_string")
            with cython.critical_section(self):
                self.arrow_names = own
        return in_arrow.equals(own)

    cdef list categories(self, values, column):
        cdef list codes = values._ndarray.tolist()
        cdef Decoder decoder
        dictionary = values._dtype._categories._data
        if type(dictionary) is not ARRAY:
            in_arrow, decoder = getattr(dictionary, "_pa_array", None), self.decoders.get(column)
            if decoder is None or decoder.dictionary is not in_arrow:
                if dictionary.dtype.type is not str:
                    return None
                if in_arrow is not None:
                    decoder = self.decoders[column] = Decoder(in_arrow)
            if in_arrow is not None:
                return [[decoder.decode(code) for code in codes]]
            dictionary = dictionary._ndarray
        if dictionary.dtype.kind not in PLAIN_KINDS:
            return None
        return [[None if code < 0 else dictionary.item(code) for code in codes]]

    @cython.boundscheck(True)
    cdef list of_polars(self, X, polars):
        cdef Py_ssize_t column, n_rows = X.height
        if not 0 < n_rows <= FEW or X.columns != self.names:
            return None
        frame = X._df
        cdef list units = self.polars_units(X, frame), values
        if units is None:
            return None
        if not any(units):
            return [list(row) for row in X.rows()]
        cdef list rows = self.empty_rows(n_rows)
        for column, series in enumerate(frame.get_columns()):
            if units[column] is None:
                values = series.to_list()
            else:  # a datetime object would lose nanoseconds
                ticks = X.to_series(column).cast(polars.Int64).to_list()
                values = [as_instant(own, units[column]) for own in ticks]
            put_column(rows, column, values)
        return rows

    cdef list polars_units(self, X, frame):
        """Return each date's unit and None for a plain column, or None if one is neither."""
        describe = getattr(frame, "dtype_strings", None)  # several times as quick as `dtypes`
        words = None if describe is None else describe()
        cdef tuple latest
        with cython.critical_section(self):
            latest = self.latest_types
        if words is not None and latest is not None and latest[0] == words:
            return latest[1]
        cdef list units = []
        for dtype in X.dtypes:
            if (kind := type(dtype).__name__) in POLARS_PLAIN:
                units.append(None)
            elif kind in ("Date", "Datetime"):
                units.append("D" if kind == "Date" else dtype.time_unit)
            else:
                return None
        with cython.critical_section(self):
            self.latest_types = words, units
        return units


cdef list extension_columns(values, arrays):
    """Return the columns of a block of pandas that is neither plain nor categorical."""
    kind = type(values)
    if kind is arrays.ArrowStringArray or (
        kind is arrays.ArrowExtensionArray and values.dtype.kind in "biuU"
    ):
        return [values._pa_array.to_pylist()]
    if kind is arrays.DatetimeArray and values.ndim == 2:
        unit, ticks = values.unit, values._ndarray.view("i8").tolist()
        return [[as_instant(own, unit) for own in column] for column in ticks]
    if kind is arrays.StringArray:
        return [[own if isinstance(own, str) else None for own in values._ndarray.tolist()]]
    if kind in (arrays.IntegerArray, arrays.FloatingArray, arrays.BooleanArray):
        pairs = zip(values._data.tolist(), values._mask.tolist())
        return [[None if is_absent else own for own, is_absent in pairs]]
    return None
