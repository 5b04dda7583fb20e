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
        ends = self._ends[-1]
        for tree in trees:
            ends = self._append(tree, ends)
        self._ends.append(ends)

    def add_rounds(self, forest: Forest, n_rounds: int) -> None:
        """Add a forest of whole rounds."""
        before, size = self._ends[-1], len(forest) // n_rounds
        self._append(forest, before)
        ends = [forest.starts[LAYOUT[name][1]][size::size] for name in self._names]
        self._ends += (np.transpose(ends) + before).tolist()

    def _append(self, forest: Forest, starts: list[int]) -> list[int]:
        """Write a forest's arrays from some places on, and return where they end."""
        ends = []
        for k, (name, start) in enumerate(zip(self._names, starts, strict=True)):
            own = getattr(forest, name)
            ends.append(end := start + len(own))
            if end > len(self._arrays[k]):
                room = np.empty(2 * end, own.dtype)
                room[:start] = self._arrays[k][:start]
                self._arrays[k] = room
            if end > start:
                self._arrays[k][start:end] = own
        return ends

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
