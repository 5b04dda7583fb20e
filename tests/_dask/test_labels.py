"""Several labels a row on a cluster."""

import pandas as pd
import pytest

from bonsai import BonsaiClassifier
from bonsai._metrics import multi_label
from tests._dask.cluster import N_ROWS, distributed_twin, spread
from tests.support import assert_identical, file_bytes
from tests.support.labels import focal, make_labels

X, Y = make_labels(N_ROWS)
FEW_EXCHANGES = {"max_leaves": 2, "feature_fraction": 1.0, "feature_fraction_bynode": 1.0}
SCORING = [*multi_label.METRICS, None]


@pytest.mark.parametrize(
    ("params", "layout"),
    [
        ({"n_estimators": 50, "multi_strategy": "multi_output_tree"}, "interleaved"),
        (
            {
                "n_estimators": 3,
                "learning_rate": 0.5,
                "early_stopping_rounds": 2,
                "scoring": SCORING,
            },
            "empty partitions",
        ),
        ({"n_estimators": 3, "learning_rate": 0.5, "class_weight": "balanced"}, "interleaved"),
    ],
    ids=["automatic", "metrics", "balanced"],
)
def test_a_cluster_gives_the_local_file_and_predictions(client, params, layout):
    labels = pd.DataFrame(Y, columns=list("abcd")).assign(never=0)
    rows, weights = pd.DataFrame(X), pd.Series(X[:, 4].round(1))
    local = BonsaiClassifier(**FEW_EXCHANGES | params).fit(rows, labels, weights)
    given = [spread(client, own, layout) for own in (rows, labels, weights)]
    model = distributed_twin(local).fit(*given)
    assert file_bytes(model) == file_bytes(local)
    for method in ("predict", "predict_proba"):
        assert_identical(getattr(model, method)(given[0]).compute(), getattr(local, method)(rows))
    assert model.score(*given[:2]) == local.score(rows, labels)


def test_a_callable_objective_is_refused(client):
    with pytest.raises(ValueError, match="does not take a callable objective"):
        distributed_twin(BonsaiClassifier(objective=focal)).fit(
            spread(client, X), spread(client, Y)
        )
