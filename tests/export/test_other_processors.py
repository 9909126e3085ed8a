"""Exports for other processors, built by cross compilers and run under QEMU."""

import platform
import re
import shutil

import numpy as np
import pytest

from tests.export.networks import (
    STRICT,
    assert_same,
    convolutional,
    encoder,
    export,
    make,
    run_sample,
    sample_refusal,
    sentences,
    shell,
)
from tests.export.operations import OPERATIONS
from tests.onnx.builder import onnx_runtime

TARGETS = {
    "neon": ("aarch64-linux-gnu-gcc", "qemu-aarch64"),
    "generic": ("arm-linux-gnueabihf-gcc", "qemu-arm"),
}


def require(*programs):
    if not all(map(shutil.which, programs)):
        pytest.skip(f"needs {' and '.join(programs)}, which make test-full installs")


def check(tenter, arch, built, feeds, tolerance):
    compiler, emulator = TARGETS[arch]
    require(compiler, emulator)
    program = make(export(tenter, built, "c", "--arch", arch), compiler, link_flags="-static")
    expected = tenter.run(built.model(), feeds, "--device", "reference")
    assert_same(run_sample(tenter, [emulator, program], feeds), expected, tolerance)


@pytest.mark.full
@pytest.mark.parametrize("arch", TARGETS)
def test_networks(tenter, arch):
    check(tenter, arch, encoder(), sentences(2, 37), 1e-4)
    check(tenter, arch, convolutional(), convolutional().feeds, 1e-4)


@pytest.mark.long
@pytest.mark.parametrize("arch", TARGETS)
@pytest.mark.parametrize("operations", OPERATIONS)
def test_operations(tenter, arch, operations):
    built = operations()
    check(tenter, arch, built, built.feeds, 2e-3 if "half" in operations.__name__ else 2e-5)


@pytest.mark.full
def test_a_library_from_a_cross_compiler_is_not_opened_here(tenter):
    compiler = TARGETS["neon"][0]
    require(compiler)
    library = export(tenter, convolutional(), "so", "--arch", "neon", "--cc", compiler)
    assert "AArch64" in shell("readelf", "-h", library)
    if platform.machine() != "aarch64":
        assert "another kind of processor" in tenter.message_of("bench", library)


@pytest.mark.full
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the export is for x86")
def test_a_cpu_without_the_instructions_gets_a_message(tenter):
    require("qemu-x86_64")
    folder = export(tenter, encoder(), "c", "--arch", "avx512")
    shell("clang", *STRICT.split(), "-O1", "-c", "model_kernels.c", cwd=folder)
    message = sample_refusal(tenter, ["qemu-x86_64", "-cpu", "Nehalem", make(folder)], {})
    assert "this CPU lacks the instructions of avx512" in message


def test_generic_code_is_freestanding_with_constant_weights(tenter):
    m = convolutional()
    m.output(m.Cast(m.outputs[0].name, to=10))
    folder = export(tenter, m, "c", "--arch", "generic")
    sources = sorted(folder.glob("model*.c"))
    headers = shell("gcc", "-print-file-name=include").strip()
    flags = ["-O2", "-std=c11", "-ffreestanding", "-nostdinc", "-isystem", headers, *STRICT.split()]
    whole = tenter.folder / "whole.o"
    shell("gcc", *flags, "-fno-pie", "-fno-stack-protector", "-r", *sources, "-o", whole)
    assert set(shell("nm", "-uj", whole).split()) <= {"memcpy", "memmove", "memset"}
    assert not re.search(r" [bBdD] ", shell("nm", whole)), "something is not constant"
    shell("gcc", "-no-pie", folder / "main.c", whole, "-o", folder / "main")
    actual = run_sample(tenter, [folder / "main"], m.feeds)
    assert actual[1].dtype == np.float16
    assert_same(actual, onnx_runtime(m.model(), m.feeds), 2e-3)
