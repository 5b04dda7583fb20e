"""Imports point one way."""

import re
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1] / "bonsai"

# From the top. A folder imports only from itself and from those after it.
LAYERS = [
    *("_cli", "_plot", "_interop", "_compat", "_dask", "_io"),
    *("_estimators", "_training", "_objectives", "_model", "_data", "_runtime", "_cuda", "_core"),
]


def sources():
    return [path for path in PACKAGE.glob("_*/*") if path.suffix in (".py", ".pyx", ".pxd", ".pxi")]


def test_every_folder_has_a_layer():
    assert {path.parent.name for path in sources()} == set(LAYERS)


def test_a_folder_imports_only_from_those_below_it():
    pattern = r"""(?:^\s*(?:from|c?import) |import_module\(f?")bonsai\.(\w+)"""
    upward = [
        f"{path.relative_to(PACKAGE)} imports {name}"
        for path in sources()
        for name in re.findall(pattern, path.read_text(encoding="utf-8"), re.MULTILINE)
        if name not in LAYERS[LAYERS.index(path.parent.name) :]
    ]
    assert upward == []
