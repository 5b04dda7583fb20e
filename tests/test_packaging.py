"""What is installed, and what users are told to install."""

import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
FOR_THE_BUILD = {ROOT / "bonsai/_cuda/find_toolkit.py"}


def files(folder, *suffixes):
    return {path for path in (ROOT / folder).rglob("*") if path.suffix in suffixes}


def test_meson_installs_every_module_and_compiles_every_extension(tmp_path):
    meson = [sys.executable, "-m", "mesonbuild.mesonmain"]
    done = subprocess.run(
        [*meson, "setup", "-Dcuda=disabled", tmp_path, ROOT],
        env=os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    plan = json.loads((tmp_path / "meson-info/intro-install_plan.json").read_text())
    installed = {Path(source) for section in plan.values() for source in section}
    modules = files("bonsai", ".py", ".pyi", ".typed") - FOR_THE_BUILD
    assert {path for path in modules if installed.isdisjoint([path, *path.parents])} == set()

    rules = (tmp_path / "build.ninja").read_text(encoding="utf-8")
    extensions = {path.relative_to(ROOT).as_posix() for path in files("bonsai/_core", ".pyx")}
    assert {path for path in extensions if path not in rules} == set()


def test_meson_names_every_source_of_the_cuda_extension():
    listed = re.findall(r"^  '(\w+)',$", (ROOT / "bonsai/_cuda/meson.build").read_text(), re.M)
    assert set(listed) == {path.stem for path in files("bonsai/_cuda", ".cu", ".pyx")}


def test_nothing_suggests_installing_bonsai_by_name():
    """Its own name is not on PyPI, and `bonsai` there is another project."""
    by_name = re.compile(
        r"""\b(install|add|upgrade)\s+(-\S+\s+)*["'`]*bonsai-boost(?!\S*\s@)
        | \b(pip3?|pipx|uv|conda|mamba|poetry)\s+(install|add)\s+([-\w.<>=]+\ +)*?["']?bonsai
            (?![\w/.]|-boost\S*\s@)
        | bonsai-boost\[[\w,]+\](?!\s@)""",
        re.VERBOSE,
    )
    texts = {*ROOT.glob("*.md"), *files("doc", ".md"), *ROOT.glob("meson.*")}
    for folder in ("bonsai", "examples"):
        texts |= files(folder, ".py", ".pyx", ".pxi", ".in", ".build", ".cu")
    found = {path: by_name.search(path.read_text(encoding="utf-8")) for path in texts}
    assert [(name, match[0]) for name, match in found.items() if match] == []


def test_the_messages_for_missing_extras_ask_for_exactly_their_packages():
    source = "\n".join(path.read_text(encoding="utf-8") for path in files("bonsai", ".py"))
    asked = {tuple(shlex.split(words)) for words in re.findall(r'pip install ([^"\n]+)"', source)}
    assert asked == set(map(tuple, PROJECT["optional-dependencies"].values()))
