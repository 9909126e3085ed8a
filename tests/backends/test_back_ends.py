"""LLVM, OpenCL and Metal as users meet them. Their conformance is in tests/CMakeLists.txt."""

import os
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

from bench import zoo
from tests.conftest import BUILD, ROOT

DIGITS = ROOT / "examples/digits/digits.onnx"
IMAGE = {"image": np.load(ROOT / "examples/digits/image.npy")}
NO_COMPILER = {"PATH": "/nonexistent"}
OPENCL, OPENCL_GPU = ["--device=opencl"], ["--device=opencl", "--arch=gpu"]


def assert_matches(tenter, path, inputs, *flags, **options):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    outputs = tenter.run(path, inputs, *flags, **options)
    for actual, expected in zip(outputs, session.run(None, inputs), strict=True):
        assert zoo.relative_error(actual, expected) <= 1e-4


def test_llvm_needs_no_c_compiler_and_caches_by_its_optimiser(tenter):
    assert "no C compiler" in tenter.refusal(DIGITS, IMAGE, environment=NO_COMPILER)
    entries = []
    for switch in "110":
        environment = {**NO_COMPILER, "LLVM": "1", "LLVMOPT": switch}
        assert_matches(tenter, DIGITS, IMAGE, environment=environment)
        entries.append(
            {path.read_bytes() for path in (tenter.folder / "cache").rglob("*") if path.is_file()}
        )
    assert set() < entries[0] == entries[1] < entries[2]


def test_llvm_runs_without_special_instructions(tenter):
    assert_matches(tenter, DIGITS, IMAGE, "--device=llvm", "--arch=generic")


@pytest.mark.parametrize("flags", [OPENCL, pytest.param(OPENCL_GPU, marks=pytest.mark.long)])
def test_opencl_runs_a_model_and_traces_its_driver(tenter, flags):
    assert_matches(tenter, DIGITS, IMAGE, *flags)
    traced = tenter("run", *tenter.arguments(DIGITS, IMAGE), *flags, environment={"DEBUGCL": "1"})
    assert traced.returncode == 0
    assert "driver: open opencl" in traced.stderr


@pytest.mark.parametrize(
    ("device", "marks"),
    [
        ("opencl", ["local f32 *", "barrier(CLK_LOCAL_MEM_FENCE", "typedef float4"]),
        ("metal", ["threadgroup f32 *", "threadgroup_barrier", "device const f32 *"]),
    ],
)
def test_gpu_source_needs_no_device(tenter, device, marks):
    words = ["compile", DIGITS, "--device", device, "--arch=gpu", "--depth=source"]
    source = tenter.output_of(*words, environment={"OCL_ICD_VENDORS": str(tenter.folder)})
    assert [mark for mark in marks if mark not in source] == []


def test_missing_libraries_are_named_and_spare_the_cpu(tenter):
    """The loader stops at the first file of a library's name, even an empty one."""
    folder = tenter.new_path()
    folder.mkdir()
    forms = ["libLLVM.so.{}.1", "libLLVM-{}.so.1", "libLLVM-{}.so"]
    for name in ["libOpenCL.so.1", *(form.format(n) for form in forms for n in range(15, 31))]:
        (folder / name).touch()
    hidden = {"environment": {"LD_LIBRARY_PATH": str(folder)}}
    assert "apt install libllvm" in tenter.refusal(DIGITS, IMAGE, "--device=llvm", **hidden)
    assert "apt install ocl-icd" in tenter.refusal(DIGITS, IMAGE, *OPENCL, **hidden)
    assert "no OpenCL" in tenter.output_of("devices", **hidden)
    assert_matches(tenter, DIGITS, IMAGE, **hidden)


def test_opencl_without_a_device_says_what_to_install(tenter):
    empty = {"OCL_ICD_VENDORS": str(tenter.folder)}
    assert "finds no device" in tenter.refusal(DIGITS, IMAGE, *OPENCL, environment=empty)
    assert "gpu, cpu" in tenter.refusal(DIGITS, IMAGE, *OPENCL, "--arch=avx2")


FORKING = """
import os, numpy, tenter
x = tenter.Tensor([1.0, 2.0]).to("opencl")
assert (x * 2).tolist() == numpy.from_dlpack(x * 2).tolist() == [2.0, 4.0]
if os.fork() == 0:
    try:
        (x * 2).tolist()
    except tenter.Error as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""


def test_opencl_tensors_work_and_a_forked_child_is_refused(tenter):
    words = [sys.executable, "-c", FORKING]
    assert "fork" in subprocess.check_output(words, env=tenter.environment, text=True, timeout=120)


@pytest.mark.full
@pytest.mark.parametrize("name", ["minilm", "resnet50"])
@pytest.mark.parametrize(
    "flags",
    [["--device=llvm"], *(pytest.param(f, marks=pytest.mark.long) for f in (OPENCL, OPENCL_GPU))],
    ids=" ".join,
)
def test_pretrained_model_matches(tenter, name, flags):
    path = zoo.onnx_file(name, pretrained=True)
    assert_matches(tenter, path, zoo.make_inputs(name, 1), *flags)


def assert_program_passes(program, **variables):
    process = subprocess.run([BUILD / "tests" / program], env=os.environ | variables)
    assert process.returncode == 0


@pytest.mark.long
@pytest.mark.parametrize(
    ("device", "arch", "seeds"),
    [("llvm", "", 320), ("opencl", "cpu", 48), ("opencl", "gpu", 48), ("metal", "", 96)],
)
def test_many_random_graphs_agree(device, arch, seeds):
    program = "metal_compile_random_graphs" if device == "metal" else "compile_random_graphs"
    assert_program_passes(
        program, TENTER_DEVICE=device, TENTER_ARCH=arch, TEST_SEED_COUNT=str(seeds)
    )


@pytest.mark.long
@pytest.mark.parametrize(("device", "seeds"), [("llvm", 450), ("opencl", 18), ("metal", 90)])
def test_many_random_schedules_agree(device, seeds):
    program = "metal_device_random_schedules" if device == "metal" else "device_random_schedules"
    assert_program_passes(program, TENTER_DEVICE=device, TEST_SEED_COUNT=str(seeds))


@pytest.mark.gpu
def test_opencl_conforms_on_a_real_gpu(tenter):
    rows = [line for line in tenter.output_of("devices").splitlines() if line.startswith("opencl")]
    if "NVIDIA" not in rows[0]:
        pytest.skip(rows[0])
    assert_program_passes("runtime_drivers", TENTER_DEVICE="opencl")
    assert_program_passes("compile_random_graphs", TENTER_DEVICE="opencl", TEST_SEED_COUNT="48")
    assert_matches(tenter, DIGITS, IMAGE, *OPENCL)
