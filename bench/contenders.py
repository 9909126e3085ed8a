"""Tenter and its peers, each set up in its best ordinary way behind one interface.

A peer is imported only if it takes part.
"""

import ctypes
import functools
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from bench import zoo
from bench.binding import Model, Runner
from bench.zoo import Array, Inputs

# A GPU's calls are timed in stretches, so that a peer's host overhead hides behind its kernels.
GPU_CALLS = 20


@dataclass(frozen=True)
class Workload:
    model: str
    batch: int
    device: str
    precision: str
    threads: int
    pretrained: bool
    path: Path = Path()  # of the ONNX file, for those that read one

    def __str__(self) -> str:
        return f"{self.model}, batch {self.batch}"

    def inputs(self) -> Inputs:
        return zoo.make_inputs(self.model, self.batch)


@dataclass
class Contender:
    answer: Array
    sample: Callable[[], float]  # the seconds that one more answer takes


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def tenter_model(work: Workload, **options: object) -> Model:
    return Model(
        work.path, device=work.device, precision=work.precision, threads=work.threads, **options
    )


def tenter(work: Workload, fixed: bool = False) -> Contender:
    if work.device == "llvm":
        os.environ["PATH"] = "/nonexistent"  # it must do without a C compiler
    inputs = work.inputs()
    model = tenter_model(work)
    runner = Runner(tenter_model(work, dim=model.dims_of(inputs)) if fixed else model)
    runner.run(inputs)

    def sample() -> float:
        if work.device == "cuda":
            return sum(runner.time_on_device() for _ in range(GPU_CALLS)) / GPU_CALLS
        return seconds_of(lambda: runner.run(inputs))

    return Contender(runner.output(), sample)


def tenter_through_c(work: Workload) -> Contender:
    return tenter(replace(work, device="cpu"))


def tinygrad(work: Workload) -> Contender:
    """Its OpenCL back end under its jit, from host inputs to a host output."""
    os.environ["DEV"] = "CL"
    from tinygrad import Tensor, TinyJit
    from tinygrad.nn.onnx import OnnxRunner

    model, inputs = OnnxRunner(work.path).to("CL"), work.inputs()
    traced = TinyJit(lambda **given: next(iter(model(given).values())).realize())

    def run() -> Any:
        return traced(**{name: Tensor(value).realize() for name, value in inputs.items()}).numpy()

    for _ in range(2):  # compiles, records
        run()
    return Contender(run(), lambda: seconds_of(run))


def onnxruntime_session(work: Workload) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = work.threads
    return onnxruntime.InferenceSession(work.path, options, providers=["CPUExecutionProvider"])


def onnxruntime(work: Workload) -> Contender:
    run = functools.partial(onnxruntime_session(work).run, None, work.inputs())
    return Contender(run()[0], lambda: seconds_of(run))


def openvino(work: Workload) -> Contender:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # so it reports no usage
    import openvino

    core, inputs = openvino.Core(), work.inputs()
    model = core.read_model(work.path)
    model.reshape({name: list(value.shape) for name, value in inputs.items()})
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",  # its default is bf16 where the CPU has that
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": work.threads,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    run = functools.partial(request.infer, inputs, share_inputs=True, share_outputs=True)
    return Contender(np.array(run()[0]), lambda: seconds_of(run))


def _keep_freed_memory() -> None:
    """Else PyTorch spends much of each large operation on the CPU in page faults."""
    trim_threshold, most_mappings = -1, -4  # from malloc.h
    ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
    ctypes.CDLL(None).mallopt(most_mappings, 0)


def _pytorch_call(work: Workload, precision: str) -> tuple[Any, list[Any]]:
    import torch

    from bench.modules import make_module

    torch.set_grad_enabled(False)
    torch.set_num_threads(work.threads)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
    dtype = {"bf16": torch.bfloat16, "f16": torch.float16}.get(precision, torch.float32)
    layout = {"dtype": dtype, "memory_format": torch.channels_last}
    module = make_module(work.model, work.pretrained).to(work.device, **layout)
    arguments = [torch.from_numpy(value).to(work.device) for value in work.inputs().values()]
    return module, [value.to(**layout) if value.ndim == 4 else value for value in arguments]


def _pytorch_contender(work: Workload, module: Any, arguments: list[Any]) -> Contender:
    import torch

    def stretch_on_gpu() -> None:
        for _ in range(GPU_CALLS):
            module(*arguments)
        torch.cuda.synchronize()

    def sample() -> float:
        if work.device == "cuda":
            return seconds_of(stretch_on_gpu) / GPU_CALLS
        return seconds_of(lambda: module(*arguments))

    return Contender(module(*arguments).float().cpu().numpy(), sample)


def eager(work: Workload) -> Contender:
    """Always in float32, since it judges the others' answers on a GPU."""
    return _pytorch_contender(work, *_pytorch_call(work, "f32"))


def inductor(work: Workload, frozen: bool = False) -> Contender:
    import torch
    from torch._inductor import config, cpu_vec_isa

    if work.device == "cpu":
        _keep_freed_memory()
        if not cpu_vec_isa.pick_vec_isa():
            raise RuntimeError("Inductor's vector probe failed, so it would emit scalar code")
    config.freezing = frozen
    config.autotune_local_cache = False  # another process may have tuned on a busy GPU
    torch.backends.cudnn.benchmark = True
    module, arguments = _pytorch_call(work, work.precision)
    mode = "reduce-overhead" if work.device == "cuda" else None  # CUDA graphs
    compiled = torch.compile(module, mode=mode, dynamic=False)
    for _ in range(3):  # compiles, warms up, records
        compiled(*arguments)
    return _pytorch_contender(work, compiled, arguments)


Builder = Callable[[Workload], Contender]

TENTERS: dict[str, Builder] = {
    "tenter": tenter,
    "tenter-fixed": functools.partial(tenter, fixed=True),
}
ONNX_PEERS: dict[str, Builder] = {"onnxruntime": onnxruntime, "openvino": openvino}
PYTORCH_PEERS: dict[str, Builder] = {
    "eager": eager,
    "inductor": inductor,
    "inductor-frozen": functools.partial(inductor, frozen=True),
}
BACK_END_PEERS: dict[str, Builder] = {"tenter-cpu": tenter_through_c, "tinygrad": tinygrad}
PEERS = ONNX_PEERS | PYTORCH_PEERS | BACK_END_PEERS
BUILDERS = TENTERS | PEERS
