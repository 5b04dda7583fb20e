"""Splits on encodings, restated as the sets of categories that they stand for."""

from dataclasses import replace

import numpy as np

from bonsai._data.categories import Categories
from bonsai._data.encoding import MISSING, UNSEEN
from bonsai._data.schema import Schema
from bonsai._model.linked import LinkedTree
from bonsai._runtime.aliases import Floats

_MOST_FLAGS = 2**28  # categories times splits
_REMEDY = "Use to_onnx, or fit with {}=False."


def without_derived(schema: Schema, trees: list[LinkedTree]) -> tuple[Schema, list[LinkedTree]]:
    """Return the same model on the columns' own features. It must have no offset column."""
    if not schema.derived:
        return schema, trees
    features, titles = np.concatenate([tree.feature for tree in trees]), schema.titles()
    n_splits = schema.per_column(features)
    for feature, (column, part) in enumerate(schema.derived, schema.n_columns):
        if column in schema.calendar and feature in features:
            raise ValueError(
                f"The model splits on the {part} of column {titles[column]!r}, which LightGBM "
                f"cannot work out from a date. {_REMEDY.format('encode_dates')}"
            )
    listed = {column: Categories.of(schema.known_categories(column)) for column in schema.encoded}
    for column, own in listed.items():
        if own.n_codes * n_splits[column] > _MOST_FLAGS:
            raise ValueError(
                f"LightGBM would list the {own.n_codes:,} categories of column {titles[column]!r} "
                f"in each of {n_splits[column]:,.0f} splits. {_REMEDY.format('encode_categories')}"
            )
    values = {column: _values(own, schema.categories[column]) for column, own in listed.items()}
    for first, encoding in schema.placed_encodings():
        places = np.nan_to_num(_values(listed[encoding.column], encoding.categories), nan=UNSEEN)
        places[MISSING] = MISSING
        values |= enumerate(encoding.values[:, places.astype(np.intp)], first)
    plain = replace(schema, categories={**schema.categories, **listed}, calendar={}, encodings=())
    return plain, [_as_sets(tree, schema, values) for tree in trees]


def _values(listed: Categories, some: Categories) -> Floats:
    """Return the code in `some`, or NaN, of each listed category, then of unseen and missing."""
    codes = np.full(listed.n_codes + 2, np.nan)
    codes[[listed.codes[own] for own in some.codes]] = list(some.codes.values())
    return codes


def _as_sets(tree: LinkedTree, schema: Schema, values: dict[int, Floats]) -> LinkedTree:
    members, children = list(tree.members), tree.children.copy()
    missing_left = tree.missing_left.copy()
    for split, feature in enumerate(tree.feature.tolist()):
        if (own := values.get(feature)) is None:
            continue
        if (flags := members[split]) is not None:
            goes_left = np.append(flags, False)[np.nan_to_num(own, nan=-1).astype(np.intp)]
        else:
            goes_left = np.where(np.isnan(own), missing_left[split], own <= tree.threshold[split])
        if goes_left[UNSEEN] != goes_left[MISSING]:
            raise ValueError(
                "The model tells an unseen category from a missing value in column "
                f"{schema.titles()[schema.feature_columns[feature]]!r}, and LightGBM cannot. "
                f"{_REMEDY.format('encode_categories')}"
            )
        if goes_left[MISSING]:
            goes_left, children[split] = ~goes_left, children[split, ::-1]
        members[split], missing_left[split] = goes_left[:UNSEEN], False
    columns = schema.feature_columns[tree.feature].astype(np.int32)
    return replace(
        tree, feature=columns, members=members, children=children, missing_left=missing_left
    )
