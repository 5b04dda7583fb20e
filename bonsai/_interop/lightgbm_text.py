"""An estimator as a LightGBM text model."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bonsai._data.schema import Schema
from bonsai._data.values import Category, Kind, missing_numbers
from bonsai._estimators.access import Fitted, unwrap
from bonsai._interop.categories import Codes, deciding_codes, interval_spellings
from bonsai._interop.lightgbm_sets import without_derived
from bonsai._interop.sentinels import route_as_missing
from bonsai._model.ensemble import Ensemble
from bonsai._model.linked import LinkedTree, linked_trees
from bonsai._objectives import regression
from bonsai._objectives.base import Objective
from bonsai._objectives.links import IDENTITY, LOG, LOGIT, LOGITS, MULTINOMIAL_LOGIT, Sorted
from bonsai._objectives.ranking import LambdaRank
from bonsai._runtime.aliases import Indices
from bonsai._runtime.files import write_atomically

# The bits of a split's decision_type.
CATEGORICAL, MISSING_LEFT, ZERO_IS_MISSING, NAN_IS_MISSING = 1, 2, 4, 8
_READ_AS_ZERO = float(np.float32(1e-35))  # LightGBM drops values up to this size
_ID_LIMIT = 2**17  # a split has a bit for every id up to its largest
_MOST_LEAVES = 2**17  # LightGBM's limit for a tree
_MOST_COPIED_LEAVES = 2**22  # in all trees, where `route_as_missing` copies subtrees
_NOT_JSON = {Kind.INTERVAL: "intervals", Kind.DATETIME: "dates", Kind.DURATION: "durations"}
# LightGBM's names. For prediction, any objective with the right link will do.
_BY_LINK = {IDENTITY: "regression", LOG: "poisson"}
_BY_CLASS: dict[type[Objective], str] = {
    regression.AbsoluteError: "regression_l1",
    regression.Huber: "huber",
    regression.Quantile: "quantile",
    regression.Gamma: "gamma",
    regression.Tweedie: "tweedie",
    LambdaRank: "lambdarank",
}


class _Numbering(NamedTuple):
    """A column's categories as LightGBM numbers them, and bonsai's code for each, or -1."""

    values: list[Category]
    codes: Indices


def to_lightgbm(estimator: Any, path: str | os.PathLike[str]) -> None:
    """Write a text model that ``lightgbm.Booster(model_file=path)`` opens. It needs no LightGBM.

    The raw scores are bonsai's, bit for bit, except that LightGBM reads values up to 1e-35 in size
    as zero, drops the fraction of a category id, and rounds an array of integers to float32. In a
    frame, give the categorical columns the category dtype. A classifier's file gives
    probabilities, and holds no labels.

    Parameters
    ----------
    estimator : fitted estimator
        Any of bonsai's, the CV and drop-in estimators included.
    path : str or path
        An existing file is replaced in one step, or not at all.

    Raises
    ------
    ValueError
        If LightGBM cannot express the model. The message names the cause.
    """
    write_atomically(path, _text(unwrap(estimator)).encode())


def _text(fitted: Fitted) -> str:
    model = fitted.ensemble
    if model.schema.offset_column is not None:
        raise ValueError(
            "LightGBM cannot add an offset_column to its scores. Use to_onnx, or fit with offset= "
            "and add the offsets to LightGBM's raw scores."
        )
    objective = _objective(fitted.objective, fitted.estimator.params_["objective"])
    schema, linked = without_derived(model.schema, list(linked_trees(model)))
    categories = {
        feature: _numbering(schema, feature, codes)
        for feature, codes in deciding_codes(schema, linked).items()
    }
    missing_type = ZERO_IS_MISSING if model.schema.missing == 0 else NAN_IS_MISSING
    trees = [
        _lines({"Tree": index} | _tree_fields(tree, categories, missing_type)) + "\n\n"
        for index, tree in enumerate(_readable(model, linked))
    ]
    header = {
        "version": "v4",
        "num_class": model.n_outputs,
        "num_tree_per_iteration": model.n_outputs,
        "label_index": 0,
        "max_feature_idx": model.schema.n_columns - 1,
        **({"objective": objective} if objective else {}),
        "feature_names": _plain_names(model.schema.titles()),
        "feature_infos": _summaries(model, categories),
        "tree_sizes": map(len, trees),
    }
    return (
        f"tree\n{_lines(header)}\n{''.join(trees)}end of trees\n\n"
        f"parameters:\n[objective: {(objective or 'custom').split()[0]}]\n"
        f"[num_class: {model.n_outputs}]\n\nend of parameters\n\n"
        f"pandas_categorical:{json.dumps(_frame_categories(schema, categories))}\n"
    )


def _frame_categories(schema: Schema, categories: Mapping[int, _Numbering]) -> Any:
    """Return None for LightGBM to read a frame's own codes, as some imported models do."""
    columns = schema.foreign.columns if schema.foreign else {}
    by_position = [column for column, own in columns.items() if own.n_listed is not None]
    if not (by_position and schema.names):
        return [own.values for own in categories.values()]
    if len(by_position) < len(categories):
        raise ValueError(
            f"The model knows the categories of column {schema.names[by_position[0]]!r} by "
            "position and others by name, and LightGBM cannot mix the two. Use to_onnx."
        )
    return None


