"""scikit-learn's parameters, checked and turned into bonsai's."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from bonsai._data import rules
from bonsai._data.rules import NONE, Rule, integer, number, one_of
from bonsai._estimators.parameters import RULES, Parameters
from bonsai._estimators.scoring import SCORER
from bonsai._objectives.regression import BY_NAME

_RENAMED = {
    "loss": "objective",
    "learning_rate": "learning_rate",
    "max_iter": "n_estimators",
    "max_leaf_nodes": "max_leaves",
    "max_depth": "max_depth",
    "min_samples_leaf": "min_data_in_leaf",
    "l2_regularization": "lambda_l2",
    "categorical_features": "categorical_features",
    "monotonic_cst": "monotone_constraints",
    "warm_start": "warm_start",
    "verbose": "verbose",
}
_IN_MESSAGES = {ours: theirs for theirs, ours in _RENAMED.items()} | {
    "interaction_constraints": "interaction_cst"
}
_HELD_OUT = {f"{name}_val": f"{name} (its held-out rows)" for name in ("X", "y", "sample_weight")}

# A parameter that is not listed here is checked by the rule of its counterpart in bonsai.
_RULES = {
    "quantile": number("[0, 1]") | NONE,
    "learning_rate": number("(0, inf)"),
    "max_iter": integer(1),
    "max_leaf_nodes": integer(2) | NONE,
    "max_depth": integer(1) | NONE,
    "max_features": number("(0, 1]"),
    "max_bins": integer(2, 255),
    "interaction_cst": one_of("pairwise", "no_interactions") | RULES["interaction_constraints"],
    "early_stopping": one_of("auto") | rules.FLAG,
    "scoring": one_of("loss") | SCORER,
    "validation_fraction": number("(0, 1)") | integer(1) | NONE,
    "n_iter_no_change": integer(1),
    "tol": number("[0, inf)"),
}


def check(given: Parameters, losses: Rule) -> None:
    for name, value in given.items():
        rule = losses if name == "loss" else _RULES.get(name) or RULES[_RENAMED.get(name, name)]
        rule.check(name, rules.unwrapped(value))
    if _takes_quantile(given):
        number("(0, 1)").check("quantile", given["quantile"])


def _takes_quantile(given: Parameters) -> bool:
    return given["loss"] in BY_NAME and BY_NAME[given["loss"]].parameter_name in given


def translate(given: Parameters, n_features: int) -> Parameters:
    """Return the parameters that decide how trees grow. None is left automatic."""
    params = {ours: rules.unwrapped(given[theirs]) for theirs, ours in _RENAMED.items()}
    if _takes_quantile(given):
        params["quantile"] = given["quantile"]
    return params | {
        "grower": "leafwise",
        "multi_strategy": "one_output_per_tree",
        "max_bin": given["max_bins"] + 1,
        "encode_categories": False,
        "encode_dates": False,
        "subsample": 1.0,
        "feature_fraction": 1.0,
        # scikit-learn rounds the number of columns up, and bonsai to the nearest.
        "feature_fraction_bynode": math.ceil(given["max_features"] * n_features) / n_features,
        "monotone_constraints": _directions(params["monotone_constraints"]),
        "interaction_constraints": _groups(given["interaction_cst"], n_features),
    }


def _directions(constraints: Any) -> Any:
    """Read True as 1 and False as 0, so that a mask of the rising columns will do."""

    def direction(entry: Any) -> Any:
        return int(entry) if isinstance(entry, bool | np.bool_) else entry

    if isinstance(constraints, Mapping):
        return {column: direction(entry) for column, entry in constraints.items()}
    return None if constraints is None else list(map(direction, constraints))


def _groups(constraints: Any, n_features: int) -> Any:
    if not isinstance(constraints, str):
        return constraints
    return list(itertools.combinations(range(n_features), 2 if constraints == "pairwise" else 1))


def by_label(class_weight: Any, y: Any) -> Any:
    """Read keys that are not labels as scikit-learn does: as positions among the sorted classes."""
    if not isinstance(class_weight, Mapping):
        return class_weight
    labels = np.unique(y).tolist()
    if class_weight.keys() <= set(labels) or not class_weight.keys() <= set(range(len(labels))):
        return class_weight
    return {labels[int(position)]: weight for position, weight in class_weight.items()}


@contextmanager
def errors_in_their_names(*, holds_out: bool) -> Iterator[None]:
    """Make bonsai's complaints name the parameters and arguments that the caller gave."""
    names = _IN_MESSAGES | (_HELD_OUT if holds_out else {})
    try:
        yield
    except ValueError as error:
        if type(error) is ValueError:
            text = re.sub(r"\bmax_bin=(\d+)", lambda m: f"max_bins={int(m[1]) - 1}", str(error))
            error.args = (re.sub(r"\b[a-zX]+_\w+", lambda m: names.get(m[0], m[0]), text),)
        raise
