"""Keeps scaled_dot_product_attention whole through AOTAutograd, as two operators of Tenter's own.

PyTorch would choose a kernel for it while tracing, and with dropout or a learned bias on the CPU
that is two products and a softmax, whose scores are saved for the backward pass.
"""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch._C import DispatchKey
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.fx.experimental.symbolic_shapes import guard_or_false

from tenter._torch.describe import memory_order

_STOCK = torch.ops.aten.scaled_dot_product_attention.default
_OPERANDS = (
    "Tensor query, Tensor key, Tensor value, Tensor? mask, Tensor? seed, float dropout_p,"
    " bool is_causal, float scale"
)

_library = torch.library.Library("tenter", "FRAGMENT")
_library.define(f"attention({_OPERANDS}) -> (Tensor, Tensor)")
_library.define(
    f"attention_backward(Tensor grad_output, Tensor out, Tensor? totals, {_OPERANDS},"
    " bool wants_mask) -> (Tensor, Tensor, Tensor, Tensor?)"
)

# ---- The operators in PyTorch, for wherever a graph runs there


def _shared(x: Any, query: Any) -> Any:
    return x.repeat_interleave(query.size(1) // x.size(1), 1).to(
        torch.promote_types(x.dtype, torch.float32)
    )


def _weights(
    query: Any, key: Any, mask: Any, seed: Any, rate: float, is_causal: bool, scale: float
) -> Any:
    """The softmax, the gain of each weight under dropout, and the logarithm of each total."""
    scores = _shared(query, query) @ _shared(key, query).mT * scale
    if is_causal:
        mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
    if mask is not None:
        scores = scores.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    gains = torch.ones_like(scores)
    if seed is not None:
        generator = torch.Generator(scores.device).manual_seed(int(seed[0]))
        gains = gains.bernoulli_(1 - rate, generator=generator) / ((1 - rate) or 1)
    totals = scores.logsumexp(-1, keepdim=True)
    totals = totals.masked_fill(totals == -math.inf, 0)
    return torch.ops.aten._safe_softmax(scores, -1), gains, totals


def _new_outputs(query: Any, key: Any, value: Any, *_: Any) -> Any:
    batch, heads, tokens, _ = query.shape
    out = query.new_empty(batch, tokens, heads, value.size(3)).transpose(1, 2)
    wide = torch.promote_types(query.dtype, torch.float32)
    return out, query.new_empty(batch, heads, tokens, 1, dtype=wide)


def _new_gradients(gradient: Any, out: Any, totals: Any, *operands: Any) -> tuple[Any, ...]:
    query, key, value, mask, *_, wants_mask = operands
    return *map(torch.empty_like, (query, key, value)), torch.empty_like(
        mask
    ) if wants_mask else None


def _attend(query: Any, key: Any, value: Any, *rules: Any) -> Any:
    weights, gains, totals = _weights(query, key, *rules)
    out, kept = _new_outputs(query, key, value)
    return out.copy_((weights * gains) @ _shared(value, query)), kept.copy_(totals)


def _attend_backward(gradient: Any, out: Any, totals: Any, *operands: Any) -> tuple[Any, ...]:
    query, key, value, *rules, _ = operands
    results = _new_gradients(gradient, out, totals, *operands)
    weights, gains, _ = _weights(query, key, *rules)
    gradient = gradient.to(weights.dtype)
    slopes = (gradient @ _shared(value, query).mT) * gains
    slopes = weights * (slopes - (slopes * weights).sum(-1, keepdim=True))
    shares = (
        slopes @ _shared(key, query) * rules[-1],
        slopes.mT @ _shared(query, query) * rules[-1],
        (weights * gains).mT @ gradient,
    )
    for result, share in zip(results, shares, strict=False):
        result.copy_(share.unflatten(1, (result.size(1), -1)).sum(2).sum_to_size(result.shape))
    if results[3] is not None:
        results[3].copy_(slopes.sum_to_size(results[3].shape))
    return results


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, Any]) -> None:
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(*output, *inputs[:5])
    ctx.numbers = inputs[5:]


def _differentiate(ctx: Any, gradient: Any, _: Any) -> tuple[Any, ...]:
    wants_mask = len(ctx.needs_input_grad) > 3 and ctx.needs_input_grad[3]
    operands = (*ctx.saved_tensors, *ctx.numbers, wants_mask)
    return *torch.ops.tenter.attention_backward(gradient, *operands), None, None, None, None


