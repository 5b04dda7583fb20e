"""The ranker's metrics: NDCG and mean average precision, of whole queries or of their top."""

import re

from bonsai._data.device_scores import Raw
from bonsai._data.rows import Rows
from bonsai._metrics.base import Metric
from bonsai._objectives.relevance import relevance_of

NAME = re.compile(r"(ndcg|map)(?:@([1-9][0-9]{0,8}))?")
_NO_CUTOFF = 2**31


class ListMetric(Metric):
    def __init__(self, name: str) -> None:
        match = NAME.fullmatch(name)
        assert match is not None
        self._is_precision, self._cutoff = match[1] == "map", int(match[2] or _NO_CUTOFF)

    def __call__(self, raw: Raw, rows: Rows, n_threads: int) -> float:
        return -relevance_of(rows).judge(raw, self._is_precision, self._cutoff, n_threads)
