"""The tensor: how values become one, its operators, and its commonest methods."""

import functools
import numbers
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from tenter import _arrays, _native, _options, _sizes
from tenter._arrays import BOOL, F32, F64, I64, dtype_number, is_floating
from tenter._errors import ArgumentError
from tenter._sizes import Axes, Shape, SymbolicLength

os.register_at_fork(
    before=_native.before_fork,
    after_in_parent=functools.partial(_native.after_fork, False),
    after_in_child=functools.partial(_native.after_fork, True),
)


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


Operand: TypeAlias = "SupportsDLPack | float | np.generic | Sequence[Any] | SymbolicLength"


def _binary(name: str, *, swapped: bool = False) -> Callable[["Tensor", Operand], "Tensor"]:
    def method(self: "Tensor", other: Operand) -> "Tensor":
        if not (isinstance(other, list | tuple) or is_number(other) or _arrays.is_array(other)):
            return NotImplemented  # type: ignore[no-any-return]
        return operate(name, (other, self) if swapped else (self, other))

    return method


def _in_place(name: str) -> Callable[["Tensor", Operand], "Tensor"]:
    def method(self: "Tensor", other: Operand) -> "Tensor":
        result = operate(name, (self, other))
        if not isinstance(self, Variable):
            return result
        self.assign(result)
        return self

    return method


def unary(name: str) -> Callable[[Operand], "Tensor"]:
    def function(x: Operand) -> "Tensor":
        return operate(name, (x,))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"The C library's tn_{name}, element by element."
    return function


