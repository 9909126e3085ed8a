"""The time of a training step of each example, beside the same in PyTorch eager or Inductor.

The contenders take turns. A step includes sending the batch and reading the loss back. PyTorch gets
fused AdamW, scaled_dot_product_attention, a malloc that keeps its memory, and the faster layout.
"""

import os
import re
import statistics
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.binding import BUILD
from bench.speed import PAUSE_SECONDS, Plan
from bench.worker import new_process

TEXT = Path(__file__)  # any text will do
MALLOC_SETTINGS = {"MALLOC_TRIM_THRESHOLD_": str(1 << 40), "MALLOC_MMAP_MAX_": "0"}
STEPS_PER_TURN = 21


@dataclass(frozen=True)
class Job:
    """An example, with flags that PyTorch's side follows too."""

    example: str
    sizes: dict[str, int]
    bf16: bool = False
    is_compiled: bool = False  # the peer is Inductor

    def __str__(self) -> str:
        sizes = ", ".join(f"{name} {size}" for name, size in self.sizes.items())
        return f"{self.example}, {sizes}, {'bf16' if self.bf16 else 'f32'}"


def gpt(*sizes: int) -> dict[str, int]:
    names = ["layers", "width", "heads", "context", "vocabulary", "batch"]
    return dict(zip(names, sizes, strict=True))


CNN = Job("fashion_mnist", {"batch": 128})
SMALL_GPT = Job("train_gpt", gpt(4, 128, 4, 128, 256, 16))
GPT_2 = Job("train_gpt", gpt(12, 768, 12, 1024, 50257, 32), bf16=True, is_compiled=True)
JOBS = {
    "cpu": [CNN, SMALL_GPT],
    "cuda": [CNN, SMALL_GPT, GPT_2],
}


def command_for(job: Job, device: str, threads: int, steps: int) -> list[str]:
    flags = {**job.sizes, "steps": steps, "device": device, "threads": threads}
    words = [f"--{name}={value}" for name, value in flags.items()] + ["--bf16"] * job.bf16
    if job.example == "train_gpt":
        words += [str(TEXT), "--sample=0"]
    return [str(BUILD / "examples" / job.example), *words]


def tenter_turn(job: Job, device: str, threads: int) -> float:
    command = [*command_for(job, device, threads, STEPS_PER_TURN), "--time"]
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    found = re.search(r"^median_step_ms=(\S+)\n(?s:.*)^loss=\d", done.stdout, re.MULTILINE)
    if done.returncode or not found:
        raise RuntimeError(done.stderr.strip() or done.stdout)
    return float(found[1]) / 1e3


# ---- PyTorch's side, in a process of its own

Step = Callable[[], float]
_steps: dict[str, Step]


