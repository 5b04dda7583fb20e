"""How far each category moves the target, estimated so that no row sees its own.

A category's *effect* is one Newton step for its rows, G / (H + m). The shrinkage m comes from the
data: it is the ratio of the variance within categories to that between them. A training row gets
the effect of the other folds' rows, so it is as noisy as the value that a new row will get.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bonsai._runtime.aliases import Floats, Indices
from bonsai._runtime.communicator import Communicator

N_FOLDS = 5
_LEAST_DEVIATIONS = 2.0  # by which categories must differ more than chance makes them
_LEAST_SHRINKAGE = 0.1  # in rows


class Effects(NamedTuple):
    by_category: Floats
    by_row: Floats  # from the other folds
    share: float = 0.0  # of the gradients' variance that lies between categories


@dataclass(frozen=True)
class Grouping:
    """This member's rows by category and fold. `counts` are the rows of all members."""

    categories: Indices
    cells: Indices
    counts: Indices
    communicator: Communicator

    @classmethod
    def of(cls, categories: Indices, n: int, key: int, communicator: Communicator) -> "Grouping":
        folds = (N_FOLDS * communicator.uniform(key, len(categories))).astype(np.int64)
        counts = communicator.reduce(np.bincount(categories, minlength=n).astype(np.int64))
        return cls(categories, categories * N_FOLDS + folds, counts, communicator)

    def effects(self, gradients: Floats, hessians: Floats) -> Effects | None:
        """Take weighted derivatives. Return None if chance explains how the categories differ."""
        (g, g_exponent), (h, h_exponent) = self.normalised(-gradients), self.normalised(hessians)
        cell_h = self.sums(h, self.cells, N_FOLDS)
        if not (total_h := math.fsum(sum_h := _by_category(cell_h))) > 0:
            return None
        g = g - h * (self.sums(g, np.zeros_like(self.cells), 0)[0] / total_h)
        cell_g = self.sums(g, self.cells, N_FOLDS)
        sum_g, seen = _by_category(cell_g), sum_h > 0
        squares_g, squares_h = (self.sums(own * own, self.categories, 1) for own in (g, h))

        # Products of two rows of one category: without effects, their mean is zero.
        weight, counts = sum_h[seen], self.counts[seen]
        is_shared = counts > 1
        products = math.fsum(((sum_g * sum_g - squares_g)[seen] / weight)[is_shared])
        pairs = math.fsum(((sum_h * sum_h - squares_h)[seen] / weight)[is_shared])
        sizes = squares_g[seen] / weight
        deviation = math.sqrt(2 * math.fsum(sizes * sizes * (1 - 1 / counts)))
        if not (pairs > 0 and products > _LEAST_DEVIATIONS * deviation):
            return None
        between = products / pairs
        within = (math.fsum(squares_g) - between * math.fsum(squares_h)) / total_h
        shrinkage = max(within / between, _LEAST_SHRINKAGE * total_h / int(self.counts.sum()))

        others_g = sum_g[self.categories] - cell_g[self.cells]
        others_h = sum_h[self.categories] - cell_h[self.cells]
        steps = sum_g / (sum_h + shrinkage), others_g / (others_h + shrinkage)
        by_category, by_row = (np.ldexp(own, g_exponent - h_exponent) + 0.0 for own in steps)
        return Effects(by_category, by_row, between * math.fsum(squares_h) / math.fsum(squares_g))

    def normalised(self, values: Floats) -> tuple[Floats, int]:
        """Divide by the power of two that brings the largest of all members' just under 1."""
        largest = np.array([np.abs(values).max(initial=0)])
        exponent = math.frexp(self.communicator.reduce(largest, np.maximum)[0])[1]
        return np.ldexp(values, -exponent), exponent

    def sums(self, values: Floats, segments: Indices, per_category: int) -> Floats:
        """Round first, so that the sums are exact in any order."""
        values, exponent = self.normalised(values)
        bits = 52 - int(self.counts.sum()).bit_length()
        size = max(per_category * len(self.counts), 1)
        sums = np.bincount(segments, np.rint(np.ldexp(values, bits)), size).astype(np.int64)
        return np.ldexp(self.communicator.reduce(sums).astype(np.float64), exponent - bits)


def _by_category(cells: Floats) -> Floats:
    sums: Floats = cells.reshape(-1, N_FOLDS).sum(axis=1)
    return sums
