"""Arrays that cross to and from tensors without a copy."""

import gc
import os
import subprocess
import sys
import weakref

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import tenter
from tests.conftest import BUILD

pytestmark = pytest.mark.usefixtures("interpreted")

DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"

VIEWS = [
    lambda x: x.transpose(2, 0, 1),
    lambda x: x[1:, ::2, 1:4],
    lambda x: x[::-1, 1, ::-2].T,
    lambda x: x[:, None, 2:3, 4],
    lambda x: np.broadcast_to(x[0, :, :1], (2, 4, 3)),
    lambda x: np.broadcast_to(x[1, 1, 1:2], (2,)),
    lambda x: sliding_window_view(x[0], (2, 3)),
    lambda x: x[:0, ::2],
]


def cube():
    return np.arange(60, dtype=np.float32).reshape(3, 4, 5)


@pytest.mark.parametrize("dtype", DTYPES.split())
def test_an_array_goes_there_and_back_in_its_own_memory(dtype):
    array = cube().astype(dtype)
    tensor = tenter.from_dlpack(array)
    for back in (np.from_dlpack(tensor), np.asarray(tensor), tensor.numpy()):
        assert back.ctypes.data == array.ctypes.data and not back.flags.writeable
        assert_array_equal(back, array, strict=True)
    assert not np.shares_memory(np.array(tensor), array)


@pytest.mark.parametrize("view", VIEWS)
def test_strides_are_followed_without_a_copy(view):
    array = cube()
    tensor = tenter.from_dlpack(view(array))
    array += 1
    assert_array_equal(tensor.numpy(), view(array), strict=True)


def test_memory_lasts_as_long_as_something_needs_it():
    array = cube()
    alive, doubled = weakref.ref(array), tenter.from_dlpack(array) * 2
    del array
    assert alive() is not None
    result = np.from_dlpack(doubled)
    assert alive() is None
    del doubled
    for _ in range(3):
        (tenter.Tensor(cube()) * 0).numpy()
    assert_array_equal(result, cube() * 2)


def test_a_capsule_that_nobody_takes_gives_its_memory_up():
    array = cube()
    alive = weakref.ref(array)
    tenter.from_dlpack(array).__dlpack__()
    tenter.from_dlpack(array).__dlpack__(max_version=(1, 0))
    del array
    gc.collect()
    tenter.zeros(1)
    assert alive() is None


def test_an_update_in_place_spares_what_was_lent(on_device):
    weight = tenter.variable(cube())
    step = tenter.jit(lambda: weight.assign(weight + 1))
    step()
    lent = tenter.from_dlpack(Foreign(weight))
    step()
    assert_array_equal(lent.numpy(), cube() + 1)
    assert_array_equal(weight.numpy(), cube() + 2)


class Foreign:
    """Hides that a tensor is Tenter's own."""

    def __init__(self, tensor):
        self.__dlpack__ = tensor.__dlpack__


def test_a_copy_is_the_consumers_to_write():
    tensor = tenter.Tensor(cube())
    np.from_dlpack(tensor, copy=True)[:] = 0
    assert_array_equal(tensor.numpy(), cube())


def test_what_is_no_array_is_refused():
    used = type("Used", (), {"__dlpack__": lambda self, **_: "dltensor"})()
    with pytest.raises(tenter.ArgumentError, match="no DLPack capsule"):
        tenter.from_dlpack(used)
    with pytest.raises(tenter.UnsupportedError, match="11 axes"):
        tenter.from_dlpack(np.zeros([1] * 11))
    with pytest.raises(tenter.ArgumentError, match="no dtype"):
        tenter.from_dlpack(np.zeros((2, 2), complex).T)
    with pytest.raises(TypeError, match="no __dlpack__"):
        tenter.from_dlpack([1])


def test_gpu_memory_crosses_on_the_mock():
    script = """
import numpy as np, pytest, tenter
from tests.onnx.builder import Builder
from tests.python.test_dlpack import Foreign, cube
source = tenter.Tensor(cube(), device="cuda")
shared, copied = tenter.from_dlpack(Foreign(source)), tenter.Tensor(Foreign(source))
del source
assert shared.__dlpack_device__() == (2, 0) and copied.device == "cuda"
assert (np.from_dlpack(shared + copied + cube(), device="cpu") == 3 * cube()).all()

m = Builder()
x, y = m.input(cube()), m.input(cube())
whole = m.output(m.Add(x, y), x).model()
staged = m.output(m.NonZero(x)).model()
for model, device in [(whole, "cuda"), (whole, "reference"), (staged, "cuda")]:
    model = tenter.load(model, device=device)
    for given in (shared, cube(), shared):
        total, same, *_ = model.run({x: given, y: -cube() * 3})
        assert (total == -2 * cube()).all() and (same == cube()).all()
    with pytest.raises(tenter.ArgumentError, match="missing input"):
        model.run({y: copied})
"""
    mock = {**os.environ, "LD_LIBRARY_PATH": str(BUILD / "tests/cuda_mock")}
    subprocess.run([sys.executable, "-c", script], env=mock, check=True)
