"""Fixtures for programs that are built on the library."""

import os
import subprocess

import pytest

from tests.conftest import BUILD, ROOT


class Programs:
    """Builds and runs programs, with one kernel cache for all of them."""

    def __init__(self, folder):
        self.folder = folder
        self.environment = {**os.environ, "TENTER_CACHE_DIR": str(folder / "cache")}
        # A bundle for a GPU machine brings its own Jansson.
        search = filter(None, [str(BUILD), os.environ.get("LD_LIBRARY_PATH")])
        self.environment["LD_LIBRARY_PATH"] = ":".join(search)

    def build(self, source):
        program = self.folder / source.stem
        flags = ["-std=gnu11", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/include"]
        libraries = [f"-L{BUILD}", "-ltenter", "-lm"]
        subprocess.run(["cc", *flags, source, *libraries, "-o", program], check=True)
        return program

    def run(self, program, *words, status=0, device="cpu", variables=None, **options):
        """A program that is no path is one of the examples."""
        done = subprocess.run(
            [BUILD / "examples" / program, *map(str, words)],
            env={**self.environment, "TENTER_DEVICE": device, **(variables or {})},
            capture_output=True,
            encoding="latin-1",
            timeout=600,
            **options,
        )
        assert done.returncode == status, done.stderr
        return done


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    return Programs(tmp_path_factory.mktemp("programs"))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def compiling_device(request):
    return request.param
