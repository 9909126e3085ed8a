"""Quantised graphs, and the types that are only stored."""

import ml_dtypes
import numpy as np
import pytest
from builder import Builder, check, onnx_runtime
from onnx import helper

MICROSOFT = {"domain": "com.microsoft"}


def codes(m, *shape, dtype=np.uint8):
    return (m.values(*shape) * 40).astype(np.int32).astype(dtype)


def check_weights(tenter, device, m):
    """A CPU rounds what multiplies such weights to 16 bits, unless it is told not to."""
    if device == "cpu":
        check(tenter, device, m, tolerance=2e-3)
    tenter.environment["TENTER_FIXED_POINT"] = "off"
    check(tenter, device, m, tolerance=1e-4)


def qdq_model():
    m = Builder()

    def dequantized(x):
        return m.DequantizeLinear(m.QuantizeLinear(x, 0.03, np.uint8(120)), 0.03, np.uint8(120))

    def weights(shape, axis):
        scales = 0.01 + np.abs(m.values(shape[axis])) / 100
        return m.DequantizeLinear(codes(m, *shape, dtype=np.int8), scales, axis=axis)

    image, rows = dequantized(m.random(2, 4, 7, 7)), dequantized(m.random(5, 40))
    m.output(m.Conv(image, weights((16, 4, 3, 3), 0), m.values(16), pads=[1, 1, 1, 1]))
    m.output(m.MatMul(rows, weights((40, 24), 1)))
    m.output(m.Gemm(rows, weights((24, 40), 0), m.values(24), transB=1))
    return m, lambda: m.output(m.MatMul(rows, weights((40, 24), 0)))


def test_products_of_dequantised_operands(tenter, device):
    m, add_one_whose_scales_are_summed_over = qdq_model()
    add_one_whose_scales_are_summed_over()
    check(tenter, device, m, tolerance=1e-4)


def test_those_products_are_of_integers(tenter):
    path = tenter.arguments(qdq_model()[0].model())[0]
    listing = tenter.output_of("compile", path, "--depth", "graph")
    products = [line for line in listing.splitlines() if "contract" in line]
    assert len(products) == 3
    assert all("i32" in line and "f32" not in line for line in products)


def test_codes_saturate_on_their_way_into_a_product(tenter, device):
    m = Builder()
    x = m.input(np.float32([[-np.inf, -3e9, -128.5, -0.5, 1.5, 134.5, 135.5, 3e9, np.inf]] * 2))
    for zero in (np.uint8(120), np.int8(-8)):
        m.output(m.MatMulInteger(m.QuantizeLinear(x, 1.0, zero), np.eye(9, dtype=zero.dtype), zero))
    check(tenter, device, m, [np.int32([[-120, -120, -120, 0, 2, 134, 135, 135, 135]] * 2)] * 2)


def test_quantised_weights_stay_codes(tenter):
    m = Builder(opset=21)
    x, scales = m.random(1, 64), m.values(32, 2)
    sizes = {"K": 64, "N": 32, "block_size": 32}
    m.output(m.MatMulNBits(x, codes(m, 32, 2, 16), scales, codes(m, 32, 1), **sizes, **MICROSOFT))
    weights, zeros = (codes(m, rows, 32, dtype=ml_dtypes.int4) for rows in (64, 2))
    m.output(m.MatMul(x, m.DequantizeLinear(weights, scales.T, zeros, axis=0, block_size=32)))
    m.output(m.MatMul(x, m.DequantizeLinear(codes(m, 64, 32), scales[:, 0], codes(m, 32))))
    for output in m.outputs[:]:
        m.outputs = [output]
        listing = tenter.output_of("compile", *tenter.arguments(m.model()), "--depth", "graph")
        assert "contract_codes" in listing


