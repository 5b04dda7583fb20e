"""Row weights in the forms that integer sums need."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np

from bonsai._core.exact import exact_sum
from bonsai._data.checks import Floats, Indices


@dataclass(frozen=True)
class Weights:
    """Positive weights, or none.

    A row's derivatives are multiplied by its factor, rounded, then multiplied by its copies.
    Small whole weights are copies, so they give exactly the model of repeated rows. Any others
    are factors. At most one of the two is set.

    Attributes
    ----------
    integers : array or None
        The weights as multiples of `unit`, for cuts, quantiles and cover. They total under 2^51.
    """

    n_rows: int
    total: Fraction
    copies: Indices | None = None
    factors: Floats | None = None
    integers: Indices | None = None
    unit: float = 1.0

    @classmethod
    def of(cls, weights: Floats | None, n_rows: int) -> Self:
        if weights is None or (weights == 1).all():
            return cls(n_rows, Fraction(n_rows))
        weights = np.ascontiguousarray(weights)
        total = exact_sum(weights)
        assert total is not None
        if total <= 2**16 + 16 * n_rows and (weights == np.rint(weights)).all():
            copies = weights.astype(np.int64)
            return cls(n_rows, total, copies=copies, integers=copies)
        shift = min(50 - math.frexp(total)[1], 1074)
        integers = np.maximum(np.rint(np.ldexp(weights, shift)), 1).astype(np.int64)
        return cls(n_rows, total, factors=weights, integers=integers, unit=math.ldexp(1, -shift))

    def mean(self, values: Floats, n_threads: int = 1) -> float:
        """Return the weighted mean, whatever the order of rows; NaN if a term is not finite."""
        with np.errstate(over="ignore"):
            terms = np.ascontiguousarray(values if self.factors is None else values * self.factors)
        return self.divide(exact_sum(terms, self.copies, n_threads))

    def divide(self, total: Fraction | None) -> float:
        """Return the mean, given an exact weighted sum."""
        return math.nan if total is None else float(total / self.total)

    def by_class(self, labels: Floats | Indices, n_classes: int) -> Floats:
        """Return each class's weight in units. Sums of `integers` are exact in float64."""
        totals = np.bincount(labels.astype(np.intp), self.integers, n_classes)
        return totals.astype(np.float64)
