"""The test packages that free-threaded Python cannot load, or only by turning the GIL on."""

import importlib
import sysconfig

import pytest

IS_FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))


class _Absent:
    """Skips the test that calls anything in it."""

    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        return lambda *_, **__: pytest.skip(f"needs {self._name}")


def module(name):
    return _Absent(name) if IS_FREE_THREADED else importlib.import_module(name)


duckdb, polars = module("duckdb"), module("polars")