def cnn_step(job: Job, device: str, channels_last: bool) -> Step:
    import torch
    from torch import nn

    def block(inputs: int, outputs: int) -> list[Any]:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]

    layout = torch.channels_last if channels_last else torch.contiguous_format
    layers = [*block(1, 16), nn.MaxPool2d(2), *block(16, 32), nn.MaxPool2d(2), *block(32, 64)]
    net = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 7 * 7, 10))
    net = net.to(device, memory_format=layout)
    optimizer = torch.optim.AdamW(net.parameters(), 1e-4, weight_decay=0.1, fused=True)
    images = torch.randint(256, (job.sizes["batch"], 1, 28, 28), dtype=torch.uint8)

    def step() -> float:
        x = (images.to(device) / 255).to(memory_format=layout)
        labels = torch.randint(10, (len(images),)).to(device)
        loss = nn.functional.cross_entropy(net(x), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return float(loss.detach())

    return step


def gpt_step(job: Job, device: str) -> Step:
    import torch
    from torch import nn

    layers, width, heads, context, vocabulary, batch = job.sizes.values()

    def block() -> Any:
        before = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        up, down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        mlp = nn.Sequential(nn.LayerNorm(width), up, nn.GELU("tanh"), down)
        return nn.ModuleList([before, nn.Linear(width, width), mlp])

    tokens, positions = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
    for embedding in (tokens, positions):
        nn.init.normal_(embedding.weight, std=0.02)
    blocks, norm = nn.ModuleList(block() for _ in range(layers)), nn.LayerNorm(width)
    parameters = list(nn.ModuleList([tokens, positions, blocks, norm]).to(device).parameters())
    groups = [
        {"params": [each for each in parameters if each.dim() == rank], "weight_decay": decay}
        for rank, decay in [(2, 0.1), (1, 0.0)]
    ]
    optimizer = torch.optim.AdamW(groups, 1e-4, betas=(0.9, 0.95), fused=True)

    def loss_of(passages: Any) -> Any:
        x = tokens(passages[:, :-1]) + positions.weight
        for before, after, mlp in blocks:
            parts = [
                part.unflatten(2, (heads, -1)).transpose(1, 2) for part in before(x).chunk(3, 2)
            ]
            mixed = nn.functional.scaled_dot_product_attention(*parts, is_causal=True)
            x = x + after(mixed.transpose(1, 2).flatten(2))
            x = x + mlp(x)
        logits = nn.functional.linear(norm(x), tokens.weight)
        return nn.functional.cross_entropy(logits.flatten(0, 1), passages[:, 1:].flatten())

    forward = torch.compile(loss_of) if job.is_compiled else loss_of

    def step() -> float:
        with torch.autocast(device, torch.bfloat16, enabled=job.bf16):
            loss = forward(torch.randint(256, (batch, context + 1)).to(device))
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        optimizer.step()
        return float(loss.detach())

    return step


def _build(job: Job, device: str, threads: int) -> list[str]:
    import torch

    global _steps
    torch.set_num_threads(threads)
    torch.backends.cudnn.benchmark = True
    if job.example == "train_gpt":
        _steps = {"inductor" if job.is_compiled else "eager": gpt_step(job, device)}
    else:
        _steps = {
            "eager": cnn_step(job, device, False),
            "channels-last": cnn_step(job, device, True),
        }
    for step in _steps.values():  # compiles, and makes the optimiser's state
        step()
        step()
    return list(_steps)


def _take_turn(name: str) -> float:
    seconds = []
    for _ in range(STEPS_PER_TURN):
        start = time.perf_counter()
        _steps[name]()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def start_pytorch() -> ProcessPoolExecutor:
    """malloc reads its settings when a process starts. Tenter's examples must not inherit them."""
    added = {name: value for name, value in MALLOC_SETTINGS.items() if name not in os.environ}
    os.environ.update(added)
    process = new_process()
    process.submit(int).result()
    for name in added:
        del os.environ[name]
    return process


# ---- The contest


def gpu_megabytes_taken_by(work: Callable[[], object]) -> int:
    """The peak, as the driver sees it: with contexts, and all that allocators hold."""
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    before = int(subprocess.check_output(query))
    with subprocess.Popen([*query, "--loop-ms=50"], stdout=subprocess.PIPE) as watcher:
        try:
            work()
        finally:
            watcher.terminate()
        return max(map(int, watcher.communicate()[0].split()), default=before) - before


def compare(job: Job, device: str, threads: int, rounds: int) -> None:
    with start_pytorch() as pytorch:
        building = pytorch.submit(_build, job, device, threads)
        if job.is_compiled:
            theirs = gpu_megabytes_taken_by(building.result)
            ours = gpu_megabytes_taken_by(lambda: tenter_turn(job, device, threads))
            print(f"  peak memory      {ours} MiB, against {theirs} MiB")
        peers = building.result()
        turns: dict[str, list[float]] = {name: [] for name in [*peers, "tenter"]}
        for _ in range(rounds):
            for name, seconds in turns.items():
                time.sleep(PAUSE_SECONDS[device])
                if name in peers:
                    seconds.append(pytorch.submit(_take_turn, name).result())
                else:
                    seconds.append(tenter_turn(job, device, threads))
    medians = {name: statistics.median(seconds) for name, seconds in turns.items()}
    best = min(peers, key=lambda name: medians[name])
    for name, own in medians.items():
        ratio = "" if name in peers else f"   {medians[best] / own:.2f} x {best}"
        print(f"  {name:16} {1e3 * own:10.3f} ms{ratio}")


def run(plan: Plan) -> bool:
    device, threads = plan.workloads[0].device, plan.workloads[0].threads
    is_sound = True
    for job in JOBS[device]:
        print(f"\na training step of {job}")
        try:
            compare(job, device, threads, plan.rounds)
        except RuntimeError as failure:
            print(f"  FAILED: {failure}")
            is_sound = False
    return is_sound
