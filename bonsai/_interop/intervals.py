"""A warning about interval columns, whose levels an exported file knows only as text."""

import re

from bonsai._data import checks
from bonsai._model.model import Model

# As `as_level` writes one. It never ends a number in ".0", which pandas does.
_END = r"-?(\d+(\.\d*[1-9])?(e[-+]\d+)?|inf)"
_INTERVAL = re.compile(rf"[(\[]{_END}, {_END}[)\]]")


def warn_of_intervals(model: Model) -> None:
    """The readers take intervals, and pandas' text for them, as unseen levels without a word."""
    for feature, own in model._cuts.levels.items():
        levels = [*own.kept, *own.pooled]
        if levels and all(_INTERVAL.fullmatch(str(level)) for level in levels):
            checks.warn(
                f"Column {model._column_labels()[feature]!r} seems to hold intervals. The file "
                f"matches them only as text, spelt like {levels[0]!r} with no '.0'; interval "
                "objects and other spellings count as missing."
            )
