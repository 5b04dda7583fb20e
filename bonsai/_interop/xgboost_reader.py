"""Reading XGBoost's JSON and UBJSON models."""

import itertools
import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils import get_tags

from bonsai._core import exact
from bonsai._data.checks import warn
from bonsai._estimators.classifier import BonsaiClassifier
from bonsai._estimators.loading import Loaded
from bonsai._estimators.parameters import RULES, Unsaved
from bonsai._estimators.ranker import BonsaiRanker
from bonsai._estimators.regressor import BonsaiRegressor
from bonsai._interop import ubjson
from bonsai._interop.imported import Imported, Nodes
from bonsai._interop.source import check_is_no_pickle, check_role, not_a_model
from bonsai._interop.xgboost_categories import Json, read_categories, right_sets
from bonsai._model.container import reading
from bonsai._objectives import regression
from bonsai._objectives.links import LOG
from bonsai._runtime.aliases import Floats, Mask

_REGRESSIONS: dict[str, type[regression.Regression] | None] = {
    "reg:squarederror": regression.SquaredError,
    "reg:absoluteerror": regression.AbsoluteError,
    "reg:pseudohubererror": regression.Huber,
    "reg:quantileerror": regression.Quantile,
    "count:poisson": regression.Poisson,
    "reg:gamma": regression.Gamma,
    "reg:tweedie": regression.Tweedie,
    "reg:squaredlogerror": None,  # bonsai cannot train these, but their scores are predictions
    "binary:logitraw": None,
}
_LOGISTIC = "binary:logistic"
_SORTS_QUANTILES = (3, 4)  # as bonsai does, from this release on
_OWN_PARAMETERS = {
    "huber_slope": "huber_delta",
    "quantile_alpha": "quantile",
    "tweedie_variance_power": "tweedie_power",
}


def from_xgboost(model: Any, *, missing: float | None = None) -> Any:
    """Return a fitted estimator with an XGBoost model's predictions and SHAP values.

    Parameters
    ----------
    model : path, xgboost.Booster or one of XGBoost's estimators
        A path is a JSON or UBJSON file of ``save_model``, and needs no XGBoost.
    missing : float, optional
        A value that means missing, which a file does not hold; by default an estimator's own.

    Returns
    -------
    BonsaiRegressor, BonsaiClassifier or BonsaiRanker
        It ends at the best iteration, if there is one.

    Raises
    ------
    ValueError
        If the file is damaged, or bonsai cannot represent the model. The message names the cause.
    """
    is_path = isinstance(model, str | os.PathLike)
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    if not (is_path or hasattr(booster, "save_raw")):
        raise not_a_model(model, "XGBoost")
    missing = getattr(model, "missing", None) if missing is None else missing
    params = {} if is_path else _training_parameters(json.loads(booster.save_config()))
    if missing is not None:
        RULES["missing"].check("missing", missing)
        params["missing"] = float(missing)
    data = Path(model).read_bytes() if is_path else bytes(booster.save_raw("ubj"))
    source = repr(os.fspath(model)) if is_path else "the XGBoost model"
    with reading(source), np.errstate(all="ignore"):
        stored = _parsed(data)
        saved_by = json.loads(stored["learner"]["attributes"].get("scikit_learn", "{}"))
        role = saved_by.get("_estimator_type") if is_path else None
        if booster is not model:
            role = get_tags(model).estimator_type or "ranker"
        return _read(stored, params, role).as_estimator()


def _parsed(data: bytes) -> Any:
    check_is_no_pickle(data)
    if data[:2] in (b"{L", b"{i", b"{U"):
        return ubjson.loads(data)
    if b'"learner"' not in data.replace(b"\0", b""):  # which UTF-16 puts between the letters
        raise ValueError(
            "it is not the JSON or UBJSON that XGBoost's save_model writes. Open an older binary "
            "file in XGBoost, and pass the booster"
        )
    return json.loads(data)


def _training_parameters(config: Json) -> dict[str, Any]:
    booster = config["learner"]["gradient_booster"]
    given = booster.get("gbtree", booster).get("tree_train_param", {})
    params: dict[str, Any] = {"learning_rate": float(f"{float(given['eta']):.6g}")} if given else {}
    if constraints := json.loads(f"[{given.get('monotone_constraints', '').strip('(),')}]"):
        params["monotone_constraints"] = dict(enumerate(constraints))
    return params


