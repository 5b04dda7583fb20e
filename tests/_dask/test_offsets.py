"""Offsets on a cluster: as a column, as a collection and as one number."""

import numpy as np
import pandas as pd
import pytest

from bonsai import BonsaiClassifier, BonsaiRegressor
from tests._dask.cluster import N_ROWS, QUICK, X, Y, check_same_bytes, distributed_twin, spread
from tests.support import as_classes, assert_identical, file_bytes

OFFSET = np.log(1 + np.arange(N_ROWS) % 7)


@pytest.mark.parametrize("layout", ["interleaved", "empty partitions"])
@pytest.mark.parametrize("is_frame", [False, True])
def test_an_offset_column_gives_the_local_file_and_predictions(client, is_frame, layout):
    rows, column = np.insert(X, 2, OFFSET, axis=1), 2
    if is_frame:
        rows, column = pd.DataFrame(rows, columns=list("abcdefghi")).astype({"h": "category"}), "c"
    local = BonsaiRegressor(objective="poisson", offset_column=column, early_stopping_rounds=2)
    model = check_same_bytes(client, local.set_params(n_estimators=4, **QUICK), rows, layout=layout)
    features = spread(client, rows, layout)
    for method in ("predict", "predict_contributions", "predict_interactions"):
        lazy = getattr(model, method)(features)
        assert_identical(lazy.compute(), getattr(local, method)(rows))


def test_validation_rows_on_one_worker_bring_their_offset_column(client):
    rows, labels = np.c_[OFFSET, X], as_classes(Y, 3)
    local = BonsaiClassifier(n_estimators=3, offset_column=0, **QUICK)
    watched = {"X_val": rows[:200], "y_val": labels[:200]}
    model = distributed_twin(local).fit(
        spread(client, rows),
        spread(client, labels),
        **{name: spread(client, own, "one worker") for name, own in watched.items()},
    )
    assert file_bytes(model) == file_bytes(local.fit(rows, labels, **watched))


def test_a_model_fitted_with_offsets_needs_some_at_once_and_one_number_serves(client):
    local = BonsaiRegressor(objective="poisson", n_estimators=2, **QUICK)
    model, features = check_same_bytes(client, local, offset=OFFSET), spread(client, X)
    with pytest.raises(ValueError, match="offset=0"):
        model.predict(features)
    assert_identical(model.apply(features).compute(), local.apply(X))
    for offset in (0, 1.5):
        lazy = model.predict(features, offset=offset)
        assert_identical(lazy.compute(), local.predict(X, offset=offset))
        score = model.score(features, spread(client, Y), offset=offset)
        assert score == local.score(X, Y, offset=offset)


@pytest.mark.parametrize("is_one_number", [False, True])
def test_a_fit_takes_one_number_for_its_offsets(client, is_one_number):
    local = BonsaiRegressor(n_estimators=2, **QUICK)
    model = distributed_twin(local).fit(
        spread(client, X),
        spread(client, Y),
        offset=2.5 if is_one_number else spread(client, OFFSET),
        X_val=spread(client, X[:200], "one worker"),
        y_val=spread(client, Y[:200]),
        offset_val=0.5,
    )
    local.fit(
        X, Y, offset=2.5 if is_one_number else OFFSET, X_val=X[:200], y_val=Y[:200], offset_val=0.5
    )
    assert file_bytes(model) == file_bytes(local)
