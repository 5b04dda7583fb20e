"""Check that each grower learns as well as the library that is known for it.

On twelve real tables, with categories as codes, depthwise meets XGBoost, leafwise LightGBM and
oblivious CatBoost. A figure is bonsai's test loss (RMSE or log loss) over its counterpart's, as a
geometric mean over the splits. The exit status is 1 if a grower's geometric mean over the tables
exceeds 1.01, or if a library fails to run.

Both sides train 100 rounds at rate 0.1 with L2 1 and 255 bins, to depth 6 or 31 leaves, starting
from the mean or the log prior. There is no row floor, since XGBoost has none and LightGBM only
estimates its counts; dense trees have a hessian floor of 1 instead. Oblivious trees have next to
none, like CatBoost's. The softmax hessians of XGBoost, 2p(1 - p), and LightGBM, p(1 - p)K/(K - 1),
are brought to bonsai's p(1 - p) by scaling their rate, L2 and floor. CatBoost runs with its
randomness off, and its softmax, a different algorithm, is only brought to the same step size.
benchmarks/libraries.py has each translation and what it cannot match; each library also places its
own bin edges.
"""

import argparse
import sys
from dataclasses import replace
from statistics import geometric_mean

from benchmarks import markdown
from benchmarks.arguments import choose, new_parser, positive
from benchmarks.isolation import Failure, run_isolated
from benchmarks.libraries import OURS, Library, Settings
from benchmarks.split import Split
from benchmarks.tables import TABLES, coded_split

LIMIT = 1.01

COUNTERPARTS = {
    "xgboost": Settings("depthwise", min_data_in_leaf=1),
    "lightgbm": Settings("leafwise", max_depth=None, max_leaves=31, min_data_in_leaf=1),
    "catboost": Settings("oblivious", min_data_in_leaf=1, min_child_hess=1e-3),
}


def losses(
    library: Library, settings: Settings, splits: dict[str, list[Split]]
) -> dict[str, float]:
    """Return each table's test loss, as a geometric mean over its splits."""

    def loss(split: Split) -> float:
        model = library.estimator(settings, split.n_classes)
        return split.loss(model.fit(split.X_train, split.y_train))

    return {name: geometric_mean(map(loss, each)) for name, each in splits.items()}


def ratios(ours: dict[str, float], theirs: dict[str, float]) -> dict[str, float]:
    """Return each table's ratio of losses, and last their geometric mean."""
    by_table = {name: loss / theirs[name] for name, loss in ours.items()}
    return by_table | {"geometric mean": geometric_mean(by_table.values())}


def main() -> int:
    """Run the command and return its exit status."""
    options = _parse_arguments()
    splits = {}
    for name, table in options.tables.items():
        features, y = table.load()
        splits[name] = [coded_split(features, y, seed) for seed in range(options.seeds)]

    columns, problems = {}, []
    for peer, matched in COUNTERPARTS.items():
        title = f"{matched.grower} / {peer}"
        settings = replace(matched, n_jobs=options.threads)
        sides = []
        for name in (OURS, peer):
            outcome = run_isolated(name, losses, settings, splits)
            if isinstance(outcome, Failure):
                problems.append(f"{title}: {name} {outcome.reason}")
                break
            sides.append(outcome)
        else:
            columns[title] = ratios(*sides)
            if not columns[title]["geometric mean"] <= LIMIT:
                problems.append(f"{title}: the geometric mean is over {LIMIT}")

    rows = [
        [name, *(f"{column[name]:.4f}" for column in columns.values())]
        for name in [*splits, "geometric mean"]
    ]
    print(f"# Test loss, bonsai / counterpart (splits a table: {options.seeds})\n")
    print(markdown.table(["Table", *columns], rows))
    for problem in problems:
        print(problem, file=sys.stderr)
    return bool(problems)


def _parse_arguments() -> argparse.Namespace:
    parser = new_parser("parity", __doc__)
    parser.add_argument("tables", nargs="*", help=f"default: all of {', '.join(TABLES)}")
    parser.add_argument("--seeds", type=positive(int), default=3, help="splits a table; default: 3")
    parser.add_argument("--threads", type=positive(int), default=2, help="default: 2")
    options = parser.parse_args()
    options.tables = choose(parser, options.tables, TABLES)
    return options


if __name__ == "__main__":
    sys.exit(main())
