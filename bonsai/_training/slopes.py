"""How far each category changes the effect of another column, such as a shop's own trend.

A category's *slope* is a ridge regression of its rows' gradients on a contrast of that column. It
depends on the category alone, so it is one more part of its encoding. Trees make the interaction by
splitting on both. As with effects, a training row gets the slope of the other folds' rows.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bonsai._core import draws
from bonsai._core.exact import fsum
from bonsai._data.selection import draws_below
from bonsai._runtime.aliases import Floats, Indices
from bonsai._training.effects import N_FOLDS, Contrast, Effects, Grouping

_MOST_SLOPES = 3
_LEAST_SHARE, _LEAST_DEVIATIONS = 0.005, 2.0  # of the variance within categories, and over chance
_SHRINKAGES = (0.5, 4.0, 32.0)  # in rows
_SCREENED_ROWS, _LEAST_SCREENED_CATEGORIES = 20_000, 200


class _Fit(NamedTuple):
    share: float  # of the variance within categories that the other folds' slopes predict
    shrinkage: float


def slopes(
    grouping: Grouping,
    derivatives: tuple[Any, Any],
    contrasts: Sequence[Contrast],
    key: int,
    weights: Floats | None = None,
) -> Iterator[tuple[str, Effects]]:
    """Yield by name the slopes that best predict rows they did not see, in units of their own.

    No name tells a category, as a saved model may have to forget it.
    """
    rows, sample = _sampled(grouping, key)
    screen = _Regression(sample, *grouping.terms_at(*derivatives, weights, rows))
    fits = [(fit, own) for own in contrasts if (fit := screen.fit(own.of(rows)))]
    fits = sorted(fits, key=lambda pair: -pair[0].share)[:_MOST_SLOPES]
    moments = grouping.moments(*derivatives, weights, [own for _, own in fits])
    for place, (fit, own) in enumerate(fits, 1):
        yield f"slope {place} on {own.title}", _slopes(next(moments), fit.shrinkage)


def _sampled(grouping: Grouping, key: int) -> tuple[Indices | slice, Grouping]:
    """Draw whole categories, since a slope needs its rows. Thin the rows only if those are few."""
    communicator, n_entries = grouping.communicator, len(grouping.counts)
    if (wanted := _SCREENED_ROWS / int(grouping.counts.sum())) >= 1:
        return slice(None), grouping
    of_categories = min(max(wanted, _LEAST_SCREENED_CATEGORIES / n_entries), 1.0)
    is_drawn = draws.uniform(draws.derive_key(key, 0), n_entries) < of_categories
    limits = np.repeat(is_drawn * (wanted / of_categories), N_FOLDS)
    rows = np.flatnonzero(draws_below(key, grouping.cells, limits, communicator)[0])
    categories = (np.cumsum(is_drawn) - 1)[grouping.cells[rows] // N_FOLDS]
    counts = np.bincount(categories, minlength=np.count_nonzero(is_drawn)).astype(np.int64)
    cells = categories * N_FOLDS + grouping.cells[rows] % N_FOLDS
    return rows, Grouping(cells, communicator.reduce(counts), communicator)


class _Regression:
    """A line for each category. Sums have a row for each, and a column for each fold."""

    def __init__(self, grouping: Grouping, g: Floats, h: Floats) -> None:
        self._grouping, self._by_row = grouping, (g, h)
        self._g, self._h = self._sums(g), self._sums(h)
        self._row_h = fsum(_total(self._h)) / max(int(grouping.counts.sum()), 1)
        self._means = _ratio(_others(self._g), _others(self._h))
        errors = g - h * self._means.ravel()[grouping.cells]
        self._noise = fsum(_total(self._sums(errors * errors)))

    def _sums(self, values: Floats) -> Floats:
        return self._grouping.sums(values).reshape(-1, N_FOLDS)

    def _moments(self, x: Floats) -> list[Floats]:
        g, h = self._by_row
        return [self._g, self._h, self._sums(g * x), self._sums(h * x), self._sums(h * x * x)]

    def fit(self, x: Floats) -> _Fit | None:
        """Judge each fold's rows by the other folds' lines. Return None if they gain too little."""
        g, h, gx, hx, hxx = moments = self._moments(x)
        centres, products, spreads = _centred(*map(_others, moments))
        spread = fsum(_total(spreads)) / (N_FOLDS - 1) / max(self._grouping.counts.sum(), 1)
        if not (spread > 2.0**-16 * self._row_h and self._noise > 0):  # x is set by the category
            return None
        along = gx - centres * g - self._means * (hx - centres * h)
        across = hxx - centres * (2 * hx - centres * h)
        best = None
        for shrinkage in _SHRINKAGES:
            steps = products / (spreads + shrinkage * spread)
            gains = _total(steps * (2 * along - steps * across)) * (self._row_h / self._noise)
            share, deviation = fsum(gains), math.sqrt(fsum(gains * gains))
            if share > max(best.share if best else _LEAST_SHARE, _LEAST_DEVIATIONS * deviation):
                best = _Fit(share, shrinkage * spread)
        return best


def _slopes(moments: list[Floats], shrinkage: float) -> Effects:
    moments = [own.reshape(-1, N_FOLDS) for own in moments]
    whole, by_cell = (
        products / (spreads + shrinkage) + 0.0
        for _, products, spreads in (_centred(*map(how, moments)) for how in (_total, _others))
    )
    return Effects(whole, by_cell.ravel())


def _centred(*moments: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the mean of x, and about that its products with the gradients and with itself."""
    g, h, gx, hx, hxx = moments
    centres = _ratio(hx, h)
    return centres, gx - centres * g, np.maximum(hxx - centres * hx, 0.0)


def _total(cells: Floats) -> Floats:
    """Add the folds in order: numpy's own order may differ between machines."""
    return sum(cells.T[1:], cells.T[0])


def _others(cells: Floats) -> Floats:
    return _total(cells)[:, np.newaxis] - cells


def _ratio(above: Floats, below: Floats) -> Floats:
    ratio: Floats = np.divide(above, below, out=np.zeros_like(above), where=below > 0)
    return ratio
