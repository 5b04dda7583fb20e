"""The numbers that mean missing, and spelling out in splits that they go where NaN goes."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np

from bonsai._model.linked import LinkedTree

Ranges = dict[int, tuple[float, float]]  # by feature, the least and greatest value that gets here
_EVERYTHING = (-math.inf, math.inf)


def route_as_missing(
    tree: LinkedTree, numbers: Sequence[float], most_leaves: int
) -> LinkedTree | None:
    """Return a tree that needs no help to treat `numbers` as missing, or None if it is too large.

    Where a threshold would send such a number the wrong way, further splits fence it off, and the
    subtrees are copied to each side of the fence. NaN follows the first number throughout. Copies
    of a node share its gain or cover equally.
    """
    if not len(tree.feature):
        return tree
    features, thresholds = tree.feature.tolist(), tree.threshold.tolist()
    missing_left, children = tree.missing_left.tolist(), tree.children.tolist()

    def next_cut(node: int, ranges: Ranges) -> tuple[int, float]:
        """Descend until a leaf, or a split that parts the rows within `ranges`."""
        while node >= 0 and tree.members[node] is None:
            low, high = ranges.get(features[node], _EVERYTHING)
            threshold, cuts = thresholds[node], [thresholds[node]]
            for number in numbers:
                if (number <= threshold) != missing_left[node]:
                    cuts += [math.nextafter(number, -math.inf), number]
            for cut in cuts:
                if low <= cut < high:
                    return node, cut
            goes_left = missing_left[node] if low == high and low in numbers else high <= threshold
            node = children[node][not goes_left]
        return node, 0.0

    splits: list[int] = []
    cuts: list[float] = []
    leaves: list[int] = []
    pointers: list[int] = []  # to the new nodes, breadth-first
    pending: deque[tuple[int, Ranges]] = deque([(0, {})])
    while pending:
        node, ranges = pending.popleft()
        node, cut = next_cut(node, ranges)
        if node < 0:
            pointers.append(~len(leaves))
            leaves.append(~node)
            continue
        pointers.append(len(splits))
        splits.append(node)
        cuts.append(cut)
        if len(splits) >= most_leaves:
            return None
        if tree.members[node] is not None:
            pending += [(child, ranges) for child in children[node]]
        else:
            low, high = ranges.get(features[node], _EVERYTHING)
            sides = [(low, cut), (math.nextafter(cut, math.inf), high)]
            pending += [(node, ranges | {features[node]: side}) for side in sides]

    source, members = np.array(splits, np.intp), [tree.members[split] for split in splits]
    is_numeric = np.array([flags is None for flags in members], bool)
    return LinkedTree(
        feature=tree.feature[source],
        threshold=np.array(cuts),
        missing_left=is_numeric & (numbers[0] <= np.array(cuts)),
        gain=tree.gain[source] / np.bincount(source)[source],
        children=np.array(pointers[1:], np.int64).reshape(-1, 2),
        members=members,
        value=tree.value[leaves],
        cover=tree.cover[leaves] / np.bincount(leaves)[leaves],
    )
