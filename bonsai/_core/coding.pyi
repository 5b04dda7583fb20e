from typing import Any

import numpy as np
from numpy.typing import NDArray

def code_bits(values: NDArray[Any]) -> tuple[NDArray[np.int32], NDArray[np.uint64]]: ...
