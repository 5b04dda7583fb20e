"""Fitted estimators as files that other programs predict from."""

from bonsai._interop.lightgbm_text import to_lightgbm
from bonsai._interop.onnx_file import to_onnx

__all__ = ["to_lightgbm", "to_onnx"]
