"""Which rows a round learns from."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bonsai._data.rows import Rows
from bonsai._data.selection import value_at
from bonsai._data.weights import Weights
from bonsai._runtime.aliases import Floats
from bonsai._runtime.communicator import ALONE, Communicator
from bonsai._training.settings import Purpose, Settings


def bernoulli_flags(
    settings: Settings, round_index: int, n_rows: int, communicator: Communicator = ALONE
) -> NDArray[np.uint8]:
    """Return on the host the rows that an engine's `sample_rows` selects."""
    draw = communicator.uniform(settings.key(Purpose.ROWS, round_index), n_rows)
    return (draw < settings.subsample).view(np.uint8)


class Goss(NamedTuple):
    """One round's sample: the rows kept for their gradients, and the rate of the others."""

    n_top: int
    tie_key: int
    row_key: int
    other_rate: float

    @classmethod
    def of(cls, settings: Settings, n_rows: int, round_index: int) -> Self:
        return cls(
            max(1, round(settings.goss_top_rate * n_rows)),
            settings.key(Purpose.GOSS_TIES, round_index),
            settings.key(Purpose.ROWS, round_index),
            min(1.0, settings.goss_other_rate / (1 - settings.goss_top_rate)),
        )


def goss(
    gradients: Floats, weights: Weights, settings: Settings, round_index: int
) -> tuple[NDArray[np.uint8], Floats]:
    """Keep the rows with the largest gradients and a sample of the others.

    Returns
    -------
    flags, factors : arrays of shape (n_rows,)
        The rows to use, and what to multiply their derivatives by so that sums stay unbiased.
    """
    n_rows, communicator = weights.n_rows, weights.communicator
    n_top, tie_key, row_key, other_rate = Goss.of(settings, weights.n_all_rows, round_index)
    sizes = np.abs(gradients[0])
    for output in gradients[1:]:
        sizes += np.abs(output)
    if weights.integers is not None:
        sizes *= weights.integers

    least = value_at(sizes, weights.n_all_rows - n_top, communicator)
    top, tied = sizes > least, sizes == least
    n_above, n_tied = communicator.reduce(np.array([np.count_nonzero(top), np.count_nonzero(tied)]))
    tie_rate = (n_top - n_above) / n_tied
    top |= tied & (communicator.uniform(tie_key, n_rows) < tie_rate)
    drawn = communicator.uniform(row_key, n_rows) < other_rate
    return (top | drawn).view(np.uint8), np.where(top, 1.0, 1 / other_rate)


def goss_by_query(
    gradients: Floats, rows: Rows, settings: Settings, round_index: int
) -> tuple[NDArray[np.uint8], Floats]:
    """Do the same with whole queries, each as large as its largest weighted gradient."""
    queries = rows.queries
    assert queries is not None
    sizes = np.abs(gradients[0]) if rows.weight is None else np.abs(gradients[0]) * rows.weight
    each = Weights.of(None, queries.count)
    flags, factors = goss(queries.largest(sizes)[np.newaxis], each, settings, round_index)
    return flags[queries.numbers], factors[queries.numbers]
