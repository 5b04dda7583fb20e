"""The manual agrees with the code."""

import ast
import inspect
import re
from pathlib import Path

import pytest

from bonsai import BonsaiClassifier, BonsaiRegressor

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "doc").glob("*.md"))]


def read(path):
    return path.read_text(encoding="utf-8")


def examples_of(page):
    """Return a page's Python blocks, padded so that tracebacks give the page's line numbers."""
    text = read(page)
    blocks = re.finditer(r"^```python\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in blocks]


def pages_with_examples():
    for page in filter(examples_of, PAGES):
        needs_gpu = any('"cuda' in example for example in examples_of(page))
        yield pytest.param(page, id=page.name, marks=[pytest.mark.gpu] if needs_gpu else [])


@pytest.mark.parametrize("page", list(pages_with_examples()))
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for example in examples_of(page):
        exec(compile(example, str(page), "exec"), namespace)


def test_parameter_page_lists_exactly_the_parameters_and_their_defaults():
    actual = {}
    for estimator in (BonsaiRegressor, BonsaiClassifier):
        for name, parameter in inspect.signature(estimator).parameters.items():
            actual.setdefault(name, set()).add(repr(parameter.default).replace("'", '"'))

    rows = re.findall(r"^\| `(\w+)` \|(.*?)\|", read(ROOT / "doc/parameters.md"), re.MULTILINE)
    assert sorted(name for name, _ in rows) == sorted(actual)
    assert {name: set(re.findall("`(.*?)`", defaults)) for name, defaults in rows} == actual


def test_every_test_named_in_the_invariants_exists():
    def exists(file, name):
        nodes = ast.parse(read(ROOT / file)).body if (ROOT / file).is_file() else []
        return any(isinstance(node, ast.FunctionDef) and node.name == name for node in nodes)

    named = re.findall(r"(tests/[\w/]+\.py)::(\w+)", read(ROOT / "doc/invariants.md"))
    assert named
    assert [f"{file}::{name}" for file, name in named if not exists(file, name)] == []
