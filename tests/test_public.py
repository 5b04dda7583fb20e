"""The public names and signatures, which later releases may add to but not change.

After adding to them, rewrite the stored list with

    python -m tests.test_public
"""

import importlib
import inspect
import json
import pkgutil
from pathlib import Path

import bonsai

STORED = Path(__file__).parent / "data" / "signatures.json"


def public_modules():
    names = [found.name for found in pkgutil.iter_modules(bonsai.__path__) if found.name[0] != "_"]
    return [bonsai, *(importlib.import_module(f"bonsai.{name}") for name in names)]


def parameters_of(function):
    """Return those that can be given by position, a "*", and the others."""
    listed = {False: [], True: []}
    for name, each in inspect.signature(function).parameters.items():
        default = "" if each.default is each.empty else f"={each.default!r}"
        if name != "self":
            listed[each.kind is each.KEYWORD_ONLY].append(name + default)
    return " ".join([*listed[False], "*", *listed[True]])


def signatures():
    found = {}
    for module in public_modules():
        for name in module.__all__:
            title, value = f"{module.__name__}.{name}", getattr(module, name)
            found[title] = "*" if value is bonsai.Model else parameters_of(value)  # fits make it
            for base in getattr(value, "__mro__", ())[::-1]:
                own = vars(base) if base.__module__.startswith("bonsai") else {}
                for key, member in own.items():
                    if key[0] != "_" and not key.endswith("_request"):  # scikit-learn adds those
                        is_method = inspect.isfunction(member)
                        found[f"{title}.{key}"] = parameters_of(member) if is_method else "*"
    return found


def still_works(old, new):
    (old_order, old_keywords), (order, keywords) = (
        [part.split() for part in each.split("*")] for each in (old, new)
    )
    added = set(order + keywords) - set(old_order + old_keywords)
    return (
        order[: len(old_order)] == old_order
        and set(old_keywords) <= set(order + keywords)
        and all("=" in each for each in added)
    )


def test_every_stored_signature_still_works():
    stored, found = json.loads(STORED.read_text()), signatures()
    assert [name for name in stored if name not in found] == []
    assert [name for name, old in stored.items() if not still_works(old, found[name])] == []
    assert found == stored, "Something was added. Store it: python -m tests.test_public"


def test_only_additions_with_defaults_count_as_still_working():
    assert still_works("X y=1 * a=2", "X y=1 a=2 * b=3")
    for new in ["X y=2 * a=2", "y=1 X * a=2", "X * y=1 a=2", "X y=1 *", "X y=1 * a=2 b"]:
        assert not still_works("X y=1 * a=2", new)


if __name__ == "__main__":
    STORED.write_text(json.dumps(signatures(), indent=1, sort_keys=True) + "\n")
