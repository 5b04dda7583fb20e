"""Scores and SHAP values on a GPU. A function that cannot serve says so, and the host does."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bonsai._data.bin_mapper import BinMapper
from bonsai._data.binned import bin_source
from bonsai._data.sources import Placement, Source
from bonsai._runtime.aliases import Floats
from bonsai._runtime.devices import cuda, usable_gpu

# Less work does not repay the transfers: rows times trees, and rows times leaves.
LEAST_SCORED, LEAST_EXPLAINED = 20_000_000, 5_000_000
BATCH_BYTES = 2 << 30  # of the bins and results that are on the GPU at once


def choose_gpu(source: Source, device: str, is_large: bool) -> int | None:
    """Return the GPU that holds the rows, or else that of `device` for much work."""
    if source.gpu is not None:
        return source.gpu
    return usable_gpu(device) if is_large else None


def scores(
    forest: Any, mapper: BinMapper, source: Source, placement: Placement, start: Floats
) -> Floats | None:
    """Return a `BinnedForest` added to `start`, of shape (n_outputs,) or (n_rows, n_outputs)."""
    result = np.empty((source.shape[0], start.shape[-1]))
    try:
        for rows, binned in _batches(source, mapper, placement, result[0].nbytes):
            if start.ndim == 1:
                own = binned.scores(forest, start)
            else:
                own = cuda().to_device(start[rows].T, placement.gpu, placement.n_threads)
                binned.add_scores(forest, own)
            binned.wait()
            cuda().copy(own.T, result[rows], placement.n_threads)
    except (MemoryError, RuntimeError):
        return None
    return result


def explain(
    forest: Any,
    explainer: Any,
    mapper: BinMapper,
    source: Source,
    placement: Placement,
    values: Floats,
) -> bool:
    """Write all of `values`, of shape (n_rows, n_outputs, n_features + 1), with bases of zero."""
    if not forest.can_explain(explainer):
        return False
    flat = values.reshape(len(values), -1)
    try:
        for rows, binned in _batches(source, mapper, placement, flat[0].nbytes):
            cuda().copy(binned.explain(forest, explainer).T, flat[rows], placement.n_threads)
    except (MemoryError, RuntimeError):
        return False
    return True


def _batches(
    source: Source, mapper: BinMapper, placement: Placement, result_bytes: int
) -> Iterator[tuple[slice, Any]]:
    n_rows, n_features = source.shape
    step = max(BATCH_BYTES // (result_bytes + 2 * n_features), 1)
    for first in range(0, n_rows, step):
        end = min(first + step, n_rows)
        part = source if step >= n_rows else source.take(np.arange(first, end))
        bins = placement.dense(bin_source(part, mapper, placement).bins)
        yield slice(first, end), cuda().BinnedRows(bins)
