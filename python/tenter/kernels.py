"""Your own kernels, and a device by hand. docs/kernels.md has the language.

Everything here takes the options of tenter.set_options as they are when it is made.
"""

import ctypes
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenter import _arrays, _native
from tenter._arrays import Array
from tenter._errors import ArgumentError
from tenter._tensor import Tensor, as_tensor, from_handle, scalar

__all__ = [
    "Buffer",
    "Device",
    "DeviceInfo",
    "Entry",
    "Event",
    "Kernel",
    "Library",
    "Stream",
    "apply_source",
    "devices",
]


def _handles(inputs: Sequence[Any]) -> tuple[_native.Handle, ...]:
    return tuple(as_tensor(x)._handle for x in inputs)


def _owned(value: Any, kind: type) -> _native.Owned:
    if not isinstance(value, kind):
        raise TypeError(f"expected a {kind.__name__}, but got {type(value).__name__}")
    owned: _native.Owned = vars(value)["_owned"]
    return owned


class Kernel:
    """A definition with its schedule. Called on tensors, it gives its output or outputs."""

    def __init__(self, definition: str, schedule: str = "") -> None:
        self._owned = _native.define_kernel(definition)
        self._has_f64 = "f64" in definition  # any other must run on devices that lack the type
        if schedule:
            self.schedule(schedule)

    def schedule(self, steps: str) -> "Kernel":
        """Adds steps; illegal ones raise, and change nothing. Returns the kernel."""
        _native.schedule_kernel(self._owned, steps)
        return self

    def source(self) -> str:
        return _native.kernel_source(self._owned)

    def __call__(self, *inputs: Any) -> Any:
        if self._has_f64:
            inputs = tuple(scalar(_arrays.F64, x) if isinstance(x, float) else x for x in inputs)
        outputs = tuple(map(from_handle, _native.apply_kernel(self._owned, _handles(inputs))))
        return outputs[0] if len(outputs) == 1 else outputs


def apply_source(
    source: str,
    entry: str,
    inputs: Sequence[Any],
    *,
    dtype: Any,
    shape: Sequence[int],
    blocks: int,
    threads: int = 1,
    shared_bytes: int = 0,
    numbers: Sequence[int] = (),
) -> Tensor:
    """The result of a function in the device's own language, which Tenter trusts."""
    result = (_arrays.dtype_number(dtype), tuple(shape))
    launch = (blocks, threads, shared_bytes, tuple(numbers))
    return from_handle(_native.apply_source(source, entry, _handles(inputs), *result, *launch))


class DeviceInfo(NamedTuple):
    driver: str
    unavailable: str | None
    name: str
    architecture: str
    memory_bytes: int
    shared_bytes: int
    processors: int
    warp_size: int
    vector_bytes: int
    shares_host_memory: bool
    scalar_dtypes: tuple[str, ...]


def _info(row: Sequence[Any]) -> DeviceInfo:
    *fields, bits = row
    names = tuple(name for n, name in enumerate(_arrays.NAMES) if bits >> n & 1)
    return DeviceInfo._make([*fields, names])


def devices() -> list[DeviceInfo]:
    """Each device of each driver; or for a driver that has none, the reason."""
    return [_info(row) for row in _native.list_devices()]


class Buffer:
    """Elements of one dtype, in a row. Device.buffer makes one."""

    def __init__(self, owned: _native.Owned, dtype: int, count: int) -> None:
        self._owned, self._dtype, self._count = owned, dtype, count

    def __len__(self) -> int:
        return self._count

    @property
    def dtype(self) -> str:
        return _arrays.long_name(self._dtype)

    def _numpy_dtype(self) -> np.dtype[Any]:
        return np.dtype("uint16" if self._dtype == _arrays.BF16 else self.dtype)

    def view(self, offset_bytes: int, count: int, dtype: Any = None) -> "Buffer":
        number = self._dtype if dtype is None else _arrays.dtype_number(dtype)
        return Buffer(_native.view_buffer(self._owned, offset_bytes, number, count), number, count)

    def write(self, array: Array) -> None:
        """Waits for every stream, and copies. The bits of bfloat16 travel as uint16."""
        array = np.asarray(array)
        if array.dtype != self._numpy_dtype():
            raise ArgumentError(f"the buffer takes {self._numpy_dtype()}, not {array.dtype}")
        _native.transfer(self._owned, np.ascontiguousarray(array), False)

    def read(self) -> Array:
        array = np.empty(self._count, self._numpy_dtype())
        _native.transfer(self._owned, array, True)
        return array

    def numpy(self) -> Array:
        """The memory of a pinned buffer itself, which the array keeps alive."""
        address = _native.buffer_address(self._owned)
        if not address:
            raise ArgumentError("only a pinned buffer is in the host's memory; use read()")
        memory: Any = (ctypes.c_char * (self._count * self._numpy_dtype().itemsize)).from_address(
            address
        )
        memory.owner = self
        return np.frombuffer(memory, self._numpy_dtype())


