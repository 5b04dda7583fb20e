"""Features that share a byte in the CPU engine's histograms."""

import numpy as np
from hypothesis import given

from bonsai._core.cpu import bundles
from tests.support import file_bytes, make_table, through
from tests.support.harness import pick, plain, rngs, weights_of


def test_eight_flags_share_a_byte_and_large_features_stay_alone():
    bins = list(np.random.default_rng(0).integers(0, 2, (11, 5000), np.uint8))
    bins[10] = bins[10].astype(np.uint16)
    members, radix = bundles.plan_bundles(bins, np.array([3] * 9 + [200, 300], np.int32))
    assert members == [[9], list(range(8)), [8], [10]]
    packed = bundles.pack(bins, list(range(8)), radix, np.empty_like(bins[0]))
    np.testing.assert_array_equal(packed, np.packbits(bins[:8], axis=0, bitorder="little")[0])


@given(rng=rngs)
def test_bundles_leave_the_model_as_it_is(monkeypatch, grower, rng):
    X, y = make_table(pick(rng, 200, 5000), pick(rng, 6, 150), missing=pick(rng, 0, 0.1))
    X[:, 1:] = np.floor(X[:, 1:] * rng.choice([1, 2, 2, 3, 7, 16, 100, 999], X.shape[1] - 1))
    weights = weights_of(pick(rng, None, "fractional"), rng, len(y))
    model = plain(grower=grower, n_estimators=2, n_jobs=pick(rng, 1, 3))
    model.set_params(feature_fraction=pick(rng, 1.0, 0.5), subsample=pick(rng, 1.0, 0.7))
    model.set_params(categorical_features=pick(rng, None, [1, 3, 4]))
    through(model, wide_sums=pick(rng, False, False, True))
    bundled = file_bytes(model.fit(X, y, weights))
    with monkeypatch.context() as patch:
        patch.setattr(bundles, "_ROWS_PER_CELL", 10**9)
        assert file_bytes(model.fit(X, y, weights)) == bundled
