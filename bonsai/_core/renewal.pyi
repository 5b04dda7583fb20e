import numpy as np
from numpy.typing import NDArray

def leaf_statistics(
    residuals: NDArray[np.float64],
    weights: NDArray[np.int64] | None,
    leaves: NDArray[np.int32],
    selected: NDArray[np.uint8] | None,
    n_leaves: int,
    quantile: float,
    delta: float,
    n_threads: int,
) -> NDArray[np.float64]: ...
