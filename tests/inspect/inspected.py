"""Small models for the tests of the debugging tools."""

import json
from pathlib import Path

import numpy as np

from tests.onnx.builder import Builder

ROOT = Path(__file__).parent.parent.parent
DIGITS = [
    ROOT / "examples/digits/digits.onnx",
    "--input",
    f"image={ROOT}/examples/digits/image.npy",
]


def block(dtype=np.float32):
    """A convolution, a batch norm and attention: something for every graph pass."""
    m = Builder()
    x = m.random(1, 8, 4, 4, dims=["batch", 8, 4, 4], dtype=dtype)

    def weights(*shape):
        return m.values(*shape, dtype=dtype) / 4

    x = m.Conv(x, weights(16, 8, 3, 3), pads=[1] * 4, name="conv")
    statistics = weights(16), weights(16), weights(16), abs(weights(16)) + 1
    x = m.Relu(m.BatchNormalization(x, *statistics, name="norm"), name="relu")
    x = m.Transpose(m.Reshape(x, np.array([0, 16, 16])), perm=[0, 2, 1])
    q, k, v = (m.MatMul(x, weights(16, 16), name=name) for name in ["query", "key", "value"])
    scores = m.MatMul(q, m.Transpose(k, perm=[0, 2, 1]), name="scores")
    mixed = m.MatMul(m.Softmax(scores, name="softmax"), v, name="mix")
    return m.output(m.Tanh(m.Add(mixed, x, name="residual"), name="tanh"))


def faulty_compiler(folder, summary, edit=r"s/^void .*{$/& if (block_index == 0) return;/"):
    """Flags that choose a C compiler which miscompiles some kernels. Tenter knows nothing of it.

    It applies a sed command to each kernel whose summary, the comment that lists its operations,
    matches. By default such a kernel skips its first block, as if a tile had been forgotten.
    """
    path = folder / f"cc-{len(list(folder.glob('cc-*')))}"
    script = rf"/^\/\* {summary} \*\/$/,/^}}/ {edit}"
    path.write_text(f'#!/bin/sh\nsed -i \'{script}\' "$1"\nexec cc "$@"\n')
    path.chmod(0o755)
    return ["--cc", path]


def verify(tenter, *words, **options):
    """The JSON of `tenter verify`, whose status must say whether anything failed."""
    process = tenter("verify", *words, "--json", **options)
    assert process.stdout, process.stderr
    report = json.loads(process.stdout)
    assert process.returncode == (report["first_failure"] is not None), process.stderr
    return report


def failed_nodes(report):
    return [check["node"] for check in report["checks"] if check["verdict"] != "ok"]
