"""The labels of a table's columns, and the check that another table has the same."""

from collections import Counter
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple, Self

from bonsai._data.checks import warn
from bonsai._data.values import as_category


class Labels(NamedTuple):
    """Labels of any type, as text. An array has none, nor has a frame labelled 0, 1, 2 and so on.

    `are_names` says that one of them was a string, which makes them scikit-learn's feature names.
    `are_positions` marks the frame labelled 0, 1, 2 and so on. It is not saved.
    """

    texts: tuple[str, ...] | None = None
    are_names: bool = False
    are_positions: bool = False

    @classmethod
    def of(cls, labels: Sequence[Any] | None) -> Self:
        if labels is None:
            return cls()
        if not any(isinstance(label, str) for label in labels):
            texts = tuple(map(_as_text, labels))
            return cls(are_positions=True) if texts == _positions(len(texts)) else cls(texts)
        names = tuple(map(str, labels))
        if len(set(names)) < len(names):
            repeated = [name for name, count in Counter(names).items() if count > 1]
            raise ValueError(
                "Feature names must be unique, but these repeat:\n" + _bullets(repeated)
            )
        return cls(names, True)

    @property
    def names(self) -> tuple[str, ...] | None:
        return self.texts if self.are_names else None


def _as_text(label: Any) -> str:
    """Spell equal labels alike, whichever of Python's and numpy's types they have."""
    if isinstance(label, tuple):
        return f"({', '.join(map(_as_text, label))})"
    return str(as_category(label) if isinstance(label, Real) else label)


def _positions(n_columns: int) -> tuple[str, ...]:
    return tuple(map(str, range(n_columns)))


def _bullets(names: list[str]) -> str:
    return "".join(f"- {name}\n" for name in names[:5]) + ("- ...\n" if len(names) > 5 else "")


def check_labels(
    given: Labels, expected: Labels, owner: str, name: str = "X", *, is_complete: bool = True
) -> None:
    """Raise if columns were renamed or reordered; the wording is what scikit-learn users know.

    Unless the `expected` labels are complete, those that are not names were not recorded.
    """
    found, wanted = given.texts, expected.texts
    if given.are_positions and wanted and not expected.are_names:
        positions = _positions(len(wanted))
        found = positions if set(positions) == set(wanted) else None
    if found == wanted or (found and tuple(own.replace(" ", "_") for own in found) == wanted):
        return  # LightGBM's files have names of the second form
    if found is None or wanted is None:
        if given.are_names or expected.are_names:
            has, had = ("has", "without") if wanted is None else ("does not have valid", "with")
            warn(f"{name} {has} feature names, but {owner} was fitted {had} feature names")
        elif found and is_complete and set(found) == set(_positions(len(found))):
            raise ValueError(
                f"The columns of {name} are labelled {', '.join(found[:8])}, but {owner} was "
                "fitted on columns in the order 0, 1, 2 and so on. Sort them with "
                "sort_index(axis=1), or pass to_numpy() if they are in the order of the fit."
            )
        return
    message = "The feature names should match those that were passed during fit.\n"
    if unseen := sorted(set(found) - set(wanted)):
        message += "Feature names unseen at fit time:\n" + _bullets(unseen)
    if absent := sorted(set(wanted) - set(found)):
        message += "Feature names seen at fit time, yet now missing:\n" + _bullets(absent)
    if not unseen and not absent:
        moved = [
            f"{own} stands where {other} was"
            for own, other in zip(found, wanted, strict=False)
            if own != other
        ]
        message += "Feature names must be in the same order as they were in fit.\n"
        message += _bullets(moved)
    raise ValueError(message)
