"""A hash of each row of a raw table, to tell whether rows that are read twice are the same."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from bonsai._core import draws
from bonsai._data.sources.columns import AnyColumn, Coded, as_floats

Hashes = NDArray[np.uint64]


def hash_rows(matrix: Any, columns: Mapping[int, AnyColumn], shape: tuple[int, int]) -> Hashes:
    """Add up each value's bits times an odd factor for its column.

    Text is hashed by Python, so the results can be compared only within one process.
    """
    factors = (draws.uniform(0, shape[1]) * 2.0**52).astype(np.uint64) * np.uint64(2) + np.uint64(1)
    if issparse(matrix):
        bits = type(matrix)((_bits(matrix.data), matrix.indices, matrix.indptr), shape)
        return np.ascontiguousarray(bits @ factors, np.uint64)
    if matrix is not None:
        return np.einsum("ij,j->i", _bits(matrix), factors)
    hashes = np.zeros(shape[0], np.uint64)
    for column, values in columns.items():
        if isinstance(values, Coded):
            listed = np.array([*map(hash, values.values), hash(None)], np.int64)
            hashes += (listed.view(np.uint64) * factors[column])[values.codes]
        else:
            floats = values if isinstance(values, np.ndarray) else as_floats(values)
            hashes += _bits(floats) * factors[column]
    return hashes


def _bits(values: NDArray[Any]) -> NDArray[Any]:
    return values.view(f"u{values.itemsize}")
