"""Short fits that check the automatic values on rows which their trees did not see.

A trial boosts at a rising rate, so a few dozen rounds pass through every total shrinkage that a
fit might have. Hidden rows are few and their loss is noisy, so a value that the rules gave is left
only for a gain that stands out from its standard error.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

from bonsai._data.binned import bin_source
from bonsai._runtime.aliases import Floats
from bonsai._training.booster import Booster
from bonsai._training.folds import Folds, Point, deal
from bonsai._training.loop import Training
from bonsai._training.settings import Purpose

_LEAST_TURNS = 10
_RATE_SHARE, _LOWEST_RATE, _HIGHEST_RATE = 0.08, 0.04, 0.4  # the share is of the shrinkage so far
_LEAST_ROUNDS, _RACE_ROUNDS, _MOST_ROUNDS = 12, 24, 64
_PAST = 1.6  # a trial goes on to this multiple of its best shrinkage
_SLOW_GAIN = 1.25  # all rows at a low rate bear this much more shrinkage than a trial does
_MARGIN = 0.01  # by which another kind of tree must win
_STEEP_FALL, _BEYOND = 0.03, 2.0  # a loss that still falls so fast earns this much more shrinkage
_LOSS = attrgetter("loss")
LOG = []
_FIRST=0.1
_Z0=1.0


class Candidate(NamedTuple):
    """Some changes to a fit's settings, and the total shrinkage that the rules give it."""

    changes: Mapping[str, Any]
    shrinkage: float


class Verdict(NamedTuple):
    """The changes that won, with their total shrinkage and the `Objective.shift` that it needs."""

    changes: Mapping[str, Any]
    shrinkage: float
    shift: Floats


def probe(
    training: Training, candidates: Sequence[Candidate], most_shrinkage: float, most_rows: int
) -> Verdict | None:
    """Return the first candidate unless another clearly beats it; None if the rows are too few."""
    sample = _sampled(training, most_rows)
    turns = deal(sample)
    if turns.count < _LEAST_TURNS:
        return None
    folds = Folds(sample, turns, 2 * most_rows)
    growth = math.sqrt(training.rows.weights.n_all_rows / sample.rows.weights.n_all_rows)
    unit = _SLOW_GAIN * growth  # the fit's shrinkage for one of a trial's

    winner = first = _Trial(folds, candidates[0], unit, most_shrinkage)
    first.run()
    # Outliers add a loss that no tree changes, so the margin is at most a share of what trees do.
    stake = max(min(first.chosen.loss, first.points[0].loss - first.chosen.loss), 0)
    lead = _MARGIN * growth * stake
    info = [first.n_rounds]
    for candidate in candidates[1:]:
        trial = _Trial(folds, candidate, unit, most_shrinkage)
        trial.run(first)
        info.append(trial.n_rounds)
        if (gain := trial.chosen.gain_over(first.chosen, 1)) > lead:
            winner, lead = trial, gain

    point, expected = winner.chosen, winner.candidate.shrinkage
    # The rows outside the sample may show what it cannot, so they always earn some boosting.
    shrinkage = expected if point is winner.usual else point.shrinkage * unit + (growth - 1) / 2
    if winner.is_cut_short:
        shrinkage = max(expected, shrinkage, point.shrinkage * unit * (_BEYOND if winner.falls_steeply else 1))
    LOG.append((candidates[0].shrinkage, shrinkage, candidates.index(winner.candidate), info, len(folds.hidden)))
    return Verdict(winner.candidate.changes, min(shrinkage, most_shrinkage), point.shift / growth)


def _sampled(training: Training, most_rows: int) -> Training:
    rows, settings = training.rows, training.settings
    if rows.weights.n_all_rows <= most_rows:
        return training
    draws = rows.communicator.uniform(settings.key(Purpose.PROBE_ROWS), len(rows))
    rows = rows.take(draws < most_rows / rows.weights.n_all_rows)
    assert rows.features is not None
    matrix = bin_source(rows.features, training.matrix.mapper, settings.placement)
    return replace(training, rows=replace(rows, features=matrix), matrix=matrix)


class _Trial:
    """One candidate on every fold. Its shrinkages are `unit` times smaller than the fit's.

    Attributes
    ----------
    points : list of Point
        From before the first round on.
    """

    def __init__(self, folds: Folds, candidate: Candidate, unit: float, most: float) -> None:
        self._folds, self.candidate = folds, candidate
        self._expected, self._most = candidate.shrinkage / unit, most / unit
        self.points: list[Point] = []
        self.n_rounds = 0

    def run(self, rival: "_Trial | None" = None) -> None:
        """Boost until the best shrinkage is passed, or the trial is behind a rival."""
        training, shrinkage = self._folds.training, 0.0
        settings = replace(
            training.settings,
            **self.candidate.changes,
            learning_rate=_HIGHEST_RATE,
            sampler="bernoulli",
            dart_drop_rate=0.0,
        )
        parts = training.start, training.rows, training.matrix, training.objective, settings
        boosters = [Booster(*parts, hidden) for hidden in self._folds.hidden]
        while True:
            self.points.append(self._folds.measure([own.scores() for own in boosters], shrinkage))
            if self._is_over() or (rival and self._is_behind(rival)):
                return
            for _ in range(4 if self.n_rounds >= 8 else 2):
                rate = _RATE_SHARE * max(shrinkage, self._expected / 2)
                rate = min(max(rate, _LOWEST_RATE), _HIGHEST_RATE, self._most / _LEAST_ROUNDS, max(shrinkage, _FIRST))
                for booster in boosters:
                    booster.add_round(rate / _HIGHEST_RATE)
                shrinkage, self.n_rounds = shrinkage + rate, self.n_rounds + 1

    def _is_over(self) -> bool:
        best, last = min(self.points, key=_LOSS), self.points[-1]
        if self.n_rounds >= _MOST_ROUNDS or last.shrinkage >= self._most:
            return True
        if self.n_rounds < _LEAST_ROUNDS or last.shrinkage < _PAST * best.shrinkage:
            return False
        return last.shrinkage >= self._expected or best.gain_over(last, 2) > 0

    def _is_behind(self, rival: "_Trial") -> bool:
        theirs = min(map(_LOSS, rival.points[: len(self.points)]))
        return self.n_rounds >= _RACE_ROUNDS and bool(min(map(_LOSS, self.points)) >= theirs)

    def _nearest(self, shrinkage: float) -> Point:
        return min(self.points, key=lambda point: abs(point.shrinkage - shrinkage))

    @property
    def usual(self) -> Point:
        """The point that the rules expect."""
        return self._nearest(self._expected)

    @property
    def chosen(self) -> Point:
        """The point with the largest assured gain over the usual one."""
        usual = self.usual
        best = max([usual, *self.points], key=lambda point: point.gain_over(usual, 1))
        start = self.points[0]
        if best.shrinkage < usual.shrinkage and best.gain_over(start, _Z0) <= 0:
            return max(self.points, key=lambda point: point.gain_over(start, _Z0))
        return best

    @property
    def is_cut_short(self) -> bool:
        """Whether the rounds ran out near the chosen point."""
        is_late = self.chosen.shrinkage > 0.75 * self.points[-1].shrinkage
        return is_late and self.n_rounds >= _MOST_ROUNDS

    @property
    def falls_steeply(self) -> bool:
        """Whether the second half of the boosting, up to the chosen point, still gained much."""
        half = self._nearest(self.chosen.shrinkage / 2)
        stake = min(half.loss, self.points[0].loss - half.loss)
        return self.chosen.gain_over(half, 1) > _STEEP_FALL * stake
