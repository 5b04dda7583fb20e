"""A fitted estimator as the header and arrays of a model file. See doc/file-format.md."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bonsai._data import rules
from bonsai._estimators import intervals
from bonsai._estimators.multi_label import check_indicator
from bonsai._estimators.parameters import RUN_PARAMETERS, Parameters, Unsaved
from bonsai._model import container, file
from bonsai._model.baseline import Baseline
from bonsai._model.model import Model, ensemble_of
from bonsai._training.evaluation import PARTS

_HISTORY = "history_"  # starts the names of its arrays
_BASELINE = "baseline_times", "baseline_hazards"
_LONGEST_PADDING = 1 << 10  # of a fixed-width string type beyond its longest label
_MOST_CHARACTERS = 1 << 24  # of all labels at a fixed width; beyond it they load as objects


def to_bytes(kind: str, params: Parameters, fitted: Mapping[str, Any]) -> bytes:
    header, arrays = file.to_parts(ensemble_of(fitted["model_"]))
    header |= {
        "estimator": kind,
        "parameters": _encode_parameters(params),
        "resolved": _encode_parameters(fitted["params_"]),
    }
    if "classes_" in fitted:
        header["classes"] = _encode_classes(fitted["classes_"])
    if fitted.get("_saw_all_rows"):
        header["saw_all_rows"] = True
    baseline = fitted.get("_baseline")
    if baseline := baseline() if callable(baseline) else baseline:
        arrays |= dict(zip(_BASELINE, baseline, strict=True))
    if indicator := fitted.get("_indicator"):
        header["labels"] = indicator
    if calibration := fitted.get("_calibration"):
        header["intervals"], own = intervals.to_parts(calibration)
        arrays |= own
    history = {_HISTORY + key: losses for key, losses in fitted["history_"].items()}
    return container.pack(header, arrays | history)


def from_bytes(data: bytes) -> tuple[str, Parameters, dict[str, Any]]:
    """Return what `to_bytes` was given. Call it inside `container.reading`."""
    header, arrays = file.unpack(data)
    keys = [*PARTS, *(name.removeprefix(_HISTORY) for name in arrays if name.startswith(_HISTORY))]
    fitted: dict[str, Any] = {
        "model_": Model(file.from_parts(header, arrays)),
        "params_": {name: _decode(value) for name, value in header["resolved"].items()},
        "history_": {key: container.typed(arrays, _HISTORY + key, "f8") for key in keys},
    }
    if len({len(losses) for losses in fitted["history_"].values()}) > 1:
        raise ValueError("its histories differ in length")
    if "classes" in header:
        fitted["classes_"] = _decode_classes(header["classes"])
    if header.get("saw_all_rows"):
        fitted["_saw_all_rows"] = True
    if _BASELINE[0] in arrays:
        fitted["_baseline"] = tuple(container.typed(arrays, name, "f8") for name in _BASELINE)
        Baseline(*fitted["_baseline"]).check()
    if "labels" in header:
        fitted["_indicator"] = check_indicator(header["labels"], fitted["classes_"])
    if "intervals" in header:
        fitted["_calibration"] = intervals.from_parts(header["intervals"], arrays, fitted["model_"])
        fitted["model_"] = intervals.with_its_categories(fitted["model_"], fitted["_calibration"])
    params = {name: _decode(value) for name, value in header["parameters"].items()}
    if held := [name for name in RUN_PARAMETERS if name in params or name in fitted["params_"]]:
        raise ValueError(f"it sets {held[0]!r}, which no model file does")
    if not rules.is_integer(fitted["params_"]["random_state"]):
        raise ValueError("its seed is not an integer")
    return header["estimator"], params, fitted


def _encode_parameters(params: Parameters) -> dict[str, Any]:
    return {name: _encode(value) for name, value in params.items() if name not in RUN_PARAMETERS}


def _encode(value: Any) -> Any:
    """Write as JSON; what JSON lacks becomes an object with one key that names its type."""
    value = rules.unwrapped(value)
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if value is None or isinstance(value, bool | int | str):
        return value
    if rules.is_number(value):
        return float(value) if math.isfinite(value) else {"float": repr(float(value))}
    if isinstance(value, list | range):
        return [_encode(item) for item in value]
    if isinstance(value, tuple):
        return {"tuple": [_encode(item) for item in value]}
    if isinstance(value, set | frozenset):
        return {"set": sorted(map(_encode, value), key=repr)}
    if isinstance(value, Mapping):
        return {"dict": sorted(([_encode(k), _encode(v)] for k, v in value.items()), key=repr)}
    return {"object": None}


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    builders: dict[str, Any] = {"float": float, "tuple": tuple, "set": set, "dict": dict}
    return Unsaved() if tag == "object" else builders[tag](_decode(content))


def _encode_classes(classes: NDArray[Any]) -> dict[str, Any]:
    kind = classes.dtype.kind
    dtype = kind if kind in "OT" else classes.dtype.str[1:]
    if kind == "U" and classes.itemsize // 4 > max(map(len, classes)) + _LONGEST_PADDING:
        dtype = "U"
    return {"dtype": dtype, "labels": [_encode(label) for label in classes.tolist()]}


def _decode_classes(stored: dict[str, Any]) -> NDArray[Any]:
    dtype, labels = stored["dtype"], stored["labels"]
    if dtype[0] not in "biufUTO" or not (dtype[1:] or "0").isdecimal() or not labels:
        raise ValueError("its classes have an impossible type")
    if not all(isinstance(label, str | int | float) for label in labels):
        raise ValueError("its classes are not strings or numbers")
    width = max(len(str(label)) for label in labels)
    if int(dtype[1:] or 0) > width + _LONGEST_PADDING:
        raise ValueError("its classes have an impossible width")
    if dtype[0] == "U" and len(labels) * max(width, int(dtype[1:] or 0)) > _MOST_CHARACTERS:
        dtype = "O"
    with np.errstate(over="raise"):
        classes = np.array(labels, dtype)
    if classes.tolist() != labels or not (classes[:-1] < classes[1:]).all():
        raise ValueError("its classes are not distinct, sorted values of their type")
    return classes
