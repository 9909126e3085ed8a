"""Jobs of several ranks on this machine, which talk over shared memory and loopback alone."""

import os
import shutil
import subprocess

import pytest

from tests.conftest import BUILD

OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",  # containers often forbid the others
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
}
TIMEOUT_SECONDS = 900


class Launcher:
    """Open MPI's, with one kernel cache for all jobs."""

    def __init__(self, folder):
        self.path = shutil.which("mpirun.openmpi") or shutil.which("orterun")
        search = filter(None, [str(BUILD), os.environ.get("LD_LIBRARY_PATH")])
        self.environment = {
            **os.environ,
            **OPEN_MPI,
            "LD_LIBRARY_PATH": ":".join(search),
            "TENTER_CACHE_DIR": str(folder / "cache"),
            "TENTER_CHECK_IR": "on",
            "OPENBLAS_NUM_THREADS": "1",
        }

    def command(self, ranks, *words):
        """With no ranks, there is no launcher."""
        start = [self.path, "--oversubscribe", "--bind-to", "none", "-n", ranks] if ranks else []
        return [*map(str, start), *map(str, words)]

    def attempt(self, command, **variables):
        return subprocess.run(
            command,
            env={**self.environment, **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="latin-1",
            timeout=TIMEOUT_SECONDS,
        )

    def run(self, ranks, *words, **variables):
        done = self.attempt(self.command(ranks, *words), **variables)
        assert done.returncode == 0, done.stderr
        return done

    def failure(self, ranks, *words, **variables):
        done = self.attempt(self.command(ranks, *words), **variables)
        assert done.returncode != 0
        return done.stderr


@pytest.fixture(scope="session")
def mpi(tmp_path_factory):
    launcher = Launcher(tmp_path_factory.mktemp("mpi"))
    if not launcher.path:
        pytest.skip("no Open MPI")
    return launcher
