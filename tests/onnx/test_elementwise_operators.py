"""Arithmetic, logic and activations."""

import numpy as np
import pytest
from builder import Builder, check
from onnx import TensorProto

NAN, INF = float("nan"), float("inf")


def test_functions_of_one_argument(tenter, device):
    m = Builder(22)
    x = m.input([-30.0, -2.5, -1, -0.5, -1e-3, 0, 1e-6, 0.3, 0.5, 1, 1.5, 7, 40])
    kinds = """Abs Neg Sign Floor Ceil Round Reciprocal Sqrt Exp Log Erf Sin Cos Tan Asin Acos Atan
        Sinh Cosh Tanh Asinh Acosh Atanh Relu Sigmoid Softplus Softsign Mish HardSwish HardSigmoid
        Gelu Elu Selu Celu LeakyRelu ThresholdedRelu Shrink Identity Dropout"""
    check(tenter, device, m.output(*(m.node(kind, x) for kind in kinds.split())))


def test_composed_functions_are_accurate_in_f64(tenter, device):
    m = Builder(29)
    values = np.array([1e-300, 1e-9, 0.01, 0.4, 0.6, 0.999, 1.001, 3, 700, 1e12, 1e300, INF])
    values = np.concatenate([values, -values])
    x = m.input(values)
    oracles = {"Atan": np.arctan, "Asin": np.arcsin, "Acos": np.arccos, "Sinh": np.sinh}
    oracles |= {"Cosh": np.cosh, "Asinh": np.arcsinh, "Acosh": np.arccosh, "Atanh": np.arctanh}
    oracles |= {"Log1p": np.log1p, "Expm1": np.expm1}
    m.output(*(m.node(kind, x) for kind in oracles))
    results = tenter.run(m.model(), m.feeds, "--device", device)
    for (kind, oracle), got in zip(oracles.items(), results, strict=True):
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(got, oracle(values), rtol=1e-13, err_msg=kind)


def test_activations_with_attributes(tenter, device):
    m = Builder(20)
    x = m.random(2, 3, 5)
    m.output(m.Gelu(x, approximate="tanh"), m.Elu(x, alpha=2.0), m.Celu(x, alpha=0.5))
    m.output(m.Selu(x, alpha=2.0, gamma=3.0), m.HardSigmoid(x, alpha=0.5, beta=0.6))
    m.output(m.LeakyRelu(x, alpha=0.2), m.PRelu(x, m.values(3, 1)), m.Shrink(x, bias=1.5))
    m.output(m.Clip(x, -0.5, 0.5), m.Clip(x, None, 0.1), m.Clip(x, 1.0, -1.0), m.Clip(x))
    check(tenter, device, m)


def test_tails_do_not_overflow(tenter, device):
    m = Builder()
    x = m.input([100.0, -200.0])
    m.output(m.Tanh(x), m.Sigmoid(x), m.Softplus(x), m.Mish(x))
    check(tenter, device, m, [[1.0, -1], [1.0, 0], [100.0, 0], [100.0, 0]])


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_broadcasting(tenter, device, dtype):
    m = Builder()
    a = m.input((m.values(2, 1, 5) * 4).astype(dtype), ["batch", 1, "width"])
    b = m.input(np.array([[-3], [2], [7]], dtype))
    kinds = "Add Sub Mul Div Max Min Equal Less LessOrEqual Greater GreaterOrEqual"
    m.output(*(m.node(kind, a, b) for kind in kinds.split()))
    m.output(m.Mod(a, b, fmod=1), m.Where(m.Less(a, b), a, dtype(9)), m.Max(a, b, dtype(1)))
    check(tenter, device, m)


def test_logic_and_bits(tenter, device):
    m = Builder()
    p, q = m.input([[True], [False]]), m.name_of([True, False])
    a, b = m.input(np.array([1, 200, 77], np.uint8)), m.input(np.array([7, 1, 3], np.uint8))
    m.output(m.Not(p), m.And(p, q), m.Or(p, q), m.Xor(p, q), m.BitwiseNot(a))
    m.output(m.BitwiseAnd(a, b), m.BitwiseOr(a, b), m.BitwiseXor(a, b))
    m.output(m.BitShift(a, b, direction="LEFT"), m.BitShift(a, b, direction="RIGHT"))
    m.output(m.Cast(a, to=TensorProto.INT8), m.CastLike(p, 1.0), m.Cast(a, to=TensorProto.BOOL))
    check(tenter, device, m)


def test_nan_is_kept(tenter, device):
    m = Builder(20)
    x = m.input([1, NAN, -INF])
    m.output(m.Max(x, 0.0), m.Min(0.0, x), m.Relu(x), m.ReduceMax(x), m.ReduceMin(x))
    m.output(m.Where(m.Greater(x, 0.0), x, NAN), m.IsNaN(x), m.IsInf(x))
    m.output(m.IsInf(x, detect_negative=0), m.ArgMax(x))
    values = [[1, NAN, 0], [0, NAN, -INF], [1, NAN, 0], [NAN], [NAN], [1, NAN, NAN]]
    flags = [[False, True, False], [False, False, True], [False] * 3]
    check(tenter, device, m, [*values, *flags, [1]])


def test_integer_division_neither_traps_nor_loses_its_sign(tenter, device):
    m = Builder()
    a, b = m.input([-7, 7, 5, -(2**63)]), m.input([3, -3, 0, -1])
    m.output(m.Div(a, b), m.Mod(a, b), m.Mod(a, b, fmod=1), m.Mod(a, 3))
    check(tenter, device, m, [[-2, -2, 0, -(2**63)], [2, -2, 0, 0], [-1, 1, 0, 0], [2, 1, 2, 1]])


def test_powers(tenter, device):
    m = Builder()
    x = m.input([0.25, 1.5, 3, -2])
    m.output(*(m.Pow(x, power) for power in [0.0, 1.0, 2.0, 3, -1.0, -2.0, 0.5, -0.5, 1.7, 11.0]))
    check(tenter, device, m.output(m.Pow(2.0, x), m.Pow(x, m.input([1, 2, 3, 3]))))


def test_integer_powers_are_exact(tenter, device):
    m = Builder()
    bases, powers = m.input([3, 2, -1, -1, 5, 0, 7]), m.input([39, 62, 1001, -4, -1, 0, 1])
    m.output(m.Pow(bases, powers), m.Pow(m.input([2**31 + 1]), 2))
    check(tenter, device, m, [[3**39, 2**62, -1, 1, 0, 1, 7], [(2**31 + 1) ** 2]])
