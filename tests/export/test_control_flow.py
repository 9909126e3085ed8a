"""Exports of models that branch, loop, or have sizes that depend on data."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import tenter as package
from tests.export.networks import assert_same, export, make, run_sample
from tests.export.test_for_cuda import CUDA, mock
from tests.onnx.builder import Builder, onnx_runtime


def body(prefix, *kinds):
    """A builder for a subgraph, and the names of its inputs."""
    inner = Builder(prefix=prefix)
    names = [f"{prefix}_in{n}" for n in range(len(kinds))]
    for name, kind in zip(names, kinds, strict=True):
        dims = None if kind == TensorProto.FLOAT else []
        inner.inputs.append(helper.make_tensor_value_info(name, kind, dims))
    return inner, *names


def loop_body(prefix, states):
    return body(prefix, TensorProto.INT64, TensorProto.BOOL, *[TensorProto.FLOAT] * states)


def rows(count, scale=1.0):
    return np.random.default_rng(count).standard_normal((count, 4), np.float32) * np.float32(scale)


def branches():
    """The branches' results differ in length, and the second branch chooses again by a size."""
    m = Builder()
    x = m.Tanh(m.input(rows(3), ["n", 4]))
    doubled, halved, short, long = (Builder(prefix=name) for name in "abcd")
    doubled.output(doubled.Concat(x, doubled.MatMul(x, m.values(4, 4)), axis=0))
    short.output(short.Neg(x))
    long.output(long.Slice(x, [2], [5], [0]))
    is_long = halved.Greater(halved.Gather(halved.Shape(x), 0), 5)
    halved.output(halved.If(is_long, then_branch=long.graph(), else_branch=short.graph()))
    is_positive = m.Greater(m.ReduceSum(x, keepdims=0), 0.0)
    y = m.If(is_positive, then_branch=doubled.graph(), else_branch=halved.graph())
    m.output(m.Softmax(y), x)
    return m, [{"v0": np.abs(rows(n)) * sign} for n in (1, 3, 9) for sign in (1, -1)]


def decoding():
    """A state that grows, results that are collected, and a condition that the body computes."""
    m = Builder()
    x, limit = m.input(rows(1), ["n", 4]), m.input(np.int64(3))
    step, count, _, seen, total = loop_body("s", 2)
    latest = step.Tanh(step.MatMul(step.ReduceMean(seen, [0]), m.values(4, 4)))
    total = step.Add(total, step.Cast(count, to=TensorProto.FLOAT))
    step.output(step.Less(total, 5000.0), step.Concat(seen, latest, axis=0), total, latest)
    seen, total, trail = m.node("Loop", limit, True, x, 0.0, results=3, body=step.graph())
    m.output(seen, total, m.Abs(trail))
    return m, [{"v0": rows(2), "v1": np.array(n)} for n in (1, 7, 10**9, 2)]


def nested_loops():
    """The inner trip count is the outer round, and so is 0 at first. States swap."""
    m = Builder()
    x = m.input(rows(3), ["n", 4])
    outer, place, goes_on, a, b = loop_body("o", 2)
    inner, _, still, total = loop_body("i", 1)
    inner.output(inner.Identity(still), inner.Add(total, inner.Gather(x, place)))
    summed = outer.Loop(place, None, a, body=inner.graph())
    outer.output(outer.Identity(goes_on), outer.Identity(b), summed, outer.Neg(summed))
    starts = m.values(4), m.values(4)
    m.output(*m.node("Loop", m.Gather(m.Shape(x), 0), True, *starts, results=3, body=outer.graph()))
    return m, [{"v0": rows(n)} for n in (1, 6)]


def scanning():
    m = Builder()
    x = m.input(rows(3), ["n", 4])
    step, state, column, row = body("s", *[TensorProto.FLOAT] * 3)
    state = step.Tanh(step.Add(step.MatMul(state, m.values(4, 4)), step.Mul(column, row)))
    step.output(state, step.Neg(state))
    ways = {"scan_input_axes": [1, 0], "scan_input_directions": [0, 1]}
    ways |= {"scan_output_axes": [1], "scan_output_directions": [1]}
    arguments = m.values(4), m.Transpose(x), x
    m.output(*m.node("Scan", *arguments, results=2, body=step.graph(), num_scan_inputs=2, **ways))
    return m, [{"v0": rows(n)} for n in (1, 30)]


