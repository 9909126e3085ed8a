"""pip installs the package, and it runs a model away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.conftest import ROOT

SCRIPT = """
import importlib.metadata, json, numpy as np, tenter
(scores,) = tenter.load("digits.onnx").run({"image": np.load("image.npy")})
needs = [line for line in importlib.metadata.requires("tenter") if "extra" not in line]
slope = tenter.grad(tenter.sin)(0.0).item()
print(json.dumps([tenter.__file__, int(scores.argmax()), slope, needs]))
"""


@pytest.fixture
def run(tmp_path):
    """Runs a command in a folder that has only a model and its input, and gives its output."""
    for name in ("digits.onnx", "image.npy"):
        shutil.copy(ROOT / "examples/digits" / name, tmp_path)
    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def command(*words, **variables):
        return subprocess.check_output(words, cwd=tmp_path, env=clean | variables, text=True)

    return command


def check_installed(run, folder, python, **variables):
    place, *results = json.loads(run(python, "-c", SCRIPT, **variables))
    assert place.startswith(str(folder))
    assert results == [3, 1, ["numpy>=1.26"]]
    assert "probabilities" in run(
        folder / "bin/tenter", "run", "digits.onnx", "--input=image=image.npy"
    )


def test_a_wheel_builds_without_headers_of_xxhash_and_jansson(run, tmp_path):
    """Unoptimised, for the test's own speed."""
    pip = [sys.executable, "-m", "pip", "--quiet"]
    flags = "-DXXHASH_INCLUDE=OFF;-DTENTER_WERROR=ON;-DCMAKE_BUILD_TYPE=None"
    run(*pip, "wheel", "--no-deps", "--no-build-isolation", ROOT, SKBUILD_CMAKE_ARGS=flags)
    (wheel,) = tmp_path.glob("tenter-*-cp311-abi3-linux_*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {"tenter/py.typed", "tenter/_native.pyi"} < set(names)
    assert [name for name in names if name.endswith((".so", ".a", ".h"))] == [
        "tenter/_native.abi3.so"
    ]
    site = tmp_path / "site"
    run(*pip, "install", "--no-deps", "--no-index", "--target", site, wheel)
    check_installed(run, site, sys.executable, PYTHONPATH=str(site))


@pytest.mark.long
def test_a_git_url_installs_into_a_new_environment(run, tmp_path):
    """What is installed is the last commit."""
    home = tmp_path / "environment"
    run(sys.executable, "-m", "venv", home)
    run(home / "bin/pip", "install", "--quiet", f"git+{ROOT.as_uri()}")
    check_installed(run, home, home / "bin/python")
