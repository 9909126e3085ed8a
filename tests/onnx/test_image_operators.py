"""Convolution, pooling and resizing."""

import itertools

import numpy as np
import pytest
from builder import Builder, check

DYNAMIC = ["batch", 4, "height", "width"]
both_kinds_of_axes = pytest.mark.parametrize("dims", [None, DYNAMIC], ids=["fixed", "dynamic"])


def check_windows(tenter, device, dims, build):
    """Padded windows over dynamic lengths are slow to compile, so only the first output is."""
    m = Builder(19)
    build(m, m.random(2, 4, 9, 8, dims=dims))
    if dims and device != "reference":
        del m.outputs[1:]
    check(tenter, device, m)


def add_convolutions(m, x):
    m.output(m.Conv(x, m.values(6, 4, 3, 2), m.values(6), pads=[1, 0, 2, 1], strides=[2, 1]))
    m.output(m.Conv(x, m.values(6, 2, 3, 3), group=2, dilations=[2, 1], auto_pad="VALID"))
    for side in ("SAME_UPPER", "SAME_LOWER"):
        m.output(m.Conv(x, m.values(4, 1, 2, 3), group=4, strides=[2, 2], auto_pad=side))


@both_kinds_of_axes
def test_convolutions(tenter, device, dims):
    check_windows(tenter, device, dims, add_convolutions)


def test_convolutions_in_one_and_three_dimensions(tenter, device):
    m = Builder()
    line, volume = m.random(1, 2, 9), m.random(1, 2, 4, 3, 5)
    m.output(m.Conv(line, m.values(3, 2, 4), strides=[2]), m.Conv(volume, m.values(3, 2, 2, 2, 2)))
    m.output(m.ConvTranspose(line, m.values(2, 3, 2), strides=[3]))
    m.output(m.ConvTranspose(volume, m.values(2, 1, 2, 3, 2), strides=[2, 2, 1]))
    check(tenter, device, m)


def test_the_bias_goes_along_the_channels(tenter, device):
    m = Builder()
    m.output(m.Conv(m.random(2, 1, 3, 3), np.zeros((3, 1, 1, 1), np.float32), [1.0, 2.0, 3.0]))
    check(tenter, device, m, [np.broadcast_to(np.float32([[[1]], [[2]], [[3]]]), (2, 3, 3, 3))])


@both_kinds_of_axes
def test_transposed_convolutions(tenter, device, dims):
    m = Builder()
    x = m.random(2, 4, 3, 5, dims=dims)
    w = m.name_of(m.values(4, 3, 3, 4))
    m.output(m.ConvTranspose(x, w, m.values(6), group=2, strides=[2, 3], pads=[1, 0, 0, 2]))
    m.output(m.ConvTranspose(x, w, strides=[3, 2], dilations=[2, 1], output_padding=[2, 1]))
    m.output(m.ConvTranspose(x, w, strides=[2, 2], output_shape=[6, 11]))
    m.output(m.ConvTranspose(x, w, strides=[2, 2], auto_pad="SAME_UPPER"))
    check(tenter, device, m)


def add_pools(m, x, **window):
    m.output(m.MaxPool(x, **window), m.AveragePool(x, **window))
    m.output(m.AveragePool(x, count_include_pad=1, **window))


@pytest.mark.parametrize("dims", [None, [1, 1, "length"]], ids=["fixed", "dynamic"])
def test_every_kind_of_window_edge(tenter, dims):
    m = Builder(22)
    x = m.random(1, 1, 8, dims=dims)
    edges = [[0, 0], [1, 1], [2, 0], [0, 2]]
    for stride, dilation, pads, ceil in itertools.product([1, 2, 3, 5], [1, 2], edges, [0, 1]):
        window = {"strides": [stride], "dilations": [dilation], "pads": pads, "ceil_mode": ceil}
        add_pools(m, x, kernel_shape=[3], **window)
    check(tenter, "reference", m)


def add_kinds_of_pools(m, x):
    add_pools(m, x, kernel_shape=[3, 2], strides=[2, 3], pads=[1, 0, 0, 1], ceil_mode=1)
    add_pools(m, x, kernel_shape=[2, 3], strides=[2, 2], auto_pad="SAME_LOWER")
    m.output(*m.MaxPool(x, kernel_shape=[2, 2], pads=[1, 1, 0, 0], results=2))
    m.output(m.LpPool(x, kernel_shape=[2, 2], p=3), m.GlobalAveragePool(x), m.GlobalMaxPool(x))


@both_kinds_of_axes
def test_pooling(tenter, device, dims):
    check_windows(tenter, device, dims, add_kinds_of_pools)


def test_no_window_starts_in_the_padding(tenter, device):
    m = Builder(22)
    x = m.input([[[[1.0, 2], [3, 4]]]])
    add_pools(m, x, kernel_shape=[3, 3], strides=[3, 3], pads=[1] * 4, ceil_mode=1)
    check(tenter, device, m, [[[[[value]]]] for value in (4.0, 2.5, 10 / 9)])


@pytest.mark.parametrize("alignment", ["half_pixel", "align_corners", "asymmetric"])
def test_every_kind_of_resize(tenter, alignment):
    m = Builder(19)
    x = m.random(1, 2, 5, 8, dims=[1, 2, "height", "width"])
    roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
    methods = [{"nearest_mode": rounding} for rounding in roundings]
    methods += [{"mode": "linear"}, {"mode": "cubic"}, {"mode": "cubic", "exclude_outside": 1}]
    for method in methods:
        how = {"coordinate_transformation_mode": alignment, **method}
        for scales in ([2.0, 3.0], [1.5, 0.5], [0.6, 1.7]):
            m.output(m.Resize(x, None, [1.0, 1.0, *scales], **how))
        m.output(m.Resize(x, None, None, [1, 2, 9, 3], **how))
    check(tenter, "reference", m)


@both_kinds_of_axes
def test_resizing(tenter, device, dims):
    m = Builder(19)
    x = m.random(2, 4, 5, 6, dims=dims)
    m.output(m.Resize(x, None, [1.0, 1, 2, 2]), m.Resize(x, None, None, [3, 11], axes=[2, 3]))
    for alignment in ("pytorch_half_pixel", "half_pixel_symmetric"):
        how = {"mode": "linear", "coordinate_transformation_mode": alignment}
        m.output(m.Resize(x, None, [1, 1, 0.25, 1.75], **how))
    check(tenter, device, m)


def test_antialiasing_and_aspect_ratio(tenter, device):
    m = Builder(19)
    x = m.random(1, 1, 8, 12)
    m.output(m.Resize(x, None, None, [1, 1, 3, 5], mode="linear", antialias=1))
    m.output(m.Resize(x, None, None, [4, 4], axes=[2, 3], keep_aspect_ratio_policy="not_smaller"))
    check(tenter, device, m)


def test_ties_in_nearest_resizing(tenter, device):
    m = Builder()
    x = m.input(np.arange(20, dtype=np.float32))
    m.output(m.Resize(x, None, None, [6], nearest_mode="round_prefer_ceil"))
    m.output(m.Resize(x, None, None, [6], nearest_mode="round_prefer_floor"))
    check(tenter, device, m, [[1.0, 5, 8, 11, 15, 18], [1.0, 4, 8, 11, 14, 18]])