class Event:
    """A fence in a stream. Stream.record makes one."""

    def __init__(self, owned: _native.Owned) -> None:
        self._owned = owned

    def has_passed(self) -> bool:
        return _native.event_has_passed(self._owned)

    def synchronize(self) -> float:
        """Waits, and returns when it passed, in the seconds of time.monotonic."""
        return _native.synchronize_event(self._owned)


class Entry(NamedTuple):
    library: "Library"
    name: str


class Library:
    """Kernels that were compiled together, by name. Device.library makes one."""

    def __init__(self, owned: _native.Owned) -> None:
        self._owned = owned

    def __getitem__(self, name: str) -> Entry:
        _native.find_entry(self._owned, name)
        return Entry(self, name)


def _argument(value: Any) -> _native.Owned | int | float:
    if isinstance(value, Buffer):
        return value._owned
    if isinstance(value, (numbers.Integral, np.bool_)):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    raise TypeError(f"expected a Buffer or a number, but got {type(value).__name__}")


class Stream:
    """Work that is done in order, beside the caller. Device.stream makes one.

    Dropping a stream waits for its work, but for callbacks that are left when Python exits.
    """

    def __init__(self, owned: _native.Owned) -> None:
        self._owned = owned

    def launch(self, entry: Entry, /, **arguments: Buffer | int | float) -> None:
        if not isinstance(entry, Entry):
            raise TypeError("a launch takes an entry of a library: device.library(kernel)[name]")
        pairs = tuple((name, _argument(value)) for name, value in arguments.items())
        _native.stream_launch(self._owned, entry.library._owned, entry.name, pairs)

    def copy(self, to: Buffer, source: Buffer) -> None:
        _native.stream_copy(self._owned, _owned(to, Buffer), _owned(source, Buffer))

    def copy_rows(
        self,
        to: Buffer,
        source: Buffer,
        *,
        count: int,
        width: int,
        to_stride: int,
        from_stride: int,
    ) -> None:
        ends = (_owned(to, Buffer), _owned(source, Buffer))
        _native.stream_copy(self._owned, *ends, count, width, to_stride, from_stride)

    def call(self, function: Callable[[], object]) -> None:
        """The function is called on another thread, and cannot use Tenter."""
        if not callable(function):
            raise TypeError(f"{type(function).__name__} is not callable")
        _native.stream_call(self._owned, function)

    def record(self) -> Event:
        return Event(_native.record_event(self._owned))

    def wait(self, event: Event) -> None:
        _native.stream_wait(self._owned, _owned(event, Event))

    def synchronize(self) -> None:
        _native.synchronize_stream(self._owned)


class Device:
    """The device that the option `device` names. It closes when nothing made on it is left."""

    def __init__(self) -> None:
        self._owned = _native.open_device()

    @property
    def info(self) -> DeviceInfo:
        return _info(_native.describe_device(self._owned))

    def buffer(self, dtype: Any, count: int, *, pinned: bool = False) -> Buffer:
        number = _arrays.dtype_number(dtype)
        return Buffer(_native.create_buffer(self._owned, number, count, pinned), number, count)

    def stream(self) -> Stream:
        return Stream(_native.create_stream(self._owned))

    def library(self, *kernels: Kernel) -> Library:
        return Library(
            _native.build_library(self._owned, tuple(_owned(k, Kernel) for k in kernels))
        )

    def barrier(self) -> None:
        _native.device_barrier(self._owned)
