"""PyTorch's symbolic integers as Tenter's sizes, and where a run finds their values."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.utils._sympy.printers import PythonPrinter

Expr = Any  # of SymPy

_ENDLESS = 2**63 - 1
_FUNCTIONS = {
    "Add": "add",
    "Mul": "mul",
    "Min": "min",
    "Max": "max",
    "FloorDiv": "div",
    "CleanDiv": "div",
    "Mod": "mod",
    "PythonMod": "mod",
}


class LackingError(Exception):
    """Says why a node cannot be put to Tenter."""


@dataclass(frozen=True)
class Source:
    """A value is `node` itself, or what a method of that tensor returns."""

    node: Node
    value: Any
    method: str | None = None
    arguments: tuple[int, ...] = ()


def _sources_in(node: Node) -> Iterator[Source]:
    value = node.meta.get("val")
    if isinstance(value, torch.SymInt):
        yield Source(node, value)
    elif isinstance(value, torch.Tensor) and value.layout == torch.strided:
        for method, numbers in (("size", value.shape), ("stride", value.stride())):
            for axis, number in enumerate(numbers):
                yield Source(node, number, method, (axis,))
        yield Source(node, value.storage_offset(), "storage_offset")


class Sizes:
    """The symbols of one graph. What Tenter's arithmetic lacks becomes a size of its own, which
    Python works out."""

    def __init__(self) -> None:
        self.sources: dict[Expr, Source] = {}
        self._names: dict[Expr, str] = {}

    def learn(self, nodes: list[Node]) -> None:
        """Takes as sources those values of nodes outside Tenter that cannot be worked out yet."""
        found = [s for n in nodes for s in _sources_in(n) if isinstance(s.value, torch.SymInt)]
        for source in sorted(found, key=lambda source: not source.value.node.expr.is_Symbol):
            if not self.knows(source.value.node.expr):
                self.sources[source.value.node.expr] = source

    def rename(self, size: Expr, name: str) -> None:
        self._names[size] = f"${name}"

    def knows(self, size: Expr) -> bool:
        return size in self.sources or (not size.is_Symbol and all(map(self.knows, size.args)))

    def text(self, size: Expr, used: dict[Expr, None]) -> str:
        """Adds the variables that it mentions to `used`."""
        if size.is_Integer:
            return str(size)
        if not self.knows(size):
            raise LackingError("a size depends on data")
        kind, operands = type(size).__name__, size.args
        if size not in self.sources:
            if kind in ("Pow", "PowByNatural") and operands[1].is_Integer and 0 < operands[1] < 8:
                kind, operands = "Mul", [operands[0]] * int(operands[1])
            if kind in _FUNCTIONS and all(operand.is_integer for operand in operands):
                return f"{_FUNCTIONS[kind]}[{' '.join(self.text(x, used) for x in operands)}]"
        used[size] = None
        name = size.name if size.is_Symbol else f"size{len(self._names)}"
        return self._names.setdefault(size, f"${name}")

    def formula(self, size: Expr) -> tuple[Callable[..., int], list[Source]]:
        """A function that gives the value from those of some sources."""
        parts = [part for part in self.sources if size.has(part)]
        names = {part: sympy.Symbol(f"x{n}", integer=True) for n, part in enumerate(parts)}
        code = PythonPrinter().doprint(size.xreplace(names))
        heading = f"lambda {', '.join(map(str, names.values()))}"
        function = eval(
            f"{heading}: int({code})", {"__name__": __name__, "math": math, "torch": torch}
        )
        return function, [self.sources[part] for part in parts]

    def declaration(self, size: Expr) -> str:
        """An ordinary size is at least 1; Tenter compiles again for one that is not."""
        function, sources = self.formula(size)
        hints = [source.value.node.hint for source in sources]
        example = function(*(2 if hint is None else hint for hint in hints))
        bounds = sources[0].value.node.shape_env.bound_sympy(size)
        least, most = (
            int(bound) if bound.is_Integer and abs(bound) < _ENDLESS else end
            for bound, end in ((bounds.lower, -_ENDLESS - 1), (bounds.upper, _ENDLESS))
        )
        if example >= 1:
            least = min(max(least, 1), most)
        return f"size {self._names[size]} {least} {most} {min(max(example, least), most)}"
