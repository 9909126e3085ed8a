"""The com.microsoft operators of optimised transformers, against ONNX Runtime."""

import functools

import numpy as np
import pytest
from builder import Builder, check

BATCH, TOKENS, HEADS, FEATURES, PAST = 2, 3, 4, 16, 5
WIDTH = HEADS * FEATURES


def start():
    m = Builder()
    return m, functools.partial(m.node, domain="com.microsoft")


def test_norms_and_activations(tenter, device):
    m, fused = start()
    x, skip, vectors = m.random(2, 3, 8), m.random(2, 3, 8), list(m.values(3, 8))
    m.output(*fused("SkipLayerNormalization", x, skip, *vectors, results=4)[::3])
    m.output(*fused("SkipSimplifiedLayerNormalization", x, skip, vectors[0], results=4)[::3])
    m.output(fused("BiasGelu", x, vectors[0]), fused("FastGelu", x, vectors[1]))
    m.output(fused("Gelu", x), fused("QuickGelu", x), m.SimplifiedLayerNormalization(x, vectors[0]))
    m.output(fused("FusedMatMul", x, skip, transB=1, alpha=0.5))
    tokens, mask = (
        m.input(np.int32([[1, 4, 2], [0, 3, 3]])),
        m.input(np.int32([[1, 1, 1], [1, 0, 0]])),
    )
    tables = m.values(3, 5, 8)
    m.output(
        *fused("EmbedLayerNormalization", tokens, mask, *tables, *vectors[:2], mask, results=2)
    )
    check(tenter, device, m)


def test_attention(tenter, device):
    m, fused = start()
    x, weights = m.random(BATCH, TOKENS, 8), [m.values(8, 3 * WIDTH) / 3, m.values(3 * WIDTH)]
    attend = functools.partial(fused, "Attention", x, *weights, num_heads=HEADS)
    masks = [[3, 2], [3, 2, 1, 0], [[1, 0, 1], [1, 1, 0]], np.tril(np.ones((BATCH, 3, 3)))]
    m.output(*[attend(m.input(np.int32(mask))) for mask in masks])
    m.output(attend(None, None, m.random(1, HEADS, TOKENS, TOKENS), scale=0.1))
    past = m.random(2, BATCH, HEADS, PAST, FEATURES)
    m.output(*attend(None, past, unidirectional=1, results=2))
    check(tenter, device, m, tolerance=1e-4)


def test_multi_head_attention(tenter, device):
    m, fused = start()
    attend = functools.partial(fused, "MultiHeadAttention", num_heads=HEADS)
    q, k, v = (m.random(BATCH, TOKENS, WIDTH) for _ in range(3))
    cache = [m.random(BATCH, HEADS, PAST, FEATURES) for _ in range(2)]
    mask = m.input(np.int32(m.values(BATCH, PAST + TOKENS) > -0.5))
    m.output(*attend(q, k, v, m.values(3 * WIDTH), mask, None, *cache, results=3))
    m.output(attend(q, k, v, unidirectional=1), attend(q, *cache))
    check(tenter, device, m, tolerance=1e-4)


@pytest.mark.parametrize(
    ("tokens", "past", "ends", "settings"),
    [
        (3, 0, [3, 3], {"do_rotary": 1}),
        (1, 5, [6, 4], {"do_rotary": 1, "rotary_interleaved": 1, "softcap": 2.0}),
        (3, 5, [8], {"local_window_size": 4}),
    ],
)
def test_group_query_attention(tenter, device, tokens, past, ends, settings):
    m, fused = start()
    batch, shared = len(ends), 2
    widths = [WIDTH, shared * FEATURES, shared * FEATURES]
    heads = [m.random(batch, tokens, width) for width in widths]
    caches = m.values(2, batch, shared, past, FEATURES)
    for row, end in enumerate(ends):
        caches[:, row, :, end - tokens :] = 0
    rest = [*map(m.input, caches), m.input(np.int32(ends) - 1), m.input(np.int32(max(ends)))]
    rest += list(m.values(2, 10, FEATURES // 2)) if "do_rotary" in settings else []
    attend = functools.partial(fused, "GroupQueryAttention", num_heads=HEADS, kv_num_heads=shared)
    m.output(*attend(*heads, *rest, results=3, **settings))
    m.output(attend(m.Concat(*heads, axis=2), None, None, *rest, results=3, **settings)[0])
    check(tenter, device, m, tolerance=1e-4)


def test_rotary_embedding(tenter, device):
    m, fused = start()
    tables, places = m.values(2, 10, FEATURES // 2), m.input([[1, 5, 2], [0, 9, 3]])
    m.output(fused("RotaryEmbedding", m.random(BATCH, TOKENS, WIDTH), places, *tables))
    split = m.random(BATCH, HEADS, TOKENS, FEATURES)
    m.output(fused("RotaryEmbedding", split, m.input([4]), *tables, interleaved=1))
    check(tenter, device, m)


def test_products_with_their_activations(tenter, device):
    m = Builder()
    x, image, fused = m.random(3, 5), m.random(1, 2, 4, 4), {"domain": "com.microsoft"}
    for name, parameters in [("Tanh", {}), ("LeakyRelu", {"activation_alpha": 0.3})]:
        weights, bias = m.values(4, 5), m.values(4)
        m.output(m.FusedGemm(x, weights, bias, transB=1, activation=name, **parameters, **fused))
    for name, parameters in [("Clip", [-0.5, 1.0]), ("HardSigmoid", [0.3, 0.4])]:
        inputs = [image, m.values(2, 2, 3, 3), m.values(2), image]
        how = {"pads": [1] * 4, "activation": name, "activation_params": parameters}
        m.output(m.FusedConv(*inputs, **how, **fused))
    check(tenter, device, m)
