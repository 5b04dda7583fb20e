"""Time a LightGBM and an XGBoost model in their own library, and imported into bonsai.

Each has 200 trees of up to 63 leaves on 30 columns. Times are the best of three.

    python -m benchmarks.imported
"""

import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import lightgbm
import numpy as np
import xgboost
from sklearn.datasets import make_friedman1

from benchmarks import markdown, report
from benchmarks.arguments import new_parser
from bonsai import from_lightgbm, from_xgboost

ROUNDS, ROWS, EXPLAINED_ROWS = 200, 100_000, 1000


def seconds(call: Callable[[], Any], number: int) -> float:
    return min(timeit.repeat(call, number=number, repeat=3)) / number


def main() -> None:
    """Run the command."""
    new_parser("imported", __doc__).parse_args()
    X, y = make_friedman1(ROWS, 30, noise=1, random_state=0)
    first = (
        lightgbm.LGBMRegressor(n_estimators=ROUNDS, num_leaves=63, verbose=-1).fit(X, y).booster_
    )
    second = xgboost.XGBRegressor(n_estimators=ROUNDS, learning_rate=0.1).fit(X, y).get_booster()
    models: dict[str, tuple[Any, Any, Any]] = {
        "LightGBM": (
            from_lightgbm(first),
            first.predict,
            partial(first.predict, pred_contrib=True),
        ),
        "XGBoost": (
            from_xgboost(second),
            second.inplace_predict,
            lambda rows: second.predict(xgboost.DMatrix(rows), pred_contribs=True),
        ),
    }
    table = []
    for name, (ours, predict, explain) in models.items():
        for job, rows, own, other in [
            (f"{ROWS:,} rows", X, ours.predict, predict),
            ("one row", X[:1], ours.predict, predict),
            (
                f"SHAP of {EXPLAINED_ROWS:,}",
                X[:EXPLAINED_ROWS],
                ours.predict_contributions,
                explain,
            ),
        ]:
            before, after = (
                seconds(partial(f, rows), 500 if len(rows) == 1 else 1) for f in (other, own)
            )
            gap = np.abs(own(rows) - other(rows)).max()
            times = map(report.duration, (before, after))
            table.append([name, job, *times, f"{before / after:.1f}", f"{gap:.0e}"])
    print(markdown.table(["Model", "Job", "Its library", "bonsai", "Ratio", "Largest gap"], table))


if __name__ == "__main__":
    main()
