"""A C export against a C program on ONNX Runtime: code size, and process start to first answer."""

import math
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from bench import zoo
from bench.binding import BUILD
from bench.contenders import Workload
from bench.speed import Plan

Command = list[str | Path]


def _build_peer(folder: Path) -> Path | None:
    prefix = Path(os.environ.get("ONNXRUNTIME_PREFIX", zoo.model_folder() / "onnxruntime"))
    if not prefix.exists() and shutil.which("micromamba"):
        create: Command = ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge"]
        subprocess.check_call([*create, "onnxruntime-cpp=*=*cpu"])
    header = next(prefix.rglob("onnxruntime_c_api.h"), None)
    if not header:
        return None
    source = Path(__file__).with_name("onnxruntime_main.c.in")
    linking = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lonnxruntime"]
    words: Command = ["cc", "-O2", f"-I{header.parent}", "-xc", source, "-o", folder / "peer"]
    subprocess.check_call(words + linking)
    return folder / "peer"


def _first_answer(command: Command) -> tuple[float, float]:
    """The seconds until the first line of output, and the first element that it shows."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as process:
        assert process.stdout
        line = process.stdout.readline()
        seconds = time.perf_counter() - start
        process.stdout.read()
    return seconds, float(line.split("]")[1].split()[0])


def _commands(work: Workload, folder: Path, peer: Path | None) -> list[Command]:
    """The export's sample program and the peer's, with the same inputs."""
    assert work.path
    export: Command = [BUILD / "tenter", "compile", work.path, "--emit=c", "-o", folder]
    subprocess.check_call([*export, f"--threads={work.threads}"])
    subprocess.check_call(["make", "--silent", "-C", folder])
    ours: Command = [folder / "main", "-t", str(work.threads)]
    theirs: Command = [peer or "", work.path, str(work.threads)]
    for name, value in work.inputs().items():
        np.save(folder / f"{name}.npy", value)
        value.tofile(folder / name)
        ours.append(folder / f"{name}.npy")
        dtype = "f32" if value.dtype == np.float32 else "i64"
        theirs += [name, dtype, ",".join(map(str, value.shape)), folder / name]
    return [ours, theirs] if peer else [ours]


def run(plan: Plan) -> bool:
    print("\nprocess start to first answer, from C, ms; the ratio is export over onnxruntime")
    print(f"  {'':20} {'code, KB':>9} {'export':>8} {'onnxruntime':>12} {'ratio':>8}")
    agree = True
    with tempfile.TemporaryDirectory() as scratch:
        peer = _build_peer(Path(scratch))
        for work in plan.located_workloads():
            with tempfile.TemporaryDirectory() as folder:
                commands = _commands(work, Path(folder), peer)
                answers = [_first_answer(command)[1] for command in commands]
                turns = [[_first_answer(each)[0] for each in commands] for _ in range(plan.rounds)]
                code_bytes = Path(folder, "main").stat().st_size
            own, other = (*map(statistics.median, zip(*turns, strict=True)), math.nan)[:2]
            times = f"{1e3 * own:8.1f} {1e3 * other:12.1f} {own / other:8.2f}"
            is_right = math.isclose(answers[0], answers[-1], rel_tol=1e-3, abs_tol=1e-4)
            print(f"  {work!s:20} {code_bytes / 1e3:9.0f} {times}{'' if is_right else ' WRONG'}")
            agree &= is_right
    if not peer:
        print("  The peer needs micromamba, or ONNXRUNTIME_PREFIX.")
    return agree
