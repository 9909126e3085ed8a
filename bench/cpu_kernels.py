"""Single float32 kernels on the CPU: products beside MKL, OpenBLAS and ONNX Runtime, and chains of
memory-bound operations beside the measured bandwidth.

Where the right operand is a weight, Tenter and ONNX Runtime both get it as a constant. Every
contender has its inputs and its result bound beforehand.
"""

import functools
import math
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch

from bench import floor
from bench.binding import Runner
from bench.contenders import Workload, onnxruntime_session, seconds_of, tenter_model
from bench.speed import PAUSE_SECONDS, TOLERANCES, Plan
from bench.zoo import Array, Inputs, relative_error

# Rows, columns and depth. A weight is constant; the others say how two variables lie, as written
# (n) or transposed (t).
PRODUCTS = {
    "MiniLM": [
        (128, 1152, 384),
        (128, 384, 384),
        (128, 1536, 384),
        (128, 384, 1536),
        (23, 1536, 384),
    ],
    "BERT": [(384, 768, 768), (384, 3072, 768), (77, 768, 3072)],
    "ViT": [(197, 2304, 768), (197, 3072, 768), (197, 768, 3072)],
    "GPT-2": [(128, 50257, 768), (1, 2304, 768), (1, 768, 3072), (8, 3072, 768)],
    "Llama": [(1, 8192, 2048), (64, 2048, 8192)],
    "ResNet": [
        (3136, 256, 64),
        (784, 128, 512),
        (196, 1024, 256),
        (49, 512, 2048),
        (1, 1000, 2048),
    ],
    "MobileNet": [(12544, 96, 16), (3136, 24, 144), (196, 576, 96)],
}
VARIABLE_PRODUCTS = {
    "GPT-2": [(512, 768, 3072, "nt"), (512, 3072, 768, "nn"), (768, 3072, 512, "tn")],
    "small GPT": [(512, 128, 2048, "tn")],
    "ViT": [(197, 197, 64, "nt")],
}
LARGE = (2048, 2048, 2048)
CHAIN = (4096, 4096)
CHAINS = {  # the nodes, and how many arrays of that size they read and write
    "bias and GELU": ("sum = Add(x, row) y = Gelu(sum)", 2),
    "layer norm": ("y = LayerNormalization(x, row, row)", 2),
    "softmax": ("y = Softmax(x)", 2),
    "add and RMS norm": ("sum = Add(x, more) y = RMSNormalization(sum, row)", 3),
}
TURN_SECONDS = 0.03

Call = Callable[[], object]


def random(shape: tuple[int, ...]) -> Array:
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


def start(work: Workload, nodes: str, inputs: Inputs, constants: Inputs) -> dict[str, Call]:
    """Tenter and ONNX Runtime, after checking that they agree."""
    ports = ", ".join(f"float{list(value.shape)} {name}" for name, value in inputs.items())
    heading = '<ir_version: 10, opset_import: ["": 23]>'
    model = onnx.parser.parse_model(f"{heading} case ({ports}) => (float[] y) {{ {nodes} }}")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(value, name) for name, value in constants.items()
    )
    with tempfile.TemporaryDirectory() as folder:
        work = replace(work, path=Path(folder) / "case.onnx")
        onnx.save(model, work.path)
        runner, session = Runner(tenter_model(work)), onnxruntime_session(work)
    runner.run(inputs)
    if relative_error(runner.output(), session.run(None, inputs)[0]) > TOLERANCES["f32"]:
        raise ArithmeticError(f"Tenter's answer to {nodes} is wrong")
    bound = session.io_binding()
    for name, value in inputs.items():
        bound.bind_cpu_input(name, value)
    result = onnxruntime.OrtValue.ortvalue_from_numpy(runner.output())
    bound.bind_ortvalue_output("y", result)
    return {
        "tenter": lambda: runner.run({}),
        "onnxruntime": lambda: (session.run_with_iobinding(bound), result),
    }


def race(calls: dict[str, Call], rounds: int) -> dict[str, float]:
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(PAUSE_SECONDS["cpu"])
            call()
            end = time.perf_counter() + TURN_SECONDS
            samples[name].append(seconds_of(call))
            while time.perf_counter() < end:
                samples[name].append(seconds_of(call))
    return {name: statistics.median(seconds) for name, seconds in samples.items()}


def time_product(
    plan: Plan, rows: int, columns: int, depth: int, layout: str = ""
) -> dict[str, float]:
    turns_a, turns_b = (letter == "t" for letter in layout or "nn")
    a = random((depth, rows) if turns_a else (rows, depth))
    b = random((columns, depth) if turns_b else (depth, columns))
    nodes = f"y = Gemm<transA = {turns_a:d}, transB = {turns_b:d}>(a, b)"
    inputs, constants = ({"a": a, "b": b}, {}) if layout else ({"a": a}, {"b": b})
    calls = start(plan.workloads[0], nodes, inputs, constants)
    left, right = a.T if turns_a else a, b.T if turns_b else b
    result = np.empty((rows, columns), np.float32)
    calls["OpenBLAS"] = functools.partial(np.matmul, left, right, out=result)
    *operands, out = map(torch.from_numpy, (left, right, result))
    calls["MKL"] = functools.partial(torch.mm, *operands, out=out)
    return race(calls, plan.rounds)


def report_product(name: str, sizes: tuple[int, ...], seconds: dict[str, float]) -> float:
    own = seconds.pop("tenter")
    best = min(seconds, key=lambda peer: seconds[peer])
    rate = 2 * math.prod(sizes) / own / 1e9
    label = f"{name} {'x'.join(map(str, sizes))}"
    print(
        f"  {label:30} {1e6 * own:9.1f} us {rate:6.1f} GFLOP/s   {seconds[best] / own:.2f} x {best}"
    )
    return seconds[best] / own


def run(plan: Plan) -> bool:
    work = plan.workloads[0]
    torch.set_num_threads(work.threads)
    limits = floor.measure_limits(work)
    print(f"\nproducts; the measured limits are {limits}")
    seconds = time_product(plan, *LARGE)
    share = 2 * math.prod(LARGE) / seconds["tenter"] / limits.flops_per_second
    report_product(f"{share:.0%} of the peak:", LARGE, seconds)
    ratios = [
        report_product(model, sizes, time_product(plan, *sizes))
        for model in PRODUCTS
        for sizes in PRODUCTS[model]
    ]
    ratios += [
        report_product(f"{model} {case[3]}", case[:3], time_product(plan, *case))
        for model in VARIABLE_PRODUCTS
        for case in VARIABLE_PRODUCTS[model]
    ]
    print(f"  geometric mean of {len(ratios)}: {statistics.geometric_mean(ratios):.2f}")

    print(f"\nchains over {CHAIN[0]}x{CHAIN[1]}")
    for name, (nodes, arrays) in CHAINS.items():
        inputs = {key: random(CHAIN) for key in ("x", "more")[: arrays - 1]}
        seconds = race(start(work, nodes, inputs, {"row": random(CHAIN[1:])}), plan.rounds)
        rate = arrays * inputs["x"].nbytes / seconds["tenter"]
        print(
            f"  {name:30} {1e3 * seconds['tenter']:6.2f} ms {rate / 1e9:5.1f} GB/s,"
            f" {rate / limits.bytes_per_second:.0%} of the bandwidth"
            f"   {seconds['onnxruntime'] / seconds['tenter']:.2f} x onnxruntime"
        )
    return True
