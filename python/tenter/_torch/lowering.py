"""Cuts a functional ATen graph into parts for Tenter, and what PyTorch runs around them.

Nodes join the open part until something outside needs one of its values. PyTorch runs the operators
that Tenter lacks, arithmetic on Python numbers, and the views by which results alias one another.
"""

import operator
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.utils._pytree import tree_leaves

from tenter._config import CompilerConfig
from tenter._torch.describe import Output, Writer, is_dense, value_of
from tenter._torch.operators import name_of, translated
from tenter._torch.part import Part, engine_for
from tenter._torch.sizes import Expr, LackingError, Sizes, Source

aten = torch.ops.aten


@dataclass(frozen=True)
class Lowered:
    module: GraphModule
    parts: list[Part]
    lacking: dict[str, str]  # why each operator runs in PyTorch


def _is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.args[0])
    return node.op == "call_function" and getattr(node.target, "is_view", False)


def _base(node: Node) -> Node:
    while _is_view(node):
        node = node.args[0]
    return node


def _items(node: Node) -> list[Node]:
    return [user for user in node.users if user.target is operator.getitem]


def _tensors(*nodes: Node) -> list[Any]:
    values = [value_of(node) for node in nodes]
    leaves = (
        x
        for value in values
        for x in ([value] if isinstance(value, torch.Tensor) else tree_leaves(value))
    )
    return [x for x in leaves if isinstance(x, torch.Tensor)]


def _view_bases_directly(graph: Graph) -> None:
    """as_strided addresses a storage, and may reach past the view that it is given."""
    for node in graph.find_nodes(op="call_function", target=aten.as_strided.default):
        viewed, size, stride, offset = (*node.args, node.kwargs.get("storage_offset"))[:4]
        offset = value_of(viewed).storage_offset() if offset is None else offset
        base = _base(viewed)
        if not isinstance(offset, torch.SymInt) and value_of(base).dtype == value_of(viewed).dtype:
            node.args, node.kwargs = (base, size, stride, offset), {}


def _count_selections(graph: Graph) -> None:
    """Counts what a mask selects, and reads that back, so that the selection has a known size."""
    selections = [
        (node, 0, node.args[0])
        for node in graph.find_nodes(op="call_function", target=aten.nonzero.default)
    ]
    for node in graph.find_nodes(op="call_function", target=aten.index.Tensor):
        (axis, index), *others = (pair for pair in enumerate(node.args[1]) if pair[1] is not None)
        if not others and value_of(index).dtype == torch.bool:
            selections.append((node, axis, index))
    for node, axis, mask in selections:
        truths = value_of(mask) != 0
        steps = [
            (aten.ne.Scalar, (0,), truths),
            (aten.sum.default, (), truths.sum()),
            (aten._local_scalar_dense.default, (), value_of(node).size(axis)),
        ]
        with graph.inserting_before(node):
            for target, arguments, value in steps:
                mask = graph.call_function(target, (mask, *arguments))
                mask.meta["val"] = value


_INDEXING = (aten.index.Tensor, aten.index_put.default)


def _may_be_index(x: torch.Tensor) -> bool:
    return x.device.type == "cpu" and x.dtype in (torch.int64, torch.int32, torch.bool)


def _on_device(x: Any, dtype: torch.dtype, device: torch.device) -> Any:
    return torch.as_tensor(x, dtype=dtype).to(device)


