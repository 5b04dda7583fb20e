"""The cuts of a sparse matrix, from its entries alone. They are those of its dense form."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from bonsai._core.cutting import find_sparse_edges
from bonsai._core.matrix import Table
from bonsai._data.bin_mapper import BinMapper
from bonsai._data.sources.sparse import as_compressed
from bonsai._runtime.aliases import Indices
from bonsai._runtime.communicator import Communicator


def cut_sparse(
    sample: Table,
    weights: Indices | None,
    whole: Callable[[Indices], Any] | None,
    n_codes: Mapping[int, int],
    max_bin: int,
    thins: bool,
    n_threads: int,
    communicator: Communicator,
) -> BinMapper:
    """Cut a sample of each member's rows, which have these `weights`.

    A feature that is constant there is cut by its distinct values in all rows, which `whole` gives
    for some features unless the sample is all. Only those with `n_codes` may be other than the
    matrix's own.
    """

    def cut(matrix: Any, weights: Indices | None, once_each: bool) -> BinMapper:
        if communicator.is_shared:
            matrix = sparse.vstack(communicator.gather(matrix.tocsr()))
        table = Table(as_compressed(matrix.tocsc(), "X"), None, sample.parts[2])
        parts = find_sparse_edges(table, weights, max_bin - 1, n_threads, thins, once_each)
        return BinMapper(*parts, max_bin)

    if weights is not None:
        weights = np.concatenate(communicator.gather(weights))
    mapper = cut(shown_entries(sample), weights, once_each=False)
    if whole is not None and len(uncut := np.flatnonzero(mapper.n_bins == 2)):
        mapper = mapper.replacing(uncut, cut(whole(uncut), None, once_each=True))
    if not n_codes:
        return mapper
    coded = BinMapper.from_cuts(
        [np.empty(0)] * len(n_codes), max_bin, dict(enumerate(n_codes.values()))
    )
    return mapper.replacing(np.array(list(n_codes)), coded)


def by_column(table: Table) -> Table:
    """Return a sparse table as CSC. Its cuts and its bins would each convert it otherwise."""
    matrix, rows, missing, _, columns = table.parts
    return Table(as_compressed(matrix.tocsc(), "X"), rows, missing, None, columns)


def shown_entries(table: Table, features: Indices | None = None) -> Any:
    matrix, rows, *_ = table.parts
    matrix = matrix if features is None else matrix[:, features]
    return matrix if rows is None else matrix[rows]
