import numpy as np
from numpy.typing import NDArray

def areas(scores: NDArray[np.float64], weights: NDArray[np.int64]) -> tuple[float, float]: ...
