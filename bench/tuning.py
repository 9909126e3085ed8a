"""What tuning gains on the benchmark models. Stored choices are neither used nor changed."""

import argparse
import functools
import os
import statistics
import sys
import tempfile

from bench import zoo
from bench.binding import Runner
from bench.contenders import Workload, seconds_of, tenter_model
from bench.speed import TOLERANCES

TURNS = 30


def measure(work: Workload, seconds: int, cache: str) -> bool:
    """Prints both times, taken in turns, and says whether the answers agree."""
    inputs = work.inputs()
    default = Runner(tenter_model(work, cache_dir=cache, tune_seconds=seconds))
    default.run(inputs)
    print(f"\n{work}\n{default.tune()}", end="")  # its own code stays as it is
    tuned = Runner(tenter_model(work, cache_dir=cache))
    tuned.run(inputs)
    agrees = zoo.relative_error(tuned.output(), default.output()) <= TOLERANCES[work.precision]
    times: tuple[list[float], list[float]] = ([], [])
    for turn in range(2 * TURNS):
        side = (turn + turn // 2) % 2
        runner = (default, tuned)[side]
        if work.device == "cuda":
            times[side].append(min(runner.time_on_device() for _ in range(10)))
        else:
            times[side].append(seconds_of(functools.partial(runner.run, inputs)))
    low, middle, high = statistics.quantiles(a / b for a, b in zip(*times, strict=True))
    before, after = (1e3 * statistics.median(side) for side in times)
    print(
        f"default {before:.3f} ms, tuned {after:.3f} ms:"
        f" {middle:.3f} x (quartiles {low:.3f} and {high:.3f}){'' if agrees else ' WRONG'}",
        flush=True,
    )
    return agrees


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.tuning", description=__doc__)
    models = ["resnet50", "minilm", "vit", "gpt2"]
    parser.add_argument("--models", nargs="+", choices=zoo.ARCHITECTURES, default=models)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--device", choices=["cpu", "llvm", "opencl", "cuda"], default="cpu")
    parser.add_argument("--precision", choices=TOLERANCES, default="f32")
    parser.add_argument("--weights", choices=["pretrained", "seeded"], default="pretrained")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=int, default=60, help="for each model")
    given = parser.parse_args()
    pretrained = given.weights == "pretrained"
    setting = (given.batch, given.device, given.precision, given.threads, pretrained)
    agree = True
    for name in given.models:
        with tempfile.TemporaryDirectory() as cache:
            work = Workload(name, *setting, zoo.onnx_file(name, pretrained))
            agree &= measure(work, given.seconds, cache)
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
