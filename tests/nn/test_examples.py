"""Short runs of the examples, and the tutorial's program."""

import gzip
import re
import struct
from pathlib import Path

import numpy as np
import pytest

from tests.conftest import ROOT

DATASET = Path("/usr/share/datasets/fashion-mnist")
TINY_GPT = [__file__, "--layers=1", "--width=32", "--context=16", "--batch=4", "--dropout=0.1"]


def idx(array):
    return struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


@pytest.fixture
def stripes(tmp_path):
    """A data set in MNIST's format, whose label is the place of a bright band."""
    random = np.random.default_rng(0)
    for name, count in [("train", 100), ("t10k", 50)]:
        labels = random.integers(10, size=count, dtype="u1")
        images = random.integers(64, size=(count, 28, 28), dtype="u1")
        images[np.arange(28) // 2 == labels[:, None]] = 255
        (tmp_path / f"{name}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(images)))
        (tmp_path / f"{name}-labels-idx1-ubyte").write_bytes(idx(labels))
    return tmp_path


def accuracy_in(output):
    return float(re.fullmatch(r"loss=\d+\.\d+ accuracy=([\d.]+)", output.splitlines()[-1])[1])


def assert_resumes_bit_for_bit(programs, folder, device, *words):
    """Returns the output of the whole run."""

    def train(name, steps):
        flags = ["--steps", steps, "--checkpoint", folder / name]
        return programs.run(*words, *flags, device=device)

    whole = train("whole", 60)
    train("resumed", 23)
    resumed = train("resumed", 60)
    assert "step 6/60" in whole.stderr
    assert "step 6/60" not in resumed.stderr
    assert (folder / "resumed").read_bytes() == (folder / "whole").read_bytes()
    return whole.stdout, resumed.stdout


def test_fashion_mnist_learns_and_resumes(programs, stripes, compiling_device):
    words = ["fashion_mnist", "--data", stripes, "--batch", 16]
    whole, resumed = assert_resumes_bit_for_bit(programs, stripes, compiling_device, *words)
    assert whole == resumed
    assert accuracy_in(whole) > 0.9


@pytest.mark.full
def test_fashion_mnist_learns_the_real_data(programs):
    if not DATASET.exists():
        pytest.skip("the package dataset-fashion-mnist is not installed")
    output = programs.run("fashion_mnist", "--steps=150", "--batch=64", "--time").stdout
    assert output.startswith("median_step_ms=")
    assert accuracy_in(output) > 0.78


def test_train_gpt_learns_and_resumes(programs, tmp_path, compiling_device):
    words = ["train_gpt", *TINY_GPT, "--sample=40"]
    whole, resumed = assert_resumes_bit_for_bit(programs, tmp_path, compiling_device, *words)
    assert whole[:41] == resumed[:41]
    assert float(whole[41:].removeprefix("loss=")) < 4.8  # guessing gives 5.5


def test_train_gpt_in_bf16(programs, compiling_device):
    words = ["train_gpt", *TINY_GPT, "--steps=60", "--sample=0"]
    outputs = [programs.run(*words, *more, device=compiling_device) for more in ([], ["--bf16"])]
    exact, rounded = (float(done.stdout.removeprefix("loss=")) for done in outputs)
    assert 0 < abs(exact - rounded) < 0.02


@pytest.mark.parametrize(
    ("words", "status", "part"),
    [
        (["fashion_mnist", "--data", "nowhere"], 1, "install the package dataset-fashion-mnist"),
        (["fashion_mnist", "--batch", "0"], 2, "--batch takes a whole number from 1"),
        (["fashion_mnist", "--steps=1.5"], 2, "--steps takes a whole number"),
        (["fashion_mnist", "--steps"], 2, "lacks its value"),
        (["fashion_mnist", "--device", "abacus"], 2, "abacus"),
        (["train_gpt"], 2, "name a text file"),
        (["train_gpt", "nowhere"], 1, "nowhere: No such file"),
        (["train_gpt", __file__, "--context=1000000"], 1, "needs more than --context"),
        (["train_gpt", __file__, "--size=huge"], 2, "small or gpt2"),
        (["train_gpt", __file__, "--layers=0", "--checkpoint=absent/run"], 1, "cannot write it"),
        (["train_gpt", __file__, "--heads=5"], 1, "128 features do not divide into 5 heads"),
        (["train_gpt", __file__, "--checkpoint", __file__], 1, "not a safetensors file"),
    ],
)
def test_a_mistake_gets_one_line(programs, tmp_path, words, status, part):
    done = programs.run(*words, status=status, cwd=tmp_path)
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert part in done.stderr


@pytest.mark.parametrize(
    ("name", "damage", "part"),
    [
        ("train-images-idx3-ubyte.gz", lambda data: data[:-100], "damaged"),
        ("train-images-idx3-ubyte.gz", lambda data: data[:-8] + bytes(4) + data[-4:], "damaged"),
        ("t10k-labels-idx1-ubyte", lambda data: b"\xff" * len(data), "no IDX file"),
        ("t10k-labels-idx1-ubyte", lambda data: data[:-1] + b"\x0a", "a label is 10"),
        ("t10k-labels-idx1-ubyte", lambda _: idx(np.zeros(3, "u1")), "50 images, 3 labels"),
    ],
)
def test_damaged_data_is_refused(programs, stripes, name, damage, part):
    (stripes / name).write_bytes(damage((stripes / name).read_bytes()))
    assert part in programs.run("fashion_mnist", "--data", stripes, status=1).stderr


def test_the_tutorial_prints_what_it_shows(programs, tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text()
    source = tmp_path / "tutorial.c"
    source.write_text("\n".join(re.findall(r"^```c\n(.*?)^```", page, re.DOTALL | re.MULTILINE)))
    shown = "".join(re.findall(r"^```text\n(.*?)^```", page, re.DOTALL | re.MULTILINE))
    assert programs.run(programs.build(source), cwd=tmp_path).stdout == shown
