"""One column of a table, in forms that do not depend on the library that it came from."""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bonsai._core import counting
from bonsai._core.arrow import chunks_of
from bonsai._core.binning import read_columns
from bonsai._core.coding import code_bits
from bonsai._core.matrix import Table
from bonsai._data.values import TICKS, Category, Kind, UnusableError, as_category, kind_of
from bonsai._runtime.aliases import Floats, Indices

FEW_ROWS = 64  # up to here, Python's own dict codes text sooner than a library starts to


class Chunk(NamedTuple):
    """Consecutive values of a column. Missing ones are flagged in `absent`, or else in `valid`."""

    values: NDArray[Any]
    absent: NDArray[np.bool_] | None = None
    valid: NDArray[np.uint8] | None = None  # a bit a value, from `first_bit` on, as in Arrow
    first_bit: int = 0


class Column(NamedTuple):
    """Numbers for a `Table` to read where they lie.

    Attributes
    ----------
    tick : (int, int) or None
        The values are times, and one lasts this many seconds, as a fraction.
    lookup : array or None
        What each value reads as. Its last entry serves all values out of range.
    is_category : bool
        It reads as codes or other numbers of bonsai's making, which `missing` must not touch.
    kind : Kind
    """

    chunks: Sequence[Chunk]
    tick: tuple[int, int] | None = None
    lookup: Floats | None = None
    is_category: bool = False
    kind: Kind = Kind.NUMBER


class Coded(NamedTuple):
    """Indices into a list of values, which may repeat. None and -1 are missing."""

    codes: NDArray[np.integer]
    values: list[Category | None]
    is_category: bool  # by its type
    kinds: frozenset[Kind]  # of the values that are not missing
    is_declared: bool = False  # its type is one for categories, and not plain text
    order: Callable[[], list[Category | None]] | None = None  # lists them, if the type is ordered

    @classmethod
    def of(cls, codes: NDArray[np.integer], objects: Collection[Any], is_category: bool) -> Self:
        values = list(map(as_category, objects))
        types = {type(own) for own, value in zip(objects, values, strict=True) if value is not None}
        return cls(codes, values, is_category, frozenset(map(kind_of, types)))

    def declared(self, list_in_order: Callable[[], Iterable[Any]] | None) -> "Coded":
        """Return this as a column of a categorical type, which may have an order."""
        order = functools.partial(_listed, list_in_order) if list_in_order else None
        return Coded(self.codes, self.values, True, self.kinds, True, order)

    def detached(self) -> "Coded":
        """Return a copy that pickles, and that no change to the user's table can reach."""
        order = functools.partial(_listed, self.order().copy) if self.order else None
        return self._replace(codes=self.codes.copy(), order=order)

    def take(self, rows: Indices | None) -> "Coded":
        return self if rows is None else self._replace(codes=self.codes[rows])

    def totals(self, weights: Indices | None = None, n_threads: int = 1) -> Indices:
        """Return the rows that have each of `values`, or their weight."""
        return totals_by_code(self.codes, len(self.values), weights, n_threads)[1:]

    def reading_as(self, numbers: Sequence[float], is_category: bool) -> Column:
        lookup = np.array([*numbers, math.nan], np.float64)
        return Column([Chunk(self.codes)], None, lookup, is_category)


def totals_by_code(
    codes: NDArray[np.integer], n_codes: int, weights: Indices | None, n_threads: int = 1
) -> Indices:
    """Return the rows that have -1 and each code from 0 on, or their weight."""
    signed = codes if codes.dtype.kind == "i" else codes.astype(np.int64)
    return counting.sum_by_index(signed, weights, n_codes + 1, -1, n_threads)


def _listed(list_in_order: Callable[[], Iterable[Any]]) -> list[Category | None]:
    return list(map(as_category, list_in_order()))


Numbers = Column | NDArray[Any]
AnyColumn = Numbers | Coded


def is_readable(dtype: np.dtype[Any]) -> bool:
    """Return whether a `Chunk` can hold numbers of this type as they are, aligned or not."""
    return dtype.isnative and (dtype.kind in "biu" or dtype.char in "fd")


def from_numpy(values: NDArray[Any]) -> AnyColumn:
    dtype = values.dtype
    if dtype.kind in "OUT":
        return from_objects(values.tolist())
    if dtype.kind not in "biufmM":
        raise UnusableError(f"has the type {dtype}")
    if dtype.char == "g" and (is_large := np.isfinite(values) & (np.abs(values) >= 2**53)).any():
        pairs = zip(values, is_large, strict=True)  # kept exact, for the check of precision
        return from_objects([int(value) if large else float(value) for value, large in pairs])
    if dtype.char in "eg":
        return values.astype(np.float32 if dtype.char == "e" else np.float64)
    if not (dtype.isnative and values.flags.aligned):
        values = values.astype(dtype.newbyteorder("="))
    if dtype.kind in "mM":
        tick = TICKS[np.datetime_data(dtype)[0]]
        return Column([Chunk(values.view(np.int64))], tick, kind=kind_of(dtype.type))
    return values


