"""What the labels of a query's rows are worth, and how well some scores rank them."""

import math
from typing import Any

import numpy as np

from bonsai._core import exact
from bonsai._data.device_scores import DeviceScores, Raw, on_host
from bonsai._data.query_lists import Listing, Lists
from bonsai._data.rows import Rows
from bonsai._runtime.aliases import Floats
from bonsai._runtime.devices import cuda
from bonsai._runtime.vector_code import best_build

_LOG_2 = 0.6931471805599453
_LEAST_SHARE = 1e-100


def relevance_of(rows: Rows) -> "Relevance":
    """All members of a cluster must call this together, like the methods of its result."""
    assert rows.queries is not None
    if Relevance not in rows.queries.memo:
        rows.queries.memo[Relevance] = Relevance(rows)
    relevance: Relevance = rows.queries.memo[Relevance]
    return relevance


class Relevance:
    """The lists of some rows. A query weighs as much as its heaviest row."""

    def __init__(self, rows: Rows) -> None:
        assert rows.queries is not None
        self.listing = listing = Listing(rows.queries)
        self._communicator, self._kernels = rows.communicator, best_build("ranking")
        self._labels = listing.by_place(rows.targets[0])
        self._weights, self._shares = np.ones(len(listing.numbers)), None
        if rows.weight is not None:
            weights = listing.by_place(rows.weight)
            self._weights = listing.largest(weights)
            shares = np.maximum(weights / listing.repeat(self._weights), _LEAST_SHARE)
            self._shares = shares if (shares < 1).any() else None
        longest = int(np.diff(listing.starts).max(initial=0))
        logs = np.arange(2.0, max(longest, self._kernels.TAIL) + 3)
        exact.apply_log(logs)
        self._discounts = logs[0] / logs
        self._made: dict[Any, Any] = {}

    def _lists(self, gains: Floats) -> Lists:
        return Lists(self.listing.starts, self.listing.rows, gains, self._shares, self._discounts)

    def _rounded(self, gains: Floats) -> Floats:
        """Keep so few bits that those of a query add up exactly, in any order."""
        bits = 51 - np.frexp(np.diff(self.listing.starts))[1]
        units = self.listing.repeat(np.ldexp(1.0, bits))
        rounded: Floats = np.rint(gains * units) / units
        return rounded

    def _gains(self, is_precision: bool) -> Lists:
        """NDCG's are 2^label - 1, over 2^(the query's best label) so that none overflows."""
        if is_precision not in self._made:
            gains, listing = (self._labels > 0).astype(np.float64), self.listing
            if not is_precision:
                best = listing.largest(self._labels)
                gains, floors = _LOG_2 * (self._labels - listing.repeat(best)), -_LOG_2 * best
                exact.apply_exp(gains)
                exact.apply_exp(floors)
                gains = self._rounded(gains - listing.repeat(floors))
            self._made[is_precision] = self._lists(gains)
        lists: Lists = self._made[is_precision]
        return lists

    def _ideals(self, lists: Lists, is_precision: bool, cutoff: int, n_threads: int) -> Floats:
        scores, ones = np.empty(len(lists.rows)), np.ones(len(self._weights))
        scores[lists.rows] = lists.gains
        ideals: Floats = self._kernels.judge(lists, is_precision, cutoff, ones, scores, n_threads)
        return np.rint(ideals) if is_precision else ideals

    def for_training(self, n_threads: int) -> Lists:
        """Return gains that are half NDCG's and half the labels themselves, each over its ideal.

        Under NDCG's alone a few top labels decide the trees, which ranks new queries worse.
        """
        if "training" not in self._made:
            listing, total = self.listing, np.zeros(len(self._labels))
            best = listing.repeat(listing.largest(self._labels))
            plain = self._rounded(self._labels / np.where(best > 0, best, 1.0))
            for lists in (self._gains(False), self._lists(plain)):
                ideals = self._ideals(lists, False, self._kernels.TOP, n_threads)
                total += lists.gains / listing.repeat(np.where(ideals > 0, 2 * ideals, 1.0))
            self._made["training"] = self._lists(total)
        found: Lists = self._made["training"]
        return found

    def judge(self, raw: Raw, is_precision: bool, cutoff: int, n_threads: int) -> float:
        """Return the weighted mean over the queries that have a relevant row, or NaN if none do."""
        lists, add = self._gains(is_precision), self._communicator.add_exact
        if (key := (is_precision, cutoff)) not in self._made:
            ideals = self._ideals(lists, is_precision, cutoff, n_threads)
            self._made[key] = ideals, add(exact.exact_sum(self._weights * (ideals > 0)))
        ideals, total_weight = self._made[key]
        if isinstance(raw, DeviceScores) and not self._communicator.is_shared:
            results = raw.scratch("by query", len(ideals))
            given = raw.record(lists), is_precision, cutoff, raw.uploaded(ideals)
            cuda().judge_lists(raw.kernels, *given, raw.array, results.array)
            total = results.weighted_sum(self._weights)
        else:
            scores = self.listing.collect(np.ascontiguousarray(on_host(raw)[0]))
            values = self._kernels.judge(lists, is_precision, cutoff, ideals, scores, n_threads)
            total = add(exact.exact_sum(values * self._weights))
        return float(total / total_weight) if total is not None and total_weight else math.nan
