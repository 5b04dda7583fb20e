from typing import Any

import numpy as np
from numpy.typing import NDArray

def chunks_of(
    column: Any, dtype: np.dtype[Any]
) -> list[tuple[NDArray[Any], NDArray[np.uint8] | None, int]]: ...
