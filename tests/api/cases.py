"""Every operation of tenter/ops.h, beside the PyTorch that it must match."""

import ctypes
import dataclasses
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from library import BF16, END, pointers, tn

INF, NAN = float("inf"), float("nan")
random = np.random.default_rng(0)


@dataclasses.dataclass
class Case:
    name: str
    ours: Callable
    theirs: Callable
    inputs: tuple
    order: int  # of the derivatives that are compared
    symbolic: int  # how many leading axes of the first input may be
    tolerance: float


CASES = []


def case(name, ours, theirs, *inputs, order=2, symbolic=9, tolerance=2e-5):
    """`ours` may be a tuple: the name of a function, and its arguments after the inputs."""
    if isinstance(ours, tuple):
        function, *more = ours
        options = more.pop() if more and isinstance(more[-1], dict) else {}

        def ours(*xs):
            return getattr(tn, function)(*xs, *more, **options)

    if not any(x.dtype == np.float32 for x in inputs):
        order = 0
    CASES.append(Case(name, ours, theirs, inputs, order, symbolic, tolerance))


def reals(*shape, low=None, high=None):
    drawn = random.normal(size=shape) if low is None else random.uniform(low, high, shape)
    return np.array(drawn, np.float32)


def whole(*shape, low=0, high, dtype=np.int64):
    return np.array(random.integers(low, high, shape), dtype)


def flags(*shape):
    return random.random(shape) < 0.6


def listed(*values, dtype=np.float32):
    return np.array(values, dtype)


# ---- Creation

case("zeros", ("zeros", "i4", [2, 3]), lambda: torch.zeros(2, 3, dtype=torch.int32))
case("ones", ("ones", "f4", []), lambda: torch.ones(()))
case("full", ("full", "f2", [3], 0.1), lambda: torch.full((3,), 0.1, dtype=torch.float16))
case("eye", ("eye", "f4", 3, 5), lambda: torch.eye(3, 5))
case("arange", ("arange", 5), lambda: torch.arange(5))
case("range", ("range", "f4", 1, -1, -0.3), lambda: torch.arange(1, -1, -0.3))
case("range of integers", ("range", "i8", 2, 11, 3), lambda: torch.arange(2, 11, 3))
case("zeros_like", ("zeros_like",), torch.zeros_like, reals(2, 3))
case("ones_like", ("ones_like",), torch.ones_like, whole(4, high=3))
case("full_like", ("full_like", 2.5), lambda x: torch.full_like(x, 2.5), reals(2, 3))
case("number", lambda x: tn.subtract(tn.number(x, 2), x), lambda x: 2 - x, reals(5))
case("length", lambda x: tn.divide(x, tn.length(x, -1)), lambda x: x / 7, reals(2, 7))
case(
    "sizes from tn_dim",
    lambda x: tn.add(tn.reshape(x, [tn.dim(x, 1), -1]), tn.arange(tn.dim(x, 0))),
    lambda x: x.reshape(4, -1) + torch.arange(3),
    reals(3, 4),
)

# ---- Of one operand

ANYWHERE = {
    "negate": torch.neg,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "hard_sigmoid": F.hardsigmoid,
    "hard_swish": F.hardswish,
}
for name in [
    "abs",
    "sign",
    "square",
    "floor",
    "ceil",
    "round",
    "exp",
    "expm1",
    "erf",
    "sin",
    "cos",
]:
    ANYWHERE[name] = getattr(torch, name)
for name in ["atan", "sinh", "cosh", "tanh", "asinh", "relu", "sigmoid"]:
    ANYWHERE[name] = getattr(torch, name)
for name in ["silu", "softplus", "mish"]:
    ANYWHERE[name] = getattr(F, name)
for name, theirs in ANYWHERE.items():
    corners = listed(0, -3, 3, 0.5, -1.5, 1e-4)
    order = 1 if name == "hard_sigmoid" else 2  # PyTorch has no second derivative of it
    case(name, (name,), theirs, np.concatenate([2 * reals(15), corners]), order=order)