class Tensor:
    """A lazy tensor. Operations only record what to compute; reading it compiles and runs that.

    Tensor(data) copies an array, a number or nested lists. tenter.from_dlpack shares memory.
    """

    __slots__ = ("__weakref__", "_handle")
    __array_priority__ = 1000  # so that an array leaves `array + tensor` to the tensor
    _handle: _native.Handle

    def __init__(self, data: Operand, dtype: Any = None, device: str | None = None) -> None:
        made = _copy_of(data, dtype)
        if dtype is not None:
            made = made.astype(dtype)
        self._handle = operate("snapshot", (made if device is None else made.to(device),))._handle

    # ---- Questions. None evaluates.

    @property
    def dtype(self) -> str:
        """Such as "f32" or "i64"."""
        return _arrays.NAMES[self._handle.describe()[0]]

    @property
    def shape(self) -> tuple[Any, ...]:
        """Integers; while jit traces, an axis that it was told to name has a symbolic length."""
        return tuple([n if n >= 0 else SymbolicLength(n) for n in self._handle.describe()[1]])

    @property
    def ndim(self) -> int:
        return len(self._handle.describe()[1])

    @property
    def size(self) -> int:
        return functools.reduce(operator.mul, self.shape, 1)

    @property
    def device(self) -> str:
        return self._handle.describe()[2]

    def __len__(self) -> int:
        if self.ndim == 0:
            raise TypeError("a tensor of rank 0 has no length")
        return operator.index(self.shape[0])

    # ---- Reading

    def numpy(self) -> _arrays.Array:
        """The elements: a view that cannot be written, or from a GPU a copy."""
        elements = self._handle.elements()
        dtype, shape, _ = self._handle.describe()
        return _arrays.from_bytes(elements, dtype, shape)

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise ArgumentError(f"item: {self._summary()} does not have exactly one element")
        return self.numpy().item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def _summary(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    def __repr__(self) -> str:
        """A read could fail a transformation, so there this leaves the elements out."""
        return f"{self._summary()} (traced)" if _native.is_transforming() else self._handle.format()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> _arrays.Array:
        if copy is False and self.device in ("cuda", "opencl"):
            raise ArgumentError("the elements are on a GPU, so NumPy can only have a copy")
        array = self.numpy()
        return array.astype(array.dtype if dtype is None else dtype, copy=bool(copy))

    def __dlpack_device__(self) -> tuple[int, int]:
        return _arrays.DLPACK_CUDA if self.device == "cuda" else _arrays.DLPACK_CPU

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """The elements are ready when this returns, so no stream has anything to wait for."""
        target = self.__dlpack_device__() if dl_device is None else tuple(dl_device)
        # OpenCL's buffers have no address to lend, so they go as a copy.
        moves = target != self.__dlpack_device__() or self.device == "opencl"
        if target not in (_arrays.DLPACK_CPU, _arrays.DLPACK_CUDA) or (moves and copy is False):
            raise BufferError(f"a tensor on {self.device} cannot be lent to DLPack device {target}")
        lent = self._own_copy() if copy else self
        if moves:
            lent = lent.to("cuda" if target == _arrays.DLPACK_CUDA else "cpu")
        return lent._handle.to_capsule(bool(max_version and max_version[0] >= 1), bool(copy))

    def _own_copy(self) -> "Tensor":
        """The present value, in memory that nothing else has."""
        return operate("copy", (self,))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.numpy(), self.dtype, self.device)

    # ---- Conversions and views

    def to(self, device: str) -> "Tensor":
        """On a device, such as "cpu", "cuda" or "reference"."""
        return operate("to_device", (self,), device)

    def astype(self, dtype: Any) -> "Tensor":
        return from_handle(_native.operate("cast", (self._handle,), dtype_number(dtype)))

    def reshape(self, *shape: Shape) -> "Tensor":
        """One -1 stands for what is left."""
        return operate("reshape", (self,), _sizes.spread(shape))

    def expand(self, *shape: Shape) -> "Tensor":
        """Broadcasts. A -1 keeps the length."""
        return operate("expand", (self,), _sizes.spread(shape))

    def flatten(self, first_axis: int = 0) -> "Tensor":
        return operate("flatten", (self,), first_axis)

    def squeeze(self, axis: int) -> "Tensor":
        return operate("squeeze", (self,), axis)

    def unsqueeze(self, axis: int) -> "Tensor":
        return operate("unsqueeze", (self,), axis)

    def transpose(self, axis: int = -2, other_axis: int = -1) -> "Tensor":
        return operate("transpose", (self,), axis, other_axis)

    def permute(self, *order: Axes) -> "Tensor":
        return operate("permute", (self,), _sizes.spread(order))

    @property
    def T(self) -> "Tensor":
        return self.permute(range(self.ndim)[::-1])

    def __getitem__(self, key: Any) -> "Tensor":
        from tenter._indexing import index  # which is written in terms of this class

        return index(self, key)

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[n] for n in range(len(self)))

    def __setitem__(self, key: Any, value: Operand) -> None:
        raise TypeError("only a variable can be changed; make one with tenter.variable")

    # ---- Reductions

    def sum(self, axis: Axes | None = None, keepdims: bool = False) -> "Tensor":
        return reduce("sum", self, axis, keepdims)

    def mean(self, axis: Axes | None = None, keepdims: bool = False) -> "Tensor":
        return reduce("mean", self, axis, keepdims)

    def max(self, axis: Axes | None = None, keepdims: bool = False) -> "Tensor":
        return reduce("max", self, axis, keepdims)

    def min(self, axis: Axes | None = None, keepdims: bool = False) -> "Tensor":
        return reduce("min", self, axis, keepdims)

    def any(self, axis: Axes | None = None, keepdims: bool = False) -> "Tensor":
        return reduce("any", self, axis, keepdims)

    def all(self, axis: Axes | None = None, keepdims: bool = False) -> "Tensor":
        return reduce("all", self, axis, keepdims)

    def argmax(self, axis: int | None = None) -> "Tensor":
        return operate("argmax", (self.reshape(-1) if axis is None else self,), axis or 0)

    def argmin(self, axis: int | None = None) -> "Tensor":
        return operate("argmin", (self.reshape(-1) if axis is None else self,), axis or 0)

    # ---- Operators

    __add__, __radd__ = _binary("add"), _binary("add", swapped=True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", swapped=True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", swapped=True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", swapped=True)
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _binary("floor_divide", swapped=True)
    __mod__, __rmod__ = _binary("modulo"), _binary("modulo", swapped=True)
    __matmul__, __rmatmul__ = _binary("matmul"), _binary("matmul", swapped=True)
    __and__, __rand__ = _binary("and"), _binary("and", swapped=True)
    __or__, __ror__ = _binary("or"), _binary("or", swapped=True)
    __xor__, __rxor__ = _binary("xor"), _binary("xor", swapped=True)
    __lshift__, __rlshift__ = _binary("shift_left"), _binary("shift_left", swapped=True)
    __rshift__, __rrshift__ = _binary("shift_right"), _binary("shift_right", swapped=True)
    __iadd__, __isub__ = _in_place("add"), _in_place("subtract")
    __imul__, __itruediv__ = _in_place("multiply"), _in_place("divide")
    __ifloordiv__, __imod__ = _in_place("floor_divide"), _in_place("modulo")
    __ipow__, __imatmul__ = _in_place("power"), _in_place("matmul")
    __iand__, __ior__, __ixor__ = _in_place("and"), _in_place("or"), _in_place("xor")
    __ilshift__, __irshift__ = _in_place("shift_left"), _in_place("shift_right")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __eq__, __ne__ = _binary("equal"), _binary("not_equal")  # type: ignore[assignment]
    __neg__, __pos__ = unary("negate"), unary("snapshot")
    __abs__, __invert__ = unary("abs"), unary("not")
    __rpow__ = _binary("power", swapped=True)

    def __pow__(self, exponent: Operand) -> "Tensor":
        """A square is a product: as a scalar, the 2 would be an input that no rule can look at."""
        if type(exponent) is int and exponent == 2 and self.dtype != "bool":
            return operate("square", (self,))
        return operate("power", (self, exponent))

    def __hash__(self) -> int:
        return id(self)


class Variable(Tensor):
    """A tensor whose value can be replaced. Operations made earlier keep the old value."""

    __slots__ = ()

    def __init__(self, data: Operand, dtype: Any = None, device: str | None = None) -> None:
        self._handle = _native.operate("variable", (Tensor(data, dtype, device)._handle,))

    def assign(self, value: Operand) -> None:
        """The value must have the variable's dtype, shape and device."""
        _native.assign(self._handle, tensor_beside(self, value)._handle)

    def __setitem__(self, key: Any, value: Operand) -> None:
        from tenter._indexing import updated

        self.assign(updated(self, key, value))


class Number(Tensor):
    """A Python float that was passed through jit. Like one, it takes the dtype of what it meets."""

    __slots__ = ()

    def item(self) -> Any:
        if _native.is_transforming():
            raise ArgumentError(
                "a float argument of a jitted function is an input, and has no value while that is "
                "traced; to fix its value, bind it with functools.partial or a closure"
            )
        return super().item()


# ---- Operands

_ARITHMETIC = ("add", "subtract", "multiply", "divide", "floor_divide", "modulo", "power")


def from_handle(handle: _native.Handle, kind: type[Tensor] = Tensor) -> Tensor:
    made = object.__new__(kind)
    made._handle = handle
    return made


def is_number(value: object) -> bool:
    return isinstance(value, float | int | SymbolicLength | Number | np.bool_ | numbers.Real)


def scalar(dtype: int, value: float, kind: type[Tensor] = Tensor) -> Tensor:
    return from_handle(_native.operate("scalar", (), dtype, value), kind)


def _copy_of(data: Any, dtype: Any = None) -> Tensor:
    """Python's floats are f32, unless they are bound for another dtype."""
    if isinstance(data, Tensor):
        return data
    if not _arrays.is_array(data):
        if is_number(data) and dtype is None:
            return _number(data, None)
        data = _arrays.from_python(data, F32 if dtype is None else dtype_number(dtype))
    loan = _arrays.borrow_dense(data)
    if not loan.is_on_gpu():
        return from_handle(_native.copy(loan))
    from tenter._indexing import view_of

    return view_of(loan)._own_copy()


def _integer(value: int, model: Tensor | None) -> Tensor:
    dtype = I64 if model is None else dtype_number(model.dtype)
    if model is None or dtype == BOOL:
        model, dtype = scalar(I64, 0), I64
    if is_floating(dtype) or abs(value) <= 2**53:
        return from_handle(_native.operate("number", (model._handle,), value))
    if not -(2**63) <= value < 2**64:
        raise ArgumentError("an integer does not fit in 64 bits")
    exact = dtype if dtype == _arrays.U64 and value > 0 else I64 if value < 2**63 else _arrays.U64
    high, low = divmod(value, 2**32)  # a C number holds only 53 bits
    return scalar(exact, high) * 2**32 + low


def _number(value: Any, model: Tensor | None) -> Tensor:
    """A scalar in the model's dtype, unless that is of a lower kind; then in i64 or f32."""
    dtype = BOOL if model is None else model._handle.describe()[0]
    if isinstance(value, Number):
        return value.astype(_arrays.NAMES[dtype if is_floating(dtype) else F32])
    if isinstance(value, SymbolicLength):
        length = operate("length", (operate("full", (), BOOL, (value.handle,), 0),), 0)
        return length if dtype == BOOL else length.astype(_arrays.NAMES[dtype])
    if isinstance(value, bool | np.bool_):
        return scalar(BOOL, bool(value))
    if isinstance(value, int | np.integer):
        return _integer(int(value), model)
    return scalar(dtype if is_floating(dtype) else F32, float(value))


def tensor_beside(model: Tensor | None, value: Any) -> Tensor:
    """A number takes the model's dtype, and a copy of an array or a list goes to its device."""
    if is_number(value):
        return _number(value, model)
    if isinstance(value, Tensor):
        return value
    made = _copy_of(value)
    return made if model is None or made.device == "cuda" else made.to(model.device)


def as_tensor(value: Any) -> Tensor:
    return tensor_beside(None, value)


def operate(name: str, operands: Sequence[Any], *rest: object) -> Tensor:
    """One of python/operations.c. An operand that may be left out is None."""
    if all(type(x) is Tensor or type(x) is Variable for x in operands):
        return from_handle(_native.operate(name, tuple([x._handle for x in operands]), *rest))
    if any(isinstance(x, Number) for x in operands) and all(map(is_number, operands)):
        wide = [x if isinstance(x, Number) else _number(x, scalar(F64, 0)) for x in operands]
        made = _native.operate(name, tuple([x._handle for x in wide]), *rest)
        return from_handle(made, Number if made.describe()[:2] == (F64, ()) else Tensor)
    first = next((x for x in operands if isinstance(x, Tensor) and not is_number(x)), None)
    given = [x if x is None or is_number(x) else tensor_beside(first, x) for x in operands]
    model = next((x for x in reversed(given) if x is not None and not is_number(x)), None)
    has_number = name in _ARITHMETIC and any(map(is_number, given))
    if has_number and model is not None and model.dtype in ("f16", "bf16"):
        wide = [x if is_number(x) else model.astype("f32") for x in given]
        return operate(name, wide).astype(model.dtype)  # as in tn_times, the number is not rounded
    handles = [None if x is None else tensor_beside(model, x)._handle for x in given]
    return from_handle(_native.operate(name, tuple(handles), *rest))


def reduce(name: str, x: Operand, axis: Axes | None, keepdims: bool, *rest: object) -> Tensor:
    axes = () if axis is None else _sizes.shape_of(axis)
    if axis is not None and not axes:  # as in NumPy, each element by itself
        x, axes, keepdims = as_tensor(x).unsqueeze(0), (0,), False
    return operate(name, (x,), axes, bool(keepdims), *rest)


# ---- The context that all tensors belong to


def set_options(**options: object) -> None:
    """Sets options for all tensors from now on. If one is wrong, none changes."""
    settings = _options.as_text(options)
    _native.check_options(settings)
    _native.set_session_options(settings)


def compilation_count() -> int:
    """How many programs have been built for tensors, from the disk cache or not."""
    return _native.compilation_count()
