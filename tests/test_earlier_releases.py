"""What users saved with each format. Never write these files again: a new format adds its own."""

import json
import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import bonsai
from bonsai._model import container
from bonsai._model.model import ensemble_of
from tests._model.test_persistence import FRAME, NAMES, WITH_TEXT, y
from tests.support import as_classes, make_table
from tests.support.shops import make_sales
from tests.support.stored_models import DATA, ROWS, SALES, answers, opened

# Two classes with huge and with boolean labels, two-byte bins, rounds discarded by early stopping,
# a log link on two targets, numbers as levels, DART, and parameters that were Python objects.
FILES = ["binary", "boolean", "poisson", "objects"]
WRAPPERS = [f"{a}-{b}" for a in ("regressor", "classifier") for b in ("cv", "compat", "dask")]
KEPT = [f"{name}.bonsai" for name in FILES] + [f"{name}.pickle" for name in FILES + WRAPPERS]
SECOND = json.loads((DATA / "v2/answers.json").read_text())


@pytest.fixture(autouse=True)
def arrays_pickled_by_numpy_2(monkeypatch):
    """Protocol 5 names a module that numpy 1 has in another place."""
    if np.__version__.startswith("1."):
        monkeypatch.setitem(sys.modules, "numpy._core.numeric", sys.modules["numpy.core.numeric"])


def assert_answers(estimator, expected):
    found = answers(estimator)
    for name, value in expected.items():
        if name == "predict_contributions":  # which a faster method may round otherwise
            np.testing.assert_allclose(found[name], value, rtol=0, atol=1e-12)
        elif isinstance(value, dict):  # to which later releases add
            assert {key: found[name][key] for key in value} == value
        else:
            assert found[name] == value, name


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
    assert_answers(opened(path), json.loads((DATA / "v1/answers.json").read_text())[path.stem])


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


def test_the_current_format_has_stored_models():
    files = list((DATA / f"v{container.VERSION}").glob("*.bonsai"))
    assert {container.version_of(file.read_bytes()) for file in files} == {container.VERSION}


@pytest.mark.parametrize("file", SECOND)
def test_every_kind_of_version_2_estimator_keeps_its_answers(file):
    assert b"bonsai._" not in (DATA / "v2" / file).read_bytes()
    loaded = opened(DATA / "v2" / file)
    assert_answers(loaded, SECOND[file])
    assert_answers(pickle.loads(pickle.dumps(loaded)), SECOND[file])


def test_the_version_2_models_use_what_that_format_added():
    model, from_file = (
        bonsai.load(DATA / f"v2/{name}.bonsai") for name in ("frame", "command-line")
    )
    used = " ".join(filter(None, model.model_.to_table()["feature"]))
    assert all(part in used for part in ("effect", "slope", "rank", "week"))
    assert ensemble_of(from_file.model_).reading["decimal"] == ","
    assert bonsai.load(DATA / "v2/intervals.bonsai")._calibration["model"].n_rounds


@pytest.mark.parametrize("suffix", ["bonsai", "pickle"])
def test_a_version_2_model_of_a_frame_resumes(suffix):
    loaded = opened(DATA / f"v2/frame.{suffix}").set_params(warm_start=True, n_estimators=14)
    model = loaded.fit(*make_sales(500, 60, seed=1)).model_
    assert model.n_rounds == 14
    assert model.predict_raw(SALES, n_rounds=12).tolist() == SECOND[f"frame.{suffix}"]["predict"]
