import signal

import pytest
from hypothesis import HealthCheck, settings

import bonsai

# The default run is repeatable; `--hypothesis-profile=thorough` explores further.
_COMMON = {"deadline": None, "suppress_health_check": list(HealthCheck), "database": None}
settings.register_profile("repeatable", max_examples=40, derandomize=True, **_COMMON)
settings.register_profile("thorough", max_examples=600, **_COMMON)
settings.load_profile("repeatable")


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run the GPU tests, and only those")


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts ignoring it
    config.addinivalue_line("markers", "gpu: needs a GPU; selected by --gpu")
    config.addinivalue_line("markers", "measures_memory: cannot run under AddressSanitizer")
    if config.getoption("--gpu") and not bonsai.cuda_available():
        bonsai.show_versions()
        raise pytest.UsageError("--gpu needs a usable GPU and a build with the CUDA extension.")


def pytest_collection_modifyitems(config, items):
    on_gpu = config.getoption("--gpu")
    others = [item for item in items if bool(item.get_closest_marker("gpu")) != on_gpu]
    config.hook.pytest_deselected(items=others)
    items[:] = [item for item in items if bool(item.get_closest_marker("gpu")) == on_gpu]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(params=["depthwise", "leafwise", "oblivious"])
def grower(request):
    return request.param
