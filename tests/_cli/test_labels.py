"""Several labels a row on the command line."""

import numpy as np
import pytest
from sklearn.metrics import f1_score, roc_auc_score

from bonsai import BonsaiClassifier
from tests.support.cli import FEATURES, bytes_of, saved
from tests.support.cli import homes as homes
from tests.support.cli import run as run

LABELS = ["dear", "roomy"]
FIT = "fit homes.csv --task classification --target dear --target roomy --model m.bonsai"


@pytest.fixture
def tagged(homes):
    frame = homes[FEATURES].assign(dear=homes.price > 9500, roomy=1 * (homes.rooms > 3))
    frame.to_csv("homes.csv", index=False)
    return frame


def test_several_targets_of_a_classification_are_labels(run, tagged):
    X, Y = tagged[FEATURES], tagged[LABELS].astype(int)
    expected = BonsaiClassifier(n_estimators=5, class_weight={"dear": 2, 1: 3})
    expected.fit(X, Y, X_val=X, y_val=Y)
    fitted = run(f"{FIT} --valid homes.csv --set n_estimators=5 'class_weight={{dear=2, 1=3}}'")
    assert "with the labels 'dear'" in fitted.err
    assert saved() == bytes_of(expected)
    table = run("predict homes.csv --model m.bonsai --proba").table
    assert list(table) == ["probability_dear", "probability_roomy"]
    assert np.array_equal(table, expected.predict_proba(X))
    assert np.array_equal(run("predict homes.csv --model m.bonsai").table, expected.predict(X))
    for model in ("m", "python", "python.bonsai --target roomy --target dear"):
        figures = run(f"eval homes.csv --model {model}{'' if '.' in model else '.bonsai'}").figures
        assert figures["accuracy"] == pytest.approx(expected.score(X, Y))
        assert figures["f1_macro"] == pytest.approx(
            f1_score(Y, expected.predict(X), average="macro")
        )
        assert figures["roc_auc"] == pytest.approx(roc_auc_score(Y, expected.predict_proba(X)))


def test_other_targets_are_refused(run, tagged):
    run(f"{FIT} --target rooms", error="rooms.* is neither 0 nor 1")
    run(f"{FIT} --set n_estimators=2")
    run("eval homes.csv --model m.bonsai --target dear --ignore roomy", error="has 2 labels")
