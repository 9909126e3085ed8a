"""Small ONNX models, written as expressions, and their comparison with ONNX Runtime."""

import functools
import itertools

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

END = 2**63 - 1


class Builder:
    """`m.Add(x, 1.0)` adds a node and gives its output's name.

    An argument that is not a name becomes an initialiser, and None skips an input.
    """

    def __init__(self, opset=18, prefix="v"):
        self.opset = opset
        self.nodes, self.initializers, self.inputs, self.outputs = [], [], [], []
        self.functions = []
        self.feeds = {}
        self._names = (f"{prefix}{n}" for n in itertools.count())
        self._random = np.random.default_rng(0)

    def values(self, *shape, dtype=np.float32):
        return self._random.standard_normal(shape).astype(dtype)

    def input(self, value, dims=None):
        """An input that is fed `value`. `dims` may name its axes."""
        name, value = next(self._names), constant(value)
        element = helper.np_dtype_to_tensor_dtype(value.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, element, dims or value.shape))
        self.feeds[name] = value
        return name

    def random(self, *shape, dims=None, dtype=np.float32):
        return self.input(self.values(*shape, dtype=dtype), dims)

    def name_of(self, argument):
        if argument is None or isinstance(argument, str):
            return argument or ""
        self.initializers.append(numpy_helper.from_array(constant(argument), next(self._names)))
        return self.initializers[-1].name

    def node(self, kind, *arguments, results=1, **attributes):
        inputs = [self.name_of(argument) for argument in arguments]
        outputs = [next(self._names) for _ in range(results)]
        self.nodes.append(helper.make_node(kind, inputs, outputs, **attributes))
        return outputs[0] if results == 1 else outputs

    def __getattr__(self, kind):
        return functools.partial(self.node, kind)

    def output(self, *names):
        self.outputs += [helper.make_empty_tensor_value_info(name) for name in names]
        return self

    def graph(self):
        return helper.make_graph(self.nodes, "test", self.inputs, self.outputs, self.initializers)

    def model(self):
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("local", 1)]
        opsets.append(helper.make_opsetid("com.microsoft", 1))
        return helper.make_model(
            self.graph(), opset_imports=opsets, ir_version=10, functions=self.functions
        )


def constant(value):
    """Python's floats are f32, and its integers i64."""
    array = np.asarray(value)
    is_plain = not isinstance(value, np.ndarray | np.generic)
    return array.astype(np.float32) if is_plain and array.dtype == np.float64 else array


def onnx_runtime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def check(tenter, device, built, expected=None, tolerance=2e-5):
    """Runs the model, and compares it with `expected`, or else with ONNX Runtime."""
    model = built.model()
    if expected is None:
        expected = onnx_runtime(model, built.feeds)
    actual = tenter.run(model, built.feeds, "--device", device)
    makers = {name: node for node in built.nodes for name in node.output}
    for output, got, wanted in zip(built.outputs, actual, map(constant, expected), strict=True):
        where = helper.printable_node(makers[output.name]) if output.name in makers else ""
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), where
        if got.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance, err_msg=where)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=where)


def refusal(tenter, built):
    return tenter.refusal(built.model(), built.feeds, "--device", "reference")
