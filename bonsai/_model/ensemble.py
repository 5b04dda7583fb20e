"""The parts of a fitted model, under plain names."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bonsai._data.bin_mapper import BinMapper
from bonsai._data.binning import Binning
from bonsai._data.encoding import UNSEEN, Encoding
from bonsai._data.schema import Schema
from bonsai._model.forest import Forest
from bonsai._runtime.aliases import Floats


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Everything that a model is. It is a value: to change one, `replace` a field.

    Users see it through `Model`. Inside the package, `ensemble_of(model)` gives it, `Inference`
    predicts from it, and `_model/file.py` stores it.

    Attributes
    ----------
    base_scores : array of shape (n_outputs,)
    forest : Forest
        Round after round, with one tree for each output.
    schema, mapper : Schema, BinMapper
    has_offsets : bool or None
        Whether the fit was given `offset`; None if its file, of format 1, does not say.
    reading : dict or None
        How the command line read the training file, in JSON's types.
    origin : str or None
        The library that its first trees were imported from.
    """

    base_scores: Floats
    forest: Forest
    schema: Schema
    mapper: BinMapper
    has_offsets: bool | None = False
    reading: Mapping[str, Any] | None = None
    origin: str | None = None

    def __post_init__(self) -> None:
        for array in (self.base_scores, *self.forest.arrays().values()):
            array.flags.writeable = False

    @property
    def binning(self) -> Binning:
        return Binning(self.schema, self.mapper)

    @property
    def n_outputs(self) -> int:
        return len(self.base_scores)

    @property
    def n_rounds(self) -> int:
        return len(self.forest) // self.n_outputs

    def without_trees(self) -> Self:
        return replace(self, forest=Forest.join([]))

    @functools.cached_property
    def discreet(self) -> Self:
        """The same, less the categories that no split tells from an unseen one. Files hold this."""
        schema, categories = self.schema, {}
        if schema.foreign:  # whose codes are positions among all of the categories
            return self
        for column, own in schema.categories.items():
            told = self.forest.parted_from_missing(schema.feature_of(column), own.n_codes)
            categories[column] = own.forgetting(told)
        encodings = tuple(self.discreet_encoding(*pair) for pair in schema.placed_encodings())
        return replace(self, schema=replace(schema, categories=categories, encodings=encodings))

    def discreet_encoding(self, first: int, encoding: Encoding) -> Encoding:
        """Return what the trees need of an encoding whose features start at `first`."""
        is_told = np.zeros(encoding.values.shape[1], bool)
        for feature, values in enumerate(encoding.values, first):
            is_told |= self.forest.parted_from(feature, values, values[UNSEEN])
        is_used = np.isin(first + np.arange(len(encoding.parts)), self.forest.feature)
        return encoding.keeping(is_told, is_used)

    def plain(self) -> Self:
        """Return the start of a fit of the same columns, without trees and encodings."""
        schema, mapper = self.binning.without_encodings()
        return replace(self.without_trees(), schema=schema, mapper=mapper)

    def with_encoding(self, encoding: Encoding, cuts: Sequence[Floats]) -> Self:
        """Return this with further features, which no tree reads yet."""
        schema = replace(self.schema, encodings=(*self.schema.encodings, encoding))
        return replace(self, schema=schema, mapper=self.mapper.extended(cuts))

    def with_encoding_at(self, first: int, encoding: Encoding) -> Self:
        placed = dict(self.schema.placed_encodings()) | {first: encoding}
        return replace(self, schema=replace(self.schema, encodings=tuple(placed.values())))
