"""A torch.export program as the graph that tn_aten_export takes."""

import os
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from tenter import _arrays, _native, _options
from tenter._errors import UnsupportedError
from tenter._torch.attention import capture_with_strides
from tenter._torch.describe import Description, Output, Writer, value_of
from tenter._torch.operators import decompositions, name_of, translated
from tenter._torch.sizes import LackingError, Sizes


def _dynamic_axes(program: Any) -> set[str]:
    return {
        f"axis {axis} of {node.name}"
        for node in program.graph.find_nodes(op="placeholder")
        for axis, length in enumerate(getattr(value_of(node), "shape", ()))
        if isinstance(length, torch.SymInt) and not length.node.expr.is_Integer
    }


def _decomposed(program: Any) -> Any:
    table = torch.export.default_decompositions().materialize() | decompositions()
    table[torch.ops.aten.scaled_dot_product_attention.default] = capture_with_strides
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # of PyTorch's about its own inside
        dynamic = _dynamic_axes(program)
        plain = program.run_decompositions(
            {op: rule for op, rule in table.items() if name_of(op) not in translated()}
        )
    if lost := dynamic - _dynamic_axes(plain):
        raise UnsupportedError(
            f"PyTorch fixed {', '.join(sorted(lost))} while it decomposed the program; if that was "
            "loaded from a file and takes an int, export it again without the int"
        )
    return plain


def _outputs(program: Any, held: Mapping[str, Node]) -> list[Output]:
    results, updates = [], []
    given = program.graph.output_node().args[0]
    for node, spec in zip(given, program.graph_signature.output_specs, strict=True):
        if spec.kind in (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION):
            updates.append(Output(node, replaces=held[spec.target]))
        elif spec.kind != OutputKind.USER_OUTPUT:
            raise UnsupportedError("the program changes an input, or has some other effect")
        elif isinstance(node, Node) and isinstance(value_of(node), torch.Tensor):
            results.append(Output(node))
        elif node is not None:
            raise UnsupportedError(f"the output {node} is not a tensor")
    return results + updates


def _name_sizes(program: Any, sizes: Sizes) -> dict[str, str]:
    """Names each symbol after the first axis that has it, and returns their bounds by name. PyTorch
    traces as if no size were below 2, but lets such a size be 1."""
    bounds = {}
    for symbol, source in sizes.sources.items():
        if source.method != "size":
            continue
        name = f"{source.node.name}_{source.arguments[0]}"
        sizes.rename(symbol, name)
        if allowed := program.range_constraints.get(symbol):
            most = allowed.upper if allowed.upper.is_Integer else ""
            bounds[name] = f"{allowed.lower if allowed.lower > 2 else 1}:{most}"
    return bounds


def _describe(program: Any, held: Mapping[str, Node], sizes: Sizes) -> Description:
    outputs = _outputs(program, held)
    variables = [output.replaces for output in outputs if output.replaces]
    weights = set(held.values()) - set(variables)
    inputs = [
        node
        for node in program.graph.find_nodes(op="placeholder")
        if node not in weights and isinstance(value_of(node), torch.Tensor)
    ]
    writer, calls = Writer(sizes), []
    for node in program.graph.nodes:
        if node.op == "call_function" and isinstance(value_of(node), torch.Tensor | list | tuple):
            try:
                writer.statement(node)
            except LackingError as error:
                raise UnsupportedError(f'node "{node.name}" ({node.target}): {error}') from None
            calls.append(node)
    return writer.describe(calls, outputs, set(variables), weights, inputs)


def export_program(
    program: Any, emit: int, path: str | os.PathLike[str], options: Mapping[str, object]
) -> None:
    program = _decomposed(program)
    placeholders = program.graph.find_nodes(op="placeholder")
    held = {
        spec.target: node
        for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True)
        if spec.kind != InputKind.USER_INPUT and spec.target
    }
    sizes = Sizes()
    sizes.learn(placeholders)
    bounds = _name_sizes(program, sizes)
    try:
        about = _describe(program, held, sizes)
    except LackingError as error:
        raise UnsupportedError(str(error)) from None
    tensors = {**program.state_dict, **program.constants}
    targets = {node: target for target, node in held.items()}
    values = [tensors[targets[node]].detach().cpu() for node in about.bound + about.weights]

    settings = _options.as_text(options)
    ranges = [f"{name}={allowed}" for name, allowed in bounds.items()]
    settings["dim"] = ",".join(
        filter(None, [*ranges, settings.get("dim", os.getenv("TENTER_DIM"))])
    )
    _native.export_aten(about.text, tuple(map(_arrays.borrow_dense, values)), settings, emit, path)
