"""Parameters from --config and --set, and their defaults as TOML."""

import ast
import contextlib
import difflib
import functools
import json
import operator
import tomllib
from collections.abc import Mapping, Sequence
from typing import Any

from bonsai._data.rules import is_number
from bonsai._data.values import as_category
from bonsai._estimators.access import default_parameters, rule_of
from bonsai._estimators.classifier import BonsaiClassifier
from bonsai._estimators.loading import Loaded
from bonsai._estimators.other_names import WAYS
from bonsai._estimators.parameters import RULES, Parameters
from bonsai._estimators.ranker import BonsaiRanker
from bonsai._estimators.regressor import BonsaiRegressor
from bonsai._estimators.survival import BonsaiSurvival
from bonsai._io.scratch import Scratch
from bonsai._io.streams import Contents
from bonsai._io.targets import CLASSIFICATION, RANKING, REGRESSION, SURVIVAL
from bonsai._io.text import Text

Estimator = Loaded

ESTIMATORS: dict[str, type[Estimator]] = {
    REGRESSION: BonsaiRegressor,
    CLASSIFICATION: BonsaiClassifier,
    RANKING: BonsaiRanker,
    SURVIVAL: BonsaiSurvival,
}
_NONE = "none"  # TOML has no null
_UNLISTED = ("warm_start", "verbose")  # every fit is new, and --quiet governs progress
_PYTHON_ONLY = (", or a callable", ", or a RandomState")


def task_of(estimator: Estimator) -> str:
    return next(task for task, kind in ESTIMATORS.items() if isinstance(estimator, kind))


def read_parameters(path: str | None, settings: Sequence[str]) -> Parameters:
    """Return the checked parameters of a TOML file, overridden by KEY=VALUE settings."""
    params: Parameters = {}
    if path is not None:
        try:
            params = tomllib.loads(b"".join(Text(Contents(path, Scratch())).pieces()).decode())
        except tomllib.TOMLDecodeError as error:
            raise ValueError(f"{path} is not valid TOML: {error}.") from error
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not equals:
            raise ValueError(f"--set takes KEY=VALUE, such as n_estimators=100; got {setting!r}.")
        params[name.strip()] = _parse(text.strip())
    for name, value in params.items():
        if name == "scoring" and isinstance(value, list):
            params[name] = list(map(_or_none, value))
        params[name] = _or_none(params[name])
        _check(name, params[name])
    return params


def _or_none(value: Any) -> Any:
    return None if isinstance(value, str) and value.lower() == _NONE else value


def _parse(text: str) -> Any:
    """Read a value as TOML, else as Python, else as a bare word."""
    with contextlib.suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(f"value = {text}")["value"]
    with contextlib.suppress(ValueError, SyntaxError, TypeError):
        return ast.literal_eval(text)
    return text


def _check(name: str, value: Any) -> None:
    if name == "objective":
        rules = [rule_of(estimator, name) for estimator in ESTIMATORS.values()]
        functools.reduce(operator.or_, rules).check(name, value)
    elif name not in RULES:
        close = difflib.get_close_matches(name, ["objective", *RULES], 1)
        hint = f"Did you mean {close[0]!r}?" if close else "'bonsai params' lists them."
        hint = f"Use {WAYS[name]}." if name in WAYS else hint
        raise ValueError(f"There is no parameter {name!r}. {hint}")
    elif name == "warm_start" and value:
        raise ValueError("warm_start is for Python: the command line always fits a new model.")
    else:
        RULES[name].check(name, value)


def implied_task(params: Parameters, stated: str | None) -> str | None:
    """Return the stated task, or the only one that takes these parameters."""
    task = stated
    for name, value in params.items():
        takers = [
            own
            for own, estimator in ESTIMATORS.items()
            if name in default_parameters(estimator) and rule_of(estimator, name).accepts(value)
        ]
        if task is not None and task not in takers:
            raise ValueError(f"{name}={value!r} is for {takers[0]}, but the task is {task}.")
        if len(takers) == 1:
            task = takers[0]
    return task


def with_typed_keys(params: Parameters, X: Any, y: Any) -> Parameters:
    """TOML's keys are text, even where they stand for a class or a column's index."""

    def retyped(name: str, keys: Sequence[Any]) -> Parameters:
        if not isinstance(params.get(name), Mapping):
            return {}
        typed = {_spelling(key): key for key in keys}
        own = {k if k in keys else typed.get(_spelling(k), k): v for k, v in params[name].items()}
        return {name: own}

    classes = []
    if "class_weight" in params:
        classes = list(set(y.tolist()) if y.ndim == 1 else range(y.shape[1]))
    features = [*range(X.shape[1]), *getattr(X, "column_names", ())]
    return params | retyped("class_weight", classes) | retyped("monotone_constraints", features)


def _spelling(key: Any) -> str:
    return str(as_category(key) if is_number(key) else key).casefold()


def defaults_as_toml(task: str | None) -> str:
    """Without a task, the parameters of one task are comments, so that the text suits all."""
    defaults = {own: default_parameters(ESTIMATORS[own]) for own in ESTIMATORS}
    shared = {
        name: value
        for name, value in defaults[REGRESSION].items()
        if all(name in own and repr(own[name]) == repr(value) for own in defaults.values())
    }
    lines = [f'# The defaults, for --config. "{_NONE}" stands for None.']
    for own in [task] if task else ESTIMATORS:
        lines += ["", f"# Only for {own}"]
        for name, value in defaults[own].items():
            if name not in shared:
                lines.append(("" if task else "# ") + _line(name, value, own))
    lines += ["", "# For every task"]
    lines += [_line(n, v, REGRESSION) for n, v in shared.items() if n not in _UNLISTED]
    return "\n".join(lines) + "\n"


def _line(name: str, value: Any, task: str) -> str:
    text = (
        repr(value) if isinstance(value, float) else json.dumps(_NONE if value is None else value)
    )
    return f"{f'{name} = {text}':<36} # {allowed(name, task)}"


def allowed(name: str, task: str) -> str:
    """Return the words of the rule that `fit` checks a parameter by."""
    wording = rule_of(ESTIMATORS[task], name).wording
    for words in _PYTHON_ONLY:
        wording = wording.replace(words, "")
    return wording.replace("None", f"'{_NONE}'")
