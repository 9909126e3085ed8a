"""Models that between them hold every kind of node, at awkward sizes and values."""

import numpy as np
from onnx import TensorProto

from tests.onnx.builder import END, Builder


def arithmetic():
    m = Builder()
    x, y = m.random(3, 37), m.random(3, 37)
    wild = m.input(np.float32([np.nan, np.inf, -np.inf, 0, 1e-6, -0.59, 0.61, 2.5, 3e9, -300]))
    for kind in ("Neg", "Abs", "Exp", "Tanh", "Erf", "Sin", "Cos", "Floor", "Ceil", "Round"):
        m.output(m.node(kind, x))
    m.output(m.Sqrt(m.Abs(x)), m.Log(m.Abs(x)), m.Pow(m.Abs(x), y), m.Mod(x, y, fmod=1))
    m.output(m.Where(m.Less(x, y), m.Div(x, y), m.Min(x, y)), m.Erf(wild), m.Max(wild, 1.0))
    for dtype in (TensorProto.INT32, TensorProto.UINT8, TensorProto.INT64, TensorProto.BOOL):
        m.output(m.Cast(wild, to=dtype))
    return m


def integers():
    m = Builder()
    for dtype in (np.int8, np.int32, np.int64):
        x = m.input(np.array([-7, 7, np.iinfo(dtype).min, 5, 100, -1, 0], dtype))
        y = m.input(np.array([3, -3, -1, 0, 7, 2, 9], dtype))
        m.output(m.Div(x, y), m.Mod(x, y), m.Mul(x, y), m.Abs(x), m.Max(x, y), m.BitwiseXor(x, y))
    bits, counts = m.input(np.uint32([1, 2**31, 77, 5])), m.input(np.uint32([31, 4, 32, 0]))
    m.output(*(m.BitShift(bits, counts, direction=way) for way in ("LEFT", "RIGHT")))
    small = m.Less(bits, counts)
    return m.output(m.And(m.Not(small), np.array([True, False, True, True])), m.BitwiseNot(bits))


def views_and_indices():
    m = Builder()
    x, rows = m.random(5, 6, 7), m.input([[4, -1, 0], [2, 2, -5]])
    picks = m.input(np.arange(5 * 2 * 7).reshape(5, 2, 7) % 11 - 5)
    m.output(m.Slice(x, [-2, 1], [-END, 6], [2, 1], [-2, 3]), m.Transpose(x, perm=[2, 0, 1]))
    m.output(m.Pad(x, [0, 1, 2, 0, 3, 0], 1.5), m.Concat(x, m.Neg(x), axis=1))
    m.output(m.Gather(x, rows), m.Gather(x, rows, axis=2), m.GatherElements(x, picks, axis=1))
    for reduction in ("none", "add"):
        m.output(m.ScatterElements(x, picks, m.random(5, 2, 7), axis=1, reduction=reduction))
    return m.output(m.Add(m.Range(0, 7, 1), m.input([1])), m.Trilu(x))


def reductions():
    m = Builder()
    x = m.random(4, 19, 33)
    m.output(m.ReduceSum(x, [0, 2]), m.ReduceMax(x, [1]), m.ReduceMin(x), m.ReduceProd(x, [0]))
    m.output(m.Softmax(x), m.ArgMax(x, axis=1), m.CumSum(x, 1))
    ties = m.input(np.float32([[2, np.nan, 1, 2, -np.inf, 1]]))
    for largest in (0, 1):
        m.output(*m.node("TopK", ties, [5], results=2, largest=largest))
    return m


def products_and_windows():
    m = Builder()
    x = m.random(2, 6, 11, 13)
    m.output(m.MatMul(x, m.random(2, 6, 13, 21)), m.MatMul(x, m.values(13, 50)))
    m.output(m.Conv(x, m.values(4, 3, 3, 2), group=2, strides=[2, 1], dilations=[1, 2]))
    m.output(m.Conv(x, m.values(6, 1, 3, 3), group=6, pads=[1] * 4))
    m.output(m.AveragePool(x, kernel_shape=[2, 3], strides=[2, 2], pads=[0, 1, 0, 1]))
    m.output(*m.node("MaxPool", x, results=2, kernel_shape=[2, 2], dilations=[2, 1]))
    return m.output(m.MatMul(m.input(np.int32([[1, -2], [3, 4]])), np.int32([[5], [6]])))


def half_floats():
    m = Builder()
    x = m.random(5, 40, dtype=np.float16)
    m.output(m.MatMul(x, m.values(40, 9, dtype=np.float16)), m.ReduceSum(x, [1]), m.Erf(x))
    rounded = m.Cast(m.random(5, 40), to=TensorProto.BFLOAT16)
    return m.output(m.Cast(rounded, to=TensorProto.FLOAT), m.Cast(x, to=TensorProto.INT16))


OPERATIONS = [
    arithmetic,
    integers,
    views_and_indices,
    reductions,
    products_and_windows,
    half_floats,
]
