"""Long arrays of values by row are checked in blocks."""

import numpy as np
import pytest

from bonsai._data import checks


@pytest.mark.parametrize("row", [0, 70_000, -1])
@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "NaN"), (np.inf, "infinity"), (-1, "negative, but holds -1")]
)
def test_a_bad_weight_is_found_in_any_block(row, value, message):
    weights = np.zeros(140_000)
    weights[row] = 1
    assert checks.as_weights(weights, len(weights), "sample_weight") is weights
    weights[row] = value
    with pytest.raises(ValueError, match=message):
        checks.as_weights(weights, len(weights), "sample_weight")
