"""Shapes and axes as users give them, and as the extension module takes them."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex, TypeAlias

from tenter._errors import ArgumentError


class SymbolicLength:
    """The length of a named axis while jit traces. It may stand in a shape or beside a tensor.

    Anything else, such as arithmetic, raises, and jit then traces again with fixed lengths.
    """

    __slots__ = ("handle",)

    def __init__(self, handle: int) -> None:
        self.handle = handle

    def __eq__(self, other: object) -> bool:
        if isinstance(other, SymbolicLength) and other.handle == self.handle:
            return True
        raise ArgumentError("a symbolic length cannot be compared")

    def __repr__(self) -> str:
        return "?"


Length: TypeAlias = SupportsIndex | SymbolicLength
Shape: TypeAlias = Length | Sequence[Length]
Axes: TypeAlias = int | Sequence[int]


def length_of(given: Length) -> int:
    return given.handle if isinstance(given, SymbolicLength) else operator.index(given)


def shape_of(given: Shape) -> tuple[int, ...]:
    """One length stands for a shape of one axis."""
    lengths: Iterable[Any] = given if isinstance(given, Iterable) else [given]
    return tuple(map(length_of, lengths))


def spread(arguments: tuple[Any, ...]) -> tuple[int, ...]:
    """For methods that take both (2, 3) and ((2, 3))."""
    return shape_of(arguments[0] if len(arguments) == 1 else arguments)
