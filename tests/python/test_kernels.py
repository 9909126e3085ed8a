"""Users' kernels and the device API."""

import gc
import subprocess
import sys
import threading

import numpy as np
import pytest

import tenter
from tenter import kernels

SCALE = "scale(x: f32[n], by: f32) -> y  y[i < n] = by * x[i]"


def test_a_kernel_is_an_operation_with_its_own_gradient():
    cube = kernels.Kernel("cube(x: f32[n]) -> y  y[i < n] = x[i] * x[i] * x[i]", "auto(y)")
    slope = kernels.Kernel("slope(x: f32[n], g: f32[n]) -> d  d[i < n] = 3 * x[i] * x[i] * g[i]")
    cubed = tenter.custom_gradient(cube, lambda inputs, _, g: slope(inputs[0], g))
    gradient = tenter.jit(tenter.grad(lambda x: cubed(x).sum()))
    assert gradient(np.float32([1, 2, -3])).numpy().tolist() == [3, 12, 27]


def test_an_illegal_step_is_refused_and_changes_nothing():
    scale = kernels.Kernel(SCALE)
    assert scale(np.float32([1, 2]), 3).tolist() == [3, 6]
    before = scale.source()
    with pytest.raises(tenter.ArgumentError, match="split it first"):
        scale.schedule("vectorize(i)")
    assert scale.source() == before != scale.schedule("split(i, 4, o, l); unroll(l)").source()


@pytest.mark.parametrize(
    ("formula", "dtype", "expected"),
    [
        ("x[i] < 256", "u8", np.bool_([1, 1, 1])),
        ("x[i] > -1", "u8", np.bool_([1, 1, 1])),
        ("x[i] == i + 256", "u8", np.bool_([0, 0, 0])),
        ("min(x[i], 300) % 257", "u8", np.uint8([0, 1, 100])),
        ("x[i] + 200", "u8", np.uint8([200, 201, 44])),
        ("x[i] * where(i < 2, 1, -1)", "f32", np.float32([0, 1, -100])),
        ("x[i] * where(i < 2, 0.1, 2) + i * 0.1", "f64", np.float64([0, 0.2, 200.2])),
        ("f32(f16(x[i] + 0.0001))", "f32", np.float32(np.float16([0.0001, 1, 100]))),
    ],
)
def test_numbers_and_indices_keep_their_values(formula, dtype, expected):
    kernel = kernels.Kernel(f"f(x: {dtype}[n]) -> y  y[i < n] = {formula}", "auto(y)")
    result = kernel(np.array([0, 1, 100], f"{dtype[0]}{int(dtype[1:]) // 8}")).numpy()
    np.testing.assert_array_equal(result, expected, strict=True)


def test_a_float_reaches_an_f64_scalar_whole():
    scale = kernels.Kernel(SCALE.replace("f32", "f64"))
    assert scale(np.float64([1]), 0.1).tolist() == [0.1]


def test_welford_gives_no_variance_for_an_infinite_sample():
    spread = kernels.Kernel("f(x: f32[n]) -> y  y = var(p < n: x[p])", "reduce(y, welford)")
    assert np.isnan(spread(np.float32([1, np.inf, 2])).numpy())


def test_source_is_an_operation():
    source = "void f(long long *a, long long block, void *s) { ((long long *)a[0])[block] = a[1]; }"
    launch = {"dtype": "i64", "shape": [2], "blocks": 2, "numbers": [7]}
    assert kernels.apply_source(source, "f", [], **launch).numpy().tolist() == [7, 7]


def test_streams_run_a_library_beside_the_caller():
    assert "f32" in kernels.devices()[0].scalar_dtypes
    device = kernels.Device()
    assert device.info.driver == "cpu"
    first, second = device.stream(), device.stream()
    scale = device.library(kernels.Kernel(SCALE, "auto(y)"))["scale"]
    x, y, host = (
        device.buffer("f32", 8),
        device.buffer("f32", 6),
        device.buffer("f32", 3, pinned=True),
    )
    x.write(np.arange(8, dtype="f4"))
    gate = threading.Event()
    first.call(gate.wait)
    first.launch(scale, x=x.view(8, 6), y=y, n=6, by=0.5)
    done = first.record()
    second.wait(done)
    second.copy_rows(host, y, count=3, width=1, to_stride=1, from_stride=2)
    was_held = not done.has_passed()
    gate.set()
    second.synchronize()
    assert was_held
    assert y.read().tolist() == [1, 1.5, 2, 2.5, 3, 3.5]
    with pytest.raises(tenter.ArgumentError, match="y needs 8 elements"):
        first.launch(scale, x=x, y=y, n=8, by=1)
    with pytest.raises(TypeError, match="a Buffer or a number, but got ndarray"):
        first.launch(scale, x=np.ones(8), y=y, n=8, by=1)
    seen = host.numpy()
    del device, first, second, scale, x, y, host, done
    gc.collect()
    assert seen.tolist() == [1, 2, 3]


LEAVING = """
import os, signal, time
from tenter import kernels
stream = kernels.Device().stream()
stream.call(lambda: (time.sleep(0.2), os.kill(os.getpid(), signal.SIGINT), time.sleep(600)))
try:
    stream.synchronize()
except KeyboardInterrupt:
    print("interrupted")
"""


def test_a_callback_that_never_ends_holds_up_neither_ctrl_c_nor_the_exit(tenter):
    words = [sys.executable, "-c", LEAVING]
    assert b"interrupted" in subprocess.check_output(words, env=tenter.environment, timeout=60)
