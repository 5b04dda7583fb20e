"""Refusing tables that are too large, before time is spent on them. See doc/limits.md."""

from bonsai._runtime.memory import check_memory

MOST_ROWS = 2**31 - 1
MOST_FEATURES = 2**24


def check_shape(n_rows: int, n_features: int) -> None:
    for count, most, unit in [(n_rows, MOST_ROWS, "rows"), (n_features, MOST_FEATURES, "columns")]:
        if count > most:
            raise ValueError(f"X has more than {most:,} {unit}, the most that bonsai trains on.")


def check_bins_fit(n_rows: int, n_features: int) -> None:
    check_memory(
        n_rows * n_features,
        f"Binning {n_rows:,} rows of {n_features:,} columns",
        "Every value takes a byte, unless X is a sparse matrix. Use one, or fewer rows or columns, "
        "or keep the bins on disk with Dataset.from_batches(batches, folder=...).",
    )


def check_scores_fit(n_rows: int, n_outputs: int) -> None:
    check_memory(
        16 * n_rows * n_outputs,  # a score and a gradient
        f"Fitting {n_outputs:,} outputs on {n_rows:,} rows",
        "Each class is an output: if y holds quantities, use BonsaiRegressor.",
    )
