"""From repeated measurements to ratios, verdicts and tables."""

from dataclasses import dataclass
from statistics import median
from typing import Self

from benchmarks import markdown
from benchmarks.isolation import Failure
from benchmarks.jobs import Measurement
from benchmarks.libraries import LIBRARIES, OURS, Grower
from benchmarks.workloads import Entrant, Workload

LOSS_TOLERANCE = 0.005
UNKNOWN = "n/a"

Results = dict[Entrant, list[Measurement] | Failure]


@dataclass(frozen=True)
class Figures:
    """Medians over repeats; `spread` is the range of the times as a fraction of their median."""

    seconds: float
    spread: float | None
    memory: float | None
    loss: float

    @classmethod
    def of(cls, runs: list[Measurement]) -> Self:
        """Summarise one entrant's repeats."""
        times = [run.seconds for run in runs]
        sizes = [run.memory for run in runs if run.memory is not None]
        return cls(
            median(times),
            (max(times) - min(times)) / median(times) if len(runs) > 1 else None,
            median(sizes) if sizes else None,
            median(run.loss for run in runs),
        )


def workload_table(results: Results) -> str:
    """Tabulate a workload, with times also as multiples of that of bonsai's first grower."""
    finished = _finished(results)
    ours = next((each for entrant, each in finished.items() if entrant.library == OURS), None)
    rows = [
        [
            str(entrant),
            duration(each.seconds),
            UNKNOWN if each.spread is None else f"{each.spread:.0%}",
            f"{each.seconds / ours.seconds:.2f}x" if ours else UNKNOWN,
            megabytes(each.memory),
            f"{each.loss:.5g}",
        ]
        for entrant, each in finished.items()
    ]
    failures = [
        f"\n- {entrant}: {outcome.reason}"
        for entrant, outcome in results.items()
        if isinstance(outcome, Failure)
    ]
    header = ["Library", "Time", "Spread", "Time / bonsai", "Memory added", "Test loss"]
    return markdown.table(header, rows) + ("\n" if failures else "") + "".join(failures)


def summary_table(outcomes: dict[str, tuple[Workload, Results]]) -> str:
    """Tabulate each of bonsai's growers, on each workload, against its targets."""
    header = [
        "Workload",
        "Grower",
        "Fastest peer",
        "Speed-up",
        "Target",
        "Loss / best peer of the same tree type",
        "Memory / leanest peer",
        "Verdict",
    ]
    rows = [
        [name, grower, *standing(workload, grower, results)]
        for name, (workload, results) in outcomes.items()
        for grower in workload.growers
    ]
    return markdown.table(header, rows)


def standing(workload: Workload, grower: Grower, results: Results) -> list[str]:
    """Return the summary's cells, from the fastest peer to the verdict, for one grower."""
    finished = _finished(results)
    field = workload.field_for(grower, LIBRARIES)
    peers = {entrant: finished[entrant] for entrant in field if entrant in finished}
    ours = peers.pop(Entrant(OURS, grower), None)
    if ours is None or not peers:
        return [UNKNOWN] * 5 + ["nothing to compare"]

    fastest = min(peers, key=lambda entrant: peers[entrant].seconds)
    speedup = peers[fastest].seconds / ours.seconds
    misses = ["speed"] if speedup < workload.target else []

    target = f"{workload.target:g}x"
    if workload.most_seconds is not None:
        target += f", {duration(workload.most_seconds)}"
        if ours.seconds > workload.most_seconds:
            misses.append("latency")

    loss = UNKNOWN
    if alike := [entrant for entrant in peers if entrant.same_tree(grower)]:
        best = min(alike, key=lambda entrant: peers[entrant].loss)
        excess = ours.loss / peers[best].loss - 1
        loss = f"{excess:+.2%} ({best.library})"
        if not excess <= LOSS_TOLERANCE:
            misses.append("loss")

    memory = UNKNOWN
    leanest = min((each.memory for each in peers.values() if each.memory is not None), default=None)
    if ours.memory is not None and leanest is not None:
        memory = f"{megabytes(ours.memory)} / {megabytes(leanest)}"
        if workload.lean and ours.memory > leanest:
            misses.append("memory")

    verdict = "misses " + ", ".join(misses) if misses else "met"
    if absent := [each.library for each in field if each not in finished]:
        verdict += f" (without {', '.join(absent)})"
    return [str(fastest), f"{speedup:.2f}x", target, loss, memory, verdict]


def duration(seconds: float) -> str:
    """Format a time in the unit that suits it."""
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} µs"


def megabytes(size: float | None) -> str:
    return UNKNOWN if size is None else f"{size / 1e6:.0f} MB"


def _finished(results: Results) -> dict[Entrant, Figures]:
    return {
        entrant: Figures.of(outcome)
        for entrant, outcome in results.items()
        if not isinstance(outcome, Failure)
    }
