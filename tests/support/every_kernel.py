"""A small pass through every CUDA kernel, for compute-sanitizer: `make sanitize-gpu`."""

from functools import partial

import numpy as np

from bonsai import BonsaiClassifier, BonsaiRegressor, Dataset
from tests.support import FIXED, as_classes, make_table, through
from tests.support.cluster import fit_share, on_workers

X, y = make_table(9000, 34, missing=0.05)
X[:, 5] = (9 * X[:, 5]).round()
y[0] = 1e12  # too large for the 32-bit tables
SMALL = FIXED | {"n_estimators": 2, "max_depth": 3, "max_leaves": 6, "device": "cuda"}
FITS = [
    ({"grower": "depthwise", "subsample": 0.9}, {}),
    ({"grower": "leafwise", "early_stopping_rounds": 1, "categorical_features": [5]}, {}),
    ({"grower": "oblivious", "objective": "huber"}, {"n_slots": 4}),
    ({"monotone_constraints": {0: 1}}, {"one_table": True}),
    ({"max_bin": 300}, {"chunk_bytes": 50_000}),
]

for params, paths in FITS:
    regressor = through(BonsaiRegressor(**SMALL | params), **paths).fit(X.astype(np.float32), y)
    data = Dataset(X[:300], reference=regressor, device="cuda")
    regressor.predict(data), regressor.predict_contributions(data[::2])
    if "objective" not in params:
        classifier = through(BonsaiClassifier(**SMALL | params), **paths)
        weights = 1 + np.arange(len(X)) % 3 if paths else None
        classifier.fit(X, as_classes(y, 2 if "monotone_constraints" in params else 3), weights)
for estimator, target in (BonsaiRegressor, y), (BonsaiClassifier, as_classes(y, 2)):
    member = estimator(**SMALL, categorical_features=[5], random_state=0)
    on_workers(2, partial(fit_share, member, X, target, None), len(X))
print("Every fit and prediction ran.")
