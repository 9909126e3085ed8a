"""Models to export, and the means to build and run what comes out."""

import os
import subprocess

import numpy as np

from tests.onnx.builder import Builder

STRICT = "-Wall -Wextra -Werror"


def encoder(width=32, seed=0):
    """An embedding, attention and a feed-forward layer, for any batch and length."""
    m = Builder(opset=20)
    m.values(seed)
    ids = m.input(np.arange(10).reshape(2, 5), ["batch", "length"])
    mask = m.input(np.zeros((2, 1, 5), np.float32), ["batch", 1, "length"])
    x = m.Gather(m.values(50, width), ids)
    queries, keys, values = (m.MatMul(x, m.values(width, width) / 6) for _ in range(3))
    scores = m.Add(m.MatMul(queries, m.Transpose(keys, perm=[0, 2, 1])), mask)
    x = m.Add(x, m.MatMul(m.Softmax(scores), values))
    x = m.LayerNormalization(x, m.values(width), m.values(width))
    hidden = m.Gelu(m.Add(m.MatMul(x, m.values(width, 70) / 6), m.values(70)))
    return m.output(hidden, m.ReduceMean(x, [1], keepdims=0))


def sentences(batch, length):
    random = np.random.default_rng(length)
    mask = random.standard_normal((batch, 1, length), np.float32)
    return {"v0": random.integers(-50, 50, (batch, length)), "v1": mask}


def convolutional():
    """Fixed sizes, with a batch norm to fold and a product of constants."""
    m = Builder()
    x = m.Conv(m.random(1, 3, 14, 14), m.values(20, 3, 3, 3), pads=[1] * 4)
    x = m.BatchNormalization(x, m.values(20), m.values(20), m.values(20), m.values(20) ** 2 + 1)
    x = m.MaxPool(m.Relu(x), kernel_shape=[3, 3], strides=[2, 2])
    x = m.Conv(x, m.values(24, 20, 3, 3) / 12, m.values(24))
    x = m.Flatten(m.GlobalAveragePool(m.Tanh(x)))
    return m.output(m.MatMul(x, m.MatMul(m.values(24, 9), m.values(9, 37))))


def export(tenter, built, emit, *flags, name=None, **options):
    """Returns the path of the export."""
    ending = {"c": "", "so": ".so", "stablehlo": ".mlir"}[emit]
    path = tenter.folder / name if name else tenter.new_path(ending)
    words = ["compile", *tenter.arguments(built.model()), "--emit", emit, "-o", path, *flags]
    assert tenter.output_of(*words, **options) == ""
    return path


def shell(*words, **options):
    """The output of a command that must succeed."""
    process = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def make(folder, cc="gcc", flags="-O2", link_flags=""):
    environment = {key: value for key, value in os.environ.items() if not key.startswith("MAKE")}
    settings = [f"CC={cc}", f"CFLAGS={flags} {STRICT}", f"LDFLAGS={link_flags}"]
    shell("make", "-B", "-C", folder, *settings, env=environment)
    return folder / "main"


def sample_words(tenter, feeds):
    paths = [tenter.new_path(".npy") for _ in feeds]
    for path, value in zip(paths, feeds.values(), strict=True):
        np.save(path, value)
    return paths


def run_sample(tenter, command, feeds, **options):
    """The outputs of the sample program."""
    folder = tenter.new_path()
    folder.mkdir()
    shell(*command, "-o", folder, *sample_words(tenter, feeds), **options)
    return [np.load(folder / f"output_{n}.npy") for n in range(len(list(folder.iterdir())))]


def sample_refusal(tenter, command, feeds, **options):
    """The message of a run that must end with status 1, and not by a signal."""
    words = [*command, *sample_words(tenter, feeds)]
    process = subprocess.run(words, capture_output=True, text=True, **options)
    assert (process.returncode, process.stdout) == (1, ""), process.stderr
    return process.stderr


def assert_same(actual, expected, tolerance=0):
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if got.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(got, wanted)
