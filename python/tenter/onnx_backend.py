"""Tenter as an ONNX back end: the interface of onnx.backend.base. This module needs `onnx`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from tenter._arrays import NAMES, long_name
from tenter._errors import ArgumentError, Error
from tenter._model import Model, load

_DEVICES = {"CPU": "cpu", "CUDA": "cuda"}
_OWN_DTYPES = {long_name(number) for number in range(len(NAMES))}


def _coded_dtype(port: onnx.ValueInfoProto) -> "np.dtype[Any] | None":
    """The dtype of a port that Tenter holds as one code in each byte: float8, int4 and the like."""
    element = port.type.tensor_type.elem_type
    dtype = helper.tensor_dtype_to_np_dtype(element) if element else None
    return dtype if dtype and dtype.itemsize == 1 and dtype.name not in _OWN_DTYPES else None


def _is_supported(model: Model) -> bool:
    return "\nunsupported\n" not in model.describe()


class TenterRep(base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, model: onnx.ModelProto, options: Mapping[str, object]) -> None:
        self._model = load(model, **options)
        if not _is_supported(self._model):
            self._model.compile()  # which says what is missing
        self._names = [port.name for port in self._model.inputs]
        self._coded_inputs = {port.name for port in model.graph.input if _coded_dtype(port)}
        self._output_dtypes = [_coded_dtype(port) for port in model.graph.output]
        self._results = base.namedtupledict("Outputs", [port.name for port in model.graph.output])

    def _by_name(self, inputs: Any) -> dict[str, Any]:
        if isinstance(inputs, Mapping):
            return dict(inputs)
        values = inputs if isinstance(inputs, list | tuple) else [inputs]
        if len(values) != len(self._names):
            raise ArgumentError(f"the model takes {len(self._names)} inputs, not {len(values)}")
        return dict(zip(self._names, values, strict=True))

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a dict by name, a list in the model's order, or one array."""
        feeds = self._by_name(inputs)
        for name in self._coded_inputs & feeds.keys():
            feeds[name] = np.asarray(feeds[name]).view(np.uint8)
        outputs = zip(self._model.run(feeds), self._output_dtypes, strict=True)
        return self._results(*[array.view(dtype) if dtype else array for array, dtype in outputs])


class TenterBackend(base.Backend):
    """Further keywords are Tenter's options."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether a model can run there on this machine."""
        node = helper.make_node("Neg", ["x"], ["y"])
        try:
            cls.run_node(node, [np.zeros(1, np.float32)], device)
        except Error:
            return False
        return True

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether Tenter has all the model's operators and types."""
        return _is_supported(load(model))

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> TenterRep:
        kind = device.removesuffix(":0")
        if kind not in _DEVICES:
            raise ArgumentError(f"there is no device {device!r}; it may be CPU or CUDA")
        options = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        return TenterRep(model, {"device": _DEVICES[kind], **options})

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node, in the opset that the keyword `opset_version` names, or the newest."""
        names = [name for name in node.input if name]
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        feeds = {name: np.asarray(value) for name, value in given.items()}
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        version = kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        model = helper.make_model(
            helper.make_graph([node], "node", ports, results),
            opset_imports=[helper.make_opsetid("", version)],
        )
        return cls.prepare(model, device, **kwargs).run(feeds)


is_compatible = TenterBackend.is_compatible
prepare = TenterBackend.prepare
run_model = TenterBackend.run_model
run_node = TenterBackend.run_node
supports_device = TenterBackend.supports_device
