"""Keeping the raw scores of some binned rows up to date, where the fit runs."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Protocol

import numpy as np

from bonsai._core.predict import Predictor
from bonsai._data.binned import BinnedMatrix, bin_source
from bonsai._data.rows import Rows
from bonsai._model.ensemble import Ensemble
from bonsai._model.forest import Forest
from bonsai._model.inference import Inference
from bonsai._objectives.base import Objective
from bonsai._runtime.aliases import Floats
from bonsai._runtime.devices import cuda
from bonsai._runtime.vector_code import best_build
from bonsai._training.settings import Settings


class Scored(Protocol):
    """Rows with their current scores: those of a `Booster` or a `Tracker`."""

    rows: Rows

    def scores(self) -> Floats:
        """Return an array of shape (n_outputs, n_rows), valid until the next round."""

    def sum_losses(self) -> Fraction | None:
        """On a GPU alone: return the exact sum of the weighted losses, without sending scores."""


def scores_of(ensemble: Ensemble, rows: Rows, n_threads: int) -> Floats:
    """Return an array of shape (n_outputs, n_rows), which may be read-only and of any layout."""
    if not ensemble.n_rounds:
        return rows.start_scores(ensemble.base_scores)
    assert rows.features is not None
    offsets = None if rows.offsets is None else rows.offsets.T
    return Inference(ensemble).scores(rows.features, offsets, n_threads).T


def add_trees(
    trees: Sequence[Forest], matrix: BinnedMatrix, scores: Floats, n_threads: int
) -> None:
    """Add whole rounds of trees to the scores of a matrix on the host."""
    kernels = best_build("evaluation")
    for index, tree in enumerate(trees):
        own = scores[index % len(scores)]
        if not kernels.add_tree(tree, matrix.mapper, matrix.bins, own, n_threads):
            Predictor(tree, 1).walk(matrix.on_host(), 0, 1, n_threads, own[:, np.newaxis])


class Tracker:
    """Follows a booster on rows that it does not train on. They are binned once."""

    def __init__(
        self, start: Ensemble, rows: Rows, objective: Objective, settings: Settings
    ) -> None:
        assert rows.features is not None
        self.rows, self._objective, self._n_threads = rows, objective, settings.n_threads
        # The members make these together, so each must ask at the same step, whatever its device.
        self._weights = rows.weights
        self._matrix = bin_source(rows.features, start.mapper, settings.placement)
        self._scores = np.array(scores_of(start, rows, settings.n_threads), order="C")

    def add(self, trees: Sequence[Forest]) -> None:
        add_trees(trees, self._matrix, self._scores, self._n_threads)

    def scores(self) -> Floats:
        return self._scores

    def sum_losses(self) -> Fraction | None:
        raise NotImplementedError("The host's metrics read the scores.")


class DeviceTracker(Tracker):
    """Keeps bins, targets, weights and scores on a GPU."""

    def __init__(
        self, start: Ensemble, rows: Rows, objective: Objective, settings: Settings
    ) -> None:
        super().__init__(start, rows, objective, settings)
        self._binned, self._is_fetched = cuda().BinnedRows(self._matrix.bins), True
        self._arrays = [
            cuda().to_device(array, settings.gpu, settings.n_threads)
            for array in (self._scores, rows.targets, self._weights.factors, self._weights.copies)
        ]

    def add(self, trees: Sequence[Forest]) -> None:
        predictor = Predictor(
            trees[0] if len(trees) == 1 else Forest.join(trees), len(self._scores)
        )
        self._binned.add_scores(
            cuda().BinnedForest.of(predictor, self._matrix.mapper), self._arrays[0]
        )
        self._is_fetched = False

    def scores(self) -> Floats:
        if not self._is_fetched:
            cuda().copy(self._arrays[0], self._scores, self._n_threads)
            self._is_fetched = True
        return self._scores

    def sum_losses(self) -> Fraction | None:
        parameters = np.array(self._objective.parameters)
        return self._binned.sum_losses(self._objective.code, parameters, *self._arrays)


def track(start: Ensemble, rows: Rows, objective: Objective, settings: Settings) -> Tracker:
    return (Tracker if settings.gpu is None else DeviceTracker)(start, rows, objective, settings)
