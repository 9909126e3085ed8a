"""Tenter against ONNX Runtime on the models of bench/onnx_zoo.py: `python -m bench.onnx_models`.

TENTER_BUILD names the build folder; the default is build/.
"""

import argparse
import functools
import os
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from bench import onnx_zoo
from bench.zoo import Array, relative_error

TOLERANCE = 1e-3
LEAST_SHARED_DETECTIONS = 0.95


def onnx_runtime(path: Path, threads: int, optimises: bool = True) -> Callable[[Any], Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if not optimises:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return functools.partial(onnxruntime.InferenceSession(path, options).run, None)


def largest_error(actual: Sequence[Array], expected: Sequence[Array]) -> float:
    return max(relative_error(*pair) for pair in zip(actual, expected, strict=True))


def share_of_detections(actual: Sequence[Array], expected: Sequence[Array]) -> float:
    """Rounding may swap boxes whose scores nearly tie, so each is compared with its nearest."""
    rows = [
        np.concatenate(
            [
                part.reshape(len(part), -1).mean(1, keepdims=True)
                if part.ndim > 2
                else part.reshape(len(part), -1)
                for part in side
            ],
            axis=1,
        )
        for side in (actual, expected)
    ]
    distances = np.abs(rows[0][:, None] - rows[1]) / np.abs(rows[1]).max(axis=0)
    matches = int((distances.max(axis=2).min(axis=0) < TOLERANCE).sum())
    return matches / max(map(len, rows))


def compare(name: str, own: Callable[[Any], Any], peer: Callable[[Any], Any]) -> tuple[bool, str]:
    """On two inputs, which differ in length where the model allows."""
    feeds = [onnx_zoo.MODELS[name].inputs(seed) for seed in (0, 1)]
    pairs = [(own(inputs), peer(inputs)) for inputs in feeds]
    if "image" in feeds[0]:
        share = min(share_of_detections(*pair) for pair in pairs)
        return share >= LEAST_SHARED_DETECTIONS, f"{share:.0%} of {len(pairs[0][1][0])} boxes"
    error = max(largest_error(*pair) for pair in pairs)
    if not name.endswith("int8"):
        return error <= TOLERANCE, f"error {error:.1e}"
    # One code that rounds the other way changes all that follows, so this takes more inputs.
    feeds = [onnx_zoo.MODELS[name].inputs(seed) for seed in range(16)]
    pairs = [(own(inputs), peer(inputs)) for inputs in feeds]
    error = max(largest_error(*pair) for pair in pairs)
    plain = onnx_runtime(onnx_zoo.onnx_file(name), 1, optimises=False)
    spread = max(largest_error(plain(x), pair[1]) for x, pair in zip(feeds, pairs, strict=True))
    return error <= max(spread, TOLERANCE), f"error {error:.1e}, its own spread {spread:.1e}"


def median_seconds(work: Sequence[Callable[[], object]], clock: Callable[[], float]) -> list[float]:
    """The contenders take turns, with a pause for idle threads to stop spinning."""
    samples: list[list[float]] = [[] for _ in work]
    for _ in range(3):
        for call, times in zip(work, samples, strict=True):
            time.sleep(0.3)
            end = clock() + 0.4
            while (start := clock()) < end:
                call()
                times.append(clock() - start)
    return [statistics.median(times) for times in samples]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(onnx_zoo.MODELS), metavar="MODEL")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with 1 thread")
    arguments = parser.parse_args()
    sys.path.insert(0, str(Path(os.environ.get("TENTER_BUILD", "build")) / "python"))
    import tenter

    clock = time.process_time if arguments.cpu_time else time.perf_counter
    all_agree = True
    for name in arguments.models:
        path, inputs = onnx_zoo.onnx_file(name), onnx_zoo.MODELS[name].inputs(0)
        runs = (
            tenter.load(path, threads=arguments.threads).run,
            onnx_runtime(path, arguments.threads),
        )
        agrees, detail = compare(name, *runs)
        own, peer = median_seconds([functools.partial(run, inputs) for run in runs], clock)
        print(
            f"{name:17} tenter {1e3 * own:8.2f} ms  onnxruntime {1e3 * peer:8.2f} ms  "
            f"{peer / own:5.2f}x  {'agrees' if agrees else 'DIFFERS'} ({detail})",
            flush=True,
        )
        all_agree &= agrees
    return 0 if all_agree else 1


if __name__ == "__main__":
    sys.exit(main())
