"""Making finished leaves obey monotone constraints.

Only float operations in a fixed order are used, so the result is the same everywhere.
"""

import math

import numpy as np
from numpy.typing import NDArray

from bonsai._model.forest import Forest
from bonsai._model.trees import sum_upwards
from bonsai._runtime.aliases import Floats


def clamp_dense(tree: Forest, monotone: NDArray[np.int8]) -> Floats:
    """Return a dense tree's refitted leaves, clamped to bounds.

    The bounds kept while growing are in the units of the gradient, which for a robust loss are not
    the target's. So they are set again by the same rule, from the means of the refitted leaves.
    """
    covers = sum_upwards(tree.is_split, tree.cover)
    means = sum_upwards(tree.is_split, tree.cover * tree.value) / covers
    lower, upper = np.full(len(means), -math.inf), np.full(len(means), math.inf)
    for split, node in enumerate(np.flatnonzero(tree.is_split)):
        children = slice(2 * split + 1, 2 * split + 3)
        lower[children], upper[children] = lower[node], upper[node]
        if direction := monotone[tree.feature[split]]:
            left, right = np.clip(means[children], lower[node], upper[node])
            low_child = children.start + (direction < 0)
            high_child = children.start + (direction > 0)
            upper[low_child] = lower[high_child] = 0.5 * (left + right)
    is_leaf = tree.is_split == 0
    return np.clip(tree.value, lower[is_leaf], upper[is_leaf]) + 0.0


def project_oblivious(tree: Forest, monotone: NDArray[np.int8]) -> Floats:
    """Return an oblivious tree's leaves, moved as little as pooling finds to obey the constraints.

    With the bits of falling features flipped, the constraint is that setting a constrained bit of
    a leaf's index never lowers its value.
    """
    directions = monotone[tree.feature][::-1]
    bits = [1 << int(level) for level in np.flatnonzero(directions)]
    order = np.arange(len(tree.value)) ^ sum(1 << int(b) for b in np.flatnonzero(directions < 0))
    reached = tree.cover[order] > 0
    pooled = _pool_violators(tree.value[order].tolist(), tree.cover[order].tolist(), bits)

    # A leaf that no row reached stays as near 0 as the leaves below and above it allow. Taking the
    # envelopes also removes any violation that rounding left among the others.
    floor, ceiling = np.where(reached, pooled, -math.inf), np.where(reached, pooled, math.inf)
    for bit in bits:
        floors, ceilings = floor.reshape(-1, 2, bit), ceiling.reshape(-1, 2, bit)
        np.maximum(floors[:, 1], floors[:, 0], out=floors[:, 1])
        np.minimum(ceilings[:, 0], ceilings[:, 1], out=ceilings[:, 0])
    return np.maximum(floor, np.minimum(ceiling, 0.0))[order] + 0.0


def _pool_violators(values: list[float], weights: list[float], bits: list[int]) -> Floats:
    """Pool each leaf with the highest pool below it, for as long as that one is higher.

    This is the weighted least-squares fit where the leaves form chains, as under one constrained
    feature, and close to it otherwise. Leaves of weight 0 only pass the order on.
    """
    owner = list(range(len(values)))
    nearest_below: list[set[int]] = []
    below_pool: dict[int, set[int]] = {}

    def pool_of(leaf: int) -> int:
        while owner[leaf] != leaf:
            owner[leaf] = owner[owner[leaf]]
            leaf = owner[leaf]
        return leaf

    for leaf in range(len(values)):
        below: set[int] = set()
        for lower in (leaf ^ bit for bit in bits if leaf & bit):
            below |= {lower} if weights[lower] else nearest_below[lower]
        nearest_below.append(below)
        if not weights[leaf]:
            continue
        while below := {pool_of(other) for other in below} - {leaf}:
            highest = max(below, key=lambda pool: (values[pool], pool))
            if values[highest] <= values[leaf]:
                break
            weights[leaf] += weights[highest]
            values[leaf] += (values[highest] - values[leaf]) * (weights[highest] / weights[leaf])
            owner[highest] = leaf
            below |= below_pool.pop(highest)
        below_pool[leaf] = below
    return np.array([values[pool_of(leaf)] for leaf in range(len(values))])
