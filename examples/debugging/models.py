"""Writes the models of docs/debugging.md into the current folder: wrong, slow and fast.onnx."""

import numpy as np
import onnx
from onnx import numpy_helper, parser

# Scores that outgrow float16.
WRONG = """
wrong (float16[8, 64] x) => (float16[8, 64] y) {
  [project] hidden = MatMul(x, w)
  [score] scores = MatMul(hidden, w)
  [softmax] y = Softmax(scores)
}
"""

# Two products, with x to the power 1.5 between them.
LAYERS = """
layers (float[512, 64] x) => (float[512, 64] y) {
  [up] hidden = MatMul(x, w)
  [size] positive = Abs(hidden)
  %s
  [down] y = MatMul(curved, w)
}
"""
SLOW = "power = Constant<value = float {1.5}>() [curve] curved = Pow(positive, power)"
FAST = "[root] roots = Sqrt(positive) [curve] curved = Mul(positive, roots)"


def save(path: str, graph: str, dtype: type, scale: float) -> None:
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}')
    weights = scale * np.random.default_rng(0).standard_normal((64, 64))
    model.graph.initializer.append(numpy_helper.from_array(weights.astype(dtype), "w"))
    onnx.save(model, path)


if __name__ == "__main__":
    save("wrong.onnx", WRONG, np.float16, 28)
    save("slow.onnx", LAYERS % SLOW, np.float32, 1)
    save("fast.onnx", LAYERS % FAST, np.float32, 1)