class _Lowering:
    def __init__(
        self, module: GraphModule, config: CompilerConfig, user_outputs: int | None
    ) -> None:
        self.nodes = list(module.graph.nodes)
        self.results = self.nodes[-1]
        self.visible = set(self.results.args[0][:user_outputs])
        backwards = reversed(self.nodes[:-1])
        self.last_copies = set(takewhile(lambda node: node.target is aten.copy_.default, backwards))
        on_gpu = (x.device for x in _tensors(*self.nodes) if x.is_cuda and not x.device.index)
        self.engine = engine_for(config, next(on_gpu, torch.device("cpu")))
        self.sizes = Sizes()
        self.writer = Writer(self.sizes)
        self.formulas: set[Node] = set()  # integers that follow from the sizes
        self.compiled: set[Node] = set()
        self.lacking: dict[str, str] = {}
        self.bound: Collection[Node] = ()
        self.weights: Collection[Node] = ()

        self.outer = Graph()
        self.made: dict[Any, Node] = {}  # in `outer`, by node or by size
        self.open: dict[Node, None] = {}
        self.parts: list[Part] = []

    # ---- Who runs what

    def _lacks(self, node: Node, reason: str) -> None:
        self.compiled.difference_update([node, *_items(node)])
        self.lacking.setdefault(str(node.target), reason)

    def _suits_tenter(self, node: Node) -> bool:
        """False for what is no work for the device. Raises LackingError."""
        if node.target is operator.getitem:
            return node.args[0] in self.compiled and bool(self.writer.statement(node))
        results = _tensors(node)
        if not results:
            return False
        elsewhere = [x for x in results if x.device != self.engine.device]
        if elsewhere and all(map(_may_be_index, [*results, *_tensors(*node.all_input_nodes)])):
            return False
        operands = [x for x in _tensors(*node.all_input_nodes) if x.ndim]
        if node.target in _INDEXING:  # which take their indices from the CPU too
            operands = [x for x in operands if not (_may_be_index(x) and x.is_contiguous())]
        elsewhere += [x for x in operands if x.device != self.engine.device]
        if elsewhere and (
            node.target in (aten._to_copy.default, aten.copy_.default)
            or not any(x.ndim for x in elsewhere)
        ):
            return False
        if elsewhere:
            raise LackingError(f"it involves a tensor on {elsewhere[0].device}")
        if node.target is aten.copy_.default:
            return self._can_update(node)
        if name_of(node.target) not in translated():
            raise LackingError("there is no translation")
        return bool(self.writer.statement(node))

    def _can_update(self, copy: Node) -> bool:
        """Whether an input can be written in place: it must be dense, and the graph at its end."""
        target = copy.args[0]
        return (
            target.op == "placeholder"
            and is_dense(value_of(target))
            and copy in self.last_copies
            and bool(self.writer.statement(copy))
        )

    def survey(self) -> None:
        self.sizes.learn([node for node in self.nodes if node.op == "placeholder"])
        for node in (node for node in self.nodes if node.op == "call_function"):
            value = value_of(node)
            if isinstance(value, int) or (
                isinstance(value, torch.SymInt) and self.sizes.knows(value.node.expr)
            ):
                self.formulas.add(node)
                continue
            try:
                if self._suits_tenter(node):
                    self.compiled.add(node)
                    continue
            except LackingError as error:
                self._lacks(node, str(error))
            self.sizes.learn([node])
        calls = {node.name: node for node in self.nodes if node in self.compiled}
        trial = self.writer.describe(list(calls.values()), [])
        for name, reason in self.engine.native.load(trial.text, 0, (), ()).refusals():
            self._lacks(calls[name], reason)

    # ---- The graph that PyTorch runs

    def _source(self, source: Source) -> Node:
        whole = self._value(source.node)
        return (
            self.outer.call_method(source.method, (whole, *source.arguments))
            if source.method
            else whole
        )

    def _size(self, size: Expr) -> Any:
        if size.is_Integer:
            return int(size)
        if size not in self.made:
            if size in self.sizes.sources:
                self.made[size] = self._source(self.sizes.sources[size])
            else:
                function, sources = self.sizes.formula(size)
                function.__name__ = "size_formula"
                self.made[size] = self.outer.call_function(
                    function, tuple(map(self._source, sources))
                )
        return self.made[size]

    def _value(self, node: Node) -> Any:
        if node in self.formulas:
            value = value_of(node)
            return value if isinstance(value, int) else self._size(value.node.expr)
        return self.made[node]

    def _tensor(self, node: Node) -> Any:
        value = value_of(node)
        if isinstance(value, torch.Tensor) and value.device == self.engine.device:
            return self.made[node]
        dtype = getattr(
            value, "dtype", torch.float64 if isinstance(value, torch.SymFloat) else torch.bool
        )
        return self.outer.call_function(_on_device, (self.made[node], dtype, self.engine.device))

    def _copy(self, node: Node) -> None:
        self.made[node] = self.outer.node_copy(node, self._value)

    def _copy_view(self, node: Node) -> None:
        """A saved base may lie otherwise than it was traced, so a view of it may have to copy."""
        if node in self.made:
            return
        self._copy_view(node.args[0])
        self._copy(node)
        if node.target is aten.view.default:
            self.made[node].target = torch.reshape

    # ---- Parts

    def _readers_outside(self, node: Node) -> list[Node]:
        return [user for user in node.users if user not in self.open and user not in self.formulas]

    def _choose_outputs(self, needed: list[Node]) -> list[Output]:
        """A view that must alias something else, or has gaps, is made from its base afterwards."""
        sharers = Counter(map(_base, needed))
        is_saved: dict[Node, bool] = {}
        for node in needed:
            base = _base(node)
            stands_alone = base in self.open and sharers[base] == 1 and is_dense(value_of(node))
            output = node if stands_alone else base
            is_private = node not in self.visible and self._readers_outside(node) == [self.results]
            if output in self.open:
                is_saved[output] = (
                    is_saved.get(output, True)
                    and is_private
                    and self._ignores_strides(node, output)
                )
        return [Output(node, saved) for node, saved in is_saved.items()]

    @staticmethod
    def _ignores_strides(view: Node, base: Node) -> bool:
        while view is not base and view.target not in (aten.as_strided.default, aten.view.dtype):
            view = view.args[0]
        return view is base

    def close_part(self) -> None:
        updates = [node for node in self.open if node.target is aten.copy_.default]
        self.made |= {node: self.made[node.args[0]] for node in updates}
        needed = [node for node in self.open if node not in updates and self._readers_outside(node)]
        outputs = self._choose_outputs(needed)
        results = [output.node for output in outputs]
        outputs += [Output(node, replaces=node.args[0]) for node in updates]
        if outputs:
            about = self.writer.describe(list(self.open), outputs, self.bound, self.weights)
            self.parts.append(Part(about, self.engine))
            arguments = (
                tuple(map(self._size, about.sizes)),
                tuple(map(self._tensor, about.inputs)),
                tuple(self.made[node] for node in about.bound + about.weights),
            )
            call = self.outer.call_function(_runner(self.parts[-1]), arguments)
            for number, node in enumerate(results):
                self.made[node] = self.outer.call_function(operator.getitem, (call, number))
        for node in needed:
            self._copy_view(node)
        self.open = {}

    def _joins_part(self, node: Node) -> bool:
        """An input is not updated in place while the part also reads it through a view."""
        if node not in self.compiled or node.target is not aten.copy_.default:
            return node in self.compiled
        return not any(_is_view(user) and user in self.made for user in node.args[0].users)

    def build(self) -> Graph:
        for node in self.nodes:
            if node in self.formulas or (node.target is operator.getitem and node in self.compiled):
                continue
            if self._joins_part(node):
                self.open |= dict.fromkeys([node, *_items(node)])
                continue
            is_ordered = node.op == "output" or (node.op == "call_function" and _writes(node))
            if is_ordered or any(read in self.open for read in node.all_input_nodes):
                self.close_part()
            self._copy(node)
        return self.outer