for names, low, high in [
    (["reciprocal", "sqrt", "rsqrt", "log"], 0.2, 4),
    (["log1p", "tan", "asin", "acos", "atanh"], -0.9, 0.9),
    (["acosh"], 1.1, 5),
]:
    for name in names:
        inside = np.append(reals(20, low=low, high=high), np.float32(max(low, 0)))
        case(name, (name,), getattr(torch, name), inside)

TAILS = listed(-1e6, -200, -90, -30, 30, 90, 200, 1e6)
for name in ["sigmoid", "tanh", "softplus", "silu", "mish", "gelu", "gelu_tanh", "atan", "asinh"]:
    case(f"{name} in the tails", (name,), ANYWHERE[name], TAILS, order=1)
case("elu in the tails", ("elu", 1.0), F.elu, TAILS, order=1)
case("relu of NaN", ("relu",), torch.relu, listed(NAN, -INF, INF), order=0)

CORNERS = np.concatenate([reals(9), listed(0, -0.5, 1)])
case("leaky_relu", ("leaky_relu", 0.1), partial(F.leaky_relu, negative_slope=0.1), CORNERS)
case("elu", ("elu", 0.7), partial(F.elu, alpha=0.7), CORNERS)
case("clip", ("clip", -0.5, 1), lambda x: F.hardtanh(x, -0.5, 1), CORNERS)
case("clip below", ("clip", 0, INF), torch.relu, CORNERS)
case("clip of integers", ("clip", -INF, 2), lambda x: x.clamp(max=2), whole(9, high=5))
case("plus", ("plus", 1.5), lambda x: x + 1.5, reals(5))
case("times", ("times", 0.3), lambda x: x * 0.3, reals(5))
case("integers times a fraction", ("times", 0.5), lambda x: x * 0.5, whole(5, high=9))
case("sqrt of integers", ("sqrt",), torch.sqrt, whole(5, high=9))
case("floor of integers", ("floor",), torch.floor, whole(5, high=9))
case("is_nan", ("is_nan",), torch.isnan, listed(1, NAN, INF))
case("is_finite", ("is_finite",), torch.isfinite, listed(1, NAN, INF, -INF))
case("not", ("not",), torch.logical_not, flags(7))
case("cast", ("cast", "i4"), lambda x: x.int(), 3 * reals(7))
case("cast between floats", ("cast", "f8"), lambda x: x.double(), reals(7))
case(
    "bf16",
    lambda x: tn.cast(tn.gelu(tn.times(tn.cast(x, BF16), 0.3)), "f4"),
    lambda x: F.gelu(x.bfloat16() * 0.3).float(),
    reals(9),
    order=1,
    tolerance=2e-2,
)

# ---- Of two

for name in ["add", "subtract", "multiply", "maximum", "minimum"]:
    case(name, (name,), getattr(torch, name), reals(2, 1, 5), reals(3, 1))
for name in ["maximum", "minimum"]:
    case(f"{name} at a tie", (name,), getattr(torch, name), listed(1, 0, 3), listed(1, 0, 2))
case("divide", ("divide",), torch.divide, reals(3, 5), reals(5, low=0.5, high=2))
case("power", ("power",), torch.pow, reals(3, 5, low=0.5, high=2), reals(5))
case("power of zero", ("power",), torch.pow, listed(0, 0, 2), listed(2, 0, 0), order=1)
case("power by a number", lambda x: tn.power(x, tn.number(x, 3)), lambda x: x**3, reals(9))
case("power of integers", ("power",), torch.pow, whole(9, low=-4, high=5), whole(9, high=6))
case("integers and floats", ("add",), torch.add, whole(5, high=9), reals(5))
DIVIDENDS, DIVISORS = listed(-7, 7, -7, 7, 6, 0), listed(3, -3, -3, 3, -3, 5)
FLOOR = partial(torch.div, rounding_mode="floor")
for name, theirs in [("floor_divide", FLOOR), ("modulo", torch.remainder)]:
    case(name, (name,), theirs, DIVIDENDS + 0.5, DIVISORS)
    case(f"{name} of integers", (name,), theirs, DIVIDENDS.astype("i4"), DIVISORS.astype("i1"))
