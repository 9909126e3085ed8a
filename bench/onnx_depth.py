"""How importing and scheduling grow with a model's depth: `python -m bench.onnx_depth`.

TENTER_BUILD names the build folder; the default is build/.
"""

import os
import resource
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

WIDTH, HEADS = 32, 4


def transformer(layers: int) -> ModelProto:
    nodes: list[NodeProto] = []
    weights = []

    def add(kind: str, *inputs: object, **attributes: int | list[int]) -> str:
        names = [x if isinstance(x, str) else f"w{len(nodes)}_{n}" for n, x in enumerate(inputs)]
        for name, x in zip(names, inputs, strict=True):
            if x is not name:
                weights.append(numpy_helper.from_array(np.asarray(x), name))
        nodes.append(
            helper.make_node(kind, names, [f"v{len(nodes)}"], None, None, None, None, **attributes)
        )
        return f"v{len(nodes) - 1}"

    def dense(x: str) -> str:
        matrix = np.ones((WIDTH, WIDTH), np.float32)
        return add("Add", add("MatMul", x, matrix), matrix[0])

    def heads(x: str, order: list[int]) -> str:
        shape = add("Concat", add("Shape", x, end=2), [HEADS, WIDTH // HEADS], axis=0)
        return add("Transpose", add("Reshape", dense(x), shape), perm=order)

    x = "x"
    for _ in range(layers):
        scores = add("MatMul", heads(x, [0, 2, 1, 3]), heads(x, [0, 2, 3, 1]))
        mixed = add("MatMul", add("Softmax", scores), heads(x, [0, 2, 1, 3]))
        x = add(
            "Add",
            x,
            dense(add("Reshape", add("Transpose", mixed, perm=[0, 2, 1, 3]), add("Shape", x))),
        )
        x = add(
            "LayerNormalization",
            add("Add", x, dense(add("Gelu", dense(x)))),
            np.ones(WIDTH, np.float32),
        )
    ports = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", "tokens", WIDTH])
        for name in ("x", x)
    ]
    return helper.make_model(helper.make_graph(nodes, "deep", ports[:1], ports[1:], weights))


def processor_seconds(path: Path) -> float:
    command = Path(os.environ.get("TENTER_BUILD", "build")) / "tenter"
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(
        [command, "compile", path, "--depth", "schedule"], stdout=subprocess.DEVNULL, check=True
    )
    return float(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path, last = Path(folder) / "deep.onnx", None
        for layers in (12, 120, 1200):
            path.write_bytes(transformer(layers).SerializeToString())
            seconds = min(processor_seconds(path) for _ in range(7))
            growth = f", {seconds / last:.1f} times as long" if last else ""
            print(f"{layers:5} layers: {1e3 * seconds:7.1f} ms{growth}")
            last = seconds


if __name__ == "__main__":
    main()
