"""Short fits that are judged on rows which their trees did not see."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bonsai._data.binned import bin_source
from bonsai._runtime.aliases import Floats
from bonsai._training.booster import Booster
from bonsai._training.folds import deal
from bonsai._training.loop import Training
from bonsai._training.settings import Purpose

K = dict(step=0.06, top=0.4, rounds=100, z=1.0, held=3000, gain=1.25, past=1.6, beyond=2.5, zc=1.0, every=4, race=28, margin=0.01, fall=0.03)
N_FOLDS, _N_BLOCKS = 5, 12
LOG = []


class Verdict(NamedTuple):
    changes: Mapping[str, Any]
    shrinkage: float
    shift: Floats


@dataclass(frozen=True)
class _Point:
    shrinkage: float
    losses: Floats  # of each block
    shift: Floats


class _Folds:
    def __init__(self, training: Training) -> None:
        self.training, rows = training, training.rows
        turns, self.n_turns = deal(rows, training.matrix, training.settings)
        n_used = min(N_FOLDS, math.ceil(N_FOLDS * K["held"] / self.n_turns))
        folds = (turns + 3) % N_FOLDS
        self.hidden = [folds == fold for fold in range(n_used)]
        self._is_held = folds < n_used
        self._held = replace(rows, features=None).take(self._is_held)
        n_blocks = min(_N_BLOCKS, self.n_turns)
        self._flags = [turns[self._is_held] % n_blocks == block for block in range(n_blocks)]
        self._blocks = [self._held.take(flags) for flags in self._flags]
        self._shares = np.array([float(b.weights.total / self._held.weights.total) for b in self._blocks])

    def measure(self, boosters: Sequence[Booster], shrinkage: float) -> _Point:
        objective, n_threads = self.training.objective, self.training.settings.n_threads
        scores = boosters[0].scores()
        for booster, hidden in zip(boosters[1:], self.hidden[1:], strict=True):
            scores = np.where(hidden, booster.scores(), scores)
        scores = scores.compress(self._is_held, axis=1)
        shift = objective.shift(scores, self._held, n_threads)
        scores += shift[:, np.newaxis]
        losses = [
            objective.mean_loss(scores.compress(flags, axis=1), block, block.weights, 1)
            for flags, block in zip(self._flags, self._blocks, strict=True)
        ]
        return _Point(shrinkage, self._shares * losses, shift)


class _Trial:
    def __init__(self, folds: _Folds, changes: Mapping[str, Any], expected: float) -> None:
        training, self.changes, self._folds, self._expected = folds.training, changes, folds, expected
        settings = replace(training.settings, **changes, learning_rate=K["top"], sampler="bernoulli", dart_drop_rate=0.0)
        self._boosters = [
            Booster(training.start, training.rows, training.matrix, training.objective, settings, hidden)
            for hidden in folds.hidden
        ]
        self.points = [folds.measure(self._boosters, 0.0)]
        self.n_rounds = 0
        self.most = K["rounds"] if len(folds.hidden) > 1 else 60

    @property
    def shrinkage(self) -> float:
        return self.points[-1].shrinkage

    @property
    def best(self) -> _Point:
        return min(self.points, key=lambda point: _total(point.losses))

    def advance(self) -> None:
        shrinkage = self.shrinkage
        for _ in range(K["every"] if self.n_rounds >= 4 else 2):
            rate = min(K["step"] * max(shrinkage, self._expected / 2), K["top"])
            for booster in self._boosters:
                booster.add_round(rate / K["top"])
            shrinkage += rate
            self.n_rounds += 1
        self.points.append(self._folds.measure(self._boosters, shrinkage))

    @property
    def is_over(self) -> bool:
        if self.n_rounds >= self.most:
            return True
        best, last = self.best, self.points[-1]
        if last.shrinkage < K["past"] * best.shrinkage + 1e-9 or self.n_rounds < 12:
            return False
        return last.shrinkage >= K["past"] * self._expected or _assured(last, best, 3) > 0


def _total(losses: Floats) -> float:
    total = math.fsum(losses) if np.isfinite(losses).all() else math.inf
    return total


def _assured(old: _Point, new: _Point, n_errors: float) -> float:
    """Return what a point gains over another, less some standard errors."""
    if _total(new.losses) == math.inf or _total(old.losses) == math.inf:
        return -math.inf if _total(new.losses) == math.inf else math.inf
    gains = old.losses - new.losses
    gain, n = math.fsum(gains), len(gains)
    size = float(np.abs(gains).max()) or 1.0
    deviations = (gains - gain / n) / size
    return gain - n_errors * size * math.sqrt(math.fsum(deviations * deviations) * n / (n - 1))


def probe(training: Training, expected: float, others: Sequence[Mapping[str, Any]], most_rows: int) -> Verdict | None:
    n_rows = training.rows.weights.n_all_rows
    if n_rows > most_rows:
        draws = training.rows.communicator.uniform(training.settings.key(Purpose.PROBE_ROWS), len(training.rows))
        rows = training.rows.take(draws < most_rows / n_rows)
        matrix = bin_source(rows.features, training.matrix.mapper, training.settings.placement)
        training = replace(training, rows=replace(rows, features=matrix), matrix=matrix)
    growth = math.sqrt(n_rows / training.rows.weights.n_all_rows)
    folds = _Folds(training)
    if folds.n_turns < 10:
        return None
    expected_here = expected / growth / K["gain"]
    first = _Trial(folds, {}, expected_here)
    while not first.is_over:
        first.advance()

    def settle(trial):
        usual = min(trial.points, key=lambda point: abs(point.shrinkage - expected_here))
        return usual, max(trial.points, key=lambda point: _assured(usual, point, K["z"]))

    winner, (usual, point) = first, settle(first)
    trials = [first]
    base, lead = point, 0.0
    for changes in others:
        trial = _Trial(folds, changes, expected_here)
        trials.append(trial)
        while not trial.is_over:
            trial.advance()
            rival = min(first.points[: len(trial.points)], key=lambda point: _total(point.losses))
            if trial.n_rounds >= K["race"] and _total(trial.best.losses) > (1 - K["margin"]) * _total(rival.losses):
                break
        own = settle(trial)
        if (gain := _assured(base, own[1], K["zc"]) - K["margin"] * _total(base.losses)) > lead:
            winner, (usual, point), lead = trial, own, gain
    shrinkage = point.shrinkage * K["gain"] * growth + 2 * (growth - 1)
    if point is usual:
        shrinkage = expected
    if point.shrinkage > 0.75 * winner.shrinkage and winner.n_rounds >= winner.most:
        half = min(winner.points, key=lambda own: abs(own.shrinkage - point.shrinkage / 2))
        falls = _assured(half, point, 1) > K["fall"] * _total(half.losses)
        shrinkage = max(expected, shrinkage * (K["beyond"] if falls else 1))
    LOG.append((expected, shrinkage, trials.index(winner), [t.n_rounds for t in trials], len(folds.hidden)))
    return Verdict(winner.changes, shrinkage, point.shift / growth)
