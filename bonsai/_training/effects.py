"""How far each category moves the target, estimated so that no row sees its own.

A category's *effect* is one Newton step for its rows, G / (H + m). The shrinkage m comes from the
data: it is the ratio of the variance within categories to that between them. A training row gets
the effect of the other folds' rows, so it is as noisy as the value that a new row will get.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bonsai._core import counting
from bonsai._core.exact import fsum
from bonsai._data.sources import Placement
from bonsai._data.sources.columns import code_type
from bonsai._data.sources.device import download
from bonsai._runtime.aliases import Floats, Indices
from bonsai._runtime.communicator import ALONE, Communicator
from bonsai._runtime.devices import DeviceArray, cuda

N_FOLDS = 5
_LEAST_DEVIATIONS = 2.0  # by which categories must differ more than chance makes them
_LEAST_SHRINKAGE = 0.1  # in rows


class Effects(NamedTuple):
    by_category: Floats
    by_cell: Floats  # from the other folds
    share: float = 0.0  # of the gradients' variance that lies between categories


class Contrast(NamedTuple):
    """A number from -1 to 1 for each bin of a feature."""

    title: str  # the feature's
    bins: NDArray[np.unsignedinteger] | DeviceArray
    by_bin: Floats

    def of(self, rows: Indices | slice) -> Floats:
        bins = self.bins[rows] if isinstance(self.bins, np.ndarray) else _fetched(self.bins, rows)
        return self.by_bin.take(bins)


class Sums(NamedTuple):
    """Of negated gradients less their mean step, and of hessians, in a ratio of 2^-exponent."""

    cell_g: Floats
    cell_h: Floats
    squares_g: Floats  # by category
    squares_h: Floats
    exponent: int


@dataclass(frozen=True)
class Grouping:
    """This member's rows by *cell*: a category and a fold. `counts` are the rows of all members."""

    cells: NDArray[np.integer]
    counts: Indices
    communicator: Communicator

    @classmethod
    def of(
        cls, categories: Indices, n: int, draws: Floats, communicator: Communicator = ALONE
    ) -> "Grouping":
        """Each row's uniform draw decides its fold."""
        folds = (N_FOLDS * draws).astype(np.int64)
        counts = communicator.reduce(np.bincount(categories, minlength=n).astype(np.int64))
        return cls(categories * N_FOLDS + folds, counts, communicator)

    @property
    def _bits(self) -> int:
        """Terms are rounded to so many, so that their sums are exact in any order."""
        return 52 - int(self.counts.sum()).bit_length()

    def effects(
        self, gradients: Any, hessians: Any, weights: Floats | None = None
    ) -> Effects | None:
        """Return None if chance explains how the categories differ."""
        if (sums := self._all_sums(gradients, hessians, weights)) is None:
            return None
        cell_g, cell_h, squares_g, squares_h, exponent = sums
        sum_g, sum_h = _by_category(cell_g), _by_category(cell_h)
        total_h, seen = fsum(sum_h), sum_h > 0

        # Products of two rows of one category: without effects, their mean is zero.
        weight, counts = sum_h[seen], self.counts[seen]
        is_shared = counts > 1
        products = fsum(((sum_g * sum_g - squares_g)[seen] / weight)[is_shared])
        pairs = fsum(((sum_h * sum_h - squares_h)[seen] / weight)[is_shared])
        sizes = squares_g[seen] / weight
        deviation = math.sqrt(2 * fsum(sizes * sizes * (1 - 1 / counts)))
        if not (pairs > 0 and products > _LEAST_DEVIATIONS * deviation):
            return None
        between = products / pairs
        within = (fsum(squares_g) - between * fsum(squares_h)) / total_h
        shrinkage = max(within / between, _LEAST_SHRINKAGE * total_h / int(self.counts.sum()))

        others_g = np.repeat(sum_g, N_FOLDS) - cell_g
        others_h = np.repeat(sum_h, N_FOLDS) - cell_h
        steps = sum_g / (sum_h + shrinkage), others_g / (others_h + shrinkage)
        by_category, by_cell = (np.ldexp(own, exponent) + 0.0 for own in steps)
        return Effects(by_category, by_cell, between * fsum(squares_h) / fsum(squares_g))

    def terms_at(
        self, gradients: Any, hessians: Any, weights: Floats | None, rows: Indices | slice
    ) -> tuple[Floats, Floats]:
        """Return some rows' g and h, as `Term` defines them."""
        g, h, _ = self._terms(gradients, hessians, weights)
        return g[rows], h[rows]

    def moments(
        self, gradients: Any, hessians: Any, weights: Floats | None, contrasts: Sequence[Contrast]
    ) -> Iterator[list[Floats]]:
        """Yield for each contrast x the sums by cell of g, h, gx, hx and hxx."""
        g, h, _ = self._terms(gradients, hessians, weights)
        plain = self.sums(g), self.sums(h)
        for x in (own.of(slice(None)) for own in contrasts):
            yield [*plain, self.sums(g * x), self.sums(h * x), self.sums(h * x * x)]

    def _terms(
        self, gradients: Floats, hessians: Floats, weights: Floats | None
    ) -> tuple[Floats, Floats, int]:
        if weights is not None:
            gradients, hessians = gradients * weights, hessians * weights
        (g, g_exponent), (h, h_exponent) = self._normalised(-gradients), self._normalised(hessians)
        return g, h, g_exponent - h_exponent

    def _all_sums(self, gradients: Any, hessians: Any, weights: Floats | None) -> Sums | None:
        """Return None if no row has a hessian."""
        g, h, exponent = self._terms(gradients, hessians, weights)
        cell_h = self.sums(h)
        if not (total_h := fsum(_by_category(cell_h))) > 0:
            return None
        g = g - h * (self.sums(g).sum() / total_h)
        squares_g, squares_h = (_by_category(self.sums(own * own)) for own in (g, h))
        return Sums(self.sums(g), cell_h, squares_g, squares_h, exponent)

    def _normalised(self, values: Floats) -> tuple[Floats, int]:
        """Divide by the power of two that brings the largest of all members' just under 1."""
        exponent = self._largest_exponent(values)
        return _times_power_of_two(values, -exponent), exponent

    def _largest_exponent(self, values: Floats) -> int:
        largest = np.array([counting.largest_size(np.ascontiguousarray(values))])
        return math.frexp(self.communicator.reduce(largest, np.maximum)[0])[1]

    def sums(self, values: Floats) -> Floats:
        """Return those of each cell."""
        values, cells = np.ascontiguousarray(values), np.asarray(self.cells, np.int64)
        exponent = self._largest_exponent(values)
        sums = counting.sum_rounded(
            cells, values, N_FOLDS * len(self.counts), self._bits - exponent
        )
        return np.ldexp(self.communicator.reduce(sums).astype(np.float64), exponent - self._bits)


