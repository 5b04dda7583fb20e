from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Trees: TypeAlias = tuple[
    NDArray[np.uint8],  # is_split
    NDArray[np.int32],  # feature
    NDArray[np.int32],  # bin
    NDArray[np.uint8],  # missing_left
    NDArray[np.float64],  # gain
    NDArray[np.int32],  # n_splits
    NDArray[np.int32],  # set_size
    NDArray[np.uint32],  # set_words
    NDArray[np.float64],  # value
    NDArray[np.float64],  # cover
]

class TreeLog:
    def take(self) -> Trees: ...
