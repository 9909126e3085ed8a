"""`tenter compile --emit so`, and opening the result again."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tenter as package
from tests.export.networks import assert_same, convolutional, encoder, export, sentences, shell

NO_COMPILER = {"PATH": "/nowhere", "TENTER_CC": "/nowhere/cc", "TENTER_KERNEL_CACHE": "off"}


@pytest.fixture(scope="module")
def library(lasting):
    return export(lasting, encoder(), "so", "--dim", "length=1:64", name="made/text.so")


@pytest.fixture
def copy(tenter, library):
    return shutil.copytree(library.parent, tenter.new_path()) / library.name


def test_it_runs_anywhere_without_a_compiler(tenter, copy):
    feeds = sentences(3, 17)
    expected = tenter.run(encoder().model(), feeds, "--dim", "length=1:64")
    assert_same(tenter.run(copy, feeds, environment=NO_COMPILER), expected)


def test_it_needs_only_libc_and_shows_only_its_interface(library):
    names = {path.name for path in library.parent.iterdir()}
    assert names == {"text.so", "text.h", "text.weights.safetensors"}
    needed = set(re.findall(r"NEEDED.*\[(\w+)", shell("readelf", "-d", library)))
    assert needed <= {"libc", "libm", "libpthread", "libdl"}
    symbols = set(shell("nm", "-D", "--defined-only", "--format=just-symbols", library).split())
    verbs = ["about", "open", "close", "run", "arena_bytes", "read_variable", "write_variable"]
    assert symbols == {"tenter_export", *(f"model_{verb}" for verb in verbs)}


def test_a_program_links_with_it_and_finds_the_weights_beside_it(tenter, copy):
    source, program = tenter.folder / "user.cpp", tenter.folder / "user"
    source.write_text(
        '#include "text.h"\nmodel_instance m;\nint main() {return model_open(&m, 0);}'
    )
    shell("g++", source, f"-I{copy.parent}", copy, "-o", program)
    shell(program, cwd="/")


def test_bench_and_inspect(tenter, library):
    words = ["bench", library, "--json", "--profile", "--runs", "2", "--dim", "batch=3"]
    found = json.loads(tenter.output_of(*words, environment=NO_COMPILER))
    assert found["inputs"] == {"v0": [3, 64], "v1": [3, 1, 64]}
    assert found["kernels"] == sum(row["launches"] for row in found["profile"]) > 3
    assert found["peak_bytes"] > 3 * 64 * 70 * 4
    assert found["sources_built"] == 0
    assert "v0: i64 [batch=1:, length=1:64]" in tenter.output_of("inspect", library)
    for flags in (["--depth", "graph"], ["--emit", "c", "-o", tenter.new_path()]):
        assert "can only be run" in tenter.message_of("compile", library, *flags)


def test_python_runs_it_from_many_threads_and_outlives_its_files(tenter, copy):
    model = package.load(copy)
    for path in copy.parent.iterdir():
        path.write_bytes(b"")
    batches = [sentences(2, length) for length in range(1, 40)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(model.run, batches))
    oracle = package.load(encoder().model(), device="reference")
    for feeds, actual in zip(batches, results, strict=True):
        assert_same(actual, oracle.run(feeds), 1e-4)


def test_inline_parameters_leave_one_file_to_carry(tenter):
    m = convolutional()
    made = export(tenter, m, "so", "--inline-parameters", name="inline/libeye.so.1")
    alone = shutil.move(made, tenter.folder)
    assert [path.name for path in made.parent.iterdir()] == ["libeye.h"]
    assert_same(tenter.run(alone, m.feeds), tenter.run(m.model(), m.feeds))


def test_bad_runs(tenter, library):
    assert "axis 1 is 65, which the export rules out" in tenter.refusal(library, sentences(1, 65))
    wild = {**sentences(1, 1), "v0": np.array([[-51]])}
    assert "index -51 is out of range" in tenter.refusal(library, wild)
    assert "beyond the bounds" in tenter.message_of("bench", library, "--dim", "length=65")


def test_bad_weights(tenter, copy):
    weights = copy.parent / "text.weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-128])
    assert f"{weights}: the file is cut short" in tenter.refusal(copy, sentences(1, 1))
    weights.unlink()
    assert f"{weights}: cannot read the weights" in tenter.refusal(copy, sentences(1, 1))


def test_bad_libraries(tenter, copy):
    def refusal(content, name="text.so"):
        (copy.parent / name).write_bytes(content)
        return tenter.message_of("inspect", copy.parent / name)

    whole = copy.read_bytes()
    for length in (100, len(whole) // 2, len(whole) - 1):
        assert "cut short" in refusal(whole[:length])
    for content in (b"", b"text" * 100, (tenter.build / "tests/cuda_mock/libcuda.so").read_bytes()):
        assert "not a library that Tenter exported" in refusal(content)
    assert "another kind of processor" in refusal(whole[:18] + b"\xf3\0" + whole[20:])
    assert "ONNX" in refusal(whole, "in_disguise.onnx")
    source = tenter.folder / "future.c"
    source.write_text("const int tenter_export = 2;")
    shell("gcc", "-shared", "-fPIC", source, "-o", copy)
    assert "has format 2, and this release reads format 1" in tenter.message_of("inspect", copy)
