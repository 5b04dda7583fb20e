"""Compare untuned log losses and fit times on tables with several labels a row.

LightGBM fits one model a label, XGBoost takes the label matrix, and CatBoost uses MultiLogloss.
A loss is the mean over a quarter of the rows, held out, and their labels; a table's is the
geometric mean over its splits. Times are processor seconds on one thread.

    python -m benchmarks.labels
    python -m benchmarks.labels yeast genres --peers lightgbm --splits 1
"""

import time
from collections.abc import Mapping
from statistics import geometric_mean
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split
from sklearn.multiclass import OneVsRestClassifier

from benchmarks import markdown, report, untuned
from benchmarks.arguments import choose, new_parser
from benchmarks.label_tables import TABLES
from benchmarks.libraries import OURS
from benchmarks.untuned import Result
from bonsai import BonsaiClassifier

PEERS = ["lightgbm", "xgboost", "catboost"]


def make(library: str, X: pd.DataFrame) -> Any:
    """Return a library's estimator at its defaults, quiet and on one thread."""
    if library == "lightgbm":
        from lightgbm import LGBMClassifier

        return OneVsRestClassifier(LGBMClassifier(n_jobs=1, verbose=-1))
    if library == "xgboost":
        from xgboost import XGBClassifier

        return XGBClassifier(n_jobs=1, enable_categorical=True)
    if library == "catboost":
        from catboost import CatBoostClassifier

        return CatBoostClassifier(
            loss_function="MultiLogloss",
            cat_features=list(X.select_dtypes("category")),
            thread_count=1,
            verbose=False,
            allow_writing_files=False,
        )
    return BonsaiClassifier(n_jobs=1)


def mean_log_loss(Y: np.ndarray, probabilities: np.ndarray) -> float:
    """Return the mean over rows and labels. No one answer costs more than about 16."""
    right = np.where(Y == 1, probabilities, 1 - probabilities.astype(np.float64))
    return float(-np.log(np.maximum(right, 1e-7)).mean())


def fit(library: str, X: pd.DataFrame, Y: np.ndarray, seed: int) -> Result:
    """Return a library's test loss on one split, and the time that its fit took."""
    X_train, X_test, Y_train, Y_test = train_test_split(X, Y, test_size=0.25, random_state=seed)
    model = make(library, X)
    start = time.process_time()
    model.fit(X_train, Y_train)
    seconds = time.process_time() - start
    return mean_log_loss(Y_test, model.predict_proba(X_test)), seconds


def comparison(results: Mapping[str, Mapping[str, Result]]) -> str:
    """Tabulate losses and times by table and library, and each peer's over bonsai's."""
    libraries = list(next(iter(results.values())))
    rows = [
        [table, *(f"{loss:.4f} in {report.duration(seconds)}" for loss, seconds in own.values())]
        for table, own in results.items()
    ]
    for part, title in enumerate(["loss over bonsai's", "time over bonsai's"]):
        ratios = (
            geometric_mean(own[name][part] / own[OURS][part] for own in results.values())
            for name in libraries
        )
        rows.append([title, *(f"{ratio:.3g}" for ratio in ratios)])
    return markdown.table(["Table", *libraries], rows)


def main() -> None:
    """Run the command."""
    parser = new_parser("labels", __doc__)
    parser.add_argument("tables", nargs="*", help=f"default: all of {', '.join(TABLES)}")
    untuned.add_options(parser, PEERS)
    options = parser.parse_args()
    print(comparison(untuned.measure(choose(parser, options.tables, TABLES), fit, options)))


if __name__ == "__main__":
    main()
