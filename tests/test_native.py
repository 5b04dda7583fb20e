"""The kernels on input that changes or is wrong, and under a signal."""

import gc
import weakref

import numpy as np
import pytest
from scipy import sparse

from tests.harness import plain
from tests.support import assert_identical, make_table


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_array])
def test_a_sparse_matrix_may_have_its_arrays_replaced_between_stages(kind):
    X, y = make_table()
    model, rows = plain(n_estimators=2).fit(X, y), kind(X)
    stages = model.staged_predict(rows)
    next(stages)
    arrays = [weakref.ref(array) for array in (rows.data, rows.indices, rows.indptr)]
    rows.data, rows.indices, rows.indptr = -rows.data, rows.indices.copy(), rows.indptr.copy()
    gc.collect()
    assert all(array() is not None for array in arrays)
    assert_identical(next(stages), model.predict(X))
