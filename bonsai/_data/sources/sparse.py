"""SciPy's sparse matrices, in the form that a `Table` reads."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bonsai._data.checks import check_matrix_shape


def as_compressed(X: Any, name: str) -> Any:
    """Return CSR or CSC with sorted, distinct indices and float values; X itself if it is that."""
    check_matrix_shape(X.shape, name)
    if X.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}.")
    if X.format not in ("csr", "csc"):
        X = X.tocsr()
    starts, n_lines = X.indptr, X.shape[X.format == "csc"]
    if not (
        len(starts) == n_lines + 1
        and starts[0] == 0
        and starts[-1] <= min(len(X.indices), len(X.data))
        and (starts[:-1] <= starts[1:]).all()
    ):
        raise ValueError(f"{name} is a damaged sparse matrix: its indptr does not fit its entries.")
    indices = X.indices[: starts[-1]]
    if len(indices) and not 0 <= indices.min() <= indices.max() < X.shape[X.format == "csr"]:
        raise ValueError(f"{name} is a damaged sparse matrix: its indices lie outside its shape.")
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    index_type = np.int32 if X.indices.dtype == X.indptr.dtype == np.int32 else np.int64
    arrays = {
        "data": np.require(X.data, np.float32 if X.dtype == np.float32 else np.float64, ["C", "A"]),
        "indices": np.require(X.indices, index_type, ["C", "A"]),
        "indptr": np.require(X.indptr, index_type, ["C", "A"]),
    }
    if all(array is getattr(X, part) for part, array in arrays.items()):
        return X
    return type(X)(tuple(arrays.values()), shape=X.shape)


def dense_column(X: Any, feature: int) -> NDArray[Any]:
    return np.asarray(X[:, [feature]].toarray()).ravel()
