"""Checking an estimator's parameters, and resolving them into training settings."""

import copy
import dataclasses
import pkgutil
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_random_state

from bonsai._data import rules
from bonsai._data.encoding import RANK
from bonsai._data.rules import FLAG, NONE, Rule, find_column, instance, integer, number, one_of
from bonsai._data.schema import Schema
from bonsai._estimators.other_names import check_is_scorer, way_of_value
from bonsai._estimators.scoring import SCORER, listed
from bonsai._model.forest import MOST_LEVELS
from bonsai._objectives.custom import regression_class
from bonsai._objectives.regression import BY_NAME, SquaredError
from bonsai._training.automatic import DEPTH, PENALTIES, PILOT
from bonsai._training.engines import GROWERS
from bonsai._training.settings import SHARED_TREE, TREE_PER_OUTPUT, Overrides, Settings

Parameters = dict[str, Any]

# How a fit is run. They cannot change the model, so files do not hold them.
RUN_PARAMETERS = ("device", "n_jobs", "verbose", "warm_start")
# Giving one of these says that the trees are leafwise, unless a grower is named.
_SHAPING = ("max_depth", "max_leaves", "min_data_in_leaf")
_CONSTRAINTS = ("monotone_constraints", "interaction_constraints")
# What a fit resolved a parameter to, if its file or pickle is older than that parameter.
IMPLIED: Parameters = {"multi_strategy": TREE_PER_OUTPUT}
# The parameters of single objectives, and what "auto" is unless the objective asks the data.
_OWN_DEFAULTS = {"quantile": 0.5, "huber_delta": 1.0, "tweedie_power": 1.5}


@dataclasses.dataclass(frozen=True)
class Unsaved:
    """Stands for a parameter that was a Python object, which a model file cannot hold."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle by way of a public class, so that this module is free to move."""
        return pkgutil.resolve_name, ("bonsai:BonsaiRegressor._UNSAVED",)


_SHARE, _PENALTY, _FRACTION = number("(0, 1]"), number("[0, inf)"), number("(0, 1)")
_AUTO = one_of("auto")
_SEQUENCE = Rule(rules.is_sequence, "a sequence")


def _is_group(value: Any) -> bool:
    return rules.is_sequence(rules.unwrapped(value)) or isinstance(value, set | frozenset)


def _one_or_list(rule: Rule) -> Rule:
    return rule | Rule(
        lambda value: rules.is_sequence(value) and len(value) and all(map(rule.accepts, value)),
        "a list of such numbers",
    )


def _lists_scorers(value: Any) -> bool:
    if not isinstance(value, list | tuple) or not value:
        return False
    names = [scorer for scorer in value if scorer is None or isinstance(scorer, str)]
    others = [scorer for scorer in value if not isinstance(scorer, Unsaved)]
    return all(map(SCORER.accepts, others)) and len(set(names)) == len(names)


RULES: dict[str, Rule] = {
    "quantile": _one_or_list(_FRACTION) | _AUTO,
    "huber_delta": _one_or_list(number("(0, inf)")) | _AUTO,
    "tweedie_power": number("[1, 2]") | _AUTO,
    "aft_scale": number("[1e-3, 100]") | _AUTO,
    "n_estimators": integer(1) | _AUTO,
    "learning_rate": number("(0, inf)") | _AUTO,
    "grower": one_of("auto", *GROWERS),
    "multi_strategy": one_of(TREE_PER_OUTPUT, SHARED_TREE) | _AUTO,
    "max_depth": integer(1) | _AUTO | NONE,
    "max_leaves": integer(2) | _AUTO | NONE,
    "min_data_in_leaf": integer(1) | _AUTO,
    "min_child_hess": _PENALTY | _AUTO,
    "lambda_l2": _PENALTY | _AUTO,
    "lambda_l1": _PENALTY,
    "min_gain_to_split": _PENALTY,
    "feature_fraction": _SHARE | _AUTO,
    "feature_fraction_bynode": _SHARE | _AUTO,
    "sampler": one_of("bernoulli", "goss"),
    "subsample": _SHARE | _AUTO,
    "goss_top_rate": _FRACTION,
    "goss_other_rate": _FRACTION,
    "dart_drop_rate": number("[0, 1]"),
    "monotone_constraints": _SEQUENCE | instance(Mapping, "a dict") | NONE,
    "interaction_constraints": Rule(
        lambda value: rules.is_sequence(value) and all(map(_is_group, value)),
        "a list of groups of columns",
    )
    | NONE,
    "max_bin": rules.MAX_BIN,
    "missing": rules.MISSING,
    "categorical_features": rules.CATEGORICAL_FEATURES,
    "offset_column": rules.OFFSET_COLUMN,
    "encode_categories": FLAG,
    "encode_dates": FLAG,
    "early_stopping_rounds": integer(1) | NONE,
    "validation_fraction": _FRACTION,
    "scoring": SCORER | Rule(_lists_scorers, "a list of those, in which no name repeats"),
    "class_weight": NONE
    | one_of("balanced")
    | Rule(
        lambda value: (
            isinstance(value, Mapping) and all(map(number("[0, 1e100]").accepts, value.values()))
        ),
        "a dict from labels to weights of zero or more",
    ),
    "warm_start": FLAG,
    "device": rules.DEVICE,
    "n_jobs": rules.N_JOBS,
    "random_state": integer(0, 2**32 - 1) | instance(np.random.RandomState, "a RandomState") | NONE,
    "verbose": integer(0) | FLAG,
}


