"""What a column of text holds: numbers, booleans, times or categories. Doubt is an error."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from bonsai._data.values import Kind
from bonsai._io import dates, numerals
from bonsai._io.sheet import Column, Sheet, UndecidedError, any_true, is_text, tidy, try_cast

# Three lists of missing values, each within the next: always; among words only if the file shows
# that it writes them so; and among numbers, dates and booleans.
_NEVER_WORDS = ("", "#n/a", "#na", "<na>", "-nan", r"\n")
MISSING = (*_NEVER_WORDS, "na", "n/a", "n.a.", "nan", "nat", "null")
_NAMES = ("NA", "Na", "Nan", "NAN", "Nat", "NAT", "Null")  # Namibia, North America, sodium, people
MISSING_QUANTITY = (
    *MISSING,
    *("none", "nil", "missing", "?", ".", "-", "--", "\u2013", "\u2014"),
    *("#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),
)
_KINDS = {Kind.NUMBER: "numbers", Kind.DATETIME: "dates", Kind.DURATION: "times"}
_FOR_DATES = ", or give --date-format. Save a spreadsheet's day numbers formatted as dates"
_PLAIN_NUMBER = r"^-?(0|[1-9]\d{0,14})(\.0|\.\d*[1-9])?$"
_CODE = r"^(\p{Lu}[^\p{Ll}]*\d|\pL+[-_/]?\d+$|\d{3,}-\d{3,})"
_WITNESS_ROWS = 20_000
_FEW_CATEGORIES = 20  # so few values that repeat, such as "36 months", do well as categories


def as_detected(sheet: Sheet, index: int) -> Column:
    """Read a column as whatever it holds."""
    if sheet.is_typed:
        return _typed(sheet, index)
    if (values := _plain_numbers(sheet, index)) is not None:
        return values
    text = _cells(sheet, index, MISSING_QUANTITY)
    if text.null_count == len(text):
        if _cells(sheet, index, MISSING).null_count == len(text):
            return text.cast(pa.float64())
    elif (values := _quantities(sheet, index, text)) is not None:
        return values
    else:
        _refuse_near_misses(sheet, index, text)
    return _as_words(sheet, index)


def as_quantities(sheet: Sheet, index: int, kind: Kind = Kind.UNKNOWN) -> Column:
    """Read a column that must hold numbers, booleans or times, and of this kind if it is known."""
    values = None if kind is Kind.DATETIME else _plain_numbers(sheet, index)
    if not is_text(sheet.columns[index]):
        values = _typed(sheet, index)
    elif values is None:
        text = _cells(sheet, index, MISSING_QUANTITY)
        if (values := _quantities(sheet, index, text, kind)) is None:
            nearest, fits = _nearest_kind(sheet, index, text)
            raise sheet.fault(index, pc.invert(fits), f"is not {nearest}. {_remedy(nearest)}.")
    if values.null_count == len(values):
        return pa.nulls(len(values), pa.float64())
    if kind in _KINDS and (found := _kind_of(values.type)) is not kind:
        remedy = _FOR_DATES if kind is Kind.DATETIME else ""
        raise ValueError(
            f"{sheet.title(index)} holds {_KINDS[found]}, where the model needs {_KINDS[kind]}. "
            f"Correct it{remedy}."
        )
    return values


def _kind_of(own: Any) -> Kind:
    own = own.value_type if pa.types.is_dictionary(own) else own
    if pa.types.is_timestamp(own) or pa.types.is_date(own) or "pandas.period" in str(own):
        return Kind.DATETIME
    return Kind.DURATION if pa.types.is_temporal(own) else Kind.NUMBER


def as_categories(sheet: Sheet, index: int, is_literal: bool = False) -> Column:
    """Read a column as categories. They are numbers unless a spelling, as 007, would be lost."""
    if sheet.is_typed:
        column = _typed(sheet, index)
        return column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
    text = _cells(sheet, index, MISSING)
    if pc.all(pc.match_substring_regex(text.unique(), _PLAIN_NUMBER)).as_py():
        return _without_stated_numbers(sheet, text.cast(pa.float64())).dictionary_encode()
    return _as_words(sheet, index, is_literal)


def as_labels(sheet: Sheet, index: int, detected: Column) -> Column:
    """Give numeric classes the type that they are written in: 1 is an integer, and 01 is text."""
    if pa.types.is_decimal(detected.type):
        return _as_integers(detected, detected.cast(pa.float64()))
    if sheet.is_typed:
        return detected
    text = _cells(sheet, index, MISSING_QUANTITY)
    if any_true(pc.match_substring_regex(text.unique(), r"^0\d")):
        return text
    return _as_integers(pc.utf8_ltrim(text, "+"), detected)


def _as_integers(column: Column, otherwise: Column) -> Column:
    for kind in (pa.int64(), pa.uint64()):
        if (integers := try_cast(column, kind)) is not None:
            return integers
    return otherwise


def _typed(sheet: Sheet, index: int) -> Column:
    """Return a column of Parquet in a type that Arrow's kernels take, less what --na names."""
    column = sheet.columns[index]
    is_coded = pa.types.is_dictionary(column.type)
    kind = column.type.value_type if is_coded else column.type
    if pa.types.is_nested(kind) or kind in (pa.binary(), pa.large_binary()):
        raise ValueError(
            f"{sheet.title(index)} has the type {kind}, which a model cannot use. Convert it, or "
            "leave it out of the fit with --ignore."
        )
    if pa.types.is_float16(kind):
        column = column.cast(pa.float32())
    if not sheet.reading.na:
        return column
    if is_text(column):
        return _without_stated_words(sheet, column.cast(pa.string()))
    return _without_stated_numbers(sheet, column)


