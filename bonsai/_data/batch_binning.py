"""Learning the binning of a table that is never whole in memory, as the whole table would give it.

1. The first pass counts the rows and finds what kind each column is.
2. The second counts the categories, and takes the sample for the cuts, whose rows follow from the
   count. A further one finds the values of any feature that is constant in the sample.
3. The last makes the bins; see `BatchBins`.
"""

import functools
import tempfile
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from bonsai._core import cutting
from bonsai._core.binning import read_columns
from bonsai._core.matrix import Table
from bonsai._data import limits
from bonsai._data.bin_mapper import BinMapper
from bonsai._data.binning import (
    MANY_FEATURES,
    SAMPLE_ROWS,
    Binning,
    cut_distinct,
    distinct_values,
    sample_rows,
    uncut,
)
from bonsai._data.checks import as_weights
from bonsai._data.schema import Schema
from bonsai._data.sources import Placement
from bonsai._data.sources.raw import RawTable
from bonsai._data.sources.streams import Passes
from bonsai._data.sparse_cuts import cut_sparse, shown_entries
from bonsai._data.survey import Survey
from bonsai._data.weights import Weights
from bonsai._runtime import disk
from bonsai._runtime.aliases import Floats, Indices
from bonsai._runtime.communicator import ALONE

_FEATURES_AT_ONCE = 16
_MOST_SAMPLE_BYTES = 2**29  # in memory; a wide table's sample waits in a temporary file


class BatchedTable:
    """A table that is read in batches. The constructor takes the first pass.

    Attributes
    ----------
    survey : Survey
    is_sparse : bool
    """

    def __init__(self, passes: Passes, params: Mapping[str, Any], sample_weight: Any) -> None:
        self._passes, self._params, self.survey = passes, params, Survey(params)
        self._weight, self._is_float32 = None, True
        if hasattr(sample_weight, "__len__"):
            self._weight = as_weights(sample_weight, len(sample_weight), "sample_weight")
        passes.read(self._note)
        self.survey.close(n_rows := passes.n_rows)
        limits.check_shape(*self.survey.shape)
        given = sample_weight if self._weight is None else self._weight
        self._weight = as_weights(given, n_rows, "sample_weight")
        self._weights = Weights.of_positive(self._weight, n_rows)

    def _note(self, batch: RawTable, span: slice) -> None:
        self.is_sparse = batch.is_sparse
        self._is_float32 &= batch.is_float32
        self.survey.note(batch, self._weighing(span))

    def _weighing(self, span: slice) -> Indices | None:
        """Return a batch's rows of positive weight, or None for all."""
        return None if self._weight is None else np.flatnonzero(self._weight[span])

    def _read_weighing(self, take: Callable[[RawTable, Indices, slice], None]) -> None:
        """Give `take` each batch, its rows of positive weight, and their place among all such."""
        end = 0

        def take_next(batch: RawTable, span: slice) -> None:
            nonlocal end
            if (rows := self._weighing(span)) is None:
                rows = np.arange(batch.shape[0])
            end += len(rows)
            take(batch, rows, slice(end - len(rows), end))

        self._passes.read(take_next)

    def _count(self, schema: Schema, batch: RawTable, rows: Indices, span: slice) -> None:
        integers = self._weights.integers
        self.survey.count(batch, schema, rows, None if integers is None else integers[span])

    def recall(self, schema: Schema, max_bin: int) -> Schema:
        """Return a reference's schema, as `RawTable.recall_categories` does."""
        if any(own.forgotten for own in schema.categories.values()):
            self._read_weighing(functools.partial(self._count, schema))
        return self.survey.recall_categories(schema, None, self._weights, max_bin)

    def learn(self, outline: Schema, placement: Placement) -> Binning:
        weights, max_bin = self._weights, int(self._params["max_bin"])
        # The sample is taken before the categories are counted. Their features need no cuts.
        early = self.survey.learn_schema(outline, self._params, None, weights)
        is_sampled = weights.n_rows > SAMPLE_ROWS
        picks = sample_rows(weights.n_rows) if is_sampled else np.arange(weights.n_rows)
        sample = self._take_sample(early, picks, placement.folder)
        schema = self.survey.learn_schema(outline, self._params, None, weights)
        integers = None if weights.integers is None else weights.integers[picks]
        thins, n_threads = schema.n_features > MANY_FEATURES, placement.n_threads
        if self.is_sparse:
            whole = functools.partial(self._read_entries, schema) if is_sampled else None
            parts = schema.n_codes, max_bin, thins, n_threads, ALONE
            return Binning(schema, cut_sparse(sample, integers, whole, *parts))
        cuts, step = [], _FEATURES_AT_ONCE * n_threads
        for first in range(0, len(sample), step):
            some = Table(sample[first : first + step].T)
            cuts += cutting.find_cuts(some, integers, max_bin - 1, n_threads, thins)
            disk.release()
        del sample, some
        if is_sampled and (features := uncut(cuts, schema)):
            for feature, values in self._read_distinct(schema, features).items():
                cuts[feature] = cut_distinct(values, max_bin, ALONE)
        return Binning(schema, BinMapper.from_cuts(cuts, max_bin, schema.n_codes))

    def _take_sample(self, schema: Schema, picks: Indices, folder: str | None) -> Any:
        """Take the second pass. Return a sparse `Table`, or an array of the features' columns."""
        shape, parts = (0 if self.is_sparse else schema.n_features, len(picks)), []
        dtype = np.dtype(np.float32 if self._is_float32 else np.float64)
        if folder is None and shape[0] * shape[1] * dtype.itemsize > _MOST_SAMPLE_BYTES:
            folder = tempfile.gettempdir()
        columns = disk.empty(shape, dtype, folder)

        def take(batch: RawTable, rows: Indices, span: slice) -> None:
            self._count(schema, batch, rows, span)
            start, end = picks.searchsorted([span.start, span.stop])
            table = batch.source(schema).take(rows[picks[start:end] - span.start]).on_host()
            if self.is_sparse:
                parts.append(shown_entries(table))
                return
            for first in range(0, len(columns), _FEATURES_AT_ONCE):
                own = columns[first : first + _FEATURES_AT_ONCE, start:end]
                read_columns(table, first, block := np.empty(own.shape, dtype))
                own[:] = block
                disk.release()

        self._read_weighing(take)
        if self.is_sparse:
            return Table(sparse.vstack(parts, "csr"), None, schema.missing)
        return columns

    def _read_distinct(self, schema: Schema, features: list[int]) -> dict[int, Floats]:
        found = {feature: np.empty(0) for feature in features}

        def take(batch: RawTable, rows: Indices, _: slice) -> None:
            table = batch.source(schema).take(rows).on_host()
            for feature, earlier in found.items():
                found[feature] = np.union1d(earlier, distinct_values(table, feature))

        self._read_weighing(take)
        return found

    def _read_entries(self, schema: Schema, features: Indices) -> Any:
        parts = []

        def take(batch: RawTable, rows: Indices, _: slice) -> None:
            parts.append(shown_entries(batch.source(schema).take(rows).on_host(), features))

        self._read_weighing(take)
        return sparse.vstack(parts, "csr")
