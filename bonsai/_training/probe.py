"""Short fits that check the automatic values on rows which their trees did not see.

A trial boosts at a rising rate, so a few dozen rounds pass through every total shrinkage that a
fit might have. Hidden rows are few and their loss is noisy, so a value that the rules gave is left
only for a gain that stands out from its standard error.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

from bonsai._data.binned import bin_source
from bonsai._runtime.aliases import Floats
from bonsai._training.booster import Booster, add_side_by_side, is_compiled
from bonsai._training.folds import Folds, Point, deal
from bonsai._training.loop import Training
from bonsai._training.settings import Purpose, Settings

_LEAST_TURNS, _LEAST_QUERIES = 10, 50
# A round's rate is a share of the shrinkage so far, within bounds. It starts low, for pure noise.
_RATE_SHARE, _LOWEST_RATE, _FIRST_RATE, _HIGHEST_RATE = 0.08, 0.04, 0.1, 0.4
_LEAST_ROUNDS, _RACE_ROUNDS, _MOST_ROUNDS = 12, 24, 64
_PAST = 1.6  # a trial goes on to this multiple of its best shrinkage
_SHIFT_GAIN = 1.15  # a low rate learns as much noise as a trial with this much more shrinkage
_MARGIN = 0.01  # by which another kind of tree must win
_SAMPLE_MARGIN, _MOST_MARGIN = 0.03, 0.3
_STEEP_FALL, _BEYOND = 0.03, 1.7  # a loss that still falls so fast earns this much more shrinkage
_SMALL_CELLS, _SMALL_BINS = 1 << 19, 1 << 14  # of a table whose trees cannot keep threads busy
_SMALL_GPU_CELLS = 1 << 22  # likewise a GPU
_LOSS = attrgetter("loss")


class Candidate(NamedTuple):
    """Some changes to a fit's settings, and the total shrinkage that the rules give it.

    Some trees suffer more than the first candidate's from a trial's high rate. If the first is
    cut short on all rows, they win unless their loss is higher by a share of `allowance`.
    """

    changes: Mapping[str, Any]
    shrinkage: float
    allowance: float = 0.0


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
    if turns.n_turns < _LEAST_TURNS:
        return None
    folds = Folds(sample, turns, 2 * most_rows)
    growth = math.sqrt(training.rows.weights.n_all_rows / sample.rows.weights.n_all_rows)
    unit = training.objective.slow_gain * growth  # the fit's shrinkage for one of a trial's

    trials = [_Trial(folds, candidate, unit, most_shrinkage) for candidate in candidates]
    first, *others = trials

    def allowed_for(trial: _Trial) -> float:
        allowance = trial.candidate.allowance
        return 1 + allowance if allowance and first.is_cut_short and growth == 1 else 1.0

    if _suit_a_thread_each(trials, sample):
        _run(trials, first, 1.0, sample.settings.n_threads)
    else:
        for trial in trials:
            _run([trial], first, 1.0 if trial is first else allowed_for(trial), 1)
    winner, changes = first, first.candidate.changes
    for trial in others:
        allowed = allowed_for(trial)
        if trial.beats(first, growth) and trial.chosen.loss < winner.chosen.loss:
            winner, changes = trial, trial.candidate.changes
        elif allowed > 1 and trial.chosen.loss < allowed * winner.chosen.loss:
            changes = trial.candidate.changes

    point, total = winner.chosen, winner.candidate.shrinkage
    if winner.is_cut_short:
        total = max(total, point.shrinkage * unit * (_BEYOND if winner.falls_steeply else 1))
    elif point is not winner.usual:
        # The rows outside a sample may show what it cannot, so they always earn some boosting.
        total = point.shrinkage * unit + (growth - 1) / 2
    total = min(total, most_shrinkage)
    shift = winner.nearest(total / min(unit, _SHIFT_GAIN * growth)).shift / growth
    return Verdict(changes, total, shift)


def _suit_a_thread_each(trials: Sequence["_Trial"], training: Training) -> bool:
    """Return whether all folds of all trials should boost at once. Each holds its own memory."""
    most_cells = _SMALL_CELLS if training.settings.gpu is None else _SMALL_GPU_CELLS
    return (
        training.settings.n_threads > 1
        and math.prod(training.matrix.shape) <= most_cells
        and training.matrix.mapper.n_bins.sum() <= _SMALL_BINS
        and not any(trial.candidate.allowance for trial in trials)  # which awaits the first's end
        and all(is_compiled(training.rows, training.objective, own.settings) for own in trials)
    )


def _run(trials: Sequence["_Trial"], first: "_Trial", allowed: float, n_threads: int) -> None:
    """Boost each trial until it is over, or its loss is `allowed` times the first's.

    The first has ended already, or else it leads the list, so no trial is ever ahead of it.
    """
    running = {trial: trial.make_boosters(is_alone=n_threads == 1) for trial in trials}
    while True:
        for trial in list(running):
            trial.measure(running[trial])
            if trial.is_over() or (trial is not first and trial.is_behind(first, allowed)):
                del running[trial]
        if not running:
            return
        planned = {trial: trial.plan_rounds() for trial in running}
        boosters = [booster for own in running.values() for booster in own]
        factors = [planned[trial] for trial, own in running.items() for _ in own]
        add_side_by_side(boosters, factors, n_threads)


def _sampled(training: Training, most_rows: int) -> Training:
    rows, settings = training.rows, training.settings
    if rows.weights.n_all_rows <= most_rows:
        return training
    share = most_rows / rows.weights.n_all_rows
    if rows.queries is not None:
        share = max(share, _LEAST_QUERIES / rows.queries.count)
    rows = rows.take(rows.draws(settings.key(Purpose.PROBE_ROWS)) < share)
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
        self.n_rounds, self._shrinkage = 0, 0.0
        self.settings: Settings = replace(
            folds.training.settings,
            **candidate.changes,
            learning_rate=_HIGHEST_RATE,
            sampler="bernoulli",
            dart_drop_rate=0.0,
        )

    def make_boosters(self, *, is_alone: bool) -> list[Booster]:
        """Return one for each fold. That of a single fold may outlast others, and use threads."""
        training, hidden, settings = self._folds.training, self._folds.hidden, self.settings
        if not is_alone and len(hidden) > 1:
            settings = replace(settings, n_threads=1)
        parts = training.start, training.rows, training.matrix, training.objective, settings
        return [Booster(*parts, own) for own in hidden]

    def measure(self, boosters: Sequence[Booster]) -> None:
        self.points.append(self._folds.measure([own.scores() for own in boosters], self._shrinkage))

    def plan_rounds(self) -> list[float]:
        """Count the rounds up to the next point as run, and return their factors on the rate."""
        factors = []
        for _ in range(4 if self.n_rounds >= 8 else 2):
            rate = self._rate_after(self._shrinkage)
            factors.append(rate / _HIGHEST_RATE)
            self._shrinkage, self.n_rounds = self._shrinkage + rate, self.n_rounds + 1
        return factors

    def _rate_after(self, shrinkage: float) -> float:
        rate = max(_RATE_SHARE * max(shrinkage, self._expected / 2), _LOWEST_RATE)
        return min(rate, max(shrinkage, _FIRST_RATE), _HIGHEST_RATE, self._most / _LEAST_ROUNDS)

    def is_over(self) -> bool:
        """Return whether the best shrinkage is passed."""
        best, last = min(self.points, key=_LOSS), self.points[-1]
        if self.n_rounds >= _MOST_ROUNDS or last.shrinkage >= self._most:
            return True
        if self.n_rounds < _LEAST_ROUNDS or last.shrinkage < _PAST * best.shrinkage:
            return False
        return last.shrinkage >= self._expected or best.gain_over(last, 2) > 0

    def is_behind(self, rival: "_Trial", allowed: float) -> bool:
        theirs = allowed * min(map(_LOSS, rival.points[: len(self.points)]))
        return self.n_rounds >= _RACE_ROUNDS and bool(min(map(_LOSS, self.points)) >= theirs)

    def nearest(self, shrinkage: float) -> Point:
        """Return the point that is nearest to a shrinkage."""
        return min(self.points, key=lambda point: abs(point.shrinkage - shrinkage))

    def _best_against(self, other: Point) -> Point:
        return max([other, *self.points], key=lambda point: point.gain_over(other, 1))

    def _stake(self, point: Point) -> float:
        """Return the loss, or what boosting gained if less: no tree changes outliers' loss."""
        return max(min(point.loss, self.points[0].loss - point.loss), 0.0)

    def beats(self, other: "_Trial", growth: float) -> bool:
        """Return whether this is clearly better than a constant, and than another trial.

        A sample flatters simple trees, so the margin rises with the `growth` from it to all rows.
        """
        margin = _MARGIN * self._stake(other.chosen)
        margin += min(_SAMPLE_MARGIN * (growth - 1), _MOST_MARGIN) * other.chosen.loss
        is_ahead = self.chosen.gain_over(other.chosen, 1) > margin
        return is_ahead and self.chosen.gain_over(self.points[0], 2) > 0

    @property
    def usual(self) -> Point:
        """The point that the rules expect."""
        return self.nearest(self._expected)

    @functools.cached_property
    def chosen(self) -> Point:
        """The point with the largest assured gain over the usual one, once the trial is over.

        Against a usual point that overfits badly, all lower ones look alike, so they are compared
        anew. They must also beat a constant.
        """
        usual, start = self.usual, self.points[0]
        best = self._best_against(usual)
        if best.shrinkage >= usual.shrinkage:
            return best
        best = self._best_against(best)
        return best if best.gain_over(start, 1) > 0 else self._best_against(start)

    @property
    def is_cut_short(self) -> bool:
        """Whether the rounds ran out near the chosen point."""
        is_late = self.chosen.shrinkage > 0.75 * self.points[-1].shrinkage
        return is_late and self.n_rounds >= _MOST_ROUNDS

    @property
    def falls_steeply(self) -> bool:
        """Whether the second half of the boosting, up to the chosen point, still gained much."""
        half = self.nearest(self.chosen.shrinkage / 2)
        return self.chosen.gain_over(half, 1) > _STEEP_FALL * self._stake(half)
