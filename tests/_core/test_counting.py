"""The single passes give what numpy's several would."""

import math

import numpy as np
import pytest

from bonsai._core import counting, draws, exact
from tests.support import assert_identical

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "i8", "f8"])
@pytest.mark.parametrize("n", [100, 5000])
def test_sums_by_index_equal_bincount(dtype, n):
    indices, weights = RNG.integers(-1, 99, 2002).astype(dtype)[::2], RNG.integers(1, 2**40, 1001)
    for own in (None, weights):
        expected = np.bincount(indices.astype(int) + 1, own, n).astype(np.int64)
        assert_identical(counting.sum_by_index(indices, own, n, -1), expected)
    for size, first in (n, 0), (50, -1):
        with pytest.raises(ValueError, match="within their range"):
            counting.sum_by_index(indices, None, size, first)


@pytest.mark.parametrize("dtype", ["i2", "i8"])
def test_looking_up_equals_indexing(dtype):
    table, indices = RNG.random(7), RNG.integers(0, 7, 300_000).astype(dtype)
    assert_identical(counting.look_up(table, indices, 2), table[indices])
    for indices[-1] in (-1, 7):
        with pytest.raises(ValueError, match="within their range"):
            counting.look_up(table, indices, 2)


@pytest.mark.parametrize("shift", [-900, 0, 29, 1074])
def test_weights_round_as_numpy_rounds_them(shift):
    weights = np.ldexp(np.append(RNG.random(999) * 2**20, [0.5, 1.5, 2.5, 1e-9]), -shift)
    expected = np.maximum(np.rint(np.ldexp(weights, shift)), 1).astype(np.int64)
    assert_identical(counting.round_weights(weights, shift), expected)


def test_one_fraction_among_whole_numbers_is_found():
    assert counting.are_whole(np.arange(9.0))
    assert not counting.are_whole(np.append(np.arange(9.0), 2**30 + 2**-20))


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "i4", "i8", "f4", "f8"])
def test_small_whole_labels_are_narrowed(dtype):
    labels = RNG.integers(3, 100, 600_000).astype(dtype)[::2]
    labels[0], labels[-1] = 127, 1
    narrow, *ends = counting.as_small_integers(labels, 2)
    assert_identical(narrow, labels.astype(np.int16))
    assert ends == [1, 127]


@pytest.mark.parametrize("other", [0.5, 2.0**14, -(2.0**14) - 1, 1e300, math.inf, math.nan])
def test_one_other_label_keeps_all_from_being_narrowed(other):
    labels = np.tile([-(2.0**14), 2.0**14 - 1], 150_000)
    assert counting.as_small_integers(labels, 2)[1:] == (-(2**14), 2**14 - 1)
    labels[-1] = other
    assert counting.as_small_integers(labels, 2) is None


def test_several_threads_find_the_largest_size():
    values = RNG.normal(size=300_000)
    for row in (0, 149_999, 150_000, 299_999):
        values[row] = -10.0 - row
        assert counting.largest_size(values, 2) == 10 + row


@pytest.mark.parametrize("n_rows", [1000, 300_000])
def test_rows_are_flagged_by_the_draws_of_their_positions(n_rows):
    labels, limits = RNG.integers(0, 3, n_rows), np.array([0.0, 0.3, 1.0])
    own = draws.uniform(5, n_rows, 70)
    flags, kept = counting.draws_below(5, 70, labels.astype(float), limits, 2)
    assert_identical(flags, own < limits[labels])
    assert_identical(kept, own[flags])


@pytest.mark.parametrize("n_threads", [2, 7])
def test_threads_share_long_passes(n_threads):
    indices, weights = RNG.integers(0, 9, 500_001), RNG.integers(1, 2**30, 500_001)
    expected = np.bincount(indices, weights).astype(np.int64)
    assert_identical(counting.sum_by_index(indices, weights, 9, 0, n_threads), expected)
    assert_identical(counting.round_weights(weights / 4, 2, n_threads), weights)
    indices[-1] = 9
    with pytest.raises(ValueError, match="within their range"):
        counting.sum_by_index(indices, weights, 9, 0, n_threads)


@pytest.mark.parametrize("exponent", [-1060, -3, 0, 1000])
def test_rounded_sums_equal_bincount(exponent):
    indices, values = RNG.integers(0, 50, 1000), np.ldexp(RNG.uniform(-1, 1, 1000), exponent)
    expected = np.bincount(indices, np.rint(np.ldexp(values, 30 - exponent)), 50).astype(np.int64)
    assert_identical(counting.sum_rounded(indices, values, 50, 30 - exponent), expected)
    assert counting.largest_size(values) == np.abs(values).max()
    with pytest.raises(ValueError, match="within their range"):
        counting.sum_rounded(indices, values, 10, 0)


@pytest.mark.parametrize("last", [0.0, 1e-320, -1e300, np.inf])
def test_the_compiled_fsum_equals_that_of_python(last):
    values = np.append(RNG.normal(size=999) * 10.0 ** RNG.integers(-30, 30, 999), last)
    for own in (values, values[::-3], values[:0], np.append(values[:-1], -values[:-1])):
        assert_identical(exact.fsum(own), math.fsum(own))
