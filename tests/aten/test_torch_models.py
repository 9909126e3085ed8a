"""Whole architectures, with no fallback, judged by eager mode's own distance from float64."""

import pytest
import torch
from judging import assert_as_close_as_eager, compilations, compiled, lowerings

from bench.torch_models import NAMES, TEXT_MODELS, make_inputs, make_model, switch_dropout_off

pytestmark = pytest.mark.full

SIZES = [pytest.param(True, id="small"), pytest.param(False, id="whole", marks=pytest.mark.long)]


def long_but(names, kept):
    return [name if name == kept else pytest.param(name, marks=pytest.mark.long) for name in names]


def on(device, inputs):
    return tuple(x.to(device) for x in inputs)


@pytest.mark.parametrize("small", SIZES)
@pytest.mark.parametrize("name", NAMES)
def test_results_and_gradients(torch_device, name, small):
    model = make_model(name, small).to(torch_device)
    switch_dropout_off(model)
    assert_as_close_as_eager(model, on(torch_device, make_inputs(name, 2, small)), trains=True)


@pytest.mark.parametrize("small", SIZES)
@pytest.mark.parametrize("name", long_but(NAMES, "vit"))
def test_inference(torch_device, name, small):
    model = make_model(name, small).to(torch_device).eval()
    with lowerings() as lowered:
        assert_as_close_as_eager(model, on(torch_device, make_inputs(name, 2, small)), trains=False)
    assert [len(graph.parts) for graph in lowered] == [1]


@pytest.mark.parametrize("name", long_but(TEXT_MODELS, "bert"))
def test_every_length_needs_one_compilation(torch_device, name):
    model = make_model(name, small=True).to(torch_device).eval()
    fast = compiled(model, dynamic=True)
    with lowerings() as lowered, torch.no_grad():
        for tokens in (24, 2, 3, 8, 16, 17, 64, 127, 128, 300, 511, 512):
            inputs = on(torch_device, make_inputs(name, 2, small=True, tokens=tokens))
            torch.testing.assert_close(fast(*inputs), model(*inputs), rtol=1e-4, atol=1e-4)
    assert (len(lowered), compilations(lowered)) == (1, 1)


def test_training_with_dropout_saves_no_scores(torch_device):
    tokens = 23
    model = make_model("bert", small=True).to(torch_device)
    inputs = on(torch_device, make_inputs("bert", 2, small=True, tokens=tokens))
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: saved.append(x.shape) or x, lambda x: x
    ):
        compiled(model)(*inputs)
    assert (2, 4, tokens, 16) in saved
    assert not [
        shape for shape in saved if shape[-2:] == (tokens, tokens) and shape.numel() > 2 * tokens**2
    ]
