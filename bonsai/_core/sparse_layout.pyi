from typing import Any

from bonsai._core.interfaces import BinMapper

class SparseLayout:
    def __init__(self, bins: Any, mapper: BinMapper, floor: int, n_bands: int) -> None: ...
