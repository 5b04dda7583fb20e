"""Which query each row belongs to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bonsai._core import draws
from bonsai._data.checks import check_length, check_unmasked
from bonsai._runtime.aliases import Floats, Indices, Mask
from bonsai._runtime.communicator import ALONE, Communicator
from bonsai._runtime.devices import on_host


@dataclass(frozen=True, eq=False)
class Queries:
    """The queries of some rows, numbered from 0 in the order in which they first appear.

    So a model depends on which rows share an id, and not on the ids themselves. On a cluster the
    numbers are those of all members' rows, and several members may hold rows of one query.

    Attributes
    ----------
    numbers : array of shape (n_rows,)
    memo : dict
        What has been worked out from these rows' queries, targets and weights.
    """

    numbers: NDArray[np.int32]
    count: int
    communicator: Communicator = ALONE
    memo: dict[Any, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, groups: Any, n_rows: int, name: str, communicator: Communicator = ALONE) -> Self:
        """Check an id for each row. Ids may be of any type that can be compared and hashed."""
        ids = _as_ids(groups, n_rows, name)
        codes, firsts = _factorize(ids, name)
        if not communicator.is_shared:
            return cls(codes, len(firsts))
        own, positions = ids[firsts].tolist(), communicator.positions(n_rows)[firsts].tolist()
        earliest: dict[Any, int] = {}
        for listed, places in communicator.gather((own, positions)):
            for key, place in zip(listed, places, strict=True):
                earliest[key] = min(place, earliest.get(key, place))
        numbers = np.searchsorted(sorted(earliest.values()), [earliest[key] for key in own])
        return cls(numbers.astype(np.int32)[codes], len(earliest), communicator)

    def take(self, rows: Indices, communicator: Communicator) -> Self:
        numbers = self.numbers[rows]
        is_kept = communicator.reduce(np.bincount(numbers, minlength=self.count)) > 0
        renumbered = np.cumsum(is_kept, dtype=np.int32) - np.int32(1)
        return type(self)(renumbered[numbers], int(np.count_nonzero(is_kept)), communicator)

    def draws(self, key: int) -> Floats:
        """Return each row's query's draw."""
        return draws.uniform(key, self.count)[self.numbers]

    def largest(self, values: Floats) -> Floats:
        """Return for each query, of all members, the largest of its rows' values."""
        largest = np.full(self.count, -np.inf)
        np.maximum.at(largest, self.numbers, values)
        return self.communicator.reduce(largest, np.maximum)

    def differ_in(self, values: Floats) -> Mask:
        """Flag the queries whose rows do not all have one value."""
        return self.largest(values) > -self.largest(-values)


def _as_ids(groups: Any, n_rows: int, name: str) -> NDArray[Any]:
    check_unmasked(groups, name)
    if isinstance(groups, Sequence) and not isinstance(groups, str):  # numpy would make 1 a "1"
        ids = np.fromiter(groups, object, len(groups))
    else:
        ids = np.asarray(on_host(groups, name))
    ids = ids[:, 0] if ids.ndim == 2 and ids.shape[1] == 1 else ids
    if ids.ndim != 1:
        raise ValueError(f"{name} must hold one query id for each row, not have shape {ids.shape}.")
    is_whole = len(ids) < n_rows and all(type(own) is int for own in ids.tolist())
    if is_whole and sum(ids.tolist()) == n_rows:
        raise ValueError(
            f"{name} seems to hold the sizes of the queries, but it takes a query id for each row. "
            "Pass numpy.repeat(numpy.arange(len(sizes)), sizes)."
        )
    check_length(ids, n_rows, name)
    return ids


def _factorize(ids: NDArray[Any], name: str) -> tuple[NDArray[np.int32], Indices]:
    """Return each row's code, in order of appearance, and each code's first row."""
    try:
        # Only the first of a run of equal ids is looked up.
        heads = np.flatnonzero(np.append(True, ids[1:] != ids[:-1]))
        listed = ids[heads]
        has_missing = bool((listed != listed).any())
    except TypeError:  # pandas' NA is neither equal nor unequal
        has_missing = True
    if not has_missing and ids.dtype.kind in "OUT":
        try:
            known: dict[Any, int] = {}
            keys = [known.setdefault(own, len(known)) for own in listed.tolist()]
        except TypeError as error:
            raise TypeError(f"{name} holds a value that cannot be a query id: {error}.") from error
        listed, has_missing = np.array(keys), None in known
    if has_missing:
        raise ValueError(f"{name} has a missing value. Every row needs a query id.")
    _, firsts, codes = np.unique(listed, return_index=True, return_inverse=True)
    numbers = np.argsort(np.argsort(firsts)).astype(np.int32)
    return np.repeat(numbers[codes], np.diff(heads, append=len(ids))), heads[np.sort(firsts)]
