"""CUDA exports, on the mock and on a real GPU."""

import json
import shutil
import sys

import numpy as np
import pytest

import tenter as package
from tests.export.networks import (
    assert_same,
    convolutional,
    encoder,
    export,
    make,
    run_sample,
    sentences,
    shell,
)
from tests.support.models import ROOT

CUDA = ["--device", "cuda"]


def oracle(tenter, built, feeds):
    return tenter.run(built.model(), feeds, "--device", "reference")


def run_without_nvrtc(tenter, library, feeds, environment=None):
    """Runs the library, and has the dynamic linker tell what was loaded."""
    log = tenter.new_path()
    log.mkdir()
    watched = {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": str(log / "files"), **(environment or {})}
    outputs = tenter.run(library, feeds, environment=watched)
    loaded = "".join(path.read_text() for path in log.iterdir())
    assert "libcuda.so" in loaded
    assert "nvrtc" not in loaded
    return outputs


def mock(tenter, arch="sm_80"):
    folder = tenter.build / "tests/cuda_mock"
    return {"LD_LIBRARY_PATH": str(folder), "CUDA_MOCK_ARCH": arch, "CUDA_VISIBLE_DEVICES": "0"}


@pytest.fixture(scope="module")
def library(lasting):
    return export(lasting, encoder(), "so", *CUDA, "--arch", "sm_80", environment=mock(lasting))


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_machine_code_or_else_ptx_runs_on_the_mock(tenter, library, arch):
    assert "for sm_80,compute_80" in tenter.output_of("inspect", library)
    feeds = sentences(2, 9)
    actual = run_without_nvrtc(tenter, library, feeds, mock(tenter, arch))
    assert_same(actual, oracle(tenter, encoder(), feeds), 1e-4)


def test_tensor_maps_are_made_at_each_launch_on_the_mock(tenter):
    flags = [*CUDA, "--arch", "sm_90a", "--precision", "bf16"]
    on_mock = mock(tenter, "sm_90")
    made = export(tenter, encoder(), "so", *flags, environment=on_mock)
    feeds = sentences(3, 40)
    expected = oracle(tenter, encoder(), feeds)
    actual = run_without_nvrtc(tenter, made, feeds, on_mock)
    assert_same(actual, expected, 0.05 * np.abs(expected[0]).max())


def test_graphs_follow_the_sizes_and_the_data_on_the_mock(tenter, library):
    script = f"""if True:
        import ctypes, tenter
        from tests.export.networks import assert_same, encoder, sentences
        model = tenter.load({str(library)!r})
        oracle = tenter.load(encoder().model(), device="reference")
        for n, length in enumerate([5, 5, 5, 9, 9, 5]):
            feeds = sentences(2, length)
            feeds["v0"][0, 0] = n
            assert_same(model.run(feeds), oracle.run(feeds), 1e-4)
        del model
        counts = (ctypes.c_int * 4).in_dll(ctypes.CDLL("libcuda.so.1"), "mock_counts")
        print(counts[0], counts[1], counts[3])
    """
    printed = shell(
        sys.executable, "-c", script, env={**tenter.environment, **mock(tenter)}, cwd=ROOT
    )
    built, launched, left = map(int, printed.split())
    assert (launched, left) == (built * 3 // 2, 0)
    assert built > 0


def test_bad_runs_on_the_mock(tenter, library):
    feeds = sentences(1, 2)
    wild = {**feeds, "v0": np.array([[0, 77]])}
    assert "index 77 is out" in tenter.refusal(library, wild, environment=mock(tenter))
    hidden = {**mock(tenter), "CUDA_VISIBLE_DEVICES": ""}
    assert "CUDA failed to find a GPU" in tenter.refusal(library, feeds, environment=hidden)


def test_without_a_driver(tenter, library, no_gpu):
    assert "NVIDIA driver" in tenter.refusal(library, sentences(1, 1))


def test_as_c_on_the_mock(tenter):
    folder = export(tenter, encoder(), "c", *CUDA, "--arch", "sm_80", environment=mock(tenter))
    feeds, environment = sentences(1, 3), {**tenter.environment, **mock(tenter)}
    actual = run_sample(tenter, [make(folder, "clang")], feeds, env=environment)
    assert_same(actual, oracle(tenter, encoder(), feeds), 1e-4)


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("cc"), reason="linking a library needs a C compiler")
@pytest.mark.parametrize(
    "flags", ["", "--arch sm_75", "--arch sm_80,sm_90a --precision bf16 --inline-parameters"]
)
@pytest.mark.parametrize("network", [encoder, convolutional])
def test_on_a_gpu(tenter, network, flags):
    """No recent GPU can run the machine code of sm_75, so that tries the PTX."""
    built = network()
    feeds = sentences(3, 200) if network is encoder else built.feeds
    made = export(tenter, built, "so", *CUDA, *flags.split())
    expected = oracle(tenter, built, feeds)
    tolerance = 0.05 * np.abs(expected[0]).max() if "bf16" in flags else 2e-4
    assert_same(run_without_nvrtc(tenter, made, feeds), expected, tolerance)
    model = package.load(made)
    for _ in range(3):
        assert_same(model.run(feeds), expected, tolerance)
    found = json.loads(tenter.output_of("bench", made, "--json", "--profile", "--runs", "2"))
    assert found["kernels"] == sum(row["launches"] for row in found["profile"])
