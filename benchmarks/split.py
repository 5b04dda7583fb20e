"""Training and test rows, and the loss that scores a model on them."""

import pickle
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np


class Split(NamedTuple):
    """A supervised problem: a float target is regressed, an integer one holds classes from 0."""

    X_train: Any  # an array, a frame or a sparse matrix
    X_test: Any
    y_train: np.ndarray
    y_test: np.ndarray

    @property
    def n_classes(self) -> int:
        """The number of classes, or 0 for regression."""
        return 0 if self.y_train.dtype.kind == "f" else int(self.y_train.max()) + 1

    def loss(self, model: Any) -> float:
        """Return a fitted model's RMSE or log loss on the test rows."""
        if not self.n_classes:
            errors = np.asarray(model.predict(self.X_test), dtype=np.float64) - self.y_test
            return float(np.sqrt(np.mean(errors**2)))
        probabilities = np.asarray(model.predict_proba(self.X_test), dtype=np.float64)
        of_truth = probabilities[np.arange(len(self.y_test)), self.y_test]
        return float(-np.mean(np.log(np.maximum(of_truth, 1e-15))))

    def save(self, folder: Path) -> None:
        """Write one file for each part into a new folder."""
        folder.mkdir()
        for name, part in self._asdict().items():
            if isinstance(part, np.ndarray):
                np.save(folder / f"{name}.npy", part)
            else:
                (folder / f"{name}.pickle").write_bytes(pickle.dumps(part))

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read saved parts whole, so that no page of them is fetched under the clock."""
        paths = (next(folder.glob(f"{name}.*")) for name in cls._fields)
        return cls(*(np.load(path, allow_pickle=True) for path in paths))
