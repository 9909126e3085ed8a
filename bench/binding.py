"""Just enough of libtenter.so, through ctypes, to run and time models."""

import ctypes
import functools
import os
import weakref
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_int64, c_void_p
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np

from bench.zoo import Array, Inputs

BUILD = Path(os.environ.get("TENTER_BUILD", Path(__file__).parent.parent / "build"))

# In the order of tn_dtype. NumPy has no bf16.
DTYPES = ("b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "V2", "f4", "f8")


class Counter(IntEnum):
    LAUNCHES = 0
    ACTIVATION_BYTES = 1
    COMPILATIONS = 4


class TenterError(Exception):
    pass


class _Array(ctypes.Structure):
    _fields_ = (("dtype", c_int), ("rank", c_int), ("shape", POINTER(c_int64)), ("data", c_void_p))


class _Axis(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("min", c_int64), ("max", c_int64))


class _Port(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("dtype", c_int), ("rank", c_int), ("axes", POINTER(_Axis)))


class _Launch(ctypes.Structure):
    _fields_ = (("kernel", c_char_p), ("blocks", c_int64), ("seconds", c_double))


# The result, then the arguments.
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "tn_version": (c_char_p,),
    "tn_context_create": (c_void_p,),
    "tn_context_free": (None, c_void_p),
    "tn_error_message": (c_char_p, c_void_p),
    "tn_set_option": (c_int, c_void_p, c_char_p, c_char_p),
    "tn_model_load": (c_int, c_void_p, c_char_p, POINTER(c_void_p)),
    "tn_model_free": (None, c_void_p),
    "tn_model_input": (POINTER(_Port), c_void_p, c_int),
    "tn_runner_create": (c_void_p, c_void_p),
    "tn_runner_free": (None, c_void_p),
    "tn_runner_error_message": (c_char_p, c_void_p),
    "tn_runner_set_input": (c_int, c_void_p, c_char_p, POINTER(_Array)),
    "tn_runner_run": (c_int, c_void_p),
    "tn_runner_tune": (c_int, c_void_p, POINTER(c_char_p)),
    "tn_runner_output": (POINTER(_Array), c_void_p, c_int),
    "tn_runner_time": (c_int, c_void_p, POINTER(c_double)),
    "tn_runner_profile": (c_int, c_void_p),
    "tn_runner_launch": (POINTER(_Launch), c_void_p, c_int),
    "tn_runner_count": (c_int64, c_void_p, c_int),
}


@functools.cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(BUILD.resolve() / "libtenter.so"))
    for name, (result, *arguments) in SIGNATURES.items():
        getattr(loaded, name).restype = result
        getattr(loaded, name).argtypes = arguments
    return loaded


def _check(status: int, message_of: Callable[[int], bytes], handle: int) -> None:
    if status != 0:
        raise TenterError(message_of(handle).decode(errors="replace"))


class Model:
    def __init__(self, path: Path, **options: object) -> None:
        api = library()
        context = api.tn_context_create()
        self.handle = c_void_p()
        try:
            for name, value in options.items():
                status = api.tn_set_option(context, name.encode(), str(value).encode())
                _check(status, api.tn_error_message, context)
            status = api.tn_model_load(context, bytes(path), byref(self.handle))
            _check(status, api.tn_error_message, context)
        finally:
            api.tn_context_free(context)
        weakref.finalize(self, api.tn_model_free, self.handle)

    def dims_of(self, inputs: Inputs) -> str:
        """The value of option `dim` that fixes every dynamic axis to suit these inputs."""
        lengths = {}
        for index in range(len(inputs)):
            port = library().tn_model_input(self.handle, index).contents
            for axis, length in enumerate(inputs[port.name.decode()].shape):
                if port.axes[axis].name:
                    lengths[port.axes[axis].name.decode()] = length
        return ",".join(f"{name}={length}" for name, length in lengths.items())


class Runner:
    def __init__(self, model: Model) -> None:
        self._api = library()
        self._handle = self._api.tn_runner_create(model.handle)
        self._borrowed: Inputs = {}
        weakref.finalize(self, self._api.tn_runner_free, self._handle)

    def _check(self, status: int) -> None:
        _check(status, self._api.tn_runner_error_message, self._handle)

    def run(self, inputs: Inputs) -> None:
        for name, given in inputs.items():
            value = self._borrowed[name] = np.asarray(given, order="C")
            shape = (c_int64 * value.ndim)(*value.shape)
            array = _Array(DTYPES.index(value.dtype.str[1:]), value.ndim, shape, value.ctypes.data)
            self._check(self._api.tn_runner_set_input(self._handle, name.encode(), array))
        self._check(self._api.tn_runner_run(self._handle))

    def output(self, index: int = 0) -> Array:
        """A copy of one of the last run's outputs."""
        array = self._api.tn_runner_output(self._handle, index).contents
        value = np.empty(array.shape[: array.rank], DTYPES[array.dtype])
        ctypes.memmove(value.ctypes.data, array.data, value.nbytes)
        return value

    def tune(self) -> str:
        """On the last run's inputs. Returns the report."""
        report = c_char_p()
        self._check(self._api.tn_runner_tune(self._handle, byref(report)))
        return (report.value or b"").decode()

    def time_on_device(self) -> float:
        seconds = c_double()
        self._check(self._api.tn_runner_time(self._handle, byref(seconds)))
        return seconds.value

    def time_kernels(self) -> float:
        """The sum of the kernels' own times, with no cost of starting the run."""
        self._check(self._api.tn_runner_profile(self._handle))
        launches = range(self.count(Counter.LAUNCHES))
        return float(sum(self._api.tn_runner_launch(self._handle, n)[0].seconds for n in launches))

    def count(self, counter: Counter) -> int:
        return int(self._api.tn_runner_count(self._handle, counter))