def _lines(fields: Mapping[str, Any]) -> str:
    def written(value: Any) -> str:
        items = value.tolist() if isinstance(value, np.ndarray) else value
        return str(items) if isinstance(items, str | int) else " ".join(map(str, items))

    return "".join(f"{name}={written(value)}\n" for name, value in fields.items())


def _objective(objective: Objective, name: Any) -> str | None:
    """Return an objective of LightGBM's that has the same link. Without one, scores stay raw."""
    link, n_outputs = objective.link, objective.n_outputs
    if link is LOGIT:
        return "binary sigmoid:1"
    if link is LOGITS:
        return f"multiclassova num_class:{n_outputs} sigmoid:1"
    if link is MULTINOMIAL_LOGIT:
        return f"multiclass num_class:{n_outputs}"
    if link in _BY_LINK and n_outputs == 1:
        return _BY_CLASS.get(type(objective), _BY_LINK[link])
    if link is IDENTITY:
        return None
    if isinstance(link, Sorted):
        raise ValueError(
            "LightGBM cannot sort several quantiles so that they never cross, as predict does. Use "
            "to_onnx, or fit one model a quantile."
        )
    several = " to several targets" if link in _BY_LINK else ""
    raise ValueError(
        f"LightGBM cannot apply the {type(link).__name__.lower()} link of objective={name!r}"
        f"{several}. Use to_onnx, or fit one model a target."
    )


def _numbering(schema: Schema, column: int, codes: Codes) -> _Numbering:
    """Small whole numbers stand for themselves, so that arrays need no recoding."""
    if schema.foreign and (theirs := schema.foreign.columns[column].codes):  # keep those it had
        order = np.argsort(theirs)
        kept: Any = schema.categories[column].kept
        return _Numbering([kept[code] for code in order], order)
    others = [value for value in codes if not (isinstance(value, int) and 0 <= value < _ID_LIMIT)]
    if codes and (held := _unlistable(schema, column, others)):
        raise ValueError(
            f"The categories of column {schema.titles()[column]!r} {held}, which a LightGBM file "
            "cannot list, so it would read them all as missing. Convert the column with "
            "astype(str) and fit again, or use to_onnx."
        )
    if not others:
        ids = np.array(list(codes), np.int64)
        by_id = np.full(max(ids.max(initial=0), 1) + 1, -1)
        by_id[ids] = list(codes.values())
        if len(by_id) == 2:  # pandas matches False and True with 0 and 1 only among objects
            return _Numbering([0, 1, "(unused)"], np.append(by_id, -1))
        return _Numbering(list(range(len(by_id))), by_id)
    if schema.names is None and not any(isinstance(value, str) for value in others):
        raise ValueError(
            f"Column {column} has the category {others[0]!r}, and LightGBM would misread it in an "
            f"array: ids must be whole numbers from 0 to {_ID_LIMIT - 1:,}. Renumber them, fit on "
            "a frame with named columns, or use to_onnx."
        )
    return _Numbering(list(codes), np.array(list(codes.values())))


def _unlistable(schema: Schema, column: int, categories: list[Category]) -> str | None:
    """Return why JSON cannot list these categories as a frame holds them, or None if it can."""
    kind = schema.kind(column)
    if kind in _NOT_JSON:
        return f"are {_NOT_JSON[kind]}"
    if kind is Kind.UNKNOWN and any(map(interval_spellings, categories)):
        return "may be intervals"
    is_mixed = kind is Kind.UNKNOWN and schema.is_complete
    if is_mixed and not all(isinstance(value, str) for value in categories):
        return "are of several types, and may include dates"
    return None


