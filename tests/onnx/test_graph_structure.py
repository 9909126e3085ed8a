"""Opsets, shape arithmetic, branches and functions; and graphs that cannot be imported."""

import numpy as np
import pytest
from builder import Builder, check, refusal
from onnx import AttributeProto, TensorProto, helper


@pytest.mark.parametrize("opset", [7, 9])
def test_old_opsets_keep_their_meaning(tenter, device, opset):
    m = Builder(opset)
    x = m.random(2, 1, 3, 1)
    m.output(m.Squeeze(x, axes=[1]), m.Unsqueeze(x, axes=[0]), m.ReduceSum(x, axes=[2]))
    m.output(m.Clip(x, min=-0.1, max=0.2), m.Softmax(x), m.Softmax(x, axis=0))
    m.output(m.Slice(x, starts=[1], ends=[9], axes=[2]), m.Pad(x, pads=[0, 0, 1, 1] * 2, value=2.0))
    m.output(*m.Split(x, axis=2, split=[1, 2], results=2))
    scales = [1.0, 1.0, 2.0, 3.0]
    m.output(m.Upsample(x, scales) if opset == 9 else m.Upsample(x, scales=scales, mode="linear"))
    check(tenter, device, m)


def test_experimental_operators_of_old_converters(tenter, device):
    m = Builder(opset=8)
    x = m.random(2, 2, 5, 6, dims=["n", 2, "h", "w"])
    for kind in ("Affine", "ScaledTanh", "ParametricSoftplus"):
        m.output(m.node(kind, x, alpha=2.0, beta=0.5))
    m.output(m.Scale(x, scale=3.0), m.ImageScaler(x, scale=0.25, bias=[1.0, 2.0]))
    m.output(m.Crop(x, border=[1, 2, 3, 0]), m.Crop(x, border=[1, 2, 0, 0], scale=[2, 3]))
    check(tenter, device, m)


def test_what_only_onnx_runtime_allows(tenter, device):
    m = Builder()
    x = m.random(2, 5, dims=["n", "k"])
    m.output(*(m.Slice(x, [-1], [end], [1], [-2]) for end in (2**31 - 1, 2**63 - 1)))
    m.output(m.Concat(m.random(1, 0, dims=["batch", "past"]), x, axis=1))
    check(tenter, device, m)


def test_resize_in_opset_10(tenter, device):
    m = Builder(10)
    x = m.random(1, 1, 5, 7)
    for mode in ("nearest", "linear"):
        m.output(m.Resize(x, [1, 1, 1.5, 2.5], mode=mode), m.Resize(x, [1, 1, 0.6, 0.8], mode=mode))
    check(tenter, device, m)


def length_of(m, x, axis):
    return m.Gather(m.Shape(x), axis)


def vector_of(m, *scalars):
    return m.Concat(*(m.Unsqueeze(scalar, [0]) for scalar in scalars), axis=0)


def shape_arithmetic(batch, tokens):
    m = Builder()
    x = m.random(batch, tokens, 6, dims=["batch", "tokens", 6])
    rows, columns = length_of(m, x, 0), length_of(m, x, 1)
    m.output(m.Reshape(x, vector_of(m, m.Mul(rows, columns), 2, m.Div(length_of(m, x, -1), 2))))
    wanted = vector_of(m, rows, -1, columns)
    m.output(m.Expand(m.random(1, 2, 1), m.Where(m.Equal(wanted, -1), [1, 1, 1], wanted)))
    m.output(m.Range(1, m.Add(columns, 4), 2), m.Reshape(x, vector_of(m, m.Size(x))))
    m.output(m.Slice(m.values(1, 16), [0], vector_of(m, columns), [1]))
    m.output(m.Slice(x, vector_of(m, m.Neg(m.Div(m.Add(columns, 1), 2))), [99], [1]))
    m.output(m.Pad(x, vector_of(m, 0, 0, 0, 0, m.Mod(m.Sub(4, m.Mod(columns, 4)), 4), 0)))
    scaled = m.Floor(m.Mul(m.Cast(columns, to=TensorProto.FLOAT), 1.5))
    m.output(m.Tile([1.0], vector_of(m, m.Cast(scaled, to=TensorProto.INT64))))
    m.output(m.ConstantOfShape(m.ReduceProd(m.Shape(x))))
    return m.output(m.Div(x, m.Sqrt(m.Cast(columns, to=TensorProto.FLOAT))))


@pytest.mark.parametrize("sizes", [(1, 1), (3, 5), (2, 20)])
def test_shape_arithmetic(tenter, device, sizes):
    check(tenter, device, shape_arithmetic(*sizes))


def test_shape_arithmetic_leaves_axes_dynamic(tenter):
    model = tenter.arguments(shape_arithmetic(1, 1).model())
    listing = tenter.output_of("compile", *model, "--depth", "graph", "--device", "reference")
    assert "[batch*tokens, 2, 3]" in listing.replace(" * ", "*")


@pytest.mark.parametrize("lengths", [(3, 3), (1, 3), (3, 1), (0, 1)])
def test_two_dynamic_axes_broadcast_either_way(tenter, device, lengths):
    m = Builder()
    a, b = m.random(lengths[0], dims=["a"]), m.random(lengths[1], dims=["b"])
    check(tenter, device, m.output(m.Add(a, b), m.Squeeze(a)))


