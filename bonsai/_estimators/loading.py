"""Reading a model file."""

import os

from bonsai._estimators import storage
from bonsai._estimators.classifier import BonsaiClassifier
from bonsai._estimators.parameters import RULES, Unsaved, unsettled, with_implied
from bonsai._estimators.ranker import BonsaiRanker
from bonsai._estimators.regressor import BonsaiRegressor
from bonsai._estimators.survival import BonsaiSurvival
from bonsai._model import container

Loaded = BonsaiRegressor | BonsaiClassifier | BonsaiRanker | BonsaiSurvival

_ESTIMATORS: dict[str, type[Loaded]] = {
    "regressor": BonsaiRegressor,
    "classifier": BonsaiClassifier,
    "ranker": BonsaiRanker,
    "survival": BonsaiSurvival,
}
_FOREIGN = {b"tree": ("from_lightgbm", "LightGBM"), b"{": ("from_xgboost", "XGBoost")}


def load(path: str | os.PathLike[str]) -> Loaded:
    """Return the fitted estimator that `save` wrote. No code from the file is run.

    `device`, `n_jobs`, `verbose` and `warm_start` are not saved, and have their defaults.

    Parameters
    ----------
    path : str or path
        The model file.

    Returns
    -------
    BonsaiRegressor, BonsaiClassifier, BonsaiRanker or BonsaiSurvival
        The file of a CV estimator gives its `estimator_`, and a Dask estimator's the ordinary one.

    Raises
    ------
    ValueError
        If the file is damaged, is no model, or comes from a later release's format.
    """
    with open(os.fspath(path), "rb") as file:
        data = file.read(len(container.MAGIC))
        if data == container.MAGIC:
            data += file.read()
    for start, (function, library) in _FOREIGN.items():
        if data.lstrip(b"\xef\xbb\xbf").startswith(start):
            raise ValueError(
                f"Cannot load {os.fspath(path)!r}: it is not a bonsai model. If it is "
                f"{library}'s, use bonsai.{function}."
            )
    with container.reading(repr(os.fspath(path))):
        kind, params, fitted = storage.from_bytes(data)
        defaults = _ESTIMATORS[kind]._default_parameters()
        if unknown := [name for name in params | fitted["params_"] if name not in defaults]:
            raise ValueError(
                f"it has the parameter {unknown[0]!r}, which this release's {kind} lacks; "
                "if a later release saved it, load it with that release"
            )
        estimator = _ESTIMATORS[kind](**params)
        fitted["params_"] = with_implied(fitted["params_"], defaults)
        for name, value in fitted["params_"].items():
            rule = estimator._objectives if name == "objective" else RULES[name]
            # Among resolved parameters, only a function can have become a marker.
            if not (isinstance(value, Unsaved) and rule.accepts(lambda: None)):
                rule.check(name, value)
        if names := unsettled(fitted["params_"]):
            raise ValueError(f"its {names[0]} is not resolved")
        if ("_baseline" in fitted) != (fitted["params_"]["objective"] == "cox"):
            raise ValueError("it has a baseline hazard and is no Cox model, or the reverse")
        estimator._adopt(fitted)
        if ("classes_" in fitted) != (kind == "classifier") or (
            estimator._objective().n_outputs != estimator.model_.n_outputs
        ):
            raise ValueError("its outputs do not match its classes or its objective")
    return estimator