def _without_stated_words(sheet: Sheet, text: Column) -> Column:
    stated = pa.array(map(str.strip, sheet.reading.na), pa.string())
    return pc.if_else(pc.is_in(text, stated), None, text) if len(stated) else text


def _without_stated_numbers(sheet: Sheet, values: Column) -> Column:
    """Let `--na -999` also stand for -999.0."""
    kind = values.type
    if not (pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)):
        return values
    for word in sheet.reading.na:
        if (number := numerals.parse(pa.array([word.strip()]), ".")) is not None:
            common = kind if pa.types.is_floating(kind) else pa.float64()
            is_stated = pc.equal(values.cast(common, safe=False), number.cast(common)[0])
            values = pc.if_else(is_stated, None, values)
    return values


def _plain_numbers(sheet: Sheet, index: int) -> Column | None:
    """Spare a clean column the search for spaces and missing values, which takes the longest."""
    column, reading = sheet.columns[index], sheet.reading
    if sheet.is_typed or reading.na or reading.date_format:
        return None
    return _numbers(sheet, index, column)


def _cells(sheet: Sheet, index: int, missing: Sequence[str]) -> Column:
    text = pc.utf8_trim_whitespace(sheet.columns[index].cast(pa.string()))
    is_missing = pc.is_in(pc.ascii_lower(text), pa.array(missing))
    text = pc.if_else(is_missing, None, text) if any_true(is_missing) else text
    return _without_stated_words(sheet, text)


def _as_words(sheet: Sheet, index: int, is_literal: bool = False) -> Column:
    """A word such as NA is text, unless it is how this column writes a missing value."""
    text = _cells(sheet, index, _NEVER_WORDS)
    distinct = text.unique().drop_null()
    doubtful = distinct.filter(pc.is_in(pc.ascii_lower(distinct), pa.array(MISSING))).to_pylist()
    missing = {"NaN", "NaT"}
    if doubtful and sheet.whole:
        raise UndecidedError
    if doubtful and not (is_literal or sheet.columns[index].null_count):
        missing |= _missing_words(sheet)
        if not sheet.has_empty_cells:
            missing |= set(doubtful) - set(_NAMES)
    distinct = distinct.filter(pc.invert(pc.is_in(distinct, pa.array(missing))))
    codes = pc.index_in(text, distinct).combine_chunks()
    if not pc.all(pc.string_is_ascii(distinct), min_count=0).as_py():
        distinct = pa.array(map(tidy, distinct.to_pylist()), pa.string())
    return pa.DictionaryArray.from_arrays(codes, distinct)


def _missing_words(sheet: Sheet) -> set[str]:
    """Return the words that stand for missing among the file's numbers and dates."""
    if sheet.missing_words is None:
        found = set()
        for column in sheet.columns:
            text = pc.utf8_trim_whitespace(column)
            is_missing = pc.is_in(pc.ascii_lower(text), pa.array(MISSING))
            rest = text.filter(pc.invert(is_missing)).drop_null()[: numerals.PROBE_ROWS]
            if len(rest) and pc.all(pc.or_(_is_number(rest), dates.is_dated(rest))).as_py():
                found.update(text.filter(is_missing).unique().to_pylist())
        sheet.missing_words = found
    return sheet.missing_words


