from typing import Any

import numpy as np
from numpy.typing import NDArray

from bonsai._data.columns import Column
from bonsai._data.cuts import Cuts

class Table:
    def __new__(
        cls,
        values: Any,
        rows: NDArray[np.int64] | None = None,
        missing: float = ...,
        cuts: Cuts | None = None,
        columns: dict[int, Column | NDArray[Any]] | None = None,
    ) -> Table: ...
    @property
    def shape(self) -> tuple[int, int]: ...
    @property
    def is_float32(self) -> bool: ...
    @property
    def holds_bins(self) -> bool: ...
    @property
    def is_strided(self) -> bool: ...
    def take(self, rows: NDArray[np.int64]) -> Table: ...
