"""The scores of the validation rows, kept where the fit runs."""

import numpy as np

from bonsai._core.predict import Predictor
from bonsai._data.binner import Binner
from bonsai._data.checks import Floats
from bonsai._data.device_table import host_table
from bonsai._model.model import Model
from bonsai._runtime.devices import cuda
from bonsai._training.booster import Change
from bonsai._training.objectives import Objective
from bonsai._training.rows import Rows
from bonsai._training.settings import Settings


class Validation:
    """Follows a booster's changes on the host."""

    def __init__(self, start: Model, rows: Rows, objective: Objective, settings: Settings) -> None:
        self._rows, self._objective, self._n_threads = rows, objective, settings.n_threads
        self._scores = rows.scores_of(start, settings.n_threads)

    def add(self, change: Change) -> None:
        change.apply(host_table(self._rows.table), self._scores, self._n_threads)

    def scores(self) -> Floats:
        """Return an array of shape (n_rows, n_outputs), valid until the next change."""
        return self._scores

    def mean_loss(self) -> float:
        return self._objective.mean_loss(self._rows, self.scores(), self._n_threads)


class DeviceValidation(Validation):
    """Keeps bins, targets, weights and scores on a GPU, which reports only the loss."""

    def __init__(self, start: Model, rows: Rows, objective: Objective, settings: Settings) -> None:
        super().__init__(start, rows, objective, settings)
        binner = Binner(settings.gpu, settings.n_threads, settings.overrides.chunk_bytes)
        self._cuts = start._cuts
        self._binned = cuda().BinnedRows(binner.assign(rows.table, self._cuts))
        self._arrays = [
            cuda().to_device(array, settings.gpu, settings.n_threads)
            for array in (self._scores.T, rows.targets, rows.weights.factors, rows.weights.copies)
        ]

    def add(self, change: Change) -> None:
        predictor = Predictor(change.forest, self._objective.n_outputs)
        self._binned.add_scores(cuda().BinnedForest.of(predictor, self._cuts), self._arrays[0])

    def scores(self) -> Floats:
        cuda().copy(self._arrays[0].T, self._scores, self._n_threads)
        return self._scores

    def mean_loss(self) -> float:
        objective = self._objective
        if objective.can_cross:
            return super().mean_loss()
        parameters = np.array(objective.parameters)
        total = self._binned.sum_losses(objective.code, parameters, *self._arrays)
        return objective.scale * self._rows.weights.divide(total)
