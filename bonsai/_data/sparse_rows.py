"""Sparse bins on a GPU, for its engine and for following validation rows."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from bonsai._data.sparse_bins import SparseBins
from bonsai._runtime.aliases import Indices
from bonsai._runtime.devices import DeviceArray, cuda

# Below this share of entries, summing them in global memory repays leaving the others out.
MOST_DENSITY = 0.05


class SparseRows(NamedTuple):
    """`SparseBins` as a CSR matrix on a GPU, and on the host each feature's number of entries."""

    starts: DeviceArray
    features: DeviceArray
    changes: DeviceArray
    usual: DeviceArray
    counts: Indices


_UPLOADED: WeakKeyDictionary[SparseBins, dict[int, SparseRows]] = WeakKeyDictionary()


def stays_sparse(bins: SparseBins) -> bool:
    n_features, n_rows = bins.shape
    return bool(bins.entries.nnz < MOST_DENSITY * n_features * n_rows)


def sparse_rows(bins: SparseBins, gpu: int, n_threads: int) -> SparseRows:
    """Upload them once, for as long as they last."""
    by_gpu = _UPLOADED.setdefault(bins, {})
    if gpu not in by_gpu:
        rows = bins.entries.tocsr()
        parts = (rows.indptr, "i8"), (rows.indices, "i4"), (rows.data, "u2"), (bins.usual, "u2")
        starts, features, changes, usual = (
            cuda().to_device(np.asarray(*part), gpu, n_threads) for part in parts
        )
        by_gpu[gpu] = SparseRows(starts, features, changes, usual, np.diff(bins.entries.indptr))
    return by_gpu[gpu]
