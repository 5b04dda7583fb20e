"""The rows that a fit learns from or watches."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bonsai._core.matrix import Table
from bonsai._data.checks import Floats
from bonsai._data.cuts import Bins, Cuts
from bonsai._data.weights import Weights


@dataclass(frozen=True)
class Rows:
    """Rows of positive weight.

    Attributes
    ----------
    targets : array of shape (n_targets, n_rows)
        A classifier's are the indices of the labels.
    offsets : array of shape (n_rows, n_outputs), or None
    """

    table: Table
    targets: Floats
    weights: Weights
    offsets: Floats | None

    def start_scores(self, base_scores: Floats) -> Floats:
        """Return the scores before any tree, of shape (n_rows, n_outputs); maybe read-only."""
        if self.offsets is None:
            return np.broadcast_to(base_scores, (self.weights.n_rows, len(base_scores)))
        return base_scores + self.offsets


@dataclass(frozen=True)
class TrainingRows(Rows):
    """Rows with their cuts. `bins` has shape (n_features, n_rows), or is left to a GPU to make."""

    bins: Bins | None
    cuts: Cuts

    @property
    def n_bins(self) -> NDArray[np.int32]:
        return self.cuts.n_bins
