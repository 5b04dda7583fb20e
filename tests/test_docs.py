"""The manual agrees with the code."""

import ast
import inspect
import json
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

from bonsai import BonsaiClassifier, BonsaiRegressor
from bonsai._training.automatic import PENALTIES, PILOT
from tests.support import make_table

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


def run_examples(page):
    namespace = {"__name__": "__main__"}
    for example in examples_of(page):
        exec(compile(example, str(page), "exec"), namespace)
    return namespace


@pytest.mark.parametrize("page", list(pages_with_examples()))
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(tmp_path)
    run_examples(page)


def test_every_link_leads_to_a_file_and_its_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", read(page).lower(), re.MULTILINE)
        return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]

    links = [
        (page.name, page.parent / file if file else page, anchor)
        for page in PAGES
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", read(page))
    ]
    assert {path for _, path, _ in links} >= set(PAGES[1:])
    assert [link for link in links if not link[1].exists()] == []
    assert [link for link in links if link[2] and link[2] not in anchors(link[1])] == []


def test_the_install_commands_name_exactly_the_extras():
    named = re.findall(r"pip install '[^'\[]+\[(\w+)\]'", " ".join(map(read, PAGES)))
    project = tomllib.loads(read(ROOT / "pyproject.toml"))["project"]
    assert set(named) == set(project["optional-dependencies"])


def test_every_public_name_and_parameter_word_is_in_the_manual():
    """The drop-in classes are left to scikit-learn's manual."""
    code = " ".join(re.findall(r"`([^`\n]+)`", " ".join(map(read, PAGES))))
    stored = json.loads(read(ROOT / "tests/data/signatures.json"))
    names = {re.findall(r"\w+", title)[-1] for title in stored if ".compat." not in title}
    assert names - set(re.findall(r"\w+", code)) == {"__getitem__", "__len__"}


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_the_switching_page_gives_the_other_librarys_defaults(library, tmp_path, monkeypatch):
    import lightgbm
    import xgboost

    monkeypatch.chdir(tmp_path)
    settings = run_examples(ROOT / "doc/switching.md")[f"as_{library}"]
    peer = (
        xgboost.XGBRegressor(n_jobs=1)
        if library == "xgboost"
        else lightgbm.LGBMRegressor(n_jobs=1, verbose=-1)
    )
    X, y = make_table(2000, 5)
    X = np.floor(8 * X)  # a bin for each value
    ours = BonsaiRegressor(**settings).fit(X, y)
    np.testing.assert_allclose(ours.predict(X), peer.fit(X, y).predict(X), rtol=0, atol=1e-3)


def test_parameter_page_lists_exactly_the_parameters_and_their_defaults():
    actual = {}
    for estimator in (BonsaiRegressor, BonsaiClassifier):
        for name, parameter in inspect.signature(estimator).parameters.items():
            actual.setdefault(name, set()).add(repr(parameter.default).replace("'", '"'))

    reference, rules = read(ROOT / "doc/parameters.md").split("## Automatic values")
    rows = re.findall(r"^\| `(\w+)` \|(.*?)\|", reference, re.MULTILINE)
    ruled = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (`.*?) \|", rules, re.MULTILINE)))
    assert sorted(ruled) == sorted([*PILOT, *PENALTIES, "huber_delta"])
    assert sorted(name for name, _ in rows) == sorted(actual)
    assert {name: set(re.findall("`(.*?)`", defaults)) for name, defaults in rows} == actual


def test_every_test_named_in_the_invariants_exists():
    def exists(file, name):
        nodes = ast.parse(read(ROOT / file)).body if (ROOT / file).is_file() else []
        return any(isinstance(node, ast.FunctionDef) and node.name == name for node in nodes)

    named = re.findall(r"(tests/[\w/]+\.py)::(\w+)", read(ROOT / "doc/invariants.md"))
    assert named
    assert [f"{file}::{name}" for file, name in named if not exists(file, name)] == []
