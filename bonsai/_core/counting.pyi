from typing import Any

import numpy as np
from numpy.typing import NDArray

def sum_by_index(
    indices: NDArray[Any], weights: NDArray[np.int64] | None, n: int, first: int, n_threads: int = 1
) -> NDArray[np.int64]: ...
def between(
    values: NDArray[np.float64], low: float, high: float
) -> tuple[NDArray[np.float64], int]: ...
def are_whole(values: NDArray[np.float64]) -> bool: ...
def round_weights(
    weights: NDArray[np.float64], shift: int, n_threads: int = 1
) -> NDArray[np.int64]: ...
def draws_below(
    key: int, first: int, labels: NDArray[Any], limits: NDArray[np.float64]
) -> tuple[NDArray[np.bool_], NDArray[np.float64]]: ...
