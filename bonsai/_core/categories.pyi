import numpy as np
from numpy.typing import NDArray

class CategoryOrder:
    def sets(
        self, features: NDArray[np.int32], bins: NDArray[np.int32]
    ) -> tuple[NDArray[np.int32], NDArray[np.uint32]]: ...
