"""Compare test losses over many draws of the generated data, at the speed benchmark's settings.

The generated target has four groups of columns that are alike, so splits nearly tie, and libraries
that cut their bins a little differently grow different trees. One draw can therefore not tell
which is the more accurate. A figure is the geometric mean of bonsai's loss over a peer's.

    python -m benchmarks.redraw
    python -m benchmarks.redraw --rows 500000 --columns 128 --draws 4 --peers bonsai-gbt
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import markdown
from benchmarks.arguments import new_parser, positive
from benchmarks.isolation import NAMESAKE_FOLDER, Failure, run_isolated
from benchmarks.libraries import LIBRARIES, NAMESAKE, OURS, Library, Settings
from benchmarks.synthetic import N_INFORMATIVE, Synthetic
from benchmarks.workloads import Entrant

SHAPES = {
    "depthwise, depth 8": Settings("depthwise", 8),
    "leafwise, 31 leaves": Settings("leafwise", None, 31),
    "oblivious, depth 8": Settings("oblivious", 8),
}


def losses(library: Library, settings: Settings, data: Synthetic, n_draws: int) -> list[float]:
    """Return the test loss on each draw."""
    splits = (replace(data, seed=seed)() for seed in range(n_draws))
    return [s.loss(library.estimator(settings, 0).fit(s.X_train, s.y_train)) for s in splits]


def compare(ours: list[float], theirs: list[float]) -> list[str]:
    """Return the mean excess, its standard error and the range over the draws."""
    logs = np.log(np.divide(ours, theirs))
    mean, low, high = np.expm1([logs.mean(), logs.min(), logs.max()])
    error = logs.std(ddof=1) / np.sqrt(len(logs))
    return [f"{mean:+.2%}", f"{error:.2%}", f"{low:+.2%} to {high:+.2%}"]


def main() -> int:
    """Run the command and return its exit status, which is 1 if a library failed to run."""
    options = _parse_arguments()
    data, rows, failed = Synthetic(options.rows, options.columns), [], False
    for title, settings in SHAPES.items():
        found = {}
        for name in (OURS, *options.peers):
            entrant = Entrant(name, LIBRARIES[name].grower_against(settings.grower, settings))
            if not entrant.same_tree(settings.grower):
                continue
            own = replace(
                settings, grower=entrant.grower, device=options.device, n_jobs=options.threads
            )
            arguments = own, data, options.draws
            outcome = run_isolated(name, losses, *arguments, namesake_folder=options.bonsai_gbt)
            if isinstance(outcome, Failure):
                print(f"{entrant}: {outcome.reason}", file=sys.stderr)
                failed = True
            else:
                found[name] = outcome
        if ours := found.pop(OURS, None):
            rows += [[title, name, *compare(ours, theirs)] for name, theirs in found.items()]
    print(f"# Test loss over {options.draws} draws of {options.rows:,} x {options.columns:,}\n")
    print(markdown.table(["Trees", "Peer", "bonsai's excess", "Standard error", "Range"], rows))
    return failed


def _parse_arguments() -> argparse.Namespace:
    parser = new_parser("redraw", __doc__)
    add = parser.add_argument
    add("--peers", nargs="+", choices=list(LIBRARIES)[1:], default=[NAMESAKE, "lightgbm"])
    add("--rows", type=positive(int), default=100_000, help="default: 100000")
    add("--columns", type=positive(int), default=N_INFORMATIVE, help="default and least: 20")
    add("--draws", type=positive(int), default=20, help="at least 2; default: 20")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--threads", type=positive(int), default=2, help="default: 2")
    add("--bonsai-gbt", type=Path, default=NAMESAKE_FOLDER, metavar="FOLDER")
    options = parser.parse_args()
    if options.draws < 2 or options.columns < N_INFORMATIVE:
        parser.error(f"--draws must be at least 2, and --columns at least {N_INFORMATIVE}")
    return options


if __name__ == "__main__":
    sys.exit(main())
