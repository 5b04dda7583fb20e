"""Reading a file's columns as the features and classes that a model knows."""

import itertools
from collections.abc import Iterator, Sequence
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bonsai._data.checks import warn
from bonsai._data.schema import Schema
from bonsai._data.values import Kind, as_category
from bonsai._io import columns, numerals
from bonsai._io.batches import read_table
from bonsai._io.lookalikes import first_lookalike, warn_of_lookalike
from bonsai._io.sheet import Column, Sheet, is_text, listed, not_a_header, tidy

_MISSING, _UNSEEN = -1, -2


def locate(sheet: Sheet, schema: Schema, others: Sequence[int] = ()) -> list[int]:
    """Return each feature's column. Without names, they are those not among `others`."""
    labels = schema.labels.texts
    if labels and (all(map(sheet.has, labels)) or (schema.names and not sheet.reading.no_header)):
        found = [sheet.find(label, "for the model") for label in labels]
        if len(set(found)) < len(found):
            raise ValueError(
                f"{sheet.source} lacks one of the model's columns whose names differ only in "
                "case or spaces."
            )
        return found
    rest = [index for index in sheet.named if index not in others]
    if len(rest) != schema.n_columns:
        raise ValueError(
            f"The model takes {schema.n_columns} features without names, in order, but "
            f"{sheet.source} offers {len(rest)}. Leave out any others with --ignore."
        )
    _refuse_row_as_header(sheet, schema, [sheet.names[index] for index in rest])
    return rest


def _refuse_row_as_header(sheet: Sheet, schema: Schema, names: list[str]) -> None:
    """No name is looked up, so nothing else would show that the first row is lost."""
    is_pandas_default = len(names) > 2 and names == list(map(str, range(len(names))))
    if sheet.is_typed or sheet.reading.skip_lines is not None or is_pandas_default:
        return
    for feature, name in enumerate(names):
        if numerals.is_one(name) or name in _categories(schema, feature):
            raise not_a_header(sheet.source, repr(name))


def _categories(schema: Schema, feature: int) -> Sequence[Any]:
    return schema.known_categories(feature) if feature in schema.categories else ()


def read_features(sheet: Sheet, schema: Schema, indices: Sequence[int]) -> Any:
    """Return the columns at `indices`, which `locate` found, as the X of an estimator."""
    feature_at = {index: feature for feature, index in enumerate(indices)}
    if sheet.precedent.decimal:  # only what held numbers in the fit can show another mark
        numbers = [index for index in indices if schema.kind(feature_at[index]) is Kind.NUMBER]
        targets = [sheet.find(name, "") for name in sheet.precedent.target if sheet.has(name)]
        sheet.witnesses = numbers + targets

    def read_one(sheet: Sheet, index: int) -> Column:
        feature = feature_at[index]
        if schema.foreign and schema.foreign.takes_codes(feature, in_array=False):
            return columns.as_quantities(sheet, index, Kind.NUMBER)
        if feature in schema.categories:
            return _as_categories(sheet, index, schema, feature)
        return columns.as_quantities(sheet, index, schema.kind(feature))

    def is_by_cell(index: int) -> bool:
        return not (feature_at[index] in schema.categories or sheet.holds_text(index))

    names = schema.labels.texts or list(map(str, range(schema.n_columns)))
    X = read_table(sheet, indices, names, read_one, is_by_cell)
    for index in indices:
        warn_of_lookalike(sheet.title(index), sheet.lookalikes.get(index))
    for index in filter(sheet.unseen.get, indices):
        counts, examples = zip(*sheet.unseen[index], strict=True)
        warn(
            f"{sheet.title(index)} has {sum(counts):,} value(s) that training did not see, such as "
            f"{listed(examples[:1])}. They count as missing."
        )
    return X


def as_classes(sheet: Sheet, index: int, classes: NDArray[Any]) -> NDArray[Any]:
    codes = _codes(sheet, index, classes.tolist())
    if (codes < 0).any():
        problem = f"is not among the model's classes, {listed(classes.tolist())}."
        raise sheet.fault(index, pa.array(codes < 0), problem)
    return classes[codes]


def _as_categories(sheet: Sheet, index: int, schema: Schema, feature: int) -> Column:
    column, kind = sheet.columns[index], schema.kind(feature)
    categories = schema.known_categories(feature)
    if kind in (Kind.DATETIME, Kind.DURATION):
        return columns.as_quantities(sheet, index, kind)
    if not (is_text(column) or pa.types.is_integer(column.type)):
        return columns.as_detected(sheet, index)
    codes = _codes(sheet, index, categories)
    unseen = np.flatnonzero(codes == _UNSEEN)
    if pair := first_lookalike(_distinct(column, unseen), categories):
        sheet.lookalikes.setdefault(index, pair)
    if feature in schema.encoded:  # where an unseen value is not a missing one
        codes[unseen] = len(categories)
        categories.append(_unseen_value(categories, kind, schema.missing))
    elif unseen.size and not schema.categories[feature].forgotten:  # or they may have been seen
        sheet.unseen[index] = [(len(unseen), column[int(unseen[0])].as_py())]
    try:
        dictionary = pa.array(categories, None if categories else pa.string())
    except (pa.ArrowException, OverflowError):  # no Arrow type holds both numbers and text
        return np.array([*categories, None, None], object)[codes]
    return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), dictionary)


def _distinct(column: Column, rows: NDArray[np.intp]) -> Iterator[Any]:
    if is_text(column) and len(rows):
        yield from column.cast(pa.string()).take(rows).unique().to_pylist()


def _unseen_value(categories: Sequence[Any], kind: Kind, missing: float) -> Any:
    """Return a value of a column's kind that is neither one of its categories nor missing."""
    taken = {*categories, missing}
    others = (
        itertools.count() if kind is Kind.NUMBER else (f"unseen {n}" for n in itertools.count())
    )
    return next(value for value in others if value not in taken)


def _codes(sheet: Sheet, index: int, categories: Sequence[Any]) -> NDArray[np.int32]:
    """Return the position of each cell's category, matching each distinct value once."""
    column = sheet.columns[index]
    if is_text(column):
        column = column.cast(pa.string())
    elif pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_float16(column.type):
        column = column.cast(pa.float32())
    code_of = {
        tidy(category): code
        for code, category in enumerate(categories)
        if isinstance(category, str)
    }
    code_of |= {category: code for code, category in enumerate(categories)}
    stated_missing = set(map(tidy, sheet.reading.na))

    def code(value: Any) -> int:
        if (value := as_category(value)) is None:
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
    if not is_text(column) or any(type(category) is str for category in categories):
        return codes
    # The categories are numbers, which the file may write as dates or with decimal commas. Every
    # span of a long column is tried, so that `spans` can see whether they all read alike.
    if sheet.whole or (codes == _UNSEEN).any():
        try:
            codes = np.where(codes == _UNSEEN, codes_of(columns.as_quantities(sheet, index)), codes)
        except ValueError:
            if sheet.whole:
                raise
    return codes


def _as_number(text: str) -> Any:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        number = Decimal(text)
        return as_category(number) if abs(number.adjusted()) < 400 else None
    except (InvalidOperation, ValueError):
        return None
