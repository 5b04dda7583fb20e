"""A warning about interval columns, whose categories an exported file knows only as text."""

from bonsai._data import checks
from bonsai._data.schema import Schema
from bonsai._data.values import Kind


def warn_of_intervals(schema: Schema) -> None:
    """The readers take intervals, and pandas' text for them, as unseen categories, silently."""
    for column in schema.categories:
        if schema.kind(column) is Kind.INTERVAL:
            checks.warn(
                f"Column {schema.titles()[column]!r} holds intervals. The file matches them only "
                f"as text, spelt like '(0, 2.5]' with no '.0'; interval objects and "
                "other spellings count as missing."
            )
