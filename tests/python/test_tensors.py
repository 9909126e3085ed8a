"""tenter.Tensor against NumPy: sources, operators, indexing and errors."""

import copy
import operator
import pickle
import re

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tenter
from tenter import Tensor
from tests.conftest import ROOT

pytestmark = pytest.mark.usefixtures("interpreted")

CUBE = np.arange(60, dtype=np.float32).reshape(3, 4, 5)


def same(tensor, expected):
    assert_array_equal(tensor.numpy(), expected, strict=True)


def test_every_operation_of_the_c_library_is_reachable():
    declared = re.findall(r"TN_API [^(]*\btn_(\w+)\(", (ROOT / "include/tenter/ops.h").read_text())
    operators = """add subtract multiply divide floor_divide modulo power plus times negate equal
        not_equal less less_equal greater greater_equal and or xor not shift_left shift_right
        slice select number length range cast"""
    missing = {name for name in declared if not hasattr(tenter, name) and not hasattr(Tensor, name)}
    assert missing == set(operators.split())


@pytest.mark.parametrize(
    ("data", "dtype"),
    [(1.5, "f32"), (2, "i64"), (True, "bool"), ([[1, 2.0]], "f32"), ([], "f32"), ([3], "i64")],
)
def test_python_values_have_the_usual_dtypes(data, dtype):
    tensor = Tensor(data)
    assert (tensor.dtype, tensor.shape, tensor.tolist()) == (dtype, np.shape(data), data)


def test_no_digit_is_lost_on_the_way_in():
    assert Tensor([0.1], "f64").item() == Tensor(0.1, np.float64).item() == 0.1
    assert (tenter.zeros((), "f64") + 0.1).item() == 0.1
    for number in (2**62 + 1, -(2**63), -(2**53) - 1):
        assert (tenter.zeros(1, "i64") + number).item() == Tensor(number).item() == number
    assert (tenter.full(1, 50000, "f16") / 1e5).item() == np.float16(
        np.float16(50000) / np.float32(1e5)
    )
    assert (tenter.zeros(1, "u64") + (2**64 - 1)).item() == 2**64 - 1


def test_a_tensor_keeps_what_the_array_held():
    array = CUBE.copy()
    copied, summed = Tensor(array), array + tenter.zeros(1)
    array[:] = 0
    same(copied, CUBE)
    same(summed, CUBE)


OPERATORS = "add sub mul truediv floordiv mod pow lt le eq ne ge gt"


@pytest.mark.parametrize("name", OPERATORS.split())
def test_operators_on_floats(name):
    apply, a, b = getattr(operator, name), CUBE[0] / 4 + 1, CUBE[0, 0] + 2
    for left, right in [(a, b), (a, 2), (3, a), (a, 1.5)]:
        for wraps in ([1, 0], [0, 1], [1, 1]):
            pair = [Tensor(x) if w else x for x, w in zip((left, right), wraps, strict=True)]
            found, expected = np.asarray(apply(*pair)), apply(left, right)
            assert found.dtype == expected.dtype
            assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize("name", ["floordiv", "mod", "and_", "or_", "xor", "lshift", "rshift"])
def test_operators_on_integers(name):
    apply, a = getattr(operator, name), np.array([-7, 1, 5], np.int16)
    same(apply(Tensor(a), 3), apply(a, 3))
    same(apply(9, abs(Tensor(a))), apply(9, abs(a)))


def test_a_number_takes_the_dtype_of_its_kind():
    dtypes = {
        "bf16": tenter.ones(1, "bf16") * 0.5,
        "f32": tenter.ones(1, "i8") * 2.0,
        "i8": -tenter.ones(1, "i8") + 1,
        "i64": tenter.ones(1, "bool") + 1,
        "bool": ~tenter.ones(1, "bool") | True,
        "f16": tenter.where([True], 0, tenter.ones(1, "f16")),
    }
    assert [tensor.dtype for tensor in dtypes.values()] == list(dtypes)
    assert tenter.where(Tensor([True, False]), 1, 2.5).tolist() == [1, 2.5]


class Keys:
    def __getitem__(self, key):
        return key


K = Keys()
KEYS = [
    *(K[()], K[...], K[1], K[-1, 2], K[0, 1, -2], K[np.int8(1)], K[None, ..., None, 1]),
    *(K[1:], K[:, ::2], K[::-1, 3:0:-2], K[..., -2:], K[2:1], K[-(10**30) : 10**30], K[-9::-1]),
    *(K[[2, 0, -1]], K[:, [[0], [3]]], K[[]], K[[0, 1], [2, -3]], K[[0, 1], :, [2, 3]]),
    *(K[:, [[0], [1]], [2, 3, 4]], K[0, :, [1, 2]], K[:, 0, [1, 2]], K[[0], None, [1]]),
    *(K[..., [1], ::2], K[:, [0], ..., [1]], K[[1], [2], [3]], K[np.array(1)], K[None, [1], 1:]),
    *(K[CUBE > 50], K[CUBE[..., 0] > 20, 1:3], K[:, [True, False, True, False]], K[CUBE < 0]),
]


@pytest.mark.parametrize("key", KEYS, ids=map(str, range(len(KEYS))))
def test_indexing_and_assignment_are_numpys(key):
    same(Tensor(CUBE)[key], CUBE[key])
    changed, expected = tenter.variable(CUBE), CUBE.copy()
    changed[key] = expected[key] = -CUBE[key]
    same(changed, expected)


