"""Creation, arithmetic, views and reductions, as in ops.h. docs/operations.md describes each."""

import array
from collections.abc import Iterable, Sequence
from typing import Any, Literal, get_args

from tenter import _native
from tenter._arrays import dtype_number
from tenter._errors import ArgumentError
from tenter._sizes import Axes, Length, Shape, length_of, shape_of
from tenter._tensor import (
    Operand,
    Tensor,
    Variable,
    as_tensor,
    from_handle,
    operate,
    reduce,
    tensor_beside,
    unary,
)


def choice(given: str, choices: Any) -> int:
    """The place of a word in a Literal, which lists them in the order of the C enum."""
    if given not in get_args(choices):
        raise ArgumentError(f"{given!r} is not one of {', '.join(get_args(choices))}")
    return get_args(choices).index(given)


# ---- Creation


def variable(initial: Operand, dtype: Any = None, device: str | None = None) -> Variable:
    return Variable(initial, dtype, device)


def full(shape: Shape, value: float, dtype: Any = "f32") -> Tensor:
    return operate("full", (), dtype_number(dtype), shape_of(shape), value)


def zeros(shape: Shape, dtype: Any = "f32") -> Tensor:
    return full(shape, 0, dtype)


def ones(shape: Shape, dtype: Any = "f32") -> Tensor:
    return full(shape, 1, dtype)


def full_like(x: Operand, value: float) -> Tensor:
    return operate("full_like", (x,), value)


def zeros_like(x: Operand) -> Tensor:
    return full_like(x, 0)


def ones_like(x: Operand) -> Tensor:
    return full_like(x, 1)


def eye(rows: Length, columns: Length | None = None, dtype: Any = "f32") -> Tensor:
    lengths = shape_of([rows, rows if columns is None else columns])
    return operate("eye", (), dtype_number(dtype), *lengths)


def arange(start: Any, end: float | None = None, step: float = 1, dtype: Any = None) -> Tensor:
    """As Python's range. The default dtype is i64, or f32 if any of the three is a float."""
    has_float = True in [isinstance(number, float) for number in (start, end, step)]
    if end is None and step == 1 and not has_float:
        return operate("arange", (), length_of(start)).astype(dtype or "i64")
    first, last = (0, start) if end is None else (start, end)
    chosen = dtype_number(dtype or ("f32" if has_float else "i64"))
    return operate("range", (), chosen, first, last, step)


# ---- Random numbers. Each draw advances the state, in a jitted function too.


def random_state(seed: int) -> Tensor:
    signed = (seed + 2**63) % 2**64 - 2**63
    return from_handle(_native.operate("random_state", (), signed), Variable)


def uniform(state: Tensor, shape: Shape, dtype: Any = "f32") -> Tensor:
    return operate("uniform", (state,), dtype_number(dtype), shape_of(shape))


def normal(state: Tensor, shape: Shape, dtype: Any = "f32") -> Tensor:
    return operate("normal", (state,), dtype_number(dtype), shape_of(shape))


def integers(state: Tensor, shape: Shape, low: Length, high: Length) -> Tensor:
    return operate("integers", (state,), shape_of(shape), length_of(low), length_of(high))


def permutation(state: Tensor, count: Length) -> Tensor:
    return operate("permutation", (state,), length_of(count))


def dropout(state: Tensor, x: Operand, rate: float) -> Tensor:
    return operate("dropout", (state, x), rate)


# ---- Element by element. Arithmetic, comparison and logic are Python's operators.

abs, sign, square = unary("abs"), unary("sign"), unary("square")
floor, ceil, round = unary("floor"), unary("ceil"), unary("round")
reciprocal, sqrt, rsqrt = unary("reciprocal"), unary("sqrt"), unary("rsqrt")
exp, expm1, log, log1p = unary("exp"), unary("expm1"), unary("log"), unary("log1p")
sin, cos, tan = unary("sin"), unary("cos"), unary("tan")
asin, acos, atan = unary("asin"), unary("acos"), unary("atan")
sinh, cosh, tanh = unary("sinh"), unary("cosh"), unary("tanh")
asinh, acosh, atanh = unary("asinh"), unary("acosh"), unary("atanh")
erf, is_nan, is_finite = unary("erf"), unary("is_nan"), unary("is_finite")
relu, gelu, gelu_tanh = unary("relu"), unary("gelu"), unary("gelu_tanh")
sigmoid, silu, softplus, mish = unary("sigmoid"), unary("silu"), unary("softplus"), unary("mish")
hard_sigmoid, hard_swish = unary("hard_sigmoid"), unary("hard_swish")
snapshot, stop_gradient = unary("snapshot"), unary("stop_gradient")


def leaky_relu(x: Operand, slope: float = 0.01) -> Tensor:
    return operate("leaky_relu", (x,), slope)


def elu(x: Operand, alpha: float = 1) -> Tensor:
    return operate("elu", (x,), alpha)


