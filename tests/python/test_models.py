"""tenter.load, and the arrays that go into a run and come out of it."""

from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tenter
from tests.conftest import ROOT
from tests.onnx.builder import Builder, onnx_runtime

DIGITS = ROOT / "examples/digits"


def adder(dtype=np.float32):
    """v0 + v1, both [rows, 3]."""
    m = Builder()
    return m.output(m.Add(*(m.random(2, 3, dims=["rows", 3], dtype=dtype) for _ in "ab"))).model()


def rows(count, dtype=np.float32):
    return np.arange(3 * count).astype(dtype).reshape(count, 3)


def test_a_model_gives_what_onnx_runtime_does(device):
    feeds = {"image": np.load(DIGITS / "image.npy")}
    (found,) = tenter.load(DIGITS / "digits.onnx", device=device).run(feeds)
    assert_allclose(found, onnx_runtime(onnx.load(DIGITS / "digits.onnx"), feeds)[0], atol=1e-5)


def test_a_model_tells_its_ports():
    model = tenter.load(str(DIGITS / "digits.onnx"))
    assert model.inputs == [("image", "f32", ("batch", 1, 28, 28))]
    assert model.outputs == [("probabilities", "f32", ("batch", 10))]
    assert "Conv" in model.describe()
    assert tenter.load(adder(), dim={"rows": 5}).inputs[0].shape == (5, 3)


def test_outputs_are_the_callers_own():
    model = tenter.load(adder().SerializeToString())
    results = [model.run({"v0": rows(n), "v1": rows(n)})[0] for n in (2, 2, 0, 7)]
    del model
    results[0][:] = 0
    for result in results[1:]:
        assert_array_equal(result, 2 * rows(len(result)))


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self):
        return self.array.__dlpack__()


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        OnlyDLPack,
        lambda x: x.astype(">f4"),
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.frombuffer(b" " + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    ],
)
def test_an_input_may_be_laid_out_in_any_way(disguise):
    (found,) = tenter.load(adder()).run({"v0": disguise(rows(4)), "v1": rows(4)})
    assert_array_equal(found, 2 * rows(4))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64, np.uint8, np.int64])
def test_dtypes_cross_unchanged(dtype):
    x = rows(2, dtype)
    (found,) = tenter.load(adder(dtype), device="reference").run({"v0": x, "v1": x})
    assert_array_equal(found, x + x, strict=True)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"v1": rows(2, np.float64)}, 'input "v1": it takes f32 and was given f64$'),
        ({"v1": rows(2, np.complex64)}, "input \"v1\": Tenter has no dtype 'complex64'"),
        ({"v1": None}, "input \"v1\": Tenter has no dtype 'object'"),
        ({"v1": [[1], [2, 3]]}, 'input "v1": '),
        ({"v1": rows(2).T}, r'input "v1": it takes shape \[rows, 3\] and was given \[3, 2\]'),
        ({"v1": rows(5)}, 'is 2 in input "v0" but 5 in input "v1"'),
        ({"v2": rows(2)}, 'there is no input "v2"'),
        ({}, 'missing input: "v1"'),
    ],
)
def test_a_wrong_input_is_named_and_the_model_still_works(inputs, message):
    model, right = tenter.load(adder()), {"v0": rows(2), "v1": rows(2)}
    model.run(right)
    with pytest.raises(tenter.ArgumentError, match=message):
        model.run({"v0": rows(2), **inputs})
    assert_array_equal(model.run(right)[0], 2 * rows(2))


def test_failures_have_their_own_exceptions(tmp_path):
    with pytest.raises(OSError, match=r"absent\.onnx"):
        tenter.load(tmp_path / "absent.onnx")
    with pytest.raises(tenter.FileError):
        tenter.load(b"\xff" * 9)
    with pytest.raises(ValueError, match="did you mean device"):
        tenter.load(adder(), devise="cpu")
    with pytest.raises(tenter.CompilerError, match="no C compiler"):
        tenter.load(adder(), cc=tmp_path / "cc").compile()


def test_a_file_may_be_overwritten_once_it_is_loaded(tmp_path):
    m = Builder()
    path, weight = tmp_path / "model.onnx", m.values(1 << 16)
    onnx.save(m.output(m.Add(m.input(weight), weight)).model(), path)
    model = tenter.load(path)
    path.write_bytes(b"")
    assert_array_equal(model.run(m.feeds)[0], 2 * weight)


def test_threads_share_a_model():
    model = tenter.load(adder())
    with ThreadPoolExecutor(8) as threads:
        results = threads.map(lambda n: model.run({"v0": rows(n), "v1": rows(n)}), range(200))
        for n, (found,) in enumerate(results):
            assert_array_equal(found, 2 * rows(n))