def selections():
    m = Builder()
    x, count = m.input(rows(3), ["n", 4]), m.input([2])
    is_large = m.Greater(x, 1.0)
    kept = m.Compress(x, m.Greater(m.ReduceMax(x, [1], keepdims=0), 1.0), axis=0)
    folded = m.Reshape(x, m.Concat(count, [-1], axis=0))
    m.output(m.NonZero(is_large), m.MatMul(kept, m.values(4, 3)), m.ReduceSum(kept), folded)
    m.output(m.Range(0, m.Squeeze(count), 1))
    return m, [{"v0": rows(n, scale), "v1": np.array([n])} for n, scale in ((2, 0.01), (40, 1))]


@pytest.mark.parametrize("model", [branches, decoding, nested_loops, scanning, selections])
def test_one_library_serves_every_path_and_size(tenter, model):
    built, cases = model()
    loaded = package.load(export(tenter, built, "so"))
    for feeds in cases:
        assert_same(loaded.run(feeds), onnx_runtime(built.model(), feeds), 2e-5)


def test_freestanding_code_grows_its_cells_within_the_arena(tenter):
    built, cases = decoding()
    program = make(export(tenter, built, "c", "--arch", "generic"))
    assert_same(
        run_sample(tenter, [program], cases[2]), onnx_runtime(built.model(), cases[2]), 2e-5
    )


def test_bounded_sizes_bound_the_arena(tenter):
    header = export(tenter, branches()[0], "c", "--dim", "n=1:100") / "model.h"
    assert "#define MODEL_ARENA_BYTES" in header.read_text()


@pytest.mark.parametrize("place", ["mock", pytest.param("card", marks=pytest.mark.gpu)])
def test_on_cuda(tenter, place):
    environment = mock(tenter) if place == "mock" else {}
    built, cases = decoding()
    library = export(tenter, built, "so", *CUDA, environment=environment)
    actual = tenter.run(library, cases[1], environment=environment)
    assert_same(actual, onnx_runtime(built.model(), cases[1]), 2e-5)


def test_a_length_from_data_is_checked(tenter):
    m = Builder()
    m.output(m.Expand(1.0, m.input([3])))
    message = tenter.refusal(export(tenter, m, "so"), {"v0": np.array([-2])})
    assert "these sizes break what the export assumes" in message
    assert "(Expand)" in message


def test_results_that_are_stacked_must_keep_their_shape(tenter):
    m = Builder()
    step, count, goes_on = loop_body("s", 0)
    start = step.Unsqueeze(count, [0])
    step.output(step.Identity(goes_on), step.Slice(m.random(5), start, step.Add(start, 2)))
    m.output(m.Loop(m.input(np.int64(4)), True, body=step.graph()))
    library = export(tenter, m, "so")
    assert_same(tenter.run(library, m.feeds), onnx_runtime(m.model(), m.feeds))
    assert "(Loop)" in tenter.refusal(library, {**m.feeds, "v1": np.array(5)})


def test_the_rest_is_refused_by_name(tenter):
    def refusal(built, emit="c"):
        words = [*tenter.arguments(built.model()), "--emit", emit, "-o", tenter.new_path()]
        return tenter.message_of("compile", *words)

    m = Builder()
    assert "(Unique): Tenter's own library" in refusal(m.output(m.Unique(m.random(5))))
    m = Builder()
    m.output(m.ReduceSum(m.random(2, 3), m.input([1])))
    assert "(ReduceSum): data decides more of it than a length" in refusal(m)
    m, flat, deep = Builder(), Builder(prefix="a"), Builder(prefix="b")
    flat.output(flat.Identity([1.0, 2.0]))
    deep.output(deep.Identity([[1.0, 2.0]]))
    m.output(m.If(m.input(True), then_branch=flat.graph(), else_branch=deep.graph()))
    assert "(If): a value is f32[2] on one path and f32[1, 2] on another" in refusal(m)
    assert "cannot be written as StableHLO" in refusal(scanning()[0], "stablehlo")
