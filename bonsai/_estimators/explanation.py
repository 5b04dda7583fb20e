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
    by_feature = as_values(features.source)
    data = np.zeros((len(by_feature), schema.n_columns))
    data[:, schema.own_columns] = by_feature[:, : len(schema.own_columns)]
    if features.offsets is not None:
        data[:, schema.offset_column] = features.offsets
    has_classes = classes is not None and values.ndim == 3
    return shap.Explanation(
        np.moveaxis(values[..., :-1], -1, 1),
        base_values=values[..., -1],
        data=data,
        display_data=_with_categories(data, features, schema) if schema.categories else None,
        feature_names=schema.titles(),
        output_names=[str(label) for label in np.asarray(classes)] if has_classes else None,
    )


def _with_categories(values: Floats, features: Features, schema: Schema) -> NDArray[np.object_]:
    """Return a copy with categories in place of their codes."""
    shown = values.astype(object)
    for column, categories in schema.categories.items():
        present = ~np.isnan(values[:, column])
        codes = values[present, column].astype(np.intp)
        shown[present, column] = np.array(categories.by_code(), object)[codes]
    for column, coded in features.coded.items():  # a rare one has no code
        listed = [np.nan if value is None else value for value in (*coded.values, None)]
        shown[:, column] = np.array(listed, object)[coded.codes]
    return shown
