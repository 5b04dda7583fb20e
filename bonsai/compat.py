"""scikit-learn's histogram boosters on bonsai's engine: change one import."""

from bonsai._compat.estimators import HistGradientBoostingClassifier, HistGradientBoostingRegressor

__all__ = ["HistGradientBoostingClassifier", "HistGradientBoostingRegressor"]
