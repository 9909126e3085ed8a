"""Derivatives, batching and recomputation of Python functions, as in transform.h.

Arguments and results are trees: tensors, alone or within tuples, lists, dicts and dataclasses.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ParamSpec, TypeVar

from tenter import _arrays, _native, _trees
from tenter._errors import ArgumentError
from tenter._sizes import SymbolicLength
from tenter._tensor import Tensor, as_tensor, from_handle, is_number, tensor_beside

P = ParamSpec("P")
R = TypeVar("R")
Function = Callable[..., Any]


def is_tensor_like(value: object) -> bool:
    return isinstance(value, Tensor | SymbolicLength) or _arrays.is_array(value)


def _is_differentiable(value: object) -> bool:
    return is_tensor_like(value) or isinstance(value, float)


def _handles(values: Iterable[Any]) -> "_native.Handles":
    return tuple([as_tensor(value)._handle for value in values])


class Flat:
    """A function of trees, as the extension module calls it: on handles."""

    def __init__(
        self, function: Function, skeleton: _trees.Skeleton, kinds: Sequence[type[Tensor]] = ()
    ) -> None:
        self.function, self.arguments, self.kinds = function, skeleton, kinds
        self.results: _trees.Skeleton = None

    def __call__(self, inputs: list[_native.Handle]) -> "_native.Handles":
        kinds = self.kinds or [Tensor] * len(inputs)
        result = self.function(*_trees.rebuild(self.arguments, map(from_handle, inputs, kinds)))
        leaves, self.results = _trees.flatten(result, is_tensor_like)
        return _handles(leaves)

    def result(self, handles: Iterable[_native.Handle]) -> Any:
        return _trees.rebuild(self.results, map(from_handle, handles))


def _prepare(
    function: Function, inputs: Any, is_leaf: Callable[[Any], bool] = _is_differentiable
) -> "tuple[Flat, _native.Handles]":
    if not isinstance(inputs, tuple | list):
        raise TypeError(f"the inputs must be a tuple or a list, not a {type(inputs).__name__}")
    leaves, skeleton = _trees.flatten(tuple(inputs), is_leaf)
    return Flat(function, skeleton), _handles(leaves)


def evaluate(*trees: Any) -> None:
    """Computes the tensors together, in one program, and lets their history go."""
    _native.evaluate(_handles(_trees.flatten(trees, lambda x: isinstance(x, Tensor))[0]))


# ---- Derivatives


def value_and_grad(
    function: Callable[P, R], argnums: int | Sequence[int] = 0, *, with_respect_to: Any = None
) -> Callable[P, tuple[R, Any]]:
    """A function that gives the result, and the gradients of its first tensor, which is a scalar.

    They are taken by the arguments that `argnums` numbers, or else by `with_respect_to`: variables
    or other tensors that the function uses without being given them.
    """

    @functools.wraps(function)
    def differentiated(*arguments: P.args, **keywords: P.kwargs) -> tuple[R, Any]:
        numbers = [argnums] if isinstance(argnums, int) else list(argnums)
        if with_respect_to is not None:
            numbers = []
        elif not all(-len(arguments) <= n < len(arguments) for n in numbers):
            raise ArgumentError(f"argnums is {argnums}, but there are {len(arguments)} arguments")
        elif len({n % len(arguments) for n in numbers}) < len(numbers):
            raise ArgumentError(f"argnums {argnums} names an argument twice")

        def of_chosen(*chosen: Any) -> Any:
            merged = list(arguments)
            for number, value in zip(numbers, chosen, strict=True):
                merged[number] = value
            call: Function = function
            return call(*merged, **keywords)

        flat, inputs = _prepare(of_chosen, [arguments[n] for n in numbers])
        others, skeleton = _trees.flatten(with_respect_to, lambda x: isinstance(x, Tensor))
        if not inputs and not others:
            raise ArgumentError("grad: there is no tensor or float to differentiate by")
        watched = tuple([tensor._handle for tensor in others])
        outputs, found = _native.transform("grad", flat, inputs, with_respect_to=watched)
        gradients = _trees.rebuild(skeleton if others else flat.arguments, map(from_handle, found))
        is_single = isinstance(argnums, int) and not others
        return flat.result(outputs), gradients[0] if is_single else gradients

    return differentiated


def grad(
    function: Callable[P, Any], argnums: int | Sequence[int] = 0, *, with_respect_to: Any = None
) -> Callable[P, Any]:
    """As value_and_grad, for the gradients alone."""
    both = value_and_grad(function, argnums, with_respect_to=with_respect_to)
    return functools.wraps(function)(lambda *given, **named: both(*given, **named)[1])


def _directions(models: Sequence[_native.Handle | None], given: Sequence[Any]) -> "_native.Handles":
    return tuple(
        tensor_beside(from_handle(model), value)._handle
        for model, value in zip(models, given, strict=True)
        if model is not None
    )


def vjp(function: Callable[..., R], inputs: Sequence[Any], cotangents: Any) -> tuple[R, Any]:
    """The result, and for each input the gradient of the sum of each output times its cotangent.

    The cotangents are in the order of the result's tensors; those beyond the last pass through.
    """
    flat, handles = _prepare(function, inputs)
    directions = _handles(
        _trees.flatten(cotangents, lambda x: is_tensor_like(x) or is_number(x))[0]
    )
    outputs, gradients = _native.transform("vjp", flat, handles, directions=directions)
    return flat.result(outputs), _trees.rebuild(flat.arguments, map(from_handle, gradients))


def jvp(function: Callable[..., R], inputs: Sequence[Any], tangents: Sequence[Any]) -> tuple[R, R]:
    """The result, and how it changes as the inputs move along their tangents."""
    flat, handles = _prepare(function, inputs)
    given = _trees.leaves_like(flat.arguments, tangents)
    if any(tangent is None for tangent in given):
        raise ArgumentError("jvp: an input has no tangent")
    directions = _directions(handles, given)
    outputs, changes = _native.transform("jvp", flat, handles, directions=directions)
    return flat.result(outputs), flat.result(changes)


def check_gradients(
    function: Function, *inputs: Any, step: float = 0, tolerance: float = 0, samples: int = 0
) -> None:
    """Raises if the gradients differ from central differences. A zero stands for the default."""
    flat, handles = _prepare(function, inputs)
    _native.transform("check_gradients", flat, handles, check=(step, tolerance, samples))


def custom_gradient(forward: Callable[P, R], backward: Function) -> Callable[P, R]:
    """The forward function, with the gradients that backward(inputs, result, cotangent) gives.

    Those are one for each positional argument, or None for no gradient.
    """

    @functools.wraps(forward)
    def with_rule(*arguments: P.args, **keywords: P.kwargs) -> R:
        flat, inputs = _prepare(functools.partial(forward, **keywords), arguments, is_tensor_like)

        def rule(handles: list[_native.Handle]) -> "_native.Handles":
            rest = iter(handles)
            given = _trees.rebuild(flat.arguments, map(from_handle, rest))
            gradients = backward(given, flat.result(rest), flat.result(rest))
            if len(arguments) == 1 and not isinstance(gradients, tuple):
                gradients = (gradients,)
            found = _trees.leaves_like(flat.arguments, gradients)
            return tuple([None if x is None else as_tensor(x)._handle for x in found])

        outputs, _ = _native.transform("custom_gradient", flat, inputs, backward=rule)
        return flat.result(outputs)  # type: ignore[no-any-return]

    return with_rule


def recompute(function: Callable[P, R]) -> Callable[P, R]:
    """The same function, whose gradients compute its intermediate values again."""

    @functools.wraps(function)
    def forgetful(*arguments: P.args, **keywords: P.kwargs) -> R:
        flat, inputs = _prepare(functools.partial(function, **keywords), arguments, is_tensor_like)
        outputs, _ = _native.transform("recompute", flat, inputs)
        return flat.result(outputs)  # type: ignore[no-any-return]

    return forgetful


# ---- Batching


def _move_axis(x: Tensor, source: int, target: int) -> Tensor:
    order = list(range(x.ndim))
    for axis in (source, target):
        if not -x.ndim <= axis < x.ndim:
            raise ArgumentError(f"vmap: a tensor of shape {x.shape} has no axis {axis}")
    order.insert(target % x.ndim, order.pop(source))
    return x.permute(order)


def vmap(function: Callable[P, R], in_axes: Any = 0, out_axes: Any = 0) -> Callable[P, R]:
    """A function of one example, applied to a whole batch.

    An axis stands for every tensor, or there is one for each argument or part of the result. With
    None, as for a keyword argument, every example gets the whole argument.
    """

    @functools.wraps(function)
    def batched(*arguments: P.args, **keywords: P.kwargs) -> R:
        leaves, skeleton = _trees.flatten(arguments, is_tensor_like)
        pairs = list(zip(leaves, _trees.leaves_like(skeleton, in_axes), strict=True))

        def of_example(*parts: Tensor) -> Any:
            rest = iter(parts)
            merged = [whole if axis is None else next(rest) for whole, axis in pairs]
            call: Function = function
            return call(*_trees.rebuild(skeleton, merged), **keywords)

        moved = [_move_axis(as_tensor(x), axis, 0) for x, axis in pairs if axis is not None]
        flat, inputs = _prepare(of_example, moved)
        outputs, _ = _native.transform("vmap", flat, inputs)
        axes = _trees.leaves_like(flat.results, out_axes)
        results = [_move_axis(from_handle(x), 0, n) for x, n in zip(outputs, axes, strict=True)]
        return _trees.rebuild(flat.results, results)  # type: ignore[no-any-return]

    return batched
