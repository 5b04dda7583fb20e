"""Time bonsai against other boosting libraries at matched settings.

Each measurement has its own process, and the libraries take turns in an order that rotates from
one repeat to the next. Tables go to standard output and progress to standard error. Data pass
through the temporary folder (TMPDIR), 11 GB of them for the GPU workloads. The exit status is 1
if bonsai itself failed to run; a missed target is only reported.

In a workload named default-*, bonsai fits at its defaults. It is judged against peers that are
given the rounds, rate and leaves that it chose, and the peers' own defaults are listed beside them.

    python -m benchmarks.speed
    python -m benchmarks.speed small predict --libraries bonsai xgboost --scale 0.1
    python -m benchmarks.speed tall --threads 16 --scale 2.097152    # 1,048,576 rows
    python -m benchmarks.speed --device cuda --repeats 1 --json gpu.json
"""

import argparse
import json
import platform
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import jobs, machine, report
from benchmarks.arguments import choose, new_parser, positive
from benchmarks.isolation import NAMESAKE_FOLDER, Failure, run_isolated
from benchmarks.libraries import LIBRARIES, OURS
from benchmarks.split import Split
from benchmarks.workloads import WORKLOADS, Entrant, Workload


def interleave(
    entrants: list[Entrant], repeats: int, run: Callable[[Entrant], jobs.Measurement | Failure]
) -> report.Results:
    """Run every entrant once a repeat, starting one further on each time; a failure is final."""
    results: report.Results = {entrant: [] for entrant in entrants}
    for repeat in range(repeats):
        for turn in range(len(entrants)):
            entrant = entrants[(repeat + turn) % len(entrants)]
            earlier = results[entrant]
            if not isinstance(earlier, Failure):
                outcome = run(entrant)
                results[entrant] = outcome if isinstance(outcome, Failure) else [*earlier, outcome]
    return results


def main() -> int:
    """Run the command and return its exit status."""
    options = _parse_arguments()
    setup = _describe_setup(options)
    print("# Speed\n", *(f"- {key}: {value}" for key, value in setup.items()), sep="\n")

    outcomes: dict[str, tuple[Workload, report.Results]] = {}
    saved: dict[Callable[[float], Split], tuple[Path, tuple[int, ...]]] = {}
    with tempfile.TemporaryDirectory(prefix="bonsai-speed-") as scratch:
        for name, workload in options.workloads.items():
            if options.threads:
                threaded = replace(workload.settings, n_jobs=options.threads)
                workload = replace(workload, settings=threaded)
            if workload.data not in saved:
                saved[workload.data] = _save(workload.data(options.scale), Path(scratch, name))
            folder, shape = saved[workload.data]
            if "default" in workload.growers:
                chosen = run_isolated(OURS, jobs.settings_like_default, workload.settings, folder)
                if isinstance(chosen, Failure):
                    sys.exit(f"{name}: {OURS} {chosen.reason}")
                workload = replace(workload, settings=chosen)
            print(f"\n## {name}: {_describe_workload(workload, shape)}\n", flush=True)
            run = partial(_measure, workload, folder, options.bonsai_gbt)
            results = interleave(workload.entrants(options.libraries), options.repeats, run)
            print(report.workload_table(results), flush=True)
            outcomes[name] = workload, results
            if options.json:
                document = {"setup": setup, "results": _records(outcomes)}
                options.json.write_text(json.dumps(document, indent=2) + "\n")

    print(f"\n## Summary\n\n{report.summary_table(outcomes)}")
    return any(row["library"] == OURS and "reason" in row for row in _records(outcomes))


def _parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"{device}: {' '.join(names)}" for device, names in WORKLOADS.items())
    parser = new_parser("speed", __doc__, epilog=f"workloads on each device:\n{listing}")
    add = parser.add_argument
    add("workloads", nargs="*", help="default: all of the device's")
    add("--device", choices=list(WORKLOADS), default="cpu")
    add("--libraries", nargs="+", choices=list(LIBRARIES), default=list(LIBRARIES))
    add("--repeats", type=positive(int), default=3, help="default: 3")
    add("--threads", type=positive(int), help="default: each workload's own")
    add("--scale", type=positive(float), default=1.0, help="a factor on the rows")
    add("--json", type=Path, metavar="FILE", help="write every measurement, after each workload")
    add(
        "--bonsai-gbt",
        type=Path,
        default=NAMESAKE_FOLDER,
        metavar="FOLDER",
        help="where pip install --target put it; default: build/peers/bonsai-gbt",
    )
    options = parser.parse_args()
    options.workloads = choose(parser, options.workloads, WORKLOADS[options.device])
    if options.device == "cuda" and machine.gpu() is None:
        parser.error("--device cuda needs an NVIDIA GPU, and nvidia-smi found none")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json: there is no folder {options.json.parent}")
    return options


def _describe_setup(options: argparse.Namespace) -> dict[str, Any]:
    setup: dict[str, Any] = {"CPU": machine.cpu()}
    if options.device == "cuda":
        setup["GPU"] = machine.gpu()
    setup["Python"] = platform.python_version()
    ask = partial(run_isolated, function=machine.version, namesake_folder=options.bonsai_gbt)
    with ThreadPoolExecutor() as pool:
        for name, version in zip(options.libraries, pool.map(ask, options.libraries), strict=True):
            setup[name] = version.reason if isinstance(version, Failure) else version
    return setup | {"Repeats": options.repeats, "Scale": options.scale}


def _describe_workload(workload: Workload, shape: tuple[int, ...]) -> str:
    settings = workload.settings
    size = f"depth {settings.max_depth}" if settings.max_depth else f"{settings.leaves} leaves"
    threads = "1 thread" if settings.n_jobs == 1 else f"{settings.n_jobs} threads"
    return f"{shape[0]:,} x {shape[1]:,}, {settings.n_estimators} rounds, {size}, {threads}"


def _save(split: Split, folder: Path) -> tuple[Path, tuple[int, ...]]:
    """Save the data and return only where and how large, so that the arrays are freed."""
    split.save(folder)
    return folder, split.X_train.shape


def _measure(
    workload: Workload, folder: Path, namesake_folder: Path, entrant: Entrant
) -> jobs.Measurement | Failure:
    arguments = workload.job, replace(workload.settings, grower=entrant.grower), folder
    outcome = run_isolated(
        entrant.library, jobs.measure, *arguments, namesake_folder=namesake_folder
    )
    progress = outcome.reason if isinstance(outcome, Failure) else report.duration(outcome.seconds)
    print(f"  {entrant}: {progress}", file=sys.stderr)
    return outcome


def _records(outcomes: dict[str, tuple[Workload, report.Results]]) -> list[dict[str, Any]]:
    """Return one flat record for each measurement or failure."""
    return [
        {"workload": name, "threads": workload.settings.n_jobs} | entrant._asdict() | asdict(run)
        for name, (workload, results) in outcomes.items()
        for entrant, outcome in results.items()
        for run in ([outcome] if isinstance(outcome, Failure) else outcome)
    ]


if __name__ == "__main__":
    sys.exit(main())
