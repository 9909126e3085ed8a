"""The NCCL path with several ranks, each on a mock GPU."""

import json

import pytest

from tests.conftest import BUILD
from tests.distributed.test_collectives import EVERYTHING, SCRIPT
from tests.distributed.test_data_parallel import GPT, last_loss

MOCK = BUILD / "tests/cuda_mock"
pytestmark = pytest.mark.skipif(not MOCK.exists(), reason="no CUDA mock")
TWO_GPUS = {
    "TENTER_DEVICE": "cuda",
    "LD_LIBRARY_PATH": f"{MOCK}:{MOCK}/nccl:{BUILD}",
    "CUDA_VISIBLE_DEVICES": "0,1",
}


def test_collectives_and_their_timeline(mpi, tmp_path):
    variables = {**TWO_GPUS, "TENTER_TIMELINE": str(tmp_path / "trace")}
    assert mpi.run(2, *SCRIPT, "values", "bad_index", **variables).stdout == "2 passed\n"
    events = json.loads((tmp_path / "trace.1.json").read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    assert {span["tid"] for span in spans} == {1, 2, 3}
    assert all(span["dur"] >= 0 for span in spans)


def test_two_ranks_cannot_share_a_gpu(mpi):
    message = mpi.failure(2, *SCRIPT, "shares", **{**TWO_GPUS, "CUDA_VISIBLE_DEVICES": "0"})
    assert "each of which needs a GPU of its own" in message


def test_a_network_that_fails_ends_the_job(mpi):
    message = mpi.failure(2, *SCRIPT, "shares", **TWO_GPUS, NCCL_MOCK_FAILS="1")
    assert "NCCL failed to carry a collective: remote process exited" in message
    assert "aborted" in message


@pytest.mark.long
def test_every_type_and_transformation(mpi):
    assert mpi.run(2, *SCRIPT, *EVERYTHING, **TWO_GPUS).stdout == "2 passed\n"


@pytest.mark.long
@pytest.mark.parametrize("flags", [[], ["--shard"]])
def test_gpt_has_the_cpus_loss(mpi, flags):
    alone = last_loss(mpi.run(0, *GPT))
    assert last_loss(mpi.run(2, *GPT, *flags, **TWO_GPUS)) == pytest.approx(alone, abs=1e-3)
