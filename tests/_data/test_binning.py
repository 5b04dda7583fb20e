"""From values to cuts and bins, and how thresholds route them."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from bonsai import BonsaiRegressor, Dataset
from bonsai._core import draws
from bonsai._core.matrix import Table
from bonsai._data.binning import SAMPLE_ROWS, cut_lookups, learn_cuts, sample_rows
from bonsai._data.sources import Placement
from bonsai._data.sources.columns import Chunk, Column
from bonsai._data.sources.host import HostSource
from bonsai._data.weights import Weights
from tests.support import FIXED, assert_identical, file_bytes, make_table, oracles
from tests.support.harness import columns, mapper_for, plain, rngs, trees_of, weights_of

LARGEST = np.finfo(float).max
AWKWARD = [-math.inf, -LARGEST, -5e-324, -0.0, 0.0, 5e-324, 1.0, 1 + 2**-52, LARGEST, math.inf]
any_column = arrays(float, st.integers(1, 60), elements=st.floats() | st.sampled_from(AWKWARD))


def cuts_of(X, max_bin=255, weights=None, n_threads=1):
    return mapper_for(X, max_bin, weights, placement=Placement(None, n_threads))


def bin_weights(column, max_bin, weights=None):
    X = columns(column)
    return np.bincount(cuts_of(X, max_bin, weights).assign(Table(X), 1)[0], weights)


@given(any_column, any_column, st.integers(2, 70))
def test_bins_match_the_oracle_on_any_values(seen, unseen, max_bin):
    cuts = cuts_of(columns(seen), max_bin)
    own = cuts.cuts(0)
    with np.errstate(over="ignore"):
        values = np.concatenate([seen, unseen, own, np.nextafter(own, math.inf), [math.nan]])
    bins = cuts.assign(Table(columns(values)), 1)[0]
    np.testing.assert_array_equal(bins, oracles.bins_of(values, own))


@given(rngs, st.integers(1, 5000), st.integers(1, 20), st.sampled_from([3, 255, 1000]), st.data())
def test_bins_match_the_oracle_in_any_layout(rng, n_rows, n_features, max_bin, data):
    X = rng.normal(size=(n_rows, n_features)).astype(data.draw(st.sampled_from("fd")))
    X[rng.random(X.shape) < 0.1] = math.nan
    X = data.draw(st.sampled_from([np.ascontiguousarray, np.asfortranarray, np.flip]))(X)
    n_threads = data.draw(st.integers(1, 3))
    cuts = cuts_of(X, max_bin, None, n_threads)
    bins = cuts.assign(Table(X), n_threads)
    for feature in {0, n_features // 2, n_features - 1}:
        alone = cuts_of(columns(X[:, feature]), max_bin).cuts(0)
        assert_identical(cuts.cuts(feature), alone)
        np.testing.assert_array_equal(bins[feature], oracles.bins_of(X[:, feature], alone))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("max_bin", [2, 3, 255, 5000])
def test_many_rows_of_any_distribution_get_the_bins_of_a_plain_search(dtype, max_bin):
    rng = np.random.default_rng(0)
    z, huge = rng.normal(size=11_000), np.finfo(dtype).max
    extremes = [-np.inf, -huge, -1, -0.0, 0, np.finfo(dtype).smallest_subnormal, huge, np.inf]
    shapes = [z, np.exp(9 * z), z.round(), 1e-42 * z, 1.7e9 + 40 * z, 0 * z, np.nan * z]
    X = np.column_stack([*shapes, rng.choice(extremes, len(z)), z / 8 * huge]).astype(dtype)
    X[rng.random(X.shape) < 0.05] = np.nan
    cuts = cuts_of(X, max_bin, n_threads=2)
    for feature, (values, bins) in enumerate(zip(X.T, cuts.assign(Table(X), 2), strict=True)):
        own = cuts.cuts(feature)
        expected = np.where(np.isnan(values), len(own) + 1, np.searchsorted(own, values))
        np.testing.assert_array_equal(bins, expected)
        assert len(np.unique(bins[~np.isnan(values)])) in (0, len(own) + 1)


@given(any_column, st.integers(2, 30), rngs)
def test_at_most_max_bin_bins_rise_strictly_and_the_last_is_for_missing(column, max_bin, rng):
    X = columns(np.append(column, math.nan))
    cuts = cuts_of(X, max_bin, 1 << rng.integers(0, rng.integers(1, 12), len(X)))
    bins, own = cuts.assign(Table(X), 1)[0], cuts.cuts(0)
    assert cuts.n_bins[0] <= max_bin
    assert (own[:-1] < own[1:]).all()
    np.testing.assert_array_equal(bins == cuts.n_bins[0] - 1, np.isnan(X[:, 0]))
    if not np.isnan(column).all():
        assert np.bincount(bins).all()


@given(any_column, st.integers(1, 3))
def test_few_distinct_values_get_a_bin_each(column, spare):
    column = np.append(column[~np.isnan(column)], 0.0)
    distinct, ranks = np.unique(column, return_inverse=True)
    bins = cuts_of(columns(column), len(distinct) + spare).assign(Table(columns(column)), 1)
    np.testing.assert_array_equal(bins[0], ranks)


@given(rngs, st.integers(2, 40), st.integers(1, 20))
def test_many_distinct_values_get_bins_of_equal_count(rng, n_bins, per_bin):
    counts = bin_weights(rng.lognormal(size=n_bins * per_bin), n_bins + 1)
    assert counts.tolist() == [per_bin] * n_bins


@given(rngs, st.integers(2, 40))
def test_many_distinct_values_get_weighted_quantiles(rng, n_bins):
    column = rng.random(2000)
    weights = rng.integers(1, 4, 2000) * np.where(column < 0.3, 5, 1)
    totals = bin_weights(column, n_bins + 1, weights)
    assert len(totals) == n_bins
    assert np.abs(totals - weights.sum() / n_bins).max() <= weights.max()


def test_a_common_value_gets_its_own_bin_and_the_others_share_the_rest():
    column = np.concatenate([-np.arange(1, 301), np.zeros(5000), np.arange(1, 601)])
    assert bin_weights(column, 11).tolist() == [100] * 3 + [5000] + [100] * 6


@given(rngs, st.integers(2, 30))
def test_whole_weights_cut_like_repeated_rows(rng, max_bin):
    column, weights = rng.integers(0, 60, 80), rng.integers(1, 30, 80)
    repeated = cuts_of(columns(np.repeat(column, weights)), max_bin)
    assert_identical(cuts_of(columns(column), max_bin, weights).edges, repeated.edges)


def test_cuts_of_many_rows_come_from_all_over_the_data():
    n_rows = 3 * SAMPLE_ROWS
    sorted_rows, periodic = np.arange(n_rows), np.arange(n_rows) % 3
    np.testing.assert_allclose(bin_weights(sorted_rows, 11), n_rows / 10, rtol=1e-3)
    assert len(bin_weights(periodic, 11)) == 3


@pytest.mark.parametrize("n_rows", [SAMPLE_ROWS + 1, 1_234_567, 3 * SAMPLE_ROWS, 2**31 - 1])
def test_the_sample_has_one_row_of_each_equal_stretch(n_rows):
    starts = np.arange(SAMPLE_ROWS + 1) * n_rows // SAMPLE_ROWS
    within = draws.uniform(0, SAMPLE_ROWS) * np.diff(starts)
    assert_identical(sample_rows(n_rows), starts[:-1] + within.astype(np.int64))


@pytest.mark.parametrize("n_rows", [1, 700, SAMPLE_ROWS + 999])
@pytest.mark.parametrize("kind", [None, "whole", "spread"])
@pytest.mark.parametrize("max_bin", [4, 255])
def test_lookups_are_cut_like_the_rows_that_read_them(n_rows, kind, max_bin):
    rng = np.random.default_rng(0)
    cells = (900 * rng.random(n_rows) ** 3).astype(np.int16)
    codes = rng.integers(-1, 6, n_rows, np.int8)
    ranks = np.array([0, 1, 1, math.nan, 2, 3, 9.0])  # the last is what -1 reads as
    lookups = (cells, rng.normal(size=950)), (cells, rng.poisson(3, 950) / 1), (codes, ranks)
    features = [Column([Chunk(keys)], None, lookup, True) for keys, lookup in lookups]
    given = Weights.of(weights_of(kind, rng, n_rows), n_rows), max_bin, Placement(None, 2)
    expected = learn_cuts(HostSource.of_columns(features), *given)
    for found, own in zip(cut_lookups(features, *given), expected, strict=True):
        assert_identical(found, own)


@pytest.mark.parametrize(
    ("max_bin", "dtype"), [(2, "u1"), (256, "u1"), (257, "u2"), (65_536, "u2")]
)
def test_up_to_256_bins_take_one_byte_and_more_take_two(max_bin, dtype):
    X = columns(np.append(np.arange(max_bin + 9), math.nan))
    bins = cuts_of(X, max_bin).assign(Table(X), 1)
    assert bins.dtype == dtype
    np.testing.assert_array_equal(np.unique(bins), np.arange(max_bin))


@pytest.mark.parametrize("n_rows", [500, 9000])
@pytest.mark.parametrize("n_clusters", [2, 300])
def test_values_that_differ_only_in_their_last_bits_are_cut_as_their_ranks(n_rows, n_clusters):
    rng = np.random.default_rng(0)
    centres = rng.choice(rng.normal(size=n_clusters), n_rows)
    values = centres * (1 + rng.integers(2**20, size=n_rows) * 2.0**-52)
    ranks = np.unique(values, return_inverse=True)[1]
    for weights in (None, rng.integers(1, 50, n_rows)):
        assert_identical(bin_weights(values, 255, weights), bin_weights(ranks, 255, weights))


def test_the_sign_of_zero_does_not_reach_the_cuts():
    plus, minus = (cuts_of(columns([-1, zero, 5e-324])) for zero in (0.0, -0.0))
    assert_identical(minus.edges, plus.edges)


@pytest.mark.parametrize("max_bin", [16, 300])
def test_a_value_on_a_cut_goes_left_in_training_and_in_prediction(grower, device, max_bin):
    # Neighbouring floats leave no room between them, so every cut is a training value.
    X, y = make_table(1000, 3, missing=0.1)
    X = 1 + np.floor(X * 400) * 2**-52
    model = plain(grower=grower, max_bin=max_bin, device=device).fit(X, y)
    (tree,) = trees_of(model)
    assert np.isin(tree.threshold[np.isfinite(tree.threshold)], X).all()
    leaves = model.apply(X)[:, 0]
    np.testing.assert_array_equal(leaves, oracles.leaves_of(tree, X))
    np.testing.assert_array_equal(np.bincount(leaves, minlength=len(tree.cover)), tree.cover)


def test_infinities_are_ordinary_values_and_not_missing(grower, device):
    X = columns(np.repeat([-math.inf, 0, 1, math.inf, math.nan], 20))
    y = np.repeat([3.0, -1.0, 7.0, 0.0, 11.0], 20)
    model = plain(grower=grower, device=device).fit(X, y)
    np.testing.assert_allclose(model.predict(X), y, atol=1e-5)
    assert_identical(model.predict([[-LARGEST], [LARGEST]]), model.predict([[0.0], [1.0]]))


@pytest.mark.parametrize(
    ("start", "step"), [(1.7e9, 1), (0, 1e-50), (1e-50, 1e-60), (1e300, 1e290)]
)
def test_epoch_seconds_and_tiny_values_split_as_well_as_small_integers(grower, device, start, step):
    steps = np.tile(np.arange(40), 3)
    y = steps * 7 % 11

    def predictions(column):
        model = plain(grower=grower, n_estimators=12, device=device)
        return model.fit(columns(column), y).predict(columns(column))

    assert len(np.unique(predictions(steps))) >= 11
    assert_identical(predictions(start + step * steps), predictions(steps))


@pytest.mark.parametrize("max_bin", [255, 1000])
def test_float32_input_and_its_float64_copy_give_the_same_model(grower, device, max_bin):
    X, y = (part.astype(np.float32) for part in make_table(missing=0.1))
    model = plain(grower=grower, n_estimators=3, max_bin=max_bin, device=device)
    narrow = file_bytes(model.fit(X, y)), model.predict(X)
    assert file_bytes(model.fit(X.astype(float), y.astype(float))) == narrow[0]
    assert_identical(model.predict(X.astype(float)), narrow[1])


def test_thresholds_targets_and_predictions_are_float64(grower, device):
    X, y = columns([1, 1 + 2**-40] * 4), np.array([1e9, 1e9 + 2**-20] * 4)
    model = plain(grower=grower, device=device).fit(X, y)
    assert model.model_._ensemble.forest.threshold.tolist() == [1 + 2**-41]
    assert_identical(model.predict(X), y)


@pytest.mark.parametrize("usual", [0.0, np.nan])
@pytest.mark.parametrize("form", [np.asarray, np.float32, Dataset])
def test_a_column_that_is_constant_in_the_sample_is_cut_by_all_its_values(device, form, usual):
    n_rows = SAMPLE_ROWS + 50_000
    missed = np.setdiff1d(np.arange(n_rows), sample_rows(n_rows))[::1000]
    X = np.full((n_rows, 3), usual)
    X[missed[::2], 1], X[missed[1::2], 1] = -1, 2
    y = np.nan_to_num(X[:, 1])
    params = FIXED | {"n_estimators": 1, "learning_rate": 1, "lambda_l2": 0, "device": device}
    model = BonsaiRegressor(**params).fit(form(X), y)
    np.testing.assert_allclose(model.predict(X), y, atol=1e-3)
