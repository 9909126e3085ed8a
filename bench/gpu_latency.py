"""What a GPU's user waits for: the next token, and the first answer from an empty cache."""

import ctypes
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench import service, training
from bench.binding import BUILD
from bench.contenders import Workload, seconds_of
from bench.speed import Plan
from bench.worker import in_new_process

LLAMA = Path(__file__).parent / "configs" / "llama-3.2-1b.json"
TEXT_LENGTHS = (256, 4096)

# Tenter's cache is a new folder, and this turns off NVIDIA's own.
NO_CUDA_CACHE = {"CUDA_CACHE_DISABLE": "1"}


def _call(name: str, *arguments: object) -> None:
    if result := getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments):
        raise RuntimeError(f"{name} failed with {result}")


def _create_context() -> None:
    """The primary one, which Tenter then finds ready."""
    context = ctypes.c_void_p()
    _call("cuInit", 0)
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    _call("cuCtxSetCurrent", context)


# ---- Decoding


def _copy_bytes_per_second() -> float:
    """Counting what is read and what is written."""
    _create_context()
    size, repeats = ctypes.c_size_t(1 << 30), 20
    source, target = ctypes.c_void_p(), ctypes.c_void_p()
    for block in (source, target):
        _call("cuMemAlloc_v2", ctypes.byref(block), size)

    def stretch() -> None:
        for _ in range(repeats):
            _call("cuMemcpyDtoD_v2", target, source, size)
        _call("cuCtxSynchronize")

    return 2 * size.value * repeats / min(seconds_of(stretch) for _ in range(3))


def count_streamed_weights(config: dict[str, Any]) -> int:
    """Those of the matrices that each token goes through."""
    width: int = config["hidden_size"]
    keys = width // config["num_attention_heads"] * config["num_key_value_heads"]
    layer = width * (2 * width + 2 * keys + 3 * config["intermediate_size"])
    return int(config["num_hidden_layers"] * layer + config["vocab_size"] * width)


def _tokens_per_second(length: int, precision: str) -> float:
    words = [str(BUILD / "tenter"), "generate", str(LLAMA), "--seeded-weights", "--device=cuda"]
    words += [f"--precision={precision}", f"--measure=0,{length}", "--json"]
    words += [f"--runs={max(1024 // length, 1)}"]
    return float(json.loads(subprocess.check_output(words))["decode_tokens_per_s"])


def run_decode(plan: Plan) -> bool:
    precision = plan.workloads[0].precision
    weights = count_streamed_weights(json.loads(LLAMA.read_text()))
    weight_bytes = weights * (2 if "16" in precision else 4)
    bandwidth = in_new_process(_copy_bytes_per_second)
    print(f"\ndecoding with Llama-3.2-1B's shape, {precision}")
    print(f"  a copy moves {bandwidth / 1e12:.2f} TB/s")
    for length in TEXT_LENGTHS:
        speed = _tokens_per_second(length, precision)
        streamed = speed * weight_bytes
        print(
            f"  {length:5} tokens {speed:8.1f} tokens/s   weights at {streamed / 1e12:.2f} TB/s"
            f"   {streamed / bandwidth:.1%} of the copy"
        )
    return True


# ---- Compiling


def _first_answer(work: Workload, cache: str) -> float:
    os.environ.update(NO_CUDA_CACHE)
    _create_context()
    return service.tenter_start(work, cache)


def _first_training_step(work: Workload, cache: str) -> float:
    """The example is a process of its own, so a bare one that creates a context is taken off."""
    bare = "import ctypes as c; d = c.CDLL('libcuda.so.1'); d.cuInit(0); "
    bare += "d.cuDevicePrimaryCtxRetain(c.byref(c.c_void_p()), 0)"
    context = seconds_of(lambda: subprocess.check_call([sys.executable, "-S", "-c", bare]))
    command = training.command_for(training.GPT_2, work.device, work.threads, steps=1)
    environment = os.environ | NO_CUDA_CACHE | {"TENTER_CACHE_DIR": cache}
    start = time.perf_counter()
    subprocess.check_call(command, env=environment, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start - context


def run_compile(plan: Plan) -> bool:
    print("\nload plus first answer, in a new process, less the creation of a context, s")
    print(f"  {'':24} {'cold':>8} {'warm':>8}")
    batch = plan.workloads[0].batch
    models = replace(plan, workloads=[work for work in plan.workloads if work.batch == batch])
    jobs = [(str(work), _first_answer, work) for work in models.located_workloads()]
    for name, measure, work in [*jobs, ("a step of GPT-2", _first_training_step, jobs[0][2])]:
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = (in_new_process(measure, work, cache) for _ in range(2))
        print(f"  {name:24} {cold:8.2f} {warm:8.2f}")
    return True