def maximum(a: Operand, b: Operand) -> Tensor:
    return operate("maximum", (a, b))


def minimum(a: Operand, b: Operand) -> Tensor:
    return operate("minimum", (a, b))


def clip(x: Operand, low: "Operand | None" = None, high: "Operand | None" = None) -> Tensor:
    low, high = -float("inf") if low is None else low, float("inf") if high is None else high
    if isinstance(low, int | float) and isinstance(high, int | float):
        return operate("clip", (x,), low, high)
    return minimum(maximum(x, low), high)


def where(condition: Operand, a: Operand, b: Operand) -> Tensor:
    return operate("where", (condition, a, b))


# ---- Views and parts. The commonest are methods.

PadMode = Literal["constant", "reflect", "edge", "wrap"]


def pad(
    x: Operand,
    axis: int,
    before: Length = 0,
    after: Length = 0,
    mode: PadMode = "constant",
    value: float = 0,
) -> Tensor:
    return operate("pad", (x,), axis, *shape_of([before, after]), choice(mode, PadMode), value)


def flip(x: Operand, axis: int) -> Tensor:
    return operate("flip", (x,), axis)


def tile(x: Operand, axis: int, repeats: Length) -> Tensor:
    return operate("tile", (x,), axis, length_of(repeats))


def concat(parts: Iterable[Operand], axis: int = 0) -> Tensor:
    return operate("concat", tuple(parts), axis)


def stack(parts: Iterable[Operand], axis: int = 0) -> Tensor:
    return operate("stack", tuple(parts), axis)


def split(x: Operand, parts: int | Sequence[Length], axis: int = 0) -> list[Tensor]:
    """Into that many equal parts, or parts of those lengths."""
    lengths = shape_of(parts) if isinstance(parts, Iterable) else ()
    count = len(lengths) if isinstance(parts, Iterable) else parts
    packed = array.array("q", lengths).tobytes()
    return [from_handle(part) for part in _native.split(as_tensor(x)._handle, axis, count, packed)]


def _indexed(name: str, x: Operand, axis: int, indices: Operand, *updates: Operand) -> Tensor:
    x = as_tensor(x)
    places = as_tensor(indices) if isinstance(indices, int) else tensor_beside(x, indices)
    return operate(name, (x, places, *(tensor_beside(x, given) for given in updates)), axis)


def take(x: Operand, axis: int, indices: Operand) -> Tensor:
    return _indexed("take", x, axis, indices)


def gather(x: Operand, axis: int, indices: Operand) -> Tensor:
    return _indexed("gather", x, axis, indices)


def scatter(x: Operand, axis: int, indices: Operand, updates: Operand) -> Tensor:
    return _indexed("scatter", x, axis, indices, updates)


def scatter_add(x: Operand, axis: int, indices: Operand, updates: Operand) -> Tensor:
    return _indexed("scatter_add", x, axis, indices, updates)


def one_hot(indices: Operand, classes: Length, dtype: Any = "f32") -> Tensor:
    return operate("one_hot", (indices,), length_of(classes), dtype_number(dtype))


def lower_triangle(x: Operand, diagonal: Length = 0) -> Tensor:
    return operate("lower_triangle", (x,), length_of(diagonal))


def upper_triangle(x: Operand, diagonal: Length = 0) -> Tensor:
    return operate("upper_triangle", (x,), length_of(diagonal))


# ---- Reductions and order

sum, mean, max, min = Tensor.sum, Tensor.mean, Tensor.max, Tensor.min
any, all, argmax, argmin = Tensor.any, Tensor.all, Tensor.argmax, Tensor.argmin


def product(x: Operand, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    return reduce("product", x, axis, keepdims)


def logsumexp(x: Operand, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    return reduce("logsumexp", x, axis, keepdims)


def norm(x: Operand, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    return reduce("norm", x, axis, keepdims)


def variance(
    x: Operand, axis: Axes | None = None, keepdims: bool = False, correction: int = 0
) -> Tensor:
    return reduce("variance", x, axis, keepdims, correction)


def cumsum(x: Operand, axis: int = -1) -> Tensor:
    return operate("cumsum", (x,), axis)


def cumprod(x: Operand, axis: int = -1) -> Tensor:
    return operate("cumprod", (x,), axis)


def sort(x: Operand, axis: int = -1, descending: bool = False) -> Tensor:
    return operate("sort", (x,), axis, bool(descending))


def argsort(x: Operand, axis: int = -1, descending: bool = False) -> Tensor:
    return operate("argsort", (x,), axis, bool(descending))


def top_k(x: Operand, k: Length, axis: int = -1) -> tuple[Tensor, Tensor]:
    """The greatest elements, greatest first, and their indices."""
    values, indices = _native.top_k(as_tensor(x)._handle, axis, length_of(k))
    return from_handle(values), from_handle(indices)