@pytest.mark.parametrize("key", [K[3], K[0, 0, 0, 0], K[..., ...], K[[True, False]], K[-(2**50)]])
def test_an_index_out_of_range_is_an_index_error(key):
    with pytest.raises(IndexError):
        Tensor(CUBE)[key]


def test_an_array_index_is_checked_on_its_own_axis():
    with pytest.raises(tenter.ArgumentError, match="4"):
        Tensor(CUBE)[[0], [4]].numpy()
    with pytest.raises(tenter.ArgumentError, match="out of range"):
        Tensor(CUBE)[np.uint64([2**64 - 1])].numpy()


@pytest.mark.parametrize("label", [-1, -7, 3, -(2**63)])
def test_a_bad_label_is_shown_as_it_is(on_device, label):
    with pytest.raises(tenter.ArgumentError, match=f"cross_entropy.*: index {label} is out of"):
        tenter.cross_entropy(CUBE[0, :2, :3], [0, label]).item()


def test_views_and_reductions():
    x = Tensor(CUBE)
    same(x.reshape(-1, 6).T, CUBE.reshape(-1, 6).T)
    same(x.permute(1, 2, 0).flatten(1), CUBE.transpose(1, 2, 0).reshape(4, 15))
    same(x.transpose().unsqueeze(0).expand((2, -1, -1, -1))[1], CUBE.swapaxes(1, 2))
    same(tenter.stack(list(x), 1), CUBE.swapaxes(0, 1))
    same(tenter.concat(tenter.split(x, [1, 3], 1)[::-1], 1), np.roll(CUBE, -1, 1))
    same(tenter.pad(x, 0, 1, mode="edge"), np.pad(CUBE, [(1, 0), (0, 0), (0, 0)], "edge"))
    same(x[0] @ x[1].T, CUBE[0] @ CUBE[1].T)
    for axis in (None, 1, (0, -1), ()):
        same(x.sum(axis), CUBE.sum(axis))
        same(tenter.max(x, axis, keepdims=True), CUBE.max(axis, keepdims=True))
    same(x.argmax(), CUBE.argmax())
    assert [part.tolist() for part in tenter.top_k([3, 9, 5], 2)] == [[9, 5], [1, 2]]
    assert tenter.take(x[0, 0], 0, 2).item() == 2
    assert tenter.arange(1, 2, 0.5).tolist() == [1, 1.5]


def test_variables_change_in_place_and_other_tensors_never():
    weight = alias = tenter.variable([1.0, 2.0])
    before = plain = weight * 1
    weight -= 1
    plain += 1
    assert (alias.tolist(), before.tolist(), plain.tolist()) == ([0, 1], [1, 2], [2, 3])
    with pytest.raises(TypeError, match="variable"):
        plain[0] = 1


def test_random_draws_follow_the_seed():
    first, second = tenter.random_state(2**64 - 1), tenter.random_state(-1)
    draws = [tenter.normal(state, 4).tolist() for state in (first, second, first)]
    assert draws[0] == draws[1] != draws[2]


def test_a_tensor_reads_as_python_expects():
    one = Tensor([2.5])
    assert (float(one), int(one), bool(one), len(one), f"{one:.2f}") == (2.5, 2, True, 1, "2.50")
    assert repr(one) == "f32[1] [2.5]"
    assert (one == None) is False  # noqa: E711
    for twin in (copy.deepcopy(one), pickle.loads(pickle.dumps(one))):
        same(twin, one.numpy())
    same(one.astype("bf16"), np.array([2.5], ml_dtypes.bfloat16))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x @ x, "matmul: left has 5 columns, right has 4 rows"),
        (lambda x: x.sum(3), "sum: .*3"),
        (lambda x: x.sum(2**32), "32 bits"),
        (lambda x: x.reshape([1] * 11), "not 11"),
        (lambda x: x.astype("complex64"), "no dtype 'complex64'"),
        (lambda x: x + x.to("cpu"), r"on reference and another on cpu; .* to\(\)"),
        (lambda x: x.to("gpu"), 'cannot be "gpu"'),
        (lambda x: bool(x), "exactly one element"),
        (lambda x: Tensor([[1], [2, 3]]), "not those of an array"),
        (lambda x: tenter.pad(x, 0, mode="mirror"), "'mirror' is not one of constant, reflect"),
        (lambda x: tenter.max_pool(x, 2, stride=0), "stride cannot be 0"),
        (lambda x: tenter.max_pool(x, (2, 2)), "does not suit"),
        (lambda x: tenter.split(x, 0), "0 parts"),
        (lambda x: tenter.concat([]), "no tensor"),
        (lambda x: tenter.set_options(device="cpu", thread=1), "did you mean threads"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(tenter.ArgumentError, match=message):
        call(Tensor(CUBE))
    assert Tensor([1]).device == "reference"


def test_exhausted_memory_names_the_operation_and_the_shape(on_device):
    def outer(x):
        return x[:, None] * x

    x = Tensor(np.ones(1 << 21, np.float32))
    for call in (outer, tenter.jit(outer)):
        with pytest.raises(MemoryError, match=r"f32\[2097152, 2097152\] from multiply: out of"):
            call(x).numpy()
    with pytest.raises(MemoryError, match=r"the largest is \w+\[2097152, 2097152\] from \w+$"):
        tenter.cumsum(outer(x)).max().numpy()
    assert x[:2].tolist() == [1, 1]
