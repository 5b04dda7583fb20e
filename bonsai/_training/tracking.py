"""Keeping the raw scores of some binned rows up to date, where the fit runs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from bonsai._core.predict import Predictor
from bonsai._data.bin_mapper import BinMapper
from bonsai._data.binned import BinnedMatrix, bin_source
from bonsai._data.device_scores import DeviceScores, Raw
from bonsai._data.rows import Rows
from bonsai._data.sparse_bins import SparseBins
from bonsai._data.sparse_rows import sparse_rows
from bonsai._model.ensemble import Ensemble
from bonsai._model.forest import Forest
from bonsai._model.inference import Inference
from bonsai._runtime.aliases import Floats
from bonsai._runtime.devices import cuda
from bonsai._runtime.vector_code import best_build
from bonsai._training.settings import Settings


class Scored(Protocol):
    """Rows with their current scores: those of a `Booster` or a `Tracker`."""

    rows: Rows

    def scores(self) -> Floats:
        """Return an array of shape (n_outputs, n_rows), valid until the next round."""

    def raw(self) -> Raw:
        """Return the same where the fit keeps them."""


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
    """Add whole rounds, as `Booster.add_round` gives them, to a host matrix's scores."""
    for index, tree in enumerate(trees):
        if len(tree) == 1:
            _add_tree(tree, matrix, scores[index % len(scores)], n_threads)
            continue
        # The round's trees have the same splits, so one walk finds the leaves of all.
        values, leaves = tree.value.reshape(len(tree), -1), np.zeros(scores.shape[1])
        numbered = replace(tree[:1], value=np.arange(values.shape[1], dtype=np.float64))
        _add_tree(numbered, matrix, leaves, n_threads)
        best_build("vector_leaves").add_by_leaf(values, leaves.astype(np.int32), scores, n_threads)


def _add_tree(tree: Forest, matrix: BinnedMatrix, scores: Floats, n_threads: int) -> None:
    if not best_build("evaluation").add_tree(tree, matrix.mapper, matrix.bins, scores, n_threads):
        Predictor(tree, 1).walk(matrix.on_host(), 0, 1, n_threads, scores[:, np.newaxis])


class Tracker:
    """Follows a booster on rows that it does not train on. They are binned once."""

    def __init__(self, start: Ensemble, rows: Rows, matrix: BinnedMatrix, n_threads: int) -> None:
        self.rows, self._matrix, self._n_threads = rows, matrix, n_threads
        self._scores = np.array(scores_of(start, rows, n_threads), order="C")

    def translate(self, trees: Sequence[Forest]) -> Any:
        """Return whole rounds as `add` takes them, in every tracker of the fit."""
        return trees

    def add(self, trees: Any) -> None:
        add_trees(trees, self._matrix, self._scores, self._n_threads)

    def scores(self) -> Floats:
        return self._scores

    def raw(self) -> Raw:
        return self._scores


class DeviceTracker(Tracker):
    """Keeps the bins and the scores on a GPU."""

    def __init__(
        self, start: Ensemble, rows: Rows, matrix: BinnedMatrix, n_threads: int, gpu: int
    ) -> None:
        super().__init__(start, rows, matrix, n_threads)
        if isinstance(matrix.bins, SparseBins):
            kernels = cuda().SparseBinnedRows(sparse_rows(matrix.bins, gpu, n_threads))
        else:
            kernels = cuda().BinnedRows(matrix.bins)
        self._raw = DeviceScores(cuda().to_device(self._scores, gpu, n_threads), kernels, n_threads)
        self._is_fetched = True

    def translate(self, trees: Sequence[Forest]) -> Any:
        return binned_forest(trees, len(self._scores), self._matrix.mapper)

    def add(self, trees: Any) -> None:
        self._raw.kernels.add_scores(trees, self._raw.array)
        self._is_fetched = False

    def scores(self) -> Floats:
        if not self._is_fetched:
            self._scores, self._is_fetched = self._raw.to_host(), True
        return self._scores

    def raw(self) -> Raw:
        return self._raw


def binned_forest(trees: Sequence[Forest], n_outputs: int, mapper: BinMapper) -> Any:
    """Return whole rounds, as `Booster.add_round` gives them, as a GPU runs them."""
    predictor = Predictor(trees[0] if len(trees) == 1 else Forest.join(trees), n_outputs)
    return cuda().BinnedForest.of(predictor, mapper)


def track(start: Ensemble, rows: Rows, settings: Settings) -> Tracker:
    assert rows.features is not None
    matrix = bin_source(rows.features, start.mapper, settings.placement)
    if settings.gpu is None:
        return Tracker(start, rows, matrix, settings.n_threads)
    return DeviceTracker(start, rows, matrix, settings.n_threads, settings.gpu)
