"""Taking rows through an ensemble, by whichever kernel suits their number and place."""

import functools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bonsai._core.matrix import Table
from bonsai._core.predict import Predictor
from bonsai._core.row_predict import RowScorer
from bonsai._core.shap import Explainer
from bonsai._core.sparse_predict import SparsePredictor
from bonsai._data.dataset import Dataset
from bonsai._data.features import Features, read_features
from bonsai._data.row_reader import RowReader
from bonsai._data.sources import Placement, Source
from bonsai._data.sources.host import HostSource
from bonsai._model import on_device
from bonsai._model.ensemble import Ensemble
from bonsai._runtime.aliases import Floats, Indices
from bonsai._runtime.devices import cuda
from bonsai._runtime.memory import check_memory
from bonsai._runtime.threads import resolve_threads
from bonsai._runtime.vector_code import best_build

_BLOCK_ROWS = 64  # what one thread takes at a time
_READ_COST = 6  # of finding a feature in a sparse row, in splits that test an entry
_MANY_ROWS = 200  # enough to repay turning their values into bytes


class Inference:
    """The kernels of one ensemble. Each is laid out when first needed, and threads can share it.

    `read` checks X and gives a source, which the other methods take. Offsets and scores have shape
    (n_rows, n_outputs). Every kernel adds up as training does, so all give the same bits.
    """

    def __init__(self, ensemble: Ensemble) -> None:
        self._ensemble, self._binning = ensemble, ensemble.binning
        self._given: tuple[Any, Floats] | None = None

    @functools.cached_property
    def predictor(self) -> Predictor:
        return Predictor(self._ensemble.forest, self._ensemble.n_outputs)

    @functools.cached_property
    def row_scorer(self) -> RowScorer:
        schema, base_scores = self._ensemble.schema, self._ensemble.base_scores
        takes_arrays = schema.names is None and schema.is_plain and not self._ensemble.has_offsets
        return RowScorer(
            self.predictor, base_scores, schema.n_features, schema.missing, takes_arrays
        )

    @functools.cached_property
    def row_reader(self) -> RowReader | None:
        return None if self._ensemble.has_offsets else RowReader.of(self._ensemble.schema)

    @functools.cached_property
    def byte_predictor(self) -> Any:
        """None if the forest does not fit in bytes."""
        return best_build("byte_predict").lay_out(self.predictor, self._ensemble.forest)

    @functools.cached_property
    def sparse_predictor(self) -> SparsePredictor:
        schema = self._ensemble.schema
        is_missing = schema.missing == 0 or schema.unstored_is_missing
        return SparsePredictor(self.predictor, np.nan if is_missing else 0)

    @functools.cached_property
    def binned_forest(self) -> Any:
        """For a GPU; None if the forest cannot read bins."""
        return cuda().BinnedForest.of(self.predictor, self._ensemble.mapper)

    @functools.cached_property
    def explainer(self) -> Explainer:
        self._ensemble.forest.require_statistics("SHAP values")
        return Explainer(self.predictor, self._ensemble.forest.cover)

    def read(self, X: Any, owner: str = "the model") -> Features:
        is_binned = isinstance(X, Dataset)  # by categories that may have been saved and recalled
        return read_features(
            X, self._ensemble.discreet.binning if is_binned else self._binning, owner
        )

    @contextmanager
    def given(self, X: Any, scores: Floats) -> Iterator[None]:
        """Meanwhile answer for this very X with scores that a fit has kept, offsets included."""
        self._given = X, scores
        try:
            yield
        finally:
            self._given = None

    def ready_scores(self, X: Any, offset: Any) -> Floats | None:
        """Return X's scores if they need no `read`: they are given, or it is a few usual rows."""
        if self._given is not None:
            return np.array(self._given[1], order="C") if X is self._given[0] else None
        if offset is not None:
            return None
        if (scores := self.row_scorer.score_array(X)) is not None:
            return scores
        if (reader := self.row_reader) is None or (rows := reader.features(X)) is None:
            return None
        return self.row_scorer.score_lists(rows, reader.is_raw)

    def scores(
        self,
        source: Source,
        offsets: Floats | None,
        n_jobs: int | None,
        n_rounds: int | None = None,
        device: str = "cpu",
    ) -> Floats:
        """Return the base and the offset, plus the trees of the first `n_rounds`, or of all."""
        ensemble = self._ensemble
        end = len(ensemble.forest) if n_rounds is None else int(n_rounds) * ensemble.n_outputs
        if (by_entries := self._sparse_rows(source)) is not None:
            sums = self._start(source, offsets)
            self.sparse_predictor.walk(by_entries, 0, end, _threads(source, n_jobs, end), sums)
            return sums
        is_plain = offsets is None and n_rounds is None and source.gpu is None
        if is_plain and (few := self.row_scorer.score_table(source.on_host())) is not None:
            return few
        is_large = source.shape[0] * end >= on_device.LEAST_SCORED
        if n_rounds is None and (placement := self._placement(source, n_jobs, device, is_large)):
            start = ensemble.base_scores if offsets is None else self._start(source, offsets)
            scores = on_device.scores(self.binned_forest, ensemble.mapper, source, placement, start)
            if scores is not None:
                return scores
        scores, n_threads = self._start(source, offsets), _threads(source, n_jobs, end)
        if len(scores) >= _MANY_ROWS and self.byte_predictor is not None:
            self.byte_predictor.add_scores(source.on_host(), end, n_threads, scores)
        else:
            self.predictor.walk(source.on_host(), 0, end, n_threads, scores)
        return scores

    def stages(
        self, source: Source, offsets: Floats | None, n_jobs: int | None
    ) -> Iterator[Floats]:
        """Yield the scores after each round."""
        scores, step = self._start(source, offsets), self._ensemble.n_outputs
        table = source.on_host()
        matrix, rows, missing, mapper, columns = table.parts
        if table.is_sparse and mapper is None:  # a round reads few of the columns
            table = Table(matrix.tocsc(), rows, missing, None, columns)
        for first in range(0, len(self._ensemble.forest), step):
            n_threads = _threads(source, n_jobs, step)
            self.predictor.walk(table, first, first + step, n_threads, scores)
            yield scores.copy()

    def leaves(self, source: Source, n_jobs: int | None, first: int, end: int) -> NDArray[np.int32]:
        """Return the leaf that each row reaches in trees `first` to `end` - 1."""
        leaves = np.empty((source.shape[0], end - first), np.int32)
        n_threads = _threads(source, n_jobs, end - first)
        if end - first > 1 and (by_entries := self._sparse_rows(source)) is not None:
            self.sparse_predictor.walk(by_entries, first, end, n_threads, leaves=leaves)
        else:
            self.predictor.walk(source.on_host(), first, end, n_threads, leaves=leaves)
        return leaves

    def contributions(
        self, source: Source, offsets: Floats | None, n_jobs: int | None, device: str = "cpu"
    ) -> Floats:
        """Return SHAP values of shape (n_rows, n_outputs, n_columns + 1), with the base last."""
        ensemble, explainer, n_rows = self._ensemble, self.explainer, source.shape[0]
        n_leaves = len(ensemble.forest.value)
        values = np.zeros((n_rows, ensemble.n_outputs, ensemble.mapper.n_features + 1))
        is_large = n_rows * n_leaves >= on_device.LEAST_EXPLAINED
        placement = self._placement(source, n_jobs, device, is_large)
        if not placement or not on_device.explain(
            self.binned_forest, explainer, ensemble.mapper, source, placement, values
        ):
            explainer.explain(source.on_host(), values, _threads(source, n_jobs, n_leaves))
        values[:, :, -1] = self._start(source, offsets) + explainer.expected
        return ensemble.schema.spread(values)

    def used_contributions(
        self, source: Source, offsets: Floats | None, n_jobs: int | None
    ) -> tuple[Floats, Indices]:
        """Return `contributions` of only the columns that the trees read, and those columns."""
        ensemble, features = self._ensemble, self.predictor.used_features
        columns, first, owners = np.unique(
            ensemble.schema.feature_columns[features], return_index=True, return_inverse=True
        )
        places, width = owners.astype(np.int32), len(columns) + 1
        further = np.setdiff1d(np.arange(len(features)), first)  # of a column with several
        places[further] = width + np.arange(len(further))
        values = np.zeros((source.shape[0], ensemble.n_outputs, width + len(further)))
        n_threads = _threads(source, n_jobs, len(ensemble.forest.value))
        self.explainer.explain(source.on_host(), values, n_threads, places)
        for feature in further:
            values[:, :, owners[feature]] += values[:, :, places[feature]]
        values[:, :, width - 1] = self._start(source, offsets) + self.explainer.expected
        return values[:, :, :width], columns

    def interactions(self, source: Source, offsets: Floats | None, n_jobs: int | None) -> Floats:
        """Return SHAP interaction values: a matrix in place of each row of `contributions`."""
        ensemble, explainer, n_rows = self._ensemble, self.explainer, source.shape[0]
        width, features = ensemble.schema.n_columns + 1, self.predictor.used_features
        places = ensemble.schema.feature_columns[features].astype(np.int32)
        shape = n_rows, ensemble.n_outputs, width, width
        n_threads = _threads(source, n_jobs, len(ensemble.forest.value))
        n_working = min(n_rows, _BLOCK_ROWS * n_threads) * math.comb(len(np.unique(places)), 2)
        check_memory(
            8 * (math.prod(shape) + n_working),
            f"predict_interactions of {n_rows:,} rows and {width - 1:,} columns",
            f"Each row gives {math.prod(shape[1:]):,} values. Pass fewer rows at a time, or fit on "
            "fewer columns.",
        )
        table = source.on_host()
        totals = np.ascontiguousarray(self.contributions(HostSource(table), offsets, n_jobs))
        values = np.zeros(shape)
        explainer.explain_pairs(table, totals, values, n_threads, places)
        values[:, :, -1, -1] = totals[:, :, -1]
        return values

    def _sparse_rows(self, source: Source) -> Table | None:
        """Return the rows for `sparse_predictor`, if it can take them and is the quickest."""
        if not isinstance(source, HostSource) or not source.table.is_sparse:
            return None
        matrix, rows, missing, mapper, columns = source.table.parts
        if mapper is not None or columns:
            return None
        n_tested = len(self._ensemble.forest.feature) * matrix.nnz / math.prod(matrix.shape)
        if n_tested > _READ_COST * len(self.predictor.used_features):
            return None
        return source.table if matrix.format == "csr" else Table(matrix.tocsr(), rows, missing)

    def _start(self, source: Source, offsets: Floats | None) -> Floats:
        base_scores = self._ensemble.base_scores
        scores = np.empty((source.shape[0], len(base_scores)))
        scores[:] = base_scores if offsets is None else base_scores + offsets
        return scores

    def _placement(
        self, source: Source, n_jobs: int | None, device: str, is_large: bool
    ) -> Placement | None:
        """Return the GPU that should take the rows, if one should."""
        gpu = on_device.choose_gpu(source, device, is_large)
        if gpu is None or self.binned_forest is None:
            return None
        return Placement(gpu, _threads(source, n_jobs, source.shape[1]))


def _threads(source: Source, n_jobs: int | None, work_per_row: int) -> int:
    n_rows = source.shape[0]
    return 1 if n_rows <= _BLOCK_ROWS else resolve_threads(n_jobs, n_rows * work_per_row)
