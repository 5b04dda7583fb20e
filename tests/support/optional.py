"""The test packages that have no wheels for free-threaded Python. Elsewhere they are required."""

import importlib
import sysconfig

import pytest


class _Absent:
    """Skips the test that calls anything in it."""

    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        return lambda *_, **__: pytest.skip(f"needs {self._name}")


def module(name):
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        if sysconfig.get_config_var("Py_GIL_DISABLED"):
            return _Absent(name)
        raise


polars = module("polars")
