"""SHAP values in the form that shap's plots take."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bonsai._data.dataset import Features
from bonsai._data.schema import Schema
from bonsai._data.sources import as_values
from bonsai._runtime.aliases import Floats


def as_explanation(
    values: Floats, features: Features, schema: Schema, classes: NDArray[Any] | None
) -> Any:
    try:
        import shap
    except ImportError as error:
        raise ImportError("explain needs shap: pip install 'bonsai-boost[shap]'") from error
    data = schema.spread(as_values(features.source))
    if features.offsets is not None:
        data[:, schema.offset_column] = features.offsets
    has_classes = classes is not None and values.ndim == 3
    return shap.Explanation(
        np.moveaxis(values[..., :-1], -1, 1),
        base_values=values[..., -1],
        data=data,
        display_data=_with_categories(data, schema) if schema.categories else None,
        feature_names=schema.titles(),
        output_names=[str(label) for label in np.asarray(classes)] if has_classes else None,
    )


def _with_categories(values: Floats, schema: Schema) -> NDArray[np.object_]:
    """Return a copy with categories in place of their codes."""
    shown = values.astype(object)
    for column, categories in schema.categories.items():
        present = ~np.isnan(values[:, column])
        codes = values[present, column].astype(np.intp)
        shown[present, column] = np.array(categories.by_code(), object)[codes]
    return shown
