"""What each command prints when all is well."""

import json
import os
import pty
import re
import subprocess

import numpy as np
import onnxruntime
import pytest

from tests.support.models import DIGIT_IMAGE, DIGITS, ROOT, identity, make_model, shift

ROWS = {"x": np.float32([[1, 2, 3], [4, 5, 6]])}
SHIFTED = [[11, 22, 33], [14, 25, 36]]


def test_the_demo_model_matches_onnx_runtime(tenter, device):
    image = np.load(DIGIT_IMAGE)
    images = np.concatenate([image, image[..., ::-1], image.swapaxes(2, 3)])
    (actual,) = tenter.run(DIGITS, {"image": images}, "--device", device)
    (expected,) = onnxruntime.InferenceSession(DIGITS).run(None, {"image": images})
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert actual[0].argmax() == 3


def test_outputs_are_written_in_order_to_a_new_folder(tenter, device):
    port = ("f4", [2, 3])
    nodes = [("Neg", ["x"], "a"), ("Add", ["x", "x"], "b")]
    model = make_model(nodes, {"x": port}, {"b": port, "a": port, "x": port})
    folder = tenter.folder / "not" / "yet there"
    words = tenter.arguments(model, ROWS)
    tenter.output_of("run", *words, f"--output-dir={folder}/", f"--device={device}")
    assert sorted(path.name for path in folder.iterdir()) == [f"output_{n}.npy" for n in range(3)]
    for number, factor in enumerate([2, -1, 1]):
        np.testing.assert_array_equal(np.load(folder / f"output_{number}.npy"), factor * ROWS["x"])


@pytest.mark.parametrize(
    ("value", "lines"),
    [
        (
            np.float32([[0.5, np.nan, 2, -1, 2]]),
            [
                "y: f32 [1, 5]",
                "  range   -1 to 2, mean 0.875, and 1 NaN",
                "  values  0.5 nan 2 -1 2",
                "  top     [2] 2  [4] 2  [0] 0.5  [3] -1",
            ],
        ),
        (
            np.arange(20, dtype="i4"),
            ["y: i32 [20]", "  range   0 to 19, mean 9.5", "  values  0 1 2 3 4 5 6 7 ..."],
        ),
        (np.int64(2**62 + 1), ["y: i64 []", f"  values  {2**62 + 1}"]),
        (np.array([True]), ["y: bool [1]", "  values  true"]),
        (np.zeros((2, 0), "f2"), ["y: f16 [2, 0]"]),
    ],
)
def test_run_summarises_each_output(tenter, value, lines):
    words = tenter.arguments(identity(value.dtype, value.shape), {"x": value})
    assert tenter.output_of("run", *words, "--device", "reference").splitlines() == lines


def test_bench_prints_json_and_uses_the_cache(tenter):
    def bench():
        words = ["bench", DIGITS, "--json", "--runs", 3, "--profile", "--dim", "batch=2"]
        return json.loads(tenter.output_of(*words))

    cold, warm = bench(), bench()
    assert cold["inputs"] == {"image": [2, 1, 28, 28]}
    assert min(cold[key] for key in ("compile_s", "median_ms", "kernels", "peak_bytes")) > 0
    assert cold["end_to_end_ms"] == cold["median_ms"]
    assert sum(row["launches"] for row in cold["profile"]) == cold["kernels"]
    assert cold["runs"] == 3
    assert cold["sources_built"] > 0 == warm["sources_built"]


@pytest.mark.gpu
def test_bench_on_a_gpu_times_transfers_apart(tenter):
    found = json.loads(tenter.output_of("bench", DIGITS, "--json", "--profile", "--device=cuda"))
    assert found["median_ms"] != found["end_to_end_ms"]
    assert sum(row["launches"] for row in found["profile"]) == found["kernels"]


def test_bench_makes_inputs_that_suit_the_given_ones(tenter):
    inputs = {"a": ("f4", ["n"]), "picks": ("i8", ["m", "n", "k"]), "h": ("f2", ["j"])}
    model = make_model([("Gather", ["a", "picks"], "y")], inputs, {"y": ("f4", ["m", "n", "k"])})
    words = tenter.arguments(model, {"a": np.float32([1, 2])})
    flags = ["--json", "--runs=1", "--device=reference", "--dim=j=4:9"]
    found = json.loads(tenter.output_of("bench", *words, *flags))
    assert found["inputs"] == {"a": [2], "picks": [1, 2, 128], "h": [4]}


def test_inspect_lists_ports_operators_and_all_that_is_unsupported(tenter):
    port = ("f4", ["rows", 3])
    nodes = [("Frobnicate", ["x"], "a"), ("Relu", ["a"], "b"), ("Twiddle", ["b"], "y")]
    words = tenter.arguments(make_model(nodes, {"x": port}, {"y": port}))
    usable, unsupported = tenter.output_of("inspect", *words).split("\nunsupported\n")
    for part in ("x: f32 [rows, 3]", "y: f32 [rows, 3]", "1 Relu\n"):
        assert part in usable
    assert "Frobnicate" in unsupported
    assert "Twiddle" in unsupported


