"""Control flow, sequences and sizes that depend on data: models that run in stages."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from builder import Builder, check, onnx_runtime, refusal
from onnx import TensorProto, helper

import tenter as package


def body(prefix, *inputs):
    """A subgraph, and the names of its inputs, which are declared as these values are."""
    inner = Builder(prefix=prefix)
    names = [inner.input(value, [None] * np.ndim(value)) for value in inputs]
    return inner, *names


def same_for_all(built, feeds, device, tolerance=1e-5):
    """Runs one loaded model on each set of inputs in turn."""
    model = package.load(built.model(), device=device, check_ir=True)
    for values in feeds:
        inputs = dict(zip(built.feeds, values, strict=True))
        for got, wanted in zip(model.run(inputs), onnx_runtime(built.model(), inputs), strict=True):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)


def filtering_model():
    m = Builder()
    x = m.random(6, 3, dims=["rows", 3])
    weights = m.Transpose(m.values(5, 3))
    kept = m.Squeeze(m.NonZero(m.Greater(m.ReduceSum(x, [1], keepdims=0), 0.0)), [0])
    picked = m.MatMul(m.Gather(x, kept), weights)
    rows = m.Concat(m.Shape(kept), [5], axis=0)
    return m.output(m.Add(picked, m.ConstantOfShape(rows)), m.MatMul(x, weights), m.Shape(x))


def test_a_count_that_varies_down_to_none(device):
    m = filtering_model()
    one = np.float32([[1, 1, 1], [-1, -1, -1]])
    feeds = [m.values(9, 3), -np.abs(m.values(4, 3)), one, m.values(0, 3), m.values(30, 3)]
    same_for_all(m, [[x] for x in feeds], device)


def test_new_counts_need_no_new_code(tenter):
    m = filtering_model()
    model = package.load(m.model(), cache_dir=tenter.folder / "kernels")
    model.run({"v0": m.values(20, 3)})
    before = sorted(tenter.folder.rglob("*"))
    for rows in range(21, 60):
        model.run({"v0": m.values(rows, 3)})
    assert sorted(tenter.folder.rglob("*")) == before


def test_threads_share_the_stages():
    m = filtering_model()
    model, feeds = package.load(m.model()), [{"v0": m.values(n % 7, 3)} for n in range(40)]
    with ThreadPoolExecutor(4) as pool:
        for inputs, outputs in zip(feeds, pool.map(model.run, feeds), strict=True):
            np.testing.assert_allclose(outputs[0], onnx_runtime(m.model(), inputs)[0], atol=1e-5)


def test_shapes_and_axes_that_are_data(device):
    m = Builder()
    x, shape, axes, start = m.random(4, 6), m.input([2, 12]), m.input([0]), m.input([1])
    y = m.Reshape(x, shape)
    count = m.Cast(m.Ceil(m.Abs(m.ReduceMax(y, keepdims=0))), to=TensorProto.INT64)
    m.output(m.ReduceSum(y, axes), m.Slice(y, start, [100], [1]), m.Range(0, count, 1))
    m.output(*m.TopK(x, m.Abs(start), results=2))
    settings = [([2, 12], 0, 1), ([3, 8], 1, 2), ([-1, 4], 0, -3), ([0, 6], -1, 0), ([6, 4], 0, -2)]
    feeds = [
        [3 * m.values(4, 6), np.array(s), np.array([a]), np.array([b])] for s, a, b in settings
    ]
    same_for_all(m, feeds, device)


def test_branches_of_different_ranks(device):
    m = Builder()
    x = m.random(2, 3, dims=["n", 3])
    (then,), (otherwise,) = body("t"), body("e")
    then.output(then.NonZero(then.Relu(x)))
    otherwise.output(otherwise.ArgMax(x, keepdims=0))
    positive = m.Greater(m.ReduceSum(x, keepdims=0), 0.0)
    m.output(m.Neg(m.If(positive, then_branch=then.graph(), else_branch=otherwise.graph())))
    same_for_all(m, [[m.values(n, 3) + shift] for n in (2, 5) for shift in (1, -1)], device)


def growing_loop():
    m = Builder()
    x, rounds = m.random(8, 3), m.input(5)
    inner, i, going, grown = body("b", np.int64(0), np.True_, np.float32([[0]]))
    first = inner.Unsqueeze(i, [0])
    row = inner.Tanh(
        inner.MatMul(inner.Slice(x, first, inner.Add(first, 1)), m.name_of(m.values(3, 3)))
    )
    longer = inner.Concat(grown, row, axis=0)
    stays = inner.And(going, inner.Less(inner.ReduceSum(longer, keepdims=0), 100.0))
    inner.output(stays, longer, inner.ReduceMax(longer, [0]))
    inner.outputs[2] = helper.make_tensor_value_info(inner.outputs[2].name, 1, [1, 3])
    return m.output(*m.Loop(rounds, True, m.Relu(x), body=inner.graph(), results=2))


def test_a_loop_whose_state_grows(device):
    m = growing_loop()
    feeds = [
        [m.values(8, 3) * scale, np.array(n)] for n, scale in [(5, 1), (0, 1), (8, 1), (8, 30)]
    ]
    same_for_all(m, feeds, device)


def test_states_grow_in_place_and_apart(tenter, device):
    """Two loops go on from the rows of a third, which has room for more."""
    m = Builder()
    rounds = m.input(5)

    def extended(prefix, start, factor):
        inner, i, going, rows = body(prefix, np.int64(0), np.True_, np.float32([[0]]))
        row = inner.Mul(inner.Cast(i, to=TensorProto.FLOAT), np.float32([[factor] * 3]))
        inner.output(inner.Identity(going), inner.Concat(rows, row, axis=0))
        return m.Loop(rounds, True, start, body=inner.graph())

    shared = extended("a", m.random(0, 3), 1)
    m.output(extended("b", shared, 2), extended("c", shared, 3), shared)
    same_for_all(m, [[np.array(n), m.values(0, 3)] for n in (3, 0, 50)], device)
    words = tenter.arguments(m.model(), m.feeds)
    assert "concat" not in tenter.output_of("bench", *words, "--profile", "--runs", 1)


def test_bench_counts_and_profiles_the_stages(tenter):
    m = growing_loop()
    words = tenter.arguments(m.model(), m.feeds)
    assert json.loads(tenter.output_of("bench", *words, "--json", "--runs", 2))["kernels"] > 5
    assert "tanh" in tenter.output_of("bench", *words, "--profile", "--runs", 2)


def test_what_needs_one_program_names_the_node(tenter):
    path = tenter.arguments(growing_loop().model())[0]
    assert "(Loop): it runs between compiled stages" in tenter.message_of("compile", path)


def test_nested_scans_along_other_axes(tenter, device):
    m = Builder()
    x = m.random(2, 3, 4)
    inner, total, item = body("i", np.float32(0), np.float32(0))
    inner.output(inner.Add(total, item), inner.Mul(total, item))
    outer, state, plane = body("o", np.float32(0), np.zeros((2, 4), np.float32))
    row = outer.ReduceSum(plane, [0], keepdims=0)
    outer.output(*outer.Scan(state, row, body=inner.graph(), num_scan_inputs=1, results=2))
    how = {"scan_input_axes": [1], "scan_input_directions": [1], "scan_output_axes": [-1]}
    m.output(*m.Scan(1.0, x, body=outer.graph(), num_scan_inputs=1, results=2, **how))
    check(tenter, device, m)


def test_sequences_are_not_changed_by_what_is_made_of_them(tenter, device):
    m = Builder()
    x = m.random(5, 2)
    parts = m.SequenceInsert(m.SplitToSequence(x, 2), m.Neg(x))
    one, other = m.SequenceInsert(parts, m.Exp(x)), m.SequenceInsert(m.Identity(parts), m.Abs(x))
    shorter = m.SequenceErase(m.SequenceInsert(one, m.values(1, 2), -2), 0)
    m.output(*[m.ConcatFromSequence(each, axis=0) for each in (parts, one, other, shorter)])
    check(tenter, device, m.output(m.SequenceAt(one, -1), m.SequenceLength(shorter)))


def test_containers_and_undeclared_shapes_as_ports(tenter):
    m = Builder()
    items = helper.make_sequence_type_proto(helper.make_tensor_type_proto(1, None))
    m.inputs += [helper.make_value_info("maybe", helper.make_optional_type_proto(items))]
    m.inputs += [helper.make_tensor_value_info("x", 1, None)]
    m.output(m.OptionalHasElement("maybe"))
    m.outputs += [helper.make_value_info(m.SequenceConstruct("x", m.Neg("x")), items)]
    m.outputs += [helper.make_value_info(m.Identity("maybe"), m.inputs[0].type)]
    model, x = package.load(m.model()), m.values(2, 3)
    np.testing.assert_equal(model.run({"x": x}), [False, [x, -x], None])
    np.testing.assert_equal(model.run({"x": x[0], "maybe": [x]}), [True, [x[0], -x[0]], [x]])
    assert "v2: f32 [2, 3], item 1" in tenter.output_of(
        "run", *tenter.arguments(m.model(), {"x": x})
    )


def test_random_draws_differ_between_runs_but_repeat_with_a_seed(device):
    m = Builder()
    m.output(m.RandomNormal(shape=[4000], mean=2.0, scale=3.0, seed=1.0))
    m.output(m.RandomUniformLike(m.values(4000), low=1.0, high=2.0))
    m.output(
        m.Bernoulli(np.full(4000, 0.3, np.float32)),
        m.Dropout(np.ones(4000, np.float32), 0.25, True),
    )
    m.output(m.Multinomial(np.log(np.float32([[0.2, 0.8]])), sample_size=4000))
    model = package.load(m.model(), device=device)
    first, second, again = (
        model.run({}),
        model.run({}),
        package.load(m.model(), device=device).run({}),
    )
    np.testing.assert_allclose([x.mean() for x in first], [2, 1.5, 0.3, 1, 0.8], rtol=0.15)
    np.testing.assert_allclose(first[0].std(), 3, rtol=0.1)
    assert all((a != b).any() for a, b in zip(first, second, strict=True))
    assert (first[0] == again[0]).all()
    assert (first[1] != again[1]).any()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda m, x: m.SequenceAt(m.SequenceConstruct(x), 1), "(SequenceAt): position 1 is out"),
        (lambda m, x: m.Neg(m.SequenceConstruct(x)), "(Neg): an input is a sequence, but must"),
        (lambda m, x: m.SequenceLength(x), "input 0 is f32[2, 3], but must be a sequence"),
        (lambda m, x: m.Reshape(x, m.input([7])), "(Reshape): cannot reshape f32[2, 3] to [7]"),
        (lambda m, x: m.TopK(x, m.input([4]), results=2)[0], "(TopK): cannot take 4 from axis 1"),
        (lambda m, x: m.NonMaxSuppression(x, x), "boxes f32[2, 3] do not go with scores"),
        (lambda m, x: m.Gather(x, m.NonZero(m.Add(x, 9.0))), "(Gather): index 2 is out of range"),
        (lambda m, x: m.ScatterND(x, [[0, 3]], [1.0]), "(ScatterND): index 6 is out of range"),
    ],
)
def test_faults_name_the_node(tenter, build, message):
    m = Builder()
    assert message in refusal(tenter, m.output(build(m, m.random(2, 3))))


@pytest.fixture(params=["mock", pytest.param("card", marks=pytest.mark.gpu)])
def gpu_or_mock(request, tenter):
    if request.param == "mock":
        request.getfixturevalue("no_gpu")
        tenter.environment["LD_LIBRARY_PATH"] = str(tenter.build / "tests/cuda_mock")
    return "cuda"


def large_values_model():
    """A state of 128 KiB goes round a loop, and then meets each way in which the host reads one."""
    m = Builder()
    x, count = m.random(128, 256, dims=["rows", 256]), m.input(3)
    outer = m.Tanh(x)
    inner, _, going, state = body("inner", np.int64(0), np.True_, np.zeros((1, 1), np.float32))
    after = inner.Add(inner.Mul(state, 0.5), outer)
    inner.output(inner.Identity(going), after, inner.ReduceSum(after, [0], keepdims=0))
    last, sums = m.Loop(count, True, m.Neg(x), body=inner.graph(), results=2)
    return m, last, sums, outer


def test_large_values_between_stages(tenter, gpu_or_mock):
    m, last, sums, outer = large_values_model()
    flat = m.Reshape(last, [-1])
    m.output(
        last, sums, m.TopK(flat, [3], results=2)[0], m.Gather(flat, m.NonZero(m.input([0, 1])))
    )
    inner, _, going = body("stacked", np.int64(0), np.True_)
    inner.output(inner.Identity(going), inner.Neg(outer))
    m.output(m.ConcatFromSequence(m.SequenceConstruct(last, outer), axis=1))
    m.output(m.Loop(2, True, body=inner.graph()))
    check(tenter, gpu_or_mock, m, tolerance=2e-4)


def test_a_large_state_stays_on_the_gpu(tenter, gpu_or_mock):
    m, _, sums, _ = large_values_model()
    words = tenter.arguments(m.output(sums).model(), m.feeds)
    trace = tenter("run", *words, "--device", gpu_or_mock, "--trace-driver", "on").stderr
    assert trace.count("copy 131072 bytes from host to device") == 1
    assert trace.count("copy 1024 bytes from device to host") == 3
    assert "copy 131072 bytes from device to host" not in trace
