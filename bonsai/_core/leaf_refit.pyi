import numpy as np
from numpy.typing import NDArray

from bonsai._core.interfaces import Communicator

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
def add_clipped_means(
    residuals: NDArray[np.float64],
    weights: NDArray[np.int64] | None,
    leaves: NDArray[np.int32],
    values: NDArray[np.float64],
    delta: float,
    communicator: Communicator,
) -> None: ...
