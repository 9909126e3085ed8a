"""Depths, verification and reports under torch.compile, where PyTorch is the oracle."""

import pytest
import torch
from torch import nn

import tenter
from tests.inspect.inspected import faulty_compiler

pytestmark = pytest.mark.full


@pytest.fixture(autouse=True)
def log():
    messages = []
    tenter.set_log(lambda _, message: messages.append(message))
    yield messages
    tenter.set_log(None)


def compiled(function, dynamic=None, **options):
    config = tenter.CompilerConfig(**options)
    return torch.compile(function, backend="tenter", options=config, dynamic=dynamic)


def network(device):
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(72, 16), nn.LayerNorm(16)).to(device)


@pytest.mark.parametrize(
    ("depth", "logged"),
    [
        ("graph", "= contract"),
        pytest.param("source", "contract_", marks=pytest.mark.long),
        pytest.param("execute_op_by_op", "operations run", marks=pytest.mark.long),
    ],
)
def test_a_shallow_depth_still_trains_through_pytorch(torch_device, log, depth, logged):
    model, twin = network(torch_device), network(torch_device)
    twin.load_state_dict(model.state_dict())
    step = compiled(model, dynamic=True, compile_depth=depth)
    for batch in [4, 5]:
        x = torch.randn(batch, 3, 8, 8, device=torch_device)
        actual, expected = step(x), twin(x)
        torch.testing.assert_close(actual, expected)
        (actual.sin().sum() + expected.sin().sum()).backward()
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    torch.testing.assert_close(model[0].weight.grad, twin[0].weight.grad)
    assert [logged in message for message in log] == [True, True]  # forward and backward, once


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_sound_training_step_passes_both_ways(torch_device):
    step = compiled(network(torch_device).append(nn.Dropout()))
    with tenter.inspecting(verify="both") as reports:
        step(torch.randn(4, 3, 8, 8, device=torch_device)).sin().sum().backward()
    assert [report.first_failure for report in reports] == [None, None], "\n".join(
        map(str, reports)
    )
    forward, backward = ({check["kind"] for check in report["checks"]} for report in reports)
    assert "convolution" in forward
    assert "convolution_backward" in backward
    assert all(report["kernels"] for report in reports)


def test_bfloat16_attention_with_dynamic_sizes_raises_no_alarm(torch_device, log):
    layer = nn.TransformerEncoderLayer(32, 2, 64, dropout=0).to(torch_device, torch.bfloat16)
    x = torch.randn(9, 2, 32, device=torch_device, dtype=torch.bfloat16)
    with torch.no_grad():
        compiled(layer, dynamic=True, verify_intermediates=True)(x)
    assert "intermediates: all" in log[0]


def test_dropout_within_attention_raises_no_alarm(torch_device, log):
    def attend(x):
        return nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5)

    compiled(attend, verify_intermediates=True)(torch.randn(1, 2, 8, 16, device=torch_device))
    assert "intermediates: all" in log[0]


def test_a_fused_fault_is_named_by_its_fx_node(torch_device, tmp_path):
    if torch_device != "cpu":
        pytest.skip("the fault is planted through the C compiler")
    _, compiler = faulty_compiler(tmp_path, "contract, tanh")
    inputs = torch.randn(8, 16), torch.randn(16, 16)

    def function(x, w):
        return (x @ w).tanh()

    compiled(function, cc=compiler, verify_op_by_op=True)(*inputs)
    with pytest.raises(tenter.VerificationError, match='first at node "tanh"'):
        compiled(function, cc=compiler, verify_intermediates=True)(*inputs)


def test_the_oracle_is_pytorch(torch_device):
    """When PyTorch means something else by an operator, that is a failure."""

    class Skewed(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments, keywords):
            is_oracles = operator is torch.ops.aten.cos.default
            return (
                operator(*arguments, **keywords) + 1
                if is_oracles
                else operator(*arguments, **keywords)
            )

        @classmethod
        def ignore_compile_internals(cls):
            return True

    function, x = compiled(lambda x: x.exp().cos().neg()), torch.randn(16, device=torch_device)
    function(x)
    with Skewed(), tenter.inspecting(verify="op-by-op") as reports:
        function(x)
    assert [check["verdict"] for check in reports[0]["checks"]] == ["ok", "WRONG", "ok"]
