"""Races `tenter generate` against llama.cpp on the same GGUF files and threads."""

import argparse
import json
import os
import pydoc_data.topics
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from bench.gguf_files import write_gguf

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUANTIZATIONS = ("f16", "q8_0", "q4_k_m")
TENTER = Path(os.environ.get("TENTER_BUILD", "build")) / "tenter"
FOLDER = Path(os.environ.get("ZOO_FOLDER", Path.home() / ".cache/tenter-models"))
WINDOW_TOKENS = 512


class Speeds(NamedTuple):
    prefill: float
    decode: float
    peak_mb: float


def run(*words: object) -> tuple[str, float]:
    """All that a command prints, and its peak resident memory in MB.

    A child starts with its parent's peak, so a small program starts this one and measures it.
    """
    with tempfile.NamedTemporaryFile("r") as peak:
        command = ["/usr/bin/time", "-f", "%M", "-o", peak.name, *map(str, words)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
        return done.stdout or done.stderr, int(peak.read()) * 1024 / 1e6


def find_llama_cpp(prefix: Path) -> Path:
    if not (prefix / "bin/llama-bench").exists():
        run("micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", "llama.cpp=*=cpu*")
    return prefix / "bin"


def make_files(programs: Path) -> list[Path]:
    from huggingface_hub import snapshot_download

    paths = [FOLDER / f"smollm2-{name}.gguf" for name in QUANTIZATIONS]
    if not all(path.exists() for path in paths):
        FOLDER.mkdir(parents=True, exist_ok=True)
        folder = snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])
        write_gguf(Path(folder), paths[0], "smollm")
        for path, name in zip(paths[1:], QUANTIZATIONS[1:], strict=True):
            run(programs / "llama-quantize", paths[0], path, name)
    return paths


class Race:
    def __init__(self, asked: argparse.Namespace, programs: Path, file: Path) -> None:
        self.asked, self.programs = asked, programs
        self.ours = [TENTER, "generate", file, "--threads", asked.threads, "--json"]
        self.theirs = ["-m", file, "-t", asked.threads]

    def time_tenter(self) -> Speeds:
        counts = f"{self.asked.prompt},{self.asked.new}"
        printed, peak = run(*self.ours, "--measure", counts, "--runs", self.asked.runs)
        found = json.loads(printed)
        return Speeds(found["prefill_tokens_per_s"], found["decode_tokens_per_s"], peak)

    def time_llama_cpp(self, flash_attention: int) -> Speeds:
        counts = ["-p", self.asked.prompt, "-n", self.asked.new, "-r", self.asked.runs]
        flags = [*self.theirs, *counts, "-fa", flash_attention, "-o", "json"]
        printed, peak = run(self.programs / "llama-bench", *flags)
        prefill, decode = (row["avg_ts"] for row in json.loads(printed))
        return Speeds(prefill, decode, peak)

    def speeds(self) -> tuple[Speeds, Speeds]:
        """Medians of turns. llama.cpp gets the better of its two kinds of attention each time."""
        contenders: list[Callable[[], Speeds]] = [
            self.time_tenter,
            lambda: self.time_llama_cpp(0),
            lambda: self.time_llama_cpp(1),
        ]
        run(*self.ours, "--measure", "0,0")  # fills the kernel cache
        turns = [[contender() for contender in contenders] for _ in range(self.asked.turns)]
        ours, plain, flash = (
            Speeds(*map(statistics.median, zip(*own, strict=True)))
            for own in zip(*turns, strict=True)
        )
        return ours, Speeds(
            max(plain.prefill, flash.prefill),
            max(plain.decode, flash.decode),
            min(plain.peak_mb, flash.peak_mb),
        )

    def perplexities(self, text: Path) -> tuple[float, float]:
        ours, _ = run(*self.ours, "--prompt-file", text, "--perplexity", WINDOW_TOKENS)
        flags = ["-f", text, "-c", WINDOW_TOKENS, "-b", WINDOW_TOKENS, "--no-escape"]
        theirs, _ = run(self.programs / "llama-perplexity", *self.theirs, *flags)
        return json.loads(ours)["perplexity"], float(re.findall(r"\[\d+\]([\d.]+)", theirs)[-1])


def write_prose(path: Path, length: int) -> None:
    """Python's own reference manual. llama.cpp would drop a last line break."""
    topics = pydoc_data.topics.topics
    text = "".join(topics[name] for name in ("execmodel", "objects", "types", "specialnames"))
    path.write_text(text[:length].strip(), encoding="utf-8")


def print_row(file: Path, measure: str, ours: float, theirs: float) -> None:
    print(
        f"| {file.stem} | {measure} | {ours:.5g} | {theirs:.5g} | {ours / theirs:.3f} |", flush=True
    )


def parse(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m bench.generate", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help=f"by default, made from {MODEL}")
    parser.add_argument(
        "--llama-cpp",
        type=Path,
        default=FOLDER / "llama.cpp",
        help="its prefix; micromamba fills it",
    )
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--prompt", type=int, default=512, help="tokens of prefill")
    parser.add_argument("--new", type=int, default=128, help="tokens of decoding")
    parser.add_argument("--runs", type=int, default=2, help="in each turn, after a first")
    parser.add_argument("--turns", type=int, default=1, help="0 leaves out speed and memory")
    parser.add_argument(
        "--characters", type=int, default=10000, help="of perplexity; 0 leaves it out"
    )
    return parser.parse_args(words)


def main(words: Sequence[str]) -> None:
    asked = parse(words)
    subprocess.run(["tools/install-packages", "time"], check=True)
    programs = find_llama_cpp(asked.llama_cpp)
    files = asked.files or make_files(programs)
    print("| File | Measure | Tenter | llama.cpp | Ratio |\n|---|---|---|---|---|")
    for file in files:
        race = Race(asked, programs, file)
        if asked.turns:
            measures = ("prefill, tokens/s", "decoding, tokens/s", "peak memory, MB")
            for measure, ours, theirs in zip(measures, *race.speeds(), strict=True):
                print_row(file, measure, ours, theirs)
        if asked.characters:
            with tempfile.TemporaryDirectory() as folder:
                write_prose(Path(folder) / "text", asked.characters)
                print_row(file, "perplexity", *race.perplexities(Path(folder) / "text"))


if __name__ == "__main__":
    main(sys.argv[1:])
