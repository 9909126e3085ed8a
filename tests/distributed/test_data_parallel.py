"""The examples under mpirun: the same training on any number of ranks, and its faults."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from bench.distributed import read_overlap
from tests.conftest import BUILD, ROOT
from tests.distributed.conftest import TIMEOUT_SECONDS
from tests.nn.conftest import Programs

GPT = [BUILD / "examples/train_gpt", ROOT / "LICENSE", "--layers=1", "--width=32", "--context=16"]
GPT += ["--batch=8", "--dropout=0.1", "--rate=0.05", "--sample=0", "--steps=20", "--threads=1"]
FASHION = [BUILD / "examples/fashion_mnist", "--batch=16", "--steps=20", "--threads=1"]


def last_loss(done):
    """Also checks that one rank alone has printed."""
    assert done.stdout.count("loss=") == done.stderr.count("step 20/20") == 1
    return float(re.search(r"loss=(\S+)", done.stdout)[1])


@pytest.fixture(scope="module")
def gpt_loss(mpi):
    return pytest.approx(last_loss(mpi.run(0, *GPT)), abs=1e-3)


@pytest.mark.parametrize("ranks", [1, 2, 4, pytest.param(3, marks=pytest.mark.long)])
def test_gpt_has_the_same_loss(mpi, gpt_loss, ranks):
    """The ranks also fill one cold cache together, which the tests below then rely on."""
    assert last_loss(mpi.run(ranks, *GPT)) == gpt_loss
    cache = Path(mpi.environment["TENTER_CACHE_DIR"])
    entries = sorted(cache.iterdir())
    assert all(entry.suffix == ".tenter" for entry in entries)
    files = [entry.stat().st_ino for entry in entries]
    assert last_loss(mpi.run(ranks, *GPT)) == gpt_loss
    assert [entry.stat().st_ino for entry in sorted(cache.iterdir())] == files


@pytest.mark.parametrize("ranks", [[2], pytest.param([1, 3, 4], marks=pytest.mark.long)])
def test_fashion_mnist_has_the_same_loss(mpi, ranks):
    """This is the loss on the test set, so it also takes the batch norms' running moments."""
    alone = last_loss(mpi.run(0, *FASHION))
    for count in ranks:
        assert last_loss(mpi.run(count, *FASHION)) == pytest.approx(alone, abs=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("words", [GPT, [*GPT, "--shard"]])
def test_gpt_over_nccl(mpi, gpt_loss, words):
    assert last_loss(mpi.run(1, *words, "--device=cuda")) == gpt_loss


def test_collectives_start_while_kernels_remain(mpi, tmp_path):
    wide = [*GPT, "--layers=4", "--width=64", "--steps=3", "--timeline", tmp_path / "trace"]
    mpi.run(1, *wide)
    events = json.loads((tmp_path / "trace.0.json").read_text())["traceEvents"]
    step = [event for event in events if event["args"].get("run") == 3]
    assert re.search(r"(ck){3,}c+w+", "".join(" kwc"[event["tid"]] for event in step))
    assert read_overlap(tmp_path / "trace.0.json").bytes_per_step > 4 * 4 * 12 * 64 * 64


@pytest.mark.parametrize(
    ("device", "ranks"), [("reference", 3), pytest.param("cpu", 2, marks=pytest.mark.long)]
)
def test_each_way_of_taking_a_step(mpi, tmp_path, device, ranks):
    program = Programs(tmp_path).build(Path(__file__).with_name("replicas.c"))
    ways = ["plain", "symbolic", "by-hand", "sharded-adam"]
    assert mpi.run(ranks, program, *ways, TENTER_DEVICE=device).stdout.split() == ways


# ---- Checkpoints


def weights_in(path):
    content = path.read_bytes()
    length = int.from_bytes(content[:8], "little")
    header, data = json.loads(content[8 : 8 + length]), memoryview(content)[8 + length :]
    del header["__metadata__"]
    formats = {"F32": "f", "I64": "q"}
    return {
        name: (
            entry["shape"],
            list(data[slice(*entry["data_offsets"])].cast(formats[entry["dtype"]])),
        )
        for name, entry in header.items()
    }


def test_a_checkpoint_resumes_on_any_number_of_ranks(mpi, tmp_path):
    """Three ranks divide neither the batch nor most of the parameters."""
    whole, relayed = tmp_path / "whole", tmp_path / "relayed"
    mpi.run(0, *GPT, "--steps=12", "--checkpoint", whole)
    sharded_slowly = ["--shard", "--device=reference"]
    for steps, ranks, flags in [
        (3, 2, ["--shard"]),
        (5, 3, sharded_slowly),
        (9, 4, []),
        (12, 0, []),
    ]:
        done = mpi.run(ranks, *GPT, f"--steps={steps}", "--checkpoint", relayed, *flags)
        assert ("step 1/" in done.stderr) == (steps == 3)
    found = weights_in(relayed)
    expected = weights_in(whole)
    assert found.keys() == expected.keys()
    for name, (shape, values) in expected.items():
        if not name.endswith("in_proj_bias"):  # Adam magnifies the noise in the keys' zero gradient
            assert found[name] == (shape, pytest.approx(values, rel=1e-3, abs=2e-5)), name


def descendants(process):
    paths = Path(f"/proc/{process}/task").glob("*/children")
    return [int(child) for path in paths for child in path.read_text().split()]


@pytest.mark.parametrize("victim", [0, pytest.param(1, marks=pytest.mark.long)])
def test_a_killed_rank_ends_the_job_and_spares_the_checkpoint(mpi, tmp_path, victim):
    path = tmp_path / "checkpoint"
    mpi.run(2, *GPT, "--steps=2", "--checkpoint", path)
    first = path.stat().st_ino
    command = mpi.command(2, *GPT, "--steps=1000000", "--checkpoint", path)
    with subprocess.Popen(command, env=mpi.environment, stderr=subprocess.PIPE, text=True) as job:
        try:
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while path.stat().st_ino == first:
                assert job.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.01)
            os.kill(sorted(descendants(job.pid))[victim], signal.SIGKILL)
            assert "signal 9" in job.communicate(timeout=TIMEOUT_SECONDS)[1]
        finally:
            job.terminate()
    assert job.returncode != 0
    step = weights_in(path)["tenter.counter.step"][1][0]
    assert step % 500 == 0
    assert "loss=" in mpi.run(0, *GPT, f"--steps={step + 1}", "--checkpoint", path).stdout


