from typing import Any

import numpy as np
from numpy.typing import NDArray

from bonsai._core.matrix import Table
from bonsai._core.predict import Predictor

MOST_ROWS: int

class RowScorer:
    def __init__(
        self,
        predictor: Predictor,
        base_scores: NDArray[np.float64],
        n_features: int,
        missing: float,
        takes_arrays: bool,
    ) -> None: ...
    def score_array(self, X: object) -> NDArray[np.float64] | None: ...
    def score_lists(
        self, rows: list[list[Any]], is_raw: NDArray[np.uint8]
    ) -> NDArray[np.float64] | None: ...
    def score_table(self, table: Table) -> NDArray[np.float64] | None: ...
