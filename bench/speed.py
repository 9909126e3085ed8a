"""The time of one answer. Answers are checked first; then the contenders take turns."""

import statistics
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace

from bench import floor, zoo
from bench.contenders import PYTORCH_PEERS, TENTERS, Workload
from bench.worker import Worker, in_new_process, new_process, process_with_pytorch

TOLERANCES = {"f32": 1e-4, "tf32": 5e-3, "f16": 5e-3, "bf16": 2e-2}
SAMPLES_PER_TURN = 3
# For the last contender's threads to stop spinning.
PAUSE_SECONDS = {"cpu": 0.15, "llvm": 0.15, "opencl": 0.15, "cuda": 0.0}

Heat = tuple[Workload, list[Worker]]  # the first worker's answer is the right one


@dataclass(frozen=True)
class Plan:
    workloads: Sequence[Workload]
    peers: Sequence[str]
    exporter: zoo.Exporter | None
    rounds: int
    wants_floor: bool

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(work.model for work in self.workloads))

    @property
    def names(self) -> list[str]:
        judge = "eager" if self.workloads[0].device == "cuda" else "onnxruntime"
        return list(dict.fromkeys([judge, *self.peers, *TENTERS]))

    def located_workloads(self) -> Iterator[Workload]:
        for work in self.workloads:
            yield replace(work, path=zoo.onnx_file(work.model, work.pretrained, self.exporter))


def heats_one_by_one(plan: Plan) -> Iterator[Heat]:
    for work in plan.located_workloads():
        yield work, [Worker(name, work) for name in plan.names]


def heats_side_by_side(plan: Plan) -> list[Heat]:
    """Every export and every compilation starts as soon as it can. Timing waits for them all.

    Inductor and cuDNN choose kernels by timing them. So what Inductor does in that crowd only fills
    its cache of code, and it starts again on a quiet GPU.
    """
    start = time.perf_counter()
    early = [name for name in plan.names if name in PYTORCH_PEERS]
    late = [name for name in plan.names if name not in early]
    heats = [(work, [Worker(name, work) for name in early]) for work in plan.workloads]
    tuners = [w for _, workers in heats for w in workers if w.name.startswith("inductor")]
    understudies = {worker: process_with_pytorch() for worker in tuners}
    for model, path in zoo.onnx_files(plan.models, plan.workloads[0].pretrained, plan.exporter):
        print(f"{model} is exported, at {time.perf_counter() - start:.0f} s")
        for work, workers in heats:
            if work.model == model:
                workers += [Worker(name, replace(work, path=path)) for name in late]
    wait([worker.answer for _, workers in heats for worker in workers])
    print(f"all are compiled, at {time.perf_counter() - start:.0f} s")
    for worker, understudy in understudies.items():
        worker.give_way_to(understudy)
    print(f"the peers have tuned, one at a time, at {time.perf_counter() - start:.0f} s")
    return heats


def median_seconds(workers: Sequence[Worker], rounds: int, pause: float) -> dict[str, float]:
    samples: dict[str, list[float]] = {worker.name: [] for worker in workers}
    for _ in range(rounds):
        for worker in workers:
            time.sleep(pause)
            samples[worker.name] += worker.take_turn(SAMPLES_PER_TURN)
    return {name: statistics.median(seconds) for name, seconds in samples.items()}


def run_heat(plan: Plan, work: Workload, workers: Sequence[Worker]) -> bool:
    """Prints the heat's results, and says whether all ran and Tenter's answers were right."""
    failures = {worker.name: worker.answer.exception() for worker in workers}
    for name, failure in failures.items():
        if failure:
            print(f"  {name:16} FAILED: {failure!r}")
    if failures[workers[0].name]:
        return False
    expected = workers[0].answer.result()
    timed = [w for w in workers if w.name in [*plan.peers, *TENTERS] and not failures[w.name]]
    errors = {worker.name: zoo.relative_error(worker.answer.result(), expected) for worker in timed}
    wrong = {name for name in TENTERS if errors.get(name, 0) > TOLERANCES[work.precision]}
    seconds = median_seconds(timed, plan.rounds, PAUSE_SECONDS[work.device])
    for name, own in seconds.items():
        peers = [peer for peer in plan.peers if peer in seconds and name in TENTERS]
        ratios = ", ".join(f"{seconds[peer] / own:.2f} x {peer}" for peer in peers)
        verdict = "WRONG" if name in wrong else ratios
        print(f"  {name:16} {1e3 * own:10.3f} ms   error {errors[name]:.1e}   {verdict}".rstrip())
    return not wrong and not any(failures.values())


def close_all(workers: Sequence[Worker]) -> None:
    with ThreadPoolExecutor(max(len(workers), 1)) as pool:
        pool.map(Worker.close, workers)


def run(plan: Plan) -> bool:
    first = plan.workloads[0]
    with new_process() as counter:
        counts = counter.submit(floor.count_work, plan.models) if plan.wants_floor else None
        heats = heats_side_by_side(plan) if first.device == "cuda" else heats_one_by_one(plan)
    if counts:
        limits = in_new_process(floor.measure_limits, first)
        print(f"measured limits: {limits}")
    is_sound = True
    idle: list[Worker] = []
    for work, workers in heats:
        print(f"\n{work}, {work.precision}")
        if counts:
            least = limits.floor_seconds(work, *counts.result()[work.model])
            print(f"  {'floor':16} {1e3 * least:10.3f} ms")
        is_sound &= run_heat(plan, work, workers)
        if first.device == "cuda":  # a process takes seconds to leave a GPU, and would disturb it
            idle += workers
        else:
            close_all(workers)
    close_all(idle)
    return is_sound
