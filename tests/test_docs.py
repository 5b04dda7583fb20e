"""The manual agrees with the code.

When the tutorial or its results change, rewrite its outputs and pictures with

    python -m tests.test_docs
"""

import ast
import contextlib
import inspect
import io
import json
import re
import shutil
import tempfile
import tomllib
from pathlib import Path

import numpy as np
import pytest

from bonsai import BonsaiClassifier, BonsaiRegressor
from bonsai._training.automatic import PENALTIES, PILOT
from tests.support import make_table
from tests.support.optional import IS_FREE_THREADED
from tests.test_public import handed_out, public_modules

ROOT = Path(__file__).resolve().parents[1]
FOR_SPHINX = {ROOT / "doc/index.md", ROOT / "doc/changelog.md"}
PAGES = [ROOT / "README.md", *sorted(set((ROOT / "doc").glob("*.md")) - FOR_SPHINX)]
TUTORIAL = ROOT / "doc/tutorial.md"


def read(path):
    return path.read_text(encoding="utf-8")


def examples_of(page):
    """Return a page's Python blocks, padded so that tracebacks give the page's line numbers."""
    text = read(page)
    blocks = re.finditer(r"^```python\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in blocks]


def pages_with_examples():
    for page in filter(examples_of, (page for page in PAGES if page != TUTORIAL)):
        needs_gpu = any('"cuda' in example for example in examples_of(page))
        yield pytest.param(page, id=page.name, marks=[pytest.mark.gpu] if needs_gpu else [])


def run_examples(page):
    namespace = {"__name__": "__main__"}
    for example in examples_of(page):
        exec(compile(example, str(page), "exec"), namespace)
    return namespace


@pytest.mark.parametrize("page", list(pages_with_examples()))
def test_examples_run(page, tmp_path, monkeypatch):
    if IS_FREE_THREADED and "import polars" in read(page):
        pytest.skip("needs polars")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(tmp_path)
    run_examples(page)


def run_tutorial():
    """Return the page, with what each example prints in a text block below it."""
    from matplotlib import pyplot

    namespace, examples = {"__name__": "__main__"}, iter(examples_of(TUTORIAL))

    def with_output(block):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(next(examples), str(TUTORIAL), "exec"), namespace)
        return block[1] + (f"\n```text\n{printed.getvalue()}```\n" if printed.getvalue() else "")

    page = re.sub(
        r"(?ms)^(```python\n.*?^```\n)(\n```text\n.*?^```\n)?", with_output, read(TUTORIAL)
    )
    pyplot.close("all")
    return page


def test_the_tutorial_prints_and_draws_what_it_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_tutorial() == read(TUTORIAL), "Rewrite it with: python -m tests.test_docs"
    shown = set(re.findall(r"\(images/(.*?)\)", read(TUTORIAL)))
    assert {path.name for path in tmp_path.glob("*.png")} == shown


def test_every_link_leads_to_a_file_and_its_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", read(page).lower(), re.MULTILINE)
        return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]

    links = [
        (page.name, page.parent / file if file else page, anchor)
        for page in [*PAGES, ROOT / "CHANGELOG.md"]
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", read(page))
    ]
    assert {path for _, path, _ in links} >= set(PAGES[1:])
    assert [link for link in links if not link[1].exists()] == []
    assert [link for link in links if link[2] and link[2] not in anchors(link[1])] == []


def test_the_install_commands_name_exactly_the_extras():
    named = re.findall(r"pip install '[^'\[]+\[(\w+)\]'", " ".join(map(read, PAGES)))
    project = tomllib.loads(read(ROOT / "pyproject.toml"))["project"]
    assert set(named) == set(project["optional-dependencies"])


def described_in(documented, section):
    """Return the names in a section of a numpydoc docstring that have a description."""
    parts = re.split(r"(?m)^(\w+)\n-{3,}\n", inspect.getdoc(documented) or "")
    text = dict(zip(parts[1::2], parts[2::2], strict=True)).get(section, "")
    return set(re.findall(r"\w+", " ".join(re.findall(r"(?m)^([\w*][\w*, ]*).*\n    \S", text))))


def public_objects():
    for module in public_modules():
        for name in module.__all__:
            yield f"{module.__name__}.{name}", getattr(module, name)


def test_the_api_reference_lists_exactly_the_public_names():
    tables = re.findall(
        r"(?s)module:: (\S+)\n\n.. autosummary.*?\n\n(.*?)```", read(ROOT / "doc/api.md")
    )
    listed = [f"{module}.{name}" for module, names in tables for name in names.split()]
    assert sorted(listed) == sorted(dict(public_objects()))


def test_docstrings_describe_every_public_parameter_method_and_attribute():
    stored = json.loads(read(ROOT / "tests/data/signatures.json"))
    received = {title: type(each) for title, each in handed_out().items()}
    lacking = []
    for title, value in (dict(public_objects()) | received).items():
        # A Dask estimator's docstring refers to that of the class that it extends.
        owners = getattr(value, "__mro__", [value])
        called = {} if title in received else {title: value}
        if inspect.isclass(value):
            known = set().union(*(described_in(own, "Attributes") for own in owners))
            names = {key.removeprefix(f"{title}.") for key in stored if key.startswith(f"{title}.")}
            for name in filter(str.isidentifier, names):
                if callable(member := getattr(value, name, None)):
                    if name[0] != "_" and member.__module__.startswith("bonsai"):
                        called[f"{title}.{name}"] = member
                elif name not in known:
                    lacking.append(f"{title}.{name}")
        for name, function in called.items():
            sources = owners if function is value else [function]
            known = set().union({"self"}, *(described_in(own, "Parameters") for own in sources))
            lacking += [] if inspect.getdoc(function) else [name]
            lacking += [
                f"{name}({p})" for p in inspect.signature(function).parameters.keys() - known
            ]
    assert lacking == []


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

    reference, rules = read(ROOT / "doc/parameters.md"), read(ROOT / "doc/automatic.md")
    rules = rules[: rules.index("## The probe")]
    rows = re.findall(r"^\| `(\w+)` \|(.*?)\|", reference, re.MULTILINE)
    ruled = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (`.*?) \|", rules, re.MULTILINE)))
    assert sorted(ruled) == sorted([*PILOT, *PENALTIES, "huber_delta"])
    assert sorted(name for name, _ in rows) == sorted(actual)
    assert {name: set(re.findall("`(.*?)`", defaults)) for name, defaults in rows} == actual


def test_every_test_named_in_the_invariants_exists():
    def exists(file, name):
        nodes = ast.parse(read(ROOT / file)).body if (ROOT / file).is_file() else []
        return any(isinstance(node, ast.FunctionDef) and node.name == name for node in nodes)

    named = []  # `::test_name` is in the file that was named last
    for file, name in re.findall(r"`([\w/.]*)::(\w+)`", read(ROOT / "doc/invariants.md")):
        named.append((file or named[-1][0], name))
    assert named
    assert [f"{file}::{name}" for file, name in named if not exists(file, name)] == []


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        TUTORIAL.write_text(run_tutorial(), encoding="utf-8")
        for picture in Path().glob("*.png"):
            shutil.copy(picture, ROOT / "doc/images")
