"""A part's calls, run by PyTorch itself: as the oracle, and where Tenter is to stop short."""

import operator
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_aggregate

from tenter import _native
from tenter._torch.describe import DTYPES, Description, is_random, memory_order, value_of

aten = torch.ops.aten

_BY_NUMBER = {_native.dtype_names.index(name): dtype for dtype, name in DTYPES.items()}

Elements = tuple[int, tuple[int, ...], bytearray]  # a dtype's number, a shape, and the bytes


def _call(node: Node, values: Mapping[str, Any], sizes: Mapping[Any, int], widens: bool) -> Any:
    def resolve(given: Any) -> Any:
        if isinstance(given, torch.dtype) and widens and given.is_floating_point:
            return torch.float64
        if not isinstance(given, Node):
            return given
        traced = value_of(given)
        if isinstance(traced, torch.SymInt):
            return int(traced.node.expr.subs(sizes))
        if isinstance(traced, torch.SymFloat | torch.SymBool):
            return values[given.name].item()
        return traced if isinstance(traced, int | float) else values[given.name]

    return node.target(*map_aggregate(node.args, resolve), **map_aggregate(node.kwargs, resolve))


def run_in_pytorch(about: Description, sizes: Sequence[int], tensors: Sequence[Any]) -> list[Any]:
    """`tensors` are the description's inputs, bound tensors and weights."""
    nodes = about.inputs + about.bound + about.weights
    values = {node.name: tensor for node, tensor in zip(nodes, tensors, strict=True)}
    by_size = dict(zip(about.sizes, sizes, strict=True))
    with torch.no_grad():
        for node in about.calls:
            values[node.name] = _call(node, values, by_size, widens=False)
    return [values[output.node.name] for output in about.outputs if not output.replaces]


def _as_bytes(tensor: Any, dtype: int) -> bytes:
    flat = torch.empty(tensor.numel(), dtype=_BY_NUMBER[dtype]).copy_(tensor.reshape(-1))
    return bytes(flat.view(torch.uint8).numpy().tobytes())


def _has_seed(node: Node) -> bool:
    """As attention with dropout has. PyTorch would draw other numbers from it than Tenter does."""
    pairs = zip(node.target._schema.arguments, node.args, strict=False)
    return any(argument.name == "seed" and given is not None for argument, given in pairs)


def _laid_out_like(tensor: Any, traced: Any) -> Any:
    order = memory_order(traced)
    return tensor.permute(order).contiguous().permute([order.index(n) for n in range(len(order))])


class Oracle:
    """Computes one call for the library. None leaves the call to Tenter's interpreter."""

    def __init__(self, about: Description, device: torch.device) -> None:
        self.about = about
        self.device = device
        self._calls: dict[str, tuple[Node, list[str]]] = {}

    def _find(self, name: str) -> tuple[Node, list[str]]:
        """The node, and the names of its tensors in the order in which the library gives them."""
        if not self._calls:
            nodes = {node.name: node for node in self.about.calls}
            for call, rest in re.findall(r"^call (\S+) (.*)", self.about.text, re.MULTILINE):
                self._calls[call] = nodes[call], re.findall(r"%(\w+)", rest)
        return self._calls[name]

    def _tensor(self, given: Elements, traced: Any, widens: bool) -> Any:
        number, shape, elements = given
        dtype = _BY_NUMBER[number]
        flat = torch.frombuffer(elements, dtype=dtype) if elements else torch.empty(0, dtype=dtype)
        tensor = flat.reshape(shape).to(self.device)
        if not isinstance(traced, torch.Tensor):
            return tensor
        tensor = tensor.to(torch.float64 if widens and dtype.is_floating_point else traced.dtype)
        return _laid_out_like(tensor, traced)

    def __call__(
        self,
        name: str,
        is_wide: bool,
        sizes: Sequence[int],
        inputs: Sequence[Elements],
        outputs: Sequence[Elements | None],
    ) -> list[bytes | None] | None:
        node, names = self._find(name)
        if node.target is operator.getitem or is_random(node) or _has_seed(node):
            return None
        widens = is_wide and node.target is not aten.view.dtype
        traced = {read.name: value_of(read) for read in node.all_input_nodes}
        values = {
            read: self._tensor(given, traced[read], widens)
            for read, given in zip(names, inputs, strict=True)
        }
        try:
            with torch.no_grad():
                found = _call(node, values, dict(zip(self.about.sizes, sizes, strict=True)), widens)
        except RuntimeError as error:
            message = (
                f"PyTorch cannot check {node.target}, so the reference interpreter does: {error}"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=1)
            return None
        results = found if isinstance(found, list | tuple) else [found]
        return [
            wanted and _as_bytes(result, wanted[0])
            for result, wanted in zip(results, outputs, strict=True)
        ]
