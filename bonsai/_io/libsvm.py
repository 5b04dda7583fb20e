"""The libsvm format: a label, then index:value pairs."""

import io
import re
from dataclasses import dataclass
from typing import Any

from sklearn.datasets import load_svmlight_file

from bonsai._data.checks import warn
from bonsai._runtime.aliases import Floats

_LINE = re.compile(rb"[+-]?[\d.]+([eE][+-]?\d+)?(\s+(qid|\d+):[^\s:,;]+)*")


@dataclass(frozen=True)
class Libsvm:
    source: str
    matrix: Any  # its column numbers are the file's indices
    labels: Floats
    stated_first_index: int | None

    @property
    def first_index(self) -> int:
        """As in scikit-learn: 1, unless the file has an index 0."""
        if self.stated_first_index is not None:
            return self.stated_first_index
        return 0 if self._has_zero else 1

    @property
    def _has_zero(self) -> bool:
        return bool((self.matrix.indices == 0).any())

    def features(self, n_features: int | None = None) -> Any:
        """Return the matrix with its first feature in column 0, at a model's width if given."""
        first = self.first_index
        if first and self._has_zero:
            raise ValueError(
                f"{self.source} has an index 0, but its indices should count from 1. If they count "
                "from 0, give --first-index 0."
            )
        matrix = self.matrix[:, first:] if first else self.matrix
        if n_features is None or matrix.shape[1] == n_features:
            return matrix
        is_wider = matrix.shape[1] > n_features
        if self.stated_first_index is None and (first or is_wider):
            raise ValueError(
                f"The highest index in {self.source} is {self.matrix.shape[1] - 1} and the model "
                f"has {n_features} features, so it is unclear how they match. Give --first-index 0 "
                "or 1: the index of the model's first feature."
            )
        if is_wider:
            warn(f"Left out the features of {self.source} beyond the model's {n_features}.")
        matrix = matrix.copy()
        matrix.resize(matrix.shape[0], n_features)
        return matrix


def is_libsvm(data: bytes) -> bool:
    for match in re.finditer(rb"[^\r\n]+", data):
        if line := match[0].partition(b"#")[0].strip():
            if not _LINE.fullmatch(line):
                return False
            if b":" in line or match.end() > 1 << 16:
                return b":" in line
    return False


def read_libsvm(data: bytes, source: str, first_index: int | None) -> Libsvm:
    try:
        matrix, labels = load_svmlight_file(
            io.BytesIO(data if b"\n" in data else data.replace(b"\r", b"\n")), zero_based=True
        )
    except (ValueError, OverflowError) as error:
        raise ValueError(f"Cannot read {source} as libsvm: {error}") from error
    return Libsvm(source, matrix, labels, first_index)
