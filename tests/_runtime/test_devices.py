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


def with_gpus(*capabilities):
    return SimpleNamespace(
        count_devices=lambda: (len(capabilities), "" if capabilities else "no driver"),
        capabilities=lambda index: (capabilities[index], 75),
    )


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
        (None, "cuda", "no CUDA extension"),
        (with_gpus(), "cuda", "no driver"),
        (with_gpus(75, 90), "cuda:2", r"2 GPU\(s\)"),
        (with_gpus(70), "cuda", "GPU 0 has compute capability 7.0, and this build needs 7.5"),
        (with_gpus(86, 61), "cuda:1", "GPU 1 has compute capability 6.1"),
    ],
)
def test_the_error_names_the_limit_that_was_met(extension, device, reason, monkeypatch):
    monkeypatch.setattr(devices, "_extension", lambda: extension)
    assert bonsai.cuda_available() is (device != "cuda")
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
    exposed = SimpleNamespace(__cuda_array_interface__={})
    for arguments, name in [((OnGpu(), y), "X"), ((X, OnGpu()), "y"), ((exposed, y), "X")]:
        with pytest.raises(TypeError, match=f"{name} is on a GPU, but .*no CUDA extension"):
            BonsaiRegressor().fit(*arguments)


def test_an_array_that_lies_on_several_gpus_goes_through_the_host():
    class Sharded:
        def __init__(self, values):
            self.values = values

        def __dlpack_device__(self):
            raise BufferError("__dlpack__ only supported for unsharded arrays.")

        def __array__(self, dtype=None, copy=None):
            return self.values

    model = BonsaiRegressor(n_estimators=3)
    expected = model.fit(X, y).predict(X)
    assert_identical(model.fit(Sharded(X), Sharded(y)).predict(Sharded(X)), expected)


def test_only_the_gpus_that_the_build_runs_on_are_listed(monkeypatch):
    monkeypatch.setattr(devices, "_extension", lambda: with_gpus(70, 80))
    assert devices.cuda_status() == ([1], "")


def test_show_versions_says_why_there_is_no_gpu(monkeypatch, capsys):
    monkeypatch.setattr(devices, "_extension", lambda: None)
    monkeypatch.setitem(sys.modules, "bonsai._cuda.skipped", SimpleNamespace(REASON="of this"))
    bonsai.show_versions()
    text = capsys.readouterr().out
    assert f"bonsai-boost: {bonsai.__version__}" in text
    assert "GPUs: none: this build has no CUDA extension, because of this" in text