case("floor_divide near a whole", ("floor_divide",), FLOOR, listed(1, 1), listed(0.1, 0), order=0)
case("divide integers", ("divide",), torch.divide, DIVIDENDS.astype("i8"), DIVISORS.astype("i8"))
for name in ["not_equal", "less", "less_equal", "greater", "greater_equal"]:
    case(name, (name,), getattr(torch, name), listed(1, 2, 3, NAN), listed(2, dtype="i4"))
case("equal", ("equal",), torch.eq, listed(1, 2, NAN), listed(2, 2, NAN))
for name in ["and", "or", "xor"]:
    theirs = getattr(torch, f"bitwise_{name}")
    case(name, (name,), theirs, flags(2, 5), flags(5))
    case(f"{name} of integers", (name,), theirs, whole(5, low=-9, high=9), whole(5, high=9))
SHIFTED = whole(7, low=-99, high=99, dtype="i4"), whole(7, high=5, dtype="i4")
case("shift_left", ("shift_left",), torch.bitwise_left_shift, *SHIFTED)
case("shift_right", ("shift_right",), torch.bitwise_right_shift, *SHIFTED)
case("where", ("where",), torch.where, flags(3, 1), reals(3, 4), reals(4))

# ---- Views and parts

BLOCK = reals(3, 4, 5)
case("reshape", ("reshape", [2, -1, 3]), lambda x: x.reshape(2, -1, 3), BLOCK)
case("expand", ("expand", [2, -1, 4]), lambda x: x.expand(2, -1, 4), reals(3, 1), symbolic=1)
case("flatten", ("flatten", 1), lambda x: x.flatten(1), BLOCK)
case("flatten a scalar", ("flatten", 0), torch.flatten, reals())
case("squeeze", ("squeeze", -2), lambda x: x.squeeze(-2), reals(3, 1, 2))
case("unsqueeze", ("unsqueeze", -1), lambda x: x.unsqueeze(-1), reals(3, 2))
case("transpose", ("transpose", 0, -1), lambda x: x.transpose(0, -1), BLOCK)
case("permute", ("permute", [1, 2, 0]), lambda x: x.permute(1, 2, 0), BLOCK)
case("flip", ("flip", 1), lambda x: x.flip(1), BLOCK)
case("tile", ("tile", 1, 3), lambda x: x.repeat(1, 3), reals(2, 3))
for mode, name in enumerate(["constant", "reflect", "replicate", "circular"]):
    ours = ("pad", -1, {"before": 2, "after": 3, "mode": mode})
    case(f"pad {name}", ours, partial(F.pad, pad=(2, 3), mode=name), BLOCK)
CROP = {"before": -1, "after": 2, "value": 7}
case("pad and crop", ("pad", 1, CROP), partial(F.pad, pad=(0, 0, -1, 2), value=7), BLOCK)
case("slice", ("slice", 2, 1, END, 2), lambda x: x[:, :, 1::2], BLOCK)
case("slice from the end", ("slice", 1, -3, -1, 1), lambda x: x[:, -3:-1], BLOCK)
case("slice backwards", ("slice", 0, -1, -END, -2), lambda x: x.flip(0)[::2], BLOCK)
case("slice of rows", ("slice", 0, 1, 3, 1), lambda x: x[1:3], BLOCK)
case("empty slice", ("slice", 1, 3, 2, 1), lambda x: x[:, 3:2], BLOCK)
case(
    "slice to a size",
    lambda x, table: tn.add(x, tn.slice(table, 0, 0, tn.dim(x, 0), 1)),
    lambda x, table: x + table[: len(x)],
    reals(3),
    reals(8),
)
case("select", ("select", 1, -2), lambda x: x[:, -2], BLOCK)
case("select a row", ("select", 0, 2), lambda x: x[2], BLOCK)
case("concat", lambda *xs: tn.concat(xs, -1), lambda *xs: torch.cat(xs, -1), BLOCK, reals(3, 4, 2))
case("stack", lambda *xs: tn.stack(xs, 1), lambda *xs: torch.stack(xs, 1), reals(2, 3), reals(2, 3))


