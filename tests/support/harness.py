"""Ways to reach one engine, one tree or one hand-built forest."""

import math
from fractions import Fraction

import numpy as np
from hypothesis import strategies as st

from bonsai import BonsaiRegressor, Model
from bonsai._core.matrix import Table
from bonsai._data.bin_mapper import BinMapper
from bonsai._data.binned import bin_source
from bonsai._data.binning import learn_binning
from bonsai._data.rows import Rows
from bonsai._data.schema import Schema
from bonsai._data.sources import Placement
from bonsai._data.sources.host import HostSource
from bonsai._data.sources.raw import RawTable
from bonsai._data.weights import Weights
from bonsai._estimators.parameters import make_settings
from bonsai._model.ensemble import Ensemble
from bonsai._model.forest import Forest
from bonsai._runtime.communicator import ALONE
from bonsai._runtime.devices import gpu_index
from bonsai._training.engines import make_engine
from bonsai._training.settings import Overrides
from tests.support import assert_identical, through

# Nothing is shrunk, floored, sampled or encoded, whatever the defaults become.
PLAIN = {
    "n_estimators": 1,
    "learning_rate": 1.0,
    "grower": "depthwise",
    "max_depth": 6,
    "max_leaves": 31,
    "min_data_in_leaf": 1,
    "min_child_hess": 0.0,
    "lambda_l2": 0.0,
    "feature_fraction": 1.0,
    "feature_fraction_bynode": 1.0,
    "subsample": 1.0,
    "encode_categories": False,
}

ON_HOST = Placement(None, 1)

seeds = st.integers(0, 2**32 - 1)
rngs = seeds.map(np.random.default_rng)


def pick(rng, *options):
    return options[rng.integers(len(options))]


def plain(kind=BonsaiRegressor, **params):
    return kind(**PLAIN | params)


def columns(*values):
    return np.column_stack(values).astype(float)


def fit_gradients(X, gradients, hessians=1.0, weights=None, *, paths=None, **params):
    """Fit one tree to given derivatives."""
    estimator = plain(objective=lambda y, raw: (gradients, hessians), **params)
    return through(estimator, **paths or {}).fit(X, np.zeros(len(X)), weights)


def grow(*args, **kwargs):
    """Return the `Forest` of `fit_gradients`."""
    return fit_gradients(*args, **kwargs).model_._ensemble.forest


def trees_of(estimator):
    forest = estimator.model_._ensemble.forest
    return [forest[index : index + 1] for index in range(len(forest))]


def assert_same_forest(actual, expected):
    for name, array in expected.arrays().items():
        assert_identical(getattr(actual, name), array)


def settings_for(n_features, *, n_threads=1, paths=None, **params):
    params = plain(**params).get_params()
    return make_settings(params, Schema(n_features), n_threads, Overrides(**paths or {}))


def mapper_for(X, max_bin=255, weights=None, missing=math.nan, placement=ON_HOST):
    """Return the bins that a fit would find. `weights` are integers."""
    own = Weights(len(X), Fraction(len(X)), ALONE, integers=weights)
    params = plain(max_bin=max_bin).get_params()
    outline = Schema(X.shape[1], missing=missing)
    return learn_binning(RawTable(X), outline, params, None, own, placement)[0].mapper


def rows_for(X, y, device="cpu"):
    matrix = bin_source(HostSource(Table(X)), mapper_for(X), Placement(gpu_index(device), 1))
    return Rows(targets=np.array([y], float), features=matrix)


def engine_for(X, y, n_outputs=1, **params):
    settings = settings_for(X.shape[1], **params)
    rows = rows_for(X, y, settings.device)
    return make_engine(rows.features, rows.weights, n_outputs, settings)


def weights_of(kind, rng, n_rows):
    """Return None, or weights that are "whole", "fractional" or "spread" over 2^24."""
    if kind is None:
        return None
    if kind == "whole":
        return rng.integers(1, 6, n_rows).astype(float)
    fractions = 0.5 + rng.random(n_rows)
    return fractions if kind == "fractional" else np.ldexp(fractions, rng.integers(-12, 13, n_rows))


def model_of(trees, n_features, base_scores=(0.0,)):
    forest = Forest.join(trees)
    forest.check(n_features)
    mapper = BinMapper.from_cuts([np.empty(0)] * n_features, 255)
    return Model(Ensemble(np.array(base_scores, float), forest, Schema(n_features), mapper))


# Thresholds and category codes alike, so that rows land exactly on them.
VALUES = np.array([-math.inf, -1, -0.0, 0, 1, 2, 3, 31, 32, 33, 63, 64, 1e300, math.inf])


def random_rows(rng, n_rows, n_features):
    return rng.choice(np.append(VALUES, [math.nan] * 2), (n_rows, n_features))


def random_tree(rng, n_features, most_splits):
    """Return a valid tree of either type, with some set splits and some leaves of no cover."""
    oblivious = rng.random() < 0.4
    n_splits = rng.integers(0, 1 + (most_splits // 2 if oblivious else most_splits))
    is_split = []
    while not oblivious and len(is_split) < 2 * n_splits + 1:
        is_last_open = len(is_split) == 2 * sum(is_split)
        is_split.append(sum(is_split) < n_splits and (is_last_open or rng.random() < 0.6))
    n_leaves = 2**n_splits if oblivious else n_splits + 1
    set_size = rng.choice([0, 0, 0, 1, 2], n_splits) * (rng.random() < 0.6)
    cover = rng.choice([0, 0.125, 1, 3, 40], n_leaves)
    cover[rng.integers(n_leaves)] += 1
    return Forest.single(
        oblivious=oblivious,
        is_split=is_split,
        feature=rng.integers(0, n_features, n_splits),
        threshold=rng.choice(VALUES, n_splits),
        missing_left=rng.integers(0, 2, n_splits),
        set_size=set_size,
        set_words=rng.integers(0, 2**32, set_size.sum()),
        gain=rng.random(n_splits),
        value=rng.normal(size=n_leaves),
        cover=cover,
    )
