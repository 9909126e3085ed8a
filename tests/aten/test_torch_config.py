"""CompilerConfig under torch.compile, and parameters that are folded or bound."""

import gc

import pytest
import torch
from judging import compiled, lowerings
from torch import nn
from torch.testing import assert_close

import tenter
from tenter._torch import weights

pytestmark = pytest.mark.full

HOLDING = ["consteval_parameters", "inline_parameters"]


class Network(nn.Module):
    def __init__(self, device):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Linear(16, 4))
        self.to(device).eval()

    def forward(self, x):
        return self.layers(x)


def assert_evaluates(fast, model, x):
    with torch.no_grad():
        assert_close(fast(x), model(x), rtol=1e-4, atol=1e-4)


def test_equal_configurations_compile_once(torch_device):
    def function(x):
        return x.sin()

    equal = [
        tenter.CompilerConfig(check_ir=True),
        tenter.CompilerConfig(check_ir="on"),
        {"check_ir": True},
    ]
    with lowerings() as lowered:
        for options in [*equal, tenter.CompilerConfig(check_ir=False)]:
            torch.compile(function, backend="tenter", options=options)(
                torch.ones(2, device=torch_device)
            )
    assert len(lowered) == 2


def test_the_library_gets_its_options(tmp_path):
    x = torch.full((16, 16), 1 + 2.0**-12)
    assert compiled(lambda x: x @ x, precision="bf16", cache_dir=tmp_path)(x).unique() == 16
    assert any(tmp_path.iterdir())
    with pytest.raises(Exception, match="did you mean precision"):
        compiled(lambda x: x @ x, precison="bf16")(x)


def test_constants_are_folded():
    def function(x):
        return x * torch.tensor([1.0, 2.0, 3.0]).exp()

    x = torch.randn(3)
    with lowerings() as lowered:
        for folds in (False, True):
            assert_close(compiled(function, enable_consteval=folds)(x), function(x))
    assert [len(graph.parts[0].description.weights) for graph in lowered] == [0, 1]


@pytest.mark.parametrize("option", HOLDING)
def test_each_instance_has_its_own_parameters(torch_device, option):
    models, x = [Network(torch_device) for _ in range(3)], torch.randn(5, 8, device=torch_device)
    with lowerings() as lowered:
        for model in models * 2:
            assert_evaluates(compiled(model, **{option: True}), model, x)
    [graph] = lowered
    [part] = graph.parts
    assert (len(part.description.inputs), len(part.holder.held)) == (1, 3)
    del models[1]
    gc.collect()
    assert len(part.holder.held) == 2


@pytest.mark.parametrize("option", HOLDING)
def test_changes_are_followed(torch_device, option):
    model, x = Network(torch_device), torch.randn(5, 8, device=torch_device)
    fast, weight = compiled(model, **{option: True}), model.layers[0].weight
    changes = [
        lambda: None,
        lambda: model.load_state_dict(Network(torch_device).state_dict()),
        lambda: model.layers[1].running_var.mul_(2),
        lambda: setattr(weight, "data", weight.data * 2),
        lambda: (weight.data.mul_(2), tenter.refresh()),
    ]
    for change in changes:
        change()
        assert_evaluates(fast, model, x)


@pytest.mark.parametrize("trainer", ["compiled, by hand", "eager, fused"])
def test_train_evaluate_train_evaluate(torch_device, trainer):
    model, x = Network(torch_device), torch.randn(5, 8, device=torch_device)
    fast = compiled(model, consteval_parameters=True, inline_parameters=True)
    optimiser = torch.optim.Adam(model.parameters(), 0.1, fused=True)
    for _ in range(3):
        (model if trainer == "eager, fused" else fast)(x).square().mean().backward()
        if trainer == "eager, fused":
            optimiser.step()
        else:
            for parameter in model.parameters():
                parameter.data.sub_(0.1 * parameter.grad)
        assert_evaluates(fast, model, x)


def test_training_another_model_refolds_nothing(torch_device):
    teacher, student = Network(torch_device), Network(torch_device)
    x = torch.randn(5, 8, device=torch_device)
    assert_evaluates(compiled(teacher, consteval_parameters=True), teacher, x)
    before = {holder: dict(holder.held) for holder in weights._holders if holder.held}
    student(x).sum().backward()
    torch.optim.SGD(student.parameters(), 0.1).step()
    assert before and all(holder.held == held for holder, held in before.items())
