"""Reductions, softmax, norms and products."""

import numpy as np
import pytest
from builder import Builder, check

REDUCTIONS = ["Sum", "Prod", "Max", "Min", "Mean", "SumSquare", "L1", "L2", "LogSumExp"]


def test_reductions(tenter, device):
    m = Builder()
    x = m.random(2, 3, 5, dims=["batch", "rows", 5])
    m.output(*(m.node(f"Reduce{kind}", x, [-2], keepdims=0) for kind in REDUCTIONS))
    m.output(m.ReduceLogSum(m.Abs(x), [0, 2]), m.ReduceMean(x))
    m.output(m.ReduceSum(x, noop_with_empty_axes=1), m.ReduceMean(m.input(np.int32([1, 2, 8]))))
    check(tenter, device, m)


def test_positions_and_running_sums(tenter, device):
    m = Builder()
    x = m.input([[2.0, 7, 7, 1], [3, 1, 3, 1]], ["rows", "columns"])
    m.output(m.ArgMax(x, axis=1), m.ArgMin(x, axis=-1, select_last_index=1, keepdims=0))
    m.output(m.ArgMax(x), m.Hardmax(x), m.CumSum(x, 0), m.CumSum(x, 1, exclusive=1))
    check(tenter, device, m.output(m.CumSum(x, -1, exclusive=1, reverse=1)))


def test_empty_reductions(tenter, device):
    m = Builder()
    x = m.random(0, dims=["length"])
    m.output(m.ReduceSum(x), m.ReduceProd(x), m.ReduceMax(x), m.ReduceLogSumExp(x))
    check(tenter, device, m, [[0.0], [1.0], [-np.inf], [-np.inf]])


def test_half_types_accumulate_in_f32(tenter, device):
    m = Builder()
    ones = m.input(np.ones(100_000, np.float16))
    large = m.input(np.float16([-300, 300]))
    m.output(m.ReduceMean(ones), m.LayerNormalization(large, np.float16([1, 1])))
    check(tenter, device, m, [np.float16([1]), np.float16([-1, 1])])


def test_softmax(tenter, device):
    m = Builder()
    x = m.Mul(m.random(2, 3, 5, dims=["batch", "rows", "columns"]), 50.0)
    masked = m.input([-np.inf] * 4095 + [0])
    m.output(m.Softmax(x), m.Softmax(x, axis=1), m.LogSoftmax(x, axis=0), m.Softmax(masked))
    check(tenter, device, m)


def test_norms(tenter, device):
    m = Builder(23)
    x = m.random(2, 6, 3, 4, dims=["batch", 6, 3, 4])
    scale, bias = m.values(6), m.values(6)
    m.output(*m.LayerNormalization(x, m.values(3, 4), m.values(3, 4), axis=2, results=3))
    m.output(m.RMSNormalization(x, m.values(4), epsilon=0.1))
    m.output(m.BatchNormalization(x, scale, bias, m.values(6), np.abs(m.values(6))))
    m.output(m.InstanceNormalization(x, scale, bias), m.LRN(x, size=3, alpha=0.5))
    m.output(m.GroupNormalization(x, scale, bias, num_groups=2), m.MeanVarianceNormalization(x))
    check(tenter, device, m.output(m.LpNormalization(x, p=1), m.LpNormalization(x, axis=1)))


def test_a_norm_survives_a_large_mean(tenter, device):
    m = Builder()
    m.output(m.LayerNormalization(m.input([10_000.0, 10_002.0]), [1.0, 1.0], epsilon=0.0))
    check(tenter, device, m, [[-1.0, 1.0]])


def test_matrix_products(tenter, device):
    m = Builder()
    x = m.random(2, 1, 3, 4, dims=["batch", 1, "rows", 4])
    vector, matrix = m.random(4), m.random(4, 3)
    m.output(m.MatMul(x, m.values(4, 5)), m.MatMul(x, m.random(3, 4, 2)), m.MatMul(x, vector))
    m.output(m.MatMul(vector, m.random(2, 4, 3)), m.MatMul(vector, vector))
    m.output(m.Gemm(matrix, m.values(5, 4), m.values(5), transA=1, transB=1, alpha=0.5, beta=2.0))
    m.output(m.Gemm(matrix, m.values(3, 2)), m.MatMul(m.input([[2**40, 1]]), [[3], [1]]))
    check(tenter, device, m)


def test_einsum(tenter, device):
    cases = {
        "bhqd,bhkd->bhqk": [(2, 3, 4, 5), (2, 3, 6, 5)],
        "...ij, ...jk": [(2, 1, 3, 4), (5, 4, 2)],
        "i,j->ji": [(3,), (4,)],
        "i,i": [(3,), (3,)],
        "iji->j": [(3, 2, 3)],
        "bA": [(2, 3)],
        "ab,bc,cd->da": [(2, 3), (3, 4), (4, 5)],
        "abc,cbd->a": [(2, 3, 4), (4, 3, 5)],
    }
    m = Builder()
    expected = []
    for equation, shapes in cases.items():
        operands = [m.values(*shape) for shape in shapes]
        m.output(m.Einsum(*map(m.input, operands), equation=equation))
        expected.append(np.einsum(equation, *operands))
    square = m.values(3, 3)
    m.output(m.Einsum(m.input(square, ["side", "side"]), equation="ii->i"))
    check(tenter, device, m, [*expected, np.diag(square)])


@pytest.mark.parametrize("key_heads", [4, 2])
def test_attention(tenter, device, key_heads):
    m = Builder(23)
    q = m.random(2, 4, 5, 8, dims=["batch", 4, "tokens", 8])
    k, v = (m.random(2, key_heads, 5, 8, dims=["batch", key_heads, "tokens", 8]) for _ in "kv")
    past = m.random(2, key_heads, 3, 8, dims=["batch", key_heads, "past", 8])
    m.output(m.Attention(q, k, v, is_causal=1), m.Attention(q, k, v, softcap=2.0, scale=0.5))
    m.output(m.Attention(q, k, v, m.input(np.tri(5, dtype=bool).T)))
    m.output(*m.Attention(q, k, v, m.random(5, 8), past, past, results=3))
    joined = m.random(2, 5, 16)
    check(tenter, device, m.output(m.Attention(*[joined] * 3, q_num_heads=2, kv_num_heads=2)))


def test_rotary_embedding(tenter, device):
    m = Builder(23)
    x = m.random(2, 3, 4, 8, dims=["batch", 3, "tokens", 8])
    places = m.input([[0, 1, 2, 3], [5, 4, 9, 0]], ["batch", "tokens"])
    m.output(m.RotaryEmbedding(x, m.values(10, 4), m.values(10, 4), places))
    short = m.values(10, 2), m.values(10, 2)
    m.output(m.RotaryEmbedding(x, *short, places, interleaved=1, rotary_embedding_dim=4))
    check(tenter, device, m)
