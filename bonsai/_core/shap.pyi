import numpy as np
from numpy.typing import NDArray

from bonsai._core.matrix import Table
from bonsai._core.predict import Predictor

class Explainer:
    def __init__(self, predictor: Predictor, leaf_covers: NDArray[np.float64]) -> None: ...
    @property
    def expected(self) -> NDArray[np.float64]: ...
    def explain(self, table: Table, result: NDArray[np.float64], n_threads: int) -> None: ...