def resolve(given: Parameters, objectives: Rule, earlier: Parameters | None) -> Parameters:
    """Check the parameters, and settle the automatic ones that do not depend on the data.

    `earlier` holds the resolved parameters of the fit that a warm start continues.
    """
    for name, value in given.items():
        if any(
            isinstance(own, Unsaved) for own in (value if type(value) in (list, tuple) else [value])
        ):
            raise ValueError(
                f"The {name!r} parameter was a Python object, which a model file cannot hold. "
                f"Give it again with set_params({name}=...) before fitting."
            )
        if rule := objectives if name == "objective" else RULES.get(name):
            _check(rule, name, value)
    params = {name: _plain(value) for name, value in given.items()}
    _settle_grower(params, earlier)
    if _OWN_DEFAULTS.keys() <= params.keys():
        _settle_objective(params)
    if params["objective"] == "cox" and _is_auto(params["aft_scale"]):
        params["aft_scale"] = 1.0
    if earlier is not None:
        is_alike = params["objective"] == earlier["objective"] or callable(params["objective"])
        params |= {name: earlier[name] for name in unsettled(params) if is_alike or name in PILOT}
    if not rules.is_integer(params["random_state"]):
        params["random_state"] = (
            int(check_random_state(params["random_state"]).randint(2**32, dtype=np.int64))
            if earlier is None
            else earlier["random_state"]
        )
    _check_combinations(params)
    return params


def _check(rule: Rule, name: str, value: Any) -> None:
    try:
        rule.check(name, value)
    except ValueError as error:
        if (way := way_of_value(name, value)) is None:
            raise
        raise type(error)(f"{error} For {name}={value!r}, use {way}.") from None
    for scorer in listed(value) if name == "scoring" else ():
        check_is_scorer(scorer)


def with_implied(resolved: Parameters, defaults: Parameters) -> Parameters:
    """Complete the resolved parameters of a file or pickle that is older than some of them."""
    return {name: IMPLIED.get(name, value) for name, value in defaults.items()} | resolved


def unsettled(params: Parameters) -> list[str]:
    """Return the automatic parameters that only the data can settle."""
    return [
        name
        for name in (*PILOT, *PENALTIES, *_OWN_DEFAULTS, "aft_scale", "objective", "multi_strategy")
        if _is_auto(params.get(name))
    ]


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def implied_objective(params: Parameters) -> Any:
    """Return a regressor's objective. If it is "auto", that is the one whose parameter is given."""
    if not _is_auto(params["objective"]):
        return params["objective"]
    takers = {own.parameter_name: name for name, own in BY_NAME.items() if own.parameter_name}
    given = [name for name in takers if not _is_auto(params[name])]
    if len(given) > 1:
        raise ValueError(
            f"{' and '.join(given[:2])} belong to different objectives. Name one with objective=."
        )
    return takers[given[0]] if given else SquaredError.name


def _settle_grower(params: Parameters, earlier: Parameters | None) -> None:
    """Leave the grower, and its depth, to the data only if nothing else speaks of the trees."""
    if params["grower"] == "auto":
        is_shaped = any(params[name] != "auto" for name in _SHAPING)
        if is_shaped or any(params[name] is not None for name in _CONSTRAINTS):
            params["grower"] = "leafwise"
        elif earlier is not None:
            params["grower"] = earlier["grower"]
    if params["max_depth"] == "auto" and params["grower"] != "auto":
        params["max_depth"] = None if params["grower"] == "leafwise" else DEPTH


def _settle_objective(params: Parameters) -> None:
    params["objective"] = implied_objective(params)
    kind = regression_class(params["objective"])
    for name, value in _OWN_DEFAULTS.items():
        if _is_auto(params[name]) and not (kind.parameter_name == name and kind.calibrates):
            params[name] = value


def _plain(value: Any) -> Any:
    """Return numbers as Python's own, and containers as copies that the caller cannot change."""
    if isinstance(value, np.generic):
        value = value.item()
    if rules.is_number(value) and not rules.is_integer(value):
        return float(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple) and any(map(callable, value)):
        return list(value)
    return copy.deepcopy(value) if rules.is_sequence(value) else rules.unwrapped(value)