def test_the_runtimes_own_quantised_operators(tenter, device):
    m = Builder()
    a, b, x = m.input(codes(m, 3, 20)), codes(m, 20, 6), m.random(3, 20)
    scales, zeros, zero = np.abs(m.values(6)) / 50, codes(m, 6), np.uint8(7)
    m.output(m.MatMulIntegerToFloat(a, b, 0.1, scales, zero, zeros, m.values(6), **MICROSOFT))
    m.output(m.DynamicQuantizeMatMul(x, b, scales, zeros, m.values(6), **MICROSOFT))
    m.output(m.QGemm(a, 0.1, zero, b.T, scales, zeros, np.int32(zeros), transB=1, **MICROSOFT))
    for kind in ("QLinearAdd", "QLinearMul"):
        m.output(m.node(kind, a, 0.0317, zero, b[:, 0], 0.0113, zero, 0.0971, zero, **MICROSOFT))
    image = m.input(codes(m, 2, 3, 5, 5))
    m.output(m.QLinearGlobalAveragePool(image, 0.0317, zero, 0.0413, zero, **MICROSOFT))
    ends = (0.0317, zero, 0.0113, zero)
    m.output(m.QLinearSigmoid(a, *ends, **MICROSOFT))
    m.output(m.QLinearLeakyRelu(a, *ends, alpha=0.3, **MICROSOFT))
    for how in ({"opset": 11}, {"opset": 11, "axis": 2}, {"opset": 13, "axis": 2}):
        m.output(m.QLinearSoftmax(image, *ends[:2], 1 / 256, np.uint8(0), **how, **MICROSOFT))
    for last in (0, 1):
        window = {"kernel_shape": [2, 3], "pads": [1, 0, 0, 1], "channels_last": last}
        m.output(m.QLinearAveragePool(image, 0.0317, zero, 0.0413, zero, **window, **MICROSOFT))
    pair = (a, 0.0317, zero, codes(m, 3, 20), 0.0213, np.uint8(90))
    m.output(m.QLinearWhere(m.Greater(x, 0.0), *pair, 0.0413, zero, **MICROSOFT))
    m.output(m.QLinearConcat(0.0413, zero, *pair, axis=1, **MICROSOFT))
    inputs = [m.input(codes(m, 2, 3, 20)), codes(m, 20, 24), m.values(24), 0.001, 0.002]
    m.output(m.QAttention(*inputs, np.int32([3, 2]), zero, zero, num_heads=2, **MICROSOFT))
    check(tenter, device, m, tolerance=2e-4)


@pytest.mark.parametrize("dims", [(2,), (2, 64)])
def test_an_lstm_with_quantised_weights(tenter, device, dims):
    """It is the LSTM of the dequantised weights, from which ONNX Runtime's rounding strays."""
    quantised, plain = Builder(), Builder()
    x, biases, scales = plain.values(5, 2, 16), plain.values(2, 128), plain.values(*dims) / 500
    weights, zeros = codes(plain, 2, 16, 64), np.full(dims, 128, np.uint8)
    floats = ((weights - np.float32(128)) * scales.reshape(2, 1, -1)).transpose(0, 2, 1)
    how = {"hidden_size": 16, "direction": "bidirectional", "results": 3}
    plain.output(*plain.LSTM(plain.input(x), floats, floats, biases, **how))
    inputs = [quantised.input(x), weights, weights, biases, *[None] * 4, *[scales, zeros] * 2]
    quantised.output(*quantised.DynamicQuantizeLSTM(*inputs, **how, **MICROSOFT))
    check(tenter, device, quantised, onnx_runtime(plain.model(), plain.feeds), tolerance=2e-4)
    check(tenter, "reference", quantised, tolerance=5e-2)


