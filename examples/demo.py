"""Train, tune, save and reload a classifier of the handwritten digits that scikit-learn ships."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, train_test_split

from bonsai import BonsaiClassifier, Dataset

GRID = {"grower": ["depthwise", "leafwise", "oblivious"], "feature_fraction": [0.25, 1.0]}


@contextmanager
def step(title: str) -> Iterator[None]:
    print(f"\n{title}", flush=True)
    started = time.perf_counter()
    yield
    print(f"  took {time.perf_counter() - started:.2f} s")


def print_scores(model: BonsaiClassifier, X: Any, y: Any) -> None:
    loss = log_loss(y, model.predict_proba(X))
    print(f"  test accuracy {model.score(X, y):.3f}, log loss {loss:.3f}")


def main() -> None:
    X, y = load_digits(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
    print(f"Digits: {len(y_train):,} training and {len(y_test)} test images of {X.shape[1]} pixels")

    with step("Fit with the defaults"):
        print_scores(BonsaiClassifier().fit(X_train, y_train), X_test, y_test)

    with step("Tune with GridSearchCV, binning once for all fits"):
        search = GridSearchCV(
            BonsaiClassifier(n_estimators=100), GRID, scoring="neg_log_loss", cv=3
        )
        best = search.fit(Dataset(X_train), y_train).best_estimator_
        results = search.cv_results_
        for params, score in zip(results["params"], results["mean_test_score"], strict=True):
            print(f"  cross-validated log loss {-score:.3f} with {params}")
        print(f"  best: {search.best_params_}")
        print_scores(best, X_test, y_test)

    with step("Save and reload with joblib"), tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "digits.joblib")
        joblib.dump(best, path)
        reloaded = joblib.load(path)
        np.testing.assert_array_equal(reloaded.predict_proba(X_test), best.predict_proba(X_test))
        print(f"  {path.stat().st_size / 1000:,.0f} kB; the predictions are identical")


if __name__ == "__main__":
    main()
