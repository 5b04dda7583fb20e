"""Check that each objective learns as well as in the best library that has it.

A figure is bonsai's test loss over a peer's, as a geometric mean over the splits of the real tables
that suit the objective. One function scores every library, by the objective's own loss (the root
of the mean for squared error), at the last round and at whichever fifth round is the model's best.
The exit status is 1 if a figure is over 1.01, or if a library fails to run.

All grow 100 leafwise rounds of 31 leaves at rate 0.1, with L2 1 and 255 bins, on all rows and
columns, with categories as codes. There is next to no floor on a leaf's rows or hessian, since no
floor means the same in all five. Tables are sampled down to 12,000 rows. benchmarks/losses.py
matches the objectives.

Every second split has its features negated. Where a node has no rows between two values, bonsai
cuts just above the lower and LightGBM just below the higher, and either way suits some tables.

These settings overfit the noisy tables, so the last round favours whatever fits more slowly. That
figure is shown in brackets, and not judged, where CatBoost cannot be set to take the same steps: on
a CPU it divides split scores by row counts in place of hessians, and its softmax grows one tree
for all classes. --catboost-device cuda removes the first difference.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import islice
from statistics import geometric_mean
from types import SimpleNamespace
from typing import Any

from threadpoolctl import threadpool_limits

from benchmarks import machine, markdown
from benchmarks.arguments import choose, new_parser, positive
from benchmarks.isolation import Failure, run_isolated
from benchmarks.libraries import OURS, Library, Parameters, Settings
from benchmarks.losses import OBJECTIVES, PEERS
from benchmarks.parity import LIMIT
from benchmarks.split import Split
from benchmarks.tables import Table, coded_split

MATCHED = Settings("leafwise", None, 31, min_data_in_leaf=1, min_child_hess=1e-3)
ROW_LIMIT = 12_000
STRIDE = 5  # between the rounds that are scored
ROUNDS: dict[str, Callable[[list[float]], float]] = {"last": lambda each: each[-1], "best": min}
CATBOOST_DIFFERS = {"cpu": ("poisson", "tweedie-1.5", "logistic", "softmax"), "cuda": ("softmax",)}

# How the libraries without staged predictions are asked for those of their first rounds.
_FIRST_ROUNDS: dict[str, Callable[[int], Parameters]] = {
    "xgboost": lambda n: {"iteration_range": (0, n)},
    "lightgbm": lambda n: {"num_iteration": n},
    "catboost": lambda n: {"ntree_end": n},
}

Losses = dict[str, float]  # by table
Results = dict[str, dict[str, Losses]]  # by objective, then by key of `ROUNDS`


def stages(name: str, model: Any, split: Split, n_rounds: int) -> Iterator[Any]:
    """Yield stand-ins for the model cut short at every `STRIDE` rounds, on the test rows."""
    method = "predict_proba" if split.n_classes else "predict"
    predictions: Iterator[Any]
    if name in _FIRST_ROUNDS:
        options = map(_FIRST_ROUNDS[name], range(STRIDE, n_rounds + 1, STRIDE))
        predictions = (getattr(model, method)(split.X_test, **each) for each in options)
    else:
        staged = getattr(model, f"staged_{method}")(split.X_test)
        predictions = islice(staged, STRIDE - 1, None, STRIDE)
    for predicted in predictions:
        yield SimpleNamespace(**{method: lambda _, predicted=predicted: predicted})


def losses(
    library: Library, name: str, settings: Settings, splits: dict[str, dict[str, list[Split]]]
) -> tuple[str, Results]:
    """Return the library's version, and its losses under each of the objectives that it has."""

    def curve(title: str, split: Split) -> list[float]:
        objective = OBJECTIVES[title]
        models = stages(name, objective.fit(library, name, settings, split), split, n_rounds)
        return [objective.loss(split, each) for each in models]

    found, n_rounds = {}, settings.n_estimators
    with threadpool_limits(settings.n_jobs):
        for title, by_table in splits.items():
            if name in OBJECTIVES[title].arguments:
                curves = {t: [curve(title, split) for split in own] for t, own in by_table.items()}
                found[title] = {
                    when: {table: geometric_mean(map(pick, own)) for table, own in curves.items()}
                    for when, pick in ROUNDS.items()
                }
                print(f"  {name}: {title}", file=sys.stderr)
    return machine.version(library), found


