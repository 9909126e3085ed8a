"""Views, joins and indexing, with fixed and with dynamic axes."""

import itertools

import numpy as np
import pytest
from builder import END, Builder, check

both_kinds_of_axes = pytest.mark.parametrize(
    "dims", [None, ["a", "b", "c"]], ids=["fixed", "dynamic"]
)


@both_kinds_of_axes
def test_views(tenter, device, dims):
    m = Builder()
    x = m.random(2, 3, 4, dims=dims)
    m.output(m.Reshape(x, [0, -1]), m.Reshape(x, [4, -1, 2]), m.Transpose(x))
    m.output(m.Transpose(x, perm=[1, 2, 0]), *(m.Flatten(x, axis=axis) for axis in (0, -1, 3)))
    wide = m.Unsqueeze(x, [-1, 1])
    m.output(wide, m.Squeeze(wide, [1]), m.Squeeze(wide), m.Expand(wide, [2, 1, 5, 1, 1, 2]))
    m.output(m.Tile(x, [2, 1, 3]), m.Concat(x, m.Neg(x), x, axis=-2))
    m.output(m.Shape(x), m.Shape(x, start=-2, end=9), m.Size(x))
    check(tenter, device, m)


@pytest.mark.parametrize("dims", [None, ["length"]], ids=["fixed", "dynamic"])
def test_every_kind_of_slice(tenter, dims):
    m = Builder()
    x = m.random(7, dims=dims)
    places = [-END, -9, -7, -2, 0, 1, 6, 7, 10**9, 2**31 - 1]
    for start, end, step in itertools.product(places, places[:-1], [1, 3, -1, -2]):
        m.output(m.Slice(x, [start], [end], [0], [step]))
    check(tenter, "reference", m)


@both_kinds_of_axes
def test_slices_and_splits(tenter, device, dims):
    m = Builder()
    x = m.random(2, 7, 6, dims=dims)
    m.output(m.Slice(x, [1, -1], [END, -END], [1, -1], [2, -1]), m.Slice(x, [1], [1]))
    m.output(*m.Split(x, [1, 0, 6], axis=1, results=3))
    m.output(*m.Split(x, axis=1, num_outputs=3, results=3))
    check(tenter, device, m)


def test_a_slice_of_a_broadcast(tenter, device):
    m = Builder()
    total = m.Add(m.random(1, 197, 384), m.random(1, 1, 384))
    check(tenter, device, m.output(m.Slice(total, [1], [END], [1])))


@both_kinds_of_axes
def test_padding(tenter, device, dims):
    m = Builder(19)
    x = m.random(2, 4, 5, dims=dims)
    for mode in ("constant", "reflect", "edge", "wrap"):
        m.output(m.Pad(x, [0, 1, 3, 0, 2, 1], mode=mode))
    m.output(m.Pad(x, [-1, 2, 1, -2], 1.5, [1, -1]), m.Pad(x, [1, 0, 0, 0, 0, 2], m.input(7.0)))
    check(tenter, device, m)


def test_padding_keeps_its_value_and_may_outgrow_the_input(tenter, device):
    m = Builder(19)
    x = m.input([5, 6])
    m.output(m.Gather(m.Pad(x, [0, 1], 2), 2), m.Pad(m.Pad(x, [1, 0], 1), [1, 1], 2))
    m.output(m.Pad(x, [3, 2], mode="reflect"), m.Pad(x, [3, 0], mode="wrap"), m.Pad(x, [-3, 2], 9))
    expected = [2, [2, 1, 5, 6, 2], [6, 5, 6, 5, 6, 5, 6], [6, 5, 6, 5, 6], [9]]
    check(tenter, device, m, expected)


@both_kinds_of_axes
def test_gathers(tenter, device, dims):
    m = Builder()
    x = m.random(2, 3, 4, dims=dims)
    indices = m.input([[0, -1], [1, 1], [-2, 0]], dims and ["rows", "columns"])
    m.output(*(m.Gather(x, indices, axis=axis) for axis in (0, 1, -1)))
    m.output(m.Gather(x, -1, axis=1), m.Gather(x, [2], axis=2), m.Gather(x, m.input(np.int32(1))))
    m.output(m.GatherElements(x, m.input([[[3, -4], [1, 0]]]), axis=2), m.GatherND(x, indices))
    m.output(m.GatherND(x, m.input([[[2], [0]], [[-1], [1]]]), batch_dims=1))
    check(tenter, device, m)


@pytest.mark.parametrize("point", [[0, 3], [1, -4], [2, 0]])
def test_each_coordinate_of_a_point_is_checked(tenter, device, point):
    m = Builder()
    m.output(m.GatherND(m.random(2, 3), m.input([point])))
    assert "out of range" in tenter.refusal(m.model(), m.feeds, "--device", device)


def test_tensors_made_from_positions(tenter, device):
    m = Builder()
    x = m.random(2, 3, 4, dims=["batch", "rows", "columns"])
    m.output(m.Trilu(x), m.Trilu(x, m.input(-1), upper=0), m.EyeLike(m.random(3, 4), k=1))
    m.output(m.Range(10, 3, -3), m.Range(1.0, 2.0, 0.3), m.Range(5, 1, 1))
    m.output(m.OneHot(m.input([[0, -1], [7, 2]]), 3, [0.5, 2.0], axis=1))
    m.output(m.ConstantOfShape(m.Shape(x)), m.Constant(value_ints=[1, 2]))
    check(tenter, device, m.output(m.Constant(value_float=0.0)))


def test_depth_and_space(tenter, device):
    m = Builder()
    x = m.random(2, 8, 4, 6, dims=["batch", 8, "height", "width"])
    m.output(m.DepthToSpace(x, blocksize=2), m.DepthToSpace(x, blocksize=2, mode="CRD"))
    check(tenter, device, m.output(m.SpaceToDepth(x, blocksize=2)))
