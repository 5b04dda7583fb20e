"""The effects of categories: shrunk, exact, and blind to a row's own target."""

import numpy as np
import pytest

from bonsai._runtime.communicator import ALONE
from bonsai._training.effects import N_FOLDS, Grouping
from tests.support import assert_identical

RNG = np.random.default_rng(0)
CATEGORIES = RNG.integers(0, 2000, 20_000)
TRUE, NOISE = RNG.standard_normal(2000), RNG.standard_normal(20_000)
GROUPING, ONES = Grouping.of(CATEGORIES, 2002, ALONE.uniform(1, 20_000)), np.ones(20_000)


@pytest.mark.parametrize("noise", [1.0, 3.0])
def test_an_effect_is_the_mean_shrunk_by_the_ratio_of_the_variances(noise):
    y = 5 + TRUE[CATEGORIES] + noise * NOISE
    sums, counts = np.bincount(CATEGORIES, y - y.mean(), 2002), np.bincount(CATEGORIES, None, 2002)
    found = GROUPING.effects(-y, ONES).by_category
    is_clear = np.abs(sums) > 1
    shrinkage = sums[is_clear] / found[is_clear] - counts[is_clear]
    assert shrinkage == pytest.approx(np.full(len(shrinkage), shrinkage[0]))
    assert shrinkage[0] == pytest.approx(noise**2, rel=0.15)
    assert not found[counts == 0].any()


def test_a_rows_value_comes_from_the_other_folds():
    y = TRUE[CATEGORIES] + NOISE
    by_row = GROUPING.effects(-y, ONES).by_cell[GROUPING.cells]
    assert abs(np.corrcoef(by_row, NOISE)[0, 1]) < 0.03
    assert np.corrcoef(by_row, TRUE[CATEGORIES])[0, 1] > 0.9
    assert len(np.unique(GROUPING.cells % N_FOLDS)) == N_FOLDS


def test_chance_seldom_passes_for_an_effect():
    draws = (np.random.default_rng(seed).standard_normal(20_000) for seed in range(1, 41))
    assert sum(GROUPING.effects(own, ONES) is not None for own in draws) <= 3
    assert GROUPING.effects(0 * ONES, ONES) is None
    assert (
        Grouping.of(np.arange(20_000), 20_002, ALONE.uniform(1, 20_000)).effects(NOISE, ONES)
        is None
    )


@pytest.mark.parametrize("exponent", [-600, 600])
def test_effects_follow_a_power_of_two_exactly(exponent):
    y = TRUE[CATEGORIES] + NOISE
    plain, scaled = (GROUPING.effects(own, ONES) for own in (y, np.ldexp(y, exponent)))
    assert_identical(np.ldexp(plain.by_category, exponent), scaled.by_category)
    assert_identical(np.ldexp(plain.by_cell, exponent), scaled.by_cell)
    assert plain.share == scaled.share == pytest.approx(0.5, abs=0.02)
