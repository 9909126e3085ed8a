"""The collectives, through Python. every_rank.py has the checks."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import BUILD, ROOT

SCRIPT = [sys.executable, Path(__file__).with_name("every_rank.py")]
CHEAP = ["values", "equal_operands", "shares", "bad_arguments"]
EVERYTHING = [*CHEAP, "narrow_types", "derivatives", "batches"]
FAULTS = ["disagreements", "bad_index", "late_bad_index", "forked_child"]


def test_three_ranks_and_their_faults(mpi):
    assert mpi.run(3, *SCRIPT, *CHEAP, *FAULTS).stdout == "3 passed\n"


def test_faults_on_the_reference_device(mpi):
    done = mpi.run(2, *SCRIPT, "bad_index", "late_bad_index", "shares", TENTER_DEVICE="reference")
    assert done.stdout == "2 passed\n"


@pytest.mark.parametrize("device", ["reference", pytest.param("cpu", marks=pytest.mark.long)])
def test_every_type_and_transformation(mpi, device):
    assert mpi.run(3, *SCRIPT, *EVERYTHING, TENTER_DEVICE=device).stdout == "3 passed\n"


@pytest.mark.gpu
def test_nccl_with_one_rank(mpi):
    assert mpi.run(1, *SCRIPT, *EVERYTHING, TENTER_DEVICE="cuda").stdout == "1 passed\n"


def test_without_a_launcher_there_is_one_rank_and_no_mpi(mpi):
    done = mpi.run(0, *SCRIPT, *EVERYTHING, TENTER_DEVICE="reference", LD_DEBUG="files")
    assert done.stdout == "1 passed\n"
    assert "libmpi" not in done.stderr
    needed = subprocess.check_output(["readelf", "-d", BUILD / "libtenter.so"], text=True)
    assert "mpi" not in needed
    assert "nccl" not in needed


def test_a_rank_that_ends_early_leaves_none_waiting(mpi):
    assert "rank 2 has come to its end" in mpi.failure(3, *SCRIPT, "early_end")


@pytest.mark.parametrize(
    ("library", "message"),
    [("/nowhere/libmpi.so", "option mpi: /nowhere"), ("libm.so.6", "lacks MPI_Initialized")],
)
def test_a_wrong_library(mpi, library, message):
    assert message in mpi.failure(0, *SCRIPT, TENTER_MPI=library)


@pytest.mark.skipif(not shutil.which("mpiexec.hydra"), reason="no MPICH")
def test_mpich(mpi):
    command = ["mpiexec.hydra", "-hosts", "127.0.0.1", "-n", 2, *SCRIPT]
    variables = {"UCX_TLS": "self,sm"}
    assert mpi.run(0, *command, "values", "disagreements", **variables).stdout == "2 passed\n"
    variables |= {"TENTER_MPI": "libmpi.so.40", "OMPI_MCA_ess_singleton_isolated": "1"}
    assert "finds this one alone" in mpi.failure(0, *command, **variables)


def test_the_manuals_example(mpi):
    page = (ROOT / "docs/distributed.md").read_text()
    example = re.search(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)[1]
    assert mpi.run(2, sys.executable, "-c", example).stdout == "[1. 2. 3.]\n"


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"TENTER_VERIFY_OP_BY_OP": "on"}, "cannot be verified"),
        ({"TENTER_TIMELINE": "/nowhere/trace"}, "trace.0.json: No such file"),
    ],
)
def test_options_that_cannot_be_obeyed(mpi, variables, message):
    assert message in mpi.failure(1, *SCRIPT, "shares", **variables)
