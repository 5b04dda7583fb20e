"""The rows that a fit learns from or watches."""

from dataclasses import dataclass

import numpy as np

from bonsai._data.checks import Floats
from bonsai._data.cuts import Bins, Cuts
from bonsai._data.device_table import AnyTable
from bonsai._data.weights import Weights
from bonsai._model.model import Model
from bonsai._runtime.devices import DeviceArray


@dataclass(frozen=True)
class Rows:
    """Rows of positive weight.

    Attributes
    ----------
    targets : array of shape (n_targets, n_rows)
        A classifier's are the indices of the labels.
    offsets : array of shape (n_rows, n_outputs), or None
    """

    table: AnyTable
    targets: Floats
    weights: Weights
    offsets: Floats | None

    def start_scores(self, base_scores: Floats) -> Floats:
        """Return the scores before any tree, of shape (n_rows, n_outputs); maybe read-only."""
        if self.offsets is None:
            return np.broadcast_to(base_scores, (self.weights.n_rows, len(base_scores)))
        return base_scores + self.offsets

    def scores_of(self, model: Model, n_threads: int) -> Floats:
        """Return a model's scores, in an array of their own."""
        if not model.n_rounds:
            return np.array(self.start_scores(model.base_scores), order="C")
        return model._scores(self.table, self.offsets, n_threads)


@dataclass(frozen=True)
class TrainingRows(Rows):
    """Rows with their cuts. `bins` has shape (n_features, n_rows), and is where the fit runs."""

    bins: Bins | DeviceArray
    cuts: Cuts

    @property
    def mapper(self) -> Cuts:
        return self.cuts

    @property
    def shape(self) -> tuple[int, int]:
        return self.table.shape
