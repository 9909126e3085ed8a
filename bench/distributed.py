"""How much faster two single-threaded ranks train `train_gpt` than one process, on the same global
batch, and how much of their communication the timeline shows beside kernels."""

import argparse
import json
import os
import re
import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).parent.parent
BUILD = Path(os.environ.get("TENTER_BUILD", ROOT / "build"))
KERNELS, WAITS, COLLECTIVES = 1, 2, 3

Span = tuple[float, float]


class Overlap(NamedTuple):
    """Medians over the steps. Times are in milliseconds."""

    bytes_per_step: float
    kernels: float
    under_way: float  # some collective is
    beside_kernels: float  # a part of that
    waiting: float
    hidden_bytes: float  # of the buckets that had landed before they were waited for


def merged(spans: list[Span]) -> list[Span]:
    union: list[Span] = []
    for start, end in sorted(spans):
        if union and start <= union[-1][1]:
            start, end = union[-1][0], max(union.pop()[1], end)
        union.append((start, end))
    return union


def measure_step(events: list[dict[str, Any]]) -> Overlap:
    spans: dict[int, list[Span]] = defaultdict(list)
    for event in events:
        spans[event["tid"]].append((event["ts"] / 1e3, (event["ts"] + event["dur"]) / 1e3))
    sizes = [event["args"]["bytes"] for event in events if event["tid"] == COLLECTIVES]
    flights = merged(spans[COLLECTIVES])
    buckets = zip(sizes, spans[COLLECTIVES], spans[WAITS], strict=True)
    return Overlap(
        sum(sizes),
        sum(end - start for start, end in spans[KERNELS]),
        sum(end - start for start, end in flights),
        sum(max(0, min(a[1], b[1]) - max(a[0], b[0])) for a in flights for b in spans[KERNELS]),
        sum(end - start for start, end in spans[WAITS]),
        sum(size for size, flight, wait in buckets if flight[1] < wait[0]),
    )


def read_overlap(timeline: Path) -> Overlap:
    """Of the later half of the runs, which are all steps."""
    runs = defaultdict(list)
    for event in json.loads(timeline.read_text())["traceEvents"]:
        if event["ph"] == "X":
            runs[event["args"]["run"]].append(event)
    steps = [measure_step(events) for run, events in runs.items() if run >= len(runs) // 2]
    return Overlap(*map(statistics.median, zip(*steps, strict=True)))


def step_milliseconds(ranks: int, flags: list[str]) -> float:
    launcher = ["mpirun", "-n", str(ranks)] if ranks > 1 else []
    command = [*launcher, str(BUILD / "examples/train_gpt"), "/usr/share/common-licenses/GPL-3"]
    as_root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    placing = {  # where the cores are two threads of one, or are fewer than the machine has
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "OMPI_MCA_hwloc_base_binding_policy": "none",
    }
    done = subprocess.run(
        [*command, "--threads=1", "--sample=0", "--time", *flags],
        env={**as_root, **placing, **os.environ},
        capture_output=True,
        text=True,
    )
    if not (found := re.search(r"median_step_ms=(\S+)", done.stdout)):
        raise SystemExit(done.stderr)
    return float(found[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to train_gpt.")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="in which the two take turns")
    parser.add_argument("--timeline", type=Path, help="keep the traces, as PATH.RANK.json")
    options, rest = parser.parse_known_args()
    flags = ["--steps=40", *rest]
    rounds = [
        (step_milliseconds(1, flags), step_milliseconds(options.ranks, flags))
        for _ in range(options.rounds)
    ]
    one, many = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"1 process: {one:.1f} ms a step; {options.ranks} ranks: {many:.1f} ms; {one / many:.2f}x"
    )
    with tempfile.TemporaryDirectory() as folder:
        path = options.timeline or Path(folder, "timeline")
        step_milliseconds(options.ranks, [*flags, f"--timeline={path}"])
        for rank in range(options.ranks):
            found = read_overlap(Path(f"{path}.{rank}.json"))
            print(
                f"rank {rank}: {found.bytes_per_step / 1e6:.2f} MB a step, of which "
                f"{found.hidden_bytes / found.bytes_per_step:.0%} landed before it was needed; "
                f"under way {found.under_way:.1f} ms, {found.beside_kernels:.1f} of them beside "
                f"kernels; {found.waiting:.1f} ms of waiting"
            )


if __name__ == "__main__":
    main()
