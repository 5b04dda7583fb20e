"""Each query's rows as one list, in one process."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bonsai._data.queries import Queries
from bonsai._runtime.aliases import Floats, Indices
from bonsai._runtime.vector_code import best_build


class Lists(NamedTuple):
    """See ranking.h."""

    starts: Indices
    rows: NDArray[np.int32]
    gains: Floats
    shares: Floats | None
    discounts: Floats


class Listing:
    """The queries that this member works on: those of which no earlier member holds a row.

    If a query `is_split` among members, the values of its rows travel there in `collect`, and
    back in `spread`. The features stay where they are.

    Attributes
    ----------
    numbers : array
        Those of the queries listed here.
    starts, rows : arrays
        As in `Lists`. The rows index what `collect` returns.
    """

    def __init__(self, queries: Queries) -> None:
        self._communicator = communicator = queries.communicator
        numbers, self.is_split = queries.numbers, False
        self.numbers = np.arange(queries.count)
        if communicator.is_shared:
            owners = np.full(queries.count, communicator.size)
            owners[numbers] = communicator.rank
            communicator.reduce(owners, np.minimum)
            self.numbers = np.flatnonzero(owners == communicator.rank)
            self._route(owners[numbers])
            numbers = np.searchsorted(self.numbers, self.collect(numbers)).astype(np.int32)
        self.starts, self.rows = best_build("ranking").list_rows(numbers, self.numbers)

    def _route(self, owners: Indices) -> None:
        communicator = self._communicator
        self.is_split = communicator.any((owners != communicator.rank).any())
        if self.is_split:
            self._sent = [np.flatnonzero(owners == rank) for rank in range(communicator.size)]
            positions = communicator.positions(len(owners))
            received = communicator.deal([positions[rows] for rows in self._sent])
            self._ends = np.cumsum([len(own) for own in received])[:-1]
            self._order = np.argsort(np.concatenate(received))

    def collect(self, values: NDArray[Any]) -> NDArray[Any]:
        """From a value for each of this member's rows to those of the listed rows, in order."""
        if not self.is_split:
            return values
        received = self._communicator.deal([values[rows] for rows in self._sent])
        return np.concatenate(received)[self._order]

    def spread(self, values: Floats) -> Floats:
        """Undo `collect`, along the last axis, where queries are split."""
        unsorted = np.empty_like(values)
        unsorted[..., self._order] = values
        received = self._communicator.deal(np.split(unsorted, self._ends, axis=-1))
        own = np.empty((*values.shape[:-1], sum(map(len, self._sent))))
        own[..., np.concatenate(self._sent)] = np.concatenate(received, axis=-1)
        return own

    def by_place(self, values: Floats) -> Floats:
        """Return a value of each of this member's rows in the order of the lists."""
        return self.collect(values)[self.rows]

    def largest(self, by_place: Floats) -> Floats:
        return np.maximum.reduceat(by_place, self.starts[:-1])

    def repeat(self, by_query: NDArray[Any]) -> NDArray[Any]:
        return np.repeat(by_query, np.diff(self.starts))
