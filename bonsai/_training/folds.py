"""Which rows a probe hides from its trees."""

import numpy as np
from numpy.typing import NDArray

from bonsai._data.binned import BinnedMatrix, bin_source
from bonsai._data.rows import Rows
from bonsai._data.sources import Placement
from bonsai._runtime.aliases import Indices
from bonsai._training.settings import Purpose, Settings

_MOST_TWINS = 5  # rows for each distinct row
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def deal(rows: Rows, matrix: BinnedMatrix, settings: Settings) -> tuple[Indices, int]:
    """Return each row's turn, and the number of turns. Every k-th turn makes a fold.

    The turns follow the target, so that each fold gets its share of a rare class or a long tail.
    Rows with the same bins take one turn together, since a tree that has seen one has seen them
    all. Where there are only a few distinct rows, new rows will repeat them too, and each row has
    a turn of its own.
    """
    communicator, key = rows.communicator, settings.key(Purpose.PROBE_FOLDS)
    own = _hashes(matrix, key, settings.n_threads)
    distinct, groups = np.unique(np.concatenate(communicator.gather(own)), return_inverse=True)
    if _MOST_TWINS * len(distinct) < len(groups):
        draws = np.concatenate(communicator.gather(communicator.uniform(key, len(rows))))
        distinct, groups = np.unique(draws, return_inverse=True)
    targets = communicator.gather(rows.targets[0])
    highest = np.full(len(distinct), -np.inf)
    np.maximum.at(highest, groups, np.concatenate(targets))
    turns = np.empty(len(distinct), np.int64)
    turns[np.argsort(highest, kind="stable")] = np.arange(len(distinct))
    first = sum(map(len, targets[: communicator.rank]))
    return turns[groups[first : first + len(rows)]], len(distinct)


def _hashes(matrix: BinnedMatrix, key: int, n_threads: int) -> NDArray[np.uint64]:
    bins = bin_source(matrix, matrix.mapper, Placement(None, n_threads)).bins
    hashes = np.full(matrix.shape[0], key, np.uint64)
    for feature in range(matrix.shape[1]):
        hashes += bins[feature]
        hashes *= _MULTIPLIER
        hashes ^= hashes >> np.uint64(32)
    return hashes