def rejoined(x, count, lengths):
    parts = pointers([None] * count)
    tn.split(x, 1, count, lengths and (ctypes.c_int64 * count)(*lengths), parts)
    return tn.concat(parts[::-1], 1)


case("split", lambda x: rejoined(x, 2, None), lambda x: x.roll(2, 1), BLOCK)
case("split by lengths", lambda x: rejoined(x, 3, [1, 0, 3]), lambda x: x.roll(3, 1), BLOCK)

# ---- Indexing


def indexed(name):
    return lambda x, indices, *updates: getattr(tn, name)(x, 1, indices, *updates)


PLACES = whole(3, 6, 5, high=4)
DISTINCT = np.argsort(reals(3, 4, 5), 1)[:, :3]
case("take", indexed("take"), lambda x, i: x[:, i], BLOCK, whole(2, 3, low=-4, high=4))
case("embedding", lambda x, i: tn.take(x, 0, i), lambda x, i: x[i], reals(5, 3), whole(9, high=5))
case("gather", indexed("gather"), lambda x, i: x.gather(1, i), BLOCK, PLACES)
case("gather a part", indexed("gather"), lambda x, i: x.gather(1, i), BLOCK, PLACES[:2, :, :3])
case(
    "scatter",
    indexed("scatter"),
    lambda x, i, u: x.scatter(1, i, u),
    BLOCK,
    DISTINCT,
    reals(3, 3, 5),
)
case(
    "scatter_add",
    indexed("scatter_add"),
    lambda x, i, u: x.scatter_add(1, i, u),
    *(BLOCK, PLACES, reals(3, 6, 5)),
)
case(
    "scatter_add of rows",
    indexed("scatter_add"),
    lambda x, i, u: x.index_add(1, i.flatten(), u.expand(3, 6, 5)),
    *(BLOCK, whole(1, 6, 1, high=4), reals(6, 5)),
)
case("one_hot", ("one_hot", 5, "i8"), partial(F.one_hot, num_classes=5), whole(2, 3, high=5))
case("lower_triangle", ("lower_triangle", -1), lambda x: x.tril(-1), BLOCK)
case("upper_triangle", ("upper_triangle", 2), lambda x: x.triu(2), BLOCK)

# ---- Reductions and order

for name, theirs in {
    "sum": torch.sum,
    "mean": torch.mean,
    "max": torch.amax,
    "min": torch.amin,
    "logsumexp": torch.logsumexp,
    "norm": torch.linalg.vector_norm,
}.items():
    case(name, (name, [0, -1]), partial(theirs, dim=(0, -1)), BLOCK)
    case(f"{name} kept", (name, [1, "keep"]), partial(theirs, dim=1, keepdim=True), BLOCK)
