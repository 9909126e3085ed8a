"""Single kernels in bf16 on a GPU, beside what PyTorch has for them: cuBLAS, cuDNN, or a copy.

Both sides are timed on the same random data: as repeats within one CUDA graph, or for gradients,
which autograd issues, on one stream.
"""

import math
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench.binding import BUILD, Model, Runner
from bench.speed import TOLERANCES, Plan

DEVICE = "cuda"
REPEATS = 10

# Rows, columns, depth, and whether each operand lies as written (n) or transposed (t). A linear
# layer is nt, the gradient of its input nn, and that of its weight tn.
PRODUCTS = {
    "GPT-2": [
        (32768, 2304, 768, "nt"),
        (32768, 768, 3072, "nt"),
        (32768, 768, 2304, "nn"),
        (3072, 768, 32768, "tn"),
        (768, 768, 32768, "tn"),
        (2048, 50257, 768, "nt"),
        (2048, 768, 50257, "nn"),
    ],
    "BERT": [
        (128, 2304, 768, "nt"),
        (128, 768, 3072, "nt"),
        (8192, 768, 768, "nt"),
        (8192, 3072, 768, "nt"),
    ],
    "ViT": [(197, 3072, 768, "nt"), (12608, 768, 3072, "nt")],
    "Llama": [
        (4096, 4096, 4096, "nt"),
        (2048, 14336, 4096, "nt"),
        (2048, 4096, 14336, "nn"),
        (14336, 4096, 2048, "tn"),
        (16, 14336, 4096, "nt"),
        (1, 4096, 14336, "nt"),
    ],
    "ResNet": [(64, 1000, 2048, "nt")],
}
WITH_GELU = [(8192, 3072, 768), (32768, 3072, 768), (4096, 4096, 4096)]
ATTENTIONS = [(4, 16, 4096, 64), (4, 16, 4096, 128)]
BACKWARD_PEERS = {"flash": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}
CHAIN = (16384, 4096)


@dataclass(frozen=True)
class Case:
    name: str
    shapes: dict[str, tuple[int, ...]]  # of the inputs
    nodes: str  # in ONNX's text format; the output is y
    function: Callable[..., Any]  # the same in PyTorch
    work: float  # in FLOPs, or for a chain in bytes


def product(model: str, rows: int, columns: int, depth: int, layout: str) -> Case:
    turns_a, turns_b = (letter == "t" for letter in layout)
    return Case(
        f"{model} {rows}x{columns}x{depth} {layout}",
        {
            "a": (depth, rows) if turns_a else (rows, depth),
            "b": (columns, depth) if turns_b else (depth, columns),
        },
        f"y = Gemm<transA = {turns_a:d}, transB = {turns_b:d}>(a, b)",
        lambda a, b: (a.T if turns_a else a) @ (b.T if turns_b else b),
        2 * rows * columns * depth,
    )


def with_gelu(rows: int, columns: int, depth: int) -> Case:
    return Case(
        f"{rows}x{columns}x{depth}",
        {"a": (rows, depth), "b": (columns, depth), "bias": (columns,)},
        'sums = Gemm<transB = 1>(a, b, bias) y = Gelu<approximate = "tanh">(sums)',
        lambda a, b, bias: torch._addmm_activation(bias, a, b.T, use_gelu=True),
        2 * rows * columns * depth,
    )


def attention(*shape: int) -> Case:
    def by_cudnn(q: Any, k: Any, v: Any) -> Any:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    return Case(
        "x".join(map(str, shape)),
        dict.fromkeys("qkv", shape),
        "y = Attention<is_causal = 1>(q, k, v)",
        by_cudnn,
        2 * math.prod(shape) * shape[2],
    )


def chains() -> Iterator[Case]:
    row, size = CHAIN[1:], 2 * math.prod(CHAIN)
    yield Case(
        "bias and GELU",
        {"x": CHAIN, "bias": row},
        "sum = Add(x, bias) y = Gelu(sum)",
        lambda x, bias: functional.gelu(x + bias),
        2 * size,
    )
    yield Case(
        "layer norm",
        {"x": CHAIN, "scale": row, "bias": row},
        "y = LayerNormalization(x, scale, bias)",
        lambda x, scale, bias: functional.layer_norm(x, row, scale, bias),
        2 * size,
    )
    yield Case("softmax", {"x": CHAIN}, "y = Softmax(x)", lambda x: x.softmax(-1), 2 * size)
    yield Case(
        "add and RMS norm",
        {"x": CHAIN, "more": CHAIN, "scale": row},
        "sum = Add(x, more) y = RMSNormalization(sum, scale)",
        lambda x, more, scale: functional.rms_norm(x + more, row, scale, 1e-5),
        3 * size,
    )


def start_runner(case: Case, inputs: list[Any]) -> Runner:
    """Returns after the first run."""
    ports = ", ".join(f"bfloat16{list(shape)} {name}" for name, shape in case.shapes.items())
    heading = '<ir_version: 10, opset_import: ["": 23]>'
    text = f"{heading} case ({ports}) => (bfloat16[] y) {{ {case.nodes} }}"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "case.onnx"
        onnx.save(onnx.parser.parse_model(text), path)
        runner = Runner(Model(path, device="cuda"))
    arrays = [value.view(torch.int16).cpu().numpy().view("V2") for value in inputs]
    runner.run(dict(zip(case.shapes, arrays, strict=True)))
    return runner


