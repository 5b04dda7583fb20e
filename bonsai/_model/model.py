"""The immutable result of a fit."""

import functools
import importlib
from collections.abc import Iterator
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from bonsai._core.machine import instruction_sets
from bonsai._core.predict import Predictor
from bonsai._core.row_predict import RowScorer
from bonsai._core.shap import Explainer
from bonsai._data import rules
from bonsai._data.binner import Binner
from bonsai._data.checks import Floats, Names
from bonsai._data.cuts import Cuts
from bonsai._data.dataset import read_features
from bonsai._data.device_table import AnyTable, DeviceTable, host_table
from bonsai._data.levels import Levels
from bonsai._model import container, on_device
from bonsai._model.forest import LAYOUT, Forest
from bonsai._model.trees import DenseTree, ObliviousTree, Tree
from bonsai._runtime.devices import cuda
from bonsai._runtime.threads import resolve_threads

_BLOCK_ROWS = 64  # what one thread takes at a time
_MANY_ROWS = 200  # enough to repay turning their values into bytes


class Model:
    """Fitted trees and their starting scores. It is immutable, picklable and safe in threads.

    A fitted estimator holds one as `model_`; the constructor is internal. It knows raw scores only:
    links and labels belong to the estimator.

    Attributes
    ----------
    trees : tuple of Tree
        Round after round; each round has one tree an output.
    base_scores : array of shape (n_outputs,)
    n_rounds, n_outputs, n_features : int
    """

    __module__ = "bonsai"
    _forest: Forest
    _cuts: Cuts
    _names: Names
    base_scores: Floats

    def __init__(self, base_scores: Floats, forest: Forest, cuts: Cuts, names: Names) -> None:
        for array in (base_scores, *forest.arrays().values()):
            array.flags.writeable = False
        vars(self).update(base_scores=base_scores, _forest=forest, _cuts=cuts, _names=names)

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError("A Model is immutable.")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("A Model is immutable.")

    def __repr__(self) -> str:
        return (
            f"Model(n_rounds={self.n_rounds}, n_outputs={self.n_outputs}, "
            f"n_features={self.n_features})"
        )

    @property
    def n_outputs(self) -> int:
        return len(self.base_scores)

    @property
    def n_rounds(self) -> int:
        return len(self._forest) // self.n_outputs

    @property
    def n_features(self) -> int:
        return self._cuts.n_features

    @functools.cached_property
    def trees(self) -> tuple[Tree, ...]:
        return tuple(
            (ObliviousTree if oblivious else DenseTree)(self, index)
            for index, oblivious in enumerate(self._forest.oblivious)
        )

    def predict_raw(self, X: Any, n_rounds: int | None = None) -> Floats:
        """Return the raw scores after the first `n_rounds` rounds, by default all.

        Returns
        -------
        array of shape (n_rows,), or (n_rows, n_outputs) with several outputs
        """
        (rules.integer(0, self.n_rounds) | rules.NONE).check("n_rounds", n_rounds)
        scores = self._scores(self._read(X), None, None, n_rounds)
        return scores[:, 0] if self.n_outputs == 1 else scores

    def importance(self, kind: str = "gain") -> Floats:
        """Return each feature's total over its splits; a level of an oblivious tree is one split.

        Parameters
        ----------
        kind : {"gain", "split", "cover"}
            The gain, the number of splits, or the training weight that reached them.
        """
        rules.one_of("gain", "split", "cover").check("kind", kind)
        amounts = None
        if kind != "split":
            self._require_stamps(f"{kind} importances")
            amounts = self._forest.gain
        if kind == "cover":
            amounts = np.concatenate([[], *(tree._split_covers() for tree in self.trees)])
        return np.bincount(self._forest.feature, amounts, self.n_features).astype(np.float64)

    def dump(self) -> str:
        """Return the trees as text for people. The layout may change between releases."""
        names = self._column_labels()
        lines = ["base scores: " + ", ".join(f"{score:.6g}" for score in self.base_scores)]
        for index, tree in enumerate(self.trees):
            lines.append(f"tree {index} (round {index // self.n_outputs}, output {tree.output})")
            lines += ["  " + line for line in tree._lines(names)]
        return "\n".join(lines)

    @functools.cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self._forest, self.n_outputs)

    @functools.cached_property
    def _row_scorer(self) -> RowScorer:
        takes_arrays = self._names is None and not self._cuts.levels
        return RowScorer(self._predictor, self.base_scores, self._cuts, takes_arrays)

    @functools.cached_property
    def _byte_predictor(self) -> Any:
        """None if the forest does not fit in bytes."""
        module = importlib.import_module(f"bonsai._core.byte_predict_{instruction_sets()[-1]}")
        return module.lay_out(self._predictor, self._forest)

    @functools.cached_property
    def _binned_forest(self) -> Any:
        """For a GPU; None if the forest cannot read bins."""
        return cuda().BinnedForest.of(self._predictor, self._cuts)

    @functools.cached_property
    def _explainer(self) -> Explainer:
        self._require_stamps("SHAP values")
        return Explainer(self._predictor, self._forest.cover)

    def _require_stamps(self, what: str) -> None:
        if not self._forest.is_stamped:
            raise ValueError(
                f"This model has no {what}: it was stored without the gain and cover that are "
                "recorded as trees grow. Fit it again."
            )

    def _read(self, X: Any, owner: str = "the model") -> AnyTable:
        return read_features(X, self._cuts, self._names, owner)

    def _column_labels(self) -> list[str]:
        return list(self._names or (f"x{feature}" for feature in range(self.n_features)))

    def _threads(self, table: AnyTable, n_jobs: int | None, work_per_row: int) -> int:
        n_rows = table.shape[0]
        if n_rows <= _BLOCK_ROWS:
            return 1
        return resolve_threads(n_jobs, n_rows * work_per_row)

    def _start(self, table: AnyTable, offsets: Floats | None) -> Floats:
        scores = np.empty((table.shape[0], self.n_outputs))
        scores[:] = self.base_scores if offsets is None else self.base_scores + offsets
        return scores

    def _binner(
        self, table: AnyTable, n_jobs: int | None, device: str, is_large: bool
    ) -> Binner | None:
        """Return the way to the GPU that should take a job, if one should."""
        gpu = on_device.choose_gpu(table, device, is_large)
        if gpu is None or self._binned_forest is None:
            return None
        return Binner(gpu, self._threads(table, n_jobs, self.n_features))

    def _scores(
        self,
        table: AnyTable,
        offsets: Floats | None,
        n_jobs: int | None,
        n_rounds: int | None = None,
        device: str = "cpu",
    ) -> Floats:
        """Add up as training does: the base and the offset, then one tree after another."""
        is_plain = offsets is None and n_rounds is None and not isinstance(table, DeviceTable)
        if is_plain and (few := self._row_scorer.score_table(host_table(table))) is not None:
            return few
        end = len(self._forest) if n_rounds is None else int(n_rounds) * self.n_outputs
        is_large = table.shape[0] * end >= on_device.LEAST_SCORED
        if n_rounds is None and (binner := self._binner(table, n_jobs, device, is_large)):
            start = self.base_scores if offsets is None else self._start(table, offsets)
            scores = on_device.scores(self._binned_forest, self._cuts, table, binner, start)
            if scores is not None:
                return scores
        table, scores = host_table(table), self._start(table, offsets)
        n_threads = self._threads(table, n_jobs, end)
        if len(scores) >= _MANY_ROWS and self._byte_predictor is not None:
            self._byte_predictor.add_scores(table, end, n_threads, scores)
        else:
            self._predictor.walk(table, 0, end, n_threads, scores)
        return scores

    def _stages(
        self, table: AnyTable, offsets: Floats | None, n_jobs: int | None
    ) -> Iterator[Floats]:
        scores, step = self._start(table, offsets), self.n_outputs
        for first in range(0, len(self._forest), step):
            n_threads = self._threads(table, n_jobs, step)
            self._predictor.walk(host_table(table), first, first + step, n_threads, scores)
            yield scores.copy()

    def _leaves(
        self, table: AnyTable, n_jobs: int | None, first: int, end: int
    ) -> NDArray[np.int32]:
        leaves = np.empty((table.shape[0], end - first), np.int32)
        n_threads = self._threads(table, n_jobs, end - first)
        self._predictor.walk(host_table(table), first, end, n_threads, leaves=leaves)
        return leaves

    def _contributions(
        self, table: AnyTable, offsets: Floats | None, n_jobs: int | None, device: str = "cpu"
    ) -> Floats:
        explainer, n_leaves = self._explainer, len(self._forest.value)
        values = np.zeros((table.shape[0], self.n_outputs, self.n_features + 1))
        is_large = table.shape[0] * n_leaves >= on_device.LEAST_EXPLAINED
        binner = self._binner(table, n_jobs, device, is_large)
        if not binner or not on_device.explain(
            self._binned_forest, explainer, self._cuts, table, binner, values
        ):
            explainer.explain(host_table(table), values, self._threads(table, n_jobs, n_leaves))
        values[:, :, -1] = self._start(table, offsets) + explainer.expected
        return values

    def _to_parts(self) -> tuple[container.Header, container.Arrays]:
        header = {
            "feature_names": self._names,
            "max_bin": self._cuts.max_bin,
            "categories": [
                {"feature": feature} | levels.to_json()
                for feature, levels in self._cuts.levels.items()
            ],
        }
        arrays = {
            "base_scores": self.base_scores,
            "missing": np.array([self._cuts.missing]),
            "edges": self._cuts.edges,
            "first_edge": self._cuts.first_edge,
        }
        return {"model": header}, arrays | self._forest.arrays()

    @classmethod
    def _from_parts(cls, header: container.Header, arrays: container.Arrays) -> Self:
        """Build a model from untrusted parts. Call it inside `container.reading`."""
        names, max_bin = header["model"]["feature_names"], header["model"]["max_bin"]
        rules.MAX_BIN.check("max_bin", max_bin)
        (missing,) = container.typed(arrays, "missing", "f8").tolist()
        edges = container.typed(arrays, "edges", "f8")
        stored = header["model"]["categories"]
        levels = {entry["feature"]: Levels.from_json(entry) for entry in stored}
        if type(stored) is not list or sorted(levels) != [entry["feature"] for entry in stored]:
            raise ValueError("its categorical features are not listed once each, in order")
        cuts = Cuts(edges, container.typed(arrays, "first_edge", "i8"), max_bin, missing, levels)
        cuts.check()
        forest = Forest(
            **{name: container.typed(arrays, name, kind) for name, (kind, _) in LAYOUT.items()}
        )
        forest.check(cuts.n_features)
        forest.check_splits(cuts)
        base_scores = container.typed(arrays, "base_scores", "f8")
        if not len(base_scores) or len(forest) % len(base_scores):
            raise ValueError("its trees do not make whole rounds")
        if not np.isfinite(base_scores).all():
            raise ValueError("its starting scores are not finite")
        if names is not None and (
            type(names) is not list or list(map(type, names)) != [str] * cuts.n_features
        ):
            raise ValueError("its feature names do not match its features")
        return cls(base_scores, forest, cuts, None if names is None else tuple(names))

    def __getstate__(self) -> bytes:
        return container.pack(*self._to_parts())

    def __setstate__(self, state: bytes) -> None:
        with container.reading("a pickled model"):
            vars(self).update(vars(self._from_parts(*container.unpack(state))))
