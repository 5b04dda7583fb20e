import numpy as np
from numpy.typing import NDArray

from bonsai._core.matrix import Table
from bonsai._core.predict import Predictor

class Explainer:
    def __init__(self, predictor: Predictor, leaf_covers: NDArray[np.float64]) -> None: ...
    @property
    def expected(self) -> NDArray[np.float64]: ...
    def explain(
        self,
        table: Table,
        result: NDArray[np.float64],
        n_threads: int,
        places: NDArray[np.int32] | None = None,
    ) -> None: ...
    def explain_pairs(
        self,
        table: Table,
        totals: NDArray[np.float64],
        result: NDArray[np.float64],
        n_threads: int,
        places: NDArray[np.int32],
    ) -> None: ...

    # What the CUDA extension reads.
    @property
    def covers(self) -> memoryview: ...
    @property
    def first_node(self) -> memoryview: ...
    @property
    def points(self) -> memoryview: ...
    @property
    def first_point(self) -> memoryview: ...
    @property
    def n_points(self) -> memoryview: ...
