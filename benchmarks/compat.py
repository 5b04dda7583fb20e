"""Compare the drop-in classes with scikit-learn's own, both at their defaults.

The twelve real tables are fitted with squared error or log loss, and the five tables of counts with
the Poisson loss. A figure is the test loss (RMSE, log loss or mean Poisson deviance) as a geometric
mean over the splits. Columns of more than 255 levels, which scikit-learn refuses, are left out on
both sides. Nothing is timed, and no figure changes the exit status.
"""

import argparse
from statistics import geometric_mean
from types import ModuleType

import sklearn
from sklearn import ensemble
from sklearn.metrics import mean_poisson_deviance

from benchmarks import markdown
from benchmarks.arguments import choose, new_parser, positive
from benchmarks.split import Split
from benchmarks.tables import COUNTS, TABLES, Table, hold_out
from bonsai import compat

MOST_LEVELS = 255


def splits_of(table: Table, n_splits: int) -> list[Split]:
    """Return splits of the columns that both libraries take."""
    features, y = table.load()
    n_levels = features.select_dtypes("category").nunique()
    features = features.drop(columns=n_levels.index[n_levels > MOST_LEVELS])
    return [hold_out(features, y, seed) for seed in range(n_splits)]


def mean_loss(module: ModuleType, loss: str, splits: list[Split]) -> float:
    """Return the test loss of a module's booster, as a geometric mean over the splits."""
    kind = "Classifier" if loss == "log_loss" else "Regressor"
    losses = []
    for seed, split in enumerate(splits):
        model = getattr(module, f"HistGradientBoosting{kind}")(loss, random_state=seed)
        model.fit(split.X_train, split.y_train)
        if loss == "poisson":
            losses.append(mean_poisson_deviance(split.y_test, model.predict(split.X_test)))
        else:
            losses.append(split.loss(model))
    return geometric_mean(losses)


def main() -> None:
    """Run the command."""
    options = _parse_arguments()
    rows = []
    for name, table in options.tables.items():
        loss = "log_loss" if table.kind == "class" else "squared_error"
        loss = "poisson" if name in COUNTS else loss
        splits = splits_of(table, options.seeds)
        ours, theirs = (mean_loss(module, loss, splits) for module in (compat, ensemble))
        rows.append([name, loss, f"{ours:#.4g}", f"{theirs:#.4g}", f"{ours / theirs - 1:+.1%}"])

    print(f"# Test loss (scikit-learn {sklearn.__version__}; splits a table: {options.seeds})\n")
    print(markdown.table(["Table", "`loss`", "bonsai", "scikit-learn", "Change"], rows))


def _parse_arguments() -> argparse.Namespace:
    parser = new_parser("compat", __doc__)
    known = TABLES | COUNTS
    parser.add_argument("tables", nargs="*", help=f"default: all of {', '.join(known)}")
    parser.add_argument("--seeds", type=positive(int), default=5, help="splits a table; default: 5")
    options = parser.parse_args()
    options.tables = choose(parser, options.tables, known)
    return options


if __name__ == "__main__":
    main()