class Term(NamedTuple):
    """What a GPU computes of each row: h or else g - slope * h, times a power of a contrast, and
    maybe the square of that.

    Here h is the weighted hessian over 2^h_exponent, and g the negated gradient likewise.
    """

    gradients: DeviceArray
    hessians: DeviceArray
    weights: DeviceArray | None
    g_exponent: int = 0
    h_exponent: int = 0
    slope: float = 0.0
    is_hessian: bool = False
    is_squared: bool = False
    power: int = 0
    bins: DeviceArray | None = None
    by_bin: DeviceArray | None = None


@dataclass(frozen=True)
class DeviceGrouping(Grouping):
    """Takes the same sums on a GPU, where the derivatives may already lie, for one process."""

    on_gpu: DeviceArray  # the cells again
    kernels: Any
    n_threads: int

    @classmethod
    def of_codes(
        cls, codes: NDArray[np.integer], categories: Indices, n: int, key: int, placement: Placement
    ) -> Grouping:
        """Each row has the category `categories[code]`."""
        kernels, n_threads = cuda().Kernels(placement.gpu), placement.n_threads
        given = cuda().to_device(codes, placement.gpu, n_threads)
        cells, counts = kernels.deal_cells(given, categories, n, N_FOLDS, key)
        narrow = cuda().DeviceArray.empty(cells.shape, code_type(N_FOLDS * n), placement.gpu)
        cuda().copy(cells, narrow, 1)
        return cls(narrow.to_host(n_threads), counts, ALONE, cells, kernels, n_threads)

    def terms_at(
        self, gradients: Any, hessians: Any, weights: Floats | None, rows: Indices | slice
    ) -> tuple[Floats, Floats]:
        term, _ = self._device_terms(gradients, hessians, weights)
        g, h = (_fetched(own, rows) for own in term[:2])
        if weights is not None:
            g, h = g * weights[rows], h * weights[rows]
        return np.ldexp(-g, -term.g_exponent), np.ldexp(h, -term.h_exponent)

    def moments(
        self, gradients: Any, hessians: Any, weights: Floats | None, contrasts: Sequence[Contrast]
    ) -> Iterator[list[Floats]]:
        g, h = self._device_terms(gradients, hessians, weights)
        for own in contrasts:
            bins = cuda().DeviceArray.empty(own.bins.shape, np.uint16, self.on_gpu.device)
            cuda().copy(self._uploaded(own.bins), bins, 1)
            by_bin = self._uploaded(own.by_bin)
            powers = (g, 1), (h, 1), (h, 2)
            products = [t._replace(power=n, bins=bins, by_bin=by_bin) for t, n in powers]
            yield list(map(self._term_sums, (g, h, *products)))

    def _device_terms(
        self, gradients: Any, hessians: Any, weights: Floats | None
    ) -> tuple[Term, Term]:
        g = Term(*map(self._uploaded, (gradients, hessians, weights)))
        g_exponent, h_exponent = self._exponent(g), self._exponent(g._replace(is_hessian=True))
        g = g._replace(g_exponent=g_exponent, h_exponent=h_exponent)
        return g, g._replace(is_hessian=True)

    def _all_sums(self, gradients: Any, hessians: Any, weights: Floats | None) -> Sums | None:
        g, h = self._device_terms(gradients, hessians, weights)
        cell_h = self._term_sums(h)
        if not (total_h := fsum(_by_category(cell_h))) > 0:
            return None
        g = g._replace(slope=self._term_sums(g).sum() / total_h)
        squares_g, squares_h = (
            _by_category(self._term_sums(own._replace(is_squared=True))) for own in (g, h)
        )
        return Sums(self._term_sums(g), cell_h, squares_g, squares_h, g.g_exponent - g.h_exponent)

    def _uploaded(self, values: Any) -> Any:
        if not isinstance(values, np.ndarray):
            return values
        return cuda().to_device(values, self.on_gpu.device, self.n_threads)

    def _exponent(self, term: Term) -> int:
        return math.frexp(self.kernels.largest_term(term))[1]

    def _term_sums(self, term: Term) -> Floats:
        exponent, bits = self._exponent(term), self._bits
        sums = self.kernels.sum_terms(term, self.on_gpu, len(self.counts), N_FOLDS, exponent, bits)
        return np.ldexp(sums.astype(np.float64), exponent - bits)


def _fetched(values: DeviceArray, rows: Indices | slice) -> NDArray[Any]:
    """A slice stands for all rows."""
    fetched: NDArray[Any] = download(values, None if isinstance(rows, slice) else rows)
    return fetched


def _times_power_of_two(values: Floats, exponent: int) -> Floats:
    """A product is many times as quick as ldexp, and equals it if the factor is a normal float."""
    return (
        values * math.ldexp(1.0, exponent) if abs(exponent) < 1022 else np.ldexp(values, exponent)
    )


def _by_category(cells: Floats) -> Floats:
    sums: Floats = cells.reshape(-1, N_FOLDS).sum(axis=1)
    return sums
