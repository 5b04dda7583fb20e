"""Gradient-boosted trees as scikit-learn estimators."""

import importlib.util as _util

if _util.find_spec("bonsai._core.engine") is None:
    raise ImportError(
        f"bonsai was imported from {__path__[0]}, which holds its source but not its compiled "
        "core. A source folder hides an installed package when Python starts beside it. Run from "
        "another folder, or install the source in place with `make setup`."
    )

from bonsai._data.dataset import Dataset
from bonsai._estimators.classifier import BonsaiClassifier
from bonsai._estimators.cross_validation import BonsaiClassifierCV, BonsaiRegressorCV
from bonsai._estimators.loading import load
from bonsai._estimators.ranker import BonsaiRanker
from bonsai._estimators.regressor import BonsaiRegressor
from bonsai._estimators.survival import BonsaiSurvival
from bonsai._interop.lightgbm_reader import from_lightgbm
from bonsai._interop.xgboost_reader import from_xgboost
from bonsai._model.model import Model
from bonsai._runtime.devices import cuda_available
from bonsai._runtime.versions import installed_version as _installed_version
from bonsai._runtime.versions import show_versions

__version__ = _installed_version("bonsai-boost")
__all__ = [
    "BonsaiClassifier",
    "BonsaiClassifierCV",
    "BonsaiRanker",
    "BonsaiRegressor",
    "BonsaiRegressorCV",
    "BonsaiSurvival",
    "Dataset",
    "Model",
    "cuda_available",
    "from_lightgbm",
    "from_xgboost",
    "load",
    "show_versions",
]
