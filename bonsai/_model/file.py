"""An ensemble as the header and arrays of a model file. See doc/file-format.md."""

import numpy as np

from bonsai._data import rules
from bonsai._data.bin_mapper import BinMapper
from bonsai._data.schema import Schema
from bonsai._model import container
from bonsai._model.container import Arrays, Header, typed
from bonsai._model.ensemble import Ensemble
from bonsai._model.forest import LAYOUT, Forest


def to_parts(ensemble: Ensemble) -> tuple[Header, Arrays]:
    schema = ensemble.discreet.schema
    header = {
        "schema": schema.to_json(),
        "max_bin": ensemble.mapper.max_bin,
        "has_offsets": ensemble.has_offsets,
        "reading": ensemble.reading,
    } | ({"origin": ensemble.origin} if ensemble.origin else {})
    arrays = {
        "base_scores": ensemble.base_scores,
        "edges": ensemble.mapper.edges,
        "first_edge": ensemble.mapper.first_edge,
        "encoded_values": np.concatenate([[], *(own.values.ravel() for own in schema.encodings)]),
    }
    return {"model": header}, arrays | ensemble.forest.arrays()


def unpack(data: bytes) -> tuple[Header, Arrays]:
    """Return the parts of a file of any version, as the current one has them."""
    header, arrays = container.unpack(data)
    if container.version_of(data) == 1:
        header["model"] = _from_version_1(header["model"], arrays)
        arrays["encoded_values"] = np.empty(0)
    return header, arrays


def _from_version_1(model: Header, arrays: Arrays) -> Header:
    """It has names and categories, but no kinds, no other labels and no word of offsets."""
    (missing,) = typed(arrays, "missing", "f8").tolist()
    schema: Header = {
        "n_columns": len(typed(arrays, "first_edge", "i8")) - 1,
        "labels": model["feature_names"],
        "has_names": model["feature_names"] is not None,
        "kinds": None,
        "categories": [
            {"column": own["feature"], "kept": own["levels"], "pooled": own["pooled"]}
            for own in model["categories"]
        ],
        "missing": repr(missing),
        "offset_column": None,
        **{name: [] for name in ("calendar", "large", "ordered", "encodings")},
    }
    return {"schema": schema, "max_bin": model["max_bin"], "has_offsets": None, "reading": None}


def from_parts(header: Header, arrays: Arrays) -> Ensemble:
    """Build an ensemble from untrusted parts. Call it inside `container.reading`."""
    model = header["model"]
    schema = Schema.from_json(model["schema"], typed(arrays, "encoded_values", "f8"))
    rules.MAX_BIN.check("max_bin", model["max_bin"])
    edges, first_edge = typed(arrays, "edges", "f8"), typed(arrays, "first_edge", "i8")
    mapper = BinMapper(edges, first_edge, model["max_bin"])
    if mapper.n_features != schema.n_features:
        raise ValueError("its bins do not match its columns")
    mapper.check(schema.n_codes)
    forest = Forest(**{name: typed(arrays, name, kind) for name, (kind, _) in LAYOUT.items()})
    forest.check(mapper.n_features)
    forest.check_splits(mapper)
    for feature, own in schema.feature_categories.items():
        if own.forgotten and forest.parted_from_missing(feature, own.n_codes)[own.forgotten].any():
            raise ValueError("it splits on a category that it does not name")
    base_scores = typed(arrays, "base_scores", "f8")
    if not len(base_scores) or len(forest) % len(base_scores):
        raise ValueError("its trees do not make whole rounds")
    if not np.isfinite(base_scores).all():
        raise ValueError("its starting scores are not finite")
    has_offsets, reading = model["has_offsets"], model["reading"]
    if not isinstance(has_offsets, bool | None) or not isinstance(reading, dict | None):
        raise ValueError("its record of the fit's offsets or file is malformed")
    if not isinstance(origin := model.get("origin"), str | None):
        raise ValueError("its origin is not text")
    return Ensemble(base_scores, forest, schema, mapper, has_offsets, reading, origin)
