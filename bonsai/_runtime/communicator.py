"""The processes that hold a fit's rows between them."""

from fractions import Fraction
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from bonsai._core import draws

Item = TypeVar("Item")
Array = TypeVar("Array", bound=NDArray[Any])


class Communicator:
    """Who holds a set of rows, as one member sees it. Every sum over rows passes through here.

    This class is the group of a single process, where each step is the identity. In a larger one,
    all members must make the same calls in the same order, so no call may depend on a member's own
    rows. `n_own` is always the number of those.

    Attributes
    ----------
    rank, size : int
        This member's number, and how many there are.
    """

    is_shared = False
    rank, size = 0, 1

    def reduce(self, values: Array, combine: np.ufunc = np.add) -> Array:
        """Combine the members' contiguous arrays in place, by a rule that ignores their order."""
        return values

    def gather(self, item: Item) -> list[Item]:
        """Return every member's small object, by rank."""
        return [item]

    def deal(self, items: list[Item]) -> list[Item]:
        """Give each member the item at its rank, and return those given to this one."""
        return items

    def where(self, mask: NDArray[Any]) -> Self:
        """Return the group of the rows that the members flag."""
        return self

    def count(self, n_own: int) -> int:
        """Return the rows of all members."""
        return n_own

    def runs(self, n_own: int) -> list[tuple[int, int]]:
        """Return the first position and the length of each stretch of this member's rows."""
        return [(0, n_own)]

    def any(self, flag: Any) -> bool:
        return any(self.gather(bool(flag)))

    def add_exact(self, own: Fraction | None) -> Fraction | None:
        """Add up the members' results of `exact_sum`."""
        if not self.is_shared:
            return own
        total = Fraction(0)
        for part in self.gather(own):
            if part is None:
                return None
            total += part
        return total

    def positions(self, n_own: int) -> NDArray[np.int64]:
        """Return where this member's rows stand among all."""
        return np.concatenate([np.arange(first, first + n) for first, n in self.runs(n_own)])

    def find(self, positions: NDArray[np.int64], n_own: int) -> NDArray[np.int64]:
        """Return which of this member's rows stand at some of the ascending `positions`."""
        rows, before = [], 0
        for first, n in self.runs(n_own):
            start, end = np.searchsorted(positions, [first, first + n])
            rows.append(positions[start:end] - first + before)
            before += n
        return np.concatenate(rows)

    def uniform(self, key: int, n_own: int) -> NDArray[np.float64]:
        """Return the draws of this member's rows."""
        parts = [draws.uniform(key, n, first) for first, n in self.runs(n_own)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


ALONE = Communicator()