def from_arrow_stream(
    source: Any, dtype: str, unit: str | None = None, kind: Kind = Kind.NUMBER
) -> Numbers:
    """View a fixed-width polars or pyarrow column, with its chunks and nulls as they are."""
    chunks = [
        Chunk(values if values.flags.aligned else values.copy(), None, valid, first_bit)
        for values, valid, first_bit in chunks_of(source, np.dtype(dtype))
    ]
    if unit is None and len(chunks) == 1 and chunks[0].valid is None:
        return chunks[0].values
    return Column(chunks, None if unit is None else TICKS[unit], kind=kind)


def from_objects(objects: list[Any], is_category: bool = False) -> Coded:
    """Code Python objects. They are numbers if there are some, and none of them is text."""
    try:
        distinct = dict.fromkeys(objects)
    except TypeError:
        distinct = dict.fromkeys(map(as_category, objects))  # names the value that has no hash
    code_of = dict(zip(distinct, range(len(distinct)), strict=True))
    codes = np.fromiter(map(code_of.__getitem__, objects), code_type(len(distinct)), len(objects))
    coded = Coded.of(codes, distinct, is_category)
    if is_category or (coded.kinds and coded.kinds.isdisjoint((Kind.TEXT, Kind.INTERVAL))):
        return coded
    return Coded(codes, coded.values, True, coded.kinds)


def from_dictionary(
    codes: NDArray[np.integer], size: int, take: Callable[[NDArray[np.integer]], list[Any]]
) -> Coded:
    """Wrap indices into a dictionary of `size` entries, of which `take` fetches some."""
    if len(codes) >= size:
        return Coded.of(codes, take(np.arange(size)), True)
    present = codes >= 0  # fewer rows than entries: look up the rows instead
    own_codes = np.where(present, present.cumsum() - 1, -1)
    return Coded.of(own_codes, take(codes[present]), True)


def joint_order(orders: Collection[Sequence[Any]]) -> list[Any] | None:
    """List the categories of a column's ordered parts as they first appear.

    Return None if a part orders them otherwise: the column then has no order.
    """
    joint = list(dict.fromkeys(itertools.chain(*orders)))
    place = {category: number for number, category in enumerate(joint)}
    agree = all(place[a] <= place[b] for own in orders for a, b in itertools.pairwise(own))
    return joint if agree else None


def code_type(n_values: int) -> np.dtype[Any]:
    """Return the narrowest type for -1 and the indices of so many values."""
    return np.min_scalar_type(-n_values - 1)


def kinds_of(column: AnyColumn) -> frozenset[Kind]:
    if isinstance(column, Coded):
        return column.kinds
    return frozenset([column.kind if isinstance(column, Column) else Kind.NUMBER])


def as_floats(column: AnyColumn) -> Floats:
    table = Table(None, columns={0: as_numbers(column)})
    floats = np.empty(table.shape[::-1])
    read_columns(table, 0, floats)
    return floats[0]


def as_coded(column: AnyColumn) -> Coded:
    if isinstance(column, Coded):
        return column
    absent = None
    if isinstance(column, Column):
        values = as_floats(column)
        absent = np.isnan(values)
        if column.tick is None:  # large integers stay exact
            values = np.concatenate([chunk.values for chunk in column.chunks])
    else:
        values = column
    bits = values.view(f"u{values.itemsize}")
    found, distinct = code_bits(bits if absent is None else bits[~absent])
    codes = np.full(len(values), -1, code_type(len(distinct)))
    codes[slice(None) if absent is None else ~absent] = found
    listed = list(map(as_category, distinct.astype(bits.dtype).view(values.dtype).tolist()))
    is_empty = all(value is None for value in listed)
    return Coded(codes, listed, False, frozenset() if is_empty else kinds_of(column))


def as_numbers(column: AnyColumn) -> Numbers:
    if not isinstance(column, Coded):
        return column
    numbers = []
    for value in column.values:
        if isinstance(value, str):
            raise UnusableError(
                f"holds text, such as {value!r}",
                "It is not a categorical feature: list it in categorical_features when fitting, "
                "or pass numbers.",
            )
        try:
            numbers.append(math.nan if value is None else float(value))
        except OverflowError:
            raise UnusableError("holds an integer beyond float64", "Rescale it.") from None
    return column.reading_as(numbers, is_category=False)