def _read(stored: Json, params: dict[str, Any], role: str | None) -> Imported:
    """`role` is the type of the estimator that holds or saved the booster, if one does."""
    learner, release = stored["learner"], tuple(stored["version"])
    booster, shape = learner["gradient_booster"], learner["learner_model_param"]
    if booster["name"] not in ("gbtree", "dart"):
        raise ValueError(f"its booster is {booster['name']!r}, which has no trees")
    model = booster.get("gbtree", booster)["model"]
    trees, outputs = model["trees"], list(model["tree_info"])
    n_outputs = max(int(shape["num_class"]), int(shape.get("num_target", 1)))
    if any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in trees):
        raise ValueError("its leaves are vectors, from multi_strategy='multi_output_tree'")
    if not 0 < n_outputs <= len(trees) == int(model["gbtree_model_param"]["num_trees"]):
        raise ValueError("it lacks some of its trees")
    starts = np.array(shape["base_score"].strip("[]").split(","), np.float32).astype(np.float64)
    objective = learner["objective"]
    if objective["name"] == "reg:logistic" and role == "classifier":
        objective = {"name": _LOGISTIC}
    kind, own, starts = _task(objective, np.broadcast_to(starts, n_outputs).copy(), release)
    check_role(kind, role, objective["name"])

    categories, unnamed = read_categories(learner, model, release)
    factors = {**booster, **model}.get("weight_drop", [1] * len(trees))  # DART's; 3.4 moved them
    missing = params.get("missing", np.nan)
    by_output: dict[int, list[Nodes]] = {output: [] for output in range(n_outputs)}
    listed = list(zip(trees, outputs, factors, strict=True))
    if best := learner["attributes"].get("best_iteration"):
        n_parallel = int(model["gbtree_model_param"].get("num_parallel_tree", 1))
        listed = listed[: max(int(best) + 1, 0) * n_outputs * n_parallel]
        if role is None and len(listed) < len(trees):
            warn(
                f"The model ends at its best_iteration, {best}, as in XGBoost's estimators, while "
                "Booster.predict uses every round. To keep them all, first call "
                "booster.set_attr(best_iteration=None)."
            )
    for tree, output, factor in listed:
        by_output[output].append(_nodes(tree, categories, missing).scaled(float(factor)))
    return Imported(
        origin="xgboost",
        kind=kind,
        params=params | own,
        n_columns=int(shape["num_feature"]),
        names=learner.get("feature_names") or None,
        categories=categories,
        unnamed=unnamed,
        has_spare=True,
        unstored_is_missing=True,
        base_scores=starts,
        trees=list(itertools.chain(*zip(*by_output.values(), strict=True))),
        is_multi_label=objective["name"] == _LOGISTIC and n_outputs > 1,
    )


def _task(
    objective: Json, starts: Floats, release: tuple[int, ...]
) -> tuple[type[Loaded], dict[str, Any], Floats]:
    """Return the estimator, its parameters, and the starting predictions as raw scores."""
    name, n_outputs = objective["name"], len(starts)
    if name in ("multi:softprob", "multi:softmax") and n_outputs > 1:
        return BonsaiClassifier, {}, starts
    if name == _LOGISTIC:
        return BonsaiClassifier, {}, _log(starts / (1 - starts))
    if name in ("rank:ndcg", "rank:map", "rank:pairwise"):
        return BonsaiRanker, {}, starts
    if name not in _REGRESSIONS:
        raise ValueError(f"bonsai has no link like that of the objective {name!r}")
    own = _REGRESSIONS[name]
    may_cross = own is regression.Quantile and n_outputs > 1 and release < _SORTS_QUANTILES
    if own is None or may_cross:
        return BonsaiRegressor, {"objective": Unsaved()}, starts
    params: dict[str, Any] = {"objective": own.name}
    for group in (group for group in objective.values() if isinstance(group, Mapping)):
        for key in group.keys() & _OWN_PARAMETERS.keys():
            values = [float(f"{float(own):.6g}") for own in group[key].strip("[]()").split(",")]
            params[_OWN_PARAMETERS[key]] = values if len(values) > 1 else values[0]
    return BonsaiRegressor, params, _log(starts) if own.link is LOG else starts


def _log(values: Floats) -> Floats:
    return np.array([exact.log(own) if 0 < own < math.inf else math.nan for own in values])


def _nodes(tree: Json, categories: Mapping[int, list[Any]], missing: float) -> Nodes:
    def floats(name: str) -> Floats:
        return np.asarray(tree[name], np.float32).astype(np.float64)

    feature, sets = np.asarray(tree["split_indices"], np.int64), right_sets(tree)
    left = np.asarray(tree["left_children"], np.int64)
    if sets.keys() != set(np.flatnonzero(tree.get("split_type", ())).tolist()):
        raise ValueError("its categorical splits do not match their sets")
    missing_left = np.asarray(tree["default_left"], bool)

    def members(node: int) -> Mask:
        codes = np.arange(len(categories[feature[node]]))
        return np.where(codes == missing, missing_left[node], ~np.isin(codes, sets[node]))

    return Nodes(
        left=left,
        right=np.asarray(tree["right_children"], np.int64),
        feature=feature,
        threshold=_last_below(np.asarray(tree["split_conditions"], np.float32)),
        missing_left=missing_left,
        gain=floats("loss_changes"),
        value=floats("split_conditions"),
        cover=floats("sum_hessian"),
        members={node: members(node) for node in sets if left[node] != -1},
    )


def _last_below(conditions: Any) -> Floats:
    """Return the largest float64 that, rounded to float32 as XGBoost's rows are, is below each."""
    below = np.nextafter(conditions, np.float32(-np.inf))
    middle = (below.astype(np.float64) + conditions) / 2
    return np.where(middle.astype(np.float32) == below, middle, np.nextafter(middle, -np.inf))
