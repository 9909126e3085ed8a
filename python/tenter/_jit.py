"""Tracing a Python function once and replaying it as one program, as in jit.h."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, overload

from tenter import _arrays, _native, _trees
from tenter._errors import ArgumentError
from tenter._tensor import Number, Operand, Tensor, Variable, as_tensor, scalar
from tenter._transforms import Flat, Function, P, R, is_tensor_like

KEPT_PROGRAMS = 64

SymbolicAxes = str | Sequence[Any] | None


def _is_input(value: object) -> bool:
    """A variable is not one: the function gets it as it is, and so may assign it."""
    return isinstance(value, float) or (is_tensor_like(value) and not isinstance(value, Variable))


def _as_input(value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    return scalar(_arrays.F64, value, Number) if isinstance(value, float) else Tensor(value)


class _Program:
    """What is traced for one skeleton of arguments. The library keeps a trace for each shape."""

    def __init__(self, flat: Flat, symbolic_axes: tuple[str, ...]) -> None:
        self.flat = flat
        self.native = _native.create_jit(symbolic_axes)
        self.observers: list[object] = []
        self.results: list[_trees.Skeleton] = []  # that of the first trace

    def trace(self, inputs: list[_native.Handle]) -> "_native.Handles":
        outputs = self.flat(inputs)
        if not self.results:
            self.results.append(self.flat.results)
        elif self.flat.results != self.results[0]:
            self.flat.results = self.results[0]
            raise ArgumentError("jit: for these sizes, the result differs in more than its tensors")
        return outputs

    def __call__(self, inputs: "_native.Handles") -> Any:
        return self.flat.result(self.native.call(self.trace, inputs, self.observers)[0])


def _axes_of_inputs(
    skeleton: Any, inputs: list[Tensor], symbolic_axes: SymbolicAxes
) -> tuple[str, ...]:
    positional = skeleton.children[0]
    if isinstance(symbolic_axes, tuple | list):
        symbolic_axes = [*symbolic_axes, *[None] * (len(positional.children) - len(symbolic_axes))]
    names = _trees.leaves_like(positional, symbolic_axes)
    names += [None] * (len(inputs) - len(names))
    return tuple("" if type(x) is Number else n or "" for x, n in zip(inputs, names, strict=True))


@overload
def jit(function: Callable[P, R], *, symbolic_axes: SymbolicAxes = None) -> Callable[P, R]: ...
@overload
def jit(*, symbolic_axes: SymbolicAxes) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def jit(function: Function | None = None, *, symbolic_axes: SymbolicAxes = None) -> Any:
    """The function as one program, which is traced again only for arguments of a new kind.

    Tensors, arrays and floats are its inputs. Variables are read afresh at each call, and updated
    in place if the function assigns them. All else is fixed when it is traced.

    `symbolic_axes` has, for each positional argument, None or a word for each leading axis, such as
    "batch length" or "_ length". One program then serves every length of the named axes.
    """
    if function is None:
        return functools.partial(jit, symbolic_axes=symbolic_axes)
    programs: dict[Any, _Program] = {}  # the last used last

    def with_keywords(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        return function(*arguments, **keywords)

    @functools.wraps(function)
    def jitted(*arguments: Any, **keywords: Any) -> Any:
        leaves, skeleton = _trees.flatten((arguments, keywords), _is_input)
        inputs = [_as_input(leaf) for leaf in leaves]
        if _native.is_transforming():
            return with_keywords(*_trees.rebuild(skeleton, inputs))
        kinds = tuple(map(type, inputs))
        shapes = None if symbolic_axes else tuple([x._handle.describe() for x in inputs])
        key = skeleton, kinds, shapes
        program = programs.pop(key, None) or _Program(
            Flat(with_keywords, skeleton, kinds), _axes_of_inputs(skeleton, inputs, symbolic_axes)
        )
        programs[key] = program
        for stale in list(programs)[:-KEPT_PROGRAMS]:
            programs.pop(stale, None)
        return program(tuple([x._handle for x in inputs]))

    return jitted


def call_host(x: Operand, callback: Callable[[_arrays.Array], object]) -> None:
    """Shows the callback a NumPy copy of the value: in each run of a jitted function, or else now.

    The callback cannot use tensors.
    """
    _native.call_host(as_tensor(x)._handle, callback)
