"""The hazard that all rows of a Cox model share."""

from typing import NamedTuple, Self

import numpy as np

from bonsai._core import exact
from bonsai._core.survival import PartialLikelihood
from bonsai._data.rows import Rows
from bonsai._data.timeline import LEAST_TIME, Timeline
from bonsai._runtime.aliases import Floats

MOST_STEPS = 1000
_SMALL_SHARE, _LEAST_LEFT = 1e-6, 1e-12


class Baseline(NamedTuple):
    """A step function: the cumulative hazard at a score of 0, from each of some times on."""

    times: Floats
    hazards: Floats

    @classmethod
    def of(cls, rows: Rows, scores: Floats) -> Self:
        """Estimate it as a product limit, so that equal scores give Kaplan and Meier's curve.

        Breslow's sum of events over risk would give curves too high where many events are tied.
        """
        timeline = Timeline.of(rows)
        own, risks = PartialLikelihood(timeline).risks(np.ascontiguousarray(scores))
        places = np.flatnonzero(timeline.events)[::-1]
        _, heads, steps = np.unique(-timeline.first[places], return_index=True, return_inverse=True)
        events, risks = np.bincount(steps, timeline.weights[places]), risks[places[heads]]
        shares = np.minimum(np.bincount(steps, own[places]) / risks, 1 - _LEAST_LEFT)
        logs = 1 - shares
        exact.apply_log(logs)
        factors = np.where(shares < _SMALL_SHARE, 1.0, -logs / np.maximum(shares, _SMALL_SHARE))
        times = rows.targets[0][timeline.rows[places[heads]]]
        times[times == LEAST_TIME] = 0
        hazards = np.cumsum(events / risks * factors)
        if len(times) <= MOST_STEPS:
            return cls(times, hazards)
        # Keep steps where the events are, and where each of the last few moves the curve far.
        progress = sum(own / own[-1] for own in (np.cumsum(events), np.cumsum(shares)))
        kept = np.unique(np.searchsorted(progress, np.linspace(0, 2, MOST_STEPS)))
        return cls(times[kept], hazards[kept])

    def at(self, times: Floats) -> Floats:
        return np.append(0.0, self.hazards)[np.searchsorted(self.times, times, side="right")]

    def check(self) -> None:
        """Raise ValueError unless a fit could have given this."""
        is_rising = all((np.diff(own, prepend=0) >= 0).all() for own in self)
        if not (is_rising and len(self.times) == len(self.hazards) and np.isfinite(self).all()):
            raise ValueError("its baseline hazard is not a rising step function")
