"""Times Tenter and its peers side by side. A ratio above 1 after a time means Tenter is faster."""

import argparse
import contextlib
import io
import os
import subprocess
import sys
from dataclasses import replace
from importlib import metadata

from bench import gpu_latency, service, shipping, speed, training, zoo
from bench.binding import BUILD, library
from bench.contenders import ONNX_PEERS, PEERS, Workload


def run_gpu_kernels(plan: speed.Plan) -> bool:
    from bench import gpu_kernels  # which imports PyTorch

    return gpu_kernels.run(plan)


def run_cpu_kernels(plan: speed.Plan) -> bool:
    from bench import cpu_kernels  # likewise

    return cpu_kernels.run(plan)


SECTIONS = {
    "speed": speed.run,
    "start": service.run_start,
    "export": shipping.run,
    "memory": service.run_memory,
    "callers": service.run_callers,
    "threads": service.run_threads,
    "training": training.run,
    "cpu-kernels": run_cpu_kernels,
    "gpu-kernels": run_gpu_kernels,
    "decode": gpu_latency.run_decode,
    "compile": gpu_latency.run_compile,
}
GPU_SECTIONS = {"gpu-kernels", "decode", "compile"}
DEFAULTS: dict[str, dict[str, object]] = {
    "cpu": {
        "models": ["resnet50", "minilm", "vit", "gpt2"],
        "batches": [1],
        "peers": ["onnxruntime"],
        "sections": [name for name in SECTIONS if name not in GPU_SECTIONS],
        "precision": "f32",
        "weights": "pretrained",
    },
    "cuda": {
        "models": ["bert", "vit", "resnet50"],
        "batches": [1, 64],
        "peers": ["inductor"],
        "sections": ["speed", "gpu-kernels", "decode", "compile"],
        "precision": "bf16",
        "weights": "seeded",
    },
}
_BACK_END = {"models": ["resnet50", "minilm"], "sections": ["speed"], "no_floor": True}
DEFAULTS["llvm"] = DEFAULTS["cpu"] | _BACK_END | {"peers": ["tenter-cpu"]}
DEFAULTS["opencl"] = DEFAULTS["cpu"] | _BACK_END | {"peers": ["tinygrad"], "rounds": 2}


def read_arguments() -> argparse.Namespace:
    defaults = " ".join(f"Defaults on {device}: {values}." for device, values in DEFAULTS.items())
    parser = argparse.ArgumentParser("python -m bench", description=__doc__, epilog=defaults)
    parser.add_argument("--device", choices=DEFAULTS, default="cpu")
    parser.add_argument("--models", nargs="+", choices=zoo.ARCHITECTURES)
    parser.add_argument("--batches", nargs="+", type=int)
    parser.add_argument("--peers", nargs="*", choices=PEERS)
    parser.add_argument("--sections", nargs="+", choices=SECTIONS)
    parser.add_argument("--precision", choices=speed.TOLERANCES)
    parser.add_argument("--weights", choices=["pretrained", "seeded"])
    parser.add_argument("--exporter", choices=["dynamo", "torchscript"])
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=7, help="turns that each contender takes")
    parser.add_argument("--no-floor", action="store_true", help="skip measuring the limits")
    parser.set_defaults(**DEFAULTS[parser.parse_args().device])
    arguments = parser.parse_args()
    needs_cpu = set(arguments.sections) - {"speed", "training", *GPU_SECTIONS}
    needs_cpu |= set(arguments.peers) & set(ONNX_PEERS)
    if arguments.device != "cpu" and needs_cpu:
        parser.error(f"only on the CPU: {', '.join(sorted(needs_cpu))}")
    needs_gpu = GPU_SECTIONS & set(arguments.sections)
    if arguments.device != "cuda" and needs_gpu:
        parser.error(f"only on a GPU: {', '.join(sorted(needs_gpu))}")
    if min(arguments.threads, arguments.rounds, *arguments.batches) < 1:
        parser.error("threads, rounds and batches must be at least 1")
    return arguments


def print_setting(arguments: argparse.Namespace) -> None:
    devices = subprocess.check_output([BUILD / "tenter", "devices"], encoding="utf-8")
    print(*(line for line in devices.splitlines() if line.startswith(arguments.device)), sep="\n")
    versions = [f"tenter {library().tn_version().decode()}"]
    for package in ("onnxruntime", "openvino", "tinygrad", "torch", "transformers"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions.append(f"{package} {metadata.version(package)}")
    print(f"{', '.join(versions)}; {arguments.threads} threads; {arguments.weights} weights")


def main() -> int:
    arguments = read_arguments()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    print_setting(arguments)
    pretrained = arguments.weights == "pretrained"
    workloads = [
        Workload(model, batch, arguments.device, arguments.precision, arguments.threads, pretrained)
        for model in arguments.models
        for batch in arguments.batches
    ]
    plan = speed.Plan(
        workloads, arguments.peers, arguments.exporter, arguments.rounds, not arguments.no_floor
    )
    # Many callers are usual for a small encoder; the others take part only in its absence.
    served = replace(plan, workloads=[w for w in workloads if w.model == "minilm"] or workloads)
    verdicts = [
        SECTIONS[name](served if name == "callers" else plan) for name in arguments.sections
    ]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
