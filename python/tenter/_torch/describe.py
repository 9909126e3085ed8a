"""FX nodes of ATen operators as the text of tenter/aten.h. A call keeps its node's name."""

import operator
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tenter._torch.operators import name_of
from tenter._torch.sizes import Expr, LackingError, Sizes

aten = torch.ops.aten

DTYPES = {
    torch.bool: "bool",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.uint8: "u8",
    torch.uint16: "u16",
    torch.uint32: "u32",
    torch.uint64: "u64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
}
MOST_AXES = 10

# The types of a call's results say all that Tenter needs of these.
_IMPLIED = (torch.dtype, torch.device, torch.layout, torch.memory_format)


def value_of(node: Node) -> Any:
    """The fake tensor or symbol that tracing left, or the constant that a node fetches."""
    if node.op == "get_attr" and "val" not in node.meta:
        return operator.attrgetter(node.target)(node.graph.owning_module)
    return node.meta.get("val")


def _hint(size: Any) -> int:
    hint = size.node.hint if isinstance(size, torch.SymInt) else size
    return 2**31 if hint is None else int(hint)


def memory_order(tensor: Any) -> list[int]:
    """The axes from the outermost in memory."""
    steps = [
        (_hint(step), _hint(length) > 1)
        for step, length in zip(tensor.stride(), tensor.shape, strict=True)
    ]
    return sorted(range(tensor.ndim), key=steps.__getitem__, reverse=True)


def is_dense(tensor: Any) -> bool:
    """Whether the elements are known to fill a stretch of memory, each with a place of its own."""
    expected = 1
    for axis in reversed(memory_order(tensor)):
        length = tensor.shape[axis]
        if not statically_known_true((length == 1) | (tensor.stride(axis) == expected)):
            return False
        expected = expected * length
    return True


@dataclass
class Statement:
    text: str = ""
    reads: dict[Node, None] = field(default_factory=dict)
    sizes: dict[Expr, None] = field(default_factory=dict)


@dataclass(frozen=True)
class Output:
    node: Node
    is_saved: bool = False  # only a backward pass reads it, so any layout will do
    replaces: Node | None = None


@dataclass(frozen=True)
class Description:
    """A graph's text, and what a run of it takes, in this order."""

    text: str
    sizes: list[Expr]
    is_random: bool  # it takes a random state, i64[2]
    inputs: list[Node]  # a node whose value is a Python number stands for a tensor with no axes
    bound: list[Node]
    weights: list[Node]
    calls: Sequence[Node]
    outputs: Sequence[Output]


class Writer:
    """Describes parts of one graph. The sources of sizes must have been learnt."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        self._statements: dict[Node, Statement] = {}

    def _size(self, size: Any, to: Statement) -> str:
        return (
            self.sizes.text(size.node.expr, to.sizes)
            if isinstance(size, torch.SymInt)
            else str(size)
        )

    def _type(self, value: Any, to: Statement) -> str:
        if value is None:
            return "none"
        if isinstance(value, torch.SymFloat | torch.SymBool):
            return "f64[]" if isinstance(value, torch.SymFloat) else "bool[]"
        if not isinstance(value, torch.Tensor):
            raise LackingError(f"it involves a {type(value).__name__}")
        if value.dtype not in DTYPES:
            raise LackingError(f"there is no {value.dtype}")
        if value.layout != torch.strided or value.is_neg() or value.ndim > MOST_AXES:
            raise LackingError(f"a tensor must be strided, with at most {MOST_AXES} axes")
        return f"{DTYPES[value.dtype]}[{' '.join(self._size(size, to) for size in value.shape)}]"

    def _argument(self, given: Any, to: Statement) -> str:
        if isinstance(given, Node):
            value = value_of(given)
            if isinstance(value, torch.SymInt | int | float):
                return self._argument(value, to)
            self._type(value, Statement())
            to.reads[given] = None
            return f"%{given.name}"
        if isinstance(given, list | tuple):
            return f"[{' '.join(self._argument(item, to) for item in given)}]"
        if isinstance(given, torch.SymInt):
            return self._size(given, to)
        if given is None or isinstance(given, int | float):
            return str(given).lower()
        if isinstance(given, str) and given.isidentifier():
            return given
        raise LackingError(f"an argument is a {type(given).__name__}")

    def _arguments(self, node: Node) -> dict[str, Any]:
        schema = node.target._schema.arguments
        given = {argument.name: argument.default_value for argument in schema}
        given |= zip(given, node.args, strict=False)
        given |= node.kwargs
        if node.target in (aten.as_strided.default, aten.as_strided_scatter.default):
            base, offset = value_of(given["self"]), given["storage_offset"]
            offset = value_of(offset) if isinstance(offset, Node) else offset
            given["storage_offset"] = 0 if offset is None else offset - base.storage_offset()
            given["base_order"] = memory_order(base) if is_dense(base) else None
        return given

    def _write(self, node: Node) -> Statement:
        made = Statement()
        value = value_of(node)
        results = value if isinstance(value, list | tuple) else [value]
        types = " ".join(self._type(result, made) for result in results)
        if node.target is operator.getitem:
            whole, number = node.args
            made.reads[whole] = None
            name, words = "alias", [f"self %{whole.name}{f'.{number}' if number else ''}"]
        elif isinstance(node.target, torch._ops.OpOverload) and results:
            name = "copy" if node.target is aten.copy_.default else name_of(node.target)
            words = [
                f"{key} {self._argument(given, made)}"
                for key, given in self._arguments(node).items()
                if given is not None and not isinstance(given, _IMPLIED)
            ]
        else:
            raise LackingError("there is no translation")
        made.text = f"call {node.name} {name} [{types}] {' '.join(words)}"
        return made

    def statement(self, node: Node) -> Statement:
        """Raises LackingError for a node that cannot even be written."""
        if node not in self._statements:
            self._statements[node] = self._write(node)
        return self._statements[node]

    def describe(
        self,
        calls: Sequence[Node],
        outputs: Sequence[Output],
        bound: Container[Node] = (),
        weights: Container[Node] = (),
        inputs: Sequence[Node] = (),
    ) -> Description:
        """`inputs` come first, and then whatever else the calls read; `weights` never change."""
        whole = Statement(reads=dict.fromkeys([*inputs, *(output.node for output in outputs)]))
        for call in calls:
            whole.reads |= self.statement(call).reads
            whole.sizes |= self.statement(call).sizes
        inside = set(calls)
        read = [node for node in whole.reads if node not in inside]
        constant = [node for node in read if node in weights]
        kept = [node for node in read if node in bound and node not in weights]
        passed = [node for node in read if node not in bound and node not in weights]
        draws = any(map(is_random, calls))

        def declare(keyword: str, nodes: Iterable[Node]) -> list[str]:
            return [f"{keyword} {node.name} {self._type(value_of(node), whole)}" for node in nodes]

        lines = ["input random_state i64[2]"] * draws
        lines += declare("input", passed + kept) + declare("weight", constant)
        lines += [self.statement(call).text for call in calls]
        lines += map(_output_line, outputs)
        text = "\n".join(["aten 1", *map(self.sizes.declaration, whole.sizes), *lines, ""])
        return Description(text, list(whole.sizes), draws, passed, kept, constant, calls, outputs)


def is_random(node: Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def _output_line(output: Output) -> str:
    if output.replaces:
        return f"update %{output.node.name} {output.replaces.name}"
    order = " ".join(map(str, memory_order(value_of(output.node))))
    return f"{'saved' if output.is_saved else 'output'} %{output.node.name} [{order}]"
