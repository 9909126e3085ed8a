"""Fixtures for tests that use Tenter as its users do, through the `tenter` command or package.

TENTER_BUILD names the build folder under test; the default is build/.
"""

import functools
import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
BUILD = Path(os.environ.get("TENTER_BUILD", ROOT / "build")).resolve()

# The Python package under test, for this process and for those that tests start.
sys.path.insert(0, str(BUILD / "python"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [sys.path[0], os.getenv("PYTHONPATH")]))


class Tenter:
    """The command, with a folder and a cache of its own. A model is a path or a ModelProto."""

    def __init__(self, folder):
        self.folder = folder
        self.build = BUILD
        self.environment = {**os.environ, "TENTER_CACHE_DIR": str(folder / "cache")}
        self._numbers = itertools.count()

    def __call__(self, *words, environment=None, **options):
        """Runs `tenter WORDS...` and returns the finished process, whatever its status."""
        return subprocess.run(
            [BUILD / "tenter", *map(str, words)],
            env={**self.environment, **(environment or {})},
            capture_output=True,
            encoding="utf-8",
            timeout=600,
            **options,
        )

    def output_of(self, *words, **options):
        """The stdout of a command that must succeed, and say nothing on stderr."""
        process = self(*words, **options)
        assert (process.returncode, process.stderr) == (0, ""), process.stderr
        return process.stdout

    def message_of(self, *words, status=1, **options):
        """The message of a command that must fail: one line, on stderr, and no results."""
        process = self(*words, **options)
        assert process.returncode == status, process.stderr
        assert process.stdout == ""
        assert process.stderr.startswith("tenter: "), process.stderr
        assert process.stderr.count("\n") == 1, process.stderr
        return process.stderr

    def new_path(self, suffix=""):
        return self.folder / f"{next(self._numbers)}{suffix}"

    def arguments(self, model, inputs=None):
        """Saves what is not yet a file, and returns MODEL --input NAME=FILE..."""
        if not isinstance(model, str | Path):
            serialised, model = model.SerializeToString(), self.new_path(".onnx")
            model.write_bytes(serialised)
        words = [model]
        for name, value in (inputs or {}).items():
            path = self.new_path(".npy")
            np.save(path, value)
            words += ["--input", f"{name}={path}"]
        return words

    def run(self, model, inputs, *flags, **options):
        """The model's outputs, as a list of arrays."""
        folder = self.new_path()
        words = self.arguments(model, inputs)
        self.output_of("run", *words, "--output-dir", folder, *flags, **options)
        return [np.load(folder / f"output_{n}.npy") for n in range(len(list(folder.iterdir())))]

    def refusal(self, model, inputs, *flags, **options):
        """The message of a run that must fail with status 1."""
        return self.message_of("run", *self.arguments(model, inputs), *flags, **options)


@pytest.fixture
def tenter(tmp_path):
    return Tenter(tmp_path)


@functools.cache
def has_gpu():
    listing = subprocess.check_output([BUILD / "tenter", "devices"], encoding="utf-8")
    rows = [line.split() for line in listing.splitlines()]
    return any(row[0] == "cuda" and row[1] != "unavailable:" for row in rows)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("no GPU")


@pytest.fixture
def no_gpu():
    if has_gpu():
        pytest.skip("this machine has a GPU")


@pytest.fixture(params=["reference", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Each value of --device in turn."""
    return request.param
