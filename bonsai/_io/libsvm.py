"""The libsvm format: a label, maybe a qid, then index:value pairs. Rows may lack the label."""

import io
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_svmlight_file

from bonsai._data.checks import warn
from bonsai._runtime.aliases import Floats

_LINE = re.compile(rb"([+-]?[\d.]+([eE][+-]?\d+)?(?!\S))?(\s*(?<!\S)(qid|\d+):[^\s:,;]+)*")
_QID = rb"\n[ \t]*[^\s#]+(?:[ \t]+qid:([^\s#]+))?"
_PAIR_FIRST = rb"\n(?=[ \t]*\w+:)"


@dataclass(frozen=True)
class Libsvm:
    source: str
    matrix: Any  # its column numbers are the file's indices
    labels: Floats  # NaN where a row has none
    stated: int | None  # the first index
    fitted: int | None  # that of the training file
    qids: list[bytes]  # empty where a row has none

    def queries(self) -> NDArray[np.bytes_]:
        if not all(self.qids):
            raise ValueError(f"Row {self.qids.index(b'') + 1} of {self.source} has no qid.")
        return np.array(self.qids)

    def targets(self) -> Floats:
        if (absent := np.isnan(self.labels)).any():
            raise ValueError(f"Row {absent.argmax() + 1} of {self.source} has no label.")
        return self.labels

    def first_index(self, n_features: int | None = None) -> int:
        """In a fit it is 1 unless the file has an index 0, as in scikit-learn."""
        has_zero, highest = bool((self.matrix.indices == 0).any()), self.matrix.shape[1] - 1
        if self.stated == 1 and has_zero:
            raise ValueError(
                f"{self.source} has an index 0, but its indices should count from 1. If they count "
                "from 0, give --first-index 0."
            )
        if self.stated is not None:
            return self.stated
        if n_features is None or (highest < n_features if has_zero else highest == n_features):
            if self.fitted == 0 and not has_zero:  # or it lacks the first feature and has a new one
                warn(
                    f"Counted the indices of {self.source} from 1, as it has no 0 and ends at "
                    f"{highest}. If they count from 0, as in training, give --first-index 0."
                )
            return int(not has_zero)
        if self.fitted is None or (self.fitted and has_zero):
            raise ValueError(
                f"The highest index in {self.source} is {highest} and the model has {n_features} "
                "features, so it is unclear how they match. Give --first-index 0 or 1: the index "
                "of the model's first feature."
            )
        return self.fitted

    def features(self, n_features: int | None = None) -> Any:
        """Return the matrix with its first feature in column 0, at a model's width if given."""
        matrix = self.matrix[:, 1:] if self.first_index(n_features) else self.matrix
        if n_features is None or matrix.shape[1] == n_features:
            return matrix
        if matrix.shape[1] > n_features:
            warn(f"Left out the features of {self.source} beyond the model's {n_features}.")
        matrix = matrix.copy()
        matrix.resize(matrix.shape[0], n_features)
        return matrix


def is_libsvm(data: bytes, is_expected: bool) -> bool:
    """Labels alone are rows of zeros, if libsvm is expected."""
    for match in re.finditer(rb"[^\r\n]+", data):
        if line := match[0].partition(b"#")[0].strip():
            if not _LINE.fullmatch(line):
                return False
            if b":" in line or match.end() > 1 << 16:
                return b":" in line or is_expected
    return is_expected and bool(data.strip())


def read_libsvm(data: bytes, source: str, stated: int | None, fitted: int | None) -> Libsvm:
    data = b"\n" + (data if b"\n" in data else data.replace(b"\r", b"\n"))
    # scikit-learn needs a label on each line. In a file without any, an empty line is all zeros.
    if not re.search(rb"\n[ \t]*[^\s:#]+(?!\S)", data):
        data = re.sub(rb"\n(?=[ \t\r]*\n)", b"\nnan", data)
    data = re.sub(_PAIR_FIRST, b"\nnan ", data)
    try:
        matrix, labels = load_svmlight_file(io.BytesIO(data), zero_based=True)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"Cannot read {source} as libsvm: {error}") from error
    return Libsvm(source, matrix, labels, stated, fitted, re.findall(_QID, data))
