from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

LOSS_CODES: dict[str, int]

def exact_sum(
    values: NDArray[np.float64], copies: NDArray[np.int64] | None = None, n_threads: int = 1
) -> Fraction | None: ...
def log(x: float) -> float: ...
def apply_exp(scores: NDArray[np.float64]) -> None: ...
def binary_probabilities(scores: NDArray[np.float64]) -> NDArray[np.float64]: ...
def apply_softmax(scores: NDArray[np.float64]) -> None: ...
def row_losses(
    loss: int,
    parameters: NDArray[np.float64],
    targets: NDArray[np.float64],
    scores: NDArray[np.float64],
    n_threads: int,
) -> NDArray[np.float64]: ...
