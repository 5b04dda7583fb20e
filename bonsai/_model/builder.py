"""A forest that grows by a round at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bonsai._model.forest import LAYOUT, STATISTICS, Forest


class ForestBuilder:
    """Keeps the arrays of a fit's trees with room to spare, so that a round costs the same always.

    `forest` gives views and copies nothing. Entries that a view shows are never written again, so
    it stays as it is while the forest grows.
    """

    def __init__(self, start: Forest) -> None:
        self._names = [name for name in LAYOUT if start.has_statistics or name not in STATISTICS]
        self._arrays = [getattr(start, name) for name in self._names]
        self._ends = [[len(array) for array in self._arrays]]  # before each added round

    def __len__(self) -> int:
        """Return the number of rounds added."""
        return len(self._ends) - 1

    def add_round(self, trees: Sequence[Forest]) -> None:
        ends = list(self._ends[-1])
        for tree in trees:
            for k, name in enumerate(self._names):
                own, start = getattr(tree, name), ends[k]
                ends[k] += len(own)
                if ends[k] > len(self._arrays[k]):
                    room = np.empty(2 * ends[k], own.dtype)
                    room[:start] = self._arrays[k][:start]
                    self._arrays[k] = room
                if len(own):
                    self._arrays[k][start : ends[k]] = own
        self._ends.append(ends)

    def scale_rounds(self, rounds: Sequence[int], factor: float) -> None:
        """Multiply the leaves of some added rounds, in a copy that earlier views do not show."""
        k = self._names.index("value")
        values = self._arrays[k] = self._arrays[k].copy()
        for index in rounds:
            values[self._ends[index][k] : self._ends[index + 1][k]] *= factor

    def forest(self, n_added: int) -> Forest:
        """Return a view of the start and of the first rounds added to it."""
        views = zip(self._names, self._arrays, self._ends[n_added], strict=True)
        absent: dict[str, Any] = dict.fromkeys(STATISTICS, np.empty(0))
        return Forest(**absent | {name: array[:end] for name, array, end in views})