def _writes(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _runner(part: Part) -> Any:
    """FX takes a function for a target, and not a method."""

    def run_part(*arguments: Any) -> list[Any]:
        return part.run(*arguments)

    return run_part


def lower(
    module: GraphModule,
    config: CompilerConfig,
    user_outputs: int | None = None,
    parameters: Collection[int] = (),
) -> Lowered:
    """The outputs past `user_outputs` are saved for a backward pass. `parameters` numbers the
    inputs that the configuration may fold or bind."""
    _view_bases_directly(module.graph)
    _count_selections(module.graph)
    job = _Lowering(module, config, user_outputs)
    job.survey()
    inputs = module.graph.find_nodes(op="placeholder")
    written = {
        _base(node.args[0])
        for node in job.nodes
        if _writes(node) and isinstance(node.args[0], Node)
    }

    def fixed(nodes: Any) -> set[Node]:
        return {
            node
            for node in nodes
            if node not in written
            and isinstance(x := value_of(node), torch.Tensor)
            and x.device == job.engine.device
            and all(isinstance(length, int) for length in x.shape)
        }

    held = fixed(inputs[number] for number in parameters)
    folds = config.enable_consteval or config.consteval_parameters
    job.weights = fixed(module.graph.find_nodes(op="get_attr")) if folds else set()
    job.weights |= held if config.consteval_parameters else set()
    job.bound = held if config.inline_parameters else set()
    return Lowered(GraphModule(module, job.build()), job.parts, job.lacking)
