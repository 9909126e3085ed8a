"""How well `tenter inspect` foretells time and memory, and how long `tenter verify` takes.

    python -m bench.estimates [--models NAME...] [--batch N] [--device cuda] [--verify]

Flags that it does not know go to `tenter`. It exits with 1 if an estimate is off by more than a
factor of 2, or an arena exceeds the most bytes ever live by more than a tenth.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from bench import zoo

TENTER = Path(os.environ.get("TENTER_BUILD", "build")) / "tenter"


def ask(*words: object) -> Any:
    return json.loads(subprocess.check_output([str(TENTER), *map(str, words), "--json"]))


def seconds_to_verify(words: list[object]) -> float:
    """Both modes, from an empty cache."""
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        ask("verify", *words, "--cache-dir", cache)
        return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--models", nargs="+", default=["resnet50", "minilm", "vit", "gpt2"])
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--seeded", action="store_true", help="random weights, for no network")
    parser.add_argument("--verify", action="store_true", help="also time a verification")
    given, flags = parser.parse_known_args()
    print(f"{'':10} {'estimate ms':>12} {'run ms':>9} {'ratio':>6} {'arena/live':>11}")
    is_good = True
    for name in given.models:
        path = zoo.onnx_file(name, pretrained=not given.seeded)
        with tempfile.TemporaryDirectory() as folder:
            words: list[object] = [path, *flags]
            for key, value in zoo.make_inputs(name, given.batch).items():
                np.save(Path(folder) / key, value)
                words += ["--input", f"{key}={folder}/{key}.npy"]
            report, run_ms = ask("inspect", *words), ask("bench", *words)["median_ms"]
            note = f"  verified in {seconds_to_verify(words):.1f} s" if given.verify else ""
        ratio = report["estimated_ms"] / run_ms
        room = report["arena_bytes"] / report["peak_live_bytes"]
        times = f"{report['estimated_ms']:12.3f} {run_ms:9.3f}"
        print(f"{name:10} {times} {ratio:6.2f} {room:11.3f}{note}")
        is_good &= 0.5 <= ratio <= 2 and room <= 1.1
    return 0 if is_good else 1


if __name__ == "__main__":
    sys.exit(main())