def _is_number(text: Column) -> Column:
    return pc.or_(*(numerals.is_number(text, mark) for mark in numerals.MARKS))


def _quantities(sheet: Sheet, index: int, text: Column, kind: Kind = Kind.UNKNOWN) -> Column | None:
    # A format such as %Y%m%d may describe what would pass for numbers.
    is_dated = kind is Kind.DATETIME or (sheet.reading.date_format and kind is not Kind.NUMBER)
    readers = (_times, _numbers) if is_dated else (_numbers, _times)
    for read in readers:
        if (values := read(sheet, index, text)) is not None:
            return _without_stated_numbers(sheet, values)
    if any_true(pc.invert(_is_boolean(text))):
        return None
    return pc.equal(pc.ascii_lower(text), "true")


def _is_boolean(text: Column) -> Column:
    return pc.match_substring_regex(text, "^(?i:true|false)$")


def _numbers(sheet: Sheet, index: int, text: Column) -> Column | None:
    if sheet.reading.decimal:
        return numerals.parse(text, sheet.reading.decimal)
    read = {".": numerals.parse(text, ".")}
    if read["."] is not None and not any(numerals.has_mark(text, m) for m in numerals.MARKS):
        is_rounded = any_true(pc.greater(pc.abs(read["."]), 2.0**53))  # so keep them exact
        return _as_integers(text, read["."]) if is_rounded else read["."]
    read[","] = numerals.parse(text, ",")
    marks = {mark for mark, values in read.items() if values is not None}
    if len(marks) > 1:
        fitted = sheet.precedent.separator in (None, sheet.separator) and sheet.precedent.decimal
        is_usual = sheet.separator != ";" and not numerals.has_mark(text, ",")
        marks = _proven_marks(sheet) or ({fitted or "."} if fitted or is_usual else marks)
    if len(marks) > 1:
        raise sheet.fault(
            index,
            pc.not_equal(*read.values()),
            "may have decimals or thousands. Name the decimal mark: --decimal . or --decimal ,",
        )
    sheet.used_marks.update(marks)
    return read[min(marks)] if marks else None


def _proven_marks(sheet: Sheet) -> set[str]:
    """Return the decimal marks of the columns whose first rows can be read in only one way."""
    sheet = sheet.whole or sheet
    if sheet.proven_marks is None:
        proven = set()
        for index in filter(sheet.holds_text, sheet.witnesses or sheet.named):
            text = pc.utf8_trim_whitespace(sheet.head(index, _WITNESS_ROWS).cast(pa.string()))
            text = text.filter(pc.match_substring_regex(text, r"\d"))
            marks = [mark for mark in numerals.MARKS if numerals.parse(text, mark) is not None]
            proven |= set(marks) if len(marks) == 1 else set()
        sheet.proven_marks = proven
    return sheet.proven_marks


def _fitted_format(sheet: Sheet, index: int) -> str | None:
    own = (form for name, form in sheet.precedent.date_formats.items() if sheet.is_at(name, index))
    return next(own, sheet.precedent.date_format)


def _dates(sheet: Sheet, index: int, text: Column) -> Iterator[tuple[str, Column]]:
    return dates.readings(text, sheet.reading.date_format, _fitted_format(sheet, index))


def _whole_dates(sheet: Sheet, index: int, text: Column) -> dict[str, Column]:
    """Return the formats that read every cell, with what they read."""
    found = _dates(sheet, index, text)
    return {form: times for form, times in found if times.null_count == text.null_count < len(text)}


def _times(sheet: Sheet, index: int, text: Column) -> Column | None:
    whole = _whole_dates(sheet, index, text)
    if len(whole) > 1:
        order = _order(sheet, index)
        whole = {form: t for form, t in whole.items() if dates.order(form) == order} or whole
    if not whole:
        return None
    (form, times), *others = whole.items()
    for other_form, other_times in others:
        if any_true(differs := pc.not_equal(times, other_times)):
            raise sheet.fault(
                index,
                differs,
                f"may have the day or the month first. Give --date-format {shlex.quote(form)} or "
                f"--date-format {shlex.quote(other_form)}.",
            )
    is_short = "%y" in form and not (sheet.reading.date_format or sheet.precedent.date_format)
    if is_short and any_true(is_late := pc.greater(pc.year(times), 2049)):
        remedy = f"Write four digits, or give --date-format {shlex.quote(form)} for 1969 to 2068."
        raise sheet.fault(index, is_late, f"may be in either century. {remedy}")
    sheet.used_forms.add(tuple(whole))
    if not others and "%" in form:
        sheet.date_formats[sheet.names[index]] = form
    return times


