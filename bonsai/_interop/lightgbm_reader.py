"""Reading LightGBM's text model."""

import codecs
import functools
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_regressor

from bonsai._data.bin_mapper import MOST_BINS
from bonsai._estimators.classifier import BonsaiClassifier
from bonsai._estimators.loading import Loaded
from bonsai._estimators.parameters import Unsaved
from bonsai._estimators.ranker import BonsaiRanker
from bonsai._estimators.regressor import BonsaiRegressor
from bonsai._interop.imported import Imported, Nodes
from bonsai._interop.lightgbm_text import CATEGORICAL, MISSING_LEFT, NAN_IS_MISSING, ZERO_IS_MISSING
from bonsai._interop.source import check_is_no_pickle, check_role, not_a_model
from bonsai._model.container import reading
from bonsai._objectives import regression
from bonsai._runtime.aliases import Mask

Fields = Mapping[str, str]

_HAS_MISSING = ZERO_IS_MISSING | NAN_IS_MISSING
_REGRESSIONS = {
    "regression": regression.SquaredError.name,
    "regression_l1": regression.AbsoluteError.name,
    **{
        own.name: own.name
        for own in (
            regression.Huber,
            regression.Quantile,
            regression.Poisson,
            regression.Gamma,
            regression.Tweedie,
        )
    },
    **dict.fromkeys(("fair", "mape", "custom"), Unsaved()),  # their scores are their predictions
}
_OWN_PARAMETERS = {
    regression.Huber.name: ("alpha", "huber_delta"),
    regression.Quantile.name: ("alpha", "quantile"),
    regression.Tweedie.name: ("tweedie_variance_power", "tweedie_power"),
}
_PARAMETERS = {
    "learning_rate": ("learning_rate", float),
    "num_leaves": ("max_leaves", int),
    "lambda_l1": ("lambda_l1", float),
    "lambda_l2": ("lambda_l2", float),
}


def from_lightgbm(model: Any) -> Any:
    """Return a fitted estimator with a LightGBM model's predictions and SHAP values.

    Parameters
    ----------
    model : path, lightgbm.Booster or one of LightGBM's estimators
        A path is a file of ``save_model``, and needs no LightGBM. Only an estimator knows its
        labels: otherwise the classes are 0, 1 and so on.

    Returns
    -------
    BonsaiRegressor, BonsaiClassifier or BonsaiRanker
        It ends at the best iteration, if there is one.

    Raises
    ------
    ValueError
        If the file is damaged, or bonsai cannot represent the model. The message names the cause.
    """
    is_path, booster = isinstance(model, str | os.PathLike), getattr(model, "booster_", model)
    if not (is_path or hasattr(booster, "model_to_string")):
        raise not_a_model(model, "LightGBM")
    data = Path(model).read_bytes() if is_path else booster.model_to_string().encode()
    with reading(repr(os.fspath(model)) if is_path else "the LightGBM model"):
        from_regressor = booster is not model and is_regressor(model)
        return _read(data, getattr(model, "classes_", None), from_regressor).as_estimator()


def _read(data: bytes, classes: Any, from_regressor: bool) -> Imported:
    check_is_no_pickle(data)
    if not data.removeprefix(codecs.BOM_UTF8).startswith(b"tree"):
        raise ValueError("it is not the text that LightGBM's save_model writes")
    text = data.decode("utf-8-sig").replace("\r\n", "\n")
    body, _, rest = text.partition("\nend of trees\n")
    listed, has_end, last = rest.partition("\nend of parameters")
    if not has_end or (last.strip() and not last.strip().startswith("pandas_categorical:")):
        raise ValueError("it is cut short")
    header, *trees = map(_fields, re.split(r"\nTree=\d+\n", body))
    if len(trees) != len(header["tree_sizes"].split()):
        raise ValueError("it lacks some of its trees")
    given = dict(re.findall(r"^\[(\w+): (.*)\]$", listed, re.MULTILINE))
    names, n_outputs = header["feature_names"].split(" "), int(header["num_tree_per_iteration"])
    infos = header["feature_infos"].split(" ")
    if not (len(names) == len(infos) == int(header["max_feature_idx"]) + 1):
        raise ValueError("its feature names do not match its features")
    if not 0 < n_outputs <= len(trees):
        raise ValueError("it has no whole round of trees")
    objective = header.get("objective", "custom").split()
    if objective == ["cross_entropy"] and classes is not None:
        objective = ["binary", "sigmoid:1"]
    kind, params, factor = _task(objective, given, n_outputs)
    check_role(kind, "regressor" if from_regressor else None, objective[0])
    if "average_output" in header:
        factor *= n_outputs / len(trees)

    codes = _known_codes(infos, given)
    labels = json.loads(last.strip().removeprefix("pandas_categorical:") or "null") or []
    named = dict(zip(_columns_of(labels, infos, codes), labels, strict=True))
    own_codes = codes | {column: list(range(len(own))) for column, own in named.items()}
    nodes = [_nodes(tree, own_codes).scaled(factor) for tree in trees]
    if _reads_zero_as_missing(trees):
        params["missing"] = 0.0
    return Imported(
        origin="lightgbm",
        kind=kind,
        params=params,
        n_columns=len(names),
        names=None if names == [f"Column_{i}" for i in range(len(names))] else names,
        categories={**codes, **named},
        unnamed=dict.fromkeys(codes.keys() - named.keys()),
        base_scores=np.zeros(n_outputs),
        trees=nodes,
        classes=classes,
    )


def _fields(block: str) -> Fields:
    return dict(line.partition("=")[::2] for line in block.split("\n"))


