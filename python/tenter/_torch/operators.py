"""Which operators stay whole while PyTorch traces, and how the others come apart."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions

from tenter import _native
from tenter._torch import fast_paths

aten = torch.ops.aten

# Beyond Core ATen's own list, PyTorch knows how to spell these in operators that Tenter has.
_FURTHER = [
    "_adaptive_avg_pool2d",
    "_batch_norm_no_update",
    "_batch_norm_with_update",
    "_batch_norm_with_update_functional",
    "_native_batch_norm_legit",
    "_upsample_nearest_exact1d",
    "_upsample_nearest_exact2d",
    "_upsample_nearest_exact3d",
    "addmv",
    "batch_norm_backward",
    "bucketize",
    "dist",
    "fmax",
    "fmin",
    "grid_sampler_2d",
    "native_batch_norm",
    "permute_copy",
    "upsample_bicubic2d",
    "upsample_bilinear2d",
    "upsample_nearest1d",
    "upsample_nearest2d",
    "upsample_nearest3d",
    "upsample_trilinear3d",
]

# What _foreach_NAME does to each tensor, where that is not torch.NAME.
_EACH: dict[str, Callable[..., Any]] = {
    "copy": aten.copy.default,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": lambda x, order=2, dtype=None: torch.linalg.vector_norm(x, order, dtype=dtype),
    "powsum": lambda x, order=2, dtype=None: x.to(dtype or x.dtype).abs().pow(order).sum(),
    "zero": torch.zeros_like,
    "addcmul": lambda x, a, b, value=1: x + value * a * b,
    "addcdiv": lambda x, a, b, value=1: x + value * a / b,
    "add": lambda x, other, alpha=1: (
        x + (other if isinstance(alpha, int) and alpha == 1 else alpha * other)
    ),
}


def name_of(overload: Any) -> str:
    """As the importer spells it: "mm", "add.Tensor", "tenter.attention"."""
    return str(overload).removeprefix("aten.").removesuffix(".default")


@functools.cache
def translated() -> frozenset[str]:
    return frozenset(" ".join(_native.aten_operators()).split())


def _for_each(name: str, overload: Any) -> Callable[..., Any]:
    function = _EACH.get(name) or getattr(torch, name)
    # These take one tensor that holds a number for each item.
    has_numbers = name in ("addcmul", "addcdiv") and overload._overloadname == "Tensor"

    def apply(*arguments: Any, **keywords: Any) -> list[Any]:
        if has_numbers:
            arguments = (*arguments[:-1], arguments[-1].unbind())
        count = len(next(given for given in arguments if isinstance(given, list | tuple)))
        columns = [x if isinstance(x, list | tuple) else [x] * count for x in arguments]
        return [function(*row, **keywords) for row in zip(*columns, strict=True)]

    return apply


def _foreach_decompositions() -> dict[Any, Callable[..., Any]]:
    table = {}
    for whole in dir(torch):
        name = whole.removeprefix("_foreach_")
        if name == whole or name.endswith("_") or not (name in _EACH or hasattr(torch, name)):
            continue
        packet = getattr(aten, whole)
        for overload in (getattr(packet, kind) for kind in packet.overloads()):
            if not overload._schema.is_mutable:
                table[overload] = _for_each(name, overload)
    return table


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table = _core_aten_decompositions_post_autograd()
    table |= get_decompositions([getattr(aten, name) for name in _FURTHER])
    table |= _foreach_decompositions() | fast_paths.DECOMPOSITIONS
    return {op: rule for op, rule in table.items() if name_of(op) not in translated()}
