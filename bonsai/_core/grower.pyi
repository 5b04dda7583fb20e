import numpy as np
from numpy.typing import NDArray

from bonsai._core.categories import CategoryOrder
from bonsai._core.engine import Engine
from bonsai._core.interfaces import Settings

class Grower:
    def __init__(self, engine: Engine, settings: Settings) -> None: ...
    @property
    def categories(self) -> CategoryOrder: ...
    def grow(
        self, output: int, features: NDArray[np.uint8], key: int
    ) -> tuple[
        NDArray[np.uint8],  # is_split
        NDArray[np.int32],  # feature
        NDArray[np.int32],  # bin
        NDArray[np.uint8],  # missing_left
        NDArray[np.float64],  # gain
        NDArray[np.float64],  # value
        NDArray[np.float64],  # cover
    ]: ...
