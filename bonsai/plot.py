"""Pictures of a fitted estimator. Each function returns matplotlib axes."""

from bonsai._plot.bars import importance
from bonsai._plot.curves import history
from bonsai._plot.diagram import tree

__all__ = ["history", "importance", "tree"]
