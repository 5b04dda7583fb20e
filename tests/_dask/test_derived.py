"""Dates, ids and ordered categories on a cluster."""

import pytest

from bonsai import BonsaiRegressor
from tests._dask.cluster import LAYOUTS, QUICK, check_same_bytes, spread
from tests.support import assert_identical
from tests.support.shops import make_sales

X, y = make_sales(gaps=0.03)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_learns_the_local_parts_and_encodings(client, layout):
    local = BonsaiRegressor(n_estimators=4, monotone_constraints={"size": 1}, **QUICK)
    fitted = check_same_bytes(client, local, X, y, layout)
    rows = spread(client, X, layout)
    assert_identical(fitted.predict(rows).compute(), local.predict(X))
