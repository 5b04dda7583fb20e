"""Imports point one way, packages keep out of each other, and objectives keep to themselves."""

import ast
import re
from pathlib import Path

import pytest

from bonsai._objectives.regression import BY_NAME

PACKAGE = Path(__file__).resolve().parents[1] / "bonsai"

# From the top. A package imports only from itself and from those in later rows.
LAYERS = [
    ["_cli"],
    ["_plot", "_interop", "_compat", "_dask", "_io"],
    *(["_estimators"], ["_training"], ["_model", "_metrics"], ["_objectives"], ["_data"]),
    *(["_runtime"], ["_cuda"], ["_core"]),
]
DEPTH = {package: depth for depth, row in enumerate(LAYERS) for package in row}
# The command line is a user of the public names, as in `bonsai.load`.
MAY_IMPORT_THE_TOP = {"_cli"}
OBJECTIVE_WORDS = {*BY_NAME, "log_loss", "squared", "pinball", "logistic", "softmax"}
# Other libraries' own: a named tuple's, and pandas'.
FOREIGN = {"_replace", "_asdict", "_fields", "_iter_column_arrays", "_data"}


def sources(*suffixes):
    """Return each file's package, its path within bonsai, and its text."""
    paths = [path for path in PACKAGE.glob("_*/**/*") if path.suffix in suffixes]
    inner = [path.relative_to(PACKAGE) for path in paths]
    return [(own.parts[0], own, (PACKAGE / own).read_text(encoding="utf-8")) for own in inner]


def imported(path, text):
    """Yield what follows "bonsai." in each import of Python or Cython; "" for bonsai itself."""
    text = re.sub(r"\(([\w\s,]*)\)", lambda match: " ".join(match[1].split()), text)
    dotted = [
        f"{module}.{name.split()[0]}"
        for module, names in re.findall(r"\bfrom ([\w.]+) c?import ([\w ,*]+)", text)
        for name in names.split(",")
        if name.strip()
    ]
    for names in re.findall(r"(?:^|[:;])[ \t]*c?import ([\w., ]+)", text, re.MULTILINE):
        dotted += [name.split()[0] for name in names.split(",")]
    dotted += re.findall(r"""(?:import_module|__import__)\(\s*f?["']([\w.]+)""", text)
    for name in dotted:
        if n_dots := len(name) - len(name.lstrip(".")):
            n_dots -= name.lstrip(".").count(".") == 0  # "from . import x" gained one
            name = ".".join(["bonsai", *path.parts[:-n_dots], name.lstrip(".")])
        if name.partition(".")[0] == "bonsai":
            yield [*name.split("."), ""][1]


def upward(package, path, text):
    return [
        name
        for name in imported(path, text)
        if name != package
        and DEPTH.get(name, -1) <= DEPTH[package]
        and not (name not in DEPTH and package in MAY_IMPORT_THE_TOP)
    ]


def test_every_package_has_a_layer():
    assert {package for package, _, _ in sources(".py", ".pyx")} == set(DEPTH)


def test_a_package_imports_only_from_those_below_it():
    files = sources(".py", ".pyi", ".pyx", ".pxd", ".pxi")
    assert {str(path): up for own, path, text in files if (up := upward(own, path, text))} == {}


@pytest.mark.parametrize(
    "line",
    [
        "from bonsai._model.forest import Forest",
        "from bonsai import Model",
        "from bonsai import _runtime, _model",
        "from bonsai import (\n    _core,\n    _model as m,\n)",
        "import bonsai",
        "import numpy, bonsai._model.forest as forest",
        "def f():\n    from bonsai.plot import tree",
        "if TYPE_CHECKING: import bonsai._model",
        "from ..._model import forest",
        "from ... import _model",
        "from bonsai._model cimport forest",
        "cimport bonsai._model.forest",
        "importlib.import_module('bonsai._model.forest')",
    ],
)
def test_the_check_finds_an_upward_import_however_it_is_written(line):
    path = Path("_data/sources/example.py")
    assert len(upward("_data", path, line)) == 1
    assert upward("_data", path, "from .. import rules\nfrom bonsai._core import draws") == []


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def private_names_read(text):
    """Yield each private attribute that is read of something other than the object itself."""
    for node in ast.walk(ast.parse(text)):
        owner, name = None, ""
        if isinstance(node, ast.Attribute):
            owner, name = node.value, node.attr
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr"):
            owner, name = node.args[0], getattr(node.args[1], "value", "")
        if is_private(str(name)) and ast.unparse(owner) not in ("self", "cls", "super()"):
            yield name


def private_names_defined(text):
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.FunctionDef):
            yield node.name
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            yield getattr(node, "attr", None) or getattr(node, "id", None)


def test_no_package_reads_the_private_names_of_another():
    files, defined, found = sources(".py"), {package: set(FOREIGN) for package in DEPTH}, []
    for package, _, text in files:
        defined[package].update(private_names_defined(text))
    for package, path, text in files:
        found += [(str(path), n) for n in private_names_read(text) if n not in defined[package]]
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("bonsai."):
                found += [(str(path), each.name) for each in node.names if is_private(each.name)]
    assert found == []
    assert list(private_names_read("model._forest, self._own, getattr(x, '_cuts')")) == [
        "_forest",
        "_cuts",
    ]


def objectives_compared(text):
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Compare | ast.MatchValue):
            # In `params["quantile"]` the word is a parameter's name.
            keys = {id(own.slice) for own in ast.walk(node) if isinstance(own, ast.Subscript)}
            words = [o for o in ast.walk(node) if isinstance(o, ast.Constant) and id(o) not in keys]
            yield from (own.value for own in words if own.value in OBJECTIVE_WORDS)


def test_nothing_compares_the_name_of_an_objective():
    assert [(str(p), w) for _, p, text in sources(".py") for w in objectives_compared(text)] == []
    assert list(objectives_compared("loss in ('huber', 'other')")) == ["huber"]
