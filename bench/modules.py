"""The benchmark architectures as PyTorch modules."""

import contextlib
import sys
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from bench.zoo import ARCHITECTURES, Exporter, make_inputs


class FirstOutput(torch.nn.Module):  # type: ignore[misc]
    """Gives a transformers model positional inputs and one output."""

    def __init__(self, model: torch.nn.Module, names: tuple[str, ...]) -> None:
        super().__init__()
        self.model = model
        self.names = names

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def disturb_neutral_parameters(model: torch.nn.Module) -> None:
    """Fresh biases are 0 and norm scales 1, which hides mistakes and lets exporters drop them."""
    with torch.no_grad():
        for name, value in model.state_dict().items():
            if value.ndim == 1 and value.is_floating_point():
                value.add_(0.05 * torch.randn_like(value))
                if name.endswith("layer.2.normalization.weight"):
                    value.mul_(0.3)  # keeps a deep residual stack's activations in range


def _torchvision_module(name: str) -> torch.nn.Module:
    """Its norms learn one batch's statistics, or the activations would dwindle to nothing."""
    import torchvision

    model = torchvision.models.get_model(name)
    disturb_neutral_parameters(model)
    torch.optim.swa_utils.update_bn([torch.randn(4, 3, 224, 224)], model)
    return model.eval()


def make_module(name: str, pretrained: bool) -> torch.nn.Module:
    architecture = ARCHITECTURES[name]
    torch.manual_seed(0)
    if architecture.repository is None:
        return _torchvision_module(architecture.module)
    kind = getattr(transformers, architecture.module)
    if pretrained:
        model = kind.from_pretrained(architecture.repository)
    else:
        model = kind(kind.config_class(**architecture.sizes))
        disturb_neutral_parameters(model)
    model.config.use_cache = False
    return FirstOutput(model, architecture.inputs).eval()


def export(name: str, pretrained: bool, exporter: Exporter, path: Path) -> None:
    example = make_inputs(name, batch=2, tokens=24)
    arguments = tuple(torch.from_numpy(value) for value in example.values())
    axes = {0: "batch"} if "pixel_values" in example else {0: "batch", 1: "tokens"}
    module = make_module(name, pretrained)
    shapes = tuple(axes for _ in example)
    options: dict[str, Any] = (
        {
            "dynamo": True,
            "dynamic_shapes": (shapes,) if isinstance(module, FirstOutput) else shapes,
            "verbose": False,
        }
        if exporter == "dynamo"
        else {"dynamo": False, "dynamic_axes": dict.fromkeys(example, axes), "opset_version": 14}
    )
    with warnings.catch_warnings(), contextlib.redirect_stdout(sys.stderr), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(module, arguments, path, input_names=list(example), **options)


def count_work(name: str) -> tuple[int, int]:
    """The FLOPs in one example's products, and the number of weights that those read."""
    module = make_module(name, pretrained=False)
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        module(*map(torch.from_numpy, make_inputs(name, batch=1).values()))
    layers = [layer for layer in module.modules() if not isinstance(layer, torch.nn.Embedding)]
    weights = sum(value.numel() for layer in layers for value in layer.parameters(recurse=False))
    return counter.get_total_flops(), weights
