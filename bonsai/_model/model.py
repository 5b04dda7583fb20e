"""The immutable result of a fit, as users see it."""

import functools
from typing import Any, NoReturn

import numpy as np

from bonsai._data import rules
from bonsai._data.dataset import binning_of
from bonsai._model import container, file, table
from bonsai._model.ensemble import Ensemble
from bonsai._model.inference import Inference
from bonsai._model.trees import DenseTree, ObliviousTree, Tree
from bonsai._runtime.aliases import Floats


class Model:
    """Fitted trees and their starting scores. It is immutable, picklable and safe in threads.

    A fitted estimator holds one as `model_`; the constructor is internal. It knows raw scores only:
    links and labels belong to the estimator.

    Attributes
    ----------
    trees : tuple of Tree
        Round after round; each round has one tree for each output.
    base_scores : array of shape (n_outputs,)
        The raw scores before the first tree.
    n_rounds : int
        The number of boosting rounds.
    n_outputs : int
        The raw scores of a row: one for each target, quantile or label, or class if over two.
    n_features : int
        The number of columns of X.
    """

    __module__ = "bonsai"
    _ensemble: Ensemble
    _inference: Inference

    def __init__(self, ensemble: Ensemble) -> None:
        vars(self).update(_ensemble=ensemble, _inference=Inference(ensemble))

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
    def base_scores(self) -> Floats:
        return self._ensemble.base_scores

    @property
    def n_outputs(self) -> int:
        return self._ensemble.n_outputs

    @property
    def n_rounds(self) -> int:
        return self._ensemble.n_rounds

    @property
    def n_features(self) -> int:
        return self._ensemble.schema.n_columns

    @functools.cached_property
    def trees(self) -> tuple[Tree, ...]:
        return tuple(
            (ObliviousTree if oblivious else DenseTree)(self._ensemble, self._inference, index)
            for index, oblivious in enumerate(self._ensemble.forest.oblivious)
        )

    def predict_raw(self, X: Any, n_rounds: int | None = None) -> Floats:
        """Return the raw scores after the first `n_rounds` rounds, by default all.

        They include an offset column of X, and no other offset.

        Parameters
        ----------
        X : array, frame, Arrow table, sparse matrix or Dataset, of shape (n_rows, n_features)
            Rows with the columns of the fit, in the same order.
        n_rounds : int, optional
            From 0, which gives the base scores, to the model's own `n_rounds`.

        Returns
        -------
        array of shape (n_rows,)
            With several outputs, (n_rows, n_outputs).
        """
        (rules.integer(0, self.n_rounds) | rules.NONE).check("n_rounds", n_rounds)
        source, offsets, _ = self._inference.read(X)
        scores = self._inference.scores(
            source, None if offsets is None else offsets[:, None], None, n_rounds
        )
        return scores[:, 0] if self.n_outputs == 1 else scores

    def importance(self, kind: str = "gain") -> Floats:
        """Return each feature's total over its splits; a level of an oblivious tree is one split.

        Parameters
        ----------
        kind : {"gain", "split", "cover"}, default="gain"
            The gain, the number of splits, or the training weight that reached them.
        """
        rules.one_of("gain", "split", "cover").check("kind", kind)
        forest, amounts = self._ensemble.forest, None
        if kind != "split":
            forest.require_statistics(f"{kind} importances")
            amounts = forest.gain
        if kind == "cover":
            amounts = np.concatenate([[], *(tree._split_covers() for tree in self.trees)])
        return self._ensemble.schema.per_column(forest.feature, amounts)

    def to_table(self) -> dict[str, list[Any]]:
        """Return a row for every split and leaf, as columns for a frame's constructor."""
        return table.as_columns(self._ensemble)

    def dump(self) -> str:
        """Return the trees as text for people. The layout may change between releases."""
        names = self._ensemble.schema.feature_titles()
        lines = ["base scores: " + ", ".join(f"{score:.6g}" for score in self.base_scores)]
        for index, tree in enumerate(self.trees):
            lines.append(f"tree {index} (round {index // self.n_outputs}, output {tree.output})")
            lines += ["  " + line for line in tree._lines(names)]
        return "\n".join(lines)

    def __getstate__(self) -> bytes:
        return container.pack(*file.to_parts(self._ensemble))

    def __setstate__(self, state: bytes) -> None:
        with container.reading("a pickled model"):
            Model.__init__(self, file.from_parts(*file.unpack(state)))


def ensemble_of(model: Model) -> Ensemble:
    return model._ensemble


def inference_of(model: Model) -> Inference:
    return model._inference


binning_of.register(Model, lambda model: model._ensemble.binning)
