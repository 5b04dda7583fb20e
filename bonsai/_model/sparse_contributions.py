"""SHAP values of a very wide sparse matrix. A column that no tree reads gets none."""

from typing import Any

import numpy as np
from scipy import sparse

from bonsai._runtime.aliases import Floats, Indices

MOST_DENSE_COLUMNS = 10_000


def as_sparse_values(values: Floats, columns: Indices, n_columns: int) -> list[Any]:
    """Return a CSR array for each output, given the values of some columns and then the base."""
    n_rows, n_outputs, width = values.shape
    index_type = np.int32 if n_rows * width < 2**31 else np.int64
    indices = np.append(columns, n_columns).astype(index_type)
    results = []
    for output in range(n_outputs):
        starts = np.arange(n_rows + 1, dtype=index_type) * width
        parts = values[:, output].ravel(), np.tile(indices, n_rows), starts
        results.append(sparse.csr_array(parts, shape=(n_rows, n_columns + 1)))
        results[-1].eliminate_zeros()
    return results
