"""Trees as flat arrays."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bonsai._data.bin_mapper import BinMapper
from bonsai._runtime.aliases import Floats, Indices

MOST_LEVELS = 16  # of an oblivious tree

# Each array's type, and what it has one entry for.
LAYOUT: dict[str, tuple[str, str]] = {
    "oblivious": ("u1", "tree"),
    "n_splits": ("i4", "tree"),
    "is_split": ("u1", "node"),
    "feature": ("i4", "split"),
    "threshold": ("f8", "split"),
    "missing_left": ("u1", "split"),
    "set_size": ("i4", "split"),
    "set_words": ("u4", "word"),
    "gain": ("f8", "split"),
    "value": ("f8", "leaf"),
    "cover": ("f8", "leaf"),
}
STATISTICS = ("gain", "cover")  # of the nodes in training; both may be empty


@dataclass(frozen=True, eq=False)
class Forest:
    """Any number of dense and oblivious trees, one after another in each array.

    A dense tree lists its nodes breadth-first, left first, so the children of its split number k
    are nodes 2k + 1 and 2k + 2. An oblivious tree has one split a level, no `is_split` entries and
    2^depth leaves. A split with a `set_size` sends left the category codes whose bits are set in
    that many `set_words`; any other compares with its threshold.
    """

    oblivious: NDArray[np.uint8]
    n_splits: NDArray[np.int32]
    is_split: NDArray[np.uint8]
    feature: NDArray[np.int32]
    threshold: Floats
    missing_left: NDArray[np.uint8]
    set_size: NDArray[np.int32]
    set_words: NDArray[np.uint32]
    gain: Floats
    value: Floats
    cover: Floats

    @classmethod
    def single(cls, *, oblivious: bool, **arrays: Any) -> Self:
        """Return a forest of one tree. Its splits are thresholds unless sets are given."""
        n_splits = len(arrays["feature"])
        arrays |= {"oblivious": [oblivious], "n_splits": [n_splits]}
        arrays.setdefault("set_size", np.zeros(n_splits, np.int32))
        return cls(
            **{name: np.asarray(arrays.get(name, ()), kind) for name, (kind, _) in LAYOUT.items()}
        )

    def left_codes(self, split: int, n_codes: int) -> NDArray[np.bool_]:
        """Flag the codes of a categorical feature that a split sends left."""
        if not (size := self.set_size[split]):
            return np.arange(n_codes) <= self.threshold[split]
        words = self.set_words[self.set_size[:split].sum() :][:size].astype("<u4")
        return np.unpackbits(words.view(np.uint8), count=n_codes, bitorder="little") == 1

    def parted_from_missing(self, feature: int, n_codes: int) -> NDArray[np.bool_]:
        """Flag the codes of a categorical feature that some split sends the other way."""
        splits, n_words = np.flatnonzero(self.feature == feature), (n_codes + 31) // 32
        is_whole = self.set_size[splits] == n_words  # as all are that a fit makes
        starts = _running_total(self.set_size)[splits[is_whole], np.newaxis]
        words = self.set_words[starts + np.arange(n_words)]
        words[self.missing_left[splits[is_whole]] == 1] ^= np.uint32(2**32 - 1)
        parted = np.bitwise_or.reduce(words, axis=0).astype("<u4").view(np.uint8)
        flags = np.unpackbits(parted, count=n_codes, bitorder="little") == 1
        for split in splits[~is_whole]:
            flags |= self.left_codes(split, n_codes) != self.missing_left[split]
        return flags

    def parted_from(self, feature: int, values: Floats, other: float) -> NDArray[np.bool_]:
        """Flag the values of a numeric feature that some split sends another way than `other`."""
        is_parted = np.zeros(len(values), bool)
        for missing_left in (False, True):
            chosen = (self.feature == feature) & (self.missing_left == missing_left)
            thresholds, both = np.unique(self.threshold[chosen]), np.append(values, other)
            n_right = np.searchsorted(thresholds, both)
            n_right[np.isnan(both)] = 0 if missing_left else len(thresholds)
            is_parted |= n_right[:-1] != n_right[-1]
        return is_parted

    def with_missing(self, codes: Mapping[int, Sequence[int]]) -> Self:
        """Return a forest whose set splits send some codes of some features as missing values."""
        words, starts = self.set_words.copy(), _running_total(self.set_size)
        for split in np.flatnonzero(np.isin(self.feature, list(codes))):
            own = np.array(codes[self.feature[split]])
            places, bits = starts[split] + own // 32, (1 << own % 32).astype(np.uint32)
            if self.missing_left[split]:
                np.bitwise_or.at(words, places, bits)
            else:
                np.bitwise_and.at(words, places, ~bits)
        return replace(self, set_words=words)

    def with_stumps(self, before: Indices) -> Self:
        """Return a forest with a tree that adds nothing inserted before each of some trees."""
        entries = {"oblivious": 1, "n_splits": 0, "value": 0, "cover": 0}
        return replace(
            self,
            **{
                name: np.insert(getattr(self, name), self.starts[LAYOUT[name][1]][before], entry)
                for name, entry in entries.items()
                if self.has_statistics or name not in STATISTICS
            },
        )

    @classmethod
    def join(cls, forests: Sequence["Forest"]) -> Self:
        arrays = {
            name: np.concatenate([np.empty(0, kind), *(getattr(part, name) for part in forests)])
            for name, (kind, _) in LAYOUT.items()
        }
        if not all(part.has_statistics for part in forests):
            arrays |= dict.fromkeys(STATISTICS, np.empty(0))
        return cls(**arrays)

    def __len__(self) -> int:
        return len(self.n_splits)

    def __getitem__(self, trees: slice) -> Self:
        """Return a view of consecutive trees."""
        first, end, _ = trees.indices(len(self))
        return type(self)(
            **{
                name: getattr(self, name)[self.starts[unit][first] : self.starts[unit][end]]
                for name, (_, unit) in LAYOUT.items()
            }
        )

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: getattr(self, name) for name in LAYOUT}

    def scaled(self, factor: float) -> Self:
        return replace(self, value=self.value * factor)

    @property
    def has_statistics(self) -> bool:
        return len(self.cover) == len(self.value) and len(self.gain) == len(self.feature)

    def require_statistics(self, what: str) -> None:
        if not self.has_statistics:
            raise ValueError(
                f"This model has no {what}: it was stored without the gain and cover that are "
                "recorded as trees grow. Fit it again."
            )

    @functools.cached_property
    def starts(self) -> dict[str, Indices]:
        """Where each tree's entries start, by what the array has one entry for."""
        splits, oblivious = self.n_splits.astype(np.int64), self.oblivious == 1
        counts = {
            "tree": np.ones_like(splits),
            "split": splits,
            "node": np.where(oblivious, 0, 2 * splits + 1),
            "leaf": np.where(oblivious, 1 << np.minimum(splits, MOST_LEVELS), splits + 1),
        }
        starts = {unit: _running_total(count) for unit, count in counts.items()}
        starts["word"] = _running_total(self.set_size)[starts["split"]]
        return starts

    def check(self, n_features: int) -> None:
        """Raise ValueError unless every tree can be walked safely."""
        if not (
            len(self.oblivious) == len(self.n_splits)
            and _within(self.oblivious, 0, 1)
            and _within(self.n_splits, 0, 2**30 - 1)
            and _within(self.n_splits[self.oblivious == 1], 0, MOST_LEVELS)
            and _within(self.set_size, 0, 2048)
            and self.n_splits.sum(dtype=np.int64) == len(self.set_size)
        ):
            raise ValueError("its tree sizes are impossible")
        is_bare = not len(self.gain) and not len(self.cover)
        for name, (_, unit) in LAYOUT.items():
            if len(getattr(self, name)) != self.starts[unit][-1] and not (
                is_bare and name in STATISTICS
            ):
                raise ValueError(f"its {name!r} array has the wrong length")
        if not (
            _within(self.is_split, 0, 1)
            and _within(self.missing_left, 0, 1)
            and _within(self.feature, 0, n_features - 1)
            and _within(self.threshold, -np.inf, np.inf)
            and _within(self.gain, 0, np.inf)
            and _within(self.cover, 0, np.finfo(float).max)
            and np.isfinite(self.value).all()
        ):
            raise ValueError("its trees hold impossible values")
        # Each node takes one open place and each split opens two: a tree ends as the last is taken.
        dense = self.oblivious == 0
        balance = _running_total(2 * self.is_split.astype(np.int64) - 1)
        trees_before = np.repeat(np.arange(dense.sum()), 2 * self.n_splits[dense] + 1)
        ends = self.starts["node"][1:][dense]
        if (balance[:-1] < -trees_before).any() or (balance[ends] != ~np.arange(len(ends))).any():
            raise ValueError("its nodes do not form trees")

    def check_splits(self, mapper: BinMapper) -> None:
        """Raise ValueError unless these checked trees send a row's bins where its values go."""
        is_set = self.set_size > 0
        if not mapper.categorical[self.feature[is_set]].all():
            raise ValueError("it splits a numeric feature by a set of categories")
        if not mapper.are_edges(self.feature[~is_set], self.threshold[~is_set]):
            raise ValueError("its thresholds are not all among its edges")


def _running_total(counts: NDArray[np.integer]) -> Indices:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def _within(values: NDArray[Any], low: float, high: float) -> bool:
    return bool(((low <= values) & (values <= high)).all())
