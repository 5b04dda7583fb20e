"""The parts of a fitted model, under plain names."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from bonsai._data.bin_mapper import BinMapper
from bonsai._data.binning import Binning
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
    """

    base_scores: Floats
    forest: Forest
    schema: Schema
    mapper: BinMapper
    has_offsets: bool | None = False
    reading: Mapping[str, Any] | None = None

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
        for column, own in schema.categories.items():
            told = self.forest.parted_from_missing(schema.feature_of(column), own.n_codes)
            categories[column] = own.forgetting(told)
        return replace(self, schema=replace(schema, categories=categories))

    def feature_titles(self) -> list[str]:
        """Return what to call each feature when showing a split."""
        titles = self.schema.titles()
        return [titles[column] for column in self.schema.feature_columns]
