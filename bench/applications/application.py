"""What an application is, and how its networks get seeded weights that keep a signal alive."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from bench.applications.matching import Verdict, compare_tensors
from bench.modules import disturb_neutral_parameters

Network = Callable[..., Any]  # tensors to a tensor, or to a tuple of them
Results = Sequence[Tensor]


def call_network(networks: Mapping[str, Network], *inputs: Tensor) -> Results:
    (network,) = networks.values()
    results = network(*inputs)
    return [results] if isinstance(results, Tensor) else results


@dataclass(frozen=True)
class Application:
    """Tenter takes over the `networks`. `drive` is the host program, which gets either kind."""

    size: str
    networks: Mapping[str, nn.Module]
    inputs: tuple[Tensor, ...]
    drive: Callable[..., Results] = call_network
    judge: Callable[[Results, Results], Verdict] = compare_tensors
    is_pretrained: bool = False


class Calling(nn.Module):  # type: ignore[misc]
    """A module whose forward pass is `function(inner, *inputs)`."""

    def __init__(self, inner: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.inner = inner
        self.function = function

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(self.inner, *inputs)


def picture(*dims: int) -> Tensor:
    """One item of [channels, spatial..] in 0..1: blocks under noise, so that places differ."""
    blocks = torch.rand(1, dims[0], *(length // 16 for length in dims[1:]))
    return 0.8 * nn.functional.interpolate(blocks, dims[1:]) + 0.2 * torch.rand(1, *dims)


def calibrate(model: nn.Module, *inputs: Any) -> None:
    """Scales each convolution and linear layer, where a run first meets it, so that its results
    have a deviation of 1. With fresh weights the signal dwindles, and all scores come out alike."""

    def rescale(layer: nn.Module, _: Any, result: Tensor) -> Tensor:
        hooks.pop(layer).remove()
        deviation = result.std() if result.numel() > 1 else 1
        for parameter in layer.parameters():
            parameter /= deviation
        return result / deviation

    disturb_neutral_parameters(model)
    kinds = (nn.Conv2d, nn.ConvTranspose2d, nn.Linear)
    hooks = {x: x.register_forward_hook(rescale) for x in model.modules() if isinstance(x, kinds)}
    with torch.no_grad():
        model.eval()(*inputs)
    for hook in hooks.values():
        hook.remove()