def test_arithmetic_that_needs_the_sizes_themselves(tenter, device):
    m = Builder()
    x = m.random(9, dims=["area"])
    side = m.Cast(m.Sqrt(m.Cast(m.Shape(x), to=TensorProto.FLOAT)), to=TensorProto.INT64)
    check(tenter, device, m.output(m.Reshape(x, m.Concat(side, side, axis=0))))


@pytest.mark.parametrize("length", [1, 4])
def test_a_branch_on_a_size(tenter, device, length):
    m = Builder()
    x = m.random(2, length, dims=[2, "length"])
    negated = m.Neg(x)
    short, long = Builder(prefix="short"), Builder(prefix="long")
    short.output(short.Squeeze(negated, [1]))
    long.output(long.Mul(negated, 2.0))
    is_short = m.Equal(length_of(m, x, 1), 1)
    m.output(m.If(is_short, then_branch=short.graph(), else_branch=long.graph()))
    m.nodes.reverse()
    value = -m.feeds[x]
    check(tenter, device, m, [value[:, 0] if length == 1 else value * 2])


def define(m, name, nodes, **options):
    opsets = [helper.make_opsetid("", m.opset), helper.make_opsetid("local", 1)]
    m.functions.append(helper.make_function("local", name, ["x"], ["y"], nodes, opsets, **options))


def test_a_models_own_functions(tenter, device):
    m = Builder()
    leak = helper.make_node("LeakyRelu", ["x"], ["y"])
    leak.attribute.add(name="alpha", ref_attr_name="slope", type=AttributeProto.FLOAT)
    define(m, "Leak", [leak], attribute_protos=[helper.make_attribute("slope", 0.5)])
    define(m, "Outer", [helper.make_node("Leak", ["x"], ["y"], domain="local", slope=0.25)])
    x = m.input([-4.0, 4.0])
    m.output(m.Leak(x, domain="local"), m.Outer(x, domain="local"))
    check(tenter, device, m, [[-2.0, 4.0], [-1.0, 4.0]])


def test_a_function_that_calls_itself(tenter):
    m = Builder()
    define(m, "Again", [helper.make_node("Again", ["x"], ["y"], domain="local")])
    assert "at most 64 deep" in refusal(tenter, m.output(m.Again(m.random(2), domain="local")))


def test_a_long_chain_needs_no_deep_stack(tenter):
    m = Builder()
    x = m.random(6)
    dims, one = m.Shape(x), m.name_of([1, 1])
    for _ in range(30_000):
        dims = m.Mul(dims, one)
    m.output(m.Expand(x, dims)).nodes.reverse()
    check(tenter, "reference", m, [np.tile(m.feeds[x], (6, 1))])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda m, x: m.MatMul(x, m.values(4, 2), name="encoder/MatMul_3"),
            'node "encoder/MatMul_3" (MatMul): left has 3 columns, right has 4 rows',
        ),
        (lambda m, x: m.Add(x, m.values(4)), "shapes [2, 3] and [4] do not broadcast"),
        (lambda m, x: m.Add(x, 1), "differ in type: f32[2, 3] and i64[]"),
        (lambda m, x: m.Add(x), "input 1 is missing"),
        (lambda m, x: m.Add(x, "ghost"), 'nothing defines the value "ghost"'),
        (lambda m, x: m.Neg("v1"), 'value "v1" depends on itself'),
        (lambda m, x: m.Reshape(x, [4, -1]), "cannot reshape f32[2, 3] to [4, -1]"),
        (lambda m, x: m.Softmax(x, axis=2), 'node "v1" (Softmax): axis 2 is out of range'),
        (lambda m, x: m.Softmax(x, axis="last"), 'attribute "axis" must be an integer'),
        (lambda m, x: m.Gather(x, 2), "index 2 is out of range for axis 0"),
        (lambda m, x: m.Concat(x, m.values(2, 4), axis=0), "cannot join f32[2, 3] and f32[2, 4]"),
        (lambda m, x: m.Expand(x, [2**40, 2**40, 1, 1]), "too large"),
        (lambda m, x: m.Unsqueeze(x, list(range(9))), "at most 10 axes"),
        (lambda m, x: m.Pad(x, [0] * 4, mode="mirror"), 'mode "mirror" is not supported'),
        (lambda m, x: m.Einsum(x, equation="ij->k"), "the equation must end in one term"),
    ],
)
def test_a_faulty_node_is_named(tenter, build, message):
    m = Builder()
    assert message in refusal(tenter, m.output(build(m, m.random(2, 3))))


def test_all_that_is_unsupported_is_listed_at_once(tenter):
    m = Builder()
    x = m.random(2)
    m.output(m.Mystery(m.Mystery(x)), m.Fused(x, domain="vendor"))
    m.output(m.Cast(x, to=TensorProto.STRING), m.Identity(np.complex64([1])))
    message = refusal(tenter, m)
    for part in ("Mystery (2 nodes)", "vendor.Fused (1 node)", "type string", "type complex64"):
        assert part in message
