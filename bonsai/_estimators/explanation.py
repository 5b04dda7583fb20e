"""SHAP values in the form that shap's plots take."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bonsai._core.binning import read_columns
from bonsai._data.features import Features
from bonsai._data.schema import Schema
from bonsai._data.values import Kind
from bonsai._runtime.aliases import Floats, Indices


def as_explanation(
    values: Floats,
    columns: Indices,
    features: Features,
    schema: Schema,
    classes: NDArray[Any] | None,
) -> Any:
    """`values` are those of some ascending `columns`, and then the base value."""
    try:
        import shap
    except ImportError as error:
        raise ImportError("explain needs shap: pip install shap") from error
    table, data = features.source.on_host(), np.empty((len(columns), len(values)))
    for own, column in zip(data, columns.tolist(), strict=True):
        if column == schema.offset_column:
            own[:] = features.offsets
        else:
            read_columns(table, schema.feature_of(column), own[np.newaxis])
    data = data.T
    has_classes = classes is not None and values.ndim == 3
    return shap.Explanation(
        np.moveaxis(values[..., :-1], -1, 1),
        base_values=values[..., -1],
        data=data,
        display_data=_as_shown(data, columns, features, schema)
        if schema.categories or Kind.DATETIME in schema.kinds.values()
        else None,
        feature_names=np.array(schema.titles(), object)[columns].tolist(),
        output_names=[str(label) for label in np.asarray(classes)] if has_classes else None,
    )


def _as_shown(
    values: Floats, columns: Indices, features: Features, schema: Schema
) -> NDArray[np.object_]:
    """Return a copy with categories in place of their codes, and dates in place of seconds."""
    shown = values.astype(object)
    for place, column in enumerate(columns.tolist()):
        if (coded := features.coded.get(column)) is not None:  # a rare one has no code
            listed = [np.nan if value is None else value for value in (*coded.values, None)]
            shown[:, place] = np.array(listed, object)[coded.codes]
        elif column in schema.categories:
            present = ~np.isnan(values[:, place])
            codes = values[present, place].astype(np.intp)
            shown[present, place] = np.array(schema.categories[column].by_code(), object)[codes]
        elif schema.kind(column) is Kind.DATETIME:
            present = np.abs(values[:, place]) < 2.0**62  # a Dataset's last bin ends at infinity
            times = values[present, place].astype("datetime64[s]")
            shown[present, place] = np.datetime_as_string(times, unit="auto")
    return shown