def test_tables_of_codes(tenter, device):
    m = Builder(opset=21)
    x, rows = m.random(3, 24), m.input([[1, -1], [0, 1]])
    for kind in (0, 1):
        sizes = {"K": 24, "N": 10, "block_size": 32, "quant_type": kind}
        m.output(m.MatMulBnb4(x, codes(m, 120), m.values(8), **sizes, **MICROSOFT))

    def gather(table, scales, zeros=None, **how):
        m.output(m.GatherBlockQuantized(table, rows, scales, zeros, **how, **MICROSOFT))

    gather(codes(m, 5, 24), m.values(5, 3), block_size=16)
    gather(codes(m, 5, 24), m.values(5, 3), codes(m, 5, 2), block_size=16)
    gather(codes(m, 5, 24), m.values(5, 2), codes(m, 5, 2), block_size=16, bits=8)
    gather(codes(m, 5, 40, dtype=ml_dtypes.int4), m.values(5, 3), block_size=16)
    table, zeros = (codes(m, 5, n, dtype=ml_dtypes.uint4) for n in (40, 3))
    gather(table, m.values(5, 3), zeros, block_size=16, gather_axis=1)
    check(tenter, device, m)


@pytest.mark.parametrize(("bits", "has_zeros"), [(4, False), (4, True), (8, True)])
def test_weights_of_few_bits(tenter, device, bits, has_zeros):
    m = Builder()
    depth, columns, block, blocks = 80, 12, 32, 3
    zeros = codes(m, columns, -(-blocks * bits // 8)) if has_zeros else None
    packed, scales = codes(m, columns, blocks, block * bits // 8), m.values(columns, blocks) / 50
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    m.output(m.MatMulNBits(m.random(2, 3, depth), packed, scales, zeros, **sizes, **MICROSOFT))
    check_weights(tenter, device, m)


def test_weights_of_few_bits_in_any_order(tenter, device):
    m = Builder()
    arguments = [codes(m, 12, 2, 8), m.values(12, 2) / 50, None, np.int32([1, 0] * 16)]
    sizes = {"K": 32, "N": 12, "block_size": 16}
    m.output(m.MatMulNBits(m.random(3, 32), *arguments, **sizes, **MICROSOFT))
    check_weights(tenter, device, m)


def test_weights_that_are_quantised_alone(tenter, device):
    m = Builder(opset=21)
    x = m.random(3, 32)
    for dtype in (np.int8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4):
        for axis, block, dims in [
            (0, 16, (2, 32)),
            (1, 8, (32, 4)),
            (0, 12, (3, 32)),
            (1, 0, [32]),
        ]:
            weights, zeros = codes(m, 32, 32, dtype=dtype), codes(m, *dims, dtype=dtype)
            scales = m.values(*dims) / 50
            floats = m.DequantizeLinear(weights, scales, zeros, axis=axis, block_size=block)
            m.output(m.Gemm(x, floats, transB=axis if block else 0))
    check_weights(tenter, device, m)


@pytest.mark.parametrize("name", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz"])
def test_every_float8_code_and_every_tie(tenter, device, name):
    dtype = np.dtype(getattr(ml_dtypes, f"float8_{name}"))
    every = np.arange(256, dtype=np.uint8).view(dtype)
    finite = np.sort(every.astype(np.float32)[np.isfinite(every.astype(np.float32))])
    between = np.concatenate([finite[:-1] + share * np.diff(finite) for share in (0.4, 0.5, 0.6)])
    m = Builder(opset=21)
    rounded = m.Cast(m.input(between), to=helper.np_dtype_to_tensor_dtype(dtype))
    m.output(m.Cast(every, to=1), m.Cast(rounded, to=1))
    wanted = [every.astype(np.float32), between.astype(dtype).astype(np.float32)]
    check(tenter, device, m, wanted, tolerance=0)


def test_packed_integer_weights(tenter, device):
    m = Builder(opset=25)
    kinds = [(ml_dtypes.int4, -8, 8), (ml_dtypes.uint4, 0, 15), (ml_dtypes.int2, -2, 1)]
    values = [np.arange(low, high) for _, low, high in kinds]
    for (dtype, *_), numbers in zip(kinds, values, strict=True):
        m.output(m.DequantizeLinear(numbers.astype(dtype), m.input(0.5)))
    check(tenter, device, m, [np.float32(numbers / 2) for numbers in values])
