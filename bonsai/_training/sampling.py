"""Which rows a round learns from."""

import numpy as np
from numpy.typing import NDArray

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


def goss(
    gradients: Floats, weights: Weights, settings: Settings, round_index: int
) -> tuple[NDArray[np.uint8], Floats]:
    """Keep the rows with the largest gradients and a sample of the others.

    Returns
    -------
    flags, factors : arrays of shape (n_rows,)
        The rows to use, and what to multiply their derivatives by so that sums stay unbiased.
    """
    n_rows, communicator, top_rate = weights.n_rows, weights.communicator, settings.goss_top_rate
    sizes = np.abs(gradients[0])
    for output in gradients[1:]:
        sizes += np.abs(output)
    if weights.integers is not None:
        sizes *= weights.integers

    n_top = max(1, round(top_rate * weights.n_all_rows))
    least = value_at(sizes, weights.n_all_rows - n_top, communicator)
    top, tied = sizes > least, sizes == least
    n_above, n_tied = communicator.reduce(np.array([np.count_nonzero(top), np.count_nonzero(tied)]))
    tie_rate = (n_top - n_above) / n_tied
    top |= tied & (
        communicator.uniform(settings.key(Purpose.GOSS_TIES, round_index), n_rows) < tie_rate
    )

    other_rate = min(1.0, settings.goss_other_rate / (1 - top_rate))
    drawn = communicator.uniform(settings.key(Purpose.ROWS, round_index), n_rows) < other_rate
    return (top | drawn).view(np.uint8), np.where(top, 1.0, 1 / other_rate)
