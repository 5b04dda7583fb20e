"""How a file is written: as the user says, and as the training file was."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self


@dataclass(frozen=True)
class Reading:
    """What the user said about a file. Whatever is None is detected."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    date_format: str | None = None
    na: tuple[str, ...] = ()
    skip_lines: int | None = None
    no_header: bool = False
    first_index: int | None = None


@dataclass(frozen=True)
class Precedent(Reading):
    """How `fit` read its file. It yields to an option, and to what another file proves.

    A model keeps it as `Ensemble.reading`; doc/file-format.md describes the fields.
    """

    target: tuple[str, ...] = ()
    weight: tuple[str, ...] = ()
    qid: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    date_formats: Mapping[str, str] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        unset = vars(Precedent())
        return {
            key: list(value) if isinstance(value, tuple) else value
            for key, value in vars(self).items()
            if value != unset[key]
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any] | None) -> Self:
        """Raise ValueError unless a fit could have stored this. Unknown keys are passed over."""
        known = {key: value for key, value in (stored or {}).items() if key in _IS_VALID}
        for key, value in known.items():
            if not _IS_VALID[key](value):
                raise ValueError(f"The model is damaged: {key!r} in its 'reading' is malformed.")
        fields: Any = {key: tuple(v) if type(v) is list else v for key, v in known.items()}
        return cls(**fields)


def is_separator(value: Any) -> bool:
    return type(value) is str and len(value) == 1 and value.isascii() and value not in '"\r\n'


def _are_texts(value: Any) -> bool:
    return type(value) is list and all(type(own) is str for own in value)


_IS_VALID: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("na", "target", "columns"), _are_texts),
    **dict.fromkeys(("encoding", "date_format"), lambda value: type(value) is str),
    **dict.fromkeys(("weight", "qid"), lambda value: _are_texts(value) and len(value) < 2),
    "separator": is_separator,
    "decimal": lambda value: value in (".", ","),
    "date_formats": lambda value: type(value) is dict and _are_texts([*value.values()]),
    "skip_lines": lambda value: type(value) is int and 0 <= value < 2**62,
    "no_header": lambda value: type(value) is bool,
    "first_index": lambda value: type(value) is int and value in (0, 1),
}