def _check_combinations(params: Parameters) -> None:
    if params["grower"] == "oblivious":
        if params["max_depth"] is None or params["max_depth"] > MOST_LEVELS:
            raise ValueError(
                f"The 'max_depth' parameter must be from 1 to {MOST_LEVELS} with "
                f"grower='oblivious', whose trees are complete; got {params['max_depth']!r}."
            )
        groups = params["interaction_constraints"]
        if groups is not None and len(groups):
            raise ValueError(
                "grower='oblivious' cannot honour interaction_constraints, because all paths of "
                "its trees share their features. Use 'depthwise' or 'leafwise'."
            )
    if params["dart_drop_rate"] and params["early_stopping_rounds"]:
        raise ValueError(
            "dart_drop_rate cannot be used with early_stopping_rounds: later rounds rescale "
            "earlier trees, so the best round cannot be kept."
        )
    if params["sampler"] == "goss" and params["goss_top_rate"] + params["goss_other_rate"] > 1:
        raise ValueError(
            "goss_top_rate and goss_other_rate must add up to at most 1; got "
            f"{params['goss_top_rate']!r} and {params['goss_other_rate']!r}."
        )


def make_settings(
    params: Parameters,
    schema: Schema,
    n_threads: int,
    overrides: Overrides,
    encoded: Mapping[int, float] | None = None,
) -> Settings:
    """Until they are chosen, the unsettled parameters have the pilot's values.

    `encoded` are the features of the encodings that this fit has learnt, with their lifetimes.
    """
    monotone = _monotone(params["monotone_constraints"], schema)
    params = params | {name: (IMPLIED | PILOT | PENALTIES).get(name) for name in unsettled(params)}
    params = IMPLIED | params  # an estimator of one output has no multi_strategy
    shared = {field.name for field in dataclasses.fields(Settings)} & params.keys()
    return Settings(
        **{name: params[name] for name in shared},
        usable=_usable(schema, monotone, list(encoded or ())),
        lifetimes=encoded or {},
        monotone=monotone,
        interaction_groups=_groups(params["interaction_constraints"], schema),
        n_threads=n_threads,
        overrides=overrides,
    )


def _usable(
    schema: Schema, monotone: NDArray[np.int8], encoded: Sequence[int]
) -> NDArray[np.bool_]:
    """A rank takes the place of its column's sets, and a constrained date has no other parts."""
    n_own, n_plain = len(schema.own_columns), dataclasses.replace(schema, encodings=()).n_features
    usable = np.arange(schema.n_features) < n_plain
    usable[n_own:] &= monotone[n_own:] == 0
    for feature in encoded:
        usable[feature], (column, part) = True, schema.derived[feature - n_own]
        if part == RANK:
            usable[schema.feature_of(column)] = False
    return usable


def check_constraints_held(settings: Settings, earlier: Parameters, schema: Schema) -> None:
    """Refuse a warm start under constraints that the trees it keeps were free to break."""
    monotone = _monotone(earlier["monotone_constraints"], schema)
    groups = _groups(earlier["interaction_constraints"], schema)
    if not len(groups):
        groups = np.ones((1, groups.shape[1]), np.uint8)
    allowed = settings.interaction_groups
    held = {
        "monotone_constraints": ((settings.monotone == 0) | (settings.monotone == monotone)).all(),
        "interaction_constraints": not len(allowed)
        or all((group <= allowed).all(axis=1).any() for group in groups),
    }
    for name, was_held in held.items():
        if not was_held:
            raise ValueError(
                f"warm_start cannot tighten {name}: the trees it keeps were grown under "
                f"{name}={earlier[name]!r}. Fit again with warm_start=False."
            )


def _monotone(constraints: Any, schema: Schema) -> NDArray[np.int8]:
    """Return each feature's direction."""
    monotone = np.zeros(schema.n_columns, np.int8)
    if constraints is None:
        return schema.per_feature(monotone)
    if not isinstance(constraints, Mapping):
        if len(constraints) != schema.n_columns:
            raise ValueError(
                f"The 'monotone_constraints' parameter must have an entry for each of the "
                f"{schema.n_columns} features; got {len(constraints)}."
            )
        constraints = dict(enumerate(constraints))
    seen: dict[int, int] = {}
    for key, direction in constraints.items():
        if not rules.is_number(direction) or direction not in (-1, 0, 1):
            raise ValueError(
                f"An entry of the 'monotone_constraints' parameter must be -1, 0 or 1; "
                f"got {direction!r} for column {key!r}."
            )
        column = find_column(key, schema.n_columns, schema.names, "monotone_constraints")
        if seen.setdefault(column, direction) != direction:
            raise ValueError(f"'monotone_constraints' gives column {key!r} two directions.")
        if direction and column == schema.offset_column:
            raise ValueError(
                f"'monotone_constraints' cannot hold column {key!r}, the offset_column."
            )
        monotone[column] = direction
    return schema.per_feature(monotone)


def _groups(constraints: Any, schema: Schema) -> NDArray[np.uint8]:
    if constraints is None or not len(constraints):
        return schema.per_feature(np.zeros((0, schema.n_columns), np.uint8))
    groups = np.zeros((len(constraints) + 1, schema.n_columns), np.uint8)
    for flags, group in zip(groups, constraints, strict=False):
        flags[
            [
                find_column(k, schema.n_columns, schema.names, "interaction_constraints")
                for k in group
            ]
        ] = 1
    groups[-1] = ~groups.any(axis=0)
    return schema.per_feature(groups)
