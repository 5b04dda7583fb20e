from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bonsai._core.grower import Grower
from bonsai._core.interfaces import Settings
from bonsai._core.tree_log import TreeLog

DIVERGED: str

class Rounds:
    def __init__(
        self,
        grower: Grower,
        settings: Settings,
        keys: Sequence[int],
        fading: Any,
        shown: NDArray[np.uint8] | None,
        step_bound: float,
    ) -> None: ...
    @property
    def log(self) -> TreeLog: ...
    def run(self, first: int, factors: Iterable[float]) -> None: ...

def run_side_by_side(
    fits: list[Rounds], firsts: Sequence[int], factors: Sequence[Sequence[float]], n_threads: int
) -> None: ...
