import numpy as np
from numpy.typing import NDArray

from bonsai._core.engine import Engine

class CategoryOrder:
    def __init__(self, engine: Engine) -> None: ...
    def sets(
        self, features: NDArray[np.int32], bins: NDArray[np.int32]
    ) -> tuple[NDArray[np.int32], NDArray[np.uint32]]: ...
