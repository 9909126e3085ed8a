"""Times torch.compile with Tenter and with default Inductor: the first call, and the steady state.

Each has a process of its own and empty caches. The first call includes PyTorch's tracing, and its
answer is checked against eager mode. Then they take turns. A ratio above 1 favours Tenter.
"""

import argparse
import contextlib
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from bench.binding import BUILD
from bench.worker import new_process

MODELS = ("resnet50", "efficientnet_b0", "vit", "bert", "gpt2", "llama")
CONTENDERS: dict[str, dict[str, Any]] = {
    "tenter": {"backend": "tenter", "options": {"allow_fallback": False}},
    "tenter-folded": {"backend": "tenter", "options": {"consteval_parameters": True}},
    "inductor": {"backend": "inductor"},
    "eager": {"disable": True},
}
TURN_SECONDS = 0.4
PAUSE_SECONDS = 0.25  # for the last turn's threads to stop spinning

_step: Callable[[], Any]  # in a worker, the one that it times


def _timed_step() -> tuple[float, Any]:
    import torch

    start = time.perf_counter()
    answer = _step()
    if answer.is_cuda:
        torch.cuda.synchronize()
    return time.perf_counter() - start, answer


def _first_call(contender: str, name: str, plan: argparse.Namespace, caches: str) -> float:
    global _step
    for variable in (
        "TENTER_CACHE_DIR",
        "TORCHINDUCTOR_CACHE_DIR",
        "TRITON_CACHE_DIR",
        "CUDA_CACHE_PATH",
        "TMPDIR",
    ):
        os.environ[variable] = tempfile.mkdtemp(dir=caches)
    tempfile.tempdir = None  # Inductor keeps precompiled headers there
    sys.path.insert(0, str(BUILD / "python"))
    import torch

    from bench import torch_models

    torch.set_num_threads(plan.threads)
    torch.set_grad_enabled(plan.training)
    torch.backends.cudnn.allow_tf32 = False
    model = torch_models.make_model(name).to(plan.device).eval()
    if plan.training:
        torch_models.switch_dropout_off(model)
    inputs = [x.to(plan.device) for x in torch_models.make_inputs(name, plan.batch)]
    expected = model(*inputs).detach()
    compiled = torch.compile(model, **CONTENDERS[contender])

    def step() -> Any:
        answer = compiled(*inputs)
        if plan.training:
            answer.square().mean().backward()
            model.zero_grad()
        return answer

    _step = step
    seconds, answer = _timed_step()
    if not (answer - expected).abs().max() <= 1e-3 * expected.abs().max():
        raise RuntimeError(f"{contender} gives {name} another answer than eager mode")
    if contender == "inductor" and plan.device == "cpu":
        from torch._inductor import cpu_vec_isa, metrics

        if not (cpu_vec_isa.pick_vec_isa() and metrics.generated_cpp_vec_kernel_count):
            raise RuntimeError("Inductor made no vector kernel, so the comparison would be unfair")
    return seconds


def _take_turn() -> list[float]:
    _timed_step()  # wakes its threads and refills the caches
    times: list[float] = []
    while sum(times) < TURN_SECONDS:
        times.append(_timed_step()[0])
    return times


def _row(name: str, title: str, times: dict[str, float]) -> str:
    ours = next(iter(times.values()))
    cells = (f"{who} {time:8.2f} ({time / ours:.2f})" for who, time in times.items())
    return f"{name:16}{title:16}{'   '.join(cells)}"


def compare(name: str, plan: argparse.Namespace) -> None:
    with contextlib.ExitStack() as stack:
        caches = stack.enter_context(tempfile.TemporaryDirectory())
        workers: dict[str, ProcessPoolExecutor] = {
            who: stack.enter_context(new_process()) for who in plan.contenders
        }
        first = {
            who: worker.submit(_first_call, who, name, plan, caches).result()
            for who, worker in workers.items()
        }
        print(_row(name, "first call, s", first), flush=True)
        samples: dict[str, list[float]] = {who: [] for who in workers}
        for _ in range(plan.rounds):
            for who, worker in workers.items():
                time.sleep(PAUSE_SECONDS)
                samples[who] += worker.submit(_take_turn).result()
        medians = {who: 1e3 * statistics.median(times) for who, times in samples.items()}
        print(_row(name, "steady, ms", medians), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.torch_compile", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument(
        "--contenders",
        nargs="+",
        choices=CONTENDERS,
        default=["tenter", "inductor"],
        help="ratios are to the first",
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--training", action="store_true", help="time the backward pass too")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5, help="turns that each contender takes")
    plan = parser.parse_args()
    for name in plan.models:
        compare(name, plan)


if __name__ == "__main__":
    main()
