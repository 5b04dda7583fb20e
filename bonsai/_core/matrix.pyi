import numpy as np
from numpy.typing import NDArray

from bonsai._data.cuts import Cuts

class Table:
    def __new__(
        cls,
        values: NDArray[np.floating | np.uint8 | np.uint16],
        rows: NDArray[np.int64] | None = None,
        missing: float = ...,
        cuts: Cuts | None = None,
    ) -> Table: ...
    @property
    def shape(self) -> tuple[int, int]: ...
    @property
    def is_float32(self) -> bool: ...
    def take(self, rows: NDArray[np.int64]) -> Table: ...
