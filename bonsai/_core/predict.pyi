import numpy as np
from numpy.typing import NDArray

from bonsai._core.interfaces import Forest
from bonsai._core.matrix import Table

class Predictor:
    def __init__(self, forest: Forest, n_outputs: int) -> None: ...
    @property
    def n_trees(self) -> int: ...
    @property
    def depths(self) -> NDArray[np.int64]: ...
    @property
    def used_features(self) -> NDArray[np.int32]: ...
    def walk(
        self,
        table: Table,
        first: int,
        end: int,
        n_threads: int,
        scores: NDArray[np.float64] | None = None,
        leaves: NDArray[np.int32] | None = None,
    ) -> None: ...
