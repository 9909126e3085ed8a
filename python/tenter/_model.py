"""ONNX models."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from tenter import _arrays, _native, _options, _report
from tenter._errors import ArgumentError, Error
from tenter._indexing import view_of


class Port(NamedTuple):
    """An input or output. A dynamic axis is its name; the shape is None if the file has none."""

    name: str
    dtype: str
    shape: tuple[int | str, ...] | None


class _ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


def _encoded(name: str) -> bytes:
    return str.encode(name, errors="surrogateescape")


def _as_input(name: str, value: object) -> "tuple[bytes, _native.Loan, bool]":
    """An array must have the input's dtype. Python's numbers and lists are converted to it."""
    try:
        is_array = _arrays.is_array(value)
        loan = _arrays.borrow_dense(value if is_array else np.array(value))
        if not loan.is_dense():
            loan = _arrays.borrow(view_of(loan))
        return _encoded(name), loan, not is_array
    except (Error, ValueError, BufferError) as error:
        kind = type(error) if isinstance(error, Error) else ArgumentError
        raise kind(f'input "{name}": {error}') from None


def as_inputs(inputs: Mapping[str, object]) -> "tuple[_native.Input, ...]":
    if not isinstance(inputs, Mapping):
        raise TypeError(f"the inputs must be a dict by name, not a {type(inputs).__name__}")
    return tuple([_as_input(name, value) for name, value in inputs.items()])


class Model:
    """What tenter.load returns. Any number of threads may run it at once."""

    def __init__(self, native: _native.Model) -> None:
        self._native = native
        ports = native.ports(False)
        self._sequences = {name for name, *_, is_sequence, _ in ports if is_sequence}
        self._optionals = {name for name, *_, is_optional in ports if is_optional}

    def _as_items(self, name: str, value: Any) -> "_native.Input":
        items = value if name in self._sequences else [value]
        return _encoded(name), tuple([_as_input(name, item)[1] for item in items]), True

    def _as_inputs(self, inputs: Mapping[str, object]) -> "tuple[_native.Input, ...]":
        containers = self._sequences | self._optionals
        if not containers or not isinstance(inputs, Mapping):
            return as_inputs(inputs)
        return tuple(
            (self._as_items if name in containers else _as_input)(name, value)
            for name, value in inputs.items()
            if value is not None or name not in self._optionals
        )

    def _ports(self, of_outputs: bool) -> list[Port]:
        return [
            Port(name, _arrays.NAMES[dtype], None if axes is None else tuple(axes))
            for name, dtype, axes, *_ in self._native.ports(of_outputs)
        ]

    @property
    def inputs(self) -> list[Port]:
        return self._ports(False)

    @property
    def outputs(self) -> list[Port]:
        return self._ports(True)

    def describe(self) -> str:
        """Inputs, outputs, operators and all that is unsupported, as `tenter inspect` prints."""
        return self._native.describe()

    def compile(self) -> None:
        """Compiles for all sizes and prepares the weights, which the first run otherwise does."""
        self._native.compile()

    def run(self, inputs: Mapping[str, object]) -> list[_arrays.Array]:
        """The outputs in order, as new NumPy arrays. Row-major inputs are read in place.

        A sequence is a list of arrays, and an empty optional is None.
        """
        return self._native.run(self._as_inputs(inputs))

    def _study(self, inputs: Mapping[str, object] | None, studies: int) -> _report.Report:
        return _report.Report(_native.inspect_model(self._native, as_inputs(inputs or {}), studies))

    def inspect(
        self,
        inputs: Mapping[str, object] | None = None,
        *,
        profile: bool = False,
        verify: str | None = None,
    ) -> _report.Report:
        """The kernels, their costs, the memory and the fusions. Inputs not given are random."""
        return self._study(inputs, _report.studies(profile, verify))

    def verify(
        self, inputs: Mapping[str, object] | None = None, mode: str = "both"
    ) -> _report.Report:
        """Checks the model against the oracle: "op-by-op", its fused "intermediates", or "both"."""
        return self._study(inputs, _report.verifications(mode))

    def op_by_op(
        self, inputs: Mapping[str, object] | None = None, *, execute: bool = False
    ) -> _report.Report:
        """How far each distinct operation gets when it is compiled, and perhaps run, alone."""
        return self._study(
            inputs, _report.EXECUTE_OP_BY_OP if execute else _report.COMPILE_OP_BY_OP
        )

    def listing(self, depth: str) -> str:
        """One stage of compilation: "graph", "schedule", "lowered", "source" or "binary"."""
        depths = {"graph": 0, "schedule": 1, "lowered": 2, "source": 3, "binary": 4}
        return _native.list_model(self._native, _report.choose("the depth", depth, depths))

    def __repr__(self) -> str:
        inputs, outputs = ([port.name for port in ports] for ports in (self.inputs, self.outputs))
        return f"<tenter.Model from {inputs} to {outputs}>"


def load(path: str | os.PathLike[str] | bytes | _ModelProto, **options: object) -> Model:
    """Reads an ONNX model from a file, from the bytes of one, or from an onnx.ModelProto; or opens
    a shared library that `export` made, which runs its code.

    The options are those that `tenter options` lists. Here `weights` is "copy" by default, since a
    mapped file that is overwritten would take the interpreter down.
    """
    settings = _options.as_text(options)
    if not os.environ.get("TENTER_WEIGHTS"):
        settings = {"weights": "copy", **settings}
    source: str | bytes
    if isinstance(path, bytes | bytearray | memoryview):
        source = bytes(path)
    elif hasattr(path, "SerializeToString"):
        source = path.SerializeToString()
    else:
        source = os.fsdecode(path)
    return Model(_native.load_model(source, settings))
