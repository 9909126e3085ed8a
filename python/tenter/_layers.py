"""Products, images, norms, attention and losses, as in ops.h. docs/operations.md describes each."""

from typing import Literal, TypeAlias

from tenter._errors import ArgumentError
from tenter._ops import choice
from tenter._sizes import Axes, Length, Shape, length_of, shape_of
from tenter._tensor import Operand, Tensor, as_tensor, operate

Optional: TypeAlias = "Operand | None"
Interpolation = Literal["nearest", "linear", "cubic"]
Reduction = Literal["mean", "sum", "none"]

# ---- Products


def matmul(a: Operand, b: Operand) -> Tensor:
    return operate("matmul", (a, b))


def linear(x: Operand, weight: Operand, bias: Optional = None) -> Tensor:
    return operate("linear", (x, weight, bias))


def einsum(equation: str, *operands: Operand) -> Tensor:
    return operate("einsum", operands, equation)


# ---- Images. A stride and the like is one number, or one for each spatial axis.


def _window(x: Tensor, **options: Axes | None) -> list[tuple[int, ...]]:
    """A zero that C would take for the default is refused."""
    numbers = []
    for name, given in options.items():
        numbers.append(() if given is None else shape_of(given))
        if given is not None and len(numbers[-1]) not in (1, x.ndim - 2):
            raise ArgumentError(f"the {name} {given} does not suit an input of shape {x.shape}")
        if 0 in numbers[-1] and not name.endswith("padding"):
            raise ArgumentError(f"the {name} cannot be 0")
    return numbers


def convolve(
    x: Operand,
    weight: Operand,
    bias: Optional = None,
    *,
    stride: Axes = 1,
    padding: Axes = 0,
    dilation: Axes = 1,
    groups: int = 1,
) -> Tensor:
    window = _window(as_tensor(x), stride=stride, padding=padding, dilation=dilation)
    return operate("convolve", (x, weight, bias), *window, (), groups)


def convolve_transposed(
    x: Operand,
    weight: Operand,
    bias: Optional = None,
    *,
    stride: Axes = 1,
    padding: Axes = 0,
    output_padding: Axes = 0,
    dilation: Axes = 1,
    groups: int = 1,
) -> Tensor:
    window = _window(
        as_tensor(x),
        stride=stride,
        padding=padding,
        dilation=dilation,
        output_padding=output_padding,
    )
    return operate("convolve_transposed", (x, weight, bias), *window, groups)


def max_pool(
    x: Operand,
    size: Axes,
    *,
    stride: Axes | None = None,
    padding: Axes = 0,
    dilation: Axes = 1,
    ceil: bool = False,
) -> Tensor:
    x = as_tensor(x)
    window = _window(x, size=size, stride=stride, padding=padding, dilation=dilation)
    return operate("max_pool", (x,), *window, ceil, False)


def average_pool(
    x: Operand,
    size: Axes,
    *,
    stride: Axes | None = None,
    padding: Axes = 0,
    dilation: Axes = 1,
    ceil: bool = False,
    exclude_padding: bool = False,
) -> Tensor:
    x = as_tensor(x)
    window = _window(x, size=size, stride=stride, padding=padding, dilation=dilation)
    return operate("average_pool", (x,), *window, ceil, exclude_padding)


def _spatial(x: Tensor, size: Shape) -> tuple[int, ...]:
    return shape_of(size) * (x.ndim - 2 if isinstance(size, int) else 1)


def adaptive_max_pool(x: Operand, size: Shape) -> Tensor:
    x = as_tensor(x)
    return operate("adaptive_max_pool", (x,), _spatial(x, size))


def adaptive_average_pool(x: Operand, size: Shape) -> Tensor:
    x = as_tensor(x)
    return operate("adaptive_average_pool", (x,), _spatial(x, size))


def resize(
    x: Operand,
    size: Shape = (),
    *,
    scale: float = 0,
    method: Interpolation = "nearest",
    align_corners: bool = False,
    antialias: bool = False,
) -> Tensor:
    """To a size, or by a scale."""
    x, chosen = as_tensor(x), choice(method, Interpolation)
    return operate("resize", (x,), _spatial(x, size), scale, chosen, align_corners, antialias)


# ---- Softmax, norms and attention


def softmax(x: Operand, axis: int = -1) -> Tensor:
    return operate("softmax", (x,), axis)


def log_softmax(x: Operand, axis: int = -1) -> Tensor:
    return operate("log_softmax", (x,), axis)


def layer_norm(
    x: Operand, weight: Optional = None, bias: Optional = None, epsilon: float = 1e-5
) -> Tensor:
    return operate("layer_norm", (x, weight, bias), epsilon)


def rms_norm(x: Operand, weight: Optional = None, epsilon: float = 2**-23) -> Tensor:
    return operate("rms_norm", (x, weight), epsilon)


def group_norm(
    x: Operand, groups: int, weight: Optional = None, bias: Optional = None, epsilon: float = 1e-5
) -> Tensor:
    return operate("group_norm", (x, weight, bias), groups, epsilon)


def _not_default(number: float) -> float:
    """In C's options a zero stands for the default; this acts as a true one."""
    return number or 5e-324


def batch_norm(
    x: Operand,
    weight: Optional = None,
    bias: Optional = None,
    *,
    running_mean: Optional = None,
    running_variance: Optional = None,
    training: bool = False,
    momentum: float = 0.1,
    epsilon: float = 1e-5,
) -> Tensor:
    """Training assigns the running statistics, which must then be variables."""
    operands = (x, weight, bias, running_mean, running_variance)
    return operate("batch_norm", operands, training, _not_default(momentum), _not_default(epsilon))


def attention(
    queries: Operand,
    keys: Operand,
    values: Operand,
    *,
    mask: Optional = None,
    causal: bool = False,
    past: Length = 0,
    scale: float | None = None,
) -> Tensor:
    """On [batch, heads, tokens, features]."""
    factor = 0 if scale is None else _not_default(scale)
    return operate("attention", (queries, keys, values, mask), causal, length_of(past), factor)


# ---- Losses


def cross_entropy(
    logits: Operand,
    labels: Operand,
    reduction: Reduction = "mean",
    *,
    label_smoothing: float = 0,
    ignore_index: int = -100,
) -> Tensor:
    """The classes are on the last axis."""
    operands = (logits, as_tensor(labels) if isinstance(labels, int) else labels)
    chosen = choice(reduction, Reduction)
    return operate("cross_entropy", operands, chosen, label_smoothing, ignore_index)


def binary_cross_entropy(
    logits: Operand, targets: Operand, reduction: Reduction = "mean"
) -> Tensor:
    return operate("binary_cross_entropy", (logits, targets), choice(reduction, Reduction))


def squared_error(x: Operand, targets: Operand, reduction: Reduction = "mean") -> Tensor:
    return operate("squared_error", (x, targets), choice(reduction, Reduction))


def absolute_error(x: Operand, targets: Operand, reduction: Reduction = "mean") -> Tensor:
    return operate("absolute_error", (x, targets), choice(reduction, Reduction))


def huber_loss(
    x: Operand, targets: Operand, reduction: Reduction = "mean", *, delta: float = 1
) -> Tensor:
    return operate("huber_loss", (x, targets), choice(reduction, Reduction), delta)
