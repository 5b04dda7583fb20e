from typing import Any

import numpy as np
from numpy.typing import NDArray

from bonsai._core.interfaces import BinMapper

class Table:
    def __new__(
        cls,
        values: Any,
        rows: NDArray[np.int64] | None = None,
        missing: float = ...,
        mapper: BinMapper | None = None,
        columns: dict[int, Any] | None = None,
    ) -> Table: ...
    @property
    def shape(self) -> tuple[int, int]: ...
    @property
    def is_float32(self) -> bool: ...
    @property
    def is_strided(self) -> bool: ...
    @property
    def is_sparse(self) -> bool: ...
    @property
    def parts(self) -> tuple[Any, NDArray[np.int64] | None, float, Any, dict[int, Any]]: ...
    def take(self, rows: NDArray[np.int64]) -> Table: ...
    def widened(self, more: list[Any]) -> Table: ...
