"""The operators of Core ATen, on the samples of PyTorch's own OpInfo database.

An entry's samples make one graph: several in float32, with their gradients, and a few in each other
real dtype. CI runs some entries, and the marker `long` the rest.
"""

import warnings

import pytest
import torch
from judging import compiled, in_double, lowerings
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from tenter._torch.operators import decompositions, name_of, translated

pytest.importorskip("expecttest", reason="PyTorch's OpInfo database needs it")
from torch.testing._internal.common_methods_invocations import op_db

pytestmark = pytest.mark.full

aten = torch.ops.aten

PACKETS = (
    getattr(aten, name.split(".")[0][6:])
    for name in torch._C._dispatch_get_all_op_names()
    if name.startswith("aten::")
)
CORE = {
    op
    for packet in set(PACKETS)
    for op in (getattr(packet, kind) for kind in packet.overloads())
    if torch.Tag.core in op.tags
}

COMPLEX = {"_fft_c2r", "_fft_r2c"}
# These give Python numbers, which PyTorch works out or reads back.
NUMBERS = {
    "_local_scalar_dense",
    "sym_is_contiguous",
    "sym_numel",
    "sym_size.int",
    "sym_storage_offset",
    "sym_stride.int",
}

# The entries that reach an operator under another name.
FUNCTIONAL = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "cross_entropy",
    "elu",
    "embedding",
    "embedding_bag",
    "gelu",
    "grid_sample",
    "group_norm",
    "hardtanh",
    "interpolate",
    "layer_norm",
    "leaky_relu",
    "linear",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "pad",
    "pdist",
    "relu",
    "rms_norm",
    "scaled_dot_product_attention",
    "silu",
    "unfold",
]
OTHERS = [
    "__getitem__",
    "_softmax_backward_data",
    "all",
    "as_strided_scatter",
    "baddbmm",
    "cdist",
    "copysign",
    "cumprod",
    "diagonal_scatter",
    "floor_divide",
    "linalg.vector_norm",
    "log_softmax",
    "logsumexp",
    "masked_fill",
    "softmax",
    "split",
    "stack",
    "to",
    "tril",
    "unbind",
    "unfold",
    "var_mean",
]
IN_CI = [
    "__getitem__",
    "as_strided",
    "div.floor_rounding",
    "nn.functional.max_pool2d",
    "scatter_reduce.amax",
    "sort",
]

# Their elements are not determined, or are PyTorch's own random numbers.
UNDETERMINED = {"empty", "empty_strided", "rand", "randn", "resize_"}

# Each of these is in docs/pytorch.md.
EXCEPTIONS = {
    "as_strided.partial_views": "a view that reaches outside its input falls back",
    "nn.functional.interpolate.bilinear": "on uint8, PyTorch's decomposition may be off by 1",
}
ON_A_GPU = {
    "full_like": "a sample asks for a result on the CPU, which falls back",
    "_softmax_backward_data": "eager mode itself refuses a sample",
}

# Eager mode's own rounding is large: in a norm of one element, and in coordinates of a half type.
JUDGED_IN_DOUBLE = {"native_layer_norm", "nn.functional.layer_norm", "grid_sampler_2d"}

SAMPLE_COUNTS = {torch.float32: 10} | dict.fromkeys(
    (
        torch.float64,
        torch.bfloat16,
        torch.float16,
        torch.int64,
        torch.int8,
        torch.uint8,
        torch.bool,
    ),
    2,
)
TOLERANCES = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def entries():
    names = {op._opname for op in CORE} | {*OTHERS, *(f"nn.functional.{x}" for x in FUNCTIONAL)}
    for entry in op_db:
        if entry.name in names and entry.full_name != "nn.functional.batch_norm.without_cudnn":
            marks = [] if entry.full_name in IN_CI else [pytest.mark.long]
            if reason := EXCEPTIONS.get(entry.full_name):
                marks.append(pytest.mark.xfail(reason=reason))
            yield pytest.param(entry, id=entry.full_name, marks=marks)


def test_every_core_operator_is_covered():
    """PyTorch takes a composite or mutating operator apart before any back end sees it."""
    uncovered = {
        name_of(op)
        for op in CORE
        if name_of(op) not in translated()
        and op not in decompositions()
        and not op._schema.is_mutable
        and not op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)
    }
    assert len(CORE) > 180
    assert uncovered - NUMBERS - COMPLEX == set()


