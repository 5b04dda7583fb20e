"""A small pass through every CUDA kernel, for compute-sanitizer: `make sanitize-gpu`.

With the arguments i and n, it runs only share i of n, so that several processes can split the work.
"""

import sys
from functools import partial

import numpy as np
from scipy import sparse

from bonsai import BonsaiClassifier, BonsaiRanker, BonsaiRegressor, BonsaiSurvival, Dataset
from tests.support import FIXED, as_classes, make_table, through
from tests.support.cluster import fit_share, on_workers

X, y = make_table(3000, 34, missing=0.05)
X[:, 5] = (9 * X[:, 5]).round()
y[0] = 1e12  # too large for the 32-bit tables
SMALL = FIXED | {"n_estimators": 2, "max_depth": 3, "max_leaves": 6, "device": "cuda"}


def grow_and_predict(params, paths):
    regressor = through(BonsaiRegressor(**SMALL | params), **paths).fit(X.astype(np.float32), y)
    data = Dataset(X[:300], reference=regressor, device="cuda")
    regressor.predict(data), regressor.predict_contributions(data[::2])
    if "objective" not in params:
        classifier = through(BonsaiClassifier(**SMALL | params), **paths)
        weights = 1 + np.arange(len(X)) % 3 if paths else None
        classifier.fit(X, as_classes(y, 2 if "monotone_constraints" in params else 3), weights)


def encode_and_watch(estimator, params):
    narrow, labels = X[:, :12].copy(), as_classes(y, 3)
    narrow[:, 0] = (40 * narrow[:, 0]).round()
    model = estimator(**SMALL | params, categorical_features=[0])
    model.fit(narrow, 1 + labels, 0.5 + labels, X_val=narrow, y_val=1 + labels)


def grow_on_many_rows():
    """So many are divided in whole tiles, summed in several pieces, and sorted in several runs."""
    many, labels = np.tile(X[:, :5], (3, 1)), np.tile(as_classes(y, 2), 3)
    for paths in ({}, {"n_processors": 1}, {"n_processors": 1, "shared_bytes": 65_536}):
        through(BonsaiClassifier(**SMALL), **paths).fit(many, labels)
    BonsaiClassifier(**SMALL, scoring="roc_auc").fit(
        many, labels, X_val=X[:, :5], y_val=labels[:3000]
    )


def grow_on_entries(estimator, params):
    entries = sparse.hstack(
        [sparse.csr_array(X[:, :8] * (X[:, 8:16] > 0.7)), sparse.eye(len(X), 99)]
    )
    estimator(**SMALL | params).fit(entries, as_classes(y, 2))


def couple_rows():
    params = {name: value for name, value in SMALL.items() if name != "multi_strategy"}
    params |= {"subsample": 0.9, "early_stopping_rounds": 2}
    groups, labels = np.sqrt(np.arange(len(X))).astype(int), as_classes(y, 3)
    BonsaiRanker(**params).fit(X[:, :4], labels, 1 + labels, groups=groups)
    BonsaiRanker(**params | {"sampler": "goss", "subsample": 1.0}).fit(X, labels, groups=groups)
    BonsaiSurvival(**params, scoring=[None, "concordance"]).fit(X[:, :4], np.c_[labels > 0, groups])
    BonsaiClassifier(**params, scoring="f1_samples").fit(X[:, :4], X[:, :3] > 0.5)


def join_a_cluster(estimator, target):
    member = estimator(**SMALL, categorical_features=[5], random_state=0)
    on_workers(2, partial(fit_share, member, X, target, None), len(X))


GROWN = [
    ({"grower": "depthwise", "subsample": 0.9}, {"n_processors": 1}),
    ({"grower": "leafwise", "early_stopping_rounds": 1, "categorical_features": [5]}, {}),
    ({"grower": "oblivious", "objective": "huber", "huber_delta": 1.0}, {"n_slots": 4}),
    ({"monotone_constraints": {0: 1}}, {"shared_bytes": 65_536}),
    ({"grower": "oblivious", "categorical_features": [5]}, {"n_processors": 2}),
    ({"max_bin": 300}, {"chunk_bytes": 50_000}),
    ({"max_bin": 3000, "categorical_features": [5]}, {"shared_bytes": 65_536}),
]
WATCHED = [
    (
        BonsaiClassifier,
        {"scoring": ["roc_auc_ovr", "f1_macro"], "multi_strategy": "multi_output_tree"},
    ),
    (BonsaiClassifier, {"sampler": "goss", "dart_drop_rate": 0.9}),
    (
        BonsaiRegressor,
        {"objective": "quantile", "quantile": [0.7, 0.3], "encode_categories": False},
    ),
    (
        BonsaiRegressor,
        {
            "objective": "poisson",
            "scoring": "neg_mean_absolute_percentage_error",
            "encode_categories": False,
        },
    ),
    (BonsaiRegressor, {"objective": "absolute_error"}),
    (BonsaiRegressor, {"scoring": "neg_mean_poisson_deviance", "encode_categories": False}),
]
CASES = [
    couple_rows,
    *(partial(grow_and_predict, *case) for case in GROWN),
    grow_on_many_rows,
    partial(grow_on_entries, BonsaiClassifier, {"dart_drop_rate": 0.9, "min_data_in_leaf": 1}),
    partial(grow_on_entries, BonsaiRegressor, {"grower": "oblivious", "early_stopping_rounds": 2}),
    *(partial(encode_and_watch, *case) for case in WATCHED),
    partial(join_a_cluster, BonsaiRegressor, y),
    partial(join_a_cluster, BonsaiClassifier, as_classes(y, 2)),
]

if __name__ == "__main__":
    share, n_shares = map(int, sys.argv[1:] or (0, 1))
    for case in CASES[share::n_shares]:
        case()
    print("Every fit and prediction ran.")
