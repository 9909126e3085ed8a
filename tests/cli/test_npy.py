""".npy files in and out, against NumPy's own reader and writer."""

import functools
import io
import json
import subprocess

import ml_dtypes
import numpy as np
import onnx
import pytest

from tests.support.models import identity

DTYPES = ["b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]


def saved(value, version=None):
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, value, version)
    return buffer.getvalue()


def with_header(header):
    return b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header.encode()


def words_for(tenter, model, content):
    path = tenter.new_path(".npy")
    path.write_bytes(content)
    return ["run", *tenter.arguments(model), f"--input=x={path}", "--device=reference"]


def passed_through(tenter, model, content):
    tenter.output_of(*words_for(tenter, model, content), "--output-dir", tenter.folder)
    return np.load(tenter.folder / "output_0.npy")


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_layout_of_every_dtype(tenter, dtype):
    value = (np.arange(24).reshape(2, 3, 4) * 37 % 101).astype(dtype)
    swapped = value.astype(value.dtype.newbyteorder())
    for content in (
        saved(value),
        saved(swapped, (2, 0)),
        saved(np.asfortranarray(swapped), (3, 0)),
    ):
        output = passed_through(tenter, identity(dtype, value.shape), content)
        np.testing.assert_array_equal(output, value, strict=True)


@pytest.mark.parametrize("shape", [(), (1,), (0,), (3, 0, 2), (2,) * 10])
def test_unusual_shapes(tenter, shape):
    value = np.random.default_rng(0).random(shape, "f4")
    output = passed_through(tenter, identity("f4", shape), saved(value))
    np.testing.assert_array_equal(output, value, strict=True)


def test_bf16_goes_in_and_out_as_f32(tenter):
    value = np.float32([1, -0.1, 3e38])
    output = passed_through(tenter, identity(ml_dtypes.bfloat16, [3]), saved(value))
    np.testing.assert_array_equal(
        output, value.astype(ml_dtypes.bfloat16).astype("f4"), strict=True
    )


def test_an_input_from_a_pipe(tenter):
    words = ["run", *tenter.arguments(identity("i4", [2])), "--input=x=/dev/stdin"]
    command = [tenter.build / "tenter", *words, "--device=reference"]
    assert b"values  5 6" in subprocess.check_output(command, input=saved(np.int32([5, 6])))


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (np.float64([0.1, np.nan, -np.inf]), "f4"),
        (np.int32([-7, 2**31 - 1]), "i8"),
        (np.int64([0, 255]), "u1"),
        (np.int64([0, 1]), "b1"),
        (np.uint8([0, 255]), "f4"),
        (np.float32([-(2**63), 3]), "i8"),
    ],
)
def test_an_input_is_converted_where_its_values_allow(tenter, value, dtype):
    output = passed_through(tenter, identity(dtype, value.shape), saved(value))
    np.testing.assert_array_equal(output, value.astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (np.float64([1, 1e39]), "f4"),
        (np.float32([1, 0.5]), "i8"),
        (np.float32([1, np.nan]), "i4"),
        (np.float64([1, 2**63]), "i8"),
        (np.int64([1, 2**31]), "i4"),
        (np.int64([1, -1]), "u8"),
        (np.uint64([1, 2**63]), "i8"),
        (np.int64([1, 2]), "b1"),
        (np.int64([1, 2**53 + 1]), "f8"),
        (np.int64([1, 2**63 - 1]), "f8"),
    ],
)
def test_an_input_is_refused_where_they_do_not(tenter, value, dtype):
    message = tenter.message_of(*words_for(tenter, identity(dtype, [2]), saved(value)))
    assert 'input "x"' in message
    assert "cannot hold element 1" in message


def shaped(shape):
    return with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}")


BAD_FILES = {
    "empty": (b"", "empty"),
    "text": (b"1, 2, 3\n", "not a .npy file"),
    "archive": (b"PK\x03\x04" + bytes(30), "archive"),
    "future": (b"\x93NUMPY\x09\x00" + bytes(30), "version is 9"),
    "cut header": (saved(np.float32([1, 2]))[:40], "cut short"),
    "cut elements": (saved(np.float32([1, 2]))[:-1], "7 of the 8 bytes"),
    "vast header": (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{", "damaged"),
    "vast shape": (shaped((2**40,)), "cut short"),
    "overflow": (shaped((2**32, 2**32)), "too large"),
    "negative": (shaped((-2,)), "damaged"),
    "many axes": (shaped((1,) * 30), "axes"),
    "no shape": (with_header("{'descr': '<f4', 'fortran_order': False}"), "damaged"),
    "open quote": (with_header("{'descr"), "damaged"),
    "complex": (saved(np.zeros(2, "c8")), "<c8"),
    "strings": (saved(np.array(["a", "b"])), "<U1"),
    "records": (saved(np.zeros(2, [("a", "f4")])), "record"),
}


@pytest.mark.parametrize(("content", "cause"), BAD_FILES.values(), ids=BAD_FILES)
def test_a_bad_file_is_named_with_the_cause(tenter, content, cause):
    message = tenter.message_of(*words_for(tenter, identity("f4", [2]), content))
    assert cause in message.split(".npy: ", 1)[1]


def test_a_missing_file_or_a_folder(tenter):
    for path in (tenter.folder / "absent.npy", tenter.folder):
        words = tenter.arguments(identity("f4", [2]))
        assert f'input "x": {path}: cannot' in tenter.message_of("run", *words, f"--input=x={path}")


def difference_model():
    ports = [onnx.helper.make_tensor_value_info(name, 1, [2, 3]) for name in ("a", "b", "y")]
    node = onnx.helper.make_node("Sub", ["a", "b"], ["y"])
    return onnx.helper.make_model(onnx.helper.make_graph([node], "sub", ports[:2], ports[2:]))


def save_safetensors(path, **arrays):
    header, start = {}, 0
    for name, array in arrays.items():
        place = [start, start := start + array.size * 8]
        header[name] = {"dtype": "F64", "shape": array.shape, "data_offsets": place}
    text = json.dumps(header).encode()
    text += b" " * (1 - len(text) % 2)  # an odd length, so that no element is aligned
    content = b"".join(array.astype("<f8").tobytes() for array in arrays.values())
    path.write_bytes(len(text).to_bytes(8, "little") + text + content)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed, save_safetensors])
def test_inputs_from_an_archive(tenter, save):
    a, b = np.arange(6.0).reshape(2, 3), np.asfortranarray(np.ones((2, 3), ">i4"))
    both, lone = tenter.folder / "les données=1.npz", tenter.new_path(".npz")
    save(both, other=b, b=b, a=a)
    save(lone, anything=2 * b)
    run = functools.partial(tenter.run, difference_model(), {}, "--device", "reference")
    np.testing.assert_equal(run("--input", both), [a - 1])
    np.testing.assert_equal(run("--input", f"a={both}", "--input", f"b={lone}"), [a - 2])
    refusal = functools.partial(tenter.refusal, difference_model(), {}, "--input")
    assert "no array in it is named after an input" in refusal(lone)
    both.write_bytes(both.read_bytes()[:-9])
    assert str(both) in refusal(both)


def test_a_changed_byte_in_an_archive_is_noticed(tenter):
    path = tenter.new_path(".npz")
    np.savez(path, a=np.full((2, 3), 0x41, np.uint8))
    path.write_bytes(path.read_bytes().replace(b"AAAAAA", b"AAABAA"))
    assert "damaged" in tenter.refusal(difference_model(), {}, "--input", path)