case("sum of all", ("sum", []), torch.sum, BLOCK)
case("sum of nothing", ("sum", [1]), lambda x: x.sum(1), reals(2, 0), symbolic=1)
case("sum of bools", ("sum", []), torch.sum, flags(300))
case("sum of bytes", ("sum", []), torch.sum, whole(300, high=256, dtype="u1"))
case("mean of halves", ("mean", []), torch.mean, np.ones(100_000, "f2"))
case("max at a tie", ("max", []), torch.amax, listed(1, 3, 3, 2))
case("max of NaN", ("max", []), torch.amax, listed(1, NAN), order=0)
case("norm of zeros", ("norm", []), torch.linalg.vector_norm, listed(0, 0), order=1)
case("norm of one zero", ("norm", []), torch.linalg.vector_norm, listed(0), order=1)
case(
    "logsumexp of extremes", ("logsumexp", []), lambda x: x.logsumexp(0), listed(-INF, 200), order=1
)
case("product", ("product", [1]), lambda x: x.prod(1), BLOCK)
case("product with a zero", ("product", []), torch.prod, listed(0, 2, 3))
case("variance", ("variance", [0, 2], 1), lambda x: x.var((0, 2)), BLOCK)
case(
    "variance of all",
    ("variance", [], 0),
    lambda x: x.var(correction=0),
    BLOCK + 100,
    tolerance=2e-4,
)
case("any", ("any", [1]), lambda x: x.any(1), flags(9, 2))
case("all", ("all", [1]), lambda x: x.all(1), whole(9, 2, high=3))
case("argmax", ("argmax", 1), lambda x: x.argmax(1), BLOCK.round())
case("argmin", ("argmin", -1), lambda x: x.argmin(-1), BLOCK.round())
case("cumsum", ("cumsum", 1), lambda x: x.cumsum(1), BLOCK)
case("cumsum of bools", ("cumsum", 0), lambda x: x.cumsum(0), flags(9))
case("cumprod", ("cumprod", -1), lambda x: x.cumprod(-1), BLOCK)
case("cumprod with zeros", ("cumprod", 0), lambda x: x.cumprod(0), listed(2, 0, 3, 0, 5))
case("sort", ("sort", 1, 0), lambda x: x.sort(dim=1, stable=True).values, BLOCK.round())
case(
    "sort with NaN", ("sort", 0, 1), lambda x: x.sort(0, True).values, listed(1, NAN, INF), order=0
)
case(
    "argsort", ("argsort", -1, 1), lambda x: x.argsort(stable=True, descending=True), BLOCK.round()
)
case("top_k", ("top_k", 1, 2, None), lambda x: x.topk(2, 1).values, BLOCK)


def top_indices(x):
    indices = pointers([None])
    tn.top_k(x, -1, 3, indices)
    return indices[0]


case("top_k's indices", top_indices, lambda x: x.topk(3).indices, BLOCK)

# ---- Products

for left, right in [((3, 4), (4, 5)), ((2, 1, 3, 4), (3, 4, 2)), ((4,), (2, 4, 3)), ((4,), (4,))]:
    case(
        f"matmul {left} {right}", ("matmul",), torch.matmul, reals(*left), reals(*right), symbolic=1
    )
case("linear", ("linear",), F.linear, BLOCK, reals(6, 5), reals(6))
case("linear without bias", ("linear", None), F.linear, reals(5), reals(6, 5))
for equation, *shapes in [
    ("bij,bkj->bki", (2, 3, 4), (2, 5, 4)),
    ("ii->i", (4, 4)),
    ("...i,ij,j", (2, 3), (3, 4), (4,)),
    ("i,j->ji", (3,), (4,)),
]:
    case(
        f"einsum {equation}",
        lambda *xs, equation=equation: tn.einsum(equation, xs),
        partial(torch.einsum, equation),
        *(reals(*shape) for shape in shapes),
    )

# ---- Images


def torch_options(options):
    """PyTorch has one name for a number and for a tuple."""
    names = {"size": "kernel_size", "ceil": "ceil_mode", "groups": "groups"}
    return {
        names.get(key) or names.get(key.removesuffix("s"), key.removesuffix("s")): value
        for key, value in options.items()
    }


for name, x, weight, options in [
    ("convolve", (2, 3, 9), (4, 3, 3), {"stride": 2, "dilation": 2}),
    ("convolve", (2, 3, 6, 5), (4, 3, 3, 3), {"padding": 1}),
    ("convolve", (2, 4, 7, 6), (6, 2, 3, 2), {"groups": 2, "strides": (2, 1), "paddings": (0, 2)}),
    ("convolve", (1, 3, 6, 6), (3, 1, 3, 3), {"groups": 3, "dilations": (1, 2), "padding": 1}),
    ("convolve", (1, 2, 4, 5, 4), (3, 2, 2, 3, 1), {"strides": (1, 2, 3)}),
    ("convolve_transposed", (2, 3, 5), (3, 2, 4), {"stride": 2, "padding": 1}),
    (
        "convolve_transposed",
        (1, 4, 3, 4),
        (4, 3, 3, 2),
        {"groups": 2, "stride": 2, "output_padding": 1},
    ),
    (
        "convolve_transposed",
        (1, 2, 3, 2, 3),
        (2, 2, 2, 2, 2),
        {"dilation": 2, "strides": (1, 3, 2)},
    ),
]:
    is_plain = name == "convolve"
    theirs = getattr(F, f"conv{'' if is_plain else '_transpose'}{len(x) - 2}d")
    outputs = weight[0] if is_plain else weight[1] * options.get("groups", 1)
    inputs = reals(*x), reals(*weight), reals(outputs)
    case(f"{name} {options}", (name, options), partial(theirs, **torch_options(options)), *inputs)

