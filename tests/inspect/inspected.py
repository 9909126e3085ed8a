"""Small models for the tests of the debugging tools."""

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