def _task(
    words: list[str], given: Fields, n_outputs: int
) -> tuple[type[Loaded], dict[str, Any], float]:
    """Return the estimator, its parameters and a factor on the leaves."""
    name, *options = words
    params = {own: read(given[key]) for key, (own, read) in _PARAMETERS.items() if key in given}
    if given.get("monotone_constraints") and n_outputs == 1:
        params["monotone_constraints"] = list(map(int, given["monotone_constraints"].split(",")))
    if name == "multiclass" and n_outputs > 1:
        return BonsaiClassifier, params, 1.0
    if name == "binary" and n_outputs == 1:
        return BonsaiClassifier, params, float(options[0].removeprefix("sigmoid:"))
    if name in ("lambdarank", "rank_xendcg"):
        return BonsaiRanker, params, 1.0
    if name not in _REGRESSIONS or "sqrt" in options:
        raise ValueError(f"bonsai has no link like that of the objective {' '.join(words)!r}")
    key, own = _OWN_PARAMETERS.get(name, ("", ""))
    params |= {own: float(given[key])} if key in given else {}
    return BonsaiRegressor, params | {"objective": _REGRESSIONS[name]}, 1.0


def _known_codes(infos: list[str], given: Fields) -> dict[int, list[int]]:
    """Return the codes that training saw in each categorical column. Any other goes right."""
    stated = {
        int(own) for own in given.get("categorical_feature", "").split(",") if own.isdecimal()
    }
    codes: dict[int, list[int]] = {}
    for column, info in enumerate(infos):
        if info == "none":
            codes |= {column: []} if column in stated else {}
        elif not info.startswith("["):
            codes[column] = sorted({code for code in map(int, info.split(":")) if code >= 0})
    return codes


def _columns_of(
    labels: list[list[Any]], infos: list[str], codes: dict[int, list[int]]
) -> list[int]:
    """Find the column of each list of a frame's categories. The file gives only their order.

    An ordered one is read as numbers, and a column of integers may be categorical without a list.
    """
    if not labels:
        return []
    is_each_listed = len(labels) >= len(codes)

    def suits(column: int, size: int) -> bool:
        if column in codes:
            return max(codes[column], default=0) < size or not codes[column]
        return len(labels) > len(codes) and infos[column] in ("none", f"[0:{size - 1}]")

    # ways[n] has the ways to place the first n lists. Two are kept, enough to show an ambiguity.
    ways: dict[int, list[list[int]]] = {0: [[]]}
    for column in range(len(infos)):
        later = {} if is_each_listed and column in codes else dict(ways)
        for n, earlier in ways.items():
            if n < len(labels) and suits(column, len(labels[n])):
                later[n + 1] = [*later.get(n + 1, []), *([*own, column] for own in earlier)][:2]
        ways = later
    if len(ways.get(len(labels), [])) != 1:
        raise ValueError(
            "it does not show which columns its pandas categories belong to. Train it with every "
            "categorical column, and no other, as an unordered category"
        )
    return ways[len(labels)][0]


def _numbers(tree: Fields, name: str, dtype: Any = np.float64) -> Any:
    return np.array(tree.get(name, "").split(), dtype)


def _nodes(tree: Fields, codes: Mapping[int, list[int]]) -> Nodes:
    """The splits come first, and then the leaves."""
    if int(tree.get("is_linear", 0)):
        raise ValueError("it has linear trees, and bonsai's leaves are constants")
    read = functools.partial(_numbers, tree)
    value, feature, threshold = read("leaf_value"), read("split_feature", int), read("threshold")
    decision, n_splits = read("decision_type", int), len(feature)
    if not len(value) == n_splits + 1 == int(tree["num_leaves"]):
        raise ValueError("a tree's arrays differ in length")
    is_set = decision & CATEGORICAL > 0
    missing_left = np.where(decision & _HAS_MISSING, decision & MISSING_LEFT, threshold >= 0)
    words, bounds = read("cat_threshold", np.uint32), read("cat_boundaries", int)

    def members(split: int) -> Mask:
        own = words[bounds[int(threshold[split])] : bounds[int(threshold[split]) + 1]]
        bits = np.unpackbits(own.astype("<u4").view(np.uint8), bitorder="little")
        return np.isin(codes[feature[split]][:MOST_BINS], np.flatnonzero(bits))

    def at_splits(values: Any, at_leaves: Any = 0) -> Any:
        return np.append(values, np.full(len(value), at_leaves, values.dtype))

    children = (read(name, int) for name in ("left_child", "right_child"))
    left, right = (at_splits(np.where(own < 0, n_splits + ~own, own), -1) for own in children)
    return Nodes(
        left=left,
        right=right,
        feature=at_splits(feature),
        threshold=at_splits(threshold),
        missing_left=at_splits((missing_left > 0) & ~is_set),
        gain=at_splits(read("split_gain")),
        value=np.append(np.zeros(n_splits), value),
        cover=np.append(np.zeros(n_splits), read("leaf_count") if n_splits else 1.0),
        members={split: members(split) for split in np.flatnonzero(is_set).tolist()},
    )


def _reads_zero_as_missing(trees: list[Fields]) -> bool:
    decisions = np.concatenate([_numbers(tree, "decision_type", int) for tree in trees])
    types = decisions[decisions & CATEGORICAL == 0] & _HAS_MISSING
    if ZERO_IS_MISSING in types and NAN_IS_MISSING in types:
        raise ValueError("only some of its splits read zero as missing")
    return ZERO_IS_MISSING in types