def test_compile_prints_each_stage_the_same_way_twice(tenter):
    depths = ["graph", "schedule", "lowered", "source"]
    first, second = (
        [tenter.output_of("compile", DIGITS, "--depth", depth) for depth in depths]
        for _ in range(2)
    )
    assert first == second
    assert len({*first, tenter.output_of("compile", DIGITS, "--depth=binary"), ""}) == 6


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a"])
def test_compile_for_cuda_needs_no_gpu(tenter, architecture):
    flags = ["--device", "cuda", "--arch", architecture, "--depth", "source"]
    assert "__global__" in tenter.output_of("compile", DIGITS, *flags)


def test_devices_lists_every_driver(tenter):
    names = [line.split()[0] for line in tenter.output_of("devices").splitlines()]
    assert list(dict.fromkeys(names)) == ["cpu", "cuda", "llvm", "opencl", "metal", "reference"]


def test_the_cache_fills_and_clears(tenter):
    assert " 0 entries" in tenter.output_of("cache")
    tenter.run(shift(), ROWS)
    assert " 0 entries" not in tenter.output_of("cache")
    tenter.output_of("cache", "clear")
    assert " 0 entries" in tenter.output_of("cache")


def test_a_flag_beats_a_variable(tenter):
    variables = {"TENTER_CACHE_DIR": "/from/variable"}
    assert "/from/variable" in tenter.output_of("cache", environment=variables)
    assert "/from/flag" in tenter.output_of(
        "cache", "--cache-dir=/from/flag", environment=variables
    )


def test_help_and_the_reference_page_cover_every_option(tenter):
    page, help_text = (ROOT / "docs/cli.md").read_text(), tenter.output_of("--help")
    rows = []
    for entry in tenter.output_of("options").split("\n\n"):
        _, meaning, flag_line, variable_line = (line.strip() for line in entry.splitlines())
        flag, values = flag_line.split()
        variable, _, default = variable_line.split()
        assert f"{flag} {values}" in help_text
        cells = [f"`{flag} {values}`", f"`{variable}`", default, meaning]
        rows.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
    assert "|\n" + "\n".join(rows) + "\n\n" in page
    assert tenter.output_of("run", "--help") == help_text
    assert re.fullmatch(r"tenter \d+\.\d+\.\d+\n", tenter.output_of("--version"))


def test_paths_may_hold_spaces_accents_and_shell_signs(tenter):
    folder = tenter.folder / "mes modèles; $(a) 'b' \"c\" d=e %s"
    folder.mkdir()
    (folder / "été.onnx").write_bytes(shift().SerializeToString())
    np.save(folder / "entrée.npy", ROWS["x"])
    flags = [f"--input=x={folder}/entrée.npy", "--output-dir", folder, "--cache-dir", folder]
    tenter.output_of("run", folder / "été.onnx", *flags, environment={"TMPDIR": str(folder)})
    np.testing.assert_array_equal(np.load(folder / "output_0.npy"), SHIFTED)


def test_names_stay_text(tenter):
    name = 'é="\\ %n */ \x1b[2J\x9b\n#error'
    port = ("f4", [name])
    model = make_model([("Neg", [name], f"{name}!")], {name: port}, {f"{name}!": port})
    words = tenter.arguments(model, {name: np.float32([1])})
    assert json.loads(tenter.output_of("bench", *words, "--json", "--runs=1"))["inputs"] == {
        name: [1]
    }
    for printed in (
        tenter.output_of("run", *words),
        tenter.output_of("inspect", words[0]),
        tenter.message_of("run", words[0]),
    ):
        assert "é=" in printed
        assert not re.search("\x1b|\x9b|\n#error", printed)


def test_json_is_valid_whatever_the_bytes_of_a_path(tenter):
    path = tenter.folder / os.fsdecode(b"caf\xe9.onnx")
    path.write_bytes(shift().SerializeToString())
    found = json.loads(tenter.output_of("bench", path, "--json", "--runs=1", "--device=reference"))
    assert found["model"].endswith("caf\ufffd.onnx")


def test_a_long_compilation_shows_progress_on_a_terminal_alone(tenter):
    compiler = tenter.folder / "slow-cc"
    compiler.write_text('#!/bin/sh\nsleep 1\nexec cc "$@"\n')
    compiler.chmod(0o755)
    words = ["run", *tenter.arguments(shift(), ROWS), "--cc", compiler, "--cache-limit-mb=0"]
    tenter.output_of(*words)
    reader, terminal = pty.openpty()
    variables = {**tenter.environment, "TERM": "xterm"}
    subprocess.run([tenter.build / "tenter", *words], stderr=terminal, env=variables, check=True)
    os.write(terminal, b"<end>")
    shown = b""
    while not shown.endswith(b"<end>"):
        shown += os.read(reader, 4096)
    os.close(reader)
    os.close(terminal)
    assert b"compiling kernels: 0 of" in shown
    assert shown.endswith(b"\r\x1b[K<end>")