for x, options in [
    ((2, 3, 6, 4), {"size": 2}),
    ((2, 3, 7, 6), {"size": 3, "stride": 2, "padding": 1}),
    ((1, 2, 7, 6), {"sizes": (2, 3), "strides": (2, 2), "ceil": True}),
    ((2, 2, 9), {"size": 3, "stride": 1}),
    ((1, 2, 4, 5, 4), {"size": 2}),
]:
    for name, theirs in [("max_pool", "max_pool"), ("average_pool", "avg_pool")]:
        theirs = partial(getattr(F, f"{theirs}{len(x) - 2}d"), **torch_options(options))
        case(f"{name} {options} {len(x)}", (name, options), theirs, reals(*x).round())
IMAGES = reals(2, 4, 7, 6)
DILATED = {"size": 2, "dilation": 2}
case(
    "max_pool dilated",
    ("max_pool", DILATED),
    partial(F.max_pool2d, **torch_options(DILATED)),
    IMAGES,
)
case(
    "average_pool without padding",
    ("average_pool", {"size": 3, "padding": 1, "exclude_padding": True}),
    partial(F.avg_pool2d, kernel_size=3, padding=1, count_include_pad=False),
    IMAGES,
)
for size in [(1, 1), (3, 2), (9, 4)]:
    for name, theirs in [("max", F.adaptive_max_pool2d), ("average", F.adaptive_avg_pool2d)]:
        ours = (f"adaptive_{name}_pool", size)
        case(f"adaptive {name} {size}", ours, partial(theirs, output_size=size), IMAGES.round())

for x, mode, options in [
    (IMAGES, "nearest", {"scale": 2}),
    (IMAGES, "nearest", {"size": (4, 11)}),
    (BLOCK, "linear", {"scale": 1.5}),
    (IMAGES, "bilinear", {"size": (9, 4)}),
    (IMAGES, "bilinear", {"scale": 1.5, "align_corners": True}),
    (IMAGES, "bilinear", {"size": (3, 4), "antialias": True}),
    (IMAGES, "bicubic", {"size": (9, 5)}),
    (IMAGES, "bicubic", {"size": (5, 8), "antialias": True}),
    (reals(1, 1, 2, 3, 2), "trilinear", {"scale": 2}),
]:
    method = 0 if mode == "nearest" else 2 if mode == "bicubic" else 1
    named = {key.replace("scale", "scale_factor"): value for key, value in options.items()}
    case(
        f"resize {mode} {options}",
        ("resize", {"method": method, **options}),
        partial(F.interpolate, mode=mode, **named),
        x,
        symbolic=2 if "antialias" in options else 9,
    )

# ---- Softmax and norms

for name in ["softmax", "log_softmax"]:
    theirs = getattr(torch, name)
    case(name, (name, -1), partial(theirs, dim=-1), 3 * BLOCK)
    case(f"{name} across", (name, 0), partial(theirs, dim=0), BLOCK)
case("softmax of masked", ("softmax", 0), lambda x: x.softmax(0), listed(-INF, -INF, 0, 300))


def torch_layer_norm(x, weight, bias=None):
    return F.layer_norm(x, weight.shape, weight, bias)


