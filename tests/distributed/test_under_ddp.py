"""The torch.compile back end under DistributedDataParallel, over gloo on loopback."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.full

SCRIPT = """
import copy, sys, warnings
import torch, torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
import tenter
from tenter._torch.backend import compile_graph

warnings.simplefilter("error", tenter.FallbackWarning)
rank = int(sys.argv[1])
dist.init_process_group("gloo", init_method=f"file://{sys.argv[2]}", rank=rank, world_size=2)
graphs = []

def counting(graph, inputs):
    graphs.append(graph)
    return compile_graph(graph, inputs)

def train(model, rows):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(3):
        x = torch.randn(8, 512, generator=torch.Generator().manual_seed(step))[rows]
        optimizer.zero_grad()
        (model(x) - x).square().mean().backward()
        optimizer.step()
    return list(model.parameters())

class Net(nn.ModuleList):
    def forward(self, x):
        for layer in self:
            x = layer(x).tanh()
        return x

torch.manual_seed(0)
net = Net(nn.Linear(512, 512) for _ in range(3))
expected = train(copy.deepcopy(net), slice(None))
own = slice(4 * rank, 4 * rank + 4)

# Buckets this small have Dynamo cut the graph, so that they can leave during the backward pass.
wrapped = DistributedDataParallel(copy.deepcopy(net), bucket_cap_mb=1)
torch.testing.assert_close(train(torch.compile(wrapped, backend=counting), own), expected)
assert len(graphs) > 1, graphs
torch.compiler.reset()
compiled = torch.compile(copy.deepcopy(net), backend="tenter")
torch.testing.assert_close(train(DistributedDataParallel(compiled), own), expected)
dist.destroy_process_group()
"""


def test_two_ranks_train_as_one_eager_process(tenter):
    environment = {**tenter.environment, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", SCRIPT, str(rank), tenter.folder / "store"], env=environment
        )
        for rank in range(2)
    ]
    try:
        assert [rank.wait(timeout=900) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
