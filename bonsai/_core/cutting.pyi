import numpy as np
from numpy.typing import NDArray

from bonsai._core.matrix import Table

def find_cuts(
    table: Table, weights: NDArray[np.int64] | None, n_bins: int, n_threads: int
) -> list[NDArray[np.float64]]: ...
def find_sparse_edges(
    table: Table, weights: NDArray[np.int64] | None, n_bins: int, n_threads: int, once_each: bool
) -> tuple[NDArray[np.float64], NDArray[np.int64]]: ...