def _readable(model: Ensemble, trees: Iterable[LinkedTree]) -> Iterator[LinkedTree]:
    numbers, room = missing_numbers(model.schema.missing), _MOST_COPIED_LEAVES
    for tree in trees:
        if any(numbers):  # zero needs no splits: LightGBM has a flag for it
            fenced = route_as_missing(tree, numbers, min(room, _MOST_LEAVES))
            if fenced is None:
                raise ValueError(
                    f"LightGBM has no missing={numbers[0]!r}, and spelling it out in splits makes "
                    "these trees too large. Replace it with NaN and fit again, or use to_onnx."
                )
            tree, room = fenced, room - len(fenced.value)
        cuts = tree.threshold
        is_tiny = (cuts >= -_READ_AS_ZERO) & (cuts < _READ_AS_ZERO) & (cuts != 0)
        # Imported models have such thresholds only to part zero from other values, which is safe.
        if is_tiny.any() and model.origin is None:
            split = is_tiny.argmax()
            raise ValueError(
                f"Column {model.schema.titles()[tree.feature[split]]!r} is split at "
                f"{cuts[split]:g}, but LightGBM reads values up to 1e-35 in size as zero. Rescale "
                "the column, or use to_onnx."
            )
        yield tree


def _tree_fields(
    tree: LinkedTree, categories: Mapping[int, _Numbering], missing_type: int
) -> dict[str, Any]:
    thresholds = tree.threshold.tolist()
    decisions = missing_type + MISSING_LEFT * tree.missing_left
    sets: list[NDArray[np.uint32]] = []
    for split, flags in enumerate(tree.members):
        if flags is not None:
            thresholds[split], decisions[split] = len(sets), CATEGORICAL + NAN_IS_MISSING
            sets.append(_words(np.append(flags, False)[categories[tree.feature[split]].codes]))
    counts = _counts(tree)
    split_counts = tree.sum_upwards(counts)
    fields = {
        "num_leaves": len(tree.value),
        "num_cat": len(sets),
        "split_feature": tree.feature,
        "split_gain": np.minimum(tree.gain, np.finfo(np.float32).max),
        "threshold": thresholds,
        "decision_type": decisions,
        "left_child": tree.children[:, 0],
        "right_child": tree.children[:, 1],
        "leaf_value": tree.value,
        "leaf_weight": tree.cover,
        "leaf_count": counts,
        "internal_value": tree.sum_upwards(tree.value * counts) / split_counts,
        "internal_weight": tree.sum_upwards(tree.cover),
        "internal_count": split_counts,
    }
    if sets:
        fields["cat_boundaries"] = np.cumsum([0, *map(len, sets)])
        fields["cat_threshold"] = np.concatenate(sets)
    return fields | {"is_linear": 0, "shrinkage": 1}


def _words(flags: NDArray[np.bool_]) -> NDArray[np.uint32]:
    n_words = np.flatnonzero(flags).max(initial=0) // 32 + 1
    padded = np.append(flags, np.zeros(32, bool))[: 32 * n_words]
    return np.packbits(padded, bitorder="little").view("<u4")


def _counts(tree: LinkedTree) -> Indices:
    """Return the leaves' covers as the positive integers that LightGBM's SHAP values weigh by."""
    cover, total = tree.cover, tree.cover.sum()
    if total > 2**30 or (total and (cover.min() == 0 or (cover % 1).any())):
        cover = cover / total * 2**30
    return np.maximum(np.rint(cover), 1).astype(np.int64)


def _plain_names(names: Iterable[str]) -> list[str]:
    """Replace the characters that LightGBM's text and JSON cannot hold, keeping names distinct."""
    plain: dict[str, None] = {}
    for name in names:
        name = re.sub(r'[\s\x00-\x1f",:=\[\]{}\\]', "_", name)
        while not name or name in plain:
            name += "_"
        plain[name] = None
    return list(plain)


def _summaries(model: Ensemble, categories: Mapping[int, _Numbering]) -> list[str]:
    """Return each column's ids, or the range of its cuts, as that of the data is not kept."""
    mapper, n_columns = model.mapper, model.schema.n_columns
    ends = np.nan_to_num(
        mapper.edges[np.array([mapper.first_edge[:-1], mapper.first_edge[1:] - 3])]
    )
    ends[:, mapper.n_bins == 2] = 0
    summaries = [f"[{low}:{high}]" for low, high in ends.T[:n_columns].tolist()]
    for feature, own in categories.items():
        summaries[feature] = ":".join(map(str, np.flatnonzero(own.codes >= 0))) or "none"
    return summaries
