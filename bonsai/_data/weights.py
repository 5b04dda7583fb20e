"""Row weights in the forms that integer sums need."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np

from bonsai._core import counting
from bonsai._core.exact import exact_sum
from bonsai._runtime.aliases import Floats, Indices
from bonsai._runtime.communicator import ALONE, Communicator


@dataclass(frozen=True)
class Weights:
    """Positive weights, or none.

    A row's derivatives are multiplied by its factor, rounded, then multiplied by its copies.
    Small whole weights are copies, so they give exactly the model of repeated rows. Any others
    are factors. At most one of the two is set.

    Attributes
    ----------
    n_rows : int
        Those that this process holds. The total and the methods cover all of `communicator`'s.
    integers : array or None
        The weights as multiples of `unit`, for cuts, quantiles and cover. They total under 2^51.
    n_threads : int
        That a pass over these rows may take.
    """

    n_rows: int
    total: Fraction
    communicator: Communicator
    copies: Indices | None = None
    factors: Floats | None = None
    integers: Indices | None = None
    unit: float = 1.0
    n_threads: int = 1

    @classmethod
    def of(
        cls,
        weights: Floats | None,
        n_rows: int,
        communicator: Communicator = ALONE,
        may_repeat: bool = True,
        n_threads: int = 1,
    ) -> Self:
        n_all_rows = communicator.count(n_rows)
        if weights is None or not communicator.any(_differ_from_one(weights)):
            return cls(n_rows, Fraction(n_all_rows), communicator, n_threads=n_threads)
        weights = np.ascontiguousarray(weights)
        total = communicator.add_exact(exact_sum(weights, None, n_threads))
        assert total is not None
        is_small = may_repeat and total <= 2**16 + 16 * n_all_rows
        if is_small and not communicator.any(not counting.are_whole(weights)):
            copies = weights.astype(np.int64)
            return cls(
                n_rows, total, communicator, copies=copies, integers=copies, n_threads=n_threads
            )
        shift = min(50 - math.frexp(total)[1], 1074)
        integers = counting.round_weights(weights, shift, n_threads)
        unit = math.ldexp(1, -shift)
        return cls(
            n_rows,
            total,
            communicator,
            factors=weights,
            integers=integers,
            unit=unit,
            n_threads=n_threads,
        )

    @classmethod
    def of_positive(cls, weights: Floats | None, n_rows: int) -> Self:
        """Return those of the rows whose weight is not zero."""
        positive = None if weights is None else weights[weights > 0]
        return cls.of(positive, n_rows if positive is None else len(positive))

    @property
    def n_all_rows(self) -> int:
        return self.communicator.count(self.n_rows)

    @property
    def n_repeated_rows(self) -> int:
        """The rows of all members, with each counted as often as it has copies."""
        return self.n_all_rows if self.copies is None else int(self.total)

    def mean(self, values: Floats, n_threads: int = 1) -> float:
        """Return the weighted mean, whatever the order of rows; NaN if a term is not finite."""
        with np.errstate(over="ignore"):
            terms = np.ascontiguousarray(values if self.factors is None else values * self.factors)
        return self.divide(self.communicator.add_exact(exact_sum(terms, self.copies, n_threads)))

    def divide(self, total: Fraction | None) -> float:
        """Return the mean, given an exact weighted sum."""
        if total is None:
            return math.nan
        (above, below), (weight, unit) = total.as_integer_ratio(), self.total.as_integer_ratio()
        return above * unit / (below * weight)  # rounded once, and quicker than with fractions

    def by_class(self, labels: Floats | Indices, n_classes: int, n_threads: int = 1) -> Floats:
        """Return each class's weight in units. Sums of `integers` are exact in float64."""
        own = counting.sum_by_index(labels, self.integers, n_classes, 0, n_threads)
        return self.communicator.reduce(own).astype(np.float64)


def _differ_from_one(weights: Floats) -> bool:
    """Look at the first few before all the others: that usually settles it."""
    return bool((weights[:64] != 1).any() or (weights != 1).any())
