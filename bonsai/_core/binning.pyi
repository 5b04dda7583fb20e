import numpy as np
from numpy.typing import NDArray

from bonsai._core.matrix import Table

def read_columns(table: Table, first: int, columns: NDArray[np.floating]) -> None: ...
def assign_bins(
    table: Table,
    edges: NDArray[np.float64],
    first_edge: NDArray[np.int64],
    narrow: NDArray[np.uint8],
    wide: NDArray[np.uint16],
    first_row: int,
    n_threads: int,
) -> None: ...
def assign_entries(
    table: Table,
    edges: NDArray[np.float64],
    first_edge: NDArray[np.int64],
    changes: NDArray[np.uint8] | NDArray[np.uint16],
    n_threads: int,
) -> NDArray[np.uint16]: ...
