"""The least time that a model could take here: its FLOPs at the peak, or its weights at full speed.

Convolutions count as direct ones, so an algorithm that multiplies less can get below the floor.
"""

import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.contenders import Workload, seconds_of


@dataclass(frozen=True)
class Limits:
    flops_per_second: float
    bytes_per_second: float

    def __str__(self) -> str:
        return (
            f"{self.flops_per_second / 1e9:,.0f} GFLOP/s, {self.bytes_per_second / 1e9:,.0f} GB/s"
        )

    def floor_seconds(self, work: Workload, flops: int, weights: int) -> float:
        weight_bytes = weights * (2 if work.precision in ("bf16", "f16") else 4)
        return max(work.batch * flops / self.flops_per_second, weight_bytes / self.bytes_per_second)


def count_work(models: Sequence[str]) -> dict[str, tuple[int, int]]:
    from bench import modules

    return {name: modules.count_work(name) for name in models}


def _cpu_limits(threads: int) -> Limits:
    flags = ["-O2", "-march=native", "-ffp-contract=fast", "-pthread"]
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "peak"
        subprocess.check_call(["cc", *flags, Path(__file__).with_name("peak.c"), "-o", program])
        return Limits(*map(float, subprocess.check_output([program, str(threads)]).split()))


def _gpu_limits(precision: str) -> Limits:
    import torch

    def best_seconds(work: Callable[[], object]) -> float:
        def stretch() -> None:
            for _ in range(10):
                work()
            torch.cuda.synchronize()

        return min(seconds_of(stretch) for _ in range(3)) / 10

    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    dtype = {"bf16": torch.bfloat16, "f16": torch.float16}.get(precision, torch.float32)
    side = 8192
    matrix = torch.randn(side, side, device="cuda", dtype=dtype)
    block = torch.randn(1 << 28, device="cuda")
    return Limits(
        2 * side**3 / best_seconds(lambda: matrix @ matrix),
        2 * block.nbytes / best_seconds(block.clone),
    )


def measure_limits(work: Workload) -> Limits:
    return _gpu_limits(work.precision) if work.device == "cuda" else _cpu_limits(work.threads)