def test_a_checkpoint_that_cannot_be_written_stops_every_rank(mpi, tmp_path):
    message = mpi.failure(2, *GPT, "--checkpoint", tmp_path / "no/such/folder")
    assert "rank 0: " in message
    assert "No such file" in message


# ---- Disagreement


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--width=64", r'"tokens.weight" as f32 \[256, 32\], where rank 1 .* \[256, 64\]'),
        ("--layers=2", r'rank 1 has the variable "blocks.1'),
        ("--heads=2", "4 heads, causal, where rank 1 .* 2 heads"),
        ("--shard", "not sharded, where rank 1"),
        ("--batch=6", "a batch of 8 rows, where rank 1 has a batch of 6 rows"),
        ("--steps=2", "rank 1 has come to its end"),
    ],
)
def test_ranks_that_disagree_stop_with_a_message(mpi, flag, message):
    assert re.search(message, mpi.failure(1, *GPT, ":", "-n", 1, *GPT, flag))


def test_the_first_rank_gives_the_weights(mpi, gpt_loss):
    assert last_loss(mpi.run(1, *GPT, ":", "-n", 1, *GPT, "--seed=2")) == gpt_loss


def test_ranks_share_the_cores(mpi):
    """`taskset` binds a rank as a launcher would."""
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        pytest.skip("one core")
    script = "import tenter, tenter.kernels as k\n"
    script += "tenter.world_join(); print(k.devices()[0].processors)"
    together = ["taskset", "-c", f"{cores[0]},{cores[1]}", sys.executable, "-c", script]
    assert mpi.run(1, *together).stdout.split() == ["2"]
    assert mpi.run(2, *together).stdout.replace("\n", "") == "11"


# ---- Two hosts


@pytest.fixture
def hosts():
    """Two network namespaces, joined by a cable and to nothing else."""
    names = [f"tenter{os.getpid()}{side}" for side in "ab"]
    commands = [f"netns add {name}" for name in names]
    commands += [f"-n {names[0]} link add cable type veth peer name cable netns {names[1]}"]
    for n, name in enumerate(names):
        commands += [f"-n {name} address add 192.0.2.{n + 1}/24 dev cable"]
        commands += [f"-n {name} link set {link} up" for link in ("cable", "lo")]
    if not shutil.which("ip"):
        pytest.skip("no iproute2")
    try:
        for command in commands:
            done = subprocess.run(["ip", *command.split()], capture_output=True, text=True)
            if done.returncode != 0:
                pytest.skip(f"network namespaces are not allowed here: {done.stderr}")
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)


@pytest.mark.parametrize("ranks", [2, 4])
def test_over_tcp(mpi, gpt_loss, hosts, tmp_path, ranks):
    shell = tmp_path / "remote-shell"  # in place of ssh, which is given a host and a command
    shell.write_text(
        f"#!/bin/sh\nshift\nexec ip netns exec {hosts[1]} unshare --uts "
        'sh -c "hostname second; $*"\n'
    )
    shell.chmod(0o755)
    places = f"192.0.2.1:{ranks // 2},192.0.2.2:{ranks // 2}"
    command = ["ip", "netns", "exec", hosts[0], *mpi.command(ranks, "--host", places, *GPT)]
    variables = {"OMPI_MCA_btl": "self,tcp", "OMPI_MCA_plm_rsh_agent": str(shell)}
    variables |= {f"OMPI_MCA_{part}_tcp_if_include": "cable" for part in ("oob", "btl")}
    assert last_loss(mpi.run(0, *command, **variables)) == gpt_loss

    listing = ["ip", "-n", hosts[1], "-json", "-statistics", "link", "show", "cable"]
    traffic = json.loads(subprocess.check_output(listing))[0]["stats64"]
    gradient_bytes = 4 * (256 * 32 + 12 * 32 * 32)
    assert min(traffic["rx"]["bytes"], traffic["tx"]["bytes"]) > 20 * gradient_bytes
