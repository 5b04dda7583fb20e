"""Time SHAP interaction values against XGBoost's `pred_interactions`, on the very same trees.

bonsai fits each model, and its trees and covers are written in XGBoost's JSON format. A time is the
least CPU time of some calls on one thread. The last column shows that both compute the same thing,
up to XGBoost's single precision.

    python -m benchmarks.interactions
    python -m benchmarks.interactions depthwise --rows 1000
"""

import json
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks import markdown
from benchmarks.arguments import choose, new_parser, positive
from benchmarks.libraries import LIBRARIES, OURS, Settings
from benchmarks.synthetic import Synthetic
from bonsai._model.forest import Forest
from bonsai._model.model import ensemble_of

TARGET = 10
_one_thread = partial(Settings, n_jobs=1)
MODELS = {
    "depthwise": (_one_thread("depthwise", 6), Synthetic(20_000, 28)),
    "leafwise": (_one_thread("leafwise", None, 31), Synthetic(20_000, 28)),
    "oblivious": (_one_thread("oblivious", 6), Synthetic(20_000, 28)),
    "shallow": (_one_thread("depthwise", 3), Synthetic(20_000, 20)),
    "wide": (_one_thread("depthwise", 6), Synthetic(20_000, 128)),
}


def tree_as_json(tree: Forest, index: int, n_features: int) -> dict[str, Any]:
    """Return one tree of numeric splits. Both libraries list their nodes breadth-first."""
    n_splits, splits = len(tree.value) - 1, np.arange(len(tree.feature))
    is_split = tree.is_split == 1
    if tree.oblivious[0]:
        is_split, splits = np.arange(2 * n_splits + 1) < n_splits, splits.repeat(2**splits)

    def by_node(of_splits: Any, of_leaves: Any) -> list[Any]:
        values = np.empty(len(is_split), np.result_type(of_splits, of_leaves))
        values[is_split], values[~is_split] = of_splits, of_leaves
        return list(values.tolist())

    # XGBoost tests x < threshold, in float32.
    limits = tree.threshold[splits].astype(np.float32)
    is_passed = limits <= tree.threshold[splits]
    limits[is_passed] = np.nextafter(limits[is_passed], np.float32(np.inf))
    left, covers = by_node(2 * np.arange(n_splits) + 1, -1), by_node(0.0, tree.cover)
    for node in np.flatnonzero(is_split)[::-1]:
        covers[node] = covers[left[node]] + covers[left[node] + 1]
    covers = [max(cover, 1e-12) for cover in covers]  # XGBoost divides by an empty node's too
    sizes = {"num_feature": n_features, "num_nodes": len(left), "size_leaf_vector": 1}
    empty = ("categories", "categories_nodes", "categories_segments", "categories_sizes")
    return {name: [] for name in empty} | {
        "id": index,
        "tree_param": {name: str(size) for name, size in sizes.items()} | {"num_deleted": "0"},
        "left_children": left,
        "right_children": by_node(2 * np.arange(n_splits) + 2, -1),
        "parents": [2**31 - 1, *np.flatnonzero(is_split).repeat(2).tolist()],
        "split_indices": by_node(tree.feature[splits], 0),
        "split_conditions": by_node(limits, tree.value),
        "split_type": [0] * len(left),
        "default_left": by_node(tree.missing_left[splits], 0),
        "base_weights": by_node(0.0, tree.value),
        "loss_changes": by_node(tree.gain[splits], 0.0),
        "sum_hessian": covers,
    }


def as_xgboost(estimator: Any) -> Any:
    """Return an XGBoost booster with the trees of a regressor of one output."""
    import xgboost

    ensemble, n_features = ensemble_of(estimator.model_), estimator.n_features_in_
    forest, n_trees = ensemble.forest, len(ensemble.forest)
    params = {"base_score": float(ensemble.base_scores[0]), "max_depth": 1, "nthread": 1}
    rows = xgboost.DMatrix(np.zeros((2, n_features)), np.zeros(2), nthread=1)
    outline = json.loads(xgboost.train(params, rows, n_trees).save_raw("json"))
    outline["learner"]["gradient_booster"]["model"]["trees"] = [
        tree_as_json(forest[index : index + 1], index, n_features) for index in range(n_trees)
    ]
    return xgboost.Booster({"nthread": 1}, model_file=bytearray(json.dumps(outline), "ascii"))


def compare(estimator: Any, X: Any, repeats: int) -> tuple[float, float, float]:
    """Return bonsai's seconds, XGBoost's, and the largest difference over the largest value."""
    import xgboost

    rows = xgboost.DMatrix(X, nthread=1)
    ours, own = _timed(partial(estimator.predict_interactions, X), repeats)
    call = partial(as_xgboost(estimator).predict, rows, pred_interactions=True)
    theirs, other = _timed(call, repeats)
    return ours, theirs, float(np.abs(own - other).max() / np.abs(own[:, :-1]).max())


def _timed(call: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    times = []
    for _ in range(repeats):
        start, result = time.process_time(), call()
        times.append(time.process_time() - start)
    return min(times), result


def main() -> int:
    """Run the command and return its exit status, which is 1 if a target is missed."""
    parser = new_parser("interactions", __doc__)
    parser.add_argument("models", nargs="*", help=f"default: {', '.join(MODELS)}")
    parser.add_argument("--rows", type=positive(int), default=100, help="default: 100")
    parser.add_argument("--repeats", type=positive(int), default=1, help="default: 1")
    options = parser.parse_args()
    lines, is_missed = [], False
    for name, (settings, data) in choose(parser, options.models, MODELS).items():
        split = data()
        estimator = LIBRARIES[OURS].estimator(settings, 0).fit(split.X_train, split.y_train)
        ours, theirs, error = compare(estimator, split.X_test[: options.rows], options.repeats)
        is_missed |= theirs < TARGET * ours
        times = [f"{1000 * own:,.1f} ms" for own in (ours, theirs)]
        lines.append([name, *times, f"{theirs / ours:,.0f}", f"{error:.0e}"])
    print(f"# SHAP interaction values of {options.rows:,} rows\n")
    print(markdown.table(["Model", "bonsai", "XGBoost", "Speed-up", "Difference"], lines))
    return is_missed


if __name__ == "__main__":
    raise SystemExit(main())
