"""The distinct values of a column of numbers, and each row's code."""

import numpy as np
import pytest

from bonsai._data.sources.columns import Chunk, Column, as_coded


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "i8", "u8", "f4", "f8"])
@pytest.mark.parametrize("n_distinct", [1, 50, 1024, 1025, 20_000])
def test_codes_give_the_values_back(dtype, n_distinct):
    rng = np.random.default_rng(0)
    distinct = rng.integers(-(2**63), 2**63, n_distinct).astype(dtype)
    values = np.repeat(rng.permutation(np.tile(distinct, 2)), 2)[::-2]
    coded = as_coded(values)
    assert [coded.values[code] for code in coded.codes] == values.tolist()
    assert len(coded.values) == len(np.unique(values))


def test_zeros_are_one_category_and_what_is_missing_is_none():
    values = np.array([0.0, -0.0, np.nan, -np.nan, 2.5, np.inf, 7.0])
    plain, flagged = as_coded(values), as_coded(Column([Chunk(values, values == 7)]))
    assert [plain.values[code] for code in plain.codes] == [0, 0, None, None, 2.5, np.inf, 7]
    assert [[*flagged.values, None][code] for code in flagged.codes[-3:]] == [2.5, np.inf, None]
    assert 7 not in flagged.values


def test_no_rows_have_no_values():
    assert as_coded(np.empty(0)).values == []
