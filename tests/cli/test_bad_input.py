"""Bad input gets one message that names it and the cause, and status 1; bad usage, status 2."""

import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support.models import DIGIT_IMAGE, DIGITS, make_model, shift

ROWS = {"x": np.ones((2, 3), "f4")}
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"


@pytest.mark.parametrize("command", ["run", "bench", "inspect", "compile"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (DIGITS.read_bytes()[:20000], "cut"),
        (LFS_POINTER, "LFS"),
        (b"<!DOCTYPE html>\n<html><body>Not found</body></html>", "HTML"),
        (DIGIT_IMAGE.read_bytes(), "ONNX"),
    ],
    ids=["missing", "empty", "cut", "pointer", "page", "array"],
)
def test_a_file_that_is_no_model(tenter, command, content, cause):
    path = tenter.folder / "model.onnx"
    if content is not None:
        path.write_bytes(content)
    assert cause in tenter.message_of(command, path).split(str(path), 1)[1]


def test_a_folder_for_a_model(tenter):
    assert str(tenter.folder) in tenter.message_of("run", tenter.folder)


def test_missing_external_data(tenter):
    path = tenter.folder / "model.onnx"
    onnx.save(shift(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    (tenter.folder / "weights.bin").unlink()
    message = tenter.refusal(path, ROWS)
    assert "model.onnx" in message
    assert "weights.bin" in message


@pytest.mark.parametrize("command", ["run", "bench", "compile"])
def test_unsupported_operators_are_listed_at_once(tenter, command):
    port = ("f4", [3])
    nodes = [("Frobnicate", ["x"], "a"), ("Relu", ["a"], "b"), ("Twiddle", ["b"], "y")]
    (path,) = tenter.arguments(make_model(nodes, {"x": port}, {"y": port}))
    message = tenter.message_of(command, path)
    assert all(part in message for part in (str(path), "Frobnicate", "Twiddle"))
    assert "Relu" not in message


@pytest.mark.parametrize(
    ("inputs", "flags", "cause"),
    [
        ({}, [], 'missing input: "x" (f32 [rows, 3])'),
        ({"pixels": ROWS["x"]}, [], 'no input "pixels"; the model takes "x"'),
        ({"x": np.ones(3, "f4")}, [], 'input "x": it takes shape [rows, 3] and was given [3]'),
        ({"x": np.ones((2, 4), "f4")}, [], "axis 1 is 4, not 3"),
        (ROWS, ["--dim", "rows=3:8"], "axis 0 is 2, which option dim rules out"),
        (ROWS, ["--dim", "columns=3"], "columns"),
        (ROWS, ["--arch", "z80"], "z80"),
    ],
)
def test_an_input_that_does_not_fit(tenter, inputs, flags, cause):
    assert cause in tenter.refusal(shift(), inputs, *flags)


def test_an_index_out_of_range_names_its_node(tenter, device):
    table = {"table": np.float32([1, 2, 3])}
    model = make_model(
        [("Gather", ["table", "ids"], "embed")],
        {"ids": ("i8", ["n"])},
        {"embed": ("f4", ["n"])},
        table,
    )
    message = tenter.refusal(model, {"ids": np.int64([0, 77])}, "--device", device)
    assert '"embed"' in message
    assert "77" in message


@pytest.mark.parametrize("variables", [{"TENTER_CC": "/no/such/cc"}, {"PATH": "/no/such/folder"}])
def test_no_compiler(tenter, variables):
    assert "no C compiler" in tenter.refusal(
        shift(), ROWS, environment={"TENTER_CC": "", **variables}
    )


def test_a_compiler_that_is_none(tenter):
    assert "/bin/false" in tenter.refusal(shift(), ROWS, "--cc", "/bin/false")


@pytest.mark.usefixtures("no_gpu")
def test_no_gpu(tenter):
    assert "NVIDIA" in tenter.refusal(shift(), ROWS, "--device", "cuda")


def test_an_unwritable_cache_only_costs_time(tenter):
    (output,) = tenter.run(shift(), ROWS, "--cache-dir", DIGITS / "below a file")
    np.testing.assert_array_equal(output, [[11, 21, 31]] * 2)


def test_an_output_folder_that_cannot_be_written(tenter):
    (tenter.folder / "taken" / "output_0.npy").mkdir(parents=True)
    for folder in (DIGITS, DIGITS / "below", tenter.folder / "taken"):
        flags = ["--output-dir", folder, "--device", "reference"]
        assert str(folder) in tenter.refusal(shift(), ROWS, *flags)
    assert [path.name for path in (tenter.folder / "taken").iterdir()] == ["output_0.npy"]


def test_results_that_cannot_be_printed(tenter):
    with Path("/dev/full").open("w") as full:
        words = [tenter.build / "tenter", "inspect", DIGITS]
        process = subprocess.run(words, stdout=full, stderr=subprocess.PIPE)
    assert process.returncode == 1
    assert b"cannot write" in process.stderr


def test_random_inputs_too_large_for_memory(tenter):
    assert '"image"' in tenter.message_of("bench", DIGITS, "--dim", f"batch={2**50}")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["sprint"], 'no command "sprint"'),
        (["run"], "needs a model"),
        (["run", DIGITS, DIGITS], "does not expect"),
        (["devices", "all"], "does not expect"),
        (["cache", "burn"], '"clear"'),
        (["run", DIGITS, "--thread", "2"], "did you mean threads?"),
        (["run", DIGITS, "--ouput-dir", "a"], "--output-dir"),
        (["run", DIGITS, "-x"], '"-x"'),
        (["run", DIGITS, "--threads"], "needs a value"),
        (["run", DIGITS, "--device", "tpu"], "cpu|cuda|llvm|opencl|metal|reference"),
        (["run", DIGITS, "--dim", "batch"], "NAME=N"),
        (["run", DIGITS, "--input", ""], "[NAME=]FILE"),
        (["run", DIGITS, *["--input", f"image={DIGIT_IMAGE}"] * 2], "twice"),
        (["run", DIGITS, "--json"], "run does not take --json"),
        (["bench", DIGITS, "--json=yes"], "takes no value"),
        (["bench", DIGITS, "--runs", "0"], "from 1"),
        (["compile", DIGITS, "--depth", "deep"], "graph|schedule|lowered|source|binary"),
    ],
)
def test_wrong_usage(tenter, words, cause):
    assert cause in tenter.message_of(*words, status=2)


def test_no_command_prints_the_help_as_an_error(tenter):
    process = tenter()
    assert (process.returncode, process.stdout) == (2, "")
    assert "usage:" in process.stderr


def test_a_wrong_variable_is_named(tenter):
    message = tenter.message_of("devices", status=2, environment={"TENTER_THREADS": "many"})
    assert "TENTER_THREADS" in message