def ratios_to_peers(by_library: dict[str, Losses]) -> dict[str, float]:
    """Return bonsai's mean loss over each peer's."""
    means = {name: geometric_mean(each.values()) for name, each in by_library.items()}
    return {name: means[OURS] / mean for name, mean in means.items() if name != OURS}


def judge(found: dict[str, Results], when: str, catboost_device: str) -> tuple[str, list[str]]:
    """Return the table of ratios at one of the `ROUNDS`, and those that are too high."""
    peers, rows, problems = [name for name in found if name != OURS], [], []
    for title in found[OURS]:
        cells = dict.fromkeys(peers, "")
        by_library = {name: own[title][when] for name, own in found.items() if title in own}
        for peer, ratio in ratios_to_peers(by_library).items():
            cells[peer] = f"{ratio:.4f}"
            if (when, peer) == ("last", "catboost") and title in CATBOOST_DIFFERS[catboost_device]:
                cells[peer] = f"({cells[peer]})"
            elif not ratio <= LIMIT:
                problems.append(f"{title}, {when} round: the ratio to {peer} is over {LIMIT}")
        rows.append([title, *cells.values()])
    return markdown.table(["Objective", *peers], rows), problems


def by_table(found: dict[str, Results], when: str) -> str:
    """Return every library's loss on every table."""
    rows = [
        [title, table]
        + [f"{own[title][when][table]:.5g}" if title in own else "" for own in found.values()]
        for title, ours in found[OURS].items()
        for table in ours[when]
    ]
    return markdown.table(["Objective", "Table", *found], rows)


def main() -> int:
    """Run the command and return its exit status."""
    options = _parse_arguments()
    splits = {
        title: {
            name: list(map(objective.rescaled, _splits(table, options.seeds)))
            for name, table in objective.tables.items()
        }
        for title, objective in options.objectives.items()
    }
    versions, found, problems = {}, {}, []
    for name in (OURS, *options.peers):
        device = options.catboost_device if name == "catboost" else "cpu"
        settings = replace(MATCHED, n_jobs=options.threads, device=device)
        outcome = run_isolated(name, losses, name, settings, splits)
        if isinstance(outcome, Failure):
            problems.append(f"{name} {outcome.reason}")
        else:
            versions[name], found[name] = outcome

    print(f"# Test loss, bonsai / peer (splits a table: {options.seeds})\n")
    print(", ".join(f"{name} {version}" for name, version in versions.items()))
    for when in ROUNDS if OURS in found else ():
        table, too_high = judge(found, when, options.catboost_device)
        problems += too_high
        print(f"\n## At the {when} round\n\n{table}")
        if options.by_table:
            print(f"\n{by_table(found, when)}")
    for problem in problems:
        print(problem, file=sys.stderr)
    return bool(problems)


@cache
def _splits(table: Table, n_seeds: int) -> list[Split]:
    features, y = replace(table, row_limit=ROW_LIMIT).load()
    splits = [coded_split(features, y, seed) for seed in range(n_seeds)]
    splits[1::2] = [own._replace(X_train=-own.X_train, X_test=-own.X_test) for own in splits[1::2]]
    return splits


def _parse_arguments() -> argparse.Namespace:
    parser = new_parser("objectives", __doc__)
    add = parser.add_argument
    add("objectives", nargs="*", help=f"default: all of {', '.join(OBJECTIVES)}")
    add("--peers", nargs="+", choices=PEERS, default=PEERS)
    add("--seeds", type=positive(int), default=12, help="splits a table; default: 12")
    add("--threads", type=positive(int), default=2, help="default: 2")
    add("--catboost-device", choices=CATBOOST_DIFFERS, default="cpu")
    add("--by-table", action="store_true", help="also print every library's loss on every table")
    options = parser.parse_args()
    options.objectives = choose(parser, options.objectives, OBJECTIVES)
    return options


if __name__ == "__main__":
    sys.exit(main())
