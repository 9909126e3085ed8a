"""What a minute of tuning gains: python -m bench.tuning MODEL [ARGUMENTS OF tenter bench]"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

TURNS = 5


def main(arguments: list[str]) -> None:
    command = str(Path(os.environ.get("TENTER_BUILD", "build"), "tenter"))
    times: dict[str, list[float]] = {"off": [], "on": []}
    with tempfile.TemporaryDirectory() as folder:
        common = [*arguments, "--cache-dir", folder]
        subprocess.run([command, "tune", *common], check=True)
        for _ in range(TURNS):
            for switch, found in times.items():
                words = [command, "bench", *common, "--json", f"--tuning-cache={switch}"]
                found.append(json.loads(subprocess.check_output(words))["median_ms"])
    default, tuned = map(statistics.median, times.values())
    print(f"default {default:.3f} ms, tuned {tuned:.3f} ms: {default / tuned:.3f} times the speed")


if __name__ == "__main__":
    main(sys.argv[1:])
