"""The entry to the ONNX export, which imports without onnx."""

import os
from typing import Any

from bonsai._estimators.access import unwrap
from bonsai._runtime.files import write_atomically


def to_onnx(
    estimator: Any, path: str | os.PathLike[str], *, missing_text: str | None = None
) -> None:
    """Write an ONNX model that sends every row to the same leaves, and computes in float64.

    Its input is ``X``, of shape (n_rows, n_features). If a column holds text, or ids beyond
    float64, each column is instead an input of shape (n_rows,) under its own name. A regressor's
    outputs are ``prediction`` and ``raw_score``; a classifier's are ``label``, ``probabilities``
    and ``raw_score``. It runs on onnxruntime 1.21 and later.

    Parameters
    ----------
    estimator : fitted estimator
        Any of bonsai's, the CV and drop-in estimators included.
    path : str or path
        An existing file is replaced in one step, or not at all.
    missing_text : str, optional
        The text that you will pass for a missing value, which ONNX strings do not have. It must
        not be a category. Without it, a model is refused if it has a category that a missing value
        commonly turns into: "", "None", "nan" or "<NA>".

    Raises
    ------
    ValueError
        If ONNX cannot express the model. The message names the cause.
    """
    try:
        import onnx  # noqa: F401
    except ImportError as error:
        raise ImportError("to_onnx needs onnx: pip install 'onnx>=1.16'") from error
    from bonsai._interop.onnx_graph import build

    if not isinstance(missing_text, str | None):
        raise TypeError(f"missing_text must be a string or None; got {missing_text!r}.")
    write_atomically(path, build(unwrap(estimator), missing_text).SerializeToString())
