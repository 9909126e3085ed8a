"""Small inputs on which other tensor compilers have gone wrong, and their right answers."""

import numpy as np
from builder import END, Builder, check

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
