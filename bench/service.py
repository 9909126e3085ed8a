"""What a service cares for besides speed: starting, memory, many callers and busy cores."""

import importlib
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.binding import BUILD, Counter, Runner, library
from bench.contenders import Workload, onnxruntime_session, seconds_of, tenter_model
from bench.speed import PAUSE_SECONDS, Plan
from bench.worker import Worker, in_new_process

STARTS = 3
SAMPLES = 8
CALLERS = 8
REQUESTS = 4 * CALLERS

# A child's peak starts from its parent's, so the parent is a bare interpreter.
PEAK_KILOBYTES = (
    "import resource, subprocess, sys;"
    "subprocess.check_call(sys.argv[1:], stdout=subprocess.DEVNULL);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def tenter_start(work: Workload, cache: str) -> float:
    library()
    inputs, start = work.inputs(), time.perf_counter()
    runner = Runner(tenter_model(work, cache_dir=cache))
    runner.run(inputs)
    return time.perf_counter() - start


def _onnxruntime_start(work: Workload) -> float:
    importlib.import_module("onnxruntime")
    inputs, start = work.inputs(), time.perf_counter()
    session = onnxruntime_session(work)
    session.run(None, inputs)
    return time.perf_counter() - start


def run_start(plan: Plan) -> bool:
    print("\nload plus first answer, in a new process, s; the ratio is warm over onnxruntime")
    print(f"  {'':20} {'cold':>8} {'warm':>8} {'onnxruntime':>12} {'ratio':>8}")
    for work in plan.located_workloads():
        in_new_process(_onnxruntime_start, work)  # brings the files into memory
        with tempfile.TemporaryDirectory() as cache:
            cold = in_new_process(tenter_start, work, cache)
            turns = [
                (
                    in_new_process(tenter_start, work, cache),
                    in_new_process(_onnxruntime_start, work),
                )
                for _ in range(STARTS)
            ]
        warm, peer = map(statistics.median, zip(*turns, strict=True))
        print(f"  {work!s:20} {cold:8.2f} {warm:8.3f} {peer:12.3f} {warm / peer:8.2f}")
    return True


def _peak_resident_bytes(work: Workload, folder: Path) -> int:
    words = [str(BUILD / "tenter"), "run", str(work.path), f"--threads={work.threads}"]
    words += [f"--cache-dir={folder}/cache", f"--output-dir={folder}"]
    for name, value in work.inputs().items():
        np.save(folder / f"{name}.npy", value)
        words.append(f"--input={name}={folder / name}.npy")
    return 1024 * int(subprocess.check_output([sys.executable, "-S", "-c", PEAK_KILOBYTES, *words]))


def run_memory(plan: Plan) -> bool:
    print("\npeak resident memory of `tenter run`, MB; the ratio is the worse over the sum")
    print(f"  {'':20} {'cold':>8} {'warm':>8} {'weights':>8} {'activations':>12} {'ratio':>8}")
    for work in plan.located_workloads():
        with tempfile.TemporaryDirectory() as folder:
            cold, warm = (_peak_resident_bytes(work, Path(folder)) / 1e6 for _ in range(2))
            runner = Runner(tenter_model(work, cache_dir=f"{folder}/cache"))
            runner.run(work.inputs())
        planned = runner.count(Counter.ACTIVATION_BYTES) / 1e6
        files = (work.path, work.path.with_suffix(".onnx.data"))
        weights = sum(file.stat().st_size for file in files if file.exists()) / 1e6
        ratio = max(cold, warm) / (weights + planned)
        print(f"  {work!s:20} {cold:8.0f} {warm:8.0f} {weights:8.0f} {planned:12.1f} {ratio:8.2f}")
    return True


def _requests_per_second(runners: list[Runner], work: Workload) -> float:
    inputs = work.inputs()

    def serve(runner: Runner) -> None:
        for _ in range(REQUESTS // len(runners)):
            runner.run(inputs)

    with ThreadPoolExecutor(len(runners)) as pool:
        return REQUESTS / seconds_of(lambda: list(pool.map(serve, runners)))


def run_callers(plan: Plan) -> bool:
    print("\nrequests a second, from one compiled model")
    print(f"  {'':20} {'1 caller':>10} {f'{CALLERS} callers':>10} {'ratio':>8}")
    is_sound = True
    for work in plan.located_workloads():
        model = tenter_model(work)
        runners = [Runner(model) for _ in range(CALLERS)]
        for runner in runners:
            runner.run(work.inputs())
        expected = runners[0].output()
        turns = [
            (_requests_per_second(runners[:1], work), _requests_per_second(runners, work))
            for _ in range(plan.rounds)
        ]
        one, many = map(statistics.median, zip(*turns, strict=True))
        is_right = all(np.array_equal(runner.output(), expected) for runner in runners)
        verdict = f"{many / one:.2f}" if is_right else "WRONG"
        print(f"  {work!s:20} {one:10.1f} {many:10.1f} {verdict:>8}")
        is_sound &= is_right
    return is_sound


def _answers_per_second(workers: list[Worker]) -> float:
    time.sleep(PAUSE_SECONDS["cpu"])
    with ThreadPoolExecutor(len(workers)) as pool:
        turns = pool.map(lambda worker: worker.take_turn(SAMPLES), workers)
        return sum(1 / statistics.fmean(seconds) for seconds in turns)


def _idle_share(work: Workload) -> float:
    runner = Runner(tenter_model(work))
    runner.run(work.inputs())
    time.sleep(0.2)  # NumPy's own threads spin at first
    start = time.process_time()
    time.sleep(1)
    return time.process_time() - start


def run_threads(plan: Plan) -> bool:
    work = next(plan.located_workloads())
    teams = {
        "1 thread": [1],
        f"{work.threads} threads": [work.threads],
        f"{4 * work.threads} threads": [4 * work.threads],
        f"2 processes of {work.threads}": [work.threads] * 2,
    }
    workers = {
        name: [Worker("tenter", replace(work, threads=count)) for count in counts]
        for name, counts in teams.items()
    }
    everyone = [worker for team in workers.values() for worker in team]
    for worker in everyone:
        worker.answer.result()
    turns = [[_answers_per_second(team) for team in workers.values()] for _ in range(plan.rounds)]
    for worker in everyone:
        worker.close()
    rates = [statistics.median(each) for each in zip(*turns, strict=True)]
    print(f"\nanswers a second from {work}, and the ratio to one thread")
    for name, rate in zip(teams, rates, strict=True):
        print(f"  {name:20} {rate:8.1f} {rate / rates[0]:8.2f}")
    print(f"  an idle process uses {100 * in_new_process(_idle_share, work):.2f}% of a core")
    return True
