"""The rows that a probe hides from its trees, and how well the trees predict them."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bonsai._core import draws
from bonsai._data.binned import bin_source
from bonsai._data.sources import Placement
from bonsai._runtime.aliases import Floats, Indices
from bonsai._training.loop import Training
from bonsai._training.settings import Purpose

N_FOLDS = 5
HIDDEN_ROWS = 1500  # folds are used until they have hidden this many
_ROWS_AN_EVENT = 3  # where most targets are alike, each other one tells as much as this many rows
_N_BLOCKS = 12  # shares no factor with N_FOLDS, so each block has rows of every fold
_MOST_TWINS = 5  # rows for each distinct row
_MIXED_FEATURES = 256
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class Point:
    """How the hidden rows stand after some boosting.

    Attributes
    ----------
    shrinkage : float
        The sum of the rounds' learning rates.
    parts : array
        What each block of the rows adds to the loss. Their spread gives a standard error.
    shift : array of shape (n_outputs,)
        See `Objective.shift`. The loss is that of the shifted scores.
    """

    shrinkage: float
    parts: Floats
    shift: Floats

    @functools.cached_property
    def loss(self) -> float:
        return math.fsum(self.parts) if np.isfinite(self.parts).all() else math.inf

    def gain_over(self, other: "Point", n_errors: float) -> float:
        """Return how much lower the loss is than another point's, less some standard errors."""
        if math.inf in (self.loss, other.loss):
            return -math.inf if self.loss == math.inf else math.inf
        gains = other.parts - self.parts
        gain, n, unit = math.fsum(gains), len(gains), float(np.abs(gains).max()) or 1.0
        deviations = (gains - gain / n) / unit
        return gain - n_errors * unit * math.sqrt(math.fsum(deviations * deviations) * n / (n - 1))


class Turns(NamedTuple):
    """Each row's turn, the number of turns, and how many lack the commonest target."""

    of_rows: Indices
    n_turns: int
    n_events: int


class Folds:
    """One to five folds of a fit's rows. If several, they have `most_rows` in all at most.

    Attributes
    ----------
    hidden : list of masks
        The rows that each fold's trees may not learn from.
    """

    def __init__(self, training: Training, dealt: Turns, most_rows: int) -> None:
        self.training, rows = training, replace(training.rows, features=None)
        turns, n_turns = dealt.of_rows, dealt.n_turns
        n_telling = max(min(n_turns, _ROWS_AN_EVENT * dealt.n_events), 1)
        n_wanted = math.ceil(N_FOLDS * HIDDEN_ROWS / n_telling)
        n_wanted += n_wanted == N_FOLDS - 1  # for little more, every row is judged
        n_rows = n_turns if rows.queries is None else rows.weights.n_all_rows
        n_used = max(min(N_FOLDS, n_wanted, most_rows // n_rows), 1)
        folds = (n_turns + 1 - turns) % N_FOLDS  # the first is in the middle of the highest five
        self.hidden = [folds == fold for fold in range(n_used)]
        is_unseen = folds < n_used
        self._seen, self._unseen = rows.take(~self.hidden[0]), rows.take(is_unseen)
        self._seen_rows, unseen_rows = np.flatnonzero(~self.hidden[0]), np.flatnonzero(is_unseen)
        self._places = folds[unseen_rows] * len(rows) + unseen_rows  # among all folds' scores
        n_blocks = min(_N_BLOCKS, n_turns)
        in_block = [turns[is_unseen] % n_blocks == block for block in range(n_blocks)]
        self._block_places = [self._places[flags] for flags in in_block]
        self._blocks = [self._unseen.take(flags) for flags in in_block]
        total = self._unseen.weights.total
        self._shares = np.array([float(block.weights.total / total) for block in self._blocks])

    def measure(self, scores: Sequence[Floats], shrinkage: float) -> Point:
        """Take each fold's scores of all rows."""
        objective = self.training.objective
        joined = scores[0] if len(scores) == 1 else np.concatenate(scores, axis=1)
        shift = np.zeros(objective.n_outputs)
        if objective.shifts:
            shift = objective.shift(
                replace(self._seen, offsets=scores[0].take(self._seen_rows, axis=1)),
                replace(self._unseen, offsets=joined.take(self._places, axis=1)),
            )
            joined = joined + shift[:, np.newaxis]
        losses = [
            objective.mean_loss(joined.take(own, axis=1), block, block.weights, 1)
            for own, block in zip(self._block_places, self._blocks, strict=True)
        ]
        return Point(shrinkage, self._shares * losses, shift)


def deal(training: Training) -> Turns:
    """Put the rows in order. Every fifth turn goes to one fold.

    The turns follow the target, so that each fold gets its share of a rare class or a long tail.
    Rows with the same bins take one turn together, since a tree that has seen one has seen them
    all. But where few rows are distinct, new rows will repeat them too, and each takes its own.
    The rows of a query take one turn, at random.
    """
    rows, key = training.rows, training.settings.key(Purpose.PROBE_FOLDS)
    communicator = rows.communicator
    if (queries := rows.queries) is not None:
        order = np.argsort(draws.uniform(key, queries.count), kind="stable")
        return Turns(order[queries.numbers], queries.count, queries.count)

    def numbered(own: NDArray[np.generic]) -> tuple[int, Indices]:
        distinct, groups = np.unique(np.concatenate(communicator.gather(own)), return_inverse=True)
        return len(distinct), groups

    n_turns, groups = numbered(_hashes(training, key))
    if _MOST_TWINS * n_turns < len(groups):
        n_turns, groups = numbered(communicator.uniform(key, len(rows)))
    targets = communicator.gather(training.objective.strata(rows.targets))
    highest = np.full(n_turns, -np.inf)
    np.maximum.at(highest, groups, np.concatenate(targets))
    turns = np.empty(n_turns, np.int64)
    turns[np.argsort(highest, kind="stable")] = np.arange(n_turns)
    first = sum(map(len, targets[: communicator.rank]))
    n_events = n_turns - int(np.unique(highest, return_counts=True)[1].max())
    return Turns(turns[groups[first : first + len(rows)]], n_turns, n_events)


def _hashes(training: Training, key: int) -> NDArray[np.uint64]:
    """Mix the first features in one by one, and any others as a sum, which skips sparse zeros."""
    matrix = bin_source(training.matrix, training.matrix.mapper, Placement(None, 1))
    hashes = np.full(matrix.shape[0], key, np.uint64)
    if matrix.shape[1] > _MIXED_FEATURES:
        factors = (draws.uniform(key, matrix.shape[1]) * 2.0**53).astype(np.uint64)
        hashes += matrix.weighted_sums(factors * _MULTIPLIER)
    for feature in range(min(matrix.shape[1], _MIXED_FEATURES)):
        hashes += matrix.bins[feature]
        hashes *= _MULTIPLIER
        hashes ^= hashes >> np.uint64(32)
    return hashes
