"""Reading a file's columns as the features and classes that a model knows."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bonsai._cli import columns
from bonsai._cli.sheet import Column, Sheet, any_true, is_text, listed, tidy
from bonsai._data.checks import Floats, Names, warn
from bonsai._data.values import as_level
from bonsai._model.model import Model

_MISSING, _UNSEEN = -1, -2
_SERIAL_DAYS, _EPOCH_SECONDS = (2e4, 8e4), (1e8, 5e9)  # two scales of dates, 1973 to 2118 in both


@dataclass(frozen=True)
class Schema:
    """The features of a model: their names, the levels of some, and the cuts of the others."""

    n_features: int
    names: Names
    levels: Mapping[int, Sequence[Any]]
    cuts: Sequence[Floats] = field(default=())

    @classmethod
    def of(cls, model: Model) -> Self:
        cuts = model._cuts
        levels = {feature: (*own.kept, *own.pooled) for feature, own in cuts.levels.items()}
        edges = [own[:-2] for own in np.split(cuts.edges, cuts.first_edge[1:-1])]
        return cls(model.n_features, model._names, levels, edges)

    def locate(self, sheet: Sheet, others: Sequence[int] = ()) -> list[int]:
        """Return each feature's column. Without names, they are those not among `others`."""
        if self.names is not None:
            found = [sheet.find(name, "for the model") for name in self.names]
            if len(set(found)) < len(found):
                raise ValueError(
                    f"{sheet.source} lacks one of the model's columns whose names differ only in "
                    "case or spaces."
                )
            return found
        rest = [index for index in sheet.named if index not in others]
        if len(rest) != self.n_features:
            raise ValueError(
                f"The model has {self.n_features} features without names, so columns are taken in "
                f"order, but {sheet.source} offers {len(rest)}. Leave out any others with --ignore."
            )
        return rest

    def read(self, sheet: Sheet, indices: Sequence[int]) -> Any:
        """Return the columns at `indices`, which `locate` found, as the X of an estimator."""
        feature_at = {index: feature for feature, index in enumerate(indices)}

        def read_one(index: int) -> Column:
            feature = feature_at[index]
            if feature in self.levels:
                return _as_levels(sheet, index, self.levels[feature])
            values = columns.as_quantities(sheet, index)
            if self.cuts:
                _warn_of_serial_dates(sheet.title(index), values, self.cuts[feature])
            return values

        read = columns.for_each(sheet, indices, read_one)
        if any(isinstance(column, np.ndarray) for column in read):
            lists = [c if isinstance(c, np.ndarray) else c.to_pylist() for c in read]
            return np.column_stack([np.array(values, object) for values in lists])
        return pa.table(read, list(self.names or map(str, range(self.n_features))))


def as_classes(sheet: Sheet, index: int, classes: NDArray[Any]) -> NDArray[Any]:
    codes = _codes(sheet, index, classes.tolist())
    if (codes < 0).any():
        problem = f"is not among the model's classes, {listed(classes.tolist())}."
        raise sheet.fault(index, pa.array(codes < 0), problem)
    return classes[codes]


def _as_levels(sheet: Sheet, index: int, levels: Sequence[Any]) -> Column:
    column = sheet.columns[index]
    if not (is_text(column) or pa.types.is_integer(column.type)):
        return columns.as_detected(sheet, index)
    codes = _codes(sheet, index, levels)
    if (unseen := np.flatnonzero(codes == _UNSEEN)).size:
        warn(
            f"{sheet.title(index)} has {len(unseen):,} value(s) that training did not see, such as "
            f"{listed([column[int(unseen[0])].as_py()])}. They count as missing."
        )
    try:
        dictionary = pa.array(levels, None if levels else pa.string())
    except (pa.ArrowException, OverflowError):  # no Arrow type holds both numbers and text
        return np.array([*levels, None, None], object)[codes]
    return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), dictionary)


def _codes(sheet: Sheet, index: int, levels: Sequence[Any]) -> NDArray[np.int32]:
    """Return the position of each cell's level, matching each distinct value once."""
    column = sheet.columns[index]
    if is_text(column):
        column = column.cast(pa.string())
    elif pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    code_of = {tidy(level): code for code, level in enumerate(levels) if isinstance(level, str)}
    code_of |= {level: code for code, level in enumerate(levels)}
    stated_missing = set(map(tidy, sheet.reading.na))

    def code(value: Any) -> int:
        if (value := as_level(value)) is None:
            return _MISSING
        if (text := tidy(str(value))) in stated_missing:
            return _MISSING
        if value in code_of:
            return code_of[value]
        if text in code_of:
            return code_of[text]
        if text.lower() in columns.MISSING:
            return _MISSING
        return code_of.get(_as_number(text), _UNSEEN)

    def codes_of(values: Column) -> NDArray[np.int32]:
        distinct = values.unique()
        table = np.array([code(value) for value in distinct.to_pylist()], np.int32)
        return table[np.asarray(pc.index_in(values, distinct))]

    codes = codes_of(column)
    if is_text(column) and (codes == _UNSEEN).any() and not any(type(v) is str for v in levels):
        with contextlib.suppress(ValueError):  # they may be dates, or have decimal commas
            codes = np.where(codes == _UNSEEN, codes_of(columns.as_quantities(sheet, index)), codes)
    return codes


def _as_number(text: str) -> Any:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        number = Decimal(text)
        return as_level(number) if abs(number.adjusted()) < 400 else None
    except (InvalidOperation, ValueError):
        return None


def _warn_of_serial_dates(title: str, values: Column, cuts: Floats) -> None:
    def all_within(scale: tuple[float, float]) -> bool:
        return bool(len(cuts) and scale[0] < cuts[0] and cuts[-1] < scale[1])

    if pa.types.is_timestamp(values.type) and all_within(_SERIAL_DAYS):
        warn(
            f"{title} holds dates, but seems to have held a spreadsheet's day numbers in training."
        )
    elif pa.types.is_floating(values.type) and all_within(_EPOCH_SECONDS):
        low, high = _SERIAL_DAYS
        if pc.all(pc.less(values, high)).as_py() and any_true(pc.greater(values, low)):
            warn(
                f"{title} seems to hold a spreadsheet's day numbers where training had dates, "
                "which makes the predictions wrong. Format the cells as dates."
            )
