"""The public names, signatures and options, which later releases may add to but not change.

After adding to them, rewrite the stored list with

    python -m tests.test_public
"""

import importlib
import inspect
import json
import pkgutil
import re
from pathlib import Path

import click
import pandas as pd
import pytest
from sklearn.base import BaseEstimator

import bonsai
from bonsai._cli.commands import program
from bonsai._estimators.parameters import RULES
from tests.support import make_table

STORED = Path(__file__).parent / "data" / "signatures.json"
NOT_CALLED = ""  # in place of the signature of an attribute, or of a word that a parameter takes
SPECIAL_METHODS = ("__len__", "__getitem__")

X, y = make_table(40, 2)
X, y = pd.DataFrame(X, columns=["a", "b"]), y > 5


def public_modules():
    names = [found.name for found in pkgutil.iter_modules(bonsai.__path__) if found.name[0] != "_"]
    return [bonsai, *(importlib.import_module(f"bonsai.{name}") for name in names)]


def parameters_of(function):
    """Return those that can be given by position, a "*", and the others."""
    listed = {False: [], True: []}
    for name, each in inspect.signature(function).parameters.items():
        default = "" if each.default is each.empty else f"={each.default!r}"
        if each.kind is each.VAR_KEYWORD:  # which no call has to give
            listed[True].append(name + "=")
        elif name != "self":
            listed[each.kind is each.KEYWORD_ONLY].append(name + default)
    return " ".join([*listed[False], "*", *listed[True]])


def options_of(command):
    """Return a command's arguments, a "*", and its options. One with "=" may be left out."""
    listed = {False: [], True: []}
    for each in command.params:
        words = [name + ("" if each.required else "=") for name in each.opts]
        listed[isinstance(each, click.Option)] += words
    return " ".join([*listed[False], "*", *listed[True]])


def members_of(kind, instance):
    """Return what bonsai's classes define, and what an instance holds beside its parameters."""
    members = dict(getattr(instance, "__dict__", {}))
    for name in instance.get_params() if isinstance(instance, BaseEstimator) else ():
        members.pop(name, None)
    for base in kind.__mro__[::-1]:
        members |= vars(base) if base.__module__.startswith("bonsai") else {}
    return {
        name: parameters_of(member) if inspect.isfunction(member) else NOT_CALLED
        for name, member in members.items()
        if name in SPECIAL_METHODS
        or (name[0] != "_" and not name.endswith("_request"))  # scikit-learn adds those
    }


def example_of(kind):
    if kind.__module__ == "bonsai.dask":  # a fit sets what it sets on the class that this extends
        return None
    if kind is bonsai.BonsaiRanker:
        return kind().fit(X, X["a"], groups=[0] * len(y))
    if kind is bonsai.BonsaiSurvival:
        return kind().fit(X, X.assign(a=y))
    return kind(X) if kind is bonsai.Dataset else kind().fit(X, y)


def handed_out():
    """Return the objects that users receive but never construct."""
    seen = []
    dense = bonsai.BonsaiRegressor(n_estimators=1).fit(X, y, callbacks=seen.append).model_
    oblivious = bonsai.BonsaiRegressor(n_estimators=1, grower="oblivious").fit(X, y).model_
    return {
        "bonsai.Model": dense,
        "a dense tree": dense.trees[0],
        "an oblivious tree": oblivious.trees[0],
        "a callback's argument": seen[0],
    }


def words_taken(kind):
    """Yield each string that a parameter takes, as `name='word'`."""
    for name in kind().get_params():
        rule = kind._objectives if name == "objective" else RULES[name]
        yield from (f"{name}={word}" for word in re.findall(r"'[\w:]+'", rule.wording))


def signatures():
    found, objects = {"bonsai.__version__": NOT_CALLED}, handed_out()
    members = {title: members_of(type(each), each) for title, each in objects.items()}
    for module in public_modules():
        for name in module.__all__:
            title, value = f"{module.__name__}.{name}", getattr(module, name)
            found[title] = NOT_CALLED if title in objects else parameters_of(value)
            if inspect.isclass(value) and title not in objects:
                members[title] = members_of(value, example_of(value))
    for title, own in members.items():
        found |= {f"{title}.{name}": signature for name, signature in own.items()}
    for kind in (
        bonsai.BonsaiRegressor,
        bonsai.BonsaiClassifier,
        bonsai.BonsaiRanker,
        bonsai.BonsaiSurvival,
    ):
        found |= {f"bonsai.{kind.__name__}({word})": NOT_CALLED for word in words_taken(kind)}
    found["$ bonsai"] = options_of(program)
    return found | {f"$ bonsai {name}": options_of(each) for name, each in program.commands.items()}


def still_works(old, new):
    if NOT_CALLED in (old, new):
        return old == new
    (old_order, old_keywords), (order, keywords) = (
        [part.split() for part in each.split("*")] for each in (old, new)
    )
    added = set(order + keywords) - set(old_order + old_keywords)
    return (
        order[: len(old_order)] == old_order
        and set(old_keywords) <= set(order + keywords)
        and all("=" in each for each in added)
    )


def broken(stored, found):
    return [n for n, old in stored.items() if n not in found or not still_works(old, found[n])]


def store(found, path):
    if names := broken(json.loads(path.read_text()), found):
        raise SystemExit(f"Programs that use these would no longer work: {names}")
    path.write_text(json.dumps(found, indent=1, sort_keys=True) + "\n")


def test_every_stored_signature_still_works():
    stored, found = json.loads(STORED.read_text()), signatures()
    assert broken(stored, found) == []
    assert found == stored, "Something was added. Store it: python -m tests.test_public"


def test_a_public_module_shows_only_what_it_exports():
    for module in public_modules():
        shown = [
            name
            for name, value in vars(module).items()
            if name[0] != "_" and value not in public_modules()
        ]
        assert sorted(shown) == sorted(module.__all__)
    assert isinstance(bonsai.__version__, str)


def test_only_additions_with_defaults_count_as_still_working():
    assert still_works("X y=1 * a=2", "X y=1 a=2 * b=3")
    for new in ["X y=2 * a=2", "y=1 X * a=2", "X * y=1 a=2", "X y=1 *", "X y=1 * a=2 b"]:
        assert not still_works("X y=1 * a=2", new)
    assert not still_works("*", NOT_CALLED)
    assert not still_works(NOT_CALLED, "*")


def test_the_stored_list_takes_additions_but_no_removal_or_change(tmp_path):
    path = tmp_path / "signatures.json"
    path.write_text(json.dumps({"f": "X *"}))
    store({"f": "X * a=1", "g": "*"}, path)
    for found in ({"f": "X * a=1"}, {"f": "X * a=2", "g": "*"}):
        with pytest.raises(SystemExit, match="no longer work"):
            store(found, path)
    assert json.loads(path.read_text()) == {"f": "X * a=1", "g": "*"}


if __name__ == "__main__":
    store(signatures(), STORED)
