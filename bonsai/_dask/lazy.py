"""Predicting from a Dask collection, a partition at a time and only when asked."""

import copy
import math
from dataclasses import replace
from typing import Any

import dask
import dask.array
import numpy as np
from scipy import sparse

from bonsai._dask import partitions
from bonsai._dask.cards import device_to_predict_on
from bonsai._dask.collections import as_delayed, has_rows, in_step, is_frame, known_lengths
from bonsai._data import checks
from bonsai._data.labels import Labels, check_labels
from bonsai._estimators.base import BaseBonsai, with_model
from bonsai._model.model import ensemble_of


def by_partition(estimator: BaseBonsai, method: str, X: Any, offset: Any) -> Any:
    """Return a Dask array of what an ordinary estimator's method gives for each partition.

    Where that is a list of arrays, return a list of Dask arrays.
    """
    is_by_row = has_rows(offset)
    given = in_step({"X": X, "offset": offset} if is_by_row else {"X": X})
    X, offset = given["X"], given.get("offset", offset)
    schema, owner = ensemble_of(estimator.model_).schema, type(estimator).__name__
    has_labels = is_frame(X)
    labels = Labels.of(list(X.columns) if has_labels else None)
    check_labels(labels, schema.labels, owner, is_complete=schema.is_complete)
    if not math.isnan(width := len(X.columns) if has_labels else X.shape[1]):
        checks.check_width(width, schema.n_columns, owner)

    blocks, lengths = as_delayed(X), known_lengths(X)
    offsets = _offsets(offset, lengths, len(blocks)) if is_by_row else [offset] * len(blocks)
    is_sparse = not has_labels and sparse.issparse(dask.array.utils.meta_from_array(X))
    empty = _without_rows(estimator, method, 0.0 if is_by_row else offset, is_sparse)
    shipped = dask.delayed(estimator, traverse=False)
    results = [
        dask.delayed(_predict)(shipped, method, empty, block, own)
        for block, own in zip(blocks, offsets, strict=True)
    ]
    if isinstance(empty, list):
        return [_stack([own[k] for own in results], lengths, meta) for k, meta in enumerate(empty)]
    return _stack(results, lengths, empty)


def _stack(results: list[Any], lengths: list[int] | None, empty: Any) -> dask.array.Array:
    heights: list[Any] = lengths or [math.nan] * len(results)
    return dask.array.concatenate(
        [
            dask.array.from_delayed(result, (height, *empty.shape[1:]), meta=empty)
            for result, height in zip(results, heights, strict=True)
        ]
    )


def _offsets(offset: Any, lengths: list[int] | None, n_partitions: int) -> list[Any]:
    if lengths is not None and known_lengths(offset) is not None:
        checks.check_length(offset, sum(lengths), "offset")
        offset = offset.rechunk({0: tuple(lengths)})
    blocks = as_delayed(offset)
    if len(blocks) != n_partitions:
        raise ValueError(
            f"offset must be partitioned as X is, but has {len(blocks)} partitions, and X has "
            f"{n_partitions}."
        )
    return blocks


def _without_rows(estimator: BaseBonsai, method: str, offset: Any, is_sparse: bool) -> Any:
    """Return the method's result for no rows, which shows its type and its other dimensions.

    An offset that the model needs and lacks, or cannot take, is thus refused at once.
    """
    ensemble = ensemble_of(estimator.model_)
    unnamed = replace(ensemble, schema=replace(ensemble.schema, labels=Labels()))
    row = np.full((1, ensemble.schema.n_columns), np.nan)
    if ensemble.schema.offset_column is not None:
        row[0, ensemble.schema.offset_column] = 1.0 if ensemble.schema.missing == 0 else 0.0
    keywords = {} if offset is None else {"offset": offset}
    result = getattr(with_model(estimator, unnamed), method)(
        sparse.csr_array(row) if is_sparse else row, **keywords
    )
    return [own[:0] for own in result] if isinstance(result, list) else result[:0]


def _predict(estimator: BaseBonsai, method: str, empty: Any, X: Any, offset: Any) -> Any:
    if not partitions.length(X):
        return empty
    estimator = copy.copy(estimator)
    estimator.device = device_to_predict_on(estimator.device)
    return getattr(estimator, method)(X, **{} if offset is None else {"offset": offset})
