"""Sphinx's settings for `make docs`."""

import inspect
from pathlib import Path
from typing import Any

import bonsai

project = "bonsai"
release = bonsai.__version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
templates_path = ["_templates"]
exclude_patterns = ["_templates"]
add_module_names = False
default_role = "py:obj"
toc_object_entries_show_parents = "hide"
myst_heading_anchors = 3
smartquotes = False  # "auto" is a value to type

autodoc_typehints = "none"
numpydoc_show_class_members = False

html_theme = "furo"
html_title = f"bonsai {release}"
html_static_path = ["_static"]
html_css_files = ["wide.css"]
html_show_copyright = False
html_copy_source = False

ROOT = Path(__file__).resolve().parents[1]


def include_top_pages(app: Any, name: str, source: list[str]) -> None:
    """Bring in the README and the changelog, whose links start one folder higher."""
    if name == "index":
        source[0] = (ROOT / "README.md").read_text(encoding="utf-8") + "\n" + source[0]
    elif name == "changelog":
        source[0] = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    for link in ("](../CHANGELOG.md", "](CHANGELOG.md"):
        source[0] = source[0].replace(link, "](changelog.md")
    source[0] = source[0].replace("](doc/", "](")


def keep_only_methods(app: Any, what: str, name: str, member: Any, *_: Any) -> bool | None:
    """A class's docstring lists its attributes, and scikit-learn documents `set_*_request`."""
    is_method = inspect.isfunction(member) or inspect.ismethod(member)
    return True if what == "class" and (not is_method or name.endswith("_request")) else None


def setup(app: Any) -> None:
    app.connect("source-read", include_top_pages)
    app.connect("autodoc-skip-member", keep_only_methods)
