"""The exact sums, the portable exp and log, and the random hash."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from bonsai._core import draws, exact
from tests.support import assert_identical, oracles
from tests.support.harness import rngs

finite = st.floats(allow_nan=False, allow_infinity=False)
keys = st.integers(0, 2**64 - 1)


def portable_exp(values):
    values = np.array(values, float)
    exact.apply_exp(values)
    return values


@pytest.mark.parametrize("reach", [1e-9, 1, 40, 708])
def test_exp_is_within_two_ulp(reach):
    x = np.linspace(-reach, reach, 20_001)
    np.testing.assert_array_max_ulp(portable_exp(x), np.array([math.exp(v) for v in x]), 2)


def test_exp_is_one_at_zero_and_never_zero_or_infinite():
    assert portable_exp([0.0, -0.0]).tolist() == [1, 1]
    extremes = portable_exp([-math.inf, -1e300, -709, 709, 1e300, math.inf])
    assert_identical(extremes, portable_exp([-708] * 3 + [708] * 3))
    assert (extremes > 0).all()
    assert np.isfinite(extremes).all()


def test_log_is_within_two_ulp_from_the_least_number_to_the_greatest():
    rng = np.random.default_rng(0)
    spread = np.ldexp(1 + rng.random(5000), rng.integers(-1074, 1024, 5000))
    near_one = 1 + np.ldexp(rng.random(2000) - 0.5, rng.integers(-50, 1, 2000))
    x = [5e-324, 1.0, math.sqrt(0.5), math.sqrt(2), np.finfo(float).max, *spread, *near_one]
    np.testing.assert_array_max_ulp([exact.log(v) for v in x], [math.log(v) for v in x], 2)


def test_binary_probabilities_keep_both_tails():
    scores = np.linspace(-700, 700, 2001)
    expected = np.column_stack([1 / (1 + np.exp(scores)), 1 / (1 + np.exp(-scores))])
    np.testing.assert_allclose(exact.binary_probabilities(scores), expected, rtol=2e-15)


@given(rngs, st.integers(1, 12), st.sampled_from([0, -1e4, 1e4]))
def test_softmax_matches_the_oracle_wherever_the_scores_lie(rng, n_classes, centre):
    scores = centre + 20 * rng.normal(size=(30, n_classes))
    expected = oracles.softmax(scores)
    exact.apply_softmax(scores)
    np.testing.assert_allclose(scores, expected, rtol=1e-14)


@given(st.lists(st.tuples(finite, st.integers(0, 2**20)), max_size=40), st.integers(1, 4))
@example([(1e308, 1), (5e-324, 3), (-1e308, 1), (-2.3e-308, 2), (-0.0, 1)], 2)
def test_exact_sum_equals_the_sum_of_fractions(terms, n_threads):
    values = np.array([value for value, _ in terms], float)
    copies = np.array([count for _, count in terms], np.int64)
    assert exact.exact_sum(values, None, n_threads) == sum(map(Fraction, values))
    assert exact.exact_sum(values, copies, n_threads) == sum(Fraction(v) * n for v, n in terms)


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_exact_sum_is_none_if_a_term_is_not_finite(bad):
    assert exact.exact_sum(np.array([1.0, 2.0, bad]), None, 2) is None


def test_the_hash_is_splitmix64():
    stream = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]
    assert [draws.derive_key(0, index) for index in range(3)] == stream


@given(keys, st.lists(keys, max_size=4))
def test_keys_match_the_oracle(key, indices):
    assert draws.derive_key(key, *indices) == oracles.random_hash(key, *indices)


@given(keys, st.integers(0, 50))
def test_a_draw_depends_on_its_key_and_index_alone(key, n):
    assert_identical(draws.uniform(key, n), oracles.uniform(key, 50)[:n])


@given(keys, st.integers(1, 200), st.floats(0, 1, exclude_min=True))
def test_a_random_subset_is_the_items_with_the_smallest_hashes(key, n, fraction):
    chosen = np.flatnonzero(draws.random_subset(n, fraction, key)).tolist()
    assert chosen == oracles.random_subset(range(n), fraction, key)
