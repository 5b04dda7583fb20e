"""Estimators that train on a Dask cluster, and give the model that one machine would."""

try:
    import dask.array as _array  # noqa: F401
    import distributed as _distributed  # noqa: F401
except ImportError as error:
    raise ImportError(
        "bonsai.dask needs Dask: pip install 'dask[array,dataframe,distributed]>=2025.5.1'"
    ) from error

from bonsai._dask.estimators import (
    DaskBonsaiClassifier,
    DaskBonsaiRanker,
    DaskBonsaiRegressor,
    DaskBonsaiSurvival,
)

__all__ = ["DaskBonsaiClassifier", "DaskBonsaiRanker", "DaskBonsaiRegressor", "DaskBonsaiSurvival"]
