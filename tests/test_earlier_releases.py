"""What users saved with format 1. Never write these files again: add new ones for a new format."""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import bonsai
from tests._model.test_persistence import FRAME, NAMES, WITH_TEXT, y
from tests.support import as_classes, make_table

DATA = Path(__file__).parent / "data"

# Two classes with huge and with boolean labels, two-byte bins, rounds discarded by early stopping,
# a log link on two targets, numbers as levels, DART, and parameters that were Python objects.
FILES = ["binary", "boolean", "poisson", "objects"]
WRAPPERS = [f"{a}-{b}" for a in ("regressor", "classifier") for b in ("cv", "compat", "dask")]
KEPT = [f"{name}.bonsai" for name in FILES] + [f"{name}.pickle" for name in FILES + WRAPPERS]
ROWS = np.array(
    [
        [0.9, 0.8, 17.5],
        [0.1, 0.9, 2.0],
        [0.7, 0.1, np.inf],
        [0.6, np.float32(0.1), 0.25],
        [-np.inf, 0.4, 19.0],
        [np.nan, np.nan, np.nan],
    ]
)


@pytest.fixture(autouse=True)
def arrays_pickled_by_numpy_2(monkeypatch):
    """Protocol 5 names a module that numpy 1 has in another place."""
    if np.__version__.startswith("1."):
        monkeypatch.setitem(sys.modules, "numpy._core.numeric", sys.modules["numpy.core.numeric"])


def opened(path):
    return bonsai.load(path) if path.suffix == ".bonsai" else pickle.loads(path.read_bytes())


def answers(estimator):
    """Return what a user can ask of a fitted estimator, in JSON's types."""
    inner = getattr(estimator, "estimator_", estimator)
    methods = ["predict", "predict_proba", "decision_function", "apply", "predict_contributions"]
    arrays = {n: getattr(estimator, n)(ROWS) for n in methods if hasattr(estimator, n)}
    attributes = ["classes_", "n_iter_", "n_features_in_", "train_score_", "validation_score_"]
    arrays |= {n: getattr(estimator, n) for n in attributes if hasattr(estimator, n)}
    arrays |= {kind: inner.model_.importance(kind) for kind in ("gain", "split", "cover")}
    given = {n: v for n, v in estimator.get_params().items() if n != "estimator"}
    return {
        name: np.asarray(value).tolist() for name, value in (arrays | inner.history_).items()
    } | {
        "class": type(estimator).__name__,
        "type of predictions": arrays["predict"].dtype.name,
        "parameters": {name: repr(value) for name, value in given.items()},
        "params_": {name: repr(value) for name, value in inner.params_.items()},
    }


@pytest.mark.parametrize("suffix", ["bonsai", "pickle"])
@pytest.mark.parametrize("name", ["classifier", "regressor"])
def test_version_1_files_and_pickles_keep_loading_predicting_and_resuming(name, suffix):
    loaded = opened(DATA / f"v1-{name}.{suffix}")
    expected = json.loads((DATA / "v1-predictions.json").read_text())
    rows = pd.DataFrame(expected["rows"], columns=FRAME.columns)
    assert loaded.model_.predict_raw(rows).tolist() == expected[name]["raw"]
    assert loaded.predict(rows).tolist() == expected[name]["predict"]
    assert {type(tree).__name__ for tree in loaded.model_.trees} == {"DenseTree", "ObliviousTree"}
    loaded.set_params(warm_start=True, n_estimators=5)
    loaded.fit(WITH_TEXT, NAMES if name == "classifier" else y)
    assert loaded.model_.predict_raw(rows, n_rounds=4).tolist() == expected[name]["raw"]


@pytest.mark.parametrize("file", KEPT)
def test_every_kind_of_version_1_estimator_keeps_its_answers(file):
    path = DATA / "v1" / file
    expected = json.loads((DATA / "v1/answers.json").read_text())[path.stem]
    found = answers(opened(path))
    for name, value in expected.items():
        if name == "predict_contributions":  # which a faster method may round otherwise
            np.testing.assert_allclose(found[name], value, rtol=0, atol=1e-12)
        elif isinstance(value, dict):  # to which later releases add
            assert {key: found[name][key] for key in value} == value
        else:
            assert found[name] == value, name


@pytest.mark.parametrize("name", [name for name in WRAPPERS if "dask" not in name])
def test_a_version_1_wrapper_can_be_fitted_again(name):
    X, target = make_table(200, 3)
    loaded, labels = opened(DATA / f"v1/{name}.pickle"), as_classes(target, 2)
    assert answers(loaded.fit(X, labels)) == answers(clone(loaded).fit(X, labels))


def test_a_version_1_cv_regressor_says_that_it_has_no_intervals():
    with pytest.raises(ValueError, match=r"saved by bonsai 0\.1"):
        opened(DATA / "v1/regressor-cv.pickle").predict_interval(ROWS)


@pytest.mark.parametrize("suffix", ["bonsai", "pickle"])
def test_a_version_1_marker_still_asks_for_its_object(suffix):
    with pytest.raises(ValueError, match=r"set_params\(objective=\.\.\.\)"):
        opened(DATA / f"v1/objects.{suffix}").fit(*make_table(50, 3))
