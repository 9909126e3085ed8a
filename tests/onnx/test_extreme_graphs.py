"""Legal graphs that no exporter would write cost no more than their size, in time or in source."""

import numpy as np
import pytest
from builder import Builder, check


def listing(tenter, built, depth):
    return tenter.output_of("compile", *tenter.arguments(built.model()), "--depth", depth)


def source_lines(tenter, built):
    return listing(tenter, built, "source").count("\n")


@pytest.mark.parametrize("start", ["input", "product"])
def test_a_chain_of_shuffles(tenter, device, start):
    m = Builder()
    x = m.random(15, 14)
    if start == "product":
        x = m.MatMul(x, m.values(14, 14))
    for step in range(30):
        x = m.Neg(m.Transpose(m.Reshape(x, [(6, 10, 14)[step % 3], -1])))
    check(tenter, device, m.output(x))


@pytest.mark.parametrize("axis", [0, 1])
def test_many_pieces_share_a_kernel(tenter, device, axis):
    m = Builder()
    pieces = [m.random(3, 5, dims=["rows", 5]) for _ in range(200)]
    pieces[50:60] = map(m.Neg, pieces[50:60])
    check(tenter, device, m.output(m.Concat(*pieces, axis=axis)))
    assert source_lines(tenter, m) < 200


def test_a_wide_tree_is_cut_into_kernels(tenter, device):
    m = Builder()
    x = m.random(3, 5)
    level = [m.Mul(x, m.values(5)) for _ in range(2048)]
    while len(level) > 1:
        level = [m.Max(*pair) for pair in zip(level[::2], level[1::2], strict=True)]
    check(tenter, device, m.output(*level))
    assert source_lines(tenter, m) < 2000


@pytest.mark.parametrize("name", ['a"b\n*/ %s%n $x \\', "é名", "int", "i0", "start"])
def test_an_axis_may_have_any_name(tenter, device, name):
    m = Builder()
    x = m.random(3, 5, dims=[name, 5])
    check(tenter, device, m.output(m.Concat(*[m.Softmax(x)] * 20, axis=0)))


@pytest.mark.parametrize("depth", ["graph", "schedule", "lowered", "source"])
def test_a_name_breaks_no_line_of_a_listing(tenter, depth):
    m = Builder()
    m.output(m.Softmax(m.random(3, 5, dims=["first\nsecond", 5])))
    assert "\nsecond" not in listing(tenter, m, depth)


def test_bench_says_when_it_guessed_a_length_that_failed(tenter):
    m = Builder()
    m.output(m.Conv(m.random(1, 1, 400, dims=[1, 1, "samples"]), np.ones((1, 1, 400), np.float32)))
    words = tenter.arguments(m.model())
    assert "--dim" in tenter.message_of("bench", *words)
    assert "--dim" not in tenter.message_of("bench", *words, "--dim", "samples=300")


def unrolled(steps):
    m = Builder()
    x, state, weight = m.random(2, steps, 8), m.random(2, 8), m.name_of(m.values(8, 8) / 4)
    for step in range(steps):
        state = m.Tanh(m.Add(m.MatMul(state, weight), m.Gather(x, step, axis=1)))
    return m.output(state)


def test_the_steps_of_an_unrolled_recurrence_share_their_kernels(tenter, device):
    check(tenter, device, unrolled(40))
    assert source_lines(tenter, unrolled(20)) == source_lines(tenter, unrolled(200))
