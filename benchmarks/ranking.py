"""Compare rankers: untuned NDCG@10 on real tables, and the time of matched fits.

Each table is cross-validated by query, and the peers are told its text columns. NDCG@10 is
scikit-learn's, of the gains 2^y - 1, over the queries that have a relevant row.

    python -m benchmarks.ranking accuracy
    python -m benchmarks.ranking speed --device cuda --scale 20 --libraries bonsai xgboost
"""

import argparse
import importlib
import time
from statistics import fmean
from typing import Any

import numpy as np
from sklearn.metrics import ndcg_score
from sklearn.model_selection import GroupKFold

from benchmarks import markdown, query_tables
from benchmarks.arguments import new_parser, positive
from benchmarks.libraries import OURS
from benchmarks.untuned import for_peers

N_FOLDS, ROUNDS, LEAVES = 4, 100, 31
RANKERS = {OURS: "BonsaiRanker", "lightgbm": "LGBMRanker", "xgboost": "XGBRanker"}
# The number of queries, their mean size, and the columns.
SHAPES = {"web search": (1500, 120, 136), "shop": (20_000, 20, 30), "long": (20, 10_000, 30)}
QUIET: dict[str, dict[str, Any]] = {
    OURS: {},
    "lightgbm": {"verbose": -1},
    "xgboost": {"enable_categorical": True},
}
MATCHED: dict[str, dict[str, Any]] = {
    OURS: {"max_leaves": LEAVES, "min_data_in_leaf": 20, "subsample": 1.0}
    | {"feature_fraction": 1.0, "feature_fraction_bynode": 1.0},
    "lightgbm": {"num_leaves": LEAVES},
    "xgboost": {"max_leaves": LEAVES, "max_depth": 0, "grow_policy": "lossguide"},
}


def fit(library: str, X: Any, y: np.ndarray, groups: np.ndarray, **params: Any) -> Any:
    """`groups` must ascend."""
    model = getattr(importlib.import_module(library), RANKERS[library])(**QUIET[library], **params)
    sizes = np.unique(groups, return_counts=True)[1]
    keywords = {OURS: {"groups": groups}, "lightgbm": {"group": sizes}, "xgboost": {"qid": groups}}
    return model.fit(X, y, **keywords[library])


def ndcg(y: np.ndarray, scores: np.ndarray, groups: np.ndarray) -> float:
    """Queries of one size are scored together."""
    _, starts, sizes = np.unique(groups, return_index=True, return_counts=True)
    is_judged = np.maximum.reduceat(y, starts) > 0
    total = float(np.count_nonzero(is_judged & (sizes == 1)))
    for size in np.unique(sizes[is_judged & (sizes > 1)]):
        rows = starts[is_judged & (sizes == size), np.newaxis] + np.arange(size)
        total += len(rows) * ndcg_score(2.0 ** y[rows] - 1, scores[rows], k=10)
    return total / int(is_judged.sum())


def accuracy(options: argparse.Namespace) -> str:
    means: list[list[float]] = []
    rows, seconds = [], dict.fromkeys(options.libraries, 0.0)
    for table, load in query_tables.TABLES.items():
        frame, y, groups = load()
        means.append([])
        for library in options.libraries:
            X, found = frame if library == OURS else for_peers(frame), []
            for seed in range(options.repeats):
                scores, folds = (
                    np.empty(len(y)),
                    GroupKFold(N_FOLDS, shuffle=True, random_state=seed),
                )
                for train, test in folds.split(X, y, groups):
                    start = time.process_time()
                    model = fit(library, X.iloc[train], y[train], groups[train], n_jobs=1)
                    seconds[library] += (time.process_time() - start) / (N_FOLDS * options.repeats)
                    scores[test] = model.predict(X.iloc[test])
                found.append(ndcg(y, scores, groups))
            means[-1].append(fmean(found))
        rows.append([table, *(f"{own:.4f}" for own in means[-1])])
    rows.append(["mean", *(f"{own:.4f}" for own in np.mean(means, axis=0))])
    rows.append(["a fit of each", *(f"{own:.1f} s" for own in seconds.values())])
    return markdown.table(["NDCG@10", *options.libraries], rows)


def speed(options: argparse.Namespace) -> str:
    rows, params = [], {"n_estimators": ROUNDS, "learning_rate": 0.1, "device": options.device}
    for shape, (n_queries, size, n_columns) in SHAPES.items():
        n_queries *= options.scale
        X, y, groups = query_tables.generated(n_queries * 5 // 4, size, n_columns)
        end = np.searchsorted(groups, n_queries)
        row, seconds = [f"{shape}: {end:,} x {n_columns}"], {}
        for library in options.libraries:
            if library == "lightgbm" and np.bincount(groups).max() > 10_000:
                row.append("refuses")
                continue
            times = []
            for _ in range(options.repeats):
                start = time.perf_counter()
                model = fit(library, X[:end], y[:end], groups[:end], **params, **MATCHED[library])
                times.append(time.perf_counter() - start)
            seconds[library], score = (
                min(times),
                ndcg(y[end:], model.predict(X[end:]), groups[end:]),
            )
            row.append(f"{seconds[library]:.2f} s, {score:.4f}")
        ours = seconds.pop(OURS, np.nan)
        rows.append([*row, f"{min(seconds.values(), default=np.nan) / ours:.1f}"])
    return markdown.table(["Time, NDCG@10", *options.libraries, "Ratio"], rows)


def main() -> None:
    """Run the command."""
    parser = new_parser("ranking", __doc__)
    add = parser.add_argument
    add("measure", choices=["accuracy", "speed"])
    add("--libraries", nargs="+", choices=list(RANKERS), default=list(RANKERS))
    add("--repeats", type=positive(int), default=2, help="shuffles, or timings; default: 2")
    add("--device", default="cpu")
    add("--scale", type=positive(int), default=1, help="a factor on the generated queries")
    options = parser.parse_args()
    print((accuracy if options.measure == "accuracy" else speed)(options))


if __name__ == "__main__":
    main()
