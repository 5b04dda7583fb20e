"""Asking for a GPU that is not there. These tests hold on machines with and without one."""

import os
import pickle
import subprocess
import sys
from types import SimpleNamespace

import pytest

import bonsai
from bonsai import BonsaiClassifier, BonsaiRegressor
from bonsai._data.sources.raw import RawTable
from bonsai._runtime import devices
from tests.support import as_classes, assert_identical, make_table

X, y = make_table(200)
LABELS = as_classes(y, 2)


@pytest.mark.parametrize("kind", [BonsaiRegressor, BonsaiClassifier])
def test_training_on_an_absent_gpu_raises_before_binning_and_names_the_cpu(kind, monkeypatch):
    monkeypatch.setattr(RawTable, "learn_schema", lambda *_: pytest.fail("binning started"))
    estimator = kind(device="cuda:99")
    with pytest.raises(RuntimeError, match=r"device='cuda:99'.*device=\"cpu\""):
        estimator.fit(X, LABELS)
    assert not hasattr(estimator, "model_")


@pytest.mark.parametrize(
    ("extension", "device", "reason"),
    [
        (None, "cuda", "no CUDA extension.*nvcc"),
        (SimpleNamespace(count_devices=lambda: (0, "no driver")), "cuda", "no driver"),
        (SimpleNamespace(count_devices=lambda: (2, "")), "cuda:2", r"2 GPU\(s\)"),
    ],
)
def test_the_error_names_the_limit_that_was_met(extension, device, reason, monkeypatch):
    monkeypatch.setattr(devices, "_extension", lambda: extension)
    assert bonsai.cuda_available() is (device == "cuda:2")
    with pytest.raises(RuntimeError, match=f'{reason}.*device="cpu"'):
        BonsaiRegressor(device=device).fit(X, y)


def test_without_its_gpu_an_estimator_still_loads_predicts_and_explains(tmp_path):
    fitted = BonsaiClassifier(n_estimators=3).fit(X, LABELS)
    methods = ["predict_proba", "predict_contributions", "apply"]
    expected = [getattr(fitted, method)(X) for method in methods]
    fitted.set_params(device="cuda:99").save(tmp_path / "model")
    loaded = bonsai.load(tmp_path / "model")
    assert loaded.device == "cpu"
    for estimator in (fitted, loaded, pickle.loads(pickle.dumps(fitted))):
        for method, result in zip(methods, expected, strict=True):
            assert_identical(getattr(estimator, method)(X), result)


def test_with_all_gpus_hidden_a_model_from_any_device_predicts_but_cuda_does_not_train(device):
    script = """
import pickle, sys, bonsai
fitted, X, y = pickle.load(sys.stdin.buffer)
predictions = fitted.predict(X)
try:
    fitted.set_params(device="cuda").fit(X, y)
except RuntimeError as error:
    pickle.dump((bonsai.cuda_available(), predictions, str(error)), sys.stdout.buffer)
"""
    fitted = BonsaiRegressor(n_estimators=3, device=device).fit(X, y)
    output = subprocess.check_output(
        [sys.executable, "-P", "-c", script],
        input=pickle.dumps((fitted, X, y)),
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        timeout=300,
    )
    available, predictions, message = pickle.loads(output)
    assert available is False
    assert_identical(predictions, fitted.predict(X))
    assert 'device="cpu"' in message


def test_a_dataset_or_an_array_on_an_absent_gpu_is_refused(monkeypatch):
    class OnGpu:
        def __dlpack_device__(self):
            return 2, 0

    monkeypatch.setattr(devices, "_extension", lambda: None)
    with pytest.raises(RuntimeError, match=r"device='cuda'.*no CUDA extension"):
        bonsai.Dataset(X, device="cuda")
    with pytest.raises(ValueError, match="'device' parameter"):
        bonsai.Dataset(X, device="gpu")
    for arguments, name in [((OnGpu(), y), "X"), ((X, OnGpu()), "y")]:
        with pytest.raises(TypeError, match=f"{name} is on a GPU, but .*no CUDA extension"):
            BonsaiRegressor().fit(*arguments)


def test_show_versions_says_why_there_is_no_gpu(monkeypatch, capsys):
    monkeypatch.setattr(devices, "_extension", lambda: None)
    bonsai.show_versions()
    text = capsys.readouterr().out
    assert f"bonsai-boost: {bonsai.__version__}" in text
    assert "GPUs: none: this build has no CUDA extension" in text
