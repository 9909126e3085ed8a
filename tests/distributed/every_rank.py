"""What each rank of test_collectives.py runs: the checks that its arguments name."""

import os
import sys

import numpy as np

import tenter as tn

tn.world_join()
RANK, SIZE = tn.world_rank(), tn.world_size()
LAST = SIZE - 1


def of_all_ranks(shape, dtype="f4", seed=0):
    return np.random.default_rng(seed).integers(0, 20, (SIZE, *shape)).astype(dtype)


def assert_equal(tensor, expected):
    np.testing.assert_array_equal(tensor.numpy(), expected, strict=True)


def refusal(function, *arguments):
    try:
        function(*arguments)
    except tn.Error as error:
        return str(error)
    raise AssertionError("it was not refused")


def each_collective(x):
    reductions = [tn.all_reduce(x, by) for by in ("sum", "max", "min")]
    return [*reductions, tn.all_gather(x), tn.reduce_scatter(x), tn.broadcast_from(x, LAST)]


def each_result(given):
    total = given.sum(0, dtype=given.dtype)
    joined, own = np.concatenate(given), np.split(total, SIZE)[RANK]
    return [total, given.max(0), given.min(0), joined, own, given[LAST]]


def values():
    """In one program, whose buckets have both small members and large ones."""
    shapes = [(SIZE,), (SIZE, 40000 // SIZE), (2 * SIZE, 3), (SIZE, 1, 5)]
    jitted = tn.jit(lambda xs: [each_collective(x) for x in xs])
    for seed in range(3):
        given = [of_all_ranks(shape, seed=seed) for shape in shapes]
        given += [of_all_ranks((SIZE, 2), dtype, seed) for dtype in ("i4", "u4", "i8", "u8", "f8")]
        for results, inputs in zip(jitted([x[RANK] for x in given]), given, strict=True):
            for result, expected in zip(results, each_result(inputs), strict=True):
                assert_equal(result, expected)


def narrow_types():
    for dtype in ("i1", "u1", "i2", "u2", "f2"):
        given = of_all_ranks((SIZE, 3), dtype)
        results = each_collective(tn.Tensor(given[RANK]))
        for result, expected in zip(results, each_result(given), strict=True):
            assert_equal(result, expected)
    assert_equal(tn.all_gather(np.array([RANK == 0])), np.arange(SIZE) == 0)
    assert tn.all_reduce(np.float16(60000), "mean").item() == 60000
    assert tn.all_gather(np.zeros((0, 2), "f4")).shape == (0, 2)


def equal_operands():
    """Rank 0 alone finds the two the same, and must not make one collective of them."""
    both = tn.jit(lambda: (tn.all_reduce(tn.full(2, 0)), tn.all_reduce(tn.full(2, RANK))))()
    assert [x.numpy()[0] for x in both] == [0, sum(range(SIZE))]


def derivatives():
    given = of_all_ranks((SIZE, 2), "f8") // 7  # with ties
    shapes = [result.shape for result in each_result(given)]
    weights = [of_all_ranks(shape, "f8", seed) for seed, shape in enumerate(shapes)]

    def gradients(x):
        return [
            tn.grad(lambda x, n=n: (each_collective(x)[n] * weights[n][RANK]).sum())(x)
            for n in range(len(weights))
        ]

    def to_extremes(weight, extreme):
        return (given[RANK] == extreme) * weight.sum(0) / (given == extreme).sum(0)

    expected = [
        weights[0].sum(0),
        to_extremes(weights[1], given.max(0)),
        to_extremes(weights[2], given.min(0)),
        np.split(weights[3].sum(0), SIZE)[RANK],
        np.concatenate(weights[4]),
        weights[5].sum(0) * (RANK == LAST),
    ]
    for found, wanted in zip(tn.jit(gradients)(given[RANK]), expected, strict=True):
        np.testing.assert_allclose(found.numpy(), wanted, rtol=1e-12)
    _, tangent = tn.jvp(tn.all_gather, (given[RANK],), (weights[0][RANK],))
    assert_equal(tangent, np.concatenate(weights[0]))


def batches():
    given = of_all_ranks((2, SIZE, 3))
    results = tn.jit(tn.vmap(each_collective))(given[RANK])
    items = zip(*(each_result(given[:, n]) for n in range(2)), strict=True)
    for result, expected in zip(results, items, strict=True):
        assert_equal(result, np.stack(expected))


def shares():
    own = tn.world_split(2 * SIZE + 1)
    bounds = tn.all_gather(np.array([[own.start, own.stop]])).numpy()
    assert [*bounds[:, 0], 2 * SIZE + 1] == [0, *bounds[:, 1]]
    assert set(bounds[:, 1] - bounds[:, 0]) <= {2, 3}


def bad_arguments():
    x = np.ones(SIZE + 1, "i4")
    assert "the ranks are 0 to" in refusal(tn.broadcast_from, x, SIZE)
    assert "i32" in refusal(tn.all_reduce, x, "mean")
    assert "bool" in refusal(tn.all_reduce, x > 0)
    assert "too few rows" in refusal(tn.world_split, SIZE - 1)
    assert refusal(tn.all_gather, 1.0).startswith("all_gather: ")
    if SIZE > 1:
        assert f"does not divide into {SIZE}" in refusal(tn.reduce_scatter, x)


def disagreements():
    """Each is an error on every rank, after which the job goes on."""
    strays = RANK == LAST
    x = np.ones((2, 3), "f4")
    message = refusal(tn.all_reduce, x.T if strays else x)
    assert "rank 0 has all_reduce by add of f32[2, 3]" in message
    assert f"rank {LAST} has all_reduce by add of f32[3, 2]" in message
    assert "f64" in refusal(tn.all_reduce, x.astype("f8") if strays else x)
    assert "all_gather" in refusal(tn.all_gather if strays else tn.all_reduce, x)
    assert "broadcast from 1" in refusal(tn.broadcast_from, x, int(strays))
    assert "a batch of 9 rows" in refusal(tn.world_split, 9 if strays else 8)
    many = tn.jit(lambda xs: [tn.all_reduce(x) for x in xs])
    assert "f32[7]" in refusal(many, [x] * 150 + [np.ones(7 if strays else 6, "f4")])
    assert_equal(tn.all_reduce(x), SIZE * x)


def bad_index():
    """One rank's fault fails the step everywhere, and changes no variable."""
    table = tn.variable(np.ones(3, "f4"))

    @tn.jit
    def step(place):
        table.assign(table + tn.all_reduce(tn.take(table, 0, place)))

    assert f"rank {LAST}: " in refusal(step, np.array([3 if RANK == LAST else 0]))
    step(np.array([0]))
    assert_equal(table, np.full(3, 1 + SIZE, "f4"))


def late_bad_index():
    """It comes after the last collective."""
    pick = tn.jit(lambda x, place: tn.take(tn.all_reduce(x), 0, place))
    assert f"rank {LAST}: " in refusal(pick, np.ones(3, "f4"), np.array([3 * (RANK == LAST)]))


def forked_child():
    if (child := os.fork()) == 0:
        os._exit("forked child" not in refusal(tn.world_split, SIZE))
    assert os.waitpid(child, 0)[1] == 0


def early_end():
    if RANK != LAST:
        tn.all_reduce(1.0)


for name in sys.argv[1:]:
    globals()[name]()
if RANK == 0:
    print(f"{SIZE} passed")