case("layer_norm", ("layer_norm", 1e-5), torch_layer_norm, BLOCK, reals(5), reals(5))
case("layer_norm of two", ("layer_norm", None, 1e-5), torch_layer_norm, BLOCK, reals(4, 5))
case(
    "layer_norm of a constant",
    ("layer_norm", None, None, 1e-5),
    lambda x: F.layer_norm(x, (4,)),
    listed(2, 2, 2, 2),
)
case("rms_norm", ("rms_norm", 1e-5), lambda x, w: F.rms_norm(x, (5,), w, 1e-5), BLOCK, reals(5))
case(
    "rms_norm of zeros",
    ("rms_norm", None, 1e-5),
    lambda x: F.rms_norm(x, (2,), None, 1e-5),
    listed(0, 0),
)
case(
    "group_norm",
    lambda x, weight, bias: tn.group_norm(x, 2, weight, bias, 1e-5),
    lambda x, weight, bias: F.group_norm(x, 2, weight, bias),
    *(IMAGES, reals(4), reals(4)),
)
for x in [IMAGES, reals(6, 4), np.ones((2, 4, 3), "f4")]:
    case(
        f"batch_norm {x.shape}",
        ("batch_norm",),
        lambda x, weight, bias: F.batch_norm(x, None, None, weight, bias, training=True),
        *(x, reals(4), reals(4)),
    )
MEAN, VARIANCE = reals(4), reals(4, low=0.5, high=2)


def torch_statistics(x):
    return [torch.tensor(statistic, dtype=x.dtype) for statistic in (MEAN, VARIANCE)]


case(
    "batch_norm in evaluation",
    lambda *xs: tn.batch_norm(
        *xs, running_mean=tn.tensor(MEAN), running_variance=tn.tensor(VARIANCE)
    ),
    lambda x, *affine: F.batch_norm(x, *torch_statistics(x), *affine),
    *(IMAGES, reals(4), reals(4)),
)


def tracked(x):
    mean, variance = (tn.variable(tn.tensor(statistic)) for statistic in (MEAN, VARIANCE))
    tn.batch_norm(x, None, None, running_mean=mean, running_variance=variance, training=True)
    return tn.stack([mean, variance], 0)


def torch_tracked(x):
    statistics = torch_statistics(x)
    F.batch_norm(x, *statistics, training=True)
    return torch.stack(statistics)


case("batch_norm's running statistics", tracked, torch_tracked, IMAGES, order=0)

# ---- Attention

attend = F.scaled_dot_product_attention


def heads(query_heads, key_heads, queries, keys):
    shapes = (query_heads, queries, 4), (key_heads, keys, 4), (key_heads, keys, 3)
    return [reals(2, *shape) for shape in shapes]


def masked(**options):
    return lambda q, k, v, mask: tn.attention(q, k, v, mask=mask, **options)


BLIND = flags(5, 6)
BLIND[2] = False
for name, ours, theirs, inputs in [
    ("", ("attention",), attend, heads(2, 2, 5, 7)),
    ("scaled", ("attention", {"scale": 0.3}), partial(attend, scale=0.3), heads(1, 1, 3, 4)),
    ("causal", ("attention", {"causal": True}), partial(attend, is_causal=True), heads(2, 2, 6, 6)),
    (
        "after a past",
        ("attention", {"causal": True, "past": 4}),
        partial(attend, attn_mask=torch.ones(2, 6, dtype=torch.bool).tril(4)),
        heads(2, 2, 2, 6),
    ),
    ("grouped", ("attention",), partial(attend, enable_gqa=True), heads(4, 2, 3, 5)),
    ("with a blind query", masked(), attend, [*heads(2, 2, 5, 6), BLIND]),
    ("with a bias", masked(), attend, [*heads(2, 2, 5, 6), reals(2, 1, 6)]),
    (
        "causal and masked",
        masked(causal=True),
        lambda q, k, v, mask: attend(q, k, v, mask.tril()),
        [*heads(2, 2, 5, 6), BLIND],
    ),
]:
    case(f"attention {name}", ours, theirs, *inputs, symbolic=3)

# ---- Losses

