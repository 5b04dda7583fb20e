import numpy as np
from numpy.typing import NDArray

from bonsai._core.matrix import Table
from bonsai._core.predict import Predictor

class SparsePredictor:
    def __init__(self, predictor: Predictor, zero: float) -> None: ...
    def walk(
        self,
        table: Table,
        first: int,
        end: int,
        n_threads: int,
        scores: NDArray[np.float64] | None = None,
        leaves: NDArray[np.int32] | None = None,
    ) -> None: ...
