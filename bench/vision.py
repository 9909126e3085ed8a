"""A training step of train_classifier, beside the same network in PyTorch eager.

python -m bench.vision [--device cuda] [--batch N] [MODEL]...
"""

import argparse
import re
import statistics
import subprocess
import time

from bench.binding import BUILD
from bench.training import start_pytorch

COUNT = 9
PARTS = ["forward", "backward", "update", "step"]


def time_tenter(model: str, device: str, batch: int) -> list[float]:
    flags = [f"--model={model}", f"--device={device}", f"--batch={batch}", f"--count={COUNT}"]
    flags += ["--side=224", *["--bf16"] * (device == "cuda")]
    output = subprocess.check_output([BUILD / "examples/train_classifier", *flags], text=True)
    return [float(number) for number in re.findall(r"_ms=(\S+)", output)]


def time_pytorch(model: str, device: str, batch: int, channels_last: bool) -> list[float]:
    import torch
    import torchvision

    torch.backends.cudnn.benchmark = True
    layout = torch.channels_last if channels_last else torch.contiguous_format
    net = torchvision.models.get_model(model, num_classes=10).to(device, memory_format=layout)
    optimizer = torch.optim.AdamW(net.parameters(), 1e-6, fused=True)
    pictures = torch.randn(batch, 3, 224, 224, device=device).to(memory_format=layout)
    labels = torch.randint(10, (batch,), device=device)

    def now() -> float:
        if device == "cuda":
            torch.cuda.synchronize()
        return 1e3 * time.perf_counter()

    def step() -> list[float]:
        start = now()
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            loss = torch.nn.functional.cross_entropy(net(pictures), labels)
        forward = now()
        optimizer.zero_grad()
        loss.backward()
        backward = now()
        optimizer.step()
        end = now()
        return [forward - start, backward - forward, end - backward, end - start]

    steps = [step() for _ in range(2 + COUNT)][2:]
    return [statistics.median(part) for part in zip(*steps, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["resnet18", "efficientnet_b0"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="cuda is in bf16")
    parser.add_argument("--batch", type=int, default=8)
    chosen = parser.parse_args()
    print(f"{'milliseconds':32}" + "".join(f"{part:>10}" for part in PARTS))
    for model in chosen.models:
        job = model, chosen.device, chosen.batch
        with start_pytorch() as process:
            layouts = [process.submit(time_pytorch, *job, last).result() for last in (False, True)]
        rows = {"eager": min(layouts, key=lambda row: row[-1]), "tenter": time_tenter(*job)}
        for name, row in rows.items():
            print(f"{model:24}{name:8}" + "".join(f"{part:10.1f}" for part in row))


if __name__ == "__main__":
    main()
