"""The entry to the ONNX export, which imports without onnx."""

import os
from typing import Any

from bonsai._estimators.access import unwrap
from bonsai._interop.intervals import warn_of_intervals
from bonsai._runtime.files import write_atomically


def to_onnx(estimator: Any, path: str | os.PathLike[str]) -> None:
    """Write an ONNX model that sends every row to the same leaves, and computes in float64.

    Its input is ``X``, of shape (n_rows, n_features). If a column holds text, or ids beyond
    float64, each column is instead an input of shape (n_rows,) under its own name. A regressor's
    outputs are ``prediction`` and ``raw_score``; a classifier's are ``label``, ``probabilities``
    and ``raw_score``.

    Parameters
    ----------
    estimator : fitted estimator
        Any of bonsai's, the CV and drop-in estimators included.
    path : str or path
        An existing file is replaced in one step, or not at all.

    Raises
    ------
    ValueError
        If ONNX cannot express the model. The message names the cause.
    """
    try:
        import onnx  # noqa: F401
    except ImportError as error:
        raise ImportError("to_onnx needs onnx: pip install 'bonsai-boost[onnx]'") from error
    from bonsai._interop.onnx_graph import build

    fitted = unwrap(estimator)
    warn_of_intervals(fitted.ensemble.schema)
    write_atomically(path, build(fitted).SerializeToString())