def _order(sheet: Sheet, index: int) -> str | None:
    """Return the order of day and month for a column that can be read in both.

    It is that of the fit, unless another column shows that this file has swapped them.
    """
    if (fitted := _fitted_format(sheet, index)) is None:
        return None
    shown: set[str | None] = set()
    sheet, has_changed = sheet.whole or sheet, False
    for other in range(len(sheet.names)):
        form = _fitted_format(sheet, other)
        if form and sheet.holds_text(other) and len(orders := _possible_orders(sheet, other)) == 1:
            shown, has_changed = shown | orders, has_changed or orders != {dates.order(form)}
    return (shown.pop() if len(shown) == 1 else None) if has_changed else dates.order(fitted)


def _possible_orders(sheet: Sheet, index: int) -> set[str | None]:
    """Return the orders of day and month in which every cell of a column can be read."""
    if index not in sheet.date_orders:
        texts = (_cells(span, index, MISSING_QUANTITY) for span in sheet.spans(index))
        each = [set(_whole_dates(sheet, index, own)) for own in texts if own.null_count < len(own)]
        forms = set.intersection(*each) if each else set()
        sheet.date_orders[index] = set(map(dates.order, forms)) - {None}
    return sheet.date_orders[index]


def _nearest_kind(sheet: Sheet, index: int, text: Column) -> tuple[str, Column]:
    """Return the kind of quantity that most cells are, and which cells those are."""
    marks = sheet.reading.decimal or numerals.MARKS
    fits = [("a number", numerals.is_number(text, mark)) for mark in marks]
    never = pc.not_equal(text, text)  # null where the cell is
    for form, times in _dates(sheet, index, text):
        fits.append((f"a date of the form {form}", pc.or_(times.is_valid(), never)))
    if any_true(pc.invert(is_dated := dates.is_dated(text))):
        fits.append(("a date", is_dated))
    fits.append(("true or false", _is_boolean(text)))
    return max(fits, key=lambda fit: _count(fit[1]))


def _count(flags: Column) -> int:
    return int(pc.sum(flags, min_count=0).as_py())


def _remedy(kind: str) -> str:
    mend = "Correct it or give --date-format" if "date" in kind else "Correct it"
    return f"{mend}; if it means missing, name it with --na"


def _are_codes(numbers: Column, others: Column) -> bool:
    """Tell tickets such as 113803 and PC 17599 from amounts with a few slips among them."""
    is_code = pc.and_not(pc.match_substring_regex(others, _CODE), numerals.has_unit(others))
    n_codes = _count(pc.and_not(is_code, dates.is_dated(others)))
    least = max(3, len(others) / 2, min(len(numbers) / 20, _FEW_CATEGORIES))
    return n_codes >= least and _count(pc.ascii_is_decimal(numbers)) == len(numbers)


def _refuse_near_misses(sheet: Sheet, index: int, text: Column) -> None:
    """Raise if a column is mostly quantities, by its cells or by its distinct values."""
    counted = text.drop_null().value_counts()
    distinct, counts = counted.field("values"), counted.field("counts")
    option = f"--categorical {shlex.quote(sheet.names[index])}"

    def is_mostly(flags: Column) -> bool:
        cells = _count(counts.filter(flags))
        return 2 * cells >= _count(counts) or 2 * _count(flags) > len(distinct)

    is_number = _is_number(distinct)
    if sheet.whole:  # this is only a span, whose shares may not be those of the whole column
        if any(map(any_true, (is_number, dates.is_dated(distinct), numerals.has_unit(distinct)))):
            raise UndecidedError
        return
    if _are_codes(distinct.filter(is_number), distinct.filter(pc.invert(is_number))):
        return
    if is_mostly(is_number) or is_mostly(dates.is_dated(distinct)):
        kind, fits = _nearest_kind(sheet, index, text)
        kind = kind if any_true(fits) or is_mostly(is_number) else "a date in a known form"
        raise sheet.fault(
            index,
            pc.invert(fits),
            f"is not {kind}. {_remedy(kind)}. If the column holds categories, give {option}.",
        )
    are_many = len(distinct) > min(_FEW_CATEGORIES, max(3, _count(counts) / 2))
    if are_many and is_mostly(pc.or_(is_number, numerals.has_unit(distinct))):
        raise sheet.fault(
            index,
            numerals.has_unit(text),
            f"is a number with a unit. Remove the units. If the column holds categories, give "
            f"{option}.",
        )
