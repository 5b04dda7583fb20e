"""The categories of an XGBoost model, and the sets that its splits name."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from bonsai._data.bin_mapper import MOST_BINS
from bonsai._data.checks import warn
from bonsai._data.dataset import DEFAULT_MAX_BIN
from bonsai._runtime.aliases import Indices

Json = Mapping[str, Any]

_SPARE = "(other)"
_UNSIGNED_TYPES = {10: np.uint8, 12: np.uint16, 14: np.uint32}  # which UBJSON holds as signed
_KEEPS_ANY_TEXT = (3, 4)  # from this release on


def read_categories(
    learner: Json, model: Json, release: tuple[int, ...]
) -> tuple[dict[int, list[Any]], dict[int, int]]:
    """Return `Imported.categories`, each ending in a spare one, and `Imported.unnamed`."""
    categories: dict[int, list[Any]] = {}
    unnamed, stored = {}, model.get("cats", {}).get("enc", [])
    for column, kind in enumerate(learner.get("feature_types", [])):
        if kind != "c":
            continue
        if stored and (names := _names(stored[column], release)):
            categories[column] = [*names, _spare(names)]
            continue
        n_stored = len(stored[column].get("offsets", ())) - 1 if stored else 0
        n_listed = unnamed[column] = max(n_stored, _highest_code(model["trees"], column) + 1)
        if n_listed >= MOST_BINS - 1:
            raise ValueError(f"a column has more than {MOST_BINS - 2:,} categories")
        # Training may have seen higher codes, which a warm start or an export should tell apart.
        n_codes = min(max(2 * n_listed, DEFAULT_MAX_BIN - 1), MOST_BINS - 1)
        categories[column] = list(range(n_codes))
    if unnamed and (titles := learner.get("feature_names")):
        warn(
            f"This XGBoost model does not hold the names of the categories in "
            f"{[titles[column] for column in unnamed]}, so they go by position. Give each such "
            "pandas column the categories of the training frame, in their order, or pass codes."
        )
    return categories, unnamed


def _names(stored: Json, release: tuple[int, ...]) -> list[Any] | None:
    """Return None if they cannot be trusted.

    Earlier releases measure pandas' text in characters, and cut it in bytes. A name that is not
    ASCII thus garbles those after it, and nothing in the file shows whether that has happened.
    """
    if "offsets" not in stored:
        kind = _UNSIGNED_TYPES.get(stored["type"], np.int64)
        return list(np.asarray(stored["values"]).astype(kind).tolist())
    text = np.asarray(stored.get("utf8_bytes", stored.get("values"))).astype(np.uint8).tobytes()
    if any(end != len(text) for end in stored["offsets"][-1:]):
        raise ValueError("the text of its categories is cut short")
    spans = itertools.pairwise(stored["offsets"])
    is_sound = text.isascii() or release >= _KEEPS_ANY_TEXT
    return [text[start:end].decode() for start, end in spans] if is_sound else None


def _spare(names: list[Any]) -> Any:
    if not isinstance(names[0], str):
        return max(names) + 1
    return next(own for n in itertools.count() if (own := _SPARE + "_" * n) not in names)


def _highest_code(trees: list[Json], column: int) -> int:
    return max(
        (
            int(codes.max(initial=0))
            for tree in trees
            for node, codes in right_sets(tree).items()
            if tree["split_indices"][node] == column
        ),
        default=0,
    )


def right_sets(tree: Json) -> dict[int, Indices]:
    """Return by node the codes that go right. Any other goes left."""
    codes = np.asarray(tree.get("categories", ()), np.int64)
    parts = (tree.get(f"categories_{name}", ()) for name in ("nodes", "segments", "sizes"))
    return {
        int(node): codes[start : start + size] for node, start, size in zip(*parts, strict=True)
    }
