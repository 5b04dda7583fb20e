from typing import Any

import numpy as np
from numpy.typing import NDArray

class PartialLikelihood:
    def __init__(self, timeline: Any) -> None: ...
    def derive(
        self,
        scores: NDArray[np.float64],
        g: NDArray[np.float64],
        h: NDArray[np.float64],
        n_threads: int,
    ) -> None: ...
    def losses(self, scores: NDArray[np.float64], n_threads: int) -> NDArray[np.float64]: ...
    def risks(self, scores: NDArray[np.float64]) -> NDArray[np.float64]: ...

def concordance(
    prefixes: NDArray[np.int32], ranks: NDArray[np.int64], weights: NDArray[np.int64]
) -> float: ...
