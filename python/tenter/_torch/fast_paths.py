"""The fused operators that torch.nn's transformer layers call in inference, taken apart."""

from typing import Any

import torch

aten = torch.ops.aten


def _linear(x: Any, weight: Any, bias: Any) -> Any:
    return torch.addmm(bias, x.reshape(-1, x.size(-1)), weight.t()).view(*x.shape[:-1], -1)


def _multi_head_attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    weight: Any,
    bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    _average: bool = True,
    mask_type: int | None = None,
) -> Any:
    """The fast path of nn.MultiheadAttention. A mask of type 1 has a row for each batch item."""
    if need_weights:
        return NotImplemented
    operands = [
        _linear(*given).unflatten(-1, (heads, width // heads)).transpose(1, 2)
        for given in zip((query, key, value), weight.chunk(3), bias.chunk(3), strict=True)
    ]
    if mask is not None:
        mask = (mask[:, None, None] if mask_type == 1 else mask) == 0
    scale = int(width // heads) ** -0.5
    out, _ = torch.ops.tenter.attention(*operands, mask, None, 0.0, False, scale)
    return _linear(out.transpose(1, 2).flatten(2), out_weight, out_bias), query.new_empty(0)


def _encoder_layer(x: Any, width: int, heads: int, *rest: Any) -> Any:
    """The fast path of nn.TransformerEncoderLayer."""
    projections, (uses_gelu, norms_first, epsilon), norms = rest[:4], rest[4:7], rest[7:11]
    widening, narrowing, (mask, mask_type) = rest[11:13], rest[13:15], (*rest[15:], None, None)[:2]

    def attend(y: Any) -> Any:
        arguments: Any = (y, y, y, width, heads, *projections, mask, False, True, mask_type)
        return _multi_head_attention(*arguments)[0]

    def feed(y: Any) -> Any:
        return _linear((aten.gelu if uses_gelu else aten.relu)(_linear(y, *widening)), *narrowing)

    def norm(y: Any, affine: Any) -> Any:
        return aten.native_layer_norm(y, [width], *affine, epsilon)[0]

    for block, affine in ((attend, norms[:2]), (feed, norms[2:])):
        x = x + block(norm(x, affine)) if norms_first else norm(x + block(x), affine)
    return x


DECOMPOSITIONS = {
    aten._native_multi_head_attention.default: _multi_head_attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
