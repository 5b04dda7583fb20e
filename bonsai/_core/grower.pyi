import numpy as np
from numpy.typing import NDArray

from bonsai._core.engine import Engine
from bonsai._core.interfaces import Settings
from bonsai._core.tree_log import Trees

class Grower:
    def __init__(self, engine: Engine, settings: Settings) -> None: ...
    def grow(self, output: int, features: NDArray[np.uint8], key: int) -> Trees: ...
