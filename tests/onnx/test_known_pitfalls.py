"""Small inputs on which other tensor compilers have gone wrong, and their right answers."""

import itertools

import numpy as np
import pytest
from builder import END, Builder, check

import tenter as package

NAN = float("nan")


def test_views_keep_what_their_sources_hold(tenter, device):
    m = Builder()
    a, b = m.values(1, 197, 384), m.values(1, 1, 384)
    m.output(m.Gather(m.Pad(m.input([5.0, 6.0]), [0, 1], 2.0), 2))
    m.output(m.Slice(m.Add(m.input(a), m.input(b)), [1], [END], [1]))
    m.output(m.Conv(m.random(2, 2, 3, 3), np.zeros((3, 2, 1, 1), np.float32), [1.0, 2.0, 3.0]))
    channels = np.broadcast_to(np.float32([1, 2, 3])[:, None, None], (2, 3, 3, 3))
    check(tenter, device, m, [2.0, (a + b)[:, 1:], channels])


def test_special_values(tenter, device):
    m = Builder()
    holed, signs = m.input([1.0, NAN]), m.input([1.0, -1.0])
    m.output(m.ReduceMax(holed), m.ReduceMin(holed), m.Where(m.Greater(signs, 0.0), signs, NAN))
    m.output(m.ReduceSum(m.random(0)), m.Mod(m.input(-7), m.input(3)))
    m.output(m.Div(m.input([5, -END - 1]), m.input([0, -1])))
    check(tenter, device, m, [[NAN], [NAN], [1.0, NAN], [0.0], 2, [0, -END - 1]])


def test_a_pad_keeps_its_value_beside_a_neighbour_that_pads(tenter, device):
    m = Builder()
    x, window = m.random(1, 2, 4, 4), {"kernel_shape": [3, 3], "pads": [1] * 4}
    for value in (0.0, 2.0):
        padded = m.Pad(m.Neg(m.Abs(x)), [0, 0, 1, 1] * 2, value)
        m.output(m.MaxPool(padded, **window), m.AveragePool(padded, **window))
        m.output(m.Conv(padded, m.values(3, 2, 3, 3), **window), m.Pad(padded, [0, 0, 1, 0] * 2))
    check(tenter, device, m)


def test_no_remainder_traps(tenter, device):
    m = Builder()
    for dtype in (np.int8, np.int32, np.int64):
        least = np.iinfo(dtype).min
        a, b = m.input(np.array([5, least, -7], dtype)), m.input(np.array([0, -1, 3], dtype))
        m.output(m.Div(a, b), m.Mod(a, b), m.Mod(a, b, fmod=1))
    results = tenter.run(m.model(), m.feeds, "--device", device)
    assert [x[1:].tolist() for x in results] == [
        row for bits in (7, 31, 63) for row in ([-(2**bits), -2], [0, 2], [0, -1])
    ]


def indexing_model():
    """Each operator that takes indices as data has an input of its own, and the kinds by input."""
    m, kinds = Builder(opset=24), {}
    x, image, cube = m.random(2, 4), m.random(1, 1, 2, 2), m.random(2, 4, 4)

    def add(kind, before, indices, *after, **attributes):
        name = m.input(indices)
        kinds[name] = kind
        m.output(m.node(kind, *before, name, *after, **attributes))

    add("Gather", [x], [1, 0])
    add("GatherElements", [x], [[1, 0, 1, 0]])
    add("GatherND", [x], [[1, 3]])
    add("ScatterElements", [x], [[1, 0, 1, 0]], m.values(1, 4), reduction="max")
    add("ScatterND", [x], [[1]], m.values(1, 4))
    add("TensorScatter", [cube, m.values(2, 1, 4)], [1, 3])
    add("NegativeLogLikelihoodLoss", [x], [1, 3])
    add("SoftmaxCrossEntropyLoss", [x], [1, 3])
    add("MaxUnpool", [image], [[[[0, 2], [8, 15]]]], kernel_shape=[2, 2], strides=[2, 2])
    add("RoiAlign", [image, [[0.0, 0.0, 1.0, 1.0]]], [0], sampling_ratio=1)
    add("RotaryEmbedding", [cube, m.values(5, 2), m.values(5, 2)], [[0, 1, 2, 4]] * 2, num_heads=1)
    return m, kinds


@pytest.mark.parametrize(
    "device",
    [
        *("reference", "cpu", "llvm"),
        pytest.param("opencl", marks=pytest.mark.long),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ],
)
def test_an_index_out_of_range_is_an_error_and_the_next_run_is_right(device):
    m, kinds = indexing_model()
    model = package.load(m.model(), device=device)
    expected = model.run(m.feeds)
    for (name, kind), bad in itertools.product(kinds.items(), (16, -17, 2**32, -(2**62), END)):
        indices = m.feeds[name].copy()
        indices.flat[-1] = bad
        with pytest.raises(package.Error, match=rf"\({kind}\).* out of range"):
            model.run(m.feeds | {name: indices})
    np.testing.assert_equal(model.run(m.feeds), expected)
