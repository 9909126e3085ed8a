"""Sampling, scattering, selecting and transforms, on harder inputs than ONNX's node cases have."""

import itertools

import numpy as np
import pytest
from builder import Builder, check


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
def test_grid_sample_far_beyond_the_edges(tenter, device, mode):
    m = Builder(opset=20)
    x, grid = m.random(2, 3, 5, 4), m.input(1.5 * m.values(2, 6, 7, 2))
    for padding, aligns in itertools.product(["zeros", "border", "reflection"], [0, 1]):
        m.output(m.GridSample(x, grid, mode=mode, padding_mode=padding, align_corners=aligns))
    check(tenter, device, m, tolerance=1e-4)


def test_regions(tenter, device):
    m = Builder()
    x = m.random(2, 5, 12, 9)
    boxes = np.float32([[0, 0, 17, 23], [3.3, 4.1, 3.9, 9.5], [-6, -5, 7, 30], [5, 5, 5, 5]])
    where = m.input(boxes), m.input([1, 0, 1, 0])
    bins = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5}
    for mode, samples in itertools.product(["avg", "max"], [0, 2]):
        m.output(m.RoiAlign(x, *where, mode=mode, sampling_ratio=samples, **bins))
    rows = m.input(np.hstack([np.float32([[1], [0], [1], [0]]), boxes]))
    m.output(m.MaxRoiPool(x, rows, pooled_shape=[3, 2], spatial_scale=0.5))
    check(tenter, device, m)


def test_scatters_with_repeats_and_corners(tenter, device):
    m = Builder()
    x, updates = m.random(4, 5), m.random(6, 3)
    places = m.input(np.arange(18).reshape(6, 3) * 5 % 7 - 3)
    for reduction in ["add", "mul", "max", "min"]:
        m.output(m.ScatterElements(x, places, updates, reduction=reduction))
        m.output(m.ScatterND(x, [[1], [-1], [1]], m.values(3, 5), reduction=reduction))
    check(tenter, device, m)


def test_selections_from_many(tenter, device):
    m = Builder()
    x = m.input(np.round(3 * m.values(3, 700, 2)))
    m.output(*m.TopK(x, m.input([40]), axis=1, results=2))
    m.output(*m.TopK(x, m.input([1]), axis=1, largest=0, results=2))
    m.output(*m.Unique(x, sorted=0, results=4), m.NonZero(x))
    m.output(m.Compress(x, m.values(600) > 0, axis=1))
    boxes, scores = m.random(2, 300, 4), m.random(2, 3, 300)
    m.output(m.NonMaxSuppression(boxes, scores, [50], [0.3], [-0.5]))
    check(tenter, device, m)


@pytest.mark.parametrize("length", [131, 400, 8192 * 3])
def test_long_fourier_transforms(tenter, device, length):
    m = Builder(opset=20)
    x = m.values(2, length, 2) / np.float32(length**0.5)
    spectrum = np.fft.fft(x[..., 0] + 1j * x[..., 1])
    m.output(
        m.DFT(m.input(x)),
        m.DFT(m.DFT(m.input(x[..., :1]), onesided=1), length, inverse=1, onesided=1),
    )
    check(tenter, device, m, [np.float32(np.stack([spectrum.real, spectrum.imag], -1)), x[..., :1]])


def test_determinants_that_need_pivots(tenter, device):
    m = Builder()
    x = m.values(4, 6, 6)
    x[0, 0, 0], x[1, :, 2] = 0, 0
    check(tenter, device, m.output(m.Det(m.input(x))), [np.linalg.det(x)], tolerance=1e-4)
