"""Scores and SHAP values on a GPU. A function that cannot serve says so, and the host does."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bonsai._data.binner import Binner
from bonsai._data.checks import Floats
from bonsai._data.cuts import Cuts
from bonsai._data.device_table import AnyTable, DeviceTable
from bonsai._runtime.devices import cuda, usable_gpu

# Less work does not repay the transfers: rows times trees, and rows times leaves.
LEAST_SCORED, LEAST_EXPLAINED = 20_000_000, 5_000_000
BATCH_BYTES = 2 << 30  # of the bins and results that are on the GPU at once


def choose_gpu(table: AnyTable, device: str, is_large: bool) -> int | None:
    """Return the GPU that holds the rows, or else that of `device` for a large job."""
    if isinstance(table, DeviceTable):
        return int(table.values.device)
    return usable_gpu(device) if is_large else None


def scores(
    forest: Any, cuts: Cuts, table: AnyTable, binner: Binner, start: Floats
) -> Floats | None:
    """Return a `BinnedForest` added to `start`, of shape (n_outputs,) or (n_rows, n_outputs)."""
    result = np.empty((table.shape[0], start.shape[-1]))
    try:
        for rows, binned in _batches(table, cuts, binner, result[0].nbytes):
            if start.ndim == 1:
                own = binned.scores(forest, start)
            else:
                own = cuda().to_device(start[rows].T, binner.gpu, binner.n_threads)
                binned.add_scores(forest, own)
            cuda().copy(own.T, result[rows], binner.n_threads)
    except (MemoryError, RuntimeError):
        return None
    return result


def explain(
    forest: Any, explainer: Any, cuts: Cuts, table: AnyTable, binner: Binner, values: Floats
) -> bool:
    """Write all of `values`, of shape (n_rows, n_outputs, n_features + 1), with bases of zero."""
    if not forest.can_explain(explainer):
        return False
    flat = values.reshape(len(values), -1)
    try:
        for rows, binned in _batches(table, cuts, binner, flat[0].nbytes):
            cuda().copy(binned.explain(forest, explainer).T, flat[rows], binner.n_threads)
    except (MemoryError, RuntimeError):
        return False
    return True


def _batches(
    table: AnyTable, cuts: Cuts, binner: Binner, result_bytes: int
) -> Iterator[tuple[slice, Any]]:
    n_rows, n_features = table.shape
    step = max(BATCH_BYTES // (result_bytes + 2 * n_features), 1)
    for first in range(0, n_rows, step):
        end = min(first + step, n_rows)
        part = table if step >= n_rows else table.take(np.arange(first, end))
        yield slice(first, end), cuda().BinnedRows(binner.assign(part, cuts))
