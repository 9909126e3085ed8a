"""Small ONNX models for tests of the command line."""

from pathlib import Path

import numpy as np
from onnx import helper, numpy_helper

ROOT = Path(__file__).parent.parent.parent
DIGITS = ROOT / "examples/digits/digits.onnx"
DIGIT_IMAGE = ROOT / "examples/digits/image.npy"


def make_model(nodes, inputs, outputs, weights=None):
    """Nodes are (operator, inputs, output); ports map names to (dtype, shape)."""

    def declare(ports):
        return [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(np.dtype(kind)), dims
            )
            for name, (kind, dims) in ports.items()
        ]

    graph = helper.make_graph(
        [helper.make_node(kind, reads, [writes], name=writes) for kind, reads, writes in nodes],
        "test",
        declare(inputs),
        declare(outputs),
        [numpy_helper.from_array(value, name) for name, value in (weights or {}).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def identity(dtype, shape, name="x"):
    port = (dtype, shape)
    return make_model([("Identity", [name], "y")], {name: port}, {"y": port})


def shift():
    """y = x + [10, 20, 30], for x of [rows, 3]."""
    port = ("f4", ["rows", 3])
    weights = {"w": np.float32([10, 20, 30])}
    return make_model([("Add", ["x", "w"], "y")], {"x": port}, {"y": port}, weights)