def is_suitable(sample):
    leaves = tree_leaves((sample.input, sample.args, sample.kwargs))
    is_complex = any(
        isinstance(x, complex) or (isinstance(x, torch.dtype) and x.is_complex) for x in leaves
    )
    return not (is_complex or sample.kwargs.get("dropout_p") or sample.kwargs.get("sparse"))


def samples_of(entry, device):
    """Spread evenly over those that there are."""
    for dtype, count in SAMPLE_COUNTS.items():
        if not entry.supports_dtype(dtype, device):
            continue
        trains = dtype == torch.float32 and entry.supports_autograd
        every = list(filter(is_suitable, entry.sample_inputs(device, dtype, requires_grad=trains)))
        places = {round((n + 0.5) * len(every) / count - 0.5) for n in range(count)}
        yield from (every[place] for place in sorted(places) if every)


class Batch:
    """Some calls, as one function of all their tensors."""

    def __init__(self, entry, samples):
        self.operator = entry.op
        self.leaves, self.structure = tree_flatten([(x.input, x.args, x.kwargs) for x in samples])

    def tensors(self):
        return [
            x.detach().clone().requires_grad_(x.requires_grad)
            if x.is_contiguous() and not x.storage_offset()
            else x.detach().requires_grad_(x.requires_grad)
            for x in self.leaves
            if isinstance(x, torch.Tensor)
        ]

    def __call__(self, tensors):
        given = iter(tensors)
        leaves = [next(given) if isinstance(x, torch.Tensor) else x for x in self.leaves]
        calls = tree_unflatten(leaves, self.structure)
        return tree_leaves([self.operator(first, *rest, **named) for first, rest, named in calls])


def with_gradients(function, tensors):
    results = list(function(tensors))
    slopes = [
        (y, torch.arange(y.numel(), device=y.device).view(y.shape).cos())
        for y in results
        if y.requires_grad
    ]
    if not slopes:
        return results
    watched = [x for x in tensors if x.requires_grad]
    total = sum((y * slope).sum() for y, slope in slopes)
    return results + list(torch.autograd.grad(total, watched, materialize_grads=True))


def assert_matches(ours, theirs, number):
    """Relative to the largest finite element, since sums cancel."""
    tolerance = TOLERANCES.get(theirs.dtype, 0)
    largest = (
        theirs.detach().double().nan_to_num(0, 0, 0).abs().max().item() if theirs.numel() else 0
    )
    torch.testing.assert_close(
        ours,
        theirs,
        rtol=tolerance,
        atol=tolerance * max(min(largest, 1e3), 1),
        equal_nan=True,
        msg=lambda message: f"result {number} of {theirs.dtype}{list(theirs.shape)}: {message}",
    )


@pytest.mark.parametrize("entry", list(entries()))
def test_samples(torch_device, entry, request):
    if torch_device == "cuda" and entry.full_name in ON_A_GPU:
        request.applymarker(pytest.mark.xfail(reason=ON_A_GPU[entry.full_name]))
    warnings.simplefilter("ignore")
    batch = Batch(entry, list(samples_of(entry, torch_device)))
    whole = torch.compiler.allow_in_graph(lambda tensors: batch(tensors))
    with lowerings() as lowered:
        ours = with_gradients(
            compiled(lambda tensors: whole(tensors), allow_fallback=True), batch.tensors()
        )
    theirs = with_gradients(batch, batch.tensors())
    if entry.name in JUDGED_IN_DOUBLE:
        exact = with_gradients(batch, in_double(batch.tensors()))
        theirs = [value.to(like.dtype) for value, like in zip(exact, theirs, strict=True)]
    lacking = {name: why for graph in lowered for name, why in graph.lacking.items()}
    assert not {str(op): lacking[str(op)] for op in CORE if str(op) in lacking}
    for number, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        has_ties = entry.name == "topk" and b.dtype == torch.int64  # the gradients check places
        if entry.name in UNDETERMINED or has_ties:
            assert (a.shape, a.dtype) == (b.shape, b.dtype)
        else:
            assert_matches(a, b, number)