LOGITS, LABELS = 3 * reals(6, 5), listed(0, 4, 2, 2, 1, 3, dtype="i8")
for number, reduction in enumerate(["mean", "sum", "none"]):
    case(
        f"cross_entropy {reduction}",
        ("cross_entropy", {"reduction": number}),
        partial(F.cross_entropy, reduction=reduction),
        *(LOGITS, np.where(LABELS == 4, -100, LABELS)),
    )
    theirs = partial(F.mse_loss, reduction=reduction)
    case(f"squared_error {reduction}", ("squared_error", number), theirs, reals(3, 4), reals(3, 4))
case(
    "cross_entropy smoothed",
    ("cross_entropy", {"label_smoothing": 0.2, "has_ignore_index": True, "ignore_index": 0}),
    partial(F.cross_entropy, label_smoothing=0.2, ignore_index=0),
    *(LOGITS, LABELS),
)
case(
    "cross_entropy of sequences",
    ("cross_entropy",),
    lambda x, labels: F.cross_entropy(x.flatten(0, 1), labels.flatten().long()),
    *(BLOCK, whole(3, 4, high=5, dtype="u1")),
)
EXTREME = listed([-INF, 300, -300], [0, -INF, 1]), listed(2, 0, dtype="i8")
case("cross_entropy of extremes", ("cross_entropy",), F.cross_entropy, *EXTREME, order=1)
case(
    "binary_cross_entropy",
    ("binary_cross_entropy", 2),
    partial(F.binary_cross_entropy_with_logits, reduction="none"),
    *(listed(0, -200, 200, 1, -2), listed(1, 0, 0.5, 0.2, 1)),
)
case("absolute_error", ("absolute_error", 0), F.l1_loss, CORNERS, CORNERS.round())
case(
    "huber_loss",
    ("huber_loss", 0.7, 1),
    partial(F.huber_loss, delta=0.7, reduction="sum"),
    reals(9),
    reals(9),
)

# ---- Random draws, whose own values test_random.c checks. Here they are taken as given.


def thinned(x):
    return tn.dropout(tn.random_state(7), x, 0.25)


def torch_thinned(x):
    is_kept = tn.array(tn.uniform(tn.random_state(7), "f4", x.shape)) >= 0.25
    return x * torch.tensor(is_kept) / 0.75


case("dropout", thinned, torch_thinned, BLOCK)
case(
    "normal",
    lambda: tn.round(tn.variance(tn.normal(tn.random_state(1), "f4", [999]), [], 0)),
    lambda: torch.tensor(1.0),
)
case(
    "integers",
    lambda x: tn.max(tn.integers(tn.random_state(2), [999], -3, tn.dim(x, 0)), []),
    lambda x: torch.tensor(len(x) - 1),
    reals(5),
)
case(
    "permutation",
    lambda x: tn.sort(tn.take(x, 0, tn.permutation(tn.random_state(3), tn.dim(x, 0))), 0, 0),
    lambda x: x.sort().values,
    reals(9),
)

# ---- The layers of a training step, in the other floating types


def in_dtype(usual, name, dtype, tolerance):
    """Inputs are rounded beforehand, so that PyTorch, in f64, sees the same ones."""

    def ours(*xs):
        pairs = zip(xs, usual.inputs, strict=True)
        result = usual.ours(*(tn.cast(x, dtype) if a.dtype == "f4" else x for x, a in pairs))
        return tn.cast(result, "f4")

    inputs = [
        torch.tensor(x).bfloat16().float().numpy() if x.dtype == "f4" else x for x in usual.inputs
    ]
    case(f"{usual.name} in {name}", ours, usual.theirs, *inputs, order=1, tolerance=tolerance)


LAYERS = ["linear", "convolve {'padding': 1}", "max_pool dilated", "embedding", "layer_norm"]
LAYERS += ["batch_norm (6, 4)", "attention causal", "softmax", "dropout", "cross_entropy mean"]
for usual in [each for each in CASES if each.name in LAYERS]:
    in_dtype(usual, "bf16", BF16, 2e-2)
    in_dtype(usual, "f64", "f8", 2e-7)