_library.impl("attention", _attend, "CompositeExplicitAutograd")
_library.impl("attention_backward", _attend_backward, "CompositeExplicitAutograd")
torch.library.register_fake("tenter::attention", _new_outputs, lib=_library)
torch.library.register_fake("tenter::attention_backward", _new_gradients, lib=_library)
torch.library.register_autograd(
    "tenter::attention", _differentiate, setup_context=_save, lib=_library
)

# ---- Capturing


def _is_ordinary(query: Any, key: Any, value: Any, mask: Any, shares_heads: bool) -> bool:
    """Whether the query has the whole batch, so that nothing broadcasts it."""
    if not all(x.ndim == query.ndim >= 2 and not x.is_nested for x in (query, key, value)):
        return False
    leading = range(query.ndim - 2 - shares_heads)
    sizes = [(x.size(axis), query.size(axis)) for x in (key, value) for axis in leading]
    return (mask is None or mask.ndim <= query.ndim) and all(
        guard_or_false(a == b) or (query.ndim <= 4 and guard_or_false(a == 1)) for a, b in sizes
    )


def _in_four_axes(x: Any, query: Any) -> Any:
    if query.ndim > 4:
        return x.expand(*query.shape[:-3], *(-1,) * 3).flatten(0, -4)
    return x[(None,) * (4 - x.ndim)] if x.ndim < 4 else x


def capture(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """scaled_dot_product_attention, as tenter.attention where that can serve."""
    if not _is_ordinary(query, key, value, attn_mask, enable_gqa):
        given = (query, key, value, attn_mask, dropout_p, is_causal)
        return _STOCK._op_dk(
            DispatchKey.CompositeImplicitAutograd, *given, scale=scale, enable_gqa=enable_gqa
        )
    operands = [_in_four_axes(x, query) for x in (query, key, value)]
    if attn_mask is not None and query.ndim > 4:
        attn_mask = _in_four_axes(attn_mask[(None,) * (query.ndim - attn_mask.ndim)], query)
    seed = torch.randint(2**62, (2,), device=query.device) if dropout_p > 0 else None
    features = int(query.size(-1))  # which fixes it, if it was symbolic
    scale = 1 / math.sqrt(features or 1) if scale is None else scale
    out, _ = torch.ops.tenter.attention(*operands, attn_mask, seed, dropout_p, is_causal, scale)
    return out if query.ndim == 4 else out.reshape(*query.shape[:-1], value.size(-1))


@contextlib.contextmanager
def capturing() -> Iterator[None]:
    """Reaches attention inside other functions too. Only a thread that is tracing notices."""
    kernels = _STOCK.py_kernels
    before = dict(kernels)
    kernels[DispatchKey.CompositeImplicitAutograd] = capture
    _STOCK._dispatch_cache.clear()
    try:
        yield
    finally:
        kernels.clear()
        kernels.update(before)
        _STOCK._dispatch_cache.clear()


def _laid_out(x: Any, order: list[int]) -> Any:
    if memory_order(x) == order:
        return x
    return x.permute(order).contiguous().permute([order.index(axis) for axis in range(x.ndim)])


def capture_with_strides(*arguments: Any, **keywords: Any) -> Any:
    """As `capture`, with the strides of eager mode, for a graph that cannot be edited."""
    with disable_proxy_modes_tracing():
        example = _STOCK._op_dk(DispatchKey.CompositeImplicitAutograd, *arguments, **keywords)
    return _laid_out(capture(*arguments, **keywords), memory_order(example))


def keep_strides(module: torch.fx.GraphModule) -> None:
    """Gives attention in Dynamo's graph the strides that it has in eager mode, on which views of
    it may rely. In Tenter that moves nothing."""
    graph = module.graph
    nodes = graph.find_nodes(
        op="call_function", target=torch.nn.functional.scaled_dot_product_attention
    )
    for node in nodes:
        if (example := node.meta.get("example_value")) is None:
            continue
        with graph.inserting_after(node):
            arranged = graph.call_function(_laid_out, (node, memory_order(example)))
        arranged.meta.update(node.meta)
        node.replace_all_uses_with(arranged)
        arranged.update_arg(0, node)
    if nodes:
        module.recompile()