def graph_timer(work: Callable[[], object]) -> Callable[[], float]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(REPEATS):
            work()
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def seconds() -> float:
        graph.replay()
        start.record()
        graph.replay()
        stop.record()
        stop.synchronize()
        return float(1e-3 * start.elapsed_time(stop) / REPEATS)

    return seconds


def compare(case: Case, inputs: list[Any], runner: Runner, peer: str, rounds: int) -> float:
    """Prints a row. Returns the peer's time over Tenter's, or NaN if Tenter's answer is wrong."""
    expected = case.function(*inputs).float()
    actual = torch.from_numpy(runner.output().view("i2")).to(DEVICE).view(torch.bfloat16)
    error = float((actual - expected).abs().max() / expected.abs().max())
    if peer == "a copy":
        block = torch.randn(int(case.work) // 8, device=DEVICE)
        time_peer = graph_timer(block.clone)
    else:
        time_peer = graph_timer(lambda: case.function(*inputs))
    turns = [(runner.time_kernels(), time_peer()) for _ in range(rounds)]
    own, theirs = map(statistics.median, zip(*turns, strict=True))
    ratio = theirs / own if error <= TOLERANCES["bf16"] else math.nan
    rate = f"{case.work / own / 1e12:7.2f} {'TB/s' if peer == 'a copy' else 'TFLOP/s'}"
    print(f"  {case.name:28} {1e6 * own:8.1f} us {rate}   error {error:.1e}   {ratio:.2f} x {peer}")
    return ratio


def run_family(title: str, peer: str, cases: list[Case], rounds: int) -> bool:
    inputs = [
        [torch.randn(shape, device=DEVICE).bfloat16() for shape in case.shapes.values()]
        for case in cases
    ]
    with ThreadPoolExecutor() as pool:
        runners = list(pool.map(start_runner, cases, inputs))
    print(f"\n{title}")
    ratios = [compare(*each, peer, rounds) for each in zip(cases, inputs, runners, strict=True)]
    mean = math.exp(statistics.fmean(map(math.log, ratios)))
    print(f"  geometric mean {mean:.2f}, least {min(ratios):.2f}")
    return not math.isnan(mean)


def backward_pass(attend: Callable[..., Any], inputs: list[Any]) -> Callable[[], Any]:
    *operands, slopes = inputs
    y = attend(*operands, is_causal=True)
    return lambda: torch.autograd.grad(y, operands, slopes, retain_graph=True)


def stream_seconds(work: Callable[[], object]) -> float:
    """The first call keeps the GPU busy while the others are queued."""
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    work()
    start.record()
    for _ in range(REPEATS):
        work()
    stop.record()
    stop.synchronize()
    return float(1e-3 * start.elapsed_time(stop) / REPEATS)


def compare_backward(shape: tuple[int, ...], rounds: int) -> bool:
    """Each side is all that autograd runs. Tenter's comes from torch.compile."""
    attend = functional.scaled_dot_product_attention
    inputs = [torch.randn(shape, device=DEVICE).bfloat16().requires_grad_(n < 3) for n in range(4)]
    compiled = torch.compile(
        lambda q, k, v, is_causal: attend(q, k, v, is_causal=is_causal),
        backend="tenter",
        dynamic=False,
        options={"allow_fallback": False},
    )
    with torch._functorch.config.patch(donated_buffer=False):
        passes = {"tenter": backward_pass(compiled, inputs)}
        actual = torch.stack(passes["tenter"]()).float()
    for name, backend in BACKWARD_PEERS.items():
        with sdpa_kernel(backend):
            passes[name] = backward_pass(attend, inputs)
    expected = torch.stack(passes["flash"]()).float()
    error = float((actual - expected).abs().max() / expected.abs().max())
    turns = [[stream_seconds(work) for work in passes.values()] for _ in range(rounds)]
    own, *theirs = map(statistics.median, zip(*turns, strict=True))
    rate = 5 * math.prod(shape) * shape[2] / own / 1e12
    ratios = ", ".join(f"{t / own:.2f} x {n}" for n, t in zip(BACKWARD_PEERS, theirs, strict=True))
    name = "x".join(map(str, shape))
    print(f"  {name:28} {1e6 * own:8.1f} us {rate:7.2f} TFLOP/s   error {error:.1e}   {ratios}")
    return error <= TOLERANCES["bf16"]


def run(plan: Plan) -> bool:
    families = [
        ("products", "cuBLAS", [product(m, *sizes) for m in PRODUCTS for sizes in PRODUCTS[m]]),
        ("products with a bias and GELU", "cuBLASLt", [with_gelu(*sizes) for sizes in WITH_GELU]),
        ("causal attention", "cuDNN", [attention(*shape) for shape in ATTENTIONS]),
        (f"chains over {CHAIN[0]}x{CHAIN[1]}", "a copy", list(chains())),
    ]
    verdicts = [run_family(*family, plan.rounds) for family in families]
    sys.path.insert(0, str(BUILD / "python"))
    print("\nthe gradients of causal attention")
    verdicts += [compare_backward(shape, plan.rounds) for shape in ATTENTIONS]
    return all(verdicts)
